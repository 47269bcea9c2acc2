import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.data.helpers import COLOUR, contents, flat_images, load, shades, write_images
from tf_lifelong.errors import LifelongError

X = flat_images([10, 20, 30, 40, 50])
Y = np.array([1, 0, 1, 2, 0])
EXPECTED = [(10, "1"), (20, "0"), (30, "1"), (40, "2"), (50, "0")]
slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "elements",
    [
        (X, Y),
        (X[..., None], np.eye(3)[Y]),
        (np.stack([X] * 3, axis=1), Y),
        (X / 255, Y.astype(str)),
        {"image": X, "label": Y, "id": np.arange(5)},
    ],
    ids=["pairs", "one-hot", "channels first", "floats and strings", "dicts"],
)
def test_forms_of_elements(elements, batched):
    dataset = slices(elements)
    assert contents(load(dataset.batch(2) if batched else dataset)) == EXPECTED


def test_images_of_several_sizes_without_labels():
    dataset = tf.data.Dataset.range(20, 23).map(lambda n: tf.fill((n, n, 3), tf.cast(n, tf.uint8)))
    task = load(dataset, COLOUR)
    assert (shades(task.train), task.class_names) == ([20, 21, 22], ())


def test_a_reshuffling_dataset_keeps_each_label_with_its_image():
    assert sorted(contents(load(slices((X.astype(np.float32), Y)).shuffle(5, seed=0)))) == EXPECTED


def test_the_class_names_of_a_keras_dataset_are_used(tmp_path):
    write_images(tmp_path, {"cat/a.png": 100, "dog/a.png": 200})
    dataset = keras.utils.image_dataset_from_directory(tmp_path, image_size=(16, 16))
    assert sorted(contents(load(dataset, COLOUR))) == [(100, "cat"), (200, "dog")]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: slices(X).repeat(), "never ends"),
        (lambda: slices(X).take(0), "no images"),
        (lambda: slices({"photo": X}), "found photo"),
        (lambda: slices((X, Y, Y)), "pairs or dicts"),
        (lambda: slices(np.stack([X] * 3, axis=1)), "ambiguous"),
        (lambda: slices([b"junk"]).map(tf.io.decode_png), "fails while it is read"),
    ],
)
def test_unusable_datasets_are_refused(make, cause):
    with pytest.raises(LifelongError, match=cause):
        load(make())
