"""Whether new images count as a known class under another name."""

from types import SimpleNamespace

import numpy as np
import pytest

from tf_lifelong.evaluation.gates import has_statistics_of
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.scoring import Scorer
from tf_lifelong.model.statistics import ClassStatistics

WIDTH = 400


@pytest.mark.parametrize(
    ("count", "squared_shift", "same"), [(30, 0, True), (200, 0, True), (200, 0.03, False)]
)
def test_many_images_tell_a_close_class_from_the_same_one(count, squared_shift, same):
    rng = np.random.default_rng(0)
    known, new = (rng.standard_normal((n, WIDTH), np.float32) for n in (200, count))
    catalog = Catalog(("first",), ("boy",), (Pair(0, 0, len(known)),))
    statistics = ClassStatistics.fit(0, known, np.ones(WIDTH, np.float32))
    model = SimpleNamespace(
        backbone=True, catalog=catalog, statistics=statistics, scorer=Scorer(catalog, statistics)
    )
    images = SimpleNamespace(features=lambda: new + squared_shift**0.5)
    assert has_statistics_of(model, images, 0) == same
