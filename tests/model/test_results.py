import csv

import numpy as np
import pytest
from PIL import Image

from tf_lifelong import LifelongError
from tf_lifelong.model.results import Encoding, Samples, save_samples

ODD_NAMES = np.array(["T-shirt/top", "../x", "=1+1"])


def encoding(class_probs, class_names, **others):
    tasks = {"task_probs": np.ones((len(class_probs), 1)), "task_names": np.array(["@t"])}
    return Encoding(class_probs=class_probs, class_names=class_names, version=1, **tasks, **others)


@pytest.fixture
def samples():
    images = np.random.default_rng(0).integers(256, size=(3, 16, 16, 1), dtype=np.uint8)
    return Samples(images, ODD_NAMES, np.array([".."] * 3))


def test_odd_names_stay_inside_the_folder(samples, tmp_path):
    samples.save(tmp_path / "out")
    files = sorted(tmp_path.rglob("*.png"), key=lambda path: path.name)
    assert [path.parent.name for path in files] == ["T-shirt%2Ftop", "%2E%2E%2Fx", "%3D1%2B1"]
    assert {path.parents[2] for path in files} == {tmp_path / "out"}
    np.testing.assert_array_equal([Image.open(path) for path in files], samples.x[..., 0])


def test_a_folder_in_use_is_refused(samples, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(LifelongError, match="not an empty folder"):
        samples.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_csv_keeps_awkward_paths_and_every_digit(tmp_path):
    paths = np.array(['a,"b"\nc.png', "é\udcff.png"])
    z, probs = np.float32([[1 / 3], [-1e-20]]), np.ones((2, 1), np.float32)
    encoding(probs, np.array(["c"]), z=z, path=paths).save(tmp_path / "e.csv")
    with (tmp_path / "e.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == ['a,"b"\nc.png', "é\\udcff.png"]
    np.testing.assert_array_equal(np.float32([row["z0"] for row in rows]), z[:, 0])


def test_a_csv_holds_no_formula(tmp_path):
    encoding(np.eye(3), ODD_NAMES, path=ODD_NAMES).save(tmp_path / "e.csv")
    with (tmp_path / "e.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["T-shirt/top", "../x", "'=1+1"]
    assert (rows[2]["path"], rows[2]["task"], rows[2]["class:=1+1"]) == ("'=1+1", "'@t", "1")


@pytest.mark.parametrize(
    ("name", "limit"), [("x.npz", "that are free"), ("x", "that are free"), ("x.png", "10,000")]
)
def test_more_images_than_fit_are_refused_before_any_is_written(samples, tmp_path, name, limit):
    with pytest.raises(LifelongError, match=f"limit .*{limit}"):
        save_samples([samples], 10**15, tmp_path / name)
    assert not list(tmp_path.iterdir())
