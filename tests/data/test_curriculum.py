import numpy as np
import pytest

from tf_lifelong import LifelongError, config
from tf_lifelong.data.curriculum import plan
from tf_lifelong.data.readers import open_source
from tf_lifelong.images import Preprocessing


def source(labels, seed=0):
    images = np.random.default_rng(seed).integers(256, size=(40, 16, 16), dtype=np.uint8)
    return open_source((images, np.resize(labels, 40)))


def tasks(*sources, **settings):
    return [
        each.task for each in plan(sources, config.resolve(settings), Preprocessing((16, 16, 1)))
    ]


def test_bare_labels_that_are_already_classes_need_a_decision():
    sources = source([0, 1]), source([1, 2], seed=1)
    with pytest.raises(LifelongError, match=r"--classes shared.*--classes new"):
        tasks(*sources)
    assert tasks(*sources, classes="shared")[1].class_names == ("1", "2")
    assert tasks(*sources, classes="new")[1].class_names == ("images-2/1", "images-2/2")


def test_the_pieces_of_one_source_share_its_bare_labels():
    pieces = tasks(source([0, 1]), split=2, dirichlet=100)
    assert [task.class_names for task in pieces] == [("0", "1")] * 2


def test_a_class_that_differs_only_in_case_is_refused():
    with pytest.raises(LifelongError, match="'scratch' and 'Scratch'"):
        tasks(source(["scratch", "dent"]), source(["Scratch", "chip"], seed=1))


def test_label_counts_apply_task_by_task():
    first, second = tasks(source(["a", "b"]), source(["c", "d"], seed=1), labels="4,none")
    assert (np.count_nonzero(first.train.labels >= 0), second.class_names) == (4, ())
    with pytest.raises(LifelongError, match="one count, or 1; got 2"):
        tasks(source(["a", "b"]), labels="4,4")


def test_joint_merges_the_tasks():
    (merged,) = tasks(source(["a", "b"]), source(["b", "c"], seed=1), method="joint")
    assert (merged.class_names, len(merged.train)) == (("a", "b", "c"), 72)
