"""The rows of the results page, as tables.yaml lists them."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from tf_lifelong import config
from tf_lifelong.config.layers import flatten

HERE = Path(__file__).parent

REVISION = 1
"""Raise this when a change to the code makes every stored result a thing of the past."""
RENAMED: dict[str, str] = {}
"""For each setting that has been renamed, its new dotted name and the one before."""
ADDED: dict[str, Any] = {"model.filters": 0}
"""For each setting whose default changed what a run does, the value that earlier runs amount to."""


class Trial(BaseModel):
    """One run, and how it is scored. Rows that need the same trial share it."""

    experiment: str
    """A file in pipelines/experiments."""
    paper: bool = False
    """Whether to apply pipelines/paper.yaml."""
    settings: dict[str, Any] = {}
    evaluate: dict[str, Any] = {}
    """Arguments of `evaluate`. An ONNX feature network is looked for in the data folder."""
    independent: bool = False
    """Whether each task gets a model of its own."""
    revision: int = 0
    """Raise this when a change to the code affects this trial's result."""
    seed: int = 0

    def resolved(self) -> config.Config:
        """Return every setting of the run."""
        files = [HERE.parent / "experiments" / f"{self.experiment}.yaml"]
        files += [HERE.parent / "paper.yaml"] * self.paper
        return config.resolve(*map(config.as_layer, files), self.settings, {"seed": self.seed})

    @cached_property
    def all_settings(self) -> dict[str, Any]:
        """Every setting of the run, as it is stored with the result."""
        return flatten(self.resolved().model_dump(mode="json"))

    @cached_property
    def key(self) -> str:
        """A name for what the row itself sets, which no default or preset changes."""
        facts = self.model_dump(exclude={"settings"}, exclude_defaults=True) | {
            "settings": {_first_name(name): v for name, v in flatten(self.settings).items()},
            "common_revision": REVISION,
        }
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        return f"{self.experiment}-{digest.hexdigest()[:8]}"

    def changed_since(self, result: Mapping[str, Any]) -> list[str]:
        """Return the settings of a stored result that have another value now, or are gone.

        A setting that was added since then counts only if it is in `ADDED`.
        """
        now = {_first_name(name): value for name, value in self.all_settings.items()}
        then = ADDED | result["settings"]
        if not now["dream.disentangle"]:  # Nothing else reads it.
            then.pop("dream.total_correlation", None)
        return [
            name
            for name, value in then.items()
            if (first := _first_name(name)) not in now or now[first] != value
        ]


def _first_name(setting: str) -> str:
    return _first_name(RENAMED[setting]) if setting in RENAMED else setting


class Row(Trial, extra="forbid"):
    """A line of a table."""

    name: str
    seeds: int = 1
    notes: dict[str, str] = {}
    """Fixed cells, such as published figures, by column."""

    def trials(self) -> list[Trial]:
        """Return a trial for each seed."""
        fields = self.model_dump(include=set(Trial.model_fields))
        return [Trial(**fields | {"seed": seed}) for seed in range(self.seeds)]


class Table(BaseModel):
    """A table, which stands between two markers of its name on the results page."""

    name: str
    columns: list[str]
    rows: list[Row]


def read_tables() -> list[Table]:
    """Return every table."""
    return [Table(**table) for table in yaml.safe_load((HERE / "tables.yaml").read_bytes())]
