"""A model as a scikit-learn estimator."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tf_lifelong import config as configuration
from tf_lifelong.api.learning import learn
from tf_lifelong.api.training import train
from tf_lifelong.config import Config
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.curriculum import read_options
from tf_lifelong.data.labels import normalise, printable
from tf_lifelong.data.readers import ReadOptions, Source, open_source
from tf_lifelong.data.readers.files import Files
from tf_lifelong.data.readers.folders import Contents, FileSource
from tf_lifelong.data.readers.source import TRAIN
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.model.model import Model
from tf_lifelong.training.choice import choose_backbone

with process_left_alone():
    from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, column_or_1d

_ENOUGH_TO_CALIBRATE = 500


class LifelongClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Classifies and embeds images, and learns more of them later without the earlier ones.

    X holds images (N,H,W) or (N,H,W,C), their pixels as flat rows, or the paths of their files.

    Args:
        backbone: `auto`, `none`, a known name, `hf://ORG/NAME` or a folder.
        generator: Whether to learn to draw. By default only where there is no backbone.
        preset: `fast`, `standard` or `best`.
        image_shape: The (H,W) or (H,W,C) of a flat row. By default it is square and grey.
        random_state: The seed, a whole number.
        settings: Any other settings, as in `{"training": {"epochs": 2}}`.
        gates: Let `partial_fit` refuse an update with `LabelError` or `ForgettingError`.
        progress: Whether to show progress bars.

    Attributes:
        classes_: The labels, sorted. They name the columns of `predict_proba`.
        model_: The `Model`, to save or to export.
    """

    model_: Model
    classes_: np.ndarray
    _class_names: dict[Any, str]
    """The model's name for each label that it has learned."""

    def __init__(
        self,
        *,
        backbone: str | Path | None = "auto",
        generator: bool | None = None,
        preset: str = "standard",
        image_shape: tuple[int, ...] | None = None,
        random_state: int | None = 0,
        settings: Mapping[str, Any] | None = None,
        gates: bool = False,
        progress: bool = False,
    ) -> None:
        self.backbone, self.generator, self.preset = backbone, generator, preset
        self.image_shape, self.random_state, self.settings = image_shape, random_state, settings
        self.gates, self.progress = gates, progress

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # noqa: N803
        """Learn the images as the first task of a new model."""
        return self._learn(X, y, None, afresh=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:  # noqa: N803
        """Learn the images as one more task, which may bring new classes.

        Each of `classes` gets a column of probabilities, which is zero until it is learned.
        """
        return self._learn(X, y, classes, afresh=not hasattr(self, "model_"))

    def predict(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return the likeliest label of each image."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return a row for each image, with a probability for each of `classes_`."""
        source = self._to_answer(X)
        learned = self.model_.predict(source, progress=self.progress).class_probs
        column = {self._class_names.get(c): i for i, c in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(learned), len(self.classes_)))
        probabilities[:, [column[name] for name in self.model_.catalog.classes]] = learned
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def transform(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Return the embedding of each image, which has unit length."""
        source = self._to_answer(X)
        embedding = self.model_.encode(source).embedding
        assert embedding is not None
        return embedding

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if model := state.get("model_"):
            # A copy has none of the sessions and graphs that the model has opened since.
            state["model_"] = replace(model, backbone=model.backbone and replace(model.backbone))
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    @process_left_alone()
    def _learn(self, x: ArrayLike, y: ArrayLike, declared: ArrayLike | None, afresh: bool) -> Self:
        images, labels = _as_images(x, self.image_shape), column_or_1d(y, warn=True)
        if len(labels) != len(images):
            raise LifelongError(f"There are {len(images):,} images but {len(labels):,} labels.")
        check_classification_targets(labels)
        classes = _sorted_classes(labels, declared, None if afresh else self.classes_)
        class_names = _named(labels, {} if afresh else self._class_names)
        names = [class_names[label] for label in labels.tolist()]

        if afresh:
            config = self._first_config(images, names)
            source = _open(images, names, _to_learn(config, len(images), task=1))
            model = train(source, config=config, progress=self.progress)
        else:
            config, task = self.model_.config, len(self.model_.catalog.tasks) + 1
            options = self._in_known_units(images, _to_learn(config, len(images), task))
            source = _open(images, names, options)
            model = learn(
                self.model_,
                source,
                accept_labels=not self.gates,
                accept_forgetting=not self.gates,
                progress=self.progress,
            )
        # Only now, so that a call that fails leaves the estimator as it was.
        self.model_, self.classes_, self._class_names = model, classes, class_names
        return self

    def _first_config(self, images: np.ndarray, names: list[str]) -> Config:
        own: dict[str, Any] = {"preset": self.preset, "seed": self.random_state or 0}
        if self.backbone != "auto":  # A method may have a default of its own.
            own["backbone"] = self.backbone
        if self.generator is not None:
            own["generator"] = self.generator
        layers = own, self.settings or {}
        config = configuration.resolve(*layers)
        # Whether a generator is needed depends on the backbone, so that is chosen first.
        backbone = config.backbone
        if backbone == "auto":
            chosen = choose_backbone(config, [_open(images, names, _reading(config))])
            backbone = chosen.record.name if chosen else "none"
        default = {"generator": backbone == "none"}
        return configuration.resolve(default, *layers, {"backbone": backbone})

    def _to_answer(self, x: ArrayLike) -> Source:
        check_is_fitted(self)
        images = _as_images(x, self.image_shape)
        return _open(images, None, self._in_known_units(images, _reading(self.model_.config)))

    def _in_known_units(self, images: np.ndarray, options: ReadOptions) -> ReadOptions:
        """Read numbers as the first ones were read. A few dark images would seem to be in 0–1."""
        known = self.model_.preprocessing.value_range
        is_scaled = images.dtype.kind in "iuf" and images.dtype != np.uint8
        if known and is_scaled and known[0] <= images.min() and images.max() <= known[1]:
            return replace(options, value_range=options.value_range or known)
        return options


def _as_images(x: ArrayLike, image_shape: tuple[int, ...] | None) -> np.ndarray:
    """Return X as images, or as a vector of paths."""
    try:
        rows = np.asarray(x)
        if rows.size and isinstance(rows.flat[0], str | os.PathLike):
            if rows.ndim and rows.size == len(rows):
                return np.array([os.fspath(path) for path in rows.flat])
        elif rows.dtype == object and rows.ndim:  # as pandas holds a column of images
            rows = np.array(rows.tolist())
    except (TypeError, ValueError) as error:
        raise LifelongError(
            "The images of X must all have one shape, or all be given as paths."
        ) from error
    if rows.ndim < 2 or not rows.size or rows.dtype.kind not in "biuf":
        raise LifelongError(
            "X holds images, a dense row of pixels for each image, or a path for each; "
            f"got {rows.dtype} of shape {rows.shape}."
        )
    if rows.ndim > 2:
        return rows
    shape = tuple(image_shape or [math.isqrt(rows.shape[1])] * 2)
    if len(shape) not in (2, 3) or math.prod(shape) != rows.shape[1]:
        what = f"an image of shape {shape}" if image_shape else "a square grey image"
        raise LifelongError(
            f"A row of {rows.shape[1]:,} values is not {what}. "
            "Set image_shape to its (height, width) or (height, width, channels)."
        )
    return rows.reshape(len(rows), *shape[:2], -1)


def _sorted_classes(
    labels: np.ndarray, declared: ArrayLike | None, earlier: np.ndarray | None
) -> np.ndarray:
    parts = [
        np.unique(np.asarray(each)) for each in (labels, declared, earlier) if each is not None
    ]
    unique_labels(*parts)  # It refuses a mix of text and numbers, which NumPy would make all text.
    if declared is not None and len(undeclared := np.setdiff1d(parts[0], parts[1])):
        listed = some_of([str(label) for label in undeclared])
        raise LifelongError(f"y has labels that classes lacks: {listed}.")
    return np.unique(np.concatenate(parts))


def _named(labels: np.ndarray, known: Mapping[Any, str]) -> dict[Any, str]:
    """Return a class name for every label so far. Labels that a model would mix up get a number."""
    names, taken = dict(known), {name.casefold() for name in known.values()}
    for label in np.unique(labels).tolist():
        if label not in names:
            text = normalise(printable(str(label))) or "(empty)"
            candidates = chain([text], (f"{text} ({number})" for number in count(2)))
            names[label] = next(name for name in candidates if name.casefold() not in taken)
            taken.add(names[label].casefold())
    return names


def _reading(config: Config) -> ReadOptions:
    """A skipped file would shift every later row of the answer."""
    return replace(read_options(config), skip_bad=False)


def _to_learn(config: Config, images: int, task: int) -> ReadOptions:
    """Class statistics are calibrated by cross-validation, but a network needs unseen images."""
    share = min(config.data.holdout, _ENOUGH_TO_CALIBRATE / images)
    holdout = share if config.backbone == "none" else 0
    return replace(_reading(config), name=f"task-{task}", holdout=holdout)


def _open(images: np.ndarray, names: list[str] | None, options: ReadOptions) -> Source:
    if images.ndim == 1:
        listing = list(zip(images.tolist(), names or [""] * len(images), strict=True))
        contents = Contents({TRAIN: listing}, "a list of files", names_are_final=True)
        return FileSource("files", contents, Files(), options)
    if names is None:
        return open_source(images, options)
    class_names, labels = np.unique(names, return_inverse=True)
    return open_source({"images": images, "labels": labels, "class_names": class_names}, options)
