"""How a task's batches are made up, and how many there are."""

import math
from dataclasses import dataclass

import numpy as np

from tf_lifelong.config import Config
from tf_lifelong.config.settings import GRAIN
from tf_lifelong.data.stream import class_emphasis
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.methods.shared.batch import in_grains
from tf_lifelong.model.catalog import Catalog

_MAX_UNLABELLED_SHARE = 0.625
_LONG_TASK_STEPS = 1000
_REPLAY_SHARE, _LONG_TASK_REPLAY_SHARE = 0.5, 0.375
"""In a long task each old class comes up often anyway."""
_FROM_SCRATCH = 2
"""The factor on the first task's fewest steps. It starts from random weights, and replay can keep
it only as well as it was learned."""


@dataclass(frozen=True)
class Budget:
    """How many rows of the global batch each kind of image gets, and how many steps there are.

    The rows do not depend on the number of old tasks. So a step's time does not grow with it, and
    neither do the buffers that oneDNN keeps for every shape that it meets.
    """

    labelled: int
    unlabelled: int
    replay: int
    steps: int
    old_share: float
    """The weight of the earlier tasks in the losses."""


def pair_emphasis(catalog: Catalog) -> np.ndarray:
    """Return the weight of each pair. A task without labels weighs as much as the average task."""
    emphasis = np.ones(len(catalog.pairs))
    for task_id in range(len(catalog.tasks)):
        pairs = catalog.pair_tasks == task_id
        emphasis[pairs] = class_emphasis(catalog.pair_images[pairs])
    labelled = catalog.pair_classes != UNLABELLED
    if labelled.any():
        emphasis[~labelled] = emphasis[labelled].sum() / len(set(catalog.pair_tasks[labelled]))
    earlier = catalog.pair_tasks < len(catalog.tasks) - 1
    # What the generator does not draw cannot be replayed.
    return np.where(earlier & ~catalog.pair_drawn, 0, emphasis)


def plan_budget(config: Config, catalog: Catalog, labels: np.ndarray) -> Budget:
    """Return the budget of the catalog's last task, whose training images have `labels`."""
    training, replay, old_share = config.training, 0, 0.0
    old = catalog.pair_tasks < len(catalog.tasks) - 1

    def steps_with(replay: int) -> int:
        steps = math.ceil(training.epochs * len(labels) / (training.batch - replay))
        fewest = training.min_steps * (1 if old.any() else _FROM_SCRATCH)
        return min(max(steps, fewest), training.max_steps)

    def rows(share: float) -> int:
        return min(in_grains(share * training.batch), training.batch - 2 * GRAIN)

    if config.replay.enabled and (old & catalog.pair_drawn).any():
        old_share = float(np.average(old, weights=pair_emphasis(catalog)))
        is_long = steps_with(rows(_REPLAY_SHARE)) > _LONG_TASK_STEPS
        usual = _LONG_TASK_REPLAY_SHARE if is_long else _REPLAY_SHARE
        replay = rows(config.replay.share or usual)

    real = training.batch - replay
    unlabelled_share = float(np.mean(labels == UNLABELLED))
    unlabelled = int(unlabelled_share * real)
    if 0 < unlabelled_share < 1:
        unlabelled = in_grains(min(unlabelled_share, _MAX_UNLABELLED_SHARE) * real)
    return Budget(real - unlabelled, unlabelled, replay, steps_with(replay), old_share)
