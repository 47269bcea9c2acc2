from functools import partial

import numpy as np
import pytest

from tf_lifelong.errors import LifelongError
from tf_lifelong.metrics.generation import (
    distribution_precision_recall,
    frechet_distance,
    inception_score,
    kernel_distance,
    manifold_precision_recall,
)


def seeded(metric):
    return lambda real, generated: metric(real, generated, np.random.default_rng(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestAgainstOtherImplementations:
    """The figures are from torch-fidelity 0.4.0, prdc 0.2 and Sajjadi's prd_score.py."""

    stream = np.random.RandomState(0)  # NumPy promises never to change this generator's numbers.
    real = stream.normal(size=(600, 8))
    generated = 0.7 * stream.normal(size=(600, 8)) + 0.5

    def test_fid(self):
        assert frechet_distance(self.real, self.generated) == pytest.approx(2.788642155534003)

    def test_kid(self, rng):
        assert kernel_distance(self.real, self.generated, rng) == pytest.approx(1.0004857968329088)

    def test_inception_score(self):
        assert inception_score(3 * self.generated) == pytest.approx(2.575956652195359)

    def test_manifold_precision_recall(self):
        scores = manifold_precision_recall(self.real, self.generated)
        assert scores == pytest.approx((578 / 600, 204 / 600))

    def test_distribution_precision_recall(self, rng):
        # The mean of ten runs; the clustering gives each a standard deviation of 0.01.
        scores = distribution_precision_recall(self.real, self.generated, rng)
        assert scores == pytest.approx((0.867, 0.742), abs=0.035)


@pytest.mark.parametrize("shape", [(500, 6), (10, 200)], ids=["tall", "singular covariance"])
def test_fid_of_a_scaled_and_shifted_sample_is_exact(shape, rng):
    real = rng.normal(size=shape)
    real -= real.mean(axis=0)
    expected = shape[1] * 0.5**2 + (3 - 1) ** 2 * real.var(axis=0, ddof=1).sum()
    assert frechet_distance(real, 3 * real + 0.5) == pytest.approx(expected)
    assert frechet_distance(real, real) == pytest.approx(0, abs=1e-9)


def test_fid_of_gaussians_whose_covariances_do_not_commute(rng):
    first, second = np.array([[4.0, 0], [0, 1]]), np.array([[2.0, -1.8], [-1.8, 2]])
    product = first @ second
    trace_of_root = np.sqrt(np.trace(product) + 2 * np.sqrt(np.linalg.det(product)))
    expected = 1 + np.trace(first + second) - 2 * trace_of_root
    real = rng.multivariate_normal([0, 0], first, 100_000)
    generated = rng.multivariate_normal([1, 0], second, 80_000)
    assert frechet_distance(real, generated) == pytest.approx(expected, rel=0.02)


def test_kid_of_shifted_gaussians_matches_their_moments(rng):
    # In one dimension the cubic kernel's squared MMD is 3 Δm₁² + 3 Δm₂² + Δm₃².
    real, generated = rng.normal(0, 1, (8000, 1)), rng.normal(1, 1, (5500, 1))
    assert kernel_distance(real, generated, rng) == pytest.approx(3 + 3 + 4**2, rel=0.1)


def test_kid_is_unbiased_on_small_samples(rng):
    estimates = [kernel_distance(*rng.normal(size=(2, 10, 16)), rng) for _ in range(300)]
    assert np.mean(estimates) == pytest.approx(0, abs=0.03)


def test_inception_score_counts_the_classes_predicted_with_confidence():
    assert inception_score(1000 * np.eye(10)[:7]) == pytest.approx(7)
    assert inception_score(1000 * np.eye(10)[[3, 3, 3]]) == pytest.approx(1)
    assert inception_score(np.zeros((5, 10))) == pytest.approx(1)


@pytest.mark.parametrize(
    "metric",
    [partial(manifold_precision_recall, k=10), seeded(distribution_precision_recall)],
    ids=["manifold", "distribution"],
)
@pytest.mark.parametrize(
    ("real_modes", "generated_modes", "expected"),
    [
        pytest.param([0, 1], [0, 1], (1, 1), id="same"),
        pytest.param([0, 1], [0], (1, 0.5), id="dropped mode"),
        pytest.param([0], [0, 1], (0.5, 1), id="invented mode"),
        pytest.param([0], [1], (0, 0), id="disjoint"),
    ],
)
def test_precision_and_recall_tell_failures_apart(
    metric, real_modes, generated_modes, expected, rng
):
    def draw(modes, count):
        return rng.normal(size=(count, 2)) + 50 * np.resize(modes, count)[:, None]

    scores = metric(draw(real_modes, 600), draw(generated_modes, 500))
    assert scores == pytest.approx(expected, abs=0.06)


def test_distribution_precision_recall_repeats_with_the_seed(rng):
    samples = rng.normal(size=(2, 40, 3))
    metric = seeded(distribution_precision_recall)
    assert metric(*samples) == metric(*samples)


@pytest.mark.parametrize(
    ("metric", "minimum"),
    [
        (frechet_distance, 2),
        (seeded(kernel_distance), 2),
        (manifold_precision_recall, 4),
        (seeded(distribution_precision_recall), 20),
    ],
)
def test_the_smallest_sample_works_and_a_smaller_one_is_refused(metric, minimum, rng):
    real, generated = rng.normal(size=(2, minimum, 3))
    assert np.isfinite(metric(real, generated)).all()
    with pytest.raises(LifelongError, match=f"{minimum} or more samples; got {minimum - 1}"):
        metric(real, generated[1:])


@pytest.mark.parametrize(
    ("generated", "message"),
    [
        (np.full((5, 3), np.nan), "finite"),
        (np.zeros((5, 4)), "one length; got 3 and 4"),
        (np.zeros(5), "one vector a row"),
    ],
)
def test_malformed_features_are_refused(generated, message):
    with pytest.raises(LifelongError, match=message):
        frechet_distance(np.zeros((5, 3)), generated)
