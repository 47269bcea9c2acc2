"""Time a step against plain float32, and at the twentieth task against the second.

python -m pipelines.benchmarks.step
"""

# ruff: noqa: E402

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from tf_lifelong.cli.process import tune_process

tune_process(training=True)  # As the command line does. It must come before TensorFlow.

import keras
import numpy as np
import tensorflow as tf

from tf_lifelong import config
from tf_lifelong.data.scenarios import split_by_class
from tf_lifelong.data.stream import stream
from tf_lifelong.data.task import Split, Task
from tf_lifelong.images import Preprocessing
from tf_lifelong.methods import network_stages
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.model.model import Model
from tf_lifelong.training import hardware
from tf_lifelong.training.step import Step

SHAPE = (28, 28, 1)
OMNIGLOT_CLASSES = 964

Call = Callable[[], object]
Situation = tuple[config.Config, Model, Task]


def median_seconds(*calls: Call, rounds: int) -> list[float]:
    """Time some calls in turns, after one warm-up, so that they share any disturbance."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + rounds):
        for call, record in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in seconds]


def situations(preset: str, classes: int, tasks: int) -> Iterator[Situation]:
    """Yield what each task starts from. Time depends only on shapes, so nothing is trained."""
    settings = config.resolve({"preset": preset, "shape": SHAPE, "backbone": "none"})
    labels = np.repeat(np.arange(classes), 16)
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), *SHAPE), dtype=np.uint8)
    images = Split.of(pixels, labels)
    model = Model.untrained(settings, Preprocessing(SHAPE))
    for task in split_by_class(Task("t", tuple(map(str, range(classes))), images, images), tasks):
        yield settings, model, task
        context = TaskContext(settings, model, task, "float32")
        context.fit_prior()
        weights = context.networks.arrays()
        model = replace(model, prior=context.prior, catalog=context.catalog, weights=weights)


def our_step(situation: Situation, indices: Iterator[int]) -> Call:
    """Return a call that takes the next of `indices`, as training does."""
    strategy = hardware.default_strategy()
    with strategy.scope():
        context = TaskContext(*situation, hardware.dtype_policy(situation[0].training, strategy))
    step = Step(strategy, context, *network_stages(context))
    batch = next(iter(stream(context.train, context.budget.labelled, 0, [0])))
    return lambda: step(next(indices), *batch)


def plain_step(situation: Situation, optimizer: type[keras.Optimizer]) -> Call:
    """Return the same losses on the same networks, in one float32 `tf.function`."""
    context = TaskContext(*situation, "float32")
    (stage,) = network_stages(context)
    optimizers = {update.name: optimizer() for update in stage.updates}

    @tf.function
    def step(index: tf.Tensor, images: tf.Tensor, labels: tf.Tensor) -> None:
        noise = Noise("plain", index)
        batch = context.batch(images, labels, tf.constant(0.0), noise)
        for update in stage.updates:
            networks = context.networks
            parts = networks.encoder, networks.classifier, networks.generator, networks.critic
            names = {name for weights in update.weights for name in weights.variables}
            variables = [v for part in parts for v in part.trainable_weights if v.path in names]
            with tf.GradientTape() as tape:
                loss = tf.add_n(list(update.loss(batch, noise).values()))
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
            optimizers[update.name].apply(gradients, variables)

    batch = next(iter(stream(context.train, context.budget.labelled, 0, [0])))
    return lambda: step(tf.constant(0), *batch)


def python(*arguments: str) -> Call:
    """Return a call that runs a fresh interpreter."""
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def comparisons() -> Iterator[tuple[str, str, float, float]]:
    """Yield some work, what it is held against, and the seconds of each."""
    _, second = situations("standard", classes=20, tasks=2)
    optimizers = keras.optimizers.Muon, keras.optimizers.Adam
    plain = [plain_step(second, optimizer) for optimizer in optimizers]
    ours, *theirs = median_seconds(our_step(second, count(0, 0)), *plain, rounds=30)
    for optimizer, seconds in zip(optimizers, theirs, strict=True):
        yield "A wake + dream step", f"Plain float32, Keras's {optimizer.__name__}", ours, seconds

    for preset in ("standard", "fast"):
        _, second, *_, last = situations(preset, OMNIGLOT_CLASSES, tasks=20)
        steps = our_step(last, count()), our_step(second, count())
        yield f"A `{preset}` step at task 20", "At task 2", *median_seconds(*steps, rounds=100)

    starts = python("-m", "tf_lifelong", "--help"), python("-c", "import tensorflow")
    yield "`--help`", "Importing TensorFlow", *median_seconds(*starts, rounds=1)


def main() -> None:
    """Print the table."""
    print("| Work | ms | Against | ms | Speed ratio |\n|---|--:|---|--:|--:|")
    for work, other, ours, theirs in comparisons():
        print(f"| {work} | {1e3 * ours:.1f} | {other} | {1e3 * theirs:.1f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
