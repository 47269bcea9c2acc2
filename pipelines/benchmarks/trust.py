"""Hold a model's own figures against test images that it never saw, without a backbone.

python -m pipelines.benchmarks.trust SOURCE:TASKS... [--unknown SOURCE] [--preset NAME]

The model is given only the source's training part, from which it holds out its own images.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import tf_lifelong
from tf_lifelong.cli.process import tune_process
from tf_lifelong.data import scenarios
from tf_lifelong.data.readers import choose_shape, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LabelError
from tf_lifelong.evaluation.gates import forgotten, require_sound_labels
from tf_lifelong.evaluation.summary import class_summaries
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.model import Model


def trust_figures(model: Model, whole: Task, stopped: int) -> dict[str, str]:
    """Return what a model says of itself, beside what the test images show."""
    encoding, truth = model.predict(whole.test), np.array(whole.class_names)[whole.test.labels]
    right = encoding.label == truth
    classes = class_summaries(model)
    old = [each for each in classes if not each.measured] or classes
    estimated = np.array([each.estimated_recall for each in old])
    real = np.array([100 * right[truth == each.name].mean() for each in old])
    confidence = encoding.class_probs.max(axis=1)
    stages = (model.rescored(records=model.records[: n + 1]) for n in range(len(model.records)))
    refused = sum(bool(forgotten(each, model.config.gate.min_retention)) for each in stages)
    copies = [record.near_copies for record in model.records if record.near_copies is not None]
    return {
        "Old classes' recall: estimated / real": f"{estimated.mean():.1f} / {real.mean():.1f}",
        "The worst class's estimate is off by": f"{np.abs(estimated - real).max():.1f}",
        "Mean confidence / accuracy": f"{100 * confidence.mean():.1f} / {100 * right.mean():.1f}",
        "Known images called unknown": f"{100 * encoding.unknown.mean():.1f}",
        "Updates stopped: for their labels / for forgetting": f"{stopped} / {refused}",
    } | ({"Near copies in the worst class": f"{max(copies):.1f}"} if copies else {})


def print_columns(columns: Mapping[str, Mapping[str, str]]) -> None:
    """Print a table with a column for each source."""
    print(f"| Percent | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in dict.fromkeys(row for figures in columns.values() for row in figures):
        print(f"| {row} | {' | '.join(figures.get(row, '') for figures in columns.values())} |")


def measure(source: Path, count: int, options: argparse.Namespace) -> dict[str, str]:
    """Return the figures of one source. The run stays in `options.out`, and is resumed there."""
    opened = open_source(source)
    whole = opened.load(Preprocessing(choose_shape([opened])))
    if options.validation:
        whole = scenarios.hold_out(whole, 0.15, 0)
    arrays = {"x": whole.train.images(), "y": whole.train.labels, "class_names": whole.class_names}
    run = options.out / f"trust-{source.stem}-{count}-{options.preset}{'-val' * options.validation}"
    model = tf_lifelong.train(arrays, out=run, split=count, backbone="none", preset=options.preset)
    stopped = 0
    for version, task in enumerate(scenarios.split_by_class(whole, count)[1:], start=1):
        try:
            require_sound_labels(tf_lifelong.load(run, version), task)
        except LabelError:
            stopped += 1
    figures = trust_figures(model, whole, stopped)
    if options.unknown:
        strange = open_source(options.unknown).load_test(model.preprocessing).test
        novelty = [model.predict(split).novelty for split in (whole.test, strange)]
        auroc = roc_auc_score(np.repeat([0, 1], list(map(len, novelty))), np.concatenate(novelty))
        figures[f"Novelty AUROC against {options.unknown.stem}"] = f"{100 * auroc:.1f}"
    return figures


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE:TASKS")
    parser.add_argument("--unknown", type=Path, help="a source of images of no known class")
    parser.add_argument("--preset", default="standard")
    parser.add_argument("--validation", action="store_true", help="leave the test part untouched")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    tune_process(training=True)
    cuts = (each.rpartition(":") for each in options.sources)
    print_columns(
        {f"{Path(s).stem}, {n} tasks": measure(Path(s), int(n), options) for s, _, n in cuts}
    )


if __name__ == "__main__":
    main()
