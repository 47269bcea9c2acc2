"""What the client returns: a model's results, with the version that gave them."""

from dataclasses import dataclass

import numpy as np

from tf_lifelong.model.results import Encoding, Samples


@dataclass(frozen=True, eq=False, kw_only=True)
class ServedEncoding(Encoding):
    """An encoding, whose `z` means something only to its version."""

    version: int


@dataclass(frozen=True, eq=False)
class ServedSamples(Samples):
    """Generated images."""

    version: int


@dataclass(frozen=True, eq=False)
class Classification:
    """The names of each image's likeliest class and task."""

    label: np.ndarray
    probability: np.ndarray
    """Of `label`; 0 if the model has no classes."""
    task: np.ndarray
    version: int


@dataclass(frozen=True, eq=False)
class Decoding:
    """Decoded images (uint8, NHWC)."""

    x: np.ndarray
    version: int
