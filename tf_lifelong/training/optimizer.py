"""Muon for the kernels, and Adam for the other weights.

Both run on TensorFlow's fused update ops, which Keras 3 replaces with a dozen for each weight.
"""

import math

import numpy as np
import tensorflow as tf

from tf_lifelong.config.settings import Training
from tf_lifelong.methods.shared.stages import ParameterGroup
from tf_lifelong.model.networks import Variables

_SECOND_MOMENTUM = 0.99
_EPSILON = 1e-7
_WARMUP_SHARE = 0.03

_QUINTIC = (3.4445, -4.7750, 2.0315)
"""Jordan et al.'s odd polynomial, which is steep at 0 and keeps larger values near 1."""
_ITERATIONS = 4
_KERNEL_STEP = 0.5
"""The root mean square of a kernel's step, in learning rates."""
_NARROWEST_KERNEL = 8
_DISCRIMINATIVE_COLUMNS = 64
"""A classifier or a critic learns as well when its kernels are reshaped to this width before they
are orthogonalised, which is several times cheaper."""


def learning_rate(settings: Training, progress: tf.Tensor) -> tf.Tensor:
    """Return the rate at some progress through a stage."""
    if not settings.decay:
        return tf.constant(settings.learning_rate)
    warmup = tf.minimum(1.0, 0.1 + progress / _WARMUP_SHARE)
    return settings.learning_rate * warmup * (1 - progress)


@tf.function(autograph=False)  # Kernels keep their shapes, so every task reuses these traces.
def orthogonalise(matrix: tf.Tensor, dtype: str) -> tf.Tensor:
    """Bring the singular values near 1 and keep the singular vectors (Newton–Schulz iteration).

    Each round multiplies by a polynomial in the Gram matrix. Those factors are small, so float32
    gathers them all before it multiplies the kernel. bfloat16 cannot: its rounding makes some
    eigenvalues of the Gram matrix negative, and further rounds would amplify them.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = tf.cast(matrix * tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + _EPSILON**2), dtype)
    gathered = _ITERATIONS if dtype == "float32" else 1
    for _ in range(_ITERATIONS // gathered):
        factor = _gather_rounds(tf.matmul(x, x, transpose_a=tall, transpose_b=not tall), gathered)
        x = x @ factor if tall else factor @ x
    return tf.cast(x, tf.float32)


def _gather_rounds(gram: tf.Tensor, rounds: int) -> tf.Tensor:
    linear, cubic, quintic = _QUINTIC
    diagonal = linear * tf.eye(gram.shape[0], dtype=gram.dtype)
    factor = diagonal + cubic * gram + quintic * (gram @ gram)
    return factor if rounds == 1 else factor @ _gather_rounds(factor @ gram @ factor, rounds - 1)


class Optimizer:
    """The state of one group of weights. Create it in the strategy's scope."""

    def __init__(self, weights: ParameterGroup, settings: Training, dtype: str) -> None:
        self._weights, self._dtype = weights, dtype
        self._orthogonal = {
            name
            for name, variable in weights.variables.items()
            if settings.optimizer == "muon" and _is_wide_kernel(name, variable.shape)
        }
        self.state: Variables = {"updates": tf.Variable(0.0, trainable=False)}
        for name, variable in weights.variables.items():
            for moment in ("mean",) if name in self._orthogonal else ("mean", "square"):
                zeros = tf.zeros(variable.shape)
                self.state[f"{moment}/{name}"] = tf.Variable(zeros, trainable=False)

    def apply(self, gradients: dict[str, tf.Tensor], rate: tf.Tensor) -> None:
        """Move this replica's copy of the weights, by gradients that every replica agrees on."""
        counter, momentum = self.state["updates"].handle, self._weights.momentum
        tf.raw_ops.AssignAddVariableOp(resource=counter, value=1.0)
        updates = tf.raw_ops.ReadVariableOp(resource=counter, dtype=tf.float32)
        adam = {
            "lr": rate,
            "beta1": tf.constant(momentum),
            "beta2": tf.constant(_SECOND_MOMENTUM),
            "beta1_power": momentum**updates,
            "beta2_power": _SECOND_MOMENTUM**updates,
            "epsilon": tf.constant(_EPSILON),
        }
        for name, variable in self._weights.variables.items():
            if name not in gradients:
                continue
            weight, mean = variable.handle, self.state[f"mean/{name}"].handle
            if self._weights.decay and name.endswith("kernel"):
                self._decay(weight, self._weights.origin.get(name, 0.0), rate)
            if name in self._orthogonal:
                self._muon(weight, mean, gradients[name], rate)
            else:
                square = self.state[f"square/{name}"].handle
                tf.raw_ops.ResourceApplyAdam(
                    var=weight, m=mean, v=square, grad=gradients[name], **adam
                )

    def _decay(self, weight: tf.Tensor, origin: np.ndarray | float, rate: tf.Tensor) -> None:
        """Pull a kernel toward `origin`. Toward zero, it would lose what replay never exercises."""
        drift = tf.raw_ops.ReadVariableOp(resource=weight, dtype=tf.float32) - origin
        tf.raw_ops.ResourceApplyGradientDescent(
            var=weight, alpha=rate * self._weights.decay, delta=drift
        )

    def _muon(
        self, weight: tf.Tensor, mean: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor
    ) -> None:
        """Step equally far along every direction of the momentum, so that detail is learned as
        early as outline."""
        momentum = self._weights.momentum
        velocity = momentum * tf.raw_ops.ReadVariableOp(resource=mean, dtype=tf.float32) + gradient
        tf.raw_ops.AssignVariableOp(resource=mean, value=velocity)
        ahead = tf.reshape(gradient + momentum * velocity, (-1, gradient.shape[-1]))  # Nesterov
        rows, columns = ahead.shape
        if (
            self._weights.discriminative
            and rows > columns
            and not columns % _DISCRIMINATIVE_COLUMNS
        ):
            ahead = tf.reshape(ahead, (-1, _DISCRIMINATIVE_COLUMNS))
        tf.raw_ops.ResourceApplyGradientDescent(
            var=weight,
            alpha=rate * (_KERNEL_STEP * math.sqrt(max(ahead.shape))),
            delta=tf.reshape(orthogonalise(ahead, self._dtype), gradient.shape),
        )


def _is_wide_kernel(name: str, shape: tf.TensorShape) -> bool:
    return name.endswith("kernel") and min(math.prod(shape[:-1]), shape[-1]) >= _NARROWEST_KERNEL
