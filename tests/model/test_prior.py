import numpy as np
import pytest

from tf_lifelong.model.prior import Component, Prior
from tf_lifelong.model.prior_fitting import fit_classes, standard_normal

RNG = np.random.default_rng(0)


def fit(*classes):
    """Return the mixture of the first class."""
    posteriors = [(means, np.full_like(means, 0.01)) for means in classes]
    return fit_classes(posteriors, most=10, enough=50)[0]


def test_noise_is_turned_into_each_pairs_mixture():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    mixture = [Component(0.25, [-20, 0], np.eye(2)), Component(0.75, [20, 0], covariance)]
    prior = Prior.empty(2).extended([[standard_normal(2)]], [0]).extended([mixture], [5])
    noise = RNG.standard_normal((20_000, prior.noise_size), np.float32)
    np.testing.assert_array_equal(prior.sample(noise, np.zeros(20_000, np.int32))[0], noise[:, :2])
    z, slots = map(np.asarray, prior.sample(noise, np.ones(20_000, np.int32)))
    assert set(slots) == {5}
    assert np.mean(z[:, 0] > 0) == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(np.cov(z[z[:, 0] > 0].T), covariance, atol=0.05)


def test_a_few_outliers_get_no_component_of_their_own():
    codes = np.concatenate([RNG.normal(size=(600, 2)), np.full((3, 2), 50) + RNG.random((3, 2))])
    components = fit(codes)
    assert len(components) > 1
    assert max(np.abs(component.mean).max() for component in components) < 5
    assert sum(component.weight for component in components) == pytest.approx(1)


def test_copies_of_one_image_count_once_and_are_shrunk_toward_the_task():
    (component,) = fit(np.full((1000, 2), 10.0))
    assert np.abs(component.mean).max() < 2
    assert np.linalg.eigvalsh(component.covariance).min() > 0.8


def test_a_small_class_keeps_its_place_and_borrows_the_spread_within_classes():
    centres = [[10, 0], *RNG.normal(0, 10, (30, 2))]
    (component,) = fit(*(centre + RNG.normal(size=(16, 2)) for centre in centres))
    np.testing.assert_allclose(component.mean, [10, 0], atol=1.5)
    assert np.linalg.eigvalsh(component.covariance).max() < 15  # The task's variance is 100.


def test_a_class_of_three_is_placed_nearer_its_task_than_its_images():
    (component,) = fit(10 + RNG.normal(size=(3, 2)), RNG.normal(size=(500, 2)))
    assert component.mean.max() < 5
