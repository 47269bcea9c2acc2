"""Each loss against numbers worked out by hand."""

from math import log, sqrt

import pytest
import tensorflow as tf
from pytest import approx
from tensorflow_probability import distributions as tfd

from tf_lifelong.methods.shared import losses


def rows(*values):
    return tf.constant(values, tf.float32)


def images(*pixels):
    return tf.reshape(rows(*pixels), (len(pixels), 1, -1, 1))


def test_reconstruction_sums_the_bernoulli_terms_of_each_image():
    logits = images([0, log(3)], [log(3), log(3)])  # probabilities 1/2, 3/4 and 3/4, 3/4
    loss = losses.reconstruction(images([1, 0], [1, 0.5]), logits)
    expected = [log(2) + log(4), log(4 / 3) + (log(4 / 3) + log(4)) / 2]
    assert loss.numpy() == approx(expected)


def test_features_in_the_wrong_place_cost_less_than_wrong_features():
    real, redrawn = images([1, 0], [1, 0]), images([0, 1], [2, 1])
    assert losses.feature_error(real, redrawn).numpy() == approx([1, 1 + 5])


def test_the_spectral_error_follows_contrast_and_not_brightness():
    grain = tf.random.stateless_normal((1, 45, 64, 3), (0, 0))
    assert losses.spectral_error(grain, grain + 0.3).numpy() == approx([0], abs=1e-6)
    assert losses.spectral_error(grain, grain / 2).numpy() == approx([log(4) ** 2], rel=0.01)


def test_reconstruction_stays_finite_for_saturated_pixels():
    assert losses.reconstruction(images([0, 1]), images([200, 200])).numpy() == approx([200])


def test_gaussian_kl():
    posterior = tfd.Normal(rows([1, 0], [0, 0]), rows([1, 2], [1, 1]))
    assert losses.gaussian_kl(posterior).numpy() == approx([0.5 + (4 - 1) / 2 - log(2), 0])
    other = tfd.Normal(rows([1, 0], [2, 0]), rows([1, 2], [1, 1]))
    assert losses.gaussian_kl(posterior, other).numpy() == approx([0, 2])


def test_categorical_kl_from_uniform():
    loss = losses.categorical_kl(rows([log(3), 0], [5, 5]))
    assert loss.numpy() == approx([0.75 * log(1.5) + 0.25 * log(0.5), 0], abs=1e-6)


def test_capacity_gap_is_two_sided():
    assert losses.capacity_gap(rows(1, 4.5), 3.0, gamma=4).numpy() == approx([8, 6])


def test_cross_entropy_ignores_unlabelled_rows():
    loss = losses.cross_entropy(rows([0, 1], [0, 0]), rows([log(3), 0], [9, 1]))
    assert loss.numpy() == approx([log(4), 0])


def test_a_restricted_softmax_ignores_the_other_classes():
    logits = losses.restrict(rows([50, log(3), 0]), [False, True, True])
    assert losses.cross_entropy(rows([0, 1, 0]), logits).numpy() == approx([log(4 / 3)])


def test_distillation_softens_both_sides_and_ignores_new_classes():
    loss = losses.distillation(rows([2 * log(3), 0]), rows([0, 2 * log(3), 7]), temperature=2)
    assert loss.numpy() == approx([4 * (0.75 * log(4) + 0.25 * log(4 / 3))])


def test_feature_drift_is_relative():
    drift = losses.feature_drift(rows([3, 4], [30, 40]), rows([3, 9], [30, 45]))
    assert drift.numpy() == approx([1, 0.01], rel=1e-3)


def test_intrusion_is_the_probability_lost_to_new_classes():
    assert losses.intrusion(rows([0, 0, log(2)]), known=2).numpy() == approx([log(2)])


def test_consistency_counts_only_confident_predictions():
    plain, distorted = rows([log(19), 0], [log(3), 0]), rows([0, log(3)], [0, log(3)])
    assert losses.consistency(plain, distorted, 0.9).numpy() == approx([log(4), 0])


def test_wasserstein_signs():
    assert losses.wasserstein_critic(rows(3, 1), rows(1, 2)).numpy() == approx([-2, 1])
    assert losses.wasserstein_generator(rows(1, -2)).numpy() == approx([-1, 2])


def test_gradient_penalty_is_taken_between_the_data_and_the_fakes():
    def critic(x):  # Its gradient is x itself.
        return tf.reduce_sum(x**2, axis=(1, 2, 3)) / 2

    data, fakes = images([0, 0], [1, 1]), images([12, 16], [9, 9])
    penalty = losses.gradient_penalty(critic, data, fakes, mix=rows(0.25, 0))
    assert penalty.numpy() == approx([(5 - 1) ** 2, (sqrt(2) - 1) ** 2])


def test_triplet_uses_plain_distances_and_a_hinge():
    anchor, positive, negative = rows([0, 0], [0, 0]), rows([3, 4], [0, 1]), rows([0, 6], [6, 8])
    assert losses.triplet(anchor, positive, negative, 3).numpy() == approx([5 - 6 + 3, 0])


def test_triplet_has_a_gradient_where_anchor_and_positive_coincide():
    anchor = tf.Variable([[1.0, 0.0]])
    with tf.GradientTape() as tape:
        loss = losses.triplet(anchor, rows([1, 0]), rows([0, 0]), margin=3)
    assert tape.gradient(loss, anchor).numpy()[0] == approx([-1, 0])


def test_elastic():
    assert losses.elastic(rows(1, 5), rows(0, 3), fisher=rows(2, 0.5)).numpy() == approx(2)


@pytest.mark.parametrize(
    ("means", "expected"),
    [([[0, 0], [0, 9], [9, 0], [9, 9]], 0), ([[0, 0], [9, 9], [18, 18], [27, 27]], log(4))],
)
def test_total_correlation_is_what_one_latent_repeats_of_another(means, expected):
    posteriors = tfd.Normal(rows(*means), 0.1)
    assert losses.total_correlation(rows(*means), posteriors).numpy() == approx(
        [expected] * 4, abs=1e-5
    )
