"""Judge the photos that some runs draw: how often their class is recognised, and how real they are.

python -m pipelines.benchmarks.drawing SOURCE RUN...

The judge is DINOv2-small with a linear head, fitted to real photos at the generator's size. No
generator is trained against it.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import tf_lifelong
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.data.readers import open_source
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc
from tf_lifelong.metrics.generation import frechet_distance

JUDGE_SIDE = 112
REAL_IMAGES, DRAWN_IMAGES = 1500, 700


class Judge:
    """Scores images against a source's training photos."""

    def __init__(self, source: Path, shape: Shape) -> None:
        self.task = open_source(source).load(Preprocessing(shape))
        self._backbone = Backbone.fetch("dinov2-small", JUDGE_SIDE)
        real = self.task.train.sample(REAL_IMAGES, np.random.default_rng(0))
        self._real = self._embed(real.images())
        names = np.array(self.task.class_names)[real.labels]
        self._head = LogisticRegression(max_iter=1000).fit(self._real, names)

    def score(self, images: np.ndarray, labels: np.ndarray) -> str:
        """Return two cells of the table."""
        embedded = self._embed(images)
        recognised = 100 * self._head.score(embedded, labels)
        return f"{recognised:.1f} | {frechet_distance(self._real, embedded):.0f}"

    def _embed(self, images: np.ndarray) -> np.ndarray:
        images = fit_nhwc(images, Preprocessing(self._backbone.shape))
        width = self._backbone.record.embedding_size
        tokens = self._backbone.features(images, fast=True)[:, :width]
        return tokens / np.sqrt(np.mean(np.square(tokens), axis=1, keepdims=True))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("runs", nargs="+", type=Path, help="whose generators draw at one shape")
    options = parser.parse_args()
    models = {run.name: tf_lifelong.load(run) for run in options.runs}
    (shape,) = {model.drawn_shape for model in models.values()}
    judge = Judge(options.source, shape)
    test = judge.task.test.sample(DRAWN_IMAGES, np.random.default_rng(0))
    print("| Images | Class recognised (%) | Fréchet distance |\n|---|--:|--:|")
    real = judge.score(test.images(), np.array(judge.task.class_names)[test.labels])
    print(f"| Real test photos | {real} |")
    for name, model in models.items():
        samples = model.generate(DRAWN_IMAGES, seed=0)
        print(f"| {name} | {judge.score(samples.x, samples.label)} |")


if __name__ == "__main__":
    main()
