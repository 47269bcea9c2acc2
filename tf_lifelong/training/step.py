"""One training step of a stage, traced once and run on every replica."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tf_lifelong.methods.shared.batch import Batch
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.distillation import Distillation
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.methods.shared.stages import Stage, Terms, Update
from tf_lifelong.model.networks import Variables
from tf_lifelong.training.optimizer import Optimizer, learning_rate


class Step:
    """Makes a batch, and runs on it each update that is due."""

    def __init__(
        self, strategy: tf.distribute.Strategy, context: TaskContext | Distillation, stage: Stage
    ) -> None:
        self._strategy, self._context, self._stage = strategy, context, stage
        groups = {weights.name: weights for update in stage.updates for weights in update.weights}
        settings, dtype = context.config.training, context.networks.generator.compute_dtype
        with strategy.scope():
            self._optimizers = {
                name: Optimizer(weights, settings, dtype) for name, weights in groups.items()
            }
        self._prepare = self._distributed(self._batch)
        self._updates = [self._distributed(partial(self._descend, u)) for u in stage.updates]

    @property
    def state(self) -> Variables:
        """The optimisers' variables, by name."""
        return {
            f"{group}/{name}": variable
            for group, optimizer in self._optimizers.items()
            for name, variable in optimizer.state.items()
        }

    def __call__(self, index: int, images: Any, class_ids: Any) -> dict[str, float]:
        """Take the stage's step `index` on a global batch, and return the terms of its losses."""
        step = tf.constant(index)
        terms: Terms = {}
        batch = self._prepare(step, images, class_ids)
        for update, descend in zip(self._stage.updates, self._updates, strict=True):
            if index % update.every == 0:
                terms |= self._strategy.experimental_local_results(descend(step, batch))[0]
        return {name: float(value) for name, value in terms.items()}

    def _distributed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def on_replicas(*args: Any) -> Any:
            return self._strategy.run(tf.autograph.experimental.do_not_convert(function), args)

        return tf.function(on_replicas, autograph=False)

    def _noise(self, purpose: str, step: tf.Tensor) -> Noise:
        context = self._context
        return Noise(f"{context.config.seed}/{context.task_id}/{self._stage.name}/{purpose}", step)

    def _batch(self, step: tf.Tensor, images: Any, class_ids: Any) -> Batch:
        progress = tf.cast(step, tf.float32) / self._stage.steps
        return self._context.batch(images, class_ids, progress, self._noise("batch", step))

    def _descend(self, update: Update, step: tf.Tensor, batch: Batch) -> Terms:
        owned = {weights.own_term for weights in update.weights}
        with tf.GradientTape(persistent=len(owned) > 1) as tape:
            terms = update.loss(batch, self._noise(update.name, step))
            common = tf.add_n([term for name, term in terms.items() if name not in owned])
        gradients: dict[str, tf.Tensor] = {}
        for own in dict.fromkeys(weights.own_term for weights in update.weights):
            groups = (weights for weights in update.weights if weights.own_term == own)
            variables = {k: v for weights in groups for k, v in weights.variables.items()}
            found = tape.gradient(terms[own] if own else common, variables)
            gradients |= {k: g for k, g in found.items() if g is not None}
        if replica_count() > 1:
            replicas = tf.distribute.get_replica_context()
            gradients, terms = replicas.all_reduce(tf.distribute.ReduceOp.MEAN, (gradients, terms))
        rate = learning_rate(self._context.config.training, batch.progress)
        for weights in update.weights:
            self._optimizers[weights.name].apply(gradients, rate * weights.rate(batch.progress))
        return terms
