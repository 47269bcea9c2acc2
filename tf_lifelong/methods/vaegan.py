"""Lifelong VAEGAN (Ye and Bors, 2020): the dream and wake phases alternate, batch by batch."""

from collections.abc import Sequence

from tf_lifelong.methods.shared.batch import Batch
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.separation import separate
from tf_lifelong.methods.shared.stages import Stage, Terms
from tf_lifelong.methods.shared.wake import Wake
from tf_lifelong.methods.vae_replay import Vae


class LifelongVaegan(Vae):
    """A VAE with replay whose generator also answers to a critic."""

    def stages(self) -> Sequence[Stage]:
        config, updates = self.context.config, [self.dream()]
        if config.wake.weight and not config.model.modulated:
            updates += Wake(self.context).updates(self.generator)
        return self.learning(self.context.budget.steps, updates)

    def dream_loss(self, batch: Batch, noise: Noise) -> Terms:
        return super().dream_loss(batch, noise) | separate(self.context, noise)


METHOD = LifelongVaegan
