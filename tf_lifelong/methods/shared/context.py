"""Everything that learning one task works with."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.config import Config
from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.methods.shared.augmentation import Augmenter
from tf_lifelong.methods.shared.batch import Batch, Examples, join
from tf_lifelong.methods.shared.budget import pair_emphasis, plan_budget
from tf_lifelong.methods.shared.losses import restrict
from tf_lifelong.methods.shared.noise import Noise, own_rows, replica_count
from tf_lifelong.model.inference import Inference, Tensors, run_in_batches, to_unit_range
from tf_lifelong.model.model import Model
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.prior_fitting import fit_classes, standard_normal

_ENCODED_PER_COMPONENT = 300
_UNLABELLED_BREADTH = 4
"""A task without labels gets as many encodings and components as this many classes."""


class TaskContext:
    """The task, the networks that learn it, and the frozen networks that recall the others."""

    def __init__(self, config: Config, previous: Model, task: Task, policy: str) -> None:
        self.config, self.previous = config, previous
        self.shape = previous.preprocessing.shape
        self.task_id = previous.version
        self.catalog = previous.catalog.extended(task)
        self.classes = self.catalog.classes_of(self.task_id)
        """A mask over the classes: those of this task."""
        class_ids = self.catalog.class_ids(task.class_names, task.train.labels)
        self.train = replace(task.train, labels=class_ids)
        self.budget = plan_budget(config, self.catalog, class_ids)
        self.augmenter = Augmenter(config.classifier.shift)

        self.networks = Networks(config.model, self.shape, self.catalog, policy)
        self.networks.inherit(previous.weights, config.seed)
        self.teacher = previous.networks(policy) if self.budget.replay else self.networks
        """The previous model, if there is replay."""
        self.prior, self.memory = previous.prior, previous.memory
        self._encode = Inference(self.networks, self.prior, self.shape).traced["encode"]

    def batch(
        self, images: tf.Tensor, class_id: tf.Tensor, progress: tf.Tensor, noise: Noise
    ) -> Batch:
        """Return this replica's rows of a global batch of real images, and its replay."""
        images, class_id = own_rows(images), own_rows(class_id)
        vectors = self.networks.one_hot(class_id, tf.fill(class_id.shape, self.task_id))
        real = Examples(to_unit_range(images), *vectors)
        replay, z = self._replay(noise) if self.budget.replay else (None, None)
        return Batch(*self.guess_classes(real, noise), replay, z, progress)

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
        pair = noise.choice(rows, emphasis.astype(np.float32))
        z = self.previous.prior.transform(noise.normal(rows, self.prior.noise_size), pair)
        class_id, task_id = tf.gather(old.pair_classes, pair), tf.gather(old.pair_tasks, pair)
        images = tf.sigmoid(self.teacher.generator(z, *self.teacher.one_hot(class_id, task_id)))
        if self.config.replay.labels == "predicted" and old.classes:
            logits = self.teacher.classifier(images).class_logits
            predicted = tf.argmax(logits, axis=1, output_type=tf.int32)
            class_id = tf.where(class_id == UNLABELLED, class_id, predicted)
        return Examples(images, *self.networks.one_hot(class_id, task_id)), z

    def encode(self, split: Split) -> Tensors:
        """Run `encode` with the weights as they are now."""
        return run_in_batches(self._encode, len(split), lambda at: [split.images(at)], self.shape)

    def fit_prior(self) -> None:
        """Append a mixture for each of this task's classes to the prior."""
        settings, standard = self.config.prior, standard_normal(self.config.model.latent)
        class_ids = self.catalog.pair_classes[self.catalog.pair_tasks == self.task_id]
        if not settings.components:
            self.prior = self.previous.prior.extended([[standard]] * len(class_ids))
            return

        most = settings.components * (1 if self.classes.any() else _UNLABELLED_BREADTH)
        split = self._sample_by_class(most * _ENCODED_PER_COMPONENT)
        encoded, labels = self.encode(split), split.labels
        if self.classes.any():
            guessed = np.where(self.classes, encoded["class_probs"], -1).argmax(axis=1)
            labels = np.where(labels == UNLABELLED, guessed, labels)
        members = (labels == class_id for class_id in class_ids)
        posteriors = [(encoded["z"][rows], encoded["z_stddev"][rows]) for rows in members]
        mixtures = fit_classes(posteriors, most=most, enough=settings.images_per_component)
        self.prior = self.previous.prior.extended(mixtures)

    def _sample_by_class(self, limit: int) -> Split:
        rng, labels = np.random.default_rng([self.config.seed, self.task_id]), self.train.labels
        kept = []
        for label in np.unique(labels):
            classes = max(1, self.classes.sum()) if label == UNLABELLED else 1
            kept.append(rng.permutation(np.flatnonzero(labels == label))[: limit * classes])
        return self.train.subset(np.sort(np.concatenate(kept)))
