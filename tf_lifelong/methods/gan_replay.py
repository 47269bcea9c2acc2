"""Replay from a GAN (DGR, LGAN); with the anchor on, MeRGAN's replay alignment."""

from collections.abc import Sequence

import tensorflow as tf

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import Batch
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.stages import Method, ParameterGroup, Stage, Terms, Update
from tf_lifelong.methods.shared.supervision import classifier_weights, has_choices, supervise
from tf_lifelong.methods.shared.wake import Wake
from tf_lifelong.model.networks import variables_of


class GanReplay(Method):
    """The wake phase and a classifier. There is no encoder."""

    def stages(self) -> Sequence[Stage]:
        context = self.context
        generator = ParameterGroup("generator", variables_of([context.networks.generator]))
        updates = AlignedWake(context).updates(generator)
        if has_choices(context):
            updates.append(Update("classify", self.classifier_loss, [classifier_weights(context)]))
        return [Stage("learning", context.budget.steps, updates, context.fit_prior)]

    def classifier_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Eq. 6 and 7 on real and replayed images."""
        return supervise(self.context, batch, None, noise)


class AlignedWake(Wake):
    """Also holds the generator to its previous output at the same z, if the anchor is on."""

    def generator_loss(self, batch: Batch, noise: Noise) -> Terms:
        terms, anchor = super().generator_loss(batch, noise), self.context.config.replay.anchor
        if batch.replay is not None and anchor:
            logits = self.networks.generator(batch.replay_z, batch.replay.c, batch.replay.a)
            loss = losses.reconstruction(batch.replay.images, logits)
            terms["alignment"] = anchor * tf.reduce_mean(loss)
        return terms


METHOD = GanReplay
