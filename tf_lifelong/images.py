"""Turn image files and arrays into the uint8 pixels that a model takes.

A copy of this file ships beside the ONNX models, so it imports only NumPy and Pillow. The
libraries for TIFF, HEIC and 16-bit colour PNG are imported when such a file arrives.
"""

import io
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from itertools import islice
from typing import IO, Any

import numpy as np
import PIL
from PIL import Image, JpegImagePlugin, PngImagePlugin

LOWEST_PILLOW = 12
if int(PIL.__version__.split(".")[0]) < LOWEST_PILLOW:
    raise ImportError(
        f"Reading images needs Pillow {LOWEST_PILLOW} or later, and {PIL.__version__} is "
        "installed. Run: pip install --upgrade pillow"
    )

ImageFile = str | os.PathLike[str] | bytes
Shape = tuple[int, int, int]
ValueRange = tuple[float, float]

MAX_PIXELS = 250_000_000
MAX_BYTES = 1_000_000_000  # of a file, and of its decoded pixels
# Pillow knows more formats, but some of them run other programs or accept almost any bytes.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000")
# Most raw formats are TIFF files, in which an image library finds only the preview.
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".k25", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw"),
    *(".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
CHANNEL_COUNTS = (1, 2, 3, 4)  # grey or colour, each with or without alpha
BINARY_RANGE = (0.0, 1.0)

# A large JPEG is decoded at 1/2, 1/4 or 1/8 scale. That only averages blocks, so it must leave
# the antialiasing filter this many times the model's side, and this many pixels.
_DRAFT_MARGIN, _DRAFT_SIDE = 1.5, 128
_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_MOST_TIFF_PAGES = 64  # more than any pyramid of previews has
_PILLOW_TIFF_PIXELS = 80_000_000  # Pillow's own limit on a TIFF is a little higher
_MAX_PROFILE_BYTES = 2**26
_JPEG_FRAME = re.compile(rb"\xff[\xc0-\xcf]\0.\x08(?P<size>.{4}).(?:.{3}){1,4}\Z", re.DOTALL)
_TOO_LARGE = f"The image has more than the limit of {MAX_PIXELS:,} pixels."
_SEVERAL_PAGES = "The file has several pages or frames. Save each one on its own."
_RAW = "This is a camera raw file, or only a preview. Export it as JPEG, PNG or TIFF."


class ImageError(ValueError):
    """An image that cannot be read, or not without guessing."""


@dataclass(frozen=True)
class Preprocessing:
    """How pixels reach a model. It is stored with the model, so every caller does the same."""

    shape: Shape
    """Height, width and channels (1 or 3)."""
    background: tuple[int, int, int] = (255, 255, 255)
    """The colour that shows through transparent pixels."""
    value_range: ValueRange | None = None
    """The values that become 0 and 255, for pixels that are not 8-bit."""
    range_8_bit: ValueRange | None = None
    """The same for 8-bit pixels, which are otherwise used as they are."""

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1 or self.shape[2] not in (1, 3):
            raise ImageError(f"A shape is height, width and 1 or 3 channels, not {self.shape}.")
        for ends in (self.value_range, self.range_8_bit):
            if ends and not -np.inf < ends[0] < ends[1] < np.inf:
                raise ImageError(f"A value range runs from low to high, not {ends}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values."""
        settings = {key: value and list(value) for key, value in vars(self).items()}
        if not self.range_8_bit:
            del settings["range_8_bit"]
        return settings

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Preprocessing":
        """Undo `to_dict`."""
        return cls(**{key: value and tuple(value) for key, value in settings.items()})


@dataclass
class Picture:
    """A decoded file, before it is fitted to a model."""

    pixels: Image.Image | np.ndarray
    """A Pillow image if they are 8-bit, or else an HWC array. Neither includes alpha."""
    alpha: Image.Image | np.ndarray | None = None
    no_data: np.ndarray | None = None
    """Marks the values that the file declares to be missing."""
    profile: bytes | None = None
    """The ICC colour profile."""
    orientation: int = 1
    """As EXIF numbers it."""
    extent: tuple[float, float] | None = None
    """The exact width and height at a reduced scale, where `pixels` is rounded up."""


def read_image(file: ImageFile, preprocessing: Preprocessing) -> np.ndarray:
    """Return a file, given by path or as bytes, as uint8 HWC at the model's shape."""
    try:
        picture = decode_image(file, preprocessing.shape)
        if picture.alpha is None:
            preprocessing = _allowing_binary(preprocessing, picture.pixels)
        return fit_picture(picture, preprocessing)
    except ImageError as error:
        if isinstance(file, bytes):
            raise
        raise ImageError(f"{os.fspath(file)}: {error}") from error


def fit_images(images: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return NHW, NHWC or NCHW images as uint8 NHWC at the model's shape."""
    images = as_nhwc(np.asarray(images))
    return fit_nhwc(images, _allowing_binary(preprocessing, images))


def as_nhwc(images: np.ndarray) -> np.ndarray:
    """Return a view of NHW, NHWC or NCHW images as NHWC."""
    shape = images.shape
    if images.ndim not in (3, 4) or 0 in shape[1:]:
        raise ImageError(f"Images have the shape (N,H,W), (N,H,W,C) or (N,C,H,W), not {shape}.")
    channels_last = shape[-1] in CHANNEL_COUNTS
    if images.ndim == 3:
        if channels_last:
            raise ImageError(
                f"The shape {shape} is ambiguous: it may be one image or many narrow ones. "
                "Give it as (N,H,W,C)."
            )
        return images[..., None]
    channels_first = shape[1] in CHANNEL_COUNTS
    if channels_first and channels_last:
        raise ImageError(f"The shape {shape} is ambiguous: it may be (N,H,W,C) or (N,C,H,W).")
    if not channels_first and not channels_last:
        raise ImageError(f"Images have 1 to 4 channels, first or last, but the shape is {shape}.")
    return images if channels_last else images.transpose(0, 2, 3, 1)


def fit_nhwc(images: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Do the work of `fit_images` on images that are known to be NHWC."""
    if images.dtype == np.uint8 and preprocessing.range_8_bit and images.shape[3] in (2, 4):
        colour = _to_8_bit(images[..., :-1], preprocessing)
        alpha = _alpha_to_8_bit(images[..., -1:], preprocessing.range_8_bit)
        images = np.concatenate([colour, alpha], axis=3)
    else:
        images = _to_8_bit(images, preprocessing)
    if images.shape[1:] == preprocessing.shape:
        return images
    fitted = np.empty((len(images), *preprocessing.shape), np.uint8)
    for row, pixels in enumerate(images):
        fitted[row] = _reshape(_as_pillow(pixels), preprocessing)
    return fitted


def fit_picture(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """Return a decoded file as uint8 HWC at the model's shape: upright, opaque and in sRGB."""
    image, alpha = picture.pixels, picture.alpha
    if isinstance(image, np.ndarray):
        image = _as_pillow(_to_8_bit(image, preprocessing, picture.no_data))
    elif preprocessing.range_8_bit and image.mode != "CMYK":
        levels = _to_8_bit(np.arange(256, dtype=np.uint8), preprocessing)
        image = image.point(levels.tolist() * len(image.getbands()))
    image = _in_srgb(image, picture.profile)
    if isinstance(alpha, np.ndarray):
        alpha = Image.fromarray(_alpha_to_8_bit(alpha, preprocessing.value_range))
    if alpha is not None:
        image = image.convert(image.mode + "A")
        image.putalpha(alpha)
    if picture.orientation in _TRANSPOSITIONS:
        image = image.transpose(_TRANSPOSITIONS[picture.orientation])
    return _reshape(image, preprocessing, _upright_box(picture, image.size))


def is_8_bit(images: np.ndarray) -> bool:
    """Return whether the pixels have a meaning without a value range."""
    return images.dtype in (np.uint8, np.bool_)


def peak_8_bit(pixels: Image.Image | np.ndarray) -> int | None:
    """Return the highest value among 8-bit pixels, or `None` for deeper ones."""
    if isinstance(pixels, Image.Image):
        return 255 if pixels.mode == "CMYK" else max(_flat(pixels.getextrema()))
    if pixels.dtype == np.bool_:
        return 255
    return int(pixels.max(initial=0)) if pixels.dtype == np.uint8 else None


def decode_image(file: ImageFile, shape: Shape | None = None) -> Picture:
    """Decode a file. A large JPEG comes at a reduced scale that still serves a model of `shape`."""
    content = file if isinstance(file, bytes) else _read_bytes(file)
    if not content:
        raise ImageError("The file is empty.")
    with _explaining_failures():
        format = _identify(content)
        if format == "JPEG":
            return _decode_jpeg(content, shape)
        if format == "PNG":
            return _decode_png(content)
        if format == "TIFF":
            return _decode_tiff(content)
        image = _open(io.BytesIO(content), format)
        # A HEIC file's primary picture is the photo, whatever else the file holds.
        if format != "HEIF" and getattr(image, "is_animated", False):
            raise ImageError(_SEVERAL_PAGES)
        return _as_picture(image)


def read_shape(stream: IO[bytes]) -> Shape:
    """Return the upright shape in a file's header, without decoding the pixels."""
    with _explaining_failures():
        format = _identify(stream.read(64))
        stream.seek(0)
        if format == "TIFF":
            with _library("tifffile", "TIFF").TiffFile(stream, name="image") as tiff:
                page = _main_page(tiff)
                height, width = page.imagelength, page.imagewidth
                is_grey = page.samplesperpixel < 3 and page.colormap is None
                orientation = page.tags.valueof(_ORIENTATION_TAG)
        else:
            try:
                image = _open(stream, format)
            except ValueError as error:
                if not _is_about_metadata(error):
                    raise
                stream.seek(0)
                plain, _ = _without_bulky_metadata(stream.read(MAX_BYTES))
                image = _open(io.BytesIO(plain), format)
            (width, height), orientation = image.size, _orientation(image)
            is_grey = Image.getmodebase(image.mode) == "L" or _raw_mode(image) == "LA;16B"
    if orientation in _SIDEWAYS:
        width, height = height, width
    return height, width, 1 if is_grey else 3


# Opening a file


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    if os.fspath(path).lower().endswith(RAW_SUFFIXES):
        raise ImageError(_RAW)
    try:
        with io.FileIO(path) as stream:
            if os.fstat(stream.fileno()).st_size > MAX_BYTES:
                raise ImageError(f"The file is larger than the limit of {MAX_BYTES:,} bytes.")
            return stream.readall()
    except OSError as error:
        raise ImageError(f"The file cannot be opened: {error.strerror}.") from error


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("There is not enough memory to decode the image.") from error
    except Exception as error:  # The parsers raise many types on damaged bytes.
        raise ImageError(f"The image cannot be decoded: {str(error).strip('. ')}.") from error


def _library(package: str, purpose: str) -> Any:
    try:
        return import_module(package.replace("-", "_"))
    except ImportError as error:
        raise ImageError(
            f"Reading {purpose} needs the package {package}. Run: pip install {package}"
        ) from error


def _identify(content: bytes) -> str:
    """Ask each of Pillow's plugins whether the file is its own, as `Image.open` does."""
    start = content[:16]
    # AVIF shares this container, and Pillow claims some HEIC files for it.
    if start[4:8] == b"ftyp" and start[8:12] in (b"heic", b"heix", b"heim", b"heis", b"hevc"):
        return "HEIF"
    if start[4:12] in (b"ftypmif1", b"ftypmsf1") and b"avi" not in content[:64]:
        return "HEIF"
    for format in FORMATS:
        if format not in Image.OPEN:
            Image.init()
        _, accepts = Image.OPEN.get(format, (None, None))
        if accepts and accepts(start):
            return format
    raise ImageError("The file is damaged, or in a format that is not read, such as DICOM.")


class _JpegFile(JpegImagePlugin.JpegImageFile):
    """A JPEG file's first picture. Phones store previews and depth maps after it."""

    def _open(self) -> None:
        """Read the headers. From 13.1, Pillow refuses a 200-megapixel photo here too. It then gets
        a copy that claims to be one pixel, and `_require_size` judges the real size."""
        stream: Any = self.fp
        try:
            super()._open()
        except Image.DecompressionBombError:
            end, _ = stream.tell(), stream.seek(0)
            content = bytearray(stream.read())
            if not (frame := _JPEG_FRAME.search(content, 0, end)):
                raise
            height, width = struct.unpack(">HH", frame["size"])
            struct.pack_into(">HH", content, frame.start("size"), 1, 1)
            self.fp = io.BytesIO(content)
            super()._open()
            self.fp, self._size = stream, (width, height)

    def _read_dpi_from_exif(self) -> None:
        """Skip the print resolution, since a mistyped one makes Pillow refuse the file."""


def _open(stream: IO[bytes], format: str) -> Image.Image:
    # `Image.open` refuses a 200-megapixel photo, by a limit that belongs to the whole process.
    image: Image.Image
    if format == "JPEG":
        image = _JpegFile(stream)
    elif format == "HEIF":
        image = _library("pillow-heif", "HEIC").HeifImageFile(stream)
    else:
        image = Image.OPEN[format][0](stream, "")
    _require_size(image.width, image.height)
    return image


def _require_size(width: int, height: int, bytes_per_pixel: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    if width * height * bytes_per_pixel > MAX_BYTES:
        raise ImageError(f"The image decodes to more than the limit of {MAX_BYTES:,} bytes.")


def _orientation(image: Image.Image) -> int:
    if not {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"} & image.info.keys():
        return 1
    try:
        value = Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)
    except (SyntaxError, ValueError, TypeError, LookupError, OSError, struct.error):
        return 1  # Viewers, too, show a picture as it is stored when its EXIF is unreadable.


def _raw_mode(image: Any) -> object:
    return image.tile[0].args if image.tile else None


def _as_picture(image: Image.Image) -> Picture:
    image.load()
    picture = Picture(image, profile=image.info.get("icc_profile"), orientation=_orientation(image))
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        values = np.asarray(image, np.float32 if image.mode == "F" else np.uint16)
        picture.pixels = values[..., None]
        if "transparency" in image.info:
            picture.alpha = values != image.info["transparency"]
    elif image.mode != "CMYK":
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        if image.has_transparency_data:
            image = image.convert(mode + "A")
            picture.alpha = image.getchannel("A")
        picture.pixels = image if image.mode == mode else image.convert(mode)
    return picture


# JPEG


def _decode_jpeg(content: bytes, shape: Shape | None) -> Picture:
    try:
        return _decode_whole_jpeg(content, shape)
    except ValueError as error:
        if "not enough image data" not in str(error):
            raise
        if not (completed := _with_end_marker(content)):
            raise ImageError("The file is truncated.") from error
        return _decode_whole_jpeg(completed, shape)


def _decode_whole_jpeg(content: bytes, shape: Shape | None) -> Picture:
    # This marker opens a scan, and compressed pixels never hold it. The scan's length follows.
    scan = content.rfind(b"\xff\xda\x00", 0, -1)
    headers = content[: scan + 2 + content[scan + 3]] if scan > 0 else content
    mode, size, settings, facts = _read_jpeg_headers(headers, shape)
    return Picture(Image.frombytes(mode, size, content, "jpeg", *settings), **facts)


@lru_cache(maxsize=1)
def _read_jpeg_headers(
    headers: bytes, shape: Shape | None
) -> tuple[str, tuple[int, int], tuple[object, ...], dict[str, Any]]:
    """Return the mode, the size, the decoder's settings, and the other fields of the `Picture`.

    A thumbnail's headers take longer than its pixels, and a dataset's files often share theirs.
    """
    image: Any = _open(io.BytesIO(headers), "JPEG")
    facts = {"profile": image.info.get("icc_profile"), "orientation": _orientation(image)}
    if shape and min(image.size) >= 2 * _DRAFT_SIDE:
        height, width = (max(_DRAFT_SIDE, round(_DRAFT_MARGIN * side)) for side in shape[:2])
        wanted = (height, width) if facts["orientation"] in _SIDEWAYS else (width, height)
        if draft := image.draft(None, wanted):
            facts["extent"] = draft[1][2:]
    return image.mode, image.size, (*image.tile[0].args, *image.decoderconfig), facts


def _with_end_marker(content: bytes) -> bytes | None:
    """Return a JPEG with its end marker added, or `None` if it lacks more than that.

    Given the marker, the decoder makes up whatever pixels are missing. So the file counts as
    whole only if its pixels are the same whichever bytes follow it.
    """
    content, end = content.removesuffix(b"\xff"), b"\xff\xd9"
    image = _open(io.BytesIO(content), "JPEG")
    is_progressive = "progressive" in image.info
    if is_progressive and not _has_every_scan(content, len(image.getbands())):
        return None
    checksums = set()
    for filler in (b"\x00", b"\x5a", b"\xa7"):
        # A progressive file needs the marker. Any other is still refused if rows are missing.
        padded = content + (filler * 4096 + end if is_progressive else filler * 16)
        checksums.add(zlib.crc32(_open(io.BytesIO(padded), "JPEG").tobytes()))
    return content + end if len(checksums) == 1 else None


def _has_every_scan(content: bytes, channels: int) -> bool:
    """Return whether a progressive JPEG reaches full detail. It may be cut between two scans."""
    finished = set()
    for match in re.finditer(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]", content):
        # A scan's header lists its channels, and then its span of frequencies and of bits.
        header = content[match.end() + 1 : match.end() + match[0][-1] - 2]
        *pairs, lowest, highest, bits = header
        if highest == 63 and lowest > 0 and bits % 16 == 0:
            finished.update(pairs[::2])
    return len(finished) == channels


# PNG


def _decode_png(content: bytes) -> Picture:
    try:
        return _decode_plain_png(content)
    except ValueError as error:
        if not _is_about_metadata(error):
            raise
    content, profile = _without_bulky_metadata(content)
    return replace(_decode_plain_png(content), profile=profile)


def _is_about_metadata(error: ValueError) -> bool:
    """Return whether a PNG passed one of Pillow's limits on metadata, as editors' files do."""
    return "MAX_TEXT" in str(error) or "too much memory used in text" in str(error).lower()


def _decode_plain_png(content: bytes) -> Picture:
    image = _open(io.BytesIO(content), "PNG")
    if getattr(image, "is_animated", False):
        raise ImageError(_SEVERAL_PAGES)
    if _raw_mode(image) not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return _as_picture(image)
    # Pillow keeps only the upper 8 bits of these, but it finds the damage and the metadata.
    _require_size(*image.size, 2 * len(image.getbands()))
    picture = _as_picture(image)
    pixels = _library("imagecodecs", "16-bit colour PNG").png_decode(content)
    if pixels.shape[2] in (2, 4):
        return replace(picture, pixels=pixels[..., :-1], alpha=pixels[..., -1])
    return replace(picture, pixels=pixels)


def _without_bulky_metadata(content: bytes) -> tuple[bytes, bytes | None]:
    """Return a PNG without its text and its colour profile, and that profile."""
    stream = io.BytesIO(content)
    kept, profile, chunks = [stream.read(8)], None, PngImagePlugin.ChunkStream(stream)
    while stream.tell() + 12 <= len(content):
        kind, start, length = chunks.read()
        end = stream.seek(start + length + 4)
        if kind == b"iCCP":
            packed = content[start:end].partition(b"\0")[2][1:]
            profile = zlib.decompressobj().decompress(packed, _MAX_PROFILE_BYTES)
        elif kind not in (b"tEXt", b"zTXt", b"iTXt"):
            kept.append(content[start - 8 : end])
        if kind == b"IEND":
            break
    return b"".join(kept), profile


# TIFF


def _decode_tiff(content: bytes) -> Picture:
    with _library("tifffile", "TIFF").TiffFile(io.BytesIO(content)) as tiff:
        page = _main_page(tiff)
        pieces = zip(page.dataoffsets, page.databytecounts, strict=False)
        if any(start + size > len(content) for start, size in pieces):
            raise ImageError("The file is truncated.")
        if not _suits_pillow(page):
            return _tiff_picture(page)
        image = _open(io.BytesIO(content), "TIFF")
        image.seek(page.index)
        return replace(_as_picture(image), orientation=1)  # Pillow has turned it upright.


def _main_page(tiff: Any) -> Any:
    """Return the one page that is neither a preview nor a mask."""
    pages = list(islice(tiff.pages, _MOST_TIFF_PAGES))
    if not pages:
        raise ImageError("The file is truncated or damaged: it has no page.")
    if tiff.is_dng or not (full := [p for p in pages if not (p.is_reduced or p.is_mask)]):
        raise ImageError(_RAW)
    main = max(full, key=lambda page: page.imagewidth)
    width, height = main.imagewidth, main.imagelength
    for page in full:
        # Not every program marks its previews, so a small copy of the same proportions is one.
        scale = page.imagewidth / width
        if page is not main and (scale > 0.51 or abs(page.imagelength - scale * height) > 2):
            raise ImageError(_SEVERAL_PAGES)
    if main.imagedepth > 1 or len(pages) == _MOST_TIFF_PAGES:
        raise ImageError(_SEVERAL_PAGES)
    depth = main.samplesperpixel * main.dtype.itemsize
    _require_size(max(width, main.tilewidth), max(height, main.tilelength), depth)
    return main


def _tag_name(value: object) -> str:
    """tifffile gives a member of an enumeration, or a plain number for an absent or odd tag."""
    return getattr(value, "name", str(value))


def _suits_pillow(page: Any) -> bool:
    """Pillow converts more colour spaces than tifffile, but misreads deep or planar pixels."""
    if page.dtype not in (np.uint8, np.bool_):
        return False
    space = _tag_name(page.photometric)
    if space not in ("MINISBLACK", "MINISWHITE", "RGB"):
        return True
    is_plain = page.samplesperpixel == (3 if space == "RGB" else 1) and page.planarconfig == 1
    is_small = page.imagewidth * page.imagelength <= _PILLOW_TIFF_PIXELS
    packing = _tag_name(page.compression)
    is_common = packing in ("NONE", "LZW", "PACKBITS", "ADOBE_DEFLATE", "JPEG", "OJPEG")
    return is_plain and is_small and (is_common or page.bitspersample < 8)


def _tiff_picture(page: Any) -> Picture:
    space = _tag_name(page.photometric)
    if space not in ("MINISBLACK", "MINISWHITE", "RGB", "SEPARATED"):
        raise ImageError(f"A TIFF of {page.dtype} in the colour space {space} is not read.")
    if page.compression != 1:
        _library("imagecodecs", "compressed TIFF")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    pixels = planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
    white = 1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1
    if page.bitspersample < 8:
        pixels, white = pixels * np.uint8(255 // white), 255
    picture = Picture(pixels, profile=page.iccprofile)
    picture.orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))

    # The kinds of extra sample are 0, unspecified; 1, premultiplied alpha; and 2, plain alpha.
    extra = page.extrasamples[-1] if page.extrasamples else None
    if extra in (1, 2) or (extra is None and space == "RGB" and pixels.shape[2] == 4):
        pixels, picture.alpha = pixels[..., :-1], pixels[..., -1]
        if extra == 1:
            opacity = np.where(picture.alpha, picture.alpha / np.float32(white), 1)[..., None]
            plain = pixels / opacity
            plain = plain if pixels.dtype.kind == "f" else np.rint(plain).clip(max=white)
            pixels = plain.astype(pixels.dtype)
    if space == "SEPARATED":
        inks = _scale(pixels[..., :4], (0, white)).tobytes()
        return replace(picture, pixels=Image.frombytes("CMYK", pixels.shape[1::-1], inks))
    if space == "RGB":
        pixels = pixels[..., :3]
    if pixels.shape[2] not in (1, 3):
        raise ImageError(f"The image has {pixels.shape[2]} bands. Save one or three of them.")
    if pixels.dtype != np.uint8 and (declared := page.tags.valueof(_NO_DATA_TAG)):
        value = float(declared.replace(",", "."))
        with np.errstate(over="ignore"):
            picture.no_data = np.isnan(pixels) if np.isnan(value) else pixels == value
    if space == "MINISWHITE":
        if pixels.dtype.kind != "u":
            raise ImageError(f"Zero is white in this TIFF of {page.dtype}, so black is unknown.")
        pixels = white - pixels
    return replace(picture, pixels=_as_pillow(pixels) if pixels.dtype == np.uint8 else pixels)


# Fitting


def _flat(extrema: Any) -> tuple[int, ...]:
    return sum(extrema, ()) if isinstance(extrema[0], tuple) else extrema


def _allowing_binary(
    preprocessing: Preprocessing, pixels: Image.Image | np.ndarray
) -> Preprocessing:
    """A model that learned from values in 0–1 takes 8-bit zeros and ones as black and white."""
    is_open = preprocessing.value_range == BINARY_RANGE and not preprocessing.range_8_bit
    if is_open and peak_8_bit(pixels) == 1:
        return replace(preprocessing, range_8_bit=BINARY_RANGE)
    return preprocessing


def _to_8_bit(
    images: np.ndarray, preprocessing: Preprocessing, no_data: np.ndarray | None = None
) -> np.ndarray:
    if images.dtype == np.bool_:
        return images * np.uint8(255)
    if images.dtype == np.uint8:
        return _scale(images, preprocessing.range_8_bit) if preprocessing.range_8_bit else images
    if images.dtype.kind not in "iuf":
        raise ImageError(f"Pixels are numbers, not {images.dtype}.")
    if not (np.isfinite(images) if no_data is None else np.isfinite(images) | no_data).all():
        raise ImageError("Some pixels are NaN or infinite.")
    if preprocessing.value_range is None:
        raise ImageError(f"Pixels of type {images.dtype} need a value range, and none is set.")
    return _scale(images, preprocessing.value_range, no_data)


def _scale(
    values: np.ndarray, value_range: ValueRange, black: np.ndarray | None = None
) -> np.ndarray:
    low, high = value_range
    with np.errstate(over="ignore"):  # No-data values lie near the limit of a float.
        scaled = values.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
    if black is not None:
        scaled[black] = 0
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _alpha_to_8_bit(alpha: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    """Opaque is the type's highest value, unless alpha plainly shares the colours' range."""
    peak, white = alpha.max(), value_range[1] if value_range else 0
    if alpha.dtype.kind in "bf":
        return _scale(alpha, (0, white if peak > 1 and white > 1 else 1))
    shares_range = alpha.dtype != np.uint8 or white == 1
    opaque = white if shares_range and 0 < peak <= white else np.iinfo(alpha.dtype).max
    return _scale(alpha, (0, opaque))


def _as_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _srgb_transform(profile, image.mode)):
        converted: Image.Image = transform.apply(image)
        return converted.convert("L") if image.mode == "L" else converted
    return image.convert("RGB") if image.mode == "CMYK" else image


@lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> Any:
    """Return the conversion from an ICC profile, or `None` where the pixels stay as they are."""
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers, too, pass over a profile that is damaged or for another mode.
    if mode == "CMYK":
        return transform
    # The many editions of the sRGB profile differ only by rounding.
    bands = Image.getmodebands(mode)
    levels = np.indices((18,) * bands, np.uint8).reshape(bands, 1, -1).transpose(1, 2, 0) * 15
    converted = np.asarray(transform.apply(_as_pillow(levels)), int)
    return transform if np.abs(converted - levels).max() > 1 else None


def _upright_box(
    picture: Picture, size: tuple[int, int]
) -> tuple[float, float, float, float] | None:
    """Return the part of the upright image that is not padding from a reduced scale."""
    if picture.extent is None:
        return None
    width, height = picture.extent[::-1] if picture.orientation in _SIDEWAYS else picture.extent
    left = size[0] - width if picture.orientation in (2, 3, 6, 7) else 0
    top = size[1] - height if picture.orientation in (3, 4, 7, 8) else 0
    return left, top, left + width, top + height


def _reshape(
    image: Image.Image,
    preprocessing: Preprocessing,
    box: tuple[float, float, float, float] | None = None,
) -> np.ndarray:
    height, width, channels = preprocessing.shape
    if image.mode in ("LA", "RGBA"):
        ground = Image.new("RGBA", image.size, preprocessing.background)
        image = Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")
    if image.size != (width, height):
        # Pillow widens the filter as it shrinks, so every source pixel counts.
        image = image.resize((width, height), Image.Resampling.BICUBIC, box, reducing_gap=3.0)
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
