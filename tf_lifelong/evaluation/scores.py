"""The result of `evaluate`, and its layout in the terminal and in the report.

Accuracies and risks are percentages; None means not measured.
"""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel


class GenerationScores(BaseModel):
    """Generated against real images, as one feature network sees them."""

    feature_network: str
    samples: int
    """The number of real images, and of generated ones."""
    fid: float
    kid: float
    inception_score: float | None
    precision: float
    """Kynkäänniemi's, as is `recall`."""
    recall: float
    sajjadi_precision: float
    sajjadi_recall: float


class TaskScores(BaseModel):
    """The scores on one task's real test images."""

    task: str
    images: int
    accuracy: float | None
    class_recall: dict[str, float]
    unknown_classes: list[str]
    """Classes that the model lacks. Their images are left out of `accuracy`."""
    confidence: float | None = None
    """The mean probability of the likeliest class, which should equal `accuracy`."""
    called_unknown: float | None = None
    rec: float | None = None
    """Squared error of reconstruction, summed over pixels in 0–1."""
    kl: float | None = None
    """KL(q(z|x) ‖ N(0, I)) in nats."""
    task_accuracy: float | None = None
    """How often the task is inferred rightly."""
    real_risk: float | None = None
    replay_risk: float | None = None
    """The error on images that the model generates for this task (eq. 10)."""
    distance: float | None = None
    """W₁ between real and generated images, in pixels of 0–1 (eq. 10)."""
    real_distance: float | None = None
    """W₁ between two samples of real images: what `distance` would be for a perfect generator."""
    mutual_information_gap: float | None = None
    sample_accuracy: float | None = None
    """The real test accuracy of a fresh classifier trained on generated images alone."""
    generation: GenerationScores | None = None


class Evaluation(BaseModel):
    """The scores of one model version."""

    version: int
    latent: int
    tasks: list[TaskScores]
    average_accuracy: float | None
    """Over `tasks`, which may be fewer than the model's."""
    untested_tasks: list[str] = []
    """The model's tasks for which no test images were given."""
    overlap: float | None
    """Between the classes, in the generator's common latent space."""


Columns = Mapping[str, str]

TASK: Columns = {
    "Images": "images",
    "Accuracy": "accuracy",
    "Confidence": "confidence",
    "Called unknown": "called_unknown",
    "Task inferred": "task_accuracy",
    "Reconstruction error": "rec",
    "KL": "kl",
    "MIG": "mutual_information_gap",
    "Acc of samples": "sample_accuracy",
}
RISK: Columns = {
    "Error on real images": "real_risk",
    "On generated images": "replay_risk",
    "Distance": "distance",
    "Real to real": "real_distance",
}
GENERATION: Columns = {
    "Features": "feature_network",
    "Samples": "samples",
    "FID": "fid",
    "KID": "kid",
    "IS": "inception_score",
    "Precision": "precision",
    "Recall": "recall",
    "F1/8": "sajjadi_precision",
    "F8": "sajjadi_recall",
}


def measured(columns: Columns, rows: Mapping[str, object]) -> Columns:
    """Return the columns in which some row has a value."""
    return {
        title: name
        for title, name in columns.items()
        if any(getattr(row, name) is not None for row in rows.values())
    }


def of_evaluation(evaluation: Evaluation) -> Iterator[tuple[Columns, Mapping[str, object]]]:
    """Yield the columns and the rows, by task, of each table that has something in it."""
    tasks = {scores.task: scores for scores in evaluation.tasks}
    generation = {task: scores.generation for task, scores in tasks.items() if scores.generation}
    for columns, rows in ((TASK, tasks), (RISK, tasks), (GENERATION, generation)):
        if shown := measured(columns, rows):
            yield shown, rows
