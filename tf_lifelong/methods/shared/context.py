"""Everything that learning one task works with."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.config import Config
from tf_lifelong.data.stream import stream
from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.methods.shared.augmentation import Augmenter
from tf_lifelong.methods.shared.batch import Batch, Examples, draw_replay, join
from tf_lifelong.methods.shared.budget import pair_emphasis, plan_budget
from tf_lifelong.methods.shared.losses import restrict
from tf_lifelong.methods.shared.noise import Noise, own_rows, replica_count
from tf_lifelong.methods.shared.state import TaskState
from tf_lifelong.model.inference import Inference, Tensors, run_in_batches, to_unit_range
from tf_lifelong.model.model import Model
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.parts import CLASSIFIER, ENCODER, network_parts
from tf_lifelong.model.prior_fitting import fit_classes, standard_normal

_ENCODED_PER_COMPONENT = 300
_UNLABELLED_BREADTH = 4
"""A task without labels gets as many encodings and components as this many classes."""


class TaskContext(TaskState):
    """The task, the networks that learn it, and the frozen networks that recall the others."""

    def __init__(
        self,
        config: Config,
        previous: Model,
        task: Task,
        policy: str,
        withheld: Collection[str] = (),
    ) -> None:
        super().__init__(config, previous, task, withheld)
        catalog, labels = self.catalog, self.train.labels
        self.classes = np.zeros(len(catalog.slots), bool)
        """A mask over the networks' class slots: those that this task trains."""
        self.classes[catalog.first_slots(np.flatnonzero(catalog.classes_of(self.task_id)))] = True
        if previous.backbone and self.classes.any():
            labels = np.zeros_like(labels)  # The class statistics will label every image.
        self.budget = plan_budget(config, catalog, labels)
        self.augmenter = Augmenter(config.classifier.shift)

        parts = network_parts(config, previous.backbone is not None)
        self.networks = Networks(config.model, previous.drawn_shape, catalog, policy, parts)
        self.networks.inherit(previous.weights, config.seed)
        self.teacher = previous.networks(policy) if self.budget.replay else self.networks
        """The previous model, if there is replay."""
        self.prior, self.memory = previous.prior, previous.memory
        self._encode = Inference(self.networks, self.prior).traced["run_networks"]

    def stream(self, step: int) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """Return the global batches of real images, from some step on."""
        rows, seed = (
            (self.budget.labelled, self.budget.unlabelled),
            (self.config.seed, self.task_id),
        )
        return iter(stream(self.train, *rows, seed, step))

    def batch(
        self, images: tf.Tensor, class_id: tf.Tensor, progress: tf.Tensor, noise: Noise
    ) -> Batch:
        """Return this replica's rows of a global batch of real images, and its replay."""
        images, class_id = own_rows(images), own_rows(class_id)
        slot = tf.gather(
            self.catalog.first_slots(np.arange(-1, len(self.catalog.classes))), class_id + 1
        )
        vectors = self.networks.one_hot(slot, tf.fill(class_id.shape, self.task_id))
        real = Examples(to_unit_range(images), *vectors)
        replay, z = self._replay(noise) if self.budget.replay else (None, None)
        return Batch(*self.guess_classes(real, noise), replay, z, progress)

    def drawable(self, examples: Examples) -> tf.Tensor | float:
        """Return 1 for each row that the generator may learn, and 0 for those of withheld pairs."""
        catalog = self.catalog
        withheld = [p for p in catalog.newest_pairs if not catalog.pairs[p].drawn]
        if not withheld:
            return 1.0
        slots = catalog.first_slots(catalog.pair_classes[withheld])
        if len(withheld) == len(catalog.newest_pairs):
            return 1 - examples.a[:, self.task_id]
        in_class = tf.reduce_sum(tf.gather(examples.c, slots, axis=1), axis=1)
        return tf.stop_gradient(1 - examples.a[:, self.task_id] * tf.round(in_class))

    def guess_classes(self, real: Examples, noise: Noise) -> tuple[Examples, tf.Tensor | None]:
        """Draw c from q(c|x) for the unlabelled rows of a partly labelled task (eq. 4)."""
        if not (self.budget.labelled and self.budget.unlabelled):
            return real, None
        labelled = self.budget.labelled // replica_count()
        logits = self.networks.classifier(real.images[labelled:]).class_logits
        logits = restrict(logits, self.classes)
        posterior = tfd.RelaxedOneHotCategorical(self.config.dream.temperature, logits=logits)
        return real._replace(c=join(real.c[:labelled], noise.sample(posterior))), logits

    def _replay(self, noise: Noise) -> tuple[Examples, tf.Tensor]:
        rows, old = self.budget.replay // replica_count(), self.previous.catalog
        emphasis = pair_emphasis(self.catalog)[: len(old.pairs)]
        images, slot, task_id, z = draw_replay(
            self.teacher, self.previous.prior, emphasis, rows, noise
        )
        if self.config.replay.labels == "predicted" and old.classes and CLASSIFIER in self.teacher:
            logits = self.teacher.classifier(images).class_logits
            predicted = tf.argmax(logits, axis=1, output_type=tf.int32)
            slot = tf.where(slot == UNLABELLED, slot, predicted)
        return Examples(images, *self.networks.one_hot(slot, task_id)), z

    def encode(self, split: Split) -> Tensors:
        """Run the encoder and the classifier with the weights as they are now."""
        shape = self.networks.shape
        return run_in_batches(self._encode, len(split), lambda at: [split.images(at)], shape)

    def fit_prior(self) -> None:
        """Append a mixture for each of this task's classes to the prior."""
        settings, catalog = self.config.prior, self.catalog
        class_ids = catalog.pair_classes[catalog.newest_pairs]
        drawn = catalog.pair_drawn[catalog.newest_pairs]
        # A withheld pair gets N(0, I), which owes nothing to its images.
        mixtures = [[standard_normal(self.config.model.latent)] for _ in class_ids]
        if settings.components and drawn.any() and ENCODER in self.networks:
            most = settings.components * (1 if self.classes.any() else _UNLABELLED_BREADTH)
            split = self._sample_by_class(most * _ENCODED_PER_COMPONENT)
            encoded, labels = self.encode(split), split.labels
            if self.classes.any() and (labels == UNLABELLED).any():
                guessed = np.where(catalog.classes_of(self.task_id), encoded["class_probs"], -1)
                labels = np.where(labels == UNLABELLED, guessed.argmax(axis=1), labels)
            members = (labels == class_id for class_id in class_ids[drawn])
            posteriors = [(encoded["z"][rows], encoded["z_stddev"][rows]) for rows in members]
            fitted = fit_classes(posteriors, most=most, enough=settings.images_per_component)
            for index, mixture in zip(np.flatnonzero(drawn), fitted, strict=True):
                mixtures[index] = mixture
        self.prior = self.previous.prior.extended(mixtures, catalog.first_slots(class_ids))

    def model(self, **facts: Any) -> Model:
        weights = self.networks.arrays()
        return replace(
            super().model(**facts), weights=weights, prior=self.prior, memory=self.memory
        )

    def _sample_by_class(self, limit: int) -> Split:
        rng, labels = np.random.default_rng([self.config.seed, self.task_id]), self.train.labels
        kept = []
        for label in np.unique(labels):
            classes = max(1, self.classes.sum()) if label == UNLABELLED else 1
            kept.append(rng.permutation(np.flatnonzero(labels == label))[: limit * classes])
        return self.train.subset(np.sort(np.concatenate(kept)))
