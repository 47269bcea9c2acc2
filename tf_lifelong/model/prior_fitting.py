"""Fitting the prior to a task's encodings, so that no component is the code of an image."""

from warnings import catch_warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

from tf_lifelong.model.prior import Component

_EM_ITERATIONS = 20
_THREADS = ThreadpoolController()


def standard_normal(latent: int) -> Component:
    """Return N(0, I)."""
    return Component(1.0, np.zeros(latent), np.eye(latent))


def fit_gaussian(
    means: np.ndarray, stddevs: np.ndarray, fallback: Component, enough: int
) -> Component:
    """Fit one Gaussian to some posteriors, shrunk toward `fallback` if they are too few."""
    trust = np.sqrt(min(1, len(means) / enough))
    centre = means.mean(axis=0, dtype=np.float64)
    deviations = means - centre
    covariance = deviations.T @ deviations / len(means) + _posterior_spread(stddevs)
    return Component(
        1.0,
        trust * centre + (1 - trust) * fallback.mean,
        trust * covariance + (1 - trust) * fallback.covariance,
    )


def fit_mixture(
    means: np.ndarray, stddevs: np.ndarray, fallback: Component, *, most: int, enough: int
) -> list[Component]:
    """Fit up to `most` Gaussians to some posteriors, each backed by `enough` distinct images."""
    # Copies of one image would otherwise earn it a component of its own.
    distinct = np.unique(means, axis=0, return_index=True)[1]
    means, stddevs = means[distinct], stddevs[distinct]
    count = min(most, len(means) // (2 * enough))
    if count < 2:
        return [fit_gaussian(means, stddevs, fallback, enough)]

    mixture = GaussianMixture(count, reg_covar=1e-4, max_iter=_EM_ITERATIONS, random_state=0)
    # On matrices this small, BLAS threads make the fit five times slower.
    with _THREADS.limit(limits=1), catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(means.astype(np.float64))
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
