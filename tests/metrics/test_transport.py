from itertools import permutations

import numpy as np
import pytest

from tf_lifelong.errors import LifelongError
from tf_lifelong.metrics.transport import wasserstein_distance


def test_it_is_the_cheapest_of_all_matchings():
    first, second = np.random.default_rng(0).normal(size=(2, 6, 3))
    costs = [np.linalg.norm(first - order, axis=1).mean() for order in permutations(second)]
    assert wasserstein_distance(first, second) == pytest.approx(min(costs))


def test_a_shuffled_and_shifted_sample_is_as_far_as_the_shift():
    rng = np.random.default_rng(0)
    sample = rng.normal(size=(200, 2))
    moved = rng.permutation(sample) + np.array([3, 4])
    assert wasserstein_distance(sample, moved) == pytest.approx(5)


def test_unequal_sizes_are_refused():
    with pytest.raises(LifelongError, match="equally many rows; got 3 and 4"):
        wasserstein_distance(np.zeros((3, 2)), np.zeros((4, 2)))
