"""Each command: call the public API, and print."""

import hashlib
import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tf_lifelong
from tf_lifelong import config
from tf_lifelong.api.loading import reading_options
from tf_lifelong.cli import tables
from tf_lifelong.data.readers import ReadOptions, read_images, read_rows
from tf_lifelong.data.task import Split
from tf_lifelong.errors import LifelongError
from tf_lifelong.model.parts import ENCODER, GENERATOR
from tf_lifelong.model.results import require_suffix, save_rows, save_samples
from tf_lifelong.reporting.findings import describe_event
from tf_lifelong.store.run import Run

if TYPE_CHECKING:
    from tf_lifelong.model.model import Model

_SETTINGS = (
    "tasks",
    "method",
    "backbone",
    "generator",
    "preset",
    "split",
    "dirichlet",
    "labels",
    "classes",
    "shape",
    "seed",
)
_READING = ("skip_bad", "value_range", "tfds_dir")
_PICTURED_RECONSTRUCTIONS = 16
_TRAVERSED_LATENTS = 8


def train(options: Namespace) -> None:
    resolved = config.resolve(config.as_layer(options.config), _settings(options))
    digest = hashlib.sha256(config.dump(resolved).encode()).hexdigest()[:6]
    out = options.out or f"runs/{resolved.method}-{digest}"
    model = tf_lifelong.train(
        config=options.config, out=out, accept_labels=options.accept_labels, **_settings(options)
    )
    _print_outcome(model, out)


def learn(options: Namespace) -> None:
    model = tf_lifelong.learn(
        options.run,
        options.source,
        tests=options.test,
        accept_forgetting=options.accept_forgetting,
        accept_labels=options.accept_labels,
        **_settings(options),
    )
    if options.test:
        # --value-range describes the new source, not the old ones.
        reading = _given(options, ("skip_bad", "tfds_dir"))
        evaluation = tf_lifelong.evaluate(model, *options.test, **reading)
        print(tables.evaluation_tables(evaluation), end="\n\n")
    _print_outcome(model, options.run)


def check(options: Namespace) -> int:
    settings = _settings(options)
    findings = tf_lifelong.check(
        options.source, run=options.run, sheet_to=options.sheet, **settings
    )
    print(findings)
    return 0 if findings.ok else 1


def classify(options: Namespace) -> None:
    if options.out:
        _require_output(options, [options.source], ".csv")
    choices = _given(options, ("version", "out", *_READING))
    result = tf_lifelong.classify(options.run, options.source, progress=True, **choices)
    sys.stdout.write(f"{options.out}\n" if options.out else result.to_csv().decode("utf-8-sig"))


def info(options: Namespace) -> None:
    facts = tf_lifelong.info(options.run, options.version)
    print(json.dumps(facts, indent=2) if options.json else tables.info_text(facts))


def rename(options: Namespace) -> None:
    _print_change(tf_lifelong.rename(options.run, options.old, options.new, task=options.task))


def merge(options: Namespace) -> None:
    _print_change(tf_lifelong.merge(options.run, *options.classes, into=options.into))


def forget(options: Namespace) -> None:
    model = tf_lifelong.forget(
        options.run, label=options.label, task=options.task, erase=options.erase
    )
    print(tables.forgetting_guarantee(model, options.erase), end="\n\n")
    print(tables.accuracy_text(model), end="\n\n")
    _print_change(model)


def rollback(options: Namespace) -> None:
    _print_change(tf_lifelong.rollback(options.run, options.number))


def evaluate(options: Namespace) -> None:
    choices = _given(options, ("version", "features", "samples", "sample_accuracy", *_READING))
    evaluation = tf_lifelong.evaluate(options.run, *options.sources, **choices)
    print(evaluation.model_dump_json() if options.json else tables.evaluation_tables(evaluation))


def encode(options: Namespace) -> None:
    _require_output(options, [options.source], ".npz", ".csv")
    model = _load(options)
    reading = (
        _read_options(options),
        model.preprocessing,
        model.extractor(exact=True, progress=True),
    )
    images, paths = read_images(options.source, *reading)
    replace(model.encode(images), path=paths).save(options.out)
    print(options.out)


def generate(options: Namespace) -> None:
    model = _load(options)
    batches = model.generate_batches(options.n, options.task, options.label, options.seed)
    save_samples(batches, options.n, Path(options.out))
    print(options.out)


def reconstruct(options: Namespace) -> None:
    _require_output(options, [options.source], ".png", ".npz")
    model, pictured = _load_autoencoder(options), options.out.lower().endswith(".png")
    count = options.n or (_PICTURED_RECONSTRUCTIONS if pictured else sys.maxsize)
    images, _ = _read_rows(model, options.source, range(count), options)
    rows = {"real": images.images()} if pictured else {}
    _save(rows | {"reconstructed": model.reconstruct(images)}, options)


def interpolate(options: Namespace) -> None:
    _require_output(options, options.images, ".png", ".npz")
    model = _load_autoencoder(options)
    first, second = (_one_image(model, image, options) for image in options.images)
    _save({"interpolated": model.interpolate(first, second, options.steps)}, options)


def traverse(options: Namespace) -> None:
    _require_output(options, [options.image], ".png", ".npz")
    model = _load_autoencoder(options)
    image = _one_image(model, options.image, options)
    latents = options.latent or model.encode(image).informative_latents[:_TRAVERSED_LATENTS]
    _save({f"z{n}": model.traverse(image, n, options.steps) for n in latents}, options)


def report(options: Namespace) -> None:
    choices = _given(options, ("version", "out", "compare", "features", "samples", *_READING))
    print(tf_lifelong.report(options.run, *options.sources, **choices))


def export(options: Namespace) -> None:
    choices = _given(options, ("version", "int8", "encoder_only"))
    print(*tf_lifelong.export(options.run, options.out, **choices), sep="\n")


def serve(options: Namespace) -> None:
    tf_lifelong.serve(options.directory, port=options.port, host=options.host)


def _given(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def _settings(options: Namespace) -> dict[str, Any]:
    reading = {f"data.{name}": value for name, value in _given(options, _READING).items()}
    assigned = config.parse_assignments(options.set)
    config.require_known(assigned)
    return {**assigned, **_given(options, _SETTINGS), **reading}


def _read_options(options: Namespace) -> ReadOptions:
    return reading_options(_given(options, _READING))


def _load(options: Namespace) -> "Model":
    return tf_lifelong.load(options.run, options.version)


def _load_autoencoder(options: Namespace) -> "Model":
    model = _load(options)
    model.require(GENERATOR, ENCODER)
    return model


def _require_output(options: Namespace, inputs: list[str], *suffixes: str) -> None:
    out = Path(options.out)
    require_suffix(out, *suffixes)
    for source in inputs:
        named = {source, source.partition("=")[2], source.rpartition("#")[0]} - {""}
        if out.resolve() in {Path(path).resolve() for path in named}:
            raise LifelongError(f"{out} is the input. Choose another file for the output.")


def _one_image(model: "Model", image: str, options: Namespace) -> Split:
    source, _, index = image.rpartition("#")
    indexed = source and index.isdecimal() and not Path(image).exists()
    location, row = (source, int(index)) if indexed else (image, 0)
    images, total = _read_rows(model, location, range(row, row + 1), options)
    if row >= total:
        raise LifelongError(f"{source} has {total} images, so none at index {index}.")
    if total > 1 and not indexed:
        raise LifelongError(f"Expected one image; got {total}. Choose one, as in {image}#0.")
    return images


def _read_rows(model: "Model", source: str, rows: range, options: Namespace) -> tuple[Split, int]:
    extractor = model.extractor(exact=True, progress=True)
    return read_rows(source, rows, _read_options(options), model.preprocessing, extractor)


def _save(rows: dict[str, np.ndarray], options: Namespace) -> None:
    save_rows(rows, Path(options.out))
    print(options.out)


def _print_change(model: "Model") -> None:
    print(f"Version {model.version}: {describe_event(model.history[-1])}.")
    print("Export it to update a server.")


def _print_outcome(model: "Model", out: str) -> None:
    print(tables.accuracy_text(model))
    if model.suspects:
        print(f"\n{tables.suspects_table(model.suspects)}")
    run = Run(Path(out))
    samples = f"Samples: {run.samples}\n" if run.samples.exists() else ""
    print(f"\nModel:   {run.model(model.version)}\n{samples}Report:  {run.report}")
