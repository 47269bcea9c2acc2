"""What a model remembers about its own training. Scores are percentages."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class CurvePoint(_Record):
    """The state of training partway through a task."""

    epoch: float
    losses: dict[str, float]
    accuracy: tuple[float | None, ...]
    """On a sample of the test images of each task so far, where they were at hand."""
    replay_risk: tuple[float | None, ...]
    """The error on generated probes of each earlier task."""


class Retention(_Record):
    """An estimate of what an update left of one (task, class), whose images are gone."""

    task: str
    label: str
    kept: float
    """The share of the score that this update kept."""
    kept_overall: float
    """The share kept by all updates since the class was learned."""
    estimated_score: float | None
    """The score from when its real data was there, times `kept_overall`."""
    drawing_kept: float | None = None
    """The share of its generated images that the previous classifier still recognises."""


class Confusion(_Record):
    """Real held-out images of one class that were taken for another."""

    label: str
    mistaken_for: str
    percent: float


class Event(_Record):
    """The change that made one version."""

    version: int
    action: Literal["learn", "rename", "merge", "forget", "rollback"]
    subject: tuple[str, ...] = ()
    """The task that was learned, the old names, or the version that was returned to. What was
    forgotten is not named."""
    result: str | None = None
    """The new name."""
    date: str | None = None


class TaskRecord(_Record):
    """The learning of one task."""

    name: str
    version: int = 0
    """The version that this task's learning made."""
    steps: int = 0
    train_seconds: float = 0
    step_seconds: float = 0
    """The median time of a step."""
    input_wait: float = 0
    """The share of the steps' time spent waiting for input."""
    peak_memory_mb: float = 0
    curve: tuple[CurvePoint, ...] = ()
    source: str = ""
    """The name of the source. The tasks of a split share it."""
    source_fingerprint: str = ""
    fingerprint: str = ""
    """A hash of the training data, by which a repeated command recognises its task."""
    accuracy: tuple[float | None, ...] = ()
    """On each task so far, after this one."""
    outdated: bool = False
    """Whether a merge or a removal has changed the model's answers since then."""
    class_scores: dict[str, float] = {}
    """The recall of each of this task's classes, while its real data was there."""
    held_out: dict[str, int] = {}
    """The number of images behind each of those scores."""
    confusions: tuple[Confusion, ...] = ()
    retention: tuple[Retention, ...] = ()
    near_copies: float | None = None
    """In the worst class, the share of generated images that are very close to a training image."""
