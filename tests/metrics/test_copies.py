import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tf_lifelong.data.task import Split
from tf_lifelong.errors import LifelongError
from tf_lifelong.metrics import copies

PROTOTYPES = np.random.default_rng(0).uniform(80, 175, (4, 12, 12, 1))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def near_copy_share(generated, held_out, train):
    return copies.near_copy_share(generated, held_out, Split.of(train))


def nearest_distances(queries, references):
    return copies.find_nearest(queries, Split.of(references))[0]


def add_noise(images, deviation, rng):
    return np.clip(images + rng.normal(0, deviation, images.shape), 0, 255).astype(np.uint8)


def draw(count, rng, detail=30):
    return add_noise(PROTOTYPES[rng.integers(len(PROTOTYPES), size=count)], detail, rng)


@pytest.mark.parametrize(("query_count", "reference_count"), [(7, 4500), (2100, 5)])
def test_distances_match_brute_force_across_blocks(query_count, reference_count, rng):
    queries, references = draw(query_count, rng), draw(reference_count, rng)
    expected = cdist(queries.reshape(-1, 144) / 255, references.reshape(-1, 144) / 255).min(axis=1)
    np.testing.assert_allclose(nearest_distances(queries, references), expected)


def test_large_equal_images_are_exactly_zero_apart(rng):
    images = rng.integers(256, size=(3, 256, 256, 3), dtype=np.uint8)
    assert nearest_distances(images, images).tolist() == [0, 0, 0]


def test_images_of_different_shapes_are_refused(rng):
    with pytest.raises(LifelongError, match="one shape"):
        nearest_distances(draw(2, rng), draw(2, rng)[:, :6])


@pytest.mark.parametrize("held_out_count", [0, 2, 100])
class TestNearCopyShare:
    @pytest.fixture
    def train(self, rng):
        return draw(300, rng)

    @pytest.fixture
    def held_out(self, held_out_count, rng):
        return draw(held_out_count, rng)

    def test_fresh_samples_pass(self, held_out, train, rng):
        assert near_copy_share(draw(100, rng), held_out, train) == 0

    def test_blurry_samples_pass_although_closer_than_any_real_image(self, held_out, train, rng):
        blurry, real = draw(100, rng, detail=0), draw(100, rng)
        assert nearest_distances(blurry, train).max() < nearest_distances(real, train).min()
        assert near_copy_share(blurry, held_out, train) == 0

    @pytest.mark.parametrize("noise", [0, 10])
    def test_copies_are_counted(self, noise, held_out, train, rng):
        generated = np.concatenate([add_noise(train[:25], noise, rng), draw(75, rng)])
        assert near_copy_share(generated, held_out, train) == 0.25

    def test_duplicates_do_not_hide_copies(self, held_out, train, rng):
        leaked = np.concatenate([held_out, train[:150]])
        copies = add_noise(train[:50], 10, rng)
        assert near_copy_share(copies, leaked, np.concatenate([train, train])) == 1

    def test_fresh_samples_of_a_plain_class_pass(self, held_out, train, rng):
        plain = add_noise(np.full((100, 12, 12, 1), 20), 3, rng)
        assert near_copy_share(plain[:50], held_out, np.concatenate([train, plain[50:]])) == 0

    def test_one_training_image_is_copied_only_exactly(self, held_out, train):
        assert near_copy_share(train[:4], held_out, train[:1]) == 0.25

    def test_no_images_have_no_copies(self, held_out, train):
        assert near_copy_share(train[:0], held_out, train) == 0
        assert near_copy_share(train, held_out, train[:0]) == 0


def test_a_flat_colour_is_no_copy_of_a_plain_texture(rng):
    colours = np.broadcast_to(rng.uniform(40, 215, (200, 1, 1, 3)), (200, 12, 12, 3))
    train, held_out = np.split(add_noise(colours, 2, rng), 2)
    assert near_copy_share(colours[:100].astype(np.uint8), held_out, train) == 0
    assert near_copy_share(add_noise(train, 1, rng), held_out, train) == 1


def test_held_out_images_reveal_copies_from_bursts_of_similar_frames(rng):
    scenes = draw(50, rng)
    frames = add_noise(np.repeat(scenes, 3, axis=0), 2, rng)
    assert near_copy_share(add_noise(scenes, 5, rng), draw(50, rng), frames) == 1


def test_the_metrics_used_in_training_import_no_slow_library():
    program = (
        "import sys, tf_lifelong.metrics.continual, tf_lifelong.metrics.copies; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "sklearn", "tensorflow"} & set(modules)
