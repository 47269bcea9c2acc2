import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import contents, flat_images, load
from tf_lifelong.data.scenarios import (
    hold_out,
    keep_labels,
    limit_per_class,
    merge,
    split_by_class,
    split_dirichlet,
)
from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.errors import LifelongError

quick = settings(derandomize=True, deadline=None, max_examples=30)
class_sizes = st.lists(st.integers(1, 25), min_size=1, max_size=8)
seeds = st.integers(0, 1000)


def make_task(sizes, test_sizes=None):
    def split(sizes):
        labels = np.repeat(np.arange(len(sizes)), sizes)
        return Split.of(np.arange(len(labels)).astype(np.uint8).reshape(-1, 1, 1, 1), labels)

    names = tuple("abcdefghij"[: len(sizes)])
    return Task("set", names, split(sizes), split(test_sizes or sizes))


def counts(split):
    return np.bincount(split.labels[split.labels != UNLABELLED]).tolist()


def test_classes_split_in_label_order_without_copying():
    whole = make_task([2] * 5)
    tasks = split_by_class(whole, 2)
    assert [(task.name, task.class_names) for task in tasks] == [
        ("set-1", ("a", "b", "c")),
        ("set-2", ("d", "e")),
    ]
    assert contents(tasks[1], "test") == [(6, "d"), (7, "d"), (8, "e"), (9, "e")]
    assert tasks[1].train.store is whole.train.store


def test_a_seed_fixes_another_class_order():
    def order(seed):
        return [task.class_names for task in split_by_class(make_task([1] * 10), 5, seed)]

    assert order(0) == order(0) != order(None)


@quick
@given(class_sizes, seeds, st.data())
def test_merging_undoes_splitting(sizes, seed, data):
    whole = make_task(sizes)
    merged = merge(split_by_class(whole, data.draw(st.integers(1, len(sizes))), seed))
    for part in ("train", "test"):
        assert sorted(contents(merged, part)) == contents(whole, part)


def test_merging_matches_classes_by_name():
    first = load((flat_images([1, 2]), ["cat", "dog"]))
    second = load((flat_images([3, 4, 5]), ["ant", "dog", ""]))
    merged = merge([first, second])
    assert merged.class_names == ("cat", "dog", "ant")
    assert contents(merged) == [(1, "cat"), (2, "dog"), (3, "ant"), (4, "dog"), (5, None)]


def test_even_dirichlet_shares_give_each_task_one_part_in_two_more_than_the_tasks():
    for task in split_dirichlet(make_task([1200] * 10), 10, alpha=1e9, seed=0):
        np.testing.assert_allclose(counts(task.train), [100] * 10, atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_dirichlet_tasks_are_disjoint_skewed_and_tested_on_the_same_shares(seed):
    tasks = split_dirichlet(make_task([6000] * 10, [1000] * 10), 10, alpha=1, seed=seed)
    rows = np.concatenate([task.train.rows for task in tasks])
    assert len(np.unique(rows)) == len(rows)
    assert len(tasks[0].train) == pytest.approx(60_000 / 12, abs=10)
    assert np.mean([max(counts(task.train)) / len(task.train) for task in tasks]) > 0.4
    for task in tasks:
        assert len(task.train) <= 60_000 / 12
        assert min(counts(task.train)) > 0
        tested = np.bincount(task.test.labels, minlength=len(task.class_names))
        np.testing.assert_allclose(tested, np.divide(counts(task.train), 6), atol=len(tasks))


def test_kept_labels_are_balanced_as_far_as_the_classes_allow():
    whole = make_task([50, 2, 50])
    task = keep_labels(whole, 12, seed=0)
    assert (counts(task.train), len(task.train)) == ([5, 2, 5], 102)
    assert contents(task, "test") == contents(whole, "test")
    kept = task.train.labels != UNLABELLED
    np.testing.assert_array_equal(task.train.labels[kept], whole.train.labels[kept])


def test_keeping_no_labels_leaves_no_classes():
    task = keep_labels(make_task([3, 3]), 0, seed=0)
    assert (task.class_names, counts(task.train), counts(task.test)) == ((), [], [])
    assert (len(task.train), len(task.test)) == (6, 6)


@quick
@given(class_sizes, st.floats(0, 0.99), seeds)
def test_a_hold_out_divides_every_class_and_empties_none(sizes, share, seed):
    whole = make_task(sizes)
    task = hold_out(whole, share, seed)
    assert sorted(contents(task) + contents(task, "test")) == contents(whole)
    np.testing.assert_allclose(counts(task.train), np.multiply(sizes, 1 - share), atol=1)
    assert min(counts(task.train)) > 0


@pytest.mark.parametrize(("labels", "held"), [(10, [0]), (0, [UNLABELLED] * 10)])
def test_unlabelled_images_are_held_out_only_without_classes(labels, held):
    task = keep_labels(make_task([100]), labels, seed=0)
    assert hold_out(task, 0.1, seed=0).test.labels.tolist() == held


def test_a_limit_thins_only_the_training_part():
    task = limit_per_class(make_task([9, 2]), 4, seed=0)
    assert (counts(task.train), counts(task.test)) == ([4, 2], [9, 2])


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (lambda task: split_by_class(task, 4), "1 to 3 tasks, not 4"),
        (lambda task: split_by_class(keep_labels(task, 3, 0), 2), "has 3 without"),
        (lambda task: split_dirichlet(task, 2, 0, 0), "positive"),
        (lambda task: split_dirichlet(task, 50, 1, 0), "leaves no images"),
        (lambda task: keep_labels(task, 2, 0), "at least that many"),
        (lambda task: hold_out(task, 1, 0), "below 1"),
        (lambda task: limit_per_class(task, 0, 0), "at least 1"),
    ],
)
def test_impossible_cuts_are_refused(cut, cause):
    with pytest.raises(LifelongError, match=cause):
        cut(make_task([2, 2, 2]))
