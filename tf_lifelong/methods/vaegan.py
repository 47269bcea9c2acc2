"""Lifelong VAEGAN (Ye and Bors, 2020): the dream and wake phases alternate, batch by batch."""

from collections.abc import Sequence

from tf_lifelong.methods.base import Stage, Terms
from tf_lifelong.methods.batch import Batch
from tf_lifelong.methods.triplets import separate
from tf_lifelong.methods.vae import Vae
from tf_lifelong.methods.wake import Wake
from tf_lifelong.noise import Noise


class LifelongVaegan(Vae):
    """A VAE with replay whose generator also answers to a critic."""

    def stages(self) -> Sequence[Stage]:
        updates = [self.dream()]
        if self.lesson.config.wake.weight:
            updates += Wake(self.lesson).updates(self.generator)
        return [Stage("learning", self.lesson.budget.steps, updates, self.lesson.fit_prior)]

    def dream_loss(self, batch: Batch, noise: Noise) -> Terms:
        return super().dream_loss(batch, noise) | separate(self.lesson, noise)
