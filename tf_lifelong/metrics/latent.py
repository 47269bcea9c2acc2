"""How a latent space is arranged."""

import numpy as np
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import NearestNeighbors

from tf_lifelong.errors import LifelongError
from tf_lifelong.metrics.samples import as_sample, require_equal_counts

BINS = 20
NEIGHBOURS = 10


def mutual_information_gap(codes: np.ndarray, factors: np.ndarray) -> float:
    """Return how far each true factor is held by one latent alone, from 0 to 1.

    Chen et al. (2018). `factors` has one column of discrete values per factor; constant ones are
    ignored.
    """
    metric = "The mutual information gap"
    codes = as_sample(codes, metric, minimum=2)
    require_equal_counts(codes, factors, metric)
    binned = [np.digitize(code, np.histogram_bin_edges(code, BINS)[:-1]) for code in codes.T]
    gaps = []
    for factor in np.reshape(factors, (len(codes), -1)).T:
        _, values, counts = np.unique(factor, return_inverse=True, return_counts=True)
        if len(counts) > 1:
            # The zero is the runner-up when there is only one latent.
            *_, second, first = sorted([0.0, *(mutual_info_score(values, code) for code in binned)])
            gaps.append((first - second) / entropy(counts))
    if not gaps:
        raise LifelongError(f"{metric} needs a factor that varies; all are constant.")
    return float(np.mean(gaps))


def class_overlap(codes: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of each code's nearest neighbours that are of another class, on average.

    It is 0 for separated classes, and 1 − 1/C for C mixed classes of equal size. Negative labels
    mean unlabelled; those codes are left out.
    """
    metric = "Class overlap"
    require_equal_counts(codes, labels, metric)
    codes, labels = as_sample(codes[labels >= 0], metric, minimum=2), labels[labels >= 0]
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if sizes.max() < 2:
        raise LifelongError(f"{metric} needs a class with 2 or more samples; each has one.")
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, sizes.max() - 1)).fit(codes)
    foreign = classes[search.kneighbors(return_distance=False)] != classes[:, None]
    # A code in a class of n has only n − 1 possible neighbours of its own class.
    counted = np.arange(search.n_neighbors) < sizes[classes, None] - 1
    return float(foreign[counted].mean())
