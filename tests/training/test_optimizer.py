import numpy as np
import pytest
import tensorflow as tf

from tf_lifelong.config.settings import Training
from tf_lifelong.methods.shared.stages import ParameterGroup
from tf_lifelong.training.optimizer import Optimizer, orthogonalise

RNG = np.random.default_rng(0)


def first_step(gradient, optimizer="muon", **choices):
    kernel = tf.Variable(tf.zeros(gradient.shape))
    weights = ParameterGroup("test", {"kernel": kernel}, **choices)
    Optimizer(weights, Training(optimizer=optimizer), "float32").apply(
        {"kernel": tf.constant(gradient, tf.float32)}, tf.constant(1.0)
    )
    return kernel.numpy()


def test_adam_matches_keras():
    ours, theirs = tf.Variable([1.0, -2.0]), tf.Variable([1.0, -2.0])
    adam = Optimizer(ParameterGroup("test", {"bias": ours}), Training(), "float32")
    reference = tf.keras.optimizers.Adam(0.1, beta_1=0.9, beta_2=0.99)
    for gradient in tf.constant([[1.0, 2.0], [-3.0, 0.5], [0.1, 0.0]]):
        adam.apply({"bias": gradient}, tf.constant(0.1))
        reference.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_singular_values_fifty_times_apart_are_evened_out(shape, dtype):
    left, _, right = np.linalg.svd(RNG.normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(50, 1, 12) @ right
    result = orthogonalise(tf.constant(matrix, tf.float32), dtype).numpy()
    in_the_same_basis = left.T @ result @ right.T
    np.testing.assert_allclose(in_the_same_basis, np.diag(np.diag(in_the_same_basis)), atol=0.15)
    np.testing.assert_allclose(np.diag(in_the_same_basis), 0.95, atol=0.3)


@pytest.mark.parametrize("rank", [1, 3, 64])
def test_the_gathered_factors_give_what_four_plain_rounds_give(rank):
    matrix = RNG.normal(size=(3000, rank)) @ RNG.normal(size=(rank, 64))
    expected = matrix / np.linalg.norm(matrix)
    for _ in range(4):
        gram = expected.T @ expected
        expected = 3.4445 * expected + expected @ (-4.775 * gram + 2.0315 * gram @ gram)
    result = orthogonalise(tf.constant(matrix, tf.float32), "float32").numpy()
    assert np.linalg.norm(result - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("discriminative", [False, True])
def test_a_kernel_moves_downhill_by_half_the_rate_whatever_the_gradients_size(discriminative):
    gradient = RNG.normal(size=(3, 3, 32, 128))
    step = first_step(gradient, discriminative=discriminative)
    assert np.sqrt(np.mean(step**2)) == pytest.approx(0.5, rel=0.25)
    assert np.corrcoef(step.ravel(), gradient.ravel())[0, 1] < -0.8
    np.testing.assert_allclose(
        first_step(1000 * gradient, discriminative=discriminative), step, atol=1e-3
    )


def test_no_gradient_moves_nothing():
    assert not first_step(np.zeros((16, 16))).any()


@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_kernels_decay_to_their_origin_or_to_zero_and_biases_do_not(optimizer):
    names = "old/kernel", "new/kernel", "old/bias"
    variables = {name: tf.Variable(tf.fill((16, 16), 3.0)) for name in names}
    origin = {name: np.ones((16, 16), np.float32) for name in names if name.startswith("old")}
    weights = ParameterGroup("test", variables, decay=0.5, origin=origin)
    Optimizer(weights, Training(optimizer=optimizer), "float32").apply(
        dict.fromkeys(names, tf.zeros((16, 16))), tf.constant(0.2)
    )
    for name, expected in zip(names, (2.8, 2.7, 3.0), strict=True):
        np.testing.assert_allclose(variables[name], expected, rtol=1e-6)


def test_adam_can_move_the_kernels_too():
    gradient = RNG.normal(size=(16, 16))
    np.testing.assert_allclose(first_step(gradient, "adam"), -np.sign(gradient), atol=0.01)
