"""A source's backbone features, taken once by the product's own reader and kept in a file.

python -m pipelines.benchmarks.features SOURCE... [--out FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np

from tf_lifelong import config
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.data.readers import open_source
from tf_lifelong.data.task import Split, Task
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.model import Model
from tf_lifelong.training.choice import DEFAULT_BACKBONE

OUT = Path("runs/benchmarks")

_STORES = ("store", "feature_store", "hash_store")


def untrained_classifier() -> Model:
    """Return version 0 of what `train --no-generator` makes of photos."""
    settings = config.resolve({"backbone": DEFAULT_BACKBONE, "generator": False})
    backbone = Backbone.fetch(settings.backbone, settings.backbone_size)
    return Model.untrained(settings, Preprocessing(backbone.shape), backbone)


def with_features(source: Path, model: Model, out: Path = OUT) -> Task:
    """Return a source as `train` reads it for `model`. Other heads can be given the same file."""
    path = out / f"{source.stem}-{model.embedding_id}.npz"
    if not path.exists():
        opened = open_source(source).through(model.learning_extractor(progress=True))
        task = opened.load(model.preprocessing)
        arrays = {name: getattr(task.train, name) for name in _STORES}
        for part, split in (("train", task.train), ("test", task.test)):
            arrays |= {f"{part}_rows": split.rows, f"{part}_labels": split.labels}
        out.mkdir(parents=True, exist_ok=True)
        np.savez(path, class_names=task.class_names, **arrays)
    with np.load(path) as arrays:
        stores = {name: arrays[name] for name in _STORES}
        train, test = (
            Split(rows=arrays[f"{part}_rows"], labels=arrays[f"{part}_labels"], **stores)
            for part in ("train", "test")
        )
        return Task(source.stem, tuple(arrays["class_names"].tolist()), train, test)


def main() -> None:
    """Write the files."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=OUT)
    options, model = parser.parse_args(), untrained_classifier()
    for source in options.sources:
        with_features(source, model, options.out)


if __name__ == "__main__":
    main()
