"""What stops an update: a known class under another name, and a generator that has broken."""

from types import SimpleNamespace

import numpy as np
import pytest

from tf_lifelong.evaluation.gates import forgotten, has_statistics_of
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.records import Retention, TaskRecord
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


@pytest.mark.parametrize(
    ("shares", "stopped"),
    [
        ({"a": [0.55], "b": [1.0], "c": [1.0]}, ""),
        ({"a": [0.1], "b": [1.0], "c": [1.0]}, "a"),
        ({"a": [0.5] * 10, "b": [1.0]}, "a"),
        ({"a": [0.55], "b": [0.5]}, "ab"),
        ({"a": [0.0], "b": [0.65]}, "a"),
    ],
)
def test_one_classs_pictures_stop_an_update_only_if_most_are_lost(shares, stopped):
    kept = {"label": "", "kept": 1, "kept_overall": 1, "estimated_score": None}
    retention = [Retention(task=t, drawing_kept=s, **kept) for t in shares for s in shares[t]]
    model = SimpleNamespace(records=[TaskRecord(name="new", retention=retention)])
    assert "".join(finding[-2] for finding in forgotten(model, 0.6)) == stopped
