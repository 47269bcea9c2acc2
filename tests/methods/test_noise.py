import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.methods.shared.noise import Noise, own_rows, replica_count

ROWS = 16
PARAMETERS = np.linspace(-1, 1, ROWS * 3, dtype=np.float32).reshape(ROWS, 3)


def draws(step=0, purpose="test"):
    noise, rows = Noise(purpose, tf.constant(step)), ROWS // replica_count()
    parameters = own_rows(tf.constant(PARAMETERS))
    return [
        noise.normal(rows, 3),
        noise.normal(rows, 3),
        noise.uniform(rows, 3),
        noise.sample(tfd.Normal(parameters, tf.ones_like(parameters))) - parameters,
        noise.sample(tfd.RelaxedOneHotCategorical(1.0, logits=parameters)),
    ]


def test_two_replicas_draw_what_one_device_does_and_share_nothing(two_replicas):
    first, second = two_replicas.experimental_local_results(two_replicas.run(draws))
    for whole, even, odd in zip(draws(), first, second, strict=True):
        np.testing.assert_allclose(even, whole[0::2], atol=1e-6)
        np.testing.assert_allclose(odd, whole[1::2], atol=1e-6)
        assert len(np.unique(np.concatenate([even, odd]), axis=0)) == ROWS


def test_draws_differ_by_step_purpose_and_order_only():
    np.testing.assert_array_equal(draws(), draws())
    everything = np.concatenate([draws(), draws(step=1), draws(purpose="other")]).reshape(-1, 3)
    assert len(np.unique(everything, axis=0)) == len(everything)


def test_choice_follows_the_weights():
    chosen = Noise("test", tf.constant(0)).choice(4000, tf.constant([1.0, 0.0, 3.0]))
    assert np.bincount(chosen) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.02)
