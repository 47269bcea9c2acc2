"""A trained model: one immutable version, and everything that can be asked of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from tf_lifelong.config import Config
from tf_lifelong.data.readers import ReadOptions, SourceLike, read_images
from tf_lifelong.data.task import Split
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.inference import Inference, run_in_batches
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import TaskRecord
from tf_lifelong.model.results import Encoding, Samples
from tf_lifelong.store import format as storage
from tf_lifelong.store.format import Arrays
from tf_lifelong.store.run import Run


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Classifies, embeds and generates for every task that it has learned."""

    config: Config
    preprocessing: Preprocessing
    prior: Prior
    catalog: Catalog = field(default_factory=Catalog)
    weights: Arrays = field(default_factory=dict)
    memory: Arrays = field(default_factory=dict)
    """What the method carries to the next task, besides the weights."""
    records: tuple[TaskRecord, ...] = ()

    @classmethod
    def untrained(cls, config: Config, preprocessing: Preprocessing) -> "Model":
        """Return version 0, from which the first task starts."""
        return cls(config, preprocessing, Prior.empty(config.model.latent))

    @property
    def version(self) -> int:
        """The number of tasks learned."""
        return len(self.catalog.tasks)

    def __repr__(self) -> str:
        return f"Model(tasks={list(self.catalog.tasks)}, {len(self.catalog.classes)} classes)"

    def networks(self, policy: str = "float32") -> Networks:
        """Return a new copy of the networks that computes under a Keras dtype policy."""
        shape = self.preprocessing.shape
        return Networks(self.config.model, shape, self.catalog, policy).assign(self.weights)

    @cached_property
    def inference(self) -> Inference:
        """The tensor functions behind `encode`, `generate` and `decode`."""
        return Inference(self.networks(), self.prior, self.preprocessing.shape)

    def with_record(self, **changes: Any) -> "Model":
        """Return this model with more facts in the record of its last task."""
        *earlier, last = self.records
        amended = replace(self, records=(*earlier, last.model_copy(update=changes)))
        vars(amended)["inference"] = self.inference
        return amended

    def encode(self, source: SourceLike | Split, options: ReadOptions | None = None) -> Encoding:
        """Embed and classify every image of a source, in input order."""
        paths = None
        if not isinstance(source, Split):
            source, paths = read_images(source, options, self.preprocessing)
        outputs = self._run("encode", len(source), lambda rows: [source.images(rows)])
        return Encoding(
            **outputs,
            class_names=np.array(self.catalog.classes, str),
            task_names=np.array(self.catalog.tasks),
            path=paths,
        )

    def generate(
        self, n: int, task: str | None = None, label: str | None = None, seed: int | None = None
    ) -> Samples:
        """Draw `n` images of any task and class, or of the named ones."""
        rng = np.random.default_rng(seed)
        return self.generate_pairs(self.catalog.draw_pairs(n, task, label, rng), rng)

    def generate_pairs(self, pairs: np.ndarray, rng: np.random.Generator) -> Samples:
        """Draw an image for each index into `catalog.pairs`."""
        noise = rng.standard_normal((len(pairs), self.prior.noise_size), np.float32)
        class_id, task_id = self.catalog.pair_classes[pairs], self.catalog.pair_tasks[pairs]
        images = self._run("generate", len(pairs), _slicer(noise, class_id, task_id))["image"]
        return Samples(images, self.catalog.class_names(class_id), self.catalog.task_names(task_id))

    def decode(self, z: np.ndarray, class_probs: np.ndarray, task_probs: np.ndarray) -> np.ndarray:
        """Return the uint8 images for outputs of `encode`, changed or not."""
        inputs = [np.asarray(array, np.float32) for array in (z, class_probs, task_probs)]
        for array, spec in zip(inputs, self.inference.input_specs["decode"], strict=True):
            expected = (*inputs[0].shape[:1], spec.shape[1])
            if array.shape != expected:
                raise LifelongError(f"{spec.name} must have shape {expected}; got {array.shape}.")
            if not np.isfinite(array).all():
                raise LifelongError(f"{spec.name} must be finite.")
        return self._run("decode", len(z), _slicer(*inputs))["image"]

    def reconstruct(self, source: SourceLike | Split) -> np.ndarray:
        """Return each image as the model redraws it, without being told its class or task."""
        return self.decode(*self.encode(source).latents)

    def interpolate(
        self, first: SourceLike | Split, second: SourceLike | Split, steps: int = 10
    ) -> np.ndarray:
        """Return `steps` images on the line between two images, through z, class and task."""
        along = np.linspace(0, 1, _at_least_two(steps))[:, None]
        ends = zip(self._encode_one(first).latents, self._encode_one(second).latents, strict=True)
        return self.decode(*((1 - along) * start + along * end for start, end in ends))

    def traverse(self, image: SourceLike | Split, latent: int, steps: int = 10) -> np.ndarray:
        """Return `steps` images in which one coordinate of z goes from −3 to 3."""
        if not 0 <= latent < self.config.model.latent:
            last = self.config.model.latent - 1
            raise LifelongError(f"The latent must be from 0 to {last}; got {latent}.")
        z, c, a = (np.repeat(x, _at_least_two(steps), 0) for x in self._encode_one(image).latents)
        z[:, latent] = np.linspace(-3, 3, steps)
        return self.decode(z, c, a)

    def save(self, run: str | Path) -> Path:
        """Write this version into a run folder, and return where it went."""
        with Run(Path(run)).writing() as folder:
            self.write(folder.model(self.version))
            return folder.model(self.version)

    def write(self, folder: Path) -> None:
        """Write this version as a model folder."""
        card = {
            "config": self.config.model_dump(mode="json"),
            "preprocessing": self.preprocessing.to_dict(),
            "tasks": self.catalog.tasks,
            "classes": self.catalog.classes,
            "pairs": self.catalog.pairs,
            "records": [record.model_dump(mode="json") for record in self.records],
        }
        arrays = storage.bundle(weights=self.weights, prior=self.prior.arrays(), memory=self.memory)
        storage.write_model(folder, card, arrays)

    @classmethod
    def read(cls, folder: Path) -> "Model":
        """Read a model folder."""
        card, arrays = storage.read_model(folder)
        try:
            config = Config.model_validate(card["config"])
        except ValidationError as error:
            raise LifelongError(
                f"{folder} has settings that this release does not know. Upgrade tf-lifelong."
            ) from error
        pairs = tuple(Pair(*pair) for pair in card["pairs"])
        return cls(
            config,
            Preprocessing.from_dict(card["preprocessing"]),
            Prior(**storage.part("prior", arrays)),
            Catalog(tuple(card["tasks"]), tuple(card["classes"]), pairs),
            storage.part("weights", arrays),
            storage.part("memory", arrays),
            tuple(map(TaskRecord.model_validate, card["records"])),
        )

    def _encode_one(self, image: SourceLike | Split) -> Encoding:
        encoding = self.encode(image)
        if len(encoding.z) != 1:
            raise LifelongError(f"Expected one image; got {len(encoding.z)}.")
        return encoding

    def _run(
        self, signature: str, count: int, inputs: Callable[[slice], list[np.ndarray]]
    ) -> Mapping[str, np.ndarray]:
        function = self.inference.traced[signature]
        return run_in_batches(function, count, inputs, self.preprocessing.shape)


def _slicer(*arrays: np.ndarray) -> Callable[[slice], list[np.ndarray]]:
    return lambda rows: [array[rows] for array in arrays]


def _at_least_two(steps: int) -> int:
    if steps < 2:
        raise LifelongError(f"The number of steps must be at least 2; got {steps}.")
    return steps
