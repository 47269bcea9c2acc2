"""Edits in any order, against a plain account of where each class's images should be."""

from dataclasses import replace

import numpy as np
import pytest

from tf_lifelong.config import resolve
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.summary import class_summaries, summarise
from tf_lifelong.images import Preprocessing
from tf_lifelong.model import editing
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.membership import TrainingFilter
from tf_lifelong.model.model import Model
from tf_lifelong.model.novelty import Calibration
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import Confusion, Retention, TaskRecord
from tf_lifelong.model.statistics import ClassStatistics

TASKS = {"jan": "abc", "feb": "", "mar": "bde", "apr": "f", "may": "ag"}
CLASSES = "abcdefg"
ORIGINS = [(task, name) for task, names in TASKS.items() for name in names or [""]]
UNDRAWN = {2, 5}


def tagged_model():
    """Every row of every table holds the number of the pair, class or task that it began in."""
    pairs = tuple(
        Pair(list(TASKS).index(task), CLASSES.index(name) if name else -1, 10 + i, i not in UNDRAWN)
        for i, (task, name) in enumerate(ORIGINS)
    )
    catalog = Catalog(tuple(TASKS), tuple(CLASSES), pairs)
    ids = np.arange(len(pairs), dtype=np.int32)
    tags, twice = ids.astype(np.float32), ids.repeat(2)
    records = tuple(
        TaskRecord(
            name=task,
            accuracy=tuple(range(task_id + 1)),
            class_scores=dict.fromkeys(names, 80),
            held_out=dict.fromkeys(names, 5),
            retention=tuple(
                Retention(task=t, label=n, kept=1, kept_overall=0.5, estimated_score=None)
                for t, n in ORIGINS
                if list(TASKS).index(t) < task_id
            ),
        )
        for task_id, (task, names) in enumerate(TASKS.items())
    )
    halves = np.full(len(twice), 0.5, np.float32)
    return Model(
        resolve({"backbone": "none"}),
        Preprocessing((16, 16, 1)),
        Prior(twice, catalog.pair_classes[twice], halves, tags[twice, None], halves[:, None, None]),
        catalog,
        weights={
            "classifier/classes/table": np.arange(len(CLASSES), dtype=np.float32),
            "generator/conditioning/tasks/table": np.arange(len(TASKS), dtype=np.float32),
            "generator/conditioning/classes/table": np.zeros(0, np.float32),
        },
        records=records,
        version=len(TASKS),
        statistics=ClassStatistics(ids, ids, tags, tags, tags, tags),
        calibration=Calibration(ids, tags, tags, tags, tags),
        training_filter=TrainingFilter(ids, ids, ids),
    )


def random_edit(model, places, rng, new):
    """Return the edited model, and the task and the class in which each first pair now is."""
    catalog, action = model.catalog, rng.choice(["class", "task", "merge", "drop", "drop task"])
    if action == "task":
        old = rng.choice(catalog.tasks)
        moved = {i: (new if t == old else t, c) for i, (t, c) in places.items()}
        return editing.rename_task(model, old, new), moved
    if action == "drop task":
        old = rng.choice(catalog.tasks)
        kept = {i: place for i, place in places.items() if place[0] != old}
        return editing.without_pairs(model, catalog.matching(old, None)), kept
    old = list(rng.choice(catalog.classes or ["none"], 3 if action == "merge" else 1))
    if action == "drop":
        kept = {i: place for i, place in places.items() if place[1] != old[0]}
        return editing.without_pairs(model, catalog.matching(None, old[0])), kept
    if action == "merge":
        new = rng.choice([new, old[0]])
        model = editing.merge_classes(model, old, new)
    else:
        model = editing.rename_class(model, old[0], new)
    return model, {i: (t, new if c in old else c) for i, (t, c) in places.items()}


def assert_agrees(model, places):
    catalog, prior = model.catalog, model.prior
    names = [catalog.pair_names(pair) for pair in range(len(catalog.pairs))]
    assert sorted(names) == sorted(set(places.values()))
    assert set(catalog.classes) == {name for _, name in names} - {""}
    assert list(catalog.tasks) == list(dict.fromkeys(task for task, _ in names))
    for table in (model.statistics, model.calibration, model.training_filter):
        pair, tag, *_ = table.arrays().values()
        assert {int(i): names[p] for i, p in zip(tag, pair, strict=True)} == places

    assert list(prior.pair) == sorted(prior.pair)
    first_class_of_slot = model.weights["classifier/classes/table"].astype(int)
    for index, pair in enumerate(catalog.pairs):
        members = [i for i, place in places.items() if place == names[index]]
        assert pair.images == sum(10 + i for i in members)
        assert pair.drawn == bool(set(members) - UNDRAWN)
        own = prior.select(prior.pair == index)
        drawn = set(members) - UNDRAWN or set(members)
        assert set(own.mean[:, 0]) == drawn
        assert own.weight.sum() == pytest.approx(1, abs=1e-5)
        for origin, slot in zip(own.mean[:, 0].astype(int), own.slot, strict=True):
            assert (CLASSES[first_class_of_slot[slot]] if slot >= 0 else "") == ORIGINS[origin][1]
            assert (catalog.slots[slot] if slot >= 0 else -1) == pair.class_id
    assert len(first_class_of_slot) == len(catalog.slots)
    assert set(catalog.slots) == set(range(len(catalog.classes)))

    first_tasks = model.weights["generator/conditioning/tasks/table"].astype(int)
    renamed = {ORIGINS[i][0]: task for i, (task, _) in places.items()}
    assert [renamed[list(TASKS)[i]] for i in first_tasks] == list(catalog.tasks)
    assert [record.name for record in model.records] == list(catalog.tasks)
    for task_id, record in enumerate(model.records):
        assert list(record.accuracy) == list(first_tasks[: task_id + 1])
        own = [name for task, name in places.values() if task == record.name and name]
        assert record.held_out == {name: 5 * own.count(name) for name in own}
        assert record.class_scores == pytest.approx(dict.fromkeys(own, 80))
        assert {(each.task, each.label) for each in record.retention} <= set(names)
    assert summarise(model)["tasks"] == list(catalog.tasks)


@pytest.mark.parametrize("seed", range(40))
def test_edits_in_any_order_keep_every_row_with_its_images(seed, tmp_path):
    rng, model, places = np.random.default_rng(seed), tagged_model(), dict(enumerate(ORIGINS))
    for step in range(10):
        try:
            model, places = random_edit(model, places, rng, f"name {step}")
        except LifelongError:  # such as merging one class, or forgetting the last
            continue
        assert_agrees(model, places)
    model.write(tmp_path / "model")
    assert_agrees(Model.read(tmp_path / "model"), places)


def test_forgetting_a_task_takes_its_member_out_of_a_merged_class():
    merged = editing.merge_classes(tagged_model(), ["f", "g"], "fg")
    model = editing.without_pairs(merged, merged.catalog.matching("apr", None))
    assert "fg" in model.catalog.classes
    assert CLASSES.index("f") not in model.weights["classifier/classes/table"]


def test_merging_forgives_the_members_confusions_and_weighs_them_by_their_images():
    model = tagged_model()
    mistakes = [("a", "b", 40), ("a", "c", 10), ("b", "a", 30), ("b", "c", 50)]
    first = TaskRecord(
        name="jan",
        class_scores={"a": 50, "b": 20, "c": 100},
        held_out={"a": 30, "b": 10, "c": 10},
        confusions=[Confusion(label=x, mistaken_for=y, percent=p) for x, y, p in mistakes],
    )
    merged = editing.merge_classes(replace(model, records=(first, *model.records[1:])), "ab", "ab")
    assert merged.records[0].class_scores == {"ab": 80, "c": 100}
    assert merged.records[0].confusions == (Confusion(label="ab", mistaken_for="c", percent=20),)
    assert not any(each.measured for each in class_summaries(merged))


def test_no_hash_of_a_source_outlives_a_part_of_it():
    model = tagged_model()
    hashes = {"fingerprint": "own", "source_fingerprint": "shared"}
    model = replace(model, records=tuple(r.model_copy(update=hashes) for r in model.records))
    records = editing.without_pairs(model, model.catalog.matching(None, "c")).records
    assert [record.fingerprint for record in records] == ["", *["own"] * 4]
    assert not any(record.source_fingerprint for record in records)
