"""Triplet latent partitioning: learn the task, then pull the classes apart in the decoder."""

from collections.abc import Sequence

import tensorflow as tf

from tf_lifelong.methods.shared.batch import Batch
from tf_lifelong.methods.shared.dream import autoencode
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.photo_wake import critic_weights, judge
from tf_lifelong.methods.shared.separation import common_layer, separate
from tf_lifelong.methods.shared.stages import ParameterGroup, Stage, Terms, Update
from tf_lifelong.methods.vae_replay import Vae
from tf_lifelong.model.networks import variables_of

_WARMUP_RATE = 0.1


class TripletPartitioning(Vae):
    """The learning phase (eq. 2), then the partitioning phase (eq. 3)."""

    def stages(self) -> Sequence[Stage]:
        context = self.context
        partition_steps = max(
            1, round(context.config.triplet.partition_share * context.budget.steps)
        )
        learning_steps = max(1, context.budget.steps - partition_steps)
        front, back = context.networks.generator.cut(common_layer(context))
        momentum = self.generator.momentum
        decoder = [
            ParameterGroup("front", variables_of(front), momentum, rate=self.front_rate),
            ParameterGroup("back", variables_of(back), momentum),
            *critic_weights(context),
        ]
        # The encoder is frozen from here on, so the prior fitted to its codes stays valid.
        partition = Update("partition", self.partition_loss, decoder)
        return [
            *self.learning(learning_steps, [self.dream()]),
            Stage("partitioning", partition_steps, [partition]),
        ]

    def front_rate(self, progress: tf.Tensor) -> tf.Tensor:
        """The front layers learn at a tenth of the rate during the warm-up."""
        return tf.where(progress < self.context.config.triplet.warmup_share, _WARMUP_RATE, 1.0)

    def partition_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Reconstruct the task and the previous decoder's output, and separate the classes."""
        dream = autoencode(self.context, batch, noise)
        terms = {"reconstruction": dream.terms["reconstruction"]}
        return (
            terms | judge(self.context, batch, dream.redrawn, noise) | separate(self.context, noise)
        )


METHOD = TripletPartitioning
