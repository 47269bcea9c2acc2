"""Elastic weight consolidation (Kirkpatrick et al.), in its online form."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import Batch, Examples
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.stages import Stage, Terms
from tf_lifelong.methods.vae_replay import Vae
from tf_lifelong.model.inference import to_unit_range
from tf_lifelong.model.parts import CLASSIFIER


class Ewc(Vae):
    """Holds each weight near its old value, as firmly as the old tasks depended on it."""

    def stages(self) -> Sequence[Stage]:
        return [Stage("learning", self.context.budget.steps, [self.dream()], self.consolidate)]

    def dream_loss(self, batch: Batch, noise: Noise) -> Terms:
        previous, variables = self.context.previous, self.context.networks.variables
        penalty = sum(
            losses.elastic(variables[name][: len(fisher)], previous.weights[name], fisher)
            for name, fisher in previous.memory.items()
        )
        elastic = tf.convert_to_tensor(self.context.config.ewc.weight * penalty)
        return super().dream_loss(batch, noise) | {"elastic": elastic}

    def consolidate(self) -> None:
        """Fit the prior, and add this task's empirical Fisher information to the running sum."""
        context = self.context
        context.fit_prior()
        rng = np.random.default_rng([context.config.seed, context.task_id])
        sample = context.train.sample(context.config.ewc.samples, rng)
        variables = {name: v for group in self.groups for name, v in group.variables.items()}

        @tf.function(autograph=False)
        def squared_gradients(image: tf.Tensor, slot: tf.Tensor) -> dict[str, tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = self._negative_log_likelihood(to_unit_range(image), slot)
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
            return tf.nest.map_structure(tf.square, gradients)

        slots = context.catalog.first_slots(sample.labels)
        fisher = {name: np.zeros(v.shape, np.float32) for name, v in variables.items()}
        for row in range(len(sample)):
            one = slice(row, row + 1)
            for name, square in squared_gradients(sample.images(one), slots[one]).items():
                fisher[name] += square.numpy() / len(sample)
        for name, earlier in context.previous.memory.items():
            fisher[name][: len(earlier)] += earlier
        context.memory = fisher

    def _negative_log_likelihood(self, images: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        networks = self.context.networks
        c, a = networks.one_hot(slot, tf.constant([self.context.task_id]))
        z, _ = networks.encoder(images)
        loss = losses.reconstruction(images, networks.generator(z, c, a))
        loss *= self.context.drawable(Examples(images, c, a))
        if networks.catalog.classes and CLASSIFIER in networks:
            loss += losses.cross_entropy(c, networks.classifier(images).class_logits)
        return loss


METHOD = Ewc
