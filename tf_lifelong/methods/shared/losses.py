"""The losses, as pure functions that return one value for each example.

Equation numbers are those of Lifelong VAEGAN (Ye and Bors, 2020) unless stated.
"""

from collections.abc import Callable

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.model.layers import first_columns

_EXCLUDED = -1e4
_TINY = 1e-12
_MEAN_FEATURE_WEIGHT = 5
_BAND, _FAINTEST_POWER = 4, 1e-5
"""Power is averaged over squares of so many frequencies, since any single one is mostly chance."""


def reconstruction(images: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """−log p(x | z, c, a) with Bernoulli pixels (eq. 5)."""
    return tf.reduce_sum(tf.nn.softplus(logits) - images * logits, axis=(1, 2, 3))


def gaussian_kl(posterior: tfd.Normal, reference: tfd.Normal | None = None) -> tf.Tensor:
    """KL(q(z|x) ‖ p(z)), where p(z) is N(0, I) unless given (eq. 5)."""
    if reference is None:
        reference = tfd.Normal(0.0, 1.0)
    return tf.reduce_sum(tfd.kl_divergence(posterior, reference), axis=1)


def categorical_kl(logits: tf.Tensor) -> tf.Tensor:
    """KL(q ‖ uniform) for the class or the task (eq. 5).

    It is taken between the categoricals, since their Gumbel-softmax relaxations have no closed one.
    """
    uniform = tfd.Categorical(tf.zeros_like(logits))
    return tfd.kl_divergence(tfd.Categorical(logits), uniform)


def capacity_gap(kl: tf.Tensor, capacity: tf.Tensor, gamma: float) -> tf.Tensor:
    """γ |KL − C| (section 5.3)."""
    return gamma * tf.abs(kl - capacity)


def total_correlation(z: tf.Tensor, posteriors: tfd.Normal) -> tf.Tensor:
    """log q(z) − Σ log q(zⱼ), where q is the mean of a batch's posteriors (Chen et al., 2018)."""
    each = posteriors.log_prob(z[:, None])
    log_count = tf.math.log(tf.cast(tf.shape(each)[1], tf.float32))
    joint = tf.reduce_logsumexp(tf.reduce_sum(each, axis=2), axis=1) - log_count
    return joint - tf.reduce_sum(tf.reduce_logsumexp(each, axis=1) - log_count, axis=1)


def cross_entropy(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Eq. 6 and 7. A row of zeros in `targets` costs nothing."""
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=1)


def restrict(logits: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """Return logits whose softmax covers the `allowed` classes only."""
    return tf.where(allowed, logits, _EXCLUDED)


def distillation(teacher_logits: tf.Tensor, logits: tf.Tensor, temperature: float) -> tf.Tensor:
    """Match a teacher on the classes that it knows, which are the first ones (Hinton et al.)."""
    targets = tf.nn.softmax(teacher_logits / temperature)
    known = first_columns(logits, teacher_logits.shape[1])
    return temperature**2 * cross_entropy(targets, known / temperature)


def feature_drift(teacher_features: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """The squared distance from a teacher's features, relative to their squared length."""
    distance = tf.reduce_sum(tf.square(features - teacher_features), axis=1)
    return distance / (tf.reduce_sum(tf.square(teacher_features), axis=1) + 1e-3)


def intrusion(logits: tf.Tensor, known: int) -> tf.Tensor:
    """−log of the probability of the first `known` classes together."""
    among_known = tf.reduce_logsumexp(first_columns(logits, known), axis=1)
    return tf.reduce_logsumexp(logits, axis=1) - among_known


def consistency(logits: tf.Tensor, distorted_logits: tf.Tensor, confidence: float) -> tf.Tensor:
    """Cross-entropy of a distorted image against a confident prediction (FixMatch)."""
    probabilities = tf.nn.softmax(tf.stop_gradient(logits))
    best = tf.reduce_max(probabilities, axis=1, keepdims=True)
    targets = tf.cast(probabilities >= tf.maximum(best, confidence), tf.float32)
    return cross_entropy(targets, distorted_logits)


def wasserstein_critic(data_scores: tf.Tensor, fake_scores: tf.Tensor) -> tf.Tensor:
    """D(fake) − D(data) (eq. 3 and 15)."""
    return fake_scores - data_scores


def wasserstein_generator(fake_scores: tf.Tensor) -> tf.Tensor:
    """−D(fake) (eq. 3 and 15)."""
    return -fake_scores


def hinge_critic(data_scores: tf.Tensor, fake_scores: tf.Tensor) -> tf.Tensor:
    """The hinge form of eq. 3, over each image's cells. It needs no gradient penalty."""
    return tf.reduce_mean(tf.nn.relu(1 - data_scores) + tf.nn.relu(1 + fake_scores), axis=1)


def feature_error(features: tf.Tensor, redrawn_features: tf.Tensor) -> tf.Tensor:
    """The mean squared error over a grid of features (Johnson et al., 2016), and that of its mean.

    The second asks for the right things, and not for each in its exact place, which blurs them.
    """
    error = redrawn_features - features
    of_mean = tf.reduce_mean(tf.square(tf.reduce_mean(error, axis=(1, 2))), axis=1)
    return tf.reduce_mean(tf.square(error), axis=(1, 2, 3)) + _MEAN_FEATURE_WEIGHT * of_mean


def spectral_error(images: tf.Tensor, redrawn: tf.Tensor) -> tf.Tensor:
    """The mean squared error of the log power spectrum, which shows both blur and stripes."""
    return tf.reduce_mean(tf.square(_log_power(redrawn) - _log_power(images)), axis=(1, 2, 3))


def _log_power(images: tf.Tensor) -> tf.Tensor:
    grey = tf.reduce_mean(images, axis=3)
    height, width = grey.shape[1:]
    window = tf.signal.hann_window(height)[:, None] * tf.signal.hann_window(width)
    spectrum = tf.signal.rfft2d(window * (grey - tf.reduce_mean(grey, (1, 2), keepdims=True)))
    power = (tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2) / (height * width)
    return tf.math.log(tf.nn.avg_pool2d(power[..., None], _BAND, _BAND, "SAME") + _FAINTEST_POWER)


def gradient_penalty(
    critic: Callable[[tf.Tensor], tf.Tensor], data: tf.Tensor, fakes: tf.Tensor, mix: tf.Tensor
) -> tf.Tensor:
    """(‖∇D(x̂)‖ − 1)², where x̂ lies `mix` of the way from the data to the fakes (eq. 3)."""
    between = data + mix[:, None, None, None] * (fakes - data)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(between)
        scores = critic(between)
    return tf.square(_norm(tape.gradient(scores, between)) - 1)


def triplet(
    anchor: tf.Tensor, positive: tf.Tensor, negative: tf.Tensor, margin: float
) -> tf.Tensor:
    """max(‖c_a − c_p‖ − ‖c_a − c_n‖ + margin, 0) (eq. 3 of the triplet paper)."""
    return tf.nn.relu(_norm(anchor - positive) - _norm(anchor - negative) + margin)


def elastic(weights: tf.Tensor, earlier: tf.Tensor, fisher: tf.Tensor) -> tf.Tensor:
    """½ Σ F (θ − θ*)² (Kirkpatrick et al.), one value for the whole array."""
    return 0.5 * tf.reduce_sum(fisher * tf.square(weights - earlier))


def _norm(x: tf.Tensor) -> tf.Tensor:
    # The offset keeps the gradient finite at zero.
    return tf.sqrt(tf.reduce_sum(tf.square(x), axis=list(range(1, x.shape.rank))) + _TINY)
