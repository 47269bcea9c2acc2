"""The distance between a task's real data and its replay, in the bound on replay risk."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import euclidean_distances

from tf_lifelong.metrics.samples import as_sample_pair, require_equal_counts


def wasserstein_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the exact W₁ between two samples of equal size, with Euclidean cost (eq. 10).

    Memory grows with the square of the size, and time up to its cube: pass a few thousand at most.
    """
    metric = "The Wasserstein distance"
    first, second = as_sample_pair(first, second, metric, minimum=1)
    require_equal_counts(first, second, metric)
    costs = euclidean_distances(first, second)
    return float(costs[linear_sum_assignment(costs)].mean())
