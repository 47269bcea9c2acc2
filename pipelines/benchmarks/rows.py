"""The rows of the results page, as tables.yaml lists them."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from tf_lifelong import config

HERE = Path(__file__).parent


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
    seed: int = 0

    def resolved(self) -> config.Config:
        """Return every setting of the run."""
        files = [HERE.parent / "experiments" / f"{self.experiment}.yaml"]
        files += [HERE.parent / "paper.yaml"] * self.paper
        return config.resolve(*map(config.as_layer, files), self.settings, {"seed": self.seed})

    @cached_property
    def key(self) -> str:
        """A name that changes with any setting, a preset's too, and with the scoring."""
        settings = self.resolved().model_dump(mode="json")
        facts = json.dumps([settings, self.evaluate, self.independent], sort_keys=True)
        return f"{self.experiment}-{hashlib.sha256(facts.encode()).hexdigest()[:8]}"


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
