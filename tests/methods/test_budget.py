import numpy as np
import pytest

from tf_lifelong import config
from tf_lifelong.methods.shared.budget import plan_budget
from tf_lifelong.model.catalog import Catalog, Pair


@pytest.mark.parametrize(
    ("preset", "images", "replay", "steps"),
    [("standard", 800, 64, 300), ("standard", 60_000, 48, 6750), ("fast", 60_000, 64, 1000)],
)
def test_only_a_long_task_gives_up_some_replay(preset, images, replay, steps):
    catalog = Catalog(("old", "new"), ("a", "b"), (Pair(0, 0, 100), Pair(1, 1, images)))
    budget = plan_budget(config.resolve({"preset": preset}), catalog, np.ones(images, int))
    assert (budget.replay, budget.labelled, budget.steps) == (replay, 128 - replay, steps)


@pytest.mark.parametrize("images", [800, 60_000])
def test_a_chosen_share_holds_in_a_task_of_any_length(images):
    catalog = Catalog(("old", "new"), ("a", "b"), (Pair(0, 0, 100), Pair(1, 1, images)))
    budget = plan_budget(config.resolve({"replay.share": 0.75}), catalog, np.ones(images, int))
    assert (budget.replay, budget.labelled) == (96, 32)
