"""`evaluate`: score a model on real images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tf_lifelong.api.loading import ModelLike, load
from tf_lifelong.config import amend
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.curriculum import read_options
from tf_lifelong.data.readers import Source, SourceLike, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.parts import GENERATOR

if TYPE_CHECKING:
    from tf_lifelong.model.model import Model

logger = logging.getLogger(__name__)


@process_left_alone()
def evaluate(
    model: ModelLike,
    *sources: SourceLike,
    version: int | None = None,
    features: str | Path | None = None,
    samples: int = 10_000,
    sample_accuracy: bool = False,
    seed: int = 0,
    **reading: Any,
) -> Evaluation:
    """Score each source's test part, or all its images if it has none.

    Args:
        model: A model, or a run.
        sources: Matched to the model's tasks by name, and their classes by name.
        version: Of the run; by default the newest.
        features: Also judge generation, by "classifier", "inception" or an ONNX file.
        samples: The most real images, and generated ones, in a task's generation scores.
        sample_accuracy: Also train a classifier on each task's generated images, and test it.
        seed: Of the generated images and the trained judges.
        reading: The `data` settings `skip_bad`, `value_range` and `tfds_dir`.
    """
    model = load(model, version)
    tests = open_tests(model, sources, reading)
    return score(model, tests, features, samples, sample_accuracy, seed)


def open_tests(
    model: "Model", sources: Sequence[SourceLike], reading: Mapping[str, Any], strict: bool = False
) -> list[tuple[Source, Task]]:
    """Return the tasks to test on, each with its source."""
    from tf_lifelong.evaluation.matching import tasks_to_test

    options = read_options(amend(model.config, {"data": reading}))
    opened = [open_source(source, options) for source in sources]
    tests = [(each, task) for each in opened for task in tasks_to_test(model, each, strict)]
    if not any(task.test for _, task in tests):
        raise LifelongError(
            "There are no images to test on. Of a source that the model learned, only held-out "
            "images count, and very small classes have none. Give images that it has not seen."
        )
    return [(source, task) for source, task in tests if task.test]


def score(
    model: "Model",
    tests: Sequence[tuple[Source, Task]],
    features: str | Path | None,
    samples: int,
    sample_accuracy: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Return the scores on what `open_tests` found."""
    from tf_lifelong.evaluation import testing

    network = None
    if features or sample_accuracy:
        model.require(GENERATOR)
        from tf_lifelong.evaluation import generation
        from tf_lifelong.evaluation.features import open_feature_network
    if features:
        sources = dict.fromkeys(source for source, _ in tests if features == "classifier")
        whole = [source.load(_at_drawn_shape(model)) for source in sources]
        network = open_feature_network(str(features), whole, seed)

    rows = []
    for source, task in tests:
        scores = testing.score_task(model, task, source.test_factors)
        if scores.unknown_classes and scores.accuracy is not None:
            unknown = ", ".join(scores.unknown_classes)
            logger.warning("%s: not scored, since the model lacks them: %s.", task.name, unknown)
        if network and min(samples, len(task.test)) >= generation.FEWEST_SAMPLES:
            scores.generation = generation.score_generation(model, task, network, samples, seed)
        elif network:
            logger.warning("%s: too few images to judge generation.", task.name)
        if sample_accuracy and source.name in model.catalog.tasks:
            real = source.load(_at_drawn_shape(model))
            scores.sample_accuracy = generation.sample_accuracy(model, real, seed)
        rows.append(scores)

    accuracies = [scores.accuracy for scores in rows if scores.accuracy is not None]
    return Evaluation(
        version=model.version,
        latent=model.config.model.latent,
        tasks=rows,
        average_accuracy=fmean(accuracies) if accuracies else None,
        untested_tasks=[name for name in model.catalog.tasks if all(s.task != name for s in rows)],
        overlap=testing.overlap(model, [task for _, task in tests]),
    )


def _at_drawn_shape(model: "Model") -> Preprocessing:
    return replace(model.preprocessing, shape=model.drawn_shape)
