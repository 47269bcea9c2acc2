"""The wake phase: a Wasserstein GAN with gradient penalty (eq. 3, 15 and 19)."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import Batch, Examples, count, join, leading
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.stages import ParameterGroup, Terms, Update
from tf_lifelong.model.networks import variables_of

ADVERSARIAL_MOMENTUM = 0.5


class Wake:
    """The critic's update, then the generator's."""

    def __init__(self, context: TaskContext) -> None:
        self.context, self.networks, self.settings = context, context.networks, context.config.wake

    def updates(self, generator: ParameterGroup) -> list[Update]:
        """Return both updates, given the generator's weights as the dream phase moves them."""
        variables = variables_of([self.networks.critic])
        critic = ParameterGroup("critic", variables, ADVERSARIAL_MOMENTUM, discriminative=True)
        if not self.settings.shared_optimizer:
            generator = ParameterGroup("adversary", generator.variables, ADVERSARIAL_MOMENTUM)
        return [
            Update("critic", self.critic_loss, [critic], self.settings.every),
            Update("wake", self.generator_loss, [generator], self.settings.every),
        ]

    def critic_loss(self, batch: Batch, noise: Noise) -> Terms:
        """E D(fake) − E D(data) + λ E (‖∇D(x̂)‖ − 1)²."""
        data, fakes = self._data_and_fakes(batch, noise)
        fakes = tf.stop_gradient(fakes)
        data_scores, fake_scores = tf.split(
            self.networks.critic(*join(data, data._replace(images=fakes))), 2
        )
        penalty = losses.gradient_penalty(
            lambda images: self.networks.critic(images, data.c, data.a),
            data.images,
            fakes,
            noise.uniform(count(data)),
        )
        distance, drawable = (
            losses.wasserstein_critic(data_scores, fake_scores),
            self.context.drawable(data),
        )
        return {
            "wasserstein": tf.reduce_mean(drawable * distance),
            "penalty": self.settings.penalty * tf.reduce_mean(drawable * penalty),
        }

    def generator_loss(self, batch: Batch, noise: Noise) -> Terms:
        """−E D(fake)."""
        data, fakes = self._data_and_fakes(batch, noise)
        loss = losses.wasserstein_generator(self.networks.critic(fakes, data.c, data.a))
        return {
            "adversarial": self.settings.weight * tf.reduce_mean(self.context.drawable(data) * loss)
        }

    def _data_and_fakes(self, batch: Batch, noise: Noise) -> tuple[Examples, tf.Tensor]:
        """Return some examples, and a generated image of the same class and task for each."""
        data = leading(batch.real, self.settings.share)
        # Anchored images already match their replay, and the critic could only pull them away.
        if batch.replay is not None and not self.context.config.replay.anchor:
            data = join(data, leading(batch.replay, self.settings.share))
        if self.settings.fakes == "prior":
            z = noise.normal(count(data), self.networks.plan.latent)
        else:
            z = noise.sample(tfd.Normal(*self.networks.encoder(data.images)))
        return data, tf.sigmoid(self.networks.generator(z, data.c, data.a))
