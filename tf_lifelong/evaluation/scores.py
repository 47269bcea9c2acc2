"""The result of `evaluate`. Accuracies and risks are percentages; None means not measured."""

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
    rec: float
    """Squared error of reconstruction, summed over pixels in 0–1."""
    kl: float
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
    overlap: float | None
    """Between the classes, in the generator's common latent space."""
