"""Triplet latent partitioning: learn the task, then pull the classes apart in the decoder."""

from collections.abc import Sequence

import tensorflow as tf

from tf_lifelong.methods.base import Stage, Terms, Update, Weights
from tf_lifelong.methods.batch import Batch
from tf_lifelong.methods.dream import autoencode
from tf_lifelong.methods.triplets import common_layer, separate
from tf_lifelong.methods.vae import Vae
from tf_lifelong.model.ensemble import variables_of
from tf_lifelong.noise import Noise

_WARMUP_RATE = 0.1


class TripletPartitioning(Vae):
    """The learning phase (eq. 2), then the partitioning phase (eq. 3)."""

    def stages(self) -> Sequence[Stage]:
        lesson = self.lesson
        partition_steps = max(1, round(lesson.config.triplet.partition_share * lesson.budget.steps))
        learning_steps = max(1, lesson.budget.steps - partition_steps)
        front, back = lesson.networks.generator.cut(common_layer(lesson))
        decoder = [
            Weights("front", variables_of(front), rate=self.front_rate),
            Weights("back", variables_of(back)),
        ]
        # The encoder is frozen from here on, so the prior fitted to its codes stays valid.
        partition = Update("partition", self.partition_loss, decoder)
        return [
            Stage("learning", learning_steps, [self.dream()], lesson.fit_prior),
            Stage("partitioning", partition_steps, [partition]),
        ]

    def front_rate(self, progress: tf.Tensor) -> tf.Tensor:
        """The front layers learn at a tenth of the rate during the warm-up."""
        return tf.where(progress < self.lesson.config.triplet.warmup_share, _WARMUP_RATE, 1.0)

    def partition_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Reconstruct the task and the previous decoder's output, and separate the classes."""
        reconstruction = autoencode(self.lesson, batch, noise).terms["reconstruction"]
        return {"reconstruction": reconstruction} | separate(self.lesson, noise)
