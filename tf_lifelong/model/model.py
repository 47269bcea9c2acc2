"""A trained model: one immutable version, and everything that can be asked of it.

TensorFlow starts only when one of its networks has to run.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.config import Config
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.readers import ReadOptions, SourceLike, read_images
from tf_lifelong.data.task import Split, build_split
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, Shape
from tf_lifelong.model import parts
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.extraction import FeatureExtractor
from tf_lifelong.model.filter_statistics import FilterDirections, FilterMeans
from tf_lifelong.model.membership import TrainingFilter
from tf_lifelong.model.novelty import Calibration
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import Event, TaskRecord
from tf_lifelong.model.results import Classification, Encoding, Samples
from tf_lifelong.model.scoring import Scorer
from tf_lifelong.model.serialisation import from_stored, to_stored
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.store.format import Arrays, checksum, part, read_model, write_model
from tf_lifelong.store.run import Run

if TYPE_CHECKING:
    from tf_lifelong.model.inference import Inference
    from tf_lifelong.model.networks import Networks

_UNUSED_THUMBNAIL = (8, 8, 3)
_SCORED_AT_ONCE = 1024
_MOST_STEPS = 1000
_PIXELS_GENERATED_AT_ONCE = 2**24


class Suspect(NamedTuple):
    """An image whose label the model firmly doubts."""

    file: str
    label: str
    looks_like: str
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Classifies, embeds and generates for every task that it has learned."""

    config: Config
    preprocessing: Preprocessing
    """How images reach it: at the backbone's shape, or else at the generator's."""
    prior: Prior
    catalog: Catalog = field(default_factory=Catalog)
    weights: Arrays = field(default_factory=dict)
    memory: Arrays = field(default_factory=dict)
    """What the method carries to the next task, besides the weights."""
    records: tuple[TaskRecord, ...] = ()
    version: int = 0
    history: tuple[Event, ...] = ()
    backbone: Backbone | None = None
    statistics: ClassStatistics | None = None
    """Of the backbone's features, or else of the classifier network's."""
    filter_means: FilterMeans | None = None
    filter_directions: FilterDirections | None = None
    calibration: Calibration | None = None
    temperature: float = 1.0
    training_filter: TrainingFilter | None = None
    suspects: tuple[Suspect, ...] = ()
    """The files of the update just made that look mislabelled. They are never stored."""

    @classmethod
    def untrained(
        cls, config: Config, preprocessing: Preprocessing, backbone: Backbone | None = None
    ) -> Model:
        """Return version 0, from which the first task starts."""
        return cls(config, preprocessing, Prior.empty(config.model.latent), backbone=backbone)

    def __repr__(self) -> str:
        return f"Model(tasks={list(self.catalog.tasks)}, {len(self.catalog.classes)} classes)"

    @property
    def network_parts(self) -> tuple[str, ...]:
        """The parts that gradients train."""
        return parts.network_parts(self.config, self.backbone is not None)

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of all its parts."""
        others = {
            parts.BACKBONE: self.backbone,
            parts.STATISTICS: self.statistics,
            parts.FILTER_BANK: self.filter_means,
            parts.PRIOR: self.prior,
        }
        return (*self.network_parts, *(name for name, value in others.items() if value))

    def require(self, *needed: str) -> None:
        """Raise unless the model has these parts."""
        parts.require_parts(self.parts, *needed)

    @property
    def drawn_shape(self) -> Shape:
        """The shape of the images that the networks take, and that the generator draws."""
        if not self.backbone:
            return self.preprocessing.shape
        return (
            self.config.shape if self.config.generator and self.config.shape else _UNUSED_THUMBNAIL
        )

    @cached_property
    def embedding_id(self) -> str:
        """A name that two models share exactly where their embeddings can be compared."""
        if self.backbone:
            return f"e{self.backbone.record.fingerprint}"  # A spreadsheet keeps it as text.
        return f"e{checksum({}, part('classifier/trunk', self.weights))[:16]}"

    def networks(self, policy: str = "float32") -> "Networks":
        """Return a new copy of all networks but the critic, under a Keras dtype policy."""
        with process_left_alone():
            from tf_lifelong.model.networks import Networks

        sizes = self.config.model, self.drawn_shape, self.catalog
        return Networks(*sizes, policy, set(self.network_parts) - {parts.CRITIC}).assign(
            self.weights
        )

    @cached_property
    def _unscored(self) -> "Inference":
        """The networks' own functions, whose traces outlast a change to the scoring."""
        with process_left_alone():
            from tf_lifelong.model.inference import Inference

        return Inference(self.networks(), self.prior)

    @cached_property
    def scorer(self) -> Scorer:
        """What turns features into probabilities and novelty."""
        size = self.backbone.record.embedding_size if self.backbone else None
        bank = self.filter_means, self.filter_directions
        return Scorer(
            self.catalog, self.statistics, self.calibration, self.temperature, size, *bank
        )

    @cached_property
    def inference(self) -> "Inference":
        """The tensor functions behind `encode`, `generate` and `decode`."""
        return self._unscored.scored(self.scorer, self.backbone)

    def extractor(self, *, exact: bool = False, progress: bool = False) -> FeatureExtractor | None:
        """Return what sources are read through. Fast features give the exact ones' answers."""
        if not self.backbone:
            return None
        doubtful = self.scorer.doubtful if self.statistics and not exact else None
        return FeatureExtractor(self.backbone, self.drawn_shape, not exact, doubtful, progress)

    def learning_extractor(self, progress: bool = False) -> FeatureExtractor | None:
        """Return what a new task is read through. Its features owe nothing to earlier tasks."""
        if not self.backbone:
            return None
        return FeatureExtractor(self.backbone, self.drawn_shape, fast=True, progress=progress)

    def with_record(self, **changes: Any) -> Model:
        """Return this model with more facts in the record of its last task."""
        *earlier, last = self.records
        return self.rescored(records=(*earlier, last.model_copy(update=changes)))

    def rescored(self, **changes: Any) -> Model:
        """Return this model with changes that leave its networks alone, and reuse those."""
        changed, cached = replace(self, **changes), vars(self)
        if "_unscored" in cached and "prior" not in changes:
            vars(changed)["_unscored"] = self._unscored
        if "inference" in cached and changes.keys() <= {"records", "suspects"}:
            vars(changed)["inference"] = self.inference
        if changes.keys() <= {"records", "suspects", "calibration", "temperature"}:
            vars(changed)["scorer"] = self.scorer.recalibrated(
                changed.calibration, changed.temperature
            )
        elif changes.keys() == {"statistics"}:
            vars(changed.scorer)["filter_head"] = self.scorer.filter_head
        return changed

    def as_next_version(self, action: Any, *subject: str, result: str | None = None) -> Model:
        """Return this model under the next number, with the change in its history."""
        version, date = self.version + 1, datetime.now(UTC).date().isoformat()
        event = Event(version=version, action=action, subject=subject, result=result, date=date)
        return replace(self, version=version, history=(*self.history, event))

    def encode(self, source: SourceLike | Split, options: ReadOptions | None = None) -> Encoding:
        """Embed and classify every image of a source, in input order."""
        return self._encode(source, options, self.extractor(exact=True), with_z=True)

    def predict(
        self, source: SourceLike | Split, options: ReadOptions | None = None, progress: bool = False
    ) -> Encoding:
        """Like `encode`, but faster with a backbone: without z, and with approximate embeddings."""
        return self._encode(source, options, self.extractor(progress=progress), with_z=False)

    def classify(
        self, source: SourceLike | Split, options: ReadOptions | None = None, progress: bool = False
    ) -> Classification:
        """Name the class of every image of a source, and say which images are unknown."""
        return self.predict(source, options, progress).classification()

    def run_networks(
        self, images: Split, function: str = "run_networks"
    ) -> Mapping[str, np.ndarray]:
        """Return what the encoder and the classifier network make of images at `drawn_shape`."""
        return self._run(function, len(images), lambda rows: [images.images(rows)])

    def generate(
        self, n: int, task: str | None = None, label: str | None = None, seed: int | None = None
    ) -> Samples:
        """Draw `n` images of any task and class, or of the named ones."""
        self.require(parts.GENERATOR)
        rng = np.random.default_rng(seed)
        return self.generate_pairs(self.catalog.draw_pairs(n, task, label, rng), rng)

    def generate_batches(
        self, n: int, task: str | None = None, label: str | None = None, seed: int | None = None
    ) -> Iterator[Samples]:
        """Draw the images of `generate` a batch at a time, in bounded memory."""
        self.require(parts.GENERATOR)
        rng, size = (
            np.random.default_rng(seed),
            _PIXELS_GENERATED_AT_ONCE // np.prod(self.drawn_shape),
        )
        pairs = self.catalog.draw_pairs(n, task, label, rng)
        return (
            self.generate_pairs(pairs[start : start + size], rng) for start in range(0, n, size)
        )

    def generate_pairs(self, pairs: np.ndarray, rng: np.random.Generator) -> Samples:
        """Draw an image for each index into `catalog.pairs`."""
        noise = rng.standard_normal((len(pairs), self.prior.noise_size), np.float32)
        class_id, task_id = self.catalog.pair_classes[pairs], self.catalog.pair_tasks[pairs]
        images = self._run("generate", len(pairs), _slicer(noise, class_id, task_id))["image"]
        return Samples(images, self.catalog.class_names(class_id), self.catalog.task_names(task_id))

    def decode(self, z: np.ndarray, class_probs: np.ndarray, task_probs: np.ndarray) -> np.ndarray:
        """Return the uint8 images for outputs of `encode`, changed or not."""
        self.require(parts.GENERATOR, parts.ENCODER)
        inputs = [np.asarray(array, np.float32) for array in (z, class_probs, task_probs)]
        catalog = self.catalog
        widths = {
            "z": self.config.model.latent,
            "class_probs": len(catalog.classes),
            "task_probs": len(catalog.tasks),
        }
        for array, (name, width) in zip(inputs, widths.items(), strict=True):
            if array.shape != (expected := (*inputs[0].shape[:1], width)):
                raise LifelongError(f"{name} must have shape {expected}; got {array.shape}.")
            if not np.isfinite(array).all():
                raise LifelongError(f"{name} must be finite.")
        return self._run("decode", len(z), _slicer(*inputs))["image"]

    def reconstruct(self, source: SourceLike | Split) -> np.ndarray:
        """Return each image as the model redraws it, without being told its class or task."""
        self.require(parts.GENERATOR, parts.ENCODER)
        return self.decode(*self.encode(source).latents)

    def interpolate(
        self, first: SourceLike | Split, second: SourceLike | Split, steps: int = 10
    ) -> np.ndarray:
        """Return `steps` images on the line between two images, through z, class and task."""
        along = np.linspace(0, 1, _checked_steps(steps))[:, None]
        ends = zip(self._latents_of_one(first), self._latents_of_one(second), strict=True)
        return self.decode(*((1 - along) * start + along * end for start, end in ends))

    def traverse(self, image: SourceLike | Split, latent: int, steps: int = 10) -> np.ndarray:
        """Return `steps` images in which one coordinate of z goes from −3 to 3."""
        if not 0 <= latent < self.config.model.latent:
            last = self.config.model.latent - 1
            raise LifelongError(f"The latent must be from 0 to {last}; got {latent}.")
        z, c, a = (np.repeat(x, _checked_steps(steps), 0) for x in self._latents_of_one(image))
        z[:, latent] = np.linspace(-3, 3, steps)
        return self.decode(z, c, a)

    def save(self, run: str | Path) -> Path:
        """Write this version into a run folder, and return where it went."""
        with Run(Path(run)).writing() as folder:
            self.write(folder.model(self.version))
            return folder.model(self.version)

    def write(self, folder: Path) -> None:
        """Write this version as a model folder."""
        write_model(folder, to_stored(self))

    @classmethod
    def read(cls, folder: Path) -> Model:
        """Read a model folder."""
        return cls(**from_stored(read_model(folder), folder))

    def _encode(
        self,
        source: SourceLike | Split,
        options: ReadOptions | None,
        extractor: FeatureExtractor | None,
        with_z: bool,
    ) -> Encoding:
        paths, outputs = None, {}
        if not isinstance(source, Split):
            source, paths = read_images(source, options, self.preprocessing, extractor)
        elif extractor and source.feature_store is None:
            source = build_split([source.images()], self.preprocessing.shape, extractor)
        if self.backbone:
            starts = range(0, max(1, len(source)), _SCORED_AT_ONCE)
            pieces = (source.features(slice(start, start + _SCORED_AT_ONCE)) for start in starts)
            scored = list(map(self.scorer.of_backbone, pieces))
            outputs = {name: np.concatenate([each[name] for each in scored]) for name in scored[0]}
        if not self.backbone or (with_z and parts.ENCODER in self.parts):
            outputs |= self.run_networks(source)
        return Encoding(
            **outputs,
            class_names=np.array(self.catalog.classes, str),
            task_names=np.array(self.catalog.tasks),
            version=self.version,
            embedding_id=self.embedding_id,
            path=paths,
        )

    def _latents_of_one(self, image: SourceLike | Split) -> tuple[np.ndarray, ...]:
        self.require(parts.GENERATOR, parts.ENCODER)
        encoding = self.encode(image)
        if len(encoding) != 1:
            raise LifelongError(f"Expected one image; got {len(encoding)}.")
        return encoding.latents

    def _run(
        self, signature: str, count: int, inputs: Callable[[slice], list[np.ndarray]]
    ) -> Mapping[str, np.ndarray]:
        inference = self.inference if signature == "run_networks" else self._unscored
        function = inference.traced[signature]
        from tf_lifelong.model.inference import run_in_batches

        return run_in_batches(function, count, inputs, self.drawn_shape)


def _slicer(*arrays: np.ndarray) -> Callable[[slice], list[np.ndarray]]:
    return lambda rows: [array[rows] for array in arrays]


def _checked_steps(steps: int) -> int:
    if not 2 <= steps <= _MOST_STEPS:
        raise LifelongError(
            f"The number of steps must be at least 2, and at most the limit of {_MOST_STEPS:,}; "
            f"got {steps:,}."
        )
    return steps
