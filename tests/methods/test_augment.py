import numpy as np
import pytest
import tensorflow as tf

from tf_lifelong.methods.shared.augmentation import Augmenter, random_glimpse
from tf_lifelong.methods.shared.noise import Noise


def test_a_shift_moves_whole_pixels_within_its_limit():
    dots = np.zeros((200, 20, 20, 1), np.float32)
    dots[:, 10, 10] = 1
    moved = Augmenter(0.1).shift(tf.constant(dots), Noise("test", tf.constant(0))).numpy()
    assert set(np.unique(moved)) == {0, 1}
    assert set(np.argwhere(moved)[:, 1:3].ravel()) == {8, 9, 10, 11, 12}


@pytest.mark.parametrize("channels", [1, 3])
def test_distortion_follows_from_the_step_alone(channels):
    image = np.random.default_rng(0).random((1, 20, 24, channels), np.float32)
    copies = tf.repeat(image, 8, axis=0)
    first, again, later = (
        Augmenter(0).distort(copies, Noise("test", tf.constant(step))) for step in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, later]), axis=0)) == 16


def test_a_glimpse_stays_inside_its_image_and_is_the_same_for_a_photo_and_its_copy():
    ramps = np.tile(np.linspace(1, 2, 24, dtype=np.float32)[:, None], (200, 17, 1, 1))
    glimpse = random_glimpse(200, 2.0, Noise("test", tf.constant(0)))
    seen = glimpse(ramps).numpy()
    assert (seen.min(), seen.max()) == pytest.approx((1, 2), abs=1e-3)
    widths = seen[:, 0, -1, 0] - seen[:, 0, 0, 0]
    assert (np.abs(widths).min(), np.abs(widths).max()) == pytest.approx((0.5, 1), abs=0.02)
    assert 0.4 < np.mean(widths < 0) < 0.6, "about half are mirrored"
    np.testing.assert_allclose(glimpse(2 * ramps), 2 * seen, rtol=1e-6)
