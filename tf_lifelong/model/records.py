"""What a model remembers about its own training. Scores are percentages."""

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
    """An estimate, from generated probes, of what an update left of one (task, class)."""

    task: str
    label: str
    kept: float
    """The share of the score that this update kept."""
    kept_overall: float
    """The share kept by all updates since the class was learned."""
    estimated_score: float | None
    """The score from when its real data was there, times `kept_overall`."""


class TaskRecord(_Record):
    """The learning of one task."""

    name: str
    steps: int
    train_seconds: float
    step_seconds: float
    """The median time of a step."""
    input_wait: float
    """The share of the steps' time spent waiting for input."""
    peak_memory_mb: float
    curve: tuple[CurvePoint, ...]
    source: str = ""
    """The name of the source. The tasks of a split share it."""
    source_fingerprint: str = ""
    fingerprint: str = ""
    """A hash of the training data, by which a repeated command recognises its task."""
    accuracy: tuple[float | None, ...] = ()
    """On each task so far, after this one."""
    class_scores: dict[str, float] = {}
    """The recall of each of this task's classes, while its real data was there."""
    retention: tuple[Retention, ...] = ()
    near_copies: float | None = None
    """The share of generated images that are suspiciously close to a training image."""
