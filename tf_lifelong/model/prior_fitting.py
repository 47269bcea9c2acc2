"""Fitting the prior to a task's encodings, so that no component is the code of an image."""

from collections.abc import Sequence
from warnings import catch_warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

from tf_lifelong.model.prior import Component

Posteriors = tuple[np.ndarray, np.ndarray]
"""The means and the standard deviations of q(z|x), with a row for each image."""

_HALF_TRUSTED = 4
"""The mean of so few codes is still close to one of them, so it moves halfway to the pool's."""
_EM_ITERATIONS = 20
_THREADS = ThreadpoolController()


def standard_normal(latent: int) -> Component:
    """Return N(0, I)."""
    return Component(1.0, np.zeros(latent), np.eye(latent))


def fit_classes(classes: Sequence[Posteriors], *, most: int, enough: int) -> list[list[Component]]:
    """Fit each class of a task up to `most` Gaussians, each backed by `enough` distinct images.

    A smaller class gets one Gaussian, which borrows from the task as a whole.
    """
    classes = [_distinct(*posteriors) for posteriors in classes]
    means, stddevs = map(np.concatenate, zip(*classes, strict=True))
    standard = standard_normal(means.shape[1])
    task = _shrunk(means, stddevs, standard, standard.covariance, enough)
    # How images vary around their class, as in linear discriminant analysis.
    centred = np.concatenate([own - own.mean(axis=0) for own, _ in classes if len(own)])
    within = _shrunk(centred, stddevs, task, task.covariance, enough).covariance
    return [
        _mixture(*own, count, enough)
        if (count := min(most, len(own[0]) // (2 * enough))) > 1
        else [_shrunk(*own, task, within, enough)]
        for own in classes
    ]


def _distinct(means: np.ndarray, stddevs: np.ndarray) -> Posteriors:
    """Copies of one image would otherwise earn it a component of its own."""
    rows = np.unique(means, axis=0, return_index=True)[1]
    return means[rows].astype(np.float64), stddevs[rows]


def _shrunk(
    means: np.ndarray, stddevs: np.ndarray, pool: Component, typical: np.ndarray, enough: int
) -> Component:
    """Fit one Gaussian. Few images blend it with a `typical` covariance, very few with `pool`."""
    count = len(means)
    if not count:
        return pool
    centre = means.mean(axis=0)
    own = (means - centre).T @ (means - centre) / count + _posterior_spread(stddevs)
    share, trust = min(1, count / enough), count**2 / (count**2 + _HALF_TRUSTED**2)
    covariance = share * own + (1 - share) * typical
    return Component(
        1.0,
        trust * centre + (1 - trust) * pool.mean,
        trust * covariance + (1 - trust) * pool.covariance,
    )


def _mixture(means: np.ndarray, stddevs: np.ndarray, count: int, enough: int) -> list[Component]:
    mixture = GaussianMixture(count, reg_covar=1e-4, max_iter=_EM_ITERATIONS, random_state=0)
    # On matrices this small, BLAS threads make the fit five times slower.
    with _THREADS.limit(limits=1), catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(means)
    kept = np.flatnonzero(mixture.weights_ * len(means) >= enough)
    return [
        Component(
            mixture.weights_[k] / mixture.weights_[kept].sum(),
            mixture.means_[k],
            mixture.covariances_[k] + _posterior_spread(stddevs),
        )
        for k in kept
    ]


def _posterior_spread(stddevs: np.ndarray) -> np.ndarray:
    """The generator was trained on draws from the posteriors, not on their means."""
    return np.diag(np.square(stddevs).mean(axis=0, dtype=np.float64))
