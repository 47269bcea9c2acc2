"""The wake phase for photos, which shares the dream phase's pass.

The critic looks at real images and their reconstructions through a frozen ResNet, and that is most
of a step's work. So one look gives the error in its features and both adversarial terms.
"""

import math
from collections.abc import Iterable

import tensorflow as tf

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.augmentation import random_glimpse
from tf_lifelong.methods.shared.batch import Batch, count, leading
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.noise import Noise
from tf_lifelong.methods.shared.stages import ParameterGroup, Terms
from tf_lifelong.methods.shared.wake import ADVERSARIAL_MOMENTUM
from tf_lifelong.model.networks import variables_of

_CRITIC_RATE = 3.0
"""At the generator's own rate, the critic loses, and every z comes to give one image."""


def critic_weights(context: TaskContext) -> list[ParameterGroup]:
    """Return the critic's variables, if there is a wake phase and it shares the dream's pass."""
    if not (context.config.model.modulated and context.config.wake.weight):
        return []
    variables = variables_of([context.networks.critic])
    return [
        ParameterGroup(
            "critic",
            variables,
            ADVERSARIAL_MOMENTUM,
            discriminative=True,
            rate=lambda progress: _CRITIC_RATE,
            own_term="hinge",
        )
    ]


def judge(context: TaskContext, batch: Batch, redrawn: tf.Tensor, noise: Noise) -> Terms:
    """Return the terms on the reconstructions of a batch's real images, if they are photos."""
    config, critic = context.config, context.networks.critic
    if not config.model.modulated:
        return {}
    real_share = count(batch.real) / (count(batch.real) + count(batch.replay))
    data, fakes = leading((batch.real, redrawn), min(1, config.wake.share / real_share))
    glimpse = random_glimpse(count(data), config.photo.zoom, noise)
    features, scores = critic(glimpse(tf.stop_gradient(data.images)), data.c, data.a)
    fake_features, fake_scores = critic(glimpse(fakes), data.c, data.a)

    def mean(by_stage: Iterable[tf.Tensor]) -> tf.Tensor:
        return tf.reduce_mean(context.drawable(data) * tf.add_n(list(by_stage)))

    # The bound is a sum over pixel values, and a mean over real and replayed rows.
    weight = config.photo.feature_weight * math.prod(context.networks.shape) * real_share
    errors = map(losses.feature_error, features, fake_features, strict=True)
    spectral = context.drawable(batch.real) * losses.spectral_error(batch.real.images, redrawn)
    terms = {
        "feature_error": weight * mean(errors),
        "spectral_error": weight * config.photo.spectral_weight * tf.reduce_mean(spectral),
    }
    if config.wake.weight:
        fooled = mean(tf.reduce_mean(cells, axis=1) for cells in fake_scores)
        terms["adversarial"] = weight * config.wake.weight * losses.wasserstein_generator(fooled)
        terms["hinge"] = mean(map(losses.hinge_critic, scores, fake_scores, strict=True))
    return terms
