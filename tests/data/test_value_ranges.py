import numpy as np
import pytest

from tests.data.helpers import COLOUR, GREY, flat_images, load, picture, write_images
from tf_lifelong.data.check import check_source
from tf_lifelong.data.readers import ReadOptions, open_source, read_images
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, fit_images

PICTURES = np.stack([picture(seed) for seed in range(12)])
BITS = PICTURES // 128


@pytest.fixture
def flat_images_pass():
    """In this module they do not."""


def scaled(low, high, dtype, pictures=PICTURES):
    values = pictures / 255 * (high - low) + low
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def after(stored):
    return Preprocessing(GREY.shape, value_range=stored)


def encoded(source, preprocessing=GREY, **options):
    return read_images(source, ReadOptions(**options), preprocessing)[0].images()


def as_files(root, images, suffix="png"):
    return write_images(root, {f"{n}.{suffix}": image[..., 0] for n, image in enumerate(images)})


@pytest.mark.parametrize("stored", [None, (0, 1), (0, 65535)])
def test_zeros_and_ones_are_black_and_white(tmp_path, stored):
    for source in (BITS, BITS.astype(bool), BITS.astype(int), as_files(tmp_path, BITS)):
        np.testing.assert_array_equal(load(source, after(stored)).train.images(), BITS * 255)
        np.testing.assert_array_equal(encoded(source, after(stored)), BITS * 255)


def test_ink_of_level_1_on_a_transparent_ground_is_not_binary(tmp_path):
    drawing = np.concatenate([np.ones_like(BITS[:1]), BITS[:1] * 255], axis=3)
    for source in (drawing, write_images(tmp_path, {"a.png": drawing[0]})):
        np.testing.assert_array_equal(encoded(source), 255 - BITS[:1] * 254)


def test_a_dark_frame_among_photos_stays_dark(tmp_path):
    images = np.concatenate([BITS[:1], PICTURES])
    np.testing.assert_array_equal(encoded(as_files(tmp_path, images), after((0, 1))), images)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i8", "f2", "f4"])
def test_an_explicit_range_holds_for_every_type(dtype):
    levels = PICTURES // 16
    np.testing.assert_array_equal(encoded(levels.astype(dtype), value_range=(0, 15)), levels * 17)


def test_a_model_keeps_the_range_chosen_for_8_bit_files(tmp_path):
    levels = PICTURES // 16
    source = open_source(as_files(tmp_path, levels), ReadOptions(value_range=(0, 15)))
    source.load(GREY)
    stored = source.remember_range(GREY)
    for images in (encoded(tmp_path, stored), encoded(levels, stored), fit_images(levels, stored)):
        np.testing.assert_array_equal(images, levels * 17)
    with pytest.raises(LifelongError, match="range is ambiguous"):
        load(PICTURES, stored)


def test_photos_after_a_binary_task_are_left_alone():
    source = open_source(BITS)
    source.load(GREY)
    stored = source.remember_range(GREY)
    np.testing.assert_array_equal(fit_images(BITS, stored), BITS * 255)
    np.testing.assert_array_equal(fit_images(PICTURES, stored), PICTURES)
    np.testing.assert_array_equal(load(PICTURES, stored).train.images(), PICTURES)


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    ("own", "dtype", "stored"),
    [
        ((0, 1), "f4", (-1, 1)),
        ((-1, 1), "f4", (0, 1)),
        ((0, 1), "f4", (-2.1, 2.6)),
        ((0, 255), "f4", (-2.1, 2.6)),
        ((0, 255), "i8", (0, 65535)),
        ((0, 255), "i4", (0, 1023)),
        ((0, 255), "f4", (0, 4095)),
        ((0, 4095), "u2", (0, 65535)),
        ((0, 65535), "u2", (0, 4095)),
    ],
)
def test_a_later_task_keeps_its_own_range(own, dtype, stored, count):
    images = scaled(*own, dtype)[:count]
    np.testing.assert_array_equal(load(images, after(stored)).train.images(), PICTURES[:count])
    np.testing.assert_array_equal(encoded(images, after(stored)), PICTURES[:count])


@pytest.mark.parametrize(
    ("images", "stored"),
    [
        (scaled(0, 4000, "u2"), (0, 65535)),
        (scaled(0, 200, "u2"), (0, 4095)),
        (scaled(0.2, 0.9, "f4")[:2], (-1, 1)),
        (scaled(0, 60000, "u2"), (0, 500)),
    ],
)
def test_an_ambiguous_range_gets_a_message(images, stored):
    with pytest.raises(LifelongError, match=r"range is ambiguous.*Set value_range"):
        load(images, after(stored))


def test_one_dark_frame_is_encoded_by_the_range_of_the_model():
    assert encoded(scaled(0, 200, "u2")[:1], after((0, 4095))).max() == 12


@pytest.mark.parametrize("missing", [-9999, -32768, -3.4e38])
def test_a_no_data_value_does_not_set_the_range(tmp_path, missing):
    values, expected = scaled(0, 1, "f4"), PICTURES.copy()
    values[:, 3, 4], expected[:, 3, 4] = missing, 0
    for source in (values, as_files(tmp_path, values, "tif")):
        np.testing.assert_array_equal(load(source).train.images(), expected)


def with_hot_pixels():
    values = scaled(0, 1, "f4")
    values[:, 0, 0] = 1e6
    return values


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (flat_images([0] * 12), {}),
        (PICTURES // 32, {}),
        (255 - PICTURES // 32, {}),
        (np.concatenate([np.full_like(PICTURES, 255), PICTURES], axis=3), {}),
        (scaled(0, 4095, "u2"), {"value_range": (0, 65535)}),
        (scaled(0, 0.01, "f4"), {}),
        (np.concatenate([scaled(0, 1, "f4"), scaled(0, 255, "f4")[:1]]), {}),
        (with_hot_pixels(), {}),
    ],
    ids=["black", "dark", "light", "white ink", "too wide", "faint", "mixed", "hot pixels"],
)
def test_a_nearly_blank_source_is_not_learned_but_is_encoded(images, options):
    with pytest.raises(LifelongError, match="nearly blank"):
        load(images, **options)
    check = check_source(images, GREY, ReadOptions(**options))
    assert not check.ok and "nearly blank" in str(check)
    assert len(encoded(images, **options)) == len(images)


def test_sparse_images_and_swatches_are_not_blank():
    stars = flat_images([0] * 12)
    stars[:, 5, 5] = 255
    for images in (stars, stars / 255, flat_images(range(0, 240, 20))):
        assert len(load(images, COLOUR).train) == 12


class Backbone:
    thumbnail_shape = (2, 2, 1)

    def __init__(self):
        self.seen = []

    def __call__(self, chunks):
        for chunk in chunks:
            self.seen.append(chunk)
            yield chunk[:, :2, :2], np.zeros((len(chunk), 4), np.float32)


@pytest.mark.parametrize(
    ("images", "expected"),
    [(PICTURES, PICTURES), (scaled(0, 4095, "u2"), PICTURES), (BITS, BITS * 255)],
)
def test_a_backbone_sees_each_image_once_and_rightly_scaled(images, expected):
    backbone = Backbone()
    open_source(images).through(backbone).load(GREY)
    np.testing.assert_array_equal(np.concatenate(backbone.seen), expected)


def test_a_blank_source_is_stopped_with_a_backbone_too():
    with pytest.raises(LifelongError, match="nearly blank"):
        open_source(PICTURES // 32).through(Backbone()).load(GREY)
