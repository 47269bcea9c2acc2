"""What a method is: stages, each of updates that alternate. It knows no files or devices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tf_lifelong.store.format import Arrays

if TYPE_CHECKING:  # A stage without gradients runs without TensorFlow.
    import tensorflow as tf

    from tf_lifelong.methods.shared.batch import Batch
    from tf_lifelong.methods.shared.context import TaskContext
    from tf_lifelong.methods.shared.noise import Noise
    from tf_lifelong.model.networks import Variables

Terms = dict[str, "tf.Tensor"]
"""Named, weighted scalars whose sum is minimised. Each is a mean over this replica's rows."""


@dataclass(frozen=True)
class ParameterGroup:
    """Variables with one optimiser, which every update that lists them shares."""

    name: str
    variables: Variables
    momentum: float = 0.9
    discriminative: bool = False
    """Whether the network sums an image up, as a classifier does, and need not keep its detail."""
    rate: Callable[[tf.Tensor], tf.Tensor | float] = lambda progress: 1.0
    """A factor on the learning rate, by progress through the stage."""
    decay: float = 0.0
    """The share of its distance from `origin` that a kernel loses in a step, in learning rates."""
    origin: Arrays = field(default_factory=dict)
    """Where the kernels decay to. One that is not here decays to zero."""
    own_term: str | None = None
    """The one term that moves these weights, and moves no others. A critic can so share a pass
    with its rival."""


@dataclass(frozen=True)
class Update:
    """One gradient step on some weights."""

    name: str
    loss: Callable[[Batch, Noise], Terms]
    weights: Sequence[ParameterGroup]
    every: int = 1


@dataclass(frozen=True)
class Stage:
    """A number of steps, in each of which the updates run in order on one batch, then `finish`.

    A stage that works in closed form has no steps.
    """

    name: str
    steps: int = 0
    updates: Sequence[Update] = ()
    finish: Callable[[], None] = lambda: None


class Method(ABC):
    """A way to learn one task."""

    def __init__(self, context: TaskContext) -> None:
        self.context = context

    @abstractmethod
    def stages(self) -> Sequence[Stage]:
        """Return the stages. By the end of the last, the context's prior must have been fitted."""
