import numpy as np
import pytest
import tensorflow as tf

from tf_lifelong import config
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.networks import Networks

ONE_TASK = Catalog(("a",), ("x", "y"), (Pair(0, 0, 9), Pair(0, 1, 9)))
TWO_TASKS = Catalog(("a", "b"), ("x", "y", "z"), (*ONE_TASK.pairs, Pair(1, 2, 9)))


@pytest.mark.parametrize(
    ("preset", "shape"),
    [
        ("fast", (16, 16, 1)),
        ("standard", (17, 45, 3)),
        ("best", (99, 16, 1)),
        ("best", (128, 128, 3)),
    ],
)
def test_any_shape_goes_through_and_comes_out_as_float32(preset, shape):
    plan = config.resolve({"preset": preset}).model
    networks = Networks(plan, shape, ONE_TASK, "mixed_bfloat16")
    images = tf.zeros((2, *shape))
    z, _ = networks.encoder(images)
    c, a = networks.one_hot(tf.constant([1, -1]), tf.constant([0, 0]))
    outputs = networks.generator(z, c, a), networks.critic(images, c, a)
    assert [(x.shape, x.dtype) for x in outputs] == [(images.shape, "float32"), ((2,), "float32")]
    np.testing.assert_array_equal(c, [[0, 1], [0, 0]])
    assert len(networks.variables) == sum(
        len(network.weights)
        for network in (networks.encoder, networks.classifier, networks.generator, networks.critic)
    )


def test_growing_keeps_what_the_old_classes_and_tasks_produce():
    plan, shape = config.resolve({"preset": "fast"}).model, (16, 16, 1)
    old = Networks(plan, shape, ONE_TASK).inherit({}, seed=0)
    rng = np.random.default_rng(0)
    old.assign({name: rng.normal(0, 0.1, a.shape) for name, a in old.arrays().items()})
    new = Networks(plan, shape, TWO_TASKS).inherit(old.arrays(), seed=0)
    z, ids = tf.ones((1, plan.latent)), (tf.constant([1]), tf.constant([0]))
    before, after = (networks.generator(z, *networks.one_hot(*ids)) for networks in (old, new))
    np.testing.assert_allclose(after, before, atol=1e-6)
    logits = new.classifier(before).class_logits
    assert logits.shape == (1, 3)
    np.testing.assert_allclose(logits[:, :2], old.classifier(before).class_logits, atol=1e-6)
