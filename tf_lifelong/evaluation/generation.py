"""Judging a task's generated images against its real ones."""

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.accuracy import accuracy
from tf_lifelong.evaluation.features import FeatureNetwork, train_classifier
from tf_lifelong.evaluation.scores import GenerationScores
from tf_lifelong.metrics import generation
from tf_lifelong.model.model import Model

FEWEST_SAMPLES = 20

_MOST_TRAINING_IMAGES = 60_000


def score_generation(
    model: Model, task: Task, network: FeatureNetwork, samples: int, seed: int
) -> GenerationScores:
    """Compare up to `samples` test images with as many generated ones."""
    rng = np.random.default_rng(seed)
    real = network(task.test.sample(samples, rng).images()).features
    learned = task.name if task.name in model.catalog.tasks else None
    generated, logits = network(model.generate(len(real), learned, seed=seed).x)
    manifold = generation.manifold_precision_recall(real, generated)
    sajjadi = generation.distribution_precision_recall(real, generated, rng)
    return GenerationScores(
        feature_network=network.name,
        samples=len(real),
        fid=generation.frechet_distance(real, generated),
        kid=generation.kernel_distance(real, generated, rng),
        inception_score=None if logits is None else generation.inception_score(logits),
        precision=manifold.precision,
        recall=manifold.recall,
        sajjadi_precision=sajjadi.precision,
        sajjadi_recall=sajjadi.recall,
    )


def sample_accuracy(model: Model, real: Task, seed: int) -> float | None:
    """Return the paper's Acc: train on generated images alone, and test on real ones.

    A classifier trained on the real images labels the generated ones, so the model needs no labels.
    """
    if not real.class_names:
        raise LifelongError(f"The accuracy of samples needs labels, and {real.name} has none.")
    rng, classes = np.random.default_rng(seed), len(real.class_names)
    train = real.train.subset(real.train.labels != UNLABELLED).sample(_MOST_TRAINING_IMAGES, rng)
    labeller = train_classifier(train.images(), train.labels, classes, seed)
    generated = model.generate(len(train), real.name, seed=seed).x
    student = train_classifier(generated, np.argmax(_logits(labeller, generated), 1), classes, seed)
    return accuracy(real.test.labels, _logits(student, real.test.images()))


def _logits(network: FeatureNetwork, images: np.ndarray) -> np.ndarray:
    logits = network(images).logits
    assert logits is not None
    return logits
