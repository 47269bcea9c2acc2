"""Time a wake + dream step against the same networks in a plain float32 `tf.function`.

python -m pipelines.benchmarks.step
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import tf_lifelong
from tf_lifelong.data.sources import open_source

ROUNDS = 40


def median_seconds(*calls: Callable[[], object], rounds: int) -> list[float]:
    """Time some calls in turns, after one warm-up, so that they share any disturbance."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + rounds):
        for call, record in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in seconds]


def time_steps() -> list[float]:
    """Return the seconds of a plain step and of ours, on a second task with replay."""
    first = tf_lifelong.train("sample:mnist", training={"max_steps": 1}, progress=False)
    import keras
    import tensorflow as tf

    from tf_lifelong.data.stream import stream
    from tf_lifelong.methods import METHODS
    from tf_lifelong.methods.lesson import Lesson
    from tf_lifelong.noise import Noise
    from tf_lifelong.training import hardware
    from tf_lifelong.training.step import Step

    config, task = first.config, open_source("sample:fashion").load(first.preprocessing)
    strategy = hardware.default_strategy()
    with strategy.scope():
        tuned = Lesson(config, first, task, hardware.dtype_policy(config.training))
    tuned_step = Step(strategy, tuned, *METHODS[config.method](tuned).stages())
    images, labels = next(iter(stream(tuned.train, tuned.budget.labelled, 0, [0])))

    plain = Lesson(config, first, task, "float32")
    (stage,) = METHODS[config.method](plain).stages()
    optimizers = {update.name: keras.optimizers.Adam() for update in stage.updates}

    @tf.function
    def plain_step(step: tf.Tensor, images: tf.Tensor, labels: tf.Tensor) -> None:
        noise = Noise("plain", step)
        batch = plain.batch(images, labels, tf.constant(0.0), noise)
        for update in stage.updates:
            variables = [v for weights in update.weights for v in weights.variables.values()]
            with tf.GradientTape() as tape:
                loss = tf.add_n(list(update.loss(batch, noise).values()))
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
            optimizers[update.name].apply(gradients, variables)

    return median_seconds(
        lambda: plain_step(tf.constant(0), images, labels),
        lambda: tuned_step(0, images, labels),
        rounds=ROUNDS,
    )


def time_start() -> list[float]:
    """Return the seconds of importing TensorFlow, and of `--help`."""

    def python(*arguments: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)

    calls = python("-c", "import tensorflow"), python("-m", "tf_lifelong", "--help")
    return median_seconds(*calls, rounds=1)


def main() -> None:
    """Print the table."""
    rows = {
        "A wake + dream step, against plain float32": time_steps(),
        "`--help`, against importing TensorFlow": time_start(),
    }
    print("| Work | Theirs (ms) | Ours (ms) | Speed-up |\n|---|--:|--:|--:|")
    for name, (theirs, ours) in rows.items():
        print(f"| {name} | {1000 * theirs:.0f} | {1000 * ours:.0f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main()
