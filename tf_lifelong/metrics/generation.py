"""How well generated images match real ones, classified on a feature network's activations."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr, softmax
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_chunked
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from tf_lifelong.metrics.samples import as_sample, as_sample_pair

KERNEL_BLOCK = 1000
CLUSTERS = 20
CLUSTERINGS = 10
BETA = 8

_CURVE_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))
_CHUNK_MEGABYTES = 64


class PrecisionRecall(NamedTuple):
    """Precision falls when samples look unreal, recall when real kinds are missing. Both 0–1."""

    precision: float
    recall: float


def frechet_distance(real: np.ndarray, generated: np.ndarray) -> float:
    """Return the FID: ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2 (Σ₁Σ₂)^½). Heusel et al. (2017)."""
    real, generated = as_sample_pair(real, generated, "FID", minimum=2)
    first, second = _covariance_factor(real), _covariance_factor(generated)
    # With Σ = RᵀR, tr (Σ₁Σ₂)^½ is the nuclear norm of R₁R₂ᵀ. Unlike a matrix square root,
    # that stays real and accurate with fewer samples than features.
    shared = np.linalg.norm(first @ second.T, "nuc")
    shift = real.mean(axis=0) - generated.mean(axis=0)
    return max(0.0, float(shift @ shift + np.sum(first**2) + np.sum(second**2) - 2 * shared))


def kernel_distance(real: np.ndarray, generated: np.ndarray, rng: np.random.Generator) -> float:
    """Return the KID: the unbiased squared MMD with a cubic kernel. Bińkowski et al. (2018).

    It is averaged over random blocks that cover both samples, and can be slightly negative.
    """
    real, generated = as_sample_pair(real, generated, "KID", minimum=2)
    count = math.ceil(max(len(real), len(generated)) / KERNEL_BLOCK)
    blocks = zip(
        _random_blocks(len(real), count, rng),
        _random_blocks(len(generated), count, rng),
        strict=True,
    )
    return float(np.mean([_squared_mmd(real[left], generated[right]) for left, right in blocks]))


def inception_score(logits: np.ndarray) -> float:
    """Return exp E KL(p(y|x) ‖ p(y)), over the whole sample. Salimans et al. (2016)."""
    probabilities = softmax(as_sample(logits, "The Inception score", minimum=2), axis=1)
    divergences = rel_entr(probabilities, probabilities.mean(axis=0)).sum(axis=1)
    return float(np.exp(divergences.mean()))


def manifold_precision_recall(
    real: np.ndarray, generated: np.ndarray, k: int = 3
) -> PrecisionRecall:
    """Return the share of each sample that lies on the other's manifold.

    A manifold is the union of the balls that reach each point's k-th nearest neighbour.
    Kynkäänniemi et al. (2019).
    """
    real, generated = as_sample_pair(real, generated, "Manifold precision and recall", k + 1)
    return PrecisionRecall(
        precision=_share_on_manifold(generated, real, k),
        recall=_share_on_manifold(real, generated, k),
    )


def distribution_precision_recall(
    real: np.ndarray, generated: np.ndarray, rng: np.random.Generator
) -> PrecisionRecall:
    """Return the largest F₁/₈ and F₈ on the precision-recall curve of cluster histograms.

    Sajjadi et al. (2018). The larger sample is cut to the size of the smaller, so that it does
    not decide the clusters.
    """
    samples = as_sample_pair(real, generated, "Distribution precision and recall", CLUSTERS)
    size = min(map(len, samples))
    pooled = np.concatenate([rng.choice(sample, size, replace=False) for sample in samples])
    with threadpool_limits(1):  # OpenMP's and BLAS's threads fight over such small batches.
        precision = np.mean([_precision_curve(pooled, rng) for _ in range(CLUSTERINGS)], axis=0)
    recall = precision / _CURVE_SLOPES
    return PrecisionRecall(
        precision=_best_f_score(precision, recall, 1 / BETA),
        recall=_best_f_score(precision, recall, BETA),
    )


def _covariance_factor(sample: np.ndarray) -> np.ndarray:
    triangle = np.linalg.qr(sample - sample.mean(axis=0), mode="r")
    return np.divide(triangle, math.sqrt(len(sample) - 1))


def _random_blocks(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` rows of distinct indices, going round a shuffled sample as often as needed."""
    return np.resize(rng.permutation(size), (count, min(size, KERNEL_BLOCK)))


def _squared_mmd(first: np.ndarray, second: np.ndarray) -> float:
    def kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left @ right.T / left.shape[1] + 1) ** 3

    def mean_within(sample: np.ndarray) -> float:
        return kernel(sample, sample).mean(where=~np.eye(len(sample), dtype=bool))

    return mean_within(first) + mean_within(second) - 2 * kernel(first, second).mean()


def _share_on_manifold(points: np.ndarray, centres: np.ndarray, k: int) -> float:
    radii = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(centres).kneighbors()[0][:, -1]
    inside = pairwise_distances_chunked(
        points,
        centres,
        reduce_func=lambda distances, _: (distances <= radii).any(axis=1),
        working_memory=_CHUNK_MEGABYTES,
    )
    return float(np.concatenate(list(inside)).mean())


def _precision_curve(pooled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the precision at each slope; `pooled` holds the real half, then the generated."""
    clustering = MiniBatchKMeans(CLUSTERS, n_init=10, random_state=rng.integers(2**32))
    real, generated = (
        np.bincount(half, minlength=CLUSTERS) / len(half)
        for half in np.split(clustering.fit_predict(pooled), 2)
    )
    return np.minimum(np.outer(_CURVE_SLOPES, real), generated).sum(axis=1)


def _best_f_score(precision: np.ndarray, recall: np.ndarray, beta: float) -> float:
    if not precision.any():
        return 0.0
    scores = (1 + beta**2) * precision * recall / (beta**2 * precision + recall)
    return min(1.0, float(scores.max()))
