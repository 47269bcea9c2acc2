import logging
import tracemalloc

import numpy as np
import pytest

from tests.data.helpers import COLOUR, GREY, contents, flat_images, load, shades
from tf_lifelong.data.readers import ReadOptions, chunks, open_source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing

X = flat_images([0, 51, 255])
Y = np.array([1, 0, 1])


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "parts.npz", **arrays)
        return tmp_path / "parts.npz"

    return save


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train y_train X_test y_test",
        "train_images train_labels test_images test_labels val_images val_labels",
        "train_images train_labels val_images val_labels",
    ],
)
def test_keys_of_a_given_split(npz, keys):
    values = [X, Y, X[1:2], Y[1:2], X[2:], Y[2:]]
    task = load(npz(**dict(zip(keys.split(), values, strict=False)), class_names=["no", "yes"]))
    assert contents(task) == [(0, "yes"), (51, "no"), (255, "yes")]
    assert contents(task, "test") == [(51, "no")]
    assert (task.name, task.bare_labels) == ("parts", False)


@pytest.mark.parametrize(("images", "labels"), [("x", "y"), ("images", "labels"), ("x", "label")])
def test_keys_without_a_split(npz, images, labels):
    arrays = {images: X, labels: Y}
    for source in (npz(**arrays), arrays, (X, Y)):
        task = load(source)
        assert contents(task) == [(0, "1"), (51, "0"), (255, "1")]
        assert task.bare_labels


def test_images_alone_are_unlabelled():
    task = load(X)
    assert (task.name, task.class_names, task.bare_labels) == ("images", (), False)
    assert contents(task) == [(0, None), (51, None), (255, None)]


@pytest.mark.parametrize("keys", [("pictures", "kinds"), ("x", "targets"), ("x_train", "y")])
def test_other_keys_are_listed(npz, keys):
    with pytest.raises(LifelongError, match=rf"parts\.npz: .*{', '.join(keys)}"):
        open_source(npz(**{keys[0]: X, keys[1]: Y}))


def test_extra_keys_are_allowed_and_test_factors_are_kept(npz):
    path = npz(x_train=X, y_train=Y, x_test=X, factors_test=[[1], [2], [3]], notes=np.array([{}]))
    assert open_source(path).test_factors.tolist() == [[1], [2], [3]]
    assert open_source((X, Y)).test_factors is None


@pytest.mark.parametrize(
    "arrange", [np.asarray, np.asfortranarray, lambda x: x.transpose(0, 3, 1, 2).copy()]
)
def test_layouts_give_the_same_images_across_batches(npz, monkeypatch, arrange):
    monkeypatch.setattr(chunks, "BATCH_BYTES", 2000)
    pixels = np.random.default_rng(0).integers(0, 256, (7, 16, 16, 3), np.uint8)
    task = load(npz(x=arrange(pixels), y=np.arange(7)), COLOUR)
    np.testing.assert_array_equal(task.train.images(), pixels)
    assert task.train.labels.tolist() == list(range(7))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((5, 3, 16, 3), "ambiguous"),
        ((16, 16, 3), "ambiguous"),
        ((5, 784), r"not \(5, 784\)"),
        ((5, 16, 16, 9), "1 to 4 channels"),
        ((0, 16, 16), "no images"),
    ],
)
def test_unclear_shapes_are_refused(shape, cause):
    with pytest.raises(LifelongError, match=cause):
        open_source(np.zeros(shape, np.uint8))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255)])
def test_floats_get_one_range_for_the_whole_source(caplog, low, high):
    caplog.set_level(logging.INFO)
    floats = X / 255 * (high - low) + low
    source = open_source({"x_train": floats, "x_test": floats[1:2]})
    task = source.load(GREY)
    assert (shades(task.train), shades(task.test)) == ([0, 51, 255], [51])
    assert source.value_range == (low, high)
    assert f"{low} is black and {high} is white" in caplog.text


@pytest.mark.parametrize(
    ("values", "dtype", "requested", "stored", "expected"),
    [
        ([0, 200], np.uint8, None, (0, 4095), None),
        ([0, 20], np.int64, None, None, (0, 255)),
        ([0, 3000], np.uint16, None, None, (0, 4095)),
        ([-0.01, 1.02], np.float32, None, None, (0, 1)),
        ([-0.5, 2.75], np.float32, None, None, (-0.5, 2.75)),
        ([0, 900], np.uint16, None, (0, 4095), (0, 4095)),
        ([0, 900], np.uint16, (0, 500), (0, 4095), (0, 500)),
        ([0, 900], np.uint16, None, (0, 500), (0, 500)),
        ([0, 1], np.float32, None, (0, 255), (0, 1)),
        ([0, 200], np.float32, None, (0, 1), (0, 255)),
    ],
)
def test_choice_of_range(values, dtype, requested, stored, expected):
    source = open_source(flat_images(values, dtype), ReadOptions(value_range=requested))
    task = source.load(Preprocessing(GREY.shape, value_range=stored))
    assert source.value_range == expected
    scaled = np.interp(values, expected or (0, 255), (0, 255))
    np.testing.assert_allclose(shades(task.train), scaled, atol=0.5)


def test_nan_is_refused():
    with pytest.raises(LifelongError, match="NaN"):
        load(flat_images([0.5, np.nan], np.float32))


@pytest.mark.parametrize(
    ("labels", "expected", "order"),
    [
        ([[1], [0], [1]], ["1", "0", "1"], ("0", "1")),
        ([1.0, 0.0, 1.0], ["1", "0", "1"], ("0", "1")),
        (np.eye(4)[[3, 0, 3]], ["3", "0", "3"], ("0", "3")),
        ([10, 2, 700], ["10", "2", "700"], ("2", "10", "700")),
        ([4, -1, 4], ["4", None, "4"], ("4",)),
        (["b10", "b9", "A"], ["b10", "b9", "A"], ("A", "b9", "b10")),
        (["é".encode(), b"a", b""], ["é", "a", None], ("a", "é")),
        (np.array(["b", -1, "a"], object), ["b", None, "a"], ("a", "b")),
        (["caf\u00e9", "cafe\u0301", "caf\u00e9"], ["caf\u00e9"] * 3, ("caf\u00e9",)),
    ],
)
def test_forms_of_labels(labels, expected, order):
    task = load((X, labels))
    assert [name for _, name in contents(task)] == expected
    assert task.class_names == order


def test_only_the_classes_that_occur_are_listed():
    assert load({"x": X, "y": [3, 1, 3], "class_names": list("dcba")}).class_names == ("c", "a")


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        ({"y": [[1, 0], [1, 1], [0, 1]]}, "Row 1 .* several classes"),
        ({"y": [[0.9, 0.1]] * 3}, "one-hot"),
        ({"y": [0, 1]}, "3 images but 2 labels"),
        ({"y": [0, 1.5, 1]}, "not 1.5"),
        ({"y": [0, -2, 1]}, "not -2"),
        ({"y": [1, 2, 1], "class_names": ["a", "b"]}, "label 2 has no name"),
        ({"y": ["scratch", "Scratch", "dent"]}, "'Scratch' and 'scratch'"),
    ],
)
def test_bad_labels_are_refused(extras, cause):
    with pytest.raises(LifelongError, match=cause):
        load({"x": X} | extras)


class LeavesATrace:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("key", ["x", "y", "class_names"])
def test_nothing_is_unpickled(npz, tmp_path, key):
    trace = tmp_path / "unpickled"
    with pytest.raises(LifelongError, match=f"'{key}' holds pickled objects"):
        load(npz(**{"x": X, "y": Y, key: np.array([LeavesATrace(trace)] * 3)}))
    assert not trace.exists()


def test_a_cut_file_is_named(npz):
    path = npz(x=X)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(LifelongError, match=r"parts\.npz: .*not a readable"):
        open_source(path)


def test_a_large_file_needs_little_more_memory_than_its_decoded_images(npz, monkeypatch):
    monkeypatch.setattr(chunks, "BATCH_BYTES", 2**14)
    source = open_source(npz(x=np.zeros((1000, 64, 64), np.float32)))
    tracemalloc.start()
    task = source.load(Preprocessing((64, 64, 1)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * task.train.store.nbytes
