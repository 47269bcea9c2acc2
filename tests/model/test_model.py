import numpy as np
import pytest

import tf_lifelong
from tests.support import sample
from tf_lifelong import LifelongError

IMAGES = sample("mnist", range(3))["x_test"]


def test_save_and_load_give_identical_outputs(tiny_model, tmp_path):
    tiny_model.save(tmp_path / "copy")
    loaded = tf_lifelong.load(tmp_path / "copy")
    for name, array in vars(tiny_model.encode(IMAGES)).items():
        np.testing.assert_array_equal(getattr(loaded.encode(IMAGES), name), array)
    np.testing.assert_array_equal(loaded.generate(9, seed=1).x, tiny_model.generate(9, seed=1).x)
    assert (loaded.config, loaded.records) == (tiny_model.config, tiny_model.records)


def test_encode_keeps_the_input_order_across_batches(tiny_model):
    many = np.tile(IMAGES, (4, 1, 1))
    np.testing.assert_allclose(
        tiny_model.encode(many).z[-7:], tiny_model.encode(many[-7:]).z, 0, 1e-5
    )


def test_generate_draws_only_pairs_that_were_learned(tiny_model):
    samples = tiny_model.generate(200, seed=0)
    assert set(zip(samples.task, samples.label, strict=True)) == {
        *(("digits", digit) for digit in "012"),
        *(("clothes", garment) for garment in ("T-shirt/top", "Trouser")),
    }
    assert set(tiny_model.generate(9, label="Trouser").task) == {"clothes"}
    with pytest.raises(LifelongError, match="never had the class"):
        tiny_model.generate(1, task="digits", label="Trouser")
    with pytest.raises(LifelongError, match="Did you mean 'digits'"):
        tiny_model.generate(1, task="digit")


def test_an_interpolation_runs_between_the_two_reconstructions(tiny_model):
    path = tiny_model.interpolate(IMAGES[:1], IMAGES[-1:], steps=5).astype(int)
    assert len(path) == 5
    np.testing.assert_allclose(path[[0, -1]], tiny_model.reconstruct(IMAGES[[0, -1]]), atol=1)


def test_a_traversal_moves_one_latent_from_minus_three_to_three(tiny_model):
    z, c, a = (np.repeat(x, 3, axis=0) for x in tiny_model.encode(IMAGES[:1]).latents)
    z[:, 2] = -3, 0, 3
    np.testing.assert_array_equal(tiny_model.traverse(IMAGES[:1], 2, 3), tiny_model.decode(z, c, a))
