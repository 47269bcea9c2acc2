"""What each update of each method changes."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import TINY, sample
from tf_lifelong import config
from tf_lifelong.data.readers import open_source
from tf_lifelong.data.scenarios import keep_labels
from tf_lifelong.data.stream import stream
from tf_lifelong.methods import network_stages
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.training.step import Step


def third_context(model, labels=None, **settings):
    task = open_source(sample("mnist", [7, 8])).load(model.preprocessing)
    task = task if labels is None else keep_labels(task, labels, seed=0)
    resolved = config.resolve(TINY, {"model.class_input": True}, settings)
    context = TaskContext(resolved, model, task, "float32")
    return context, network_stages(context)


def take_step(context, stage, index=0):
    """Return the terms of one step, and how far each weight moved in it."""
    before, budget = context.networks.arrays(), context.budget
    batch = next(iter(stream(context.train, budget.labelled, budget.unlabelled, [0])))
    terms = Step(tf.distribute.get_strategy(), context, stage)(index, *batch)
    return terms, {k: np.abs(v - before[k]).max() for k, v in context.networks.arrays().items()}


def networks_in(moves):
    return {name.split("/")[0] for name, distance in moves.items() if distance}


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (
            "vaegan",
            {
                "dream": {"encoder", "classifier", "generator"},
                "critic": {"critic"},
                "wake": {"generator"},
            },
        ),
        ("gan-replay", {"critic": {"critic"}, "wake": {"generator"}, "classify": {"classifier"}}),
    ],
)
def test_each_phase_changes_only_its_own_networks(tiny_model, method, expected):
    context, (stage,) = third_context(tiny_model, method=method)
    changed = {
        update.name: networks_in(take_step(context, replace(stage, updates=[update]))[1])
        for update in stage.updates
    }
    assert changed == expected
    for name, array in context.teacher.arrays().items():
        np.testing.assert_array_equal(array, tiny_model.weights[name])


def test_a_wake_phase_of_no_weight_is_not_run(tiny_model):
    context, (stage,) = third_context(tiny_model, **{"wake.weight": 0})
    assert networks_in(take_step(context, stage)[1]) == {"encoder", "classifier", "generator"}


@pytest.mark.parametrize(("index", "ratio"), [(0, 0.1), (5, 1)])
def test_partitioning_freezes_the_encoder_and_warms_the_front_up(tiny_model, index, ratio):
    settings = {"training": {"decay": False, "learning_rate": 0.01, "optimizer": "adam"}}
    context, (learning, partitioning) = third_context(tiny_model, method="triplet", **settings)
    learning.finish()
    terms, moves = take_step(context, replace(partitioning, steps=10), index)
    assert set(terms) == {"reconstruction", "triplet"}
    assert networks_in(moves) == {"generator"}
    # Adam's first step moves a weight by exactly the rate.
    assert moves["generator/entry/kernel"] == pytest.approx(0.01 * ratio, rel=0.01)
    assert moves["generator/spread/kernel"] == pytest.approx(0.01, rel=0.01)


def test_the_capacity_rises_through_a_task(tiny_model):
    settings = {"replay.enabled": False, "dream.disentangle": True, "dream.capacity": [100, 200]}
    gaps = []
    for index in (0, 5):
        context, (stage,) = third_context(tiny_model, labels=0, method="finetune", **settings)
        gaps.append(take_step(context, replace(stage, steps=10), index)[0]["kl"])
    assert gaps[1] - gaps[0] == pytest.approx(4 * 50, rel=1e-3)


@pytest.mark.parametrize(
    ("labels", "rows"), [(None, (64, 0, 64)), (4, (24, 40, 64)), (0, (0, 64, 64))]
)
def test_replay_takes_a_fixed_share_of_the_batch(tiny_model, labels, rows):
    budget = third_context(tiny_model, labels, **{"training.batch": 128})[0].budget
    assert (budget.labelled, budget.unlabelled, budget.replay) == rows


def test_the_old_tasks_weigh_as_much_as_their_share_of_the_classes(tiny_model):
    assert third_context(tiny_model)[0].budget.old_share == pytest.approx(5 / 7)
