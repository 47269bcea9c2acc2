"""A stored benchmark result outlives changes to the settings, and never passes for a newer one."""

import json

import pytest

from pipelines.benchmarks import page, quality, rows
from pipelines.benchmarks.rows import Row, Table, Trial
from tf_lifelong.config import layers


def trial(**fields):
    return Trial(**{"experiment": "split-mnist", "settings": {"wake.every": 5}} | fields)


def rendered(result):
    row = Row(name="mine", **trial().model_dump(exclude={"seed"}))
    table = Table(name="table", columns=["Mean accuracy"], rows=[row])
    return page.render(table, {trial().key: result})


@pytest.fixture
def result():
    return {"average_accuracy": 90, "hardware": "a laptop", "settings": trial().all_settings}


def test_all_that_a_row_sets_changes_its_key(monkeypatch):
    changes = {
        "experiment": "split-fashion",
        "settings": {"wake.every": 6},
        "evaluate": {"samples": 10},
        **dict.fromkeys(("paper", "independent", "revision", "seed"), 1),
    }
    assert changes.keys() == Trial.model_fields.keys()
    keys = {trial().key, *(trial(**{name: value}).key for name, value in changes.items())}
    monkeypatch.setattr(rows, "REVISION", rows.REVISION + 1)
    assert len(keys | {trial().key}) == len(changes) + 2


def test_nested_and_dotted_settings_have_one_key():
    assert trial(settings={"wake": {"every": 5}}).key == trial().key


def test_a_new_default_keeps_the_result_and_marks_it_outdated(result, monkeypatch):
    key = trial().key
    assert "| mine | 90.00 |" in rendered(result)
    monkeypatch.setattr(layers, "_bundled_layers", lambda _: [{"wake.weight": 7}])
    assert (trial().key, trial().changed_since(result)) == (key, ["wake.weight"])
    assert "| mine (outdated) | 90.00 |" in rendered(result)
    assert "other values of `wake.weight`" in rendered(result)


def test_a_setting_that_was_added_later_outdates_nothing(result):
    del result["settings"]["wake.weight"]
    assert trial().changed_since(result) == []


def test_a_setting_that_was_added_with_a_new_behaviour_outdates_the_result(result):
    del result["settings"]["model.filters"]
    assert trial().changed_since(result) == ["model.filters"]


def test_a_renamed_setting_keeps_the_key_and_is_still_compared(result, monkeypatch):
    key, settings = trial(settings={"wake.period": 5}).key, result["settings"]
    settings["wake.period"] = settings.pop("wake.every")
    assert trial().changed_since(result) == ["wake.period"]
    monkeypatch.setitem(rows.RENAMED, "wake.every", "wake.period")
    assert (trial().key, trial().changed_since(result)) == (key, [])
    settings["wake.period"] = 4
    assert trial().changed_since(result) == ["wake.period"]


def test_no_stored_result_is_orphaned():
    trials = (each for table in rows.read_tables() for row in table.rows for each in row.trials())
    assert json.loads(quality.RESULTS.read_bytes()).keys() <= {each.key for each in trials}


def test_an_outdated_seed_is_not_averaged_with_a_current_one(result):
    row = Row(name="mine", seeds=2, **trial().model_dump(exclude={"seed"}))
    older = result | {"average_accuracy": 10, "settings": {"wake.weight": 7}}
    results = {each.key: r for each, r in zip(row.trials(), (result, older), strict=True)}
    table = Table(name="table", columns=["Mean accuracy", "Seeds"], rows=[row])
    assert "| mine | 90.00 | 1 |" in page.render(table, results)
