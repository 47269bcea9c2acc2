from types import SimpleNamespace

import numpy as np
import pytest

from tests.data.helpers import GREY, contents, flat_images, load, shades, write_images
from tf_lifelong.data.readers import SAMPLES, ReadOptions, choose_shape, open_source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing


@pytest.mark.parametrize(("name", "first_class"), [("mnist", "0"), ("fashion", "T-shirt/top")])
def test_the_samples_are_balanced_and_named(name, first_class):
    source = open_source(f"sample:{name}")
    task = source.load(Preprocessing(source.shape))
    assert (task.name, source.shape, task.class_names[0]) == (name, (28, 28, 1), first_class)
    assert np.bincount(task.train.labels).tolist() == [600] * 10
    assert np.bincount(task.test.labels).tolist() == [100] * 10


def test_the_samples_are_small():
    assert sum(path.stat().st_size for path in SAMPLES.values()) < 5_000_000


def test_naming_a_task(tmp_path):
    folder = write_images(tmp_path / "year=2025", {"a.png": 0})
    assert open_source("digits=sample:mnist").name == "digits"
    assert open_source("digits=sample:mnist", ReadOptions(name="other")).name == "other"
    assert open_source(str(folder)).name == "year=2025"
    assert open_source(f"site/a={folder}").name == "site/a"


def test_an_open_source_is_returned_as_it_is():
    source = open_source("sample:mnist")
    assert open_source(source) is source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mnist.npz", "no file or folder 'mnist.npz'"),
        ("photos/cast", "no file or folder 'photos/cast'"),
        ("photos/year=2025", "no file or folder 'photos/year=2025'"),
        ("hub:mnist", "no file or folder 'hub:mnist'"),
        ("name=", "no file or folder ''"),
        ("sample:fashon", "Did you mean 'sample:fashion'"),
        (42, "not int"),
    ],
)
def test_a_missing_source_is_reported_on_opening(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(write_images(tmp_path, {"photos/cats/a.png": 0}))
    with pytest.raises(LifelongError, match=message):
        open_source(source)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(28, 28, 1)], (28, 28, 1)),
        ([(28, 28, 1), (32, 32, 3)], (32, 32, 3)),
        ([(8, 8, 1)], (16, 16, 1)),
        ([(3000, 4000, 3)], (48, 64, 3)),
        ([(20, 2000, 1), (40, 20, 1)], (40, 64, 1)),
    ],
)
def test_sources_meet_at_one_shape(shapes, expected):
    assert choose_shape(SimpleNamespace(shape=shape) for shape in shapes) == expected


def test_encoding_and_evaluating_hold_nothing_out():
    images = flat_images(range(30))
    assert shades(open_source(images).load_test(GREY).test) == list(range(30))
    split, _, paths = open_source({"x_test": images[20:], "x_train": images[:20]}).load_all(GREY)
    assert (shades(split), paths) == (list(range(30)), None)


def test_small_classes_are_kept_and_named(caplog):
    labels = ["common"] * 300 + ["rare"] * 3 + ["scarce"] * 20
    images = flat_images([9] * len(labels))
    tested = [*range(30), 303, 304]
    test = {"x_test": images[tested], "y_test": np.array(labels)[tested]}
    task = load({"x_train": images, "y_train": labels} | test)
    assert np.bincount(task.train.labels).tolist() == [300, 3, 20]
    assert "to learn well (under 10): rare (3)." in caplog.text
    assert "to test well (under 5): rare (0), scarce (2)." in caplog.text


def test_a_class_without_training_images_is_left_out(caplog):
    x = flat_images([1, 2])
    task = load({"x_train": x, "y_train": ["b", "b"], "x_test": x, "y_test": ["a", "b"]})
    assert (task.class_names, contents(task, "test")) == (("b",), [(2, "b")])
    assert "no training images: a." in caplog.text


def test_a_hold_out_replaces_a_test_part_without_labels():
    arrays = {"x_train": flat_images(range(20)), "y_train": [0] * 20, "x_test": flat_images([99])}
    task = load(arrays, holdout=0.5)
    assert len(task.test) and sorted(shades(task.train) + shades(task.test)) == list(range(20))


def test_a_labelled_validation_part_replaces_a_test_part_with_hidden_labels():
    parts = {"train": (7, 0), "test": (8, -1), "val": (9, 0)}
    arrays = {f"x_{part}": flat_images([shade]) for part, (shade, _) in parts.items()}
    arrays |= {f"y_{part}": [label] for part, (_, label) in parts.items()}
    assert contents(load(arrays), "test") == [(9, "0")]
    assert shades(open_source(arrays).load_all(GREY)[0]) == [7, 9, 8]
