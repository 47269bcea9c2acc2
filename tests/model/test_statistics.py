"""Class statistics and their head, on features whose truth is known."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from tf_lifelong.model import head
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.covariance import PooledCovariance, Whitening
from tf_lifelong.model.extraction import shrink
from tf_lifelong.model.head import GaussianHead
from tf_lifelong.model.novelty import NoveltyHead
from tf_lifelong.model.statistics import ClassStatistics, Gaussian

WIDTH = 96
TYPICAL = np.ones(WIDTH, np.float32)
MIXING = (
    np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) * np.geomspace(0.3, 0.02, WIDTH)[:, None]
)


def features(label, count, seed=0, shift=0.0, spacing=0.5):
    centre = np.random.default_rng(label).normal(size=WIDTH) * spacing + shift
    noise = np.random.default_rng([label, seed]).normal(size=(count, WIDTH))
    return (centre + noise @ MIXING).astype(np.float32)


def fitted(*groups):
    """Return the statistics and the head of (class id, features) pairs, each a task of its own."""
    classes = tuple(map(str, range(1 + max(label for label, _ in groups))))
    pairs = tuple(Pair(task, label, len(x)) for task, (label, x) in enumerate(groups))
    catalog = Catalog(tuple(map(str, range(len(groups)))), classes, pairs)
    rows = (ClassStatistics.fit(pair, x, TYPICAL) for pair, (_, x) in enumerate(groups))
    statistics = ClassStatistics.joined(rows)
    return statistics, GaussianHead(PooledCovariance(statistics), catalog, None)


def recall(gaussians, label, **options):
    return np.mean(gaussians.logits(features(label, 200, 9, **options))[0].argmax(axis=1) == label)


def test_the_statistics_are_the_mean_and_the_covariance():
    x = features(0, 2000)
    statistics = ClassStatistics.fit(0, np.vstack([x, x[:500]]), TYPICAL)
    factors, covariance = statistics.factors[0].astype(float), np.cov(x.T)
    assert statistics.count == [2000], "a duplicate counts once"
    np.testing.assert_allclose(statistics.mean[0], x.mean(axis=0), atol=1e-5)
    rebuilt = factors.T @ factors + np.diag(statistics.variance[0])
    assert np.linalg.norm(rebuilt - covariance) < 0.03 * np.linalg.norm(covariance)


def test_without_the_densities_the_logits_are_gaussian_log_likelihoods(monkeypatch):
    monkeypatch.setattr(head, "_VOLUME_WEIGHT", 1)
    monkeypatch.setattr(head, "_WHITENED_WEIGHT", 0)
    monkeypatch.setattr(head, "_EMBEDDING_WEIGHT", 0)
    statistics, gaussians = fitted((0, features(0, 300)), (1, features(1, 300)))
    whitening = Whitening(PooledCovariance(statistics), gaussians._ridge).matrix.astype(float)
    pooled, own = (
        np.linalg.inv(whitening @ whitening.T),
        head._OWN_SHARE * 300 / (300 + head._OWN_SHARE_IMAGES),
    )
    x = features(2, 5)
    first, second = (
        multivariate_normal(mean, pooled + own * factors.T @ factors).logpdf(x)
        for mean, factors in zip(statistics.mean, statistics.factors.astype(float), strict=True)
    )
    logits, _ = gaussians.logits(x)
    np.testing.assert_allclose(logits[:, 0] - logits[:, 1], first - second, atol=0.02)


def test_a_covariance_that_continues_an_earlier_one_is_that_of_all_the_classes():
    statistics, _ = fitted(*((label, features(label, n)) for label, n in enumerate([20, 2, 300])))
    continued = PooledCovariance(statistics, PooledCovariance(statistics.select(np.arange(2))))
    np.testing.assert_allclose(continued.matrix, PooledCovariance(statistics).matrix, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_tasks_cannot_matter(seed):
    rng = np.random.default_rng(seed)
    groups = [(n % 4, features(n % 4, int(rng.choice([1, 3, 20, 150])), n)) for n in range(7)]
    shuffled, x = [groups[n] for n in rng.permutation(7)], features(1, 50, 9)
    first, second = (fitted(*each)[1].logits(x)[0] for each in (groups, shuffled))
    np.testing.assert_allclose(first, second, atol=0.3)
    np.testing.assert_array_equal(first.argmax(axis=1), second.argmax(axis=1))


def test_more_images_of_a_class_add_to_it():
    x = features(0, 400, 2)

    def accuracy(pieces, gap):
        neighbour = 1, features(0, 400, 1, shift=gap)
        gaussians = fitted(*((0, piece) for piece in pieces), neighbour)[1]
        answers = gaussians.logits(features(0, 200, 9, shift=gap))[0].argmax(axis=1)
        return (recall(gaussians, 0) + np.mean(answers == 1)) / 2

    assert accuracy([x[:4]], 0.08) < accuracy([x], 0.08) - 0.03
    assert accuracy(np.split(x, 10), 0.25) > accuracy([x], 0.25) - 0.03


def test_new_conditions_are_learned_and_cost_the_old_ones_nothing():
    groups = [(label, features(label, 100)) for label in range(4)]
    gaussians = fitted(*groups, (0, features(0, 900, 1, shift=3)))[1]
    assert (recall(gaussians, 0), recall(gaussians, 0, shift=3), recall(gaussians, 1)) == (1, 1, 1)


def test_a_rare_class_and_a_thousand_classes():
    groups = [(label, features(label, 500 if label < 3 else 5, spacing=2)) for label in range(1000)]
    gaussians = fitted(*groups)[1]
    assert min(recall(gaussians, label, spacing=2) for label in (0, 1, 3, 999)) > 0.95


@pytest.mark.parametrize("count", [1, 2, 3, 5, 16, 40])
def test_no_single_images_features_are_stored(count):
    x = features(0, count)
    statistics = ClassStatistics.fit(0, np.repeat(x, 3, axis=0), MIXING.var(axis=0) * WIDTH)
    deviations, factors = x - statistics.mean, statistics.factors[0].astype(float)
    outside = deviations - deviations @ np.linalg.pinv(factors) @ factors
    usual = np.linalg.norm(features(0, 100) - features(0, 1000, 1).mean(axis=0), axis=1).mean()
    assert np.linalg.norm(outside, axis=1).min() > 0.2 * usual


@pytest.mark.parametrize("seed", range(5))
def test_no_prototype_gives_away_a_burst_of_photos(seed):
    rng = np.random.default_rng(seed)
    scenes = features(0, int(rng.integers(4, 40)), seed)
    frames = scenes.repeat(rng.integers(1, 30, len(scenes)), axis=0)
    frames += rng.normal(0, 0.01, frames.shape)
    statistics = ClassStatistics.fit(0, frames, TYPICAL)
    gaps = cdist(statistics.mean + statistics.prototypes[0], frames, "sqeuclidean")
    assert gaps.min() > 0.09 * frames.var(axis=0).sum()


@pytest.mark.parametrize("seed", range(5))
def test_no_image_is_left_over_when_the_prototypes_are_taken_from_the_mean(seed):
    offsets = ClassStatistics.fit(0, features(0, 64, seed), TYPICAL).prototypes[0].astype(float)
    offsets = np.unique(offsets, axis=0)
    # If the clusters cover every image, their offsets cancel when weighted by their sizes.
    assert np.linalg.matrix_rank(offsets, rtol=1e-2) == len(offsets) - 1 > 0


def test_prototypes_do_not_depend_on_the_order_of_the_files():
    x = features(0, 200)
    first, second = (ClassStatistics.fit(0, rows, TYPICAL).prototypes for rows in (x, x[::-1]))
    assert len(np.unique(first[0], axis=0)) > 8
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_prototypes_separate_classes_whose_gaussians_are_the_same(monkeypatch):
    monkeypatch.setattr(head, "_WIDE_FEATURES", WIDTH)

    def corners(label, count, seed):
        x = features(0, count, 2 * seed + label)
        signs = np.resize([1, -1], count)
        x[:, 0] += 4 * signs
        x[:, 1] += 4 * signs * (-1) ** label
        x[:, 2] += 4 * np.resize([1, 1, -1, -1], count)
        x[:, 3] += 4 * np.resize([1, -1, -1, 1], count) * (-1) ** label
        return x

    _, gaussians = fitted((0, corners(0, 400, 0)), (1, corners(1, 400, 0)))
    for label in range(2):
        assert np.mean(gaussians.logits(corners(label, 200, 1))[0].argmax(axis=1) == label) > 0.95


def test_a_class_between_two_others_keeps_its_images(monkeypatch):
    def missed():
        _, gaussians = fitted(*((n, features(0, 400, n, shift=0.15 * n)) for n in range(3)))
        return np.mean(gaussians.logits(features(0, 2000, 9, shift=0.15))[0].argmax(axis=1) != 1)

    monkeypatch.setattr(head, "_WIDE_FEATURES", WIDTH)
    with_height = missed()
    monkeypatch.setattr(head, "_SQUARED_HEIGHT", 1e-9)
    assert with_height < min(0.05, 0.8 * missed())


def test_a_thumbnail_is_the_mean_of_the_area_that_each_pixel_covers():
    images = np.random.default_rng(0).integers(256, size=(2, 12, 18, 3), dtype=np.uint8)
    fine = images.repeat(4, axis=1).repeat(5, axis=2).reshape(2, 4, 12, 5, 18, 3)
    np.testing.assert_array_equal(shrink(images, (4, 5, 3)), np.floor(fine.mean(axis=(2, 4)) + 0.5))


def test_rounding_does_not_move_the_strangeness_of_a_class_whose_images_are_much_alike():
    groups = [(label, features(label, 200, spacing=20)) for label in range(3)]
    strangeness = NoveltyHead(PooledCovariance(fitted(*groups)[0])).strangeness
    x = features(0, 50, seed=9, spacing=20)
    rounded, exact = strangeness(x), strangeness(x.astype(np.float64))
    assert (np.abs(rounded - exact).max(axis=0) < 1e-4 * exact.std(axis=0)).all()


def test_a_long_tail_along_one_direction_adds_no_variance_along_the_others():
    """A network that knows two classes has such features, and its drift magnifies any noise."""
    rng = np.random.default_rng(0)
    axis = np.full(100, 0.1, np.float32)
    features = rng.lognormal(size=(500, 1)) * axis + 0.001 * rng.standard_normal((500, 100))
    _, _, factors, variance = Gaussian.fit(features.astype(np.float32), axis, rank=8)
    total = features.var(axis=0, ddof=1).sum()
    assert np.square(factors).sum() + variance.sum() == pytest.approx(total, rel=1e-3)
    assert variance.sum() < 0.001 * total
