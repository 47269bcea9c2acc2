"""Replay from a GAN (DGR, LGAN); with the anchor on, MeRGAN's replay alignment."""

from collections.abc import Sequence

import tensorflow as tf

from tf_lifelong import losses
from tf_lifelong.methods.base import Method, Stage, Terms, Update, Weights
from tf_lifelong.methods.batch import Batch
from tf_lifelong.methods.supervision import classifier_weights, has_choices, supervise
from tf_lifelong.methods.wake import Wake
from tf_lifelong.model.ensemble import variables_of
from tf_lifelong.noise import Noise


class GanReplay(Method):
    """The wake phase and a classifier. The encoder is never trained."""

    def stages(self) -> Sequence[Stage]:
        lesson = self.lesson
        generator = Weights("generator", variables_of([lesson.networks.generator]))
        updates = AlignedWake(lesson).updates(generator)
        if has_choices(lesson):
            updates.append(Update("classify", self.classifier_loss, [classifier_weights(lesson)]))
        return [Stage("learning", lesson.budget.steps, updates, lesson.fit_prior)]

    def classifier_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Eq. 6 and 7 on real and replayed images."""
        return supervise(self.lesson, batch, None, noise)


class AlignedWake(Wake):
    """Also holds the generator to its previous output at the same z, if the anchor is on."""

    def generator_loss(self, batch: Batch, noise: Noise) -> Terms:
        terms, anchor = super().generator_loss(batch, noise), self.lesson.config.replay.anchor
        if batch.replay is not None and anchor:
            logits = self.networks.generator(batch.replay_z, batch.replay.c, batch.replay.a)
            loss = losses.reconstruction(batch.replay.images, logits)
            terms["alignment"] = anchor * tf.reduce_mean(loss)
        return terms
