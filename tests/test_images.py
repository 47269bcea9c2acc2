import io
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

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
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
    ],
    ids=["empty", "cut JPEG", "cut PNG", "pages", "frames", "HEIC"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "bad.jpg"
    path.write_bytes(content)
    with pytest.raises(ImageError, match=rf"bad\.jpg: .*{cause}"):
        read_image(path, COLOUR)


def test_a_phone_jpeg_with_a_second_picture_gives_the_first():
    np.testing.assert_allclose(read_image(two_frames("MPO"), COLOUR), blocks(3), atol=2)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header_alone(side):
    with pytest.raises(ImageError, match="limit of 80,000,000 pixels"):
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


@pytest.mark.parametrize("original", [GREY, Preprocessing((32, 16, 3), (1, 2, 3), (-1.0, 1.0))])
def test_settings_survive_json(original):
    assert Preprocessing.from_dict(json.loads(json.dumps(original.to_dict()))) == original


def test_the_module_needs_only_numpy_and_pillow():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, images.__file__], text=True)
    assert {"numpy", "PIL"} <= set(modules.split())
    assert not {"tf_lifelong", "tensorflow"} & set(modules.split())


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
