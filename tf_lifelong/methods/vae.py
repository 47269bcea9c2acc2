"""A VAE and a classifier, trained together: the dream phase alone.

It is `finetune` without replay, `vae-replay` with it, and the start of the other methods.
"""

from collections.abc import Sequence

from tf_lifelong.methods.base import Method, Stage, Terms, Update, Weights
from tf_lifelong.methods.batch import Batch
from tf_lifelong.methods.dream import autoencode
from tf_lifelong.methods.lesson import Lesson
from tf_lifelong.methods.supervision import classifier_weights, supervise
from tf_lifelong.model.ensemble import variables_of
from tf_lifelong.noise import Noise


class Vae(Method):
    """Maximises the evidence lower bound, with supervision of the class and the task."""

    def __init__(self, lesson: Lesson) -> None:
        super().__init__(lesson)
        networks = lesson.networks
        self.generator = Weights("generator", variables_of([networks.generator]))
        self.encoder = Weights("encoder", variables_of([networks.encoder]))
        self.classifier = classifier_weights(lesson)

    def stages(self) -> Sequence[Stage]:
        return [Stage("learning", self.lesson.budget.steps, [self.dream()], self.lesson.fit_prior)]

    def dream(self) -> Update:
        """Return the update of the generator and the inference networks."""
        return Update("dream", self.dream_loss, [self.generator, self.encoder, self.classifier])

    def dream_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Eq. 16 with eq. 6 and 7; eq. 18 when some labels are missing; eq. 20 when all are."""
        dreamt = autoencode(self.lesson, batch, noise)
        return dreamt.terms | supervise(self.lesson, batch, dreamt, noise)
