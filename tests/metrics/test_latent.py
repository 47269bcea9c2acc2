from itertools import product

import numpy as np
import pytest

from tf_lifelong.errors import LifelongError
from tf_lifelong.metrics.latent import class_overlap, mutual_information_gap

FACTORS = np.tile(list(product(range(4), range(4))), (100, 1))
NOISE = np.random.default_rng(0).normal(size=(len(FACTORS), 2))


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        pytest.param(FACTORS, 1, id="one latent per factor"),
        pytest.param(np.c_[NOISE, -7 * FACTORS[:, ::-1], 0 * NOISE], 1, id="with unused latents"),
        pytest.param(FACTORS[:, :1], 0.5, id="one factor missing"),
        pytest.param(FACTORS @ [[1, 1], [1, -1]], 0, id="rotated"),
        pytest.param(np.c_[FACTORS, FACTORS], 0, id="each factor twice"),
        pytest.param(NOISE, 0, id="noise"),
    ],
)
def test_the_gap_of_known_representations(codes, expected):
    assert mutual_information_gap(codes, FACTORS) == pytest.approx(expected, abs=0.03)


def test_the_gap_ignores_constant_factors():
    constant = np.ones(len(FACTORS))
    assert mutual_information_gap(FACTORS, np.c_[FACTORS, constant]) == pytest.approx(1)
    with pytest.raises(LifelongError, match="all are constant"):
        mutual_information_gap(FACTORS, constant)


def test_overlap_runs_from_separated_to_chance():
    labels = FACTORS[:, 0]
    separated, touching, mixed = (
        class_overlap(NOISE + gap * labels[:, None], labels) for gap in (100, 2, 0)
    )
    assert separated == 0
    assert 0.05 < touching < 0.5
    assert mixed == pytest.approx(1 - 1 / 4, abs=0.02)


def test_overlap_does_not_depend_on_scale():
    codes, labels = NOISE + FACTORS, FACTORS[:, 0]
    assert class_overlap(codes / 1024, labels) == class_overlap(codes, labels)


def test_collapsed_codes_overlap():
    assert class_overlap(0 * NOISE, FACTORS[:, 0]) == pytest.approx(1 - 1 / 4, abs=0.02)


def test_small_separated_classes_and_unlabelled_codes_add_no_overlap():
    labels = np.array([0] * 30 + [1] * 3 + [2] + [-1] * 10)
    codes = NOISE[: len(labels)] + 100 * np.maximum(labels, 0)[:, None]
    assert class_overlap(codes, labels) == 0


def test_overlap_needs_two_codes_of_one_class():
    with pytest.raises(LifelongError, match="each has one"):
        class_overlap(NOISE[:3], np.arange(3))
