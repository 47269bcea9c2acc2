"""Turn image files and arrays into the uint8 pixels that a model takes.

A copy of this file ships beside the ONNX models, so it imports only NumPy and Pillow.
"""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

ImageFile = str | os.PathLike[str] | bytes
Shape = tuple[int, int, int]
ValueRange = tuple[float, float]

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but some of them run other programs or accept almost any bytes.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
CHANNEL_COUNTS = (1, 2, 3, 4)  # grey or colour, each with or without alpha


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

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1 or self.shape[2] not in (1, 3):
            raise ImageError(f"A shape is height, width and 1 or 3 channels, not {self.shape}.")
        if self.value_range and not -np.inf < self.value_range[0] < self.value_range[1] < np.inf:
            raise ImageError(f"A value range runs from low to high, not {self.value_range}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values."""
        return {key: value and list(value) for key, value in vars(self).items()}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Preprocessing":
        """Undo `to_dict`."""
        return cls(**{key: value and tuple(value) for key, value in settings.items()})


def read_image(file: ImageFile, preprocessing: Preprocessing) -> np.ndarray:
    """Return a file, given by path or as bytes, as uint8 HWC at the model's shape."""
    try:
        return fit_nhwc(decode_image(file)[None], preprocessing)[0]
    except ImageError as error:
        if isinstance(file, bytes):
            raise
        raise ImageError(f"{os.fspath(file)}: {error}") from error


def fit_images(images: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return NHW, NHWC or NCHW images as uint8 NHWC at the model's shape."""
    return fit_nhwc(as_nhwc(np.asarray(images)), preprocessing)


@contextmanager
def open_image(file: io.BytesIO | str) -> Iterator[Image.Image]:
    """Read a file's header, and turn whatever fails while it is open into an `ImageError`."""
    too_large = f"The image has more than the limit of {MAX_PIXELS:,} pixels."
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(too_large)
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(too_large) from error
    except UnidentifiedImageError as error:
        raise ImageError(
            "The file is damaged, or in a format that is not read, such as HEIC or camera raw."
        ) from error
    except Exception as error:  # Pillow's parsers raise many types on damaged bytes.
        raise ImageError(f"The image cannot be decoded: {error}.") from error


def decode_image(file: ImageFile) -> np.ndarray:
    """Return a file's upright pixels as HWC, at their own size and depth, alpha included."""
    # From a path, Pillow maps the file into memory and then scrambles a rotated grey TIFF.
    content = file if isinstance(file, bytes) else _read_bytes(file)
    if not content:
        raise ImageError("The file is empty.")
    with open_image(io.BytesIO(content)) as image:
        # A phone's JPEG (MPO) may hold previews or a depth map after the photo itself.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ImageError("The file has several pages or frames. Save each one on its own.")
        ImageOps.exif_transpose(image, in_place=True)
        return np.atleast_3d(np.asarray(_in_plain_mode(image)))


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
    images = _to_8_bit(images, preprocessing.value_range)
    if images.shape[1:] == preprocessing.shape:
        return images
    fitted = np.empty((len(images), *preprocessing.shape), np.uint8)
    for row, pixels in enumerate(images):
        fitted[row] = _reshape(pixels, preprocessing)
    return fitted


def is_8_bit(images: np.ndarray) -> bool:
    """Return whether the pixels have a meaning without a value range."""
    return images.dtype in (np.uint8, np.bool_)


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with io.FileIO(path) as stream:
            return stream.readall()
    except OSError as error:
        raise ImageError(f"The file cannot be opened: {error.strerror}.") from error


def _in_plain_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        return image
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _to_8_bit(images: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    if is_8_bit(images):
        return images if images.dtype == np.uint8 else images * np.uint8(255)
    if images.dtype.kind not in "iuf":
        raise ImageError(f"Pixels are numbers, not {images.dtype}.")
    if not np.isfinite(images).all():
        raise ImageError("Some pixels are NaN or infinite.")
    if value_range is None:
        raise ImageError(f"Pixels of type {images.dtype} need a value range, and none is set.")
    low, high = value_range
    scaled = (images.astype(np.float32) - low) * (255 / (high - low))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def _reshape(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    height, width, channels = preprocessing.shape
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if image.has_transparency_data:
        ground = Image.new("RGBA", image.size, preprocessing.background)
        image = Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")
    # Pillow widens the filter as it shrinks, so every source pixel counts.
    image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
