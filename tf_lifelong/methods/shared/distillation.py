"""Teaching new networks what a model knows, except what it is to forget.

The new networks start from nothing and see only generated images of what remains. So no weight is
carried over that the forgotten images trained.
"""

from collections.abc import Iterator
from itertools import repeat

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.augmentation import Augmenter
from tf_lifelong.methods.shared.batch import Batch, Examples, count, draw_replay, join, take
from tf_lifelong.methods.shared.budget import pair_emphasis
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.methods.shared.stages import ParameterGroup, Stage, Terms, Update
from tf_lifelong.methods.shared.supervision import refocus
from tf_lifelong.model.model import Model
from tf_lifelong.model.networks import Networks, variables_of
from tf_lifelong.model.parts import CLASSIFIER, CRITIC, ENCODER, FROZEN_WEIGHTS

_STEPS_PER_LEAST = 6
"""The budget, as a multiple of the fewest steps that a task gets."""
_STEPS_PER_PAIR = 20
_PIXEL_NOISE = 0.1


class Distillation:
    """`teacher` is the model with the forgotten rows cut out of its tables and its prior."""

    def __init__(self, teacher: Model, policy: str) -> None:
        self.config, self.catalog, self.prior = teacher.config, teacher.catalog, teacher.prior
        self.task_id = len(self.catalog.tasks) + teacher.version
        """Sets this run's noise apart from that of any task."""
        self.teacher = teacher.networks(policy)
        sizes = self.config.model, teacher.drawn_shape, self.catalog
        frozen = {k: v for k, v in teacher.weights.items() if k.startswith(FROZEN_WEIGHTS)}
        self.networks = Networks(*sizes, policy, teacher.network_parts)
        self.networks.inherit(frozen, self.config.seed)
        self._augmenter = Augmenter(self.config.classifier.shift)

    def stages(self) -> list[Stage]:
        """Return one stage, unless nothing is left to draw. The critic starts again untrained."""
        training = self.config.training
        wanted = _STEPS_PER_LEAST * training.min_steps + _STEPS_PER_PAIR * len(self.catalog.pairs)
        groups = [
            ParameterGroup(
                part, variables_of([self.networks[part]]), discriminative=part == CLASSIFIER
            )
            for part in self.networks
            if part != CRITIC
        ]
        stage = Stage(
            "distillation", min(wanted, training.max_steps), [Update("distil", self.loss, groups)]
        )
        return [stage] if self.catalog.pair_drawn.any() else []

    def stream(self, step: int) -> Iterator[tuple[None, None]]:
        """There are no real images."""
        return repeat((None, None))

    def batch(self, images: None, class_id: None, progress: tf.Tensor, noise: Noise) -> Batch:
        """Return this replica's rows of generated images."""
        rows = self.config.training.batch // replica_count()
        emphasis = pair_emphasis(self.catalog) * self.catalog.pair_drawn
        drawn, slot, task_id, z = draw_replay(self.teacher, self.prior, emphasis, rows, noise)
        examples = Examples(drawn, *self.teacher.one_hot(slot, task_id))
        return Batch(examples, None, None, z, progress)

    def loss(self, batch: Batch, noise: Noise) -> Terms:
        """Match the teacher's image at the same z, its posterior, its features and its logits."""
        examples, settings = batch.real, self.config.classifier
        logits = self.networks.generator(batch.replay_z, examples.c, examples.a)
        terms = {"reconstruction": losses.reconstruction(examples.images, logits)}
        images, z = self._varied(examples, noise), None
        if ENCODER in self.networks:
            z, stddev = map(tf.stop_gradient, self.teacher.encoder(images))
            terms["kl"] = losses.gaussian_kl(
                tfd.Normal(*self.networks.encoder(images)), tfd.Normal(z, stddev)
            )
        if CLASSIFIER in self.networks:
            wanted = tf.nest.map_structure(tf.stop_gradient, self.teacher.classifier(images, z))
            given = self.networks.classifier(images, z)
            terms["features"] = losses.feature_drift(wanted.features, given.features)
            terms["task"] = settings.task_weight * losses.distillation(
                wanted.task_logits, given.task_logits, settings.temperature
            )
            if self.catalog.classes:
                terms["class"] = losses.distillation(
                    wanted.class_logits, given.class_logits, settings.temperature
                )
        return {name: tf.reduce_mean(term) for name, term in terms.items()}

    def _varied(self, examples: Examples, noise: Noise) -> tf.Tensor:
        """Real images are sharper and more varied than generated ones, so the new networks have to
        agree with the teacher well beyond those."""
        half = count(examples) // 2
        images = refocus(examples, self.config.classifier.sharpening, noise).images
        plain, rest = take(images, slice(half)), take(images, slice(half, None))
        grain = noise.normal(half, *images.shape[1:]) * noise.uniform(
            half, 1, 1, 1, high=_PIXEL_NOISE
        )
        distorted = tf.clip_by_value(self._augmenter.distort(rest, noise) + grain, 0, 1)
        return join(self._augmenter.shift(plain, noise), distorted)
