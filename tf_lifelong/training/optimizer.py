"""Adam on TensorFlow's fused kernel, which Keras 3 replaces with a dozen ops for each weight."""

import math

import tensorflow as tf

from tf_lifelong.config.settings import Training
from tf_lifelong.methods.base import Weights
from tf_lifelong.model.ensemble import Variables

_SECOND_MOMENTUM = 0.99
_EPSILON = 1e-7
_WARMUP_SHARE = 0.03


def learning_rate(settings: Training, progress: tf.Tensor) -> tf.Tensor:
    """Return the rate at some progress through a stage."""
    if not settings.decay:
        return tf.constant(settings.learning_rate)
    warmup = tf.minimum(1.0, 0.1 + progress / _WARMUP_SHARE)
    return settings.learning_rate * warmup * (1 + tf.cos(math.pi * progress)) / 2


class Adam:
    """The state of one group of weights. Create it in the strategy's scope."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.state: Variables = {"updates": tf.Variable(0.0, trainable=False)}
        for name, variable in weights.variables.items():
            for moment in ("mean", "square"):
                zeros = tf.zeros(variable.shape)
                self.state[f"{moment}/{name}"] = tf.Variable(zeros, trainable=False)

    def apply(self, gradients: dict[str, tf.Tensor], rate: tf.Tensor) -> None:
        """Move this replica's copy of the weights, by gradients that every replica agrees on."""
        counter, momentum = self.state["updates"].handle, self.weights.momentum
        tf.raw_ops.AssignAddVariableOp(resource=counter, value=1.0)
        updates = tf.raw_ops.ReadVariableOp(resource=counter, dtype=tf.float32)
        shared = {
            "lr": rate,
            "beta1": tf.constant(momentum),
            "beta2": tf.constant(_SECOND_MOMENTUM),
            "beta1_power": momentum**updates,
            "beta2_power": _SECOND_MOMENTUM**updates,
            "epsilon": tf.constant(_EPSILON),
        }
        for name, variable in self.weights.variables.items():
            if name in gradients:
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=self.state[f"mean/{name}"].handle,
                    v=self.state[f"square/{name}"].handle,
                    grad=gradients[name],
                    **shared,
                )
