import numpy as np
import pytest

from tests.data.helpers import COLOUR, flat_images, write_images
from tf_lifelong.data.check import check_source
from tf_lifelong.data.readers import ReadOptions

REPORT = """\
Task: parts
Layout: folders for the parts: train/ is learned; unlabelled/ is learned without labels; test/ tests
Shape: typically 16x16x1; the model sees 16x16x1
Values: 8-bit

Class            Train      Test
dent                 2         1
(unlabelled)         1         0
Total                3         1

Note: too few images to learn well (under 10): dent (2).
Note: too few images to test well (under 5): dent (1).
Test images that are also training images: 1
  parts/test/dent/copy.png = parts/train/dent/b.png
Skipped, as not images: 1
  parts/notes.txt
Bad files: 1
  parts/train/dent/empty.png: The file is empty.

Not ready to train: mend, remove or skip the bad files."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = {"train/dent/a.png": 1, "train/dent/b.png": 2, "unlabelled/c.png": 3}
    faults = {"test/dent/copy.png": 2, "train/dent/empty.png": b"", "notes.txt": b"notes"}
    write_images(tmp_path / "parts", good | faults)
    return "parts"


def test_the_report_names_every_finding(folder):
    assert str(check_source(folder)) == REPORT


@pytest.mark.parametrize("skip_bad", [False, True])
def test_bad_files_fail_the_check_unless_they_are_to_be_skipped(folder, skip_bad):
    assert check_source(folder, None, ReadOptions(skip_bad=skip_bad)).ok == skip_bad


def test_a_folder_of_only_bad_files_still_gets_a_report(tmp_path):
    check = check_source(write_images(tmp_path, {"cat/a.png": b"", "cat/b.png": b""}))
    assert (check.ok, len(check.bad_files), check.sheet_rows(3)) == (False, 2, {})
    assert str(check).endswith("there are no training images.")


def test_the_sheet_shows_fitted_images_from_across_each_class():
    labels = ["a"] * 6 + ["b", ""]
    rows = check_source((flat_images(range(8)), labels), COLOUR, ReadOptions(holdout=0)).sheet_rows(
        3
    )
    assert {name: row[:, 0, 0, 0].tolist() for name, row in rows.items()} == {
        "a": [0, 2, 4],
        "b": [6],
        "(unlabelled)": [7],
    }
    assert rows["a"].shape == (3, *COLOUR.shape)


def test_arrays_report_their_range_and_duplicates_by_row():
    x = flat_images([0.1, 0.2, 0.3], np.float32)
    check = check_source({"x_train": x[:2], "x_test": x[:0:-1]})
    assert check.duplicates == [("test[1]", "train[1]")]
    assert "Values: 0 is black and 1 is white" in str(check)
