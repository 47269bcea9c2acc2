"""A VAE and a classifier, trained together: the dream phase alone.

It is `finetune` without replay, `vae-replay` with it, and the start of the other methods.
"""

from collections.abc import Sequence

from tf_lifelong.methods.shared.batch import Batch
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.dream import autoencode
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.photo_wake import critic_weights, judge
from tf_lifelong.methods.shared.stages import Method, ParameterGroup, Stage, Terms, Update
from tf_lifelong.methods.shared.supervision import classifier_weights, supervise
from tf_lifelong.methods.shared.wake import ADVERSARIAL_MOMENTUM
from tf_lifelong.model.networks import variables_of
from tf_lifelong.model.parts import CLASSIFIER


class Vae(Method):
    """Maximises the evidence lower bound, with supervision of the class and the task."""

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        networks = context.networks
        momentum = ADVERSARIAL_MOMENTUM if critic_weights(context) else ParameterGroup.momentum
        self.generator = ParameterGroup("generator", variables_of([networks.generator]), momentum)
        self.encoder = ParameterGroup("encoder", variables_of([networks.encoder]))
        self.groups = [self.generator, self.encoder]
        if CLASSIFIER in networks:
            self.groups.append(classifier_weights(context))

    def stages(self) -> Sequence[Stage]:
        return self.learning(self.context.budget.steps, [self.dream()])

    def learning(self, steps: int, updates: Sequence[Update]) -> list[Stage]:
        """Return the stage that learns the task. A new generator first learns photos in outline."""
        config, stages = self.context.config, []
        if config.model.modulated and config.photo.outline_steps and not self.context.budget.replay:
            outline = Update("outline", self.outline_loss, [self.generator, self.encoder])
            stages.append(Stage("outline", min(steps, config.photo.outline_steps), [outline]))
        return [*stages, Stage("learning", steps, updates, self.context.fit_prior)]

    def dream(self) -> Update:
        """Return the update of the generator and the inference networks."""
        return Update("dream", self.dream_loss, self.groups + critic_weights(self.context))

    def outline_loss(self, batch: Batch, noise: Noise) -> Terms:
        """The bound on the pixels alone."""
        return autoencode(self.context, batch, noise).terms

    def dream_loss(self, batch: Batch, noise: Noise) -> Terms:
        """Eq. 16 with eq. 6 and 7; eq. 18 when some labels are missing; eq. 20 when all are."""
        dream = autoencode(self.context, batch, noise)
        terms = dream.terms | judge(self.context, batch, dream.redrawn, noise)
        return terms | supervise(self.context, batch, dream, noise)


METHOD = Vae
