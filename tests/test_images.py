import io
import json
import runpy
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import PIL
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from tf_lifelong import images
from tf_lifelong.images import ImageError, Preprocessing, fit_images, read_image

GREY, COLOUR = Preprocessing((16, 24, 1)), Preprocessing((16, 24, 3))
# For each EXIF orientation, how a camera stores an upright picture.
AS_STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def encode(image, format="PNG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def blocks(channels):
    """Return six flat blocks of grey, which lossy formats keep and no flip leaves in place."""
    grey = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8)
    return np.repeat(grey[..., None], channels, axis=2)


@pytest.mark.parametrize("orientation", AS_STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("preprocessing", [GREY, COLOUR], ids=["grey", "colour"])
def test_exif_orientation_is_undone(tmp_path, preprocessing, format, orientation):
    upright = blocks(preprocessing.shape[2])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / "photo"
    path.write_bytes(
        encode(AS_STORED[orientation](upright).squeeze(), format, exif=exif, lossless=True)
    )
    np.testing.assert_allclose(read_image(path, preprocessing), upright, atol=2)


def clear_ground(mode):
    """Return a file whose first row is opaque black, on transparent black."""
    ink = np.zeros((16, 24), np.uint8)
    ink[0] = 255
    if mode == "P":
        image = Image.fromarray(ink // 255).convert("P")
        image.putpalette([0] * 6)
        return encode(image, transparency=0)
    return encode(np.dstack([np.zeros_like(ink)] * (len(mode) - 1) + [ink]))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_shows_the_stored_background(mode):
    on_white = read_image(clear_ground(mode), GREY)
    assert (on_white[0] == 0).all() and (on_white[1:] == 255).all()
    on_blue = read_image(clear_ground(mode), Preprocessing(COLOUR.shape, background=(0, 0, 200)))
    assert (on_blue[0] == 0).all() and (on_blue[1:] == (0, 0, 200)).all()


def test_partial_alpha_is_blended():
    assert (read_image(encode(np.full((16, 24, 4), (0, 0, 0, 51), np.uint8)), COLOUR) == 204).all()


@pytest.mark.parametrize(
    ("format", "dtype", "high"),
    [
        ("PNG", "<u2", 65535),
        ("PNG", "<u2", 4095),
        ("TIFF", "<u2", 65535),
        ("TIFF", ">u2", 4095),
        ("TIFF", "<i4", 4095),
        ("TIFF", "<f4", 1),
    ],
)
def test_deep_pixels_are_scaled_by_the_range_and_not_stretched(format, dtype, high):
    dim = blocks(1) // 2
    file = encode((dim[..., 0] / 255 * high).astype(dtype), format)
    np.testing.assert_array_equal(
        read_image(file, Preprocessing(GREY.shape, value_range=(0, high))), dim
    )


def test_deep_pixels_without_a_range_are_refused():
    with pytest.raises(ImageError, match="value range"):
        read_image(encode(np.full((16, 24), 3000, np.uint16)), GREY)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "BMP"),
        ("P", "GIF"),
        ("RGB", "TIFF"),
        ("RGB", "WEBP"),
        ("RGB", "PPM"),
    ],
)
def test_colour_survives_each_format(mode, format):
    orange = Image.new("RGB", (24, 16), (255, 102, 0)).convert(mode)
    pixels = read_image(encode(orange, format, lossless=True), COLOUR)
    np.testing.assert_allclose(pixels, np.full(COLOUR.shape, (255, 102, 0)), atol=2)


@pytest.mark.parametrize("format", ["BMP", "TIFF", "PNG"])
def test_one_bit_images_are_black_and_white(format):
    bits = noise(16, 24) > 127
    np.testing.assert_array_equal(read_image(encode(bits, format), GREY)[..., 0], bits * 255)


@pytest.mark.parametrize("column", range(120, 136))
def test_a_one_pixel_scratch_survives_shrinking(column):
    plate = np.zeros((1, 256, 256), np.uint8)
    plate[..., column] = 255
    assert fit_images(plate, Preprocessing((16, 16, 1))).max() >= 8


def test_grey_and_colour_convert_both_ways():
    np.testing.assert_array_equal(fit_images(blocks(1)[None], COLOUR)[0], blocks(3))
    red = np.full((1, 16, 24, 3), (255, 0, 0), np.uint8)
    assert (fit_images(red, GREY) == round(0.299 * 255)).all()


def two_frames(format):
    first, second = (Image.fromarray(blocks(3) // n) for n in (1, 2))
    return encode(first, format, save_all=True, append_images=[second])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encode(noise(64, 64, 3), "JPEG")[:-500], "truncated"),
        (encode(noise(64, 64, 3), "PNG")[:-500], "truncated"),
        (two_frames("TIFF"), "several pages"),
        (two_frames("GIF"), "several pages"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "cannot be decoded"),
        (bytes(128) + b"DICM", "format that is not read"),
    ],
    ids=["empty", "cut JPEG", "cut PNG", "pages", "frames", "cut HEIC", "DICOM"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "bad.jpg"
    path.write_bytes(content)
    with pytest.raises(ImageError, match=rf"bad\.jpg: .*{cause}"):
        read_image(path, COLOUR)


def test_a_phone_jpeg_with_a_second_picture_gives_the_first():
    np.testing.assert_allclose(read_image(two_frames("MPO"), COLOUR), blocks(3), atol=2)


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_a_huge_image_is_refused_from_its_header_alone(side):
    with pytest.raises(ImageError, match="limit of 250,000,000 pixels"):
        read_image(b"P5 %d %d 255\n" % (side, side), GREY)


def test_images_that_fit_are_not_copied():
    batch = noise(5, 16, 24)
    assert np.shares_memory(fit_images(batch, GREY), batch)


@pytest.mark.parametrize(
    "settings", [{"shape": (16, 16, 2)}, {"shape": (16, 16, 1), "value_range": (1, 1)}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ImageError, match=", not "):
        Preprocessing(**settings)


@pytest.mark.parametrize(
    "original", [GREY, Preprocessing((32, 16, 3), (1, 2, 3), (-1.0, 1.0), (0, 15))]
)
def test_settings_survive_json(original):
    assert Preprocessing.from_dict(json.loads(json.dumps(original.to_dict()))) == original


def test_the_module_needs_only_numpy_and_pillow():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, images.__file__], text=True)
    assert {"numpy", "PIL"} <= set(modules.split())
    unwanted = {"tf_lifelong", "tensorflow", "tifffile", "imagecodecs", "pillow_heif"}
    assert not unwanted & set(modules.split())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    shape=st.tuples(st.integers(5, 150), st.integers(5, 150), st.integers(1, 4)),
    preprocessing=st.sampled_from([GREY, COLOUR]),
)
def test_a_file_and_its_pixels_give_the_same_result(shape, preprocessing):
    pixels = noise(*shape)
    from_file = read_image(encode(pixels.squeeze()), preprocessing)
    assert from_file.shape == preprocessing.shape
    for batch in (pixels[None], pixels[None].transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(fit_images(batch, preprocessing)[0], from_file)


def tiff(*pages, byteorder="<"):
    """Return a TIFF file of (pixels, options) pages."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, byteorder=byteorder) as writer:
        for pixels, options in pages:
            writer.write(pixels, metadata=None, **options)
    return file.getvalue()


def ranged(high, shape=COLOUR.shape):
    return Preprocessing(shape, value_range=(0, high))


def deepen(pixels, high, dtype):
    values = pixels / 255 * high
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


@pytest.mark.parametrize("high", [1023, 4095, 65535])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_deep_colour_png(channels, high):
    pixels = noise(16, 24, channels)
    deep = deepen(pixels, high, np.uint16)
    if channels != 3:
        deep[..., -1] = pixels[..., -1] * np.uint16(257)
    file = imagecodecs.png_encode(deep)
    np.testing.assert_array_equal(
        read_image(file, ranged(high)), read_image(encode(pixels), COLOUR)
    )


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("layout", ["grey", "contig", "separate", "bands", "tiles"])
@pytest.mark.parametrize(
    ("dtype", "high"), [("u1", 255), ("u2", 4095), ("i2", 4095), ("f4", 1), ("f8", 255)]
)
def test_every_arrangement_of_a_tiff(dtype, high, layout, byteorder, compression):
    pixels = noise(16, 24, 1 if layout == "grey" else 3)
    deep = deepen(pixels, high, dtype)
    stored, options = {
        "grey": (deep[..., 0], {}),
        "contig": (deep, {"photometric": "rgb"}),
        "separate": (deep.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        "bands": (deep, {"photometric": "minisblack", "planarconfig": "contig"}),
        "tiles": (deep, {"photometric": "rgb", "tile": (16, 16)}),
    }[layout]
    file = tiff((stored, options | {"compression": compression}), byteorder=byteorder)
    np.testing.assert_array_equal(read_image(file, ranged(high, pixels.shape)), pixels)
    assert images.read_shape(io.BytesIO(file)) == pixels.shape


@pytest.mark.parametrize("orientation", AS_STORED)
def test_a_deep_tiff_is_turned_upright(orientation):
    stored = deepen(AS_STORED[orientation](blocks(3)), 4095, np.uint16)
    file = tiff((stored, {"photometric": "rgb", "extratags": [(274, "H", 1, orientation)]}))
    np.testing.assert_array_equal(read_image(file, ranged(4095)), blocks(3))


def test_a_deep_tiff_in_which_zero_is_white():
    file = tiff((65535 - deepen(blocks(1)[..., 0], 65535, "u2"), {"photometric": "miniswhite"}))
    np.testing.assert_array_equal(read_image(file, ranged(65535, GREY.shape)), blocks(1))


@pytest.mark.parametrize(("kind", "stored"), [("unassalpha", 100), ("assocalpha", 20)])
def test_alpha_in_a_deep_tiff(kind, stored):
    pixels = np.full((16, 24, 4), (stored, stored, stored, 51), np.uint16) * np.uint16(257)
    file = tiff((pixels, {"photometric": "rgb", "extrasamples": [kind]}))
    assert (read_image(file, ranged(65535)) == 224).all()


@pytest.mark.parametrize(
    ("dtype", "missing"), [("f4", -9999), ("f4", np.nan), ("f4", -3.4028235e38), ("u2", 65535)]
)
def test_declared_no_data_is_black(dtype, missing):
    values, expected = deepen(blocks(1)[..., 0], 1000, dtype), blocks(1)
    values[15, 23], expected[15, 23] = missing, 0
    file = tiff((values, {"extratags": [(42113, "s", 0, str(missing))]}))
    np.testing.assert_array_equal(read_image(file, ranged(1000, GREY.shape)), expected)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("marked", [0, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_is_not_a_page(order, marked, dtype):
    pixels = noise(16, 24, 3)
    pages = [(pixels.astype(dtype), {}), (pixels[::4, ::4].astype(dtype), {"subfiletype": marked})]
    file = tiff(*[(page, options | {"photometric": "rgb"}) for page, options in pages[::order]])
    np.testing.assert_array_equal(read_image(file, ranged(255)), pixels)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff((noise(8, 8, 3), {"subfiletype": 1})), "only a preview"),
        (tiff((noise(8, 8, 6), {"photometric": "minisblack", "planarconfig": 1})), "6 bands"),
        (tiff((noise(64, 64).astype("u2"), {}))[:-100], "truncated"),
        (imagecodecs.png_encode(noise(64, 64, 3).astype("u2"))[:-500], "truncated"),
    ],
    ids=["preview", "bands", "cut TIFF", "cut PNG"],
)
def test_deep_files_that_are_refused(content, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(content, ranged(255))


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Exchanging the names of two tags gives a profile whose first channel is sRGB's blue.
SWAPPED = SRGB.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")


def heic(pixels, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda x: encode(x, "PNG", icc_profile=SWAPPED),
        lambda x: encode(x, "JPEG", icc_profile=SWAPPED, quality=100),
        lambda x: encode(x, "WEBP", icc_profile=SWAPPED, lossless=True),
        lambda x: encode(x, "TIFF", icc_profile=SWAPPED),
        lambda x: encode(x, "PNG", icc_profile=SWAPPED + bytes(2**21)),
        lambda x: encode(np.dstack([x, np.full((16, 24), 255, "u1")]), icc_profile=SWAPPED),
        lambda x: tiff((x.astype("u2"), {"photometric": "rgb", "iccprofile": SWAPPED})),
        lambda x: heic(x, icc_profile=SWAPPED),
    ],
    ids=["PNG", "JPEG", "WebP", "TIFF", "large", "alpha", "deep", "HEIC"],
)
def test_a_colour_profile_is_converted_to_srgb(save):
    pixels = read_image(save(np.full((16, 24, 3), (200, 90, 40), np.uint8)), ranged(255))
    np.testing.assert_allclose(pixels, np.full(COLOUR.shape, (40, 90, 200)), atol=2)


@pytest.mark.parametrize("profile", [SRGB, b"damaged"], ids=["sRGB", "damaged"])
def test_other_profiles_change_nothing(profile):
    pixels = noise(16, 24, 3)
    np.testing.assert_array_equal(read_image(encode(pixels, icc_profile=profile), COLOUR), pixels)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_read_upright_and_not_registered_with_pillow(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = heic(AS_STORED[orientation](blocks(3)).copy(), exif=exif.tobytes())
    np.testing.assert_allclose(read_image(file, COLOUR), blocks(3), atol=2)
    assert images.read_shape(io.BytesIO(file)) == COLOUR.shape
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("add", ["add_text", "add_itxt"])
def test_a_png_with_megabytes_of_text(add):
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    getattr(text, add)("history", "layer " * 500_000, zip=True)
    exif[ExifTags.Base.Orientation] = 6
    file = encode(AS_STORED[6](blocks(3)), pnginfo=text, exif=exif)
    np.testing.assert_array_equal(read_image(file, COLOUR), blocks(3))
    assert images.read_shape(io.BytesIO(file)) == COLOUR.shape


@pytest.mark.parametrize("resolution", [b"72\0\0", b"7\0\0\0", b"\0\0\0\0"])
def test_mistyped_exif_does_not_hide_the_orientation(resolution):
    entries = [
        struct.pack("<HHIHH", 274, 3, 1, 6, 0),
        struct.pack("<HHI4s", 282, 2, resolution.index(0) + 1, resolution),
        struct.pack("<HHIHH", 296, 3, 1, 2, 0),
    ]
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 3) + b"".join(entries) + bytes(4)
    file = encode(AS_STORED[6](blocks(3)), "JPEG", exif=exif)
    np.testing.assert_allclose(read_image(file, COLOUR), blocks(3), atol=2)


def test_unreadable_exif_is_passed_over():
    file = encode(blocks(3), "JPEG", exif=b"Exif\0\0nonsense")
    np.testing.assert_allclose(read_image(file, COLOUR), blocks(3), atol=2)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    file = encode(noise(32, 48, 3), "JPEG", **options)
    whole = read_image(file, COLOUR)
    for cut in (1, 2):
        np.testing.assert_array_equal(read_image(file[:-cut], COLOUR), whole)
    scans = [i for i in range(len(file)) if file[i : i + 2] in (b"\xff\xc4", b"\xff\xd1")]
    for length in (*range(len(file) // 2, len(file) - 8, 23), *scans):
        with pytest.raises(ImageError):
            read_image(file[:length], COLOUR)


@pytest.mark.parametrize("orientation", AS_STORED)
def test_a_large_jpeg_is_decoded_small_and_looks_the_same(orientation):
    scene = Image.fromarray(noise(20, 30)).resize((1201, 1033), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = encode(AS_STORED[orientation](np.asarray(scene)), "JPEG", exif=exif, quality=95)
    small = Preprocessing((64, 64, 1))
    assert sorted(images.decode_image(file, small.shape).pixels.size) == [130, 151]
    expected = scene.resize((64, 64), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(read_image(file, small)[..., 0], expected, atol=4)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 2), st.sampled_from([1, 6]), st.booleans(), st.booleans()),
        min_size=2,
        max_size=6,
    )
)
def test_a_jpeg_owes_nothing_to_the_one_read_before_it(kinds):
    preview = encode(noise(8, 8, 3), "JPEG")
    for seed, (scale, orientation, grey, progressive) in enumerate(kinds):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        pixels = noise(16 * scale, 24, *([] if grey else [3]), seed=seed)
        file = encode(pixels, "JPEG", exif=exif.tobytes() + preview, progressive=progressive)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
        expected = fit_images(np.atleast_3d(upright)[None], COLOUR)[0]
        np.testing.assert_array_equal(read_image(file, COLOUR), expected)


def test_a_200_megapixel_photo_is_read():
    # Every block of a flat JPEG is coded alike, so a restart interval can be repeated at will.
    rows = encode(np.full((16, 16320), 77, np.uint8), "JPEG", restart_marker_rows=1)
    head, row = rows[:-2].rsplit(b"\xff\xd0", 1)
    head = head.replace(struct.pack(">HH", 16, 16320), struct.pack(">HH", 12240, 16320), 1)
    body = b"".join(bytes([255, 208 + n % 8]) + row for n in range(12240 // 8 - 1))
    assert (read_image(head + body + b"\xff\xd9", GREY) == 77).all()


def test_deep_pixels_past_the_memory_limit_are_refused_from_the_header():
    file = bytearray(imagecodecs.png_encode(np.zeros((2, 2, 3), np.uint16)))
    file[16:24] = struct.pack(">II", 15_000, 15_000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(ImageError, match="limit of 1,000,000,000 bytes"):
        read_image(bytes(file), ranged(255))


def test_8_bit_pixels_have_a_range_of_their_own():
    levels = noise(16, 24, 1) // 16
    file, sixteen = encode(levels[..., 0]), Preprocessing(GREY.shape, range_8_bit=(0, 15))
    np.testing.assert_array_equal(read_image(file, sixteen), levels * 17)
    np.testing.assert_array_equal(fit_images(levels[None], sixteen)[0], levels * 17)
    np.testing.assert_array_equal(read_image(file, ranged(1, GREY.shape)), levels)
    bits = levels % 2
    np.testing.assert_array_equal(
        read_image(encode(bits[..., 0]), ranged(1, GREY.shape)), bits * 255
    )


@pytest.mark.parametrize(
    ("package", "make"),
    [
        ("tifffile", lambda: encode(blocks(3), "TIFF")),
        ("pillow-heif", lambda: heic(blocks(3))),
        ("imagecodecs", lambda: imagecodecs.png_encode(blocks(3).astype("u2"))),
    ],
)
def test_a_missing_decoder_is_named(monkeypatch, package, make):
    file = make()
    monkeypatch.setitem(sys.modules, package.replace("-", "_"), None)
    with pytest.raises(ImageError, match=f"pip install {package}"):
        read_image(file, ranged(255))


def test_an_old_pillow_is_named(monkeypatch):
    monkeypatch.setattr(PIL, "__version__", "9.4.0")
    with pytest.raises(ImportError, match=r"Pillow 12 or later, and 9\.4\.0"):
        runpy.run_path(images.__file__)
