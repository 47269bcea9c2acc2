import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.helpers import COLOUR, GREY, contents, flat_images, load, shades, write_images
from tf_lifelong.data.readers import ReadOptions, decoding, open_source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing


def test_class_folders_get_a_seeded_hold_out_that_follows_the_pixels(tmp_path):
    write_images(tmp_path, {f"{'cat' if n < 20 else 'dog'}/{n}.png": n for n in range(60)})
    task = open_source(tmp_path).load(GREY)
    assert 2 <= len(task.test) <= 12
    assert sorted(shades(task.train) + shades(task.test)) == list(range(60))
    assert shades(load(tmp_path, holdout=0.1, seed=0).test) == shades(task.test)
    assert shades(load(tmp_path, holdout=0.1, seed=1).test) != shades(task.test)
    assert not task.bare_labels
    write_images(tmp_path, {f"cat/later{n}.png": n for n in range(60, 90)})
    later = shades(open_source(tmp_path).load(GREY).test)
    assert [shade for shade in later if shade < 60] == shades(task.test)


@pytest.mark.parametrize(
    ("train", "test"), [("train", "test"), ("Train", "VAL"), ("TRAIN", "Valid")]
)
def test_a_given_split_matches_classes_by_name(tmp_path, train, test):
    layout = {f"{train}/{name}/a.png": name for name in (1, 2, 10)} | {f"{test}/10/a.png": 99}
    task = load(write_images(tmp_path, layout))
    assert task.class_names == ("1", "2", "10")
    assert contents(task) == [(1, "1"), (2, "2"), (10, "10")]
    assert contents(task, "test") == [(99, "10")]


@pytest.mark.parametrize(("test", "tested"), [("test/a/x.png", 2), ("test/x.png", 3)])
def test_the_first_labelled_one_of_test_and_val_tests(tmp_path, test, tested):
    source = open_source(write_images(tmp_path, {"train/a/x.png": 1, test: 2, "val/a/x.png": 3}))
    task = source.load(GREY)
    assert (shades(task.train), shades(task.test)) == ([1], [tested])
    assert sorted(shades(source.load_all(GREY)[0])) == [1, 2, 3]


def test_a_flat_folder_is_unlabelled_and_in_natural_order(tmp_path):
    source = open_source(write_images(tmp_path, {f"shot{n}.png": n for n in (10, 2, 1)}))
    images, class_names, paths = source.load_all(GREY)
    assert (shades(images), images.labels.tolist(), class_names) == ([1, 2, 10], [-1] * 3, ())
    assert paths == [str(tmp_path / f"shot{n}.png") for n in (1, 2, 10)]


def test_a_single_file(tmp_path):
    task = load(write_images(tmp_path, {"part.png": 7}) / "part.png")
    assert (task.name, contents(task)) == ("part", [(7, None)])


@pytest.mark.parametrize(
    "layout",
    [
        {"cat/a.png": 1, "unlabelled/a.png": 2},
        {"train/cat/a.png": 1, "train/Unlabeled/a.png": 2},
        {"train/cat/may/a.png": 1, "unlabelled/june/a.png": 2},
    ],
)
def test_partly_labelled_folders(tmp_path, layout):
    assert contents(load(write_images(tmp_path, layout))) == [(1, "cat"), (2, None)]


@pytest.mark.parametrize("names", [("bus", "train"), ("invalid", "valid")])
def test_a_class_may_have_the_name_of_a_part(tmp_path, names):
    assert load(write_images(tmp_path, {f"{n}/a.png": 0 for n in names})).class_names == names


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["train/a/x.png", "test/a/x.png", "old/x.png"], "parts or classes: old beside"),
        (["export/cat/x.png", "export/dog/x.png"], "give .*export as the source"),
        (["cat/x.png", "cover.png"], r"cover\.png: .*outside the class folders"),
        (["test/cat/x.png"], "only a test part"),
        (["train/scratch/x.png", "test/Scratch/x.png"], "'Scratch' and 'scratch'"),
        ([".hidden.png"], "holds no images"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, paths, cause):
    with pytest.raises(LifelongError, match=cause):
        load(write_images(tmp_path, dict.fromkeys(paths, 0)))


def test_clutter_is_counted_and_is_neither_image_nor_class(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    junk = [".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "desktop.ini", "cat/a.txt", "docs/a.txt"]
    copies = ["__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg"]
    layout = {"cat/a.jpg": 5} | dict.fromkeys(junk, b"junk") | dict.fromkeys(copies, 2)
    assert contents(load(write_images(tmp_path, layout))) == [(5, "cat")]
    assert "skipped as not images: 8" in caplog.text


def test_file_names_do_not_decide_what_is_read(tmp_path):
    layout = {"猫/1.JPG": 1, "猫/2 größe.jpg": 2, "猫/3": 3, "猫/4.dat": 4}
    assert contents(load(write_images(tmp_path, layout))) == [(n, "猫") for n in (1, 2, 3, 4)]


def test_links_are_followed(tmp_path):
    write_images(tmp_path, {"archive/a.png": 1, "set/dog/a.png": 2})
    (tmp_path / "set/cat").symlink_to(tmp_path / "archive")
    assert contents(load(tmp_path / "set")) == [(1, "cat"), (2, "dog")]


@pytest.mark.parametrize(
    "links", [{"a/up": "."}, {"a/above": ".."}, {"a/to_b": "b", "b/to_a": "a"}]
)
def test_a_loop_of_links_is_refused(tmp_path, links):
    root = write_images(tmp_path / "set", {"a/x.png": 1, "b/x.png": 2})
    for link, target in links.items():
        (root / link).symlink_to(root / target)
    with pytest.raises(LifelongError, match="links form a loop"):
        open_source(root)


def test_links_that_multiply_are_refused(tmp_path):
    write_images(tmp_path, {"30/x.png": 1})
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(LifelongError, match="limit of 10 paths"):
        open_source(tmp_path / "0")


def test_endless_nesting_is_refused(tmp_path):
    with pytest.raises(LifelongError, match="limit of 64 levels"):
        open_source(write_images(tmp_path, {"a/" * 70 + "x.png": 1}))


@pytest.mark.parametrize("target", ["unmounted", "dog"])
def test_a_broken_link_is_a_bad_file(tmp_path, target):
    (write_images(tmp_path, {"cat/x.png": 1}) / "dog").symlink_to(tmp_path / target)
    with pytest.raises(LifelongError, match="dog: The link"):
        load(tmp_path)
    assert load(tmp_path, skip_bad=True).class_names == ("cat",)


def test_a_pipe_is_a_bad_file_and_is_not_opened(tmp_path):
    os.mkfifo(write_images(tmp_path, {"a.png": 1}) / "b.png")
    with pytest.raises(LifelongError, match=r"b\.png: This is a pipe"):
        load(tmp_path)


def test_raw_files_are_skipped_and_counted(tmp_path):
    source = open_source(write_images(tmp_path, {"a.jpg": 5, "a.CR2": 2, "b.dng": 3}))
    assert (shades(source.load_all(GREY)[0]), len(source.skipped_files)) == ([5], 2)
    with pytest.raises(LifelongError, match="camera raw"):
        load(tmp_path / "b.dng")


@pytest.mark.parametrize(("names", "bare"), [(("0", "01", "7"), True), (("0", "b"), False)])
def test_numbered_folders_are_bare_labels(tmp_path, names, bare):
    task = load(write_images(tmp_path, {f"{name}/a.png": 0 for name in names}))
    assert (task.class_names, task.bare_labels) == (names, bare)


def test_latin_1_is_refused_in_a_class_and_escaped_elsewhere(tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    with pytest.raises(LifelongError, match="not UTF-8: caf%E9"):
        open_source(write_images(tmp_path / "set", {f"{latin}/a.png": 1}))
    source = open_source(write_images(tmp_path / latin, {f"cat/{latin}.png": 1}))
    assert source.name == "caf%E9"
    assert source.load_all(GREY)[2] == [f"{tmp_path}/caf%E9/cat/caf%E9.png"]


def test_nfc_and_nfd_spellings_are_one_class(tmp_path):
    task = load(write_images(tmp_path, {"train/caf\u00e9/a.png": 1, "test/cafe\u0301/a.png": 2}))
    assert task.class_names == ("caf\u00e9",)
    assert contents(task, "test") == [(2, "caf\u00e9")]


def test_mixed_sizes_and_channels_meet_at_the_model_shape(tmp_path, caplog):
    layout = {"a.png": np.full((40, 90), 9, np.uint8), "b.png": np.full((8, 8, 3), 7, np.uint8)}
    source = open_source(write_images(tmp_path, layout), ReadOptions(holdout=0))
    assert source.shape == (24, 49, 3)
    assert shades(source.load(COLOUR).train) == [9, 7]
    assert "colour" not in caplog.text
    assert shades(source.load(GREY).train) == [9, 7]
    assert "loses its colour" in caplog.text


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_the_natural_shape_is_upright(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (40, 20)).save(tmp_path / name, exif=exif)
    assert open_source(tmp_path).shape == (40, 20, 1)


def test_twelve_bit_files_share_one_range(tmp_path):
    dim, bright = flat_images([819, 4095], np.uint16)
    write_images(tmp_path, {"a.png": dim, "b.tif": bright, "c.png": 80})
    source = open_source(tmp_path, ReadOptions(holdout=0))
    assert shades(source.load(GREY).train) == [51, 255, 80]
    assert source.value_range == (0, 4095)
    assert shades(load(tmp_path, value_range=(0, 819)).train) == [255, 255, 25]


def test_all_bad_files_are_named_at_once_and_skipped_only_on_request(tmp_path, caplog):
    whole = (write_images(tmp_path, {"cat/a.png": 1, "dog/z.png": 2}) / "cat/a.png").read_bytes()
    bad = {"cat/cut.png": whole[:45], "dog/empty.jpg": b"", "eel/phone.HEIC": b"\0\0\0\x18ftypheic"}
    write_images(tmp_path, bad)
    with pytest.raises(LifelongError) as refusal:
        load(tmp_path)
    task = load(tmp_path, skip_bad=True)
    assert (contents(task), task.class_names) == ([(1, "cat"), (2, "dog")], ("cat", "dog"))
    for name in bad:
        assert name in str(refusal.value) and name in caplog.text


def test_skipping_cannot_leave_nothing(tmp_path):
    with pytest.raises(LifelongError, match=r"a\.png: The file is empty"):
        load(write_images(tmp_path, {"a.png": b""}), skip_bad=True)


def test_evaluation_decodes_only_the_test_part(tmp_path):
    source = open_source(write_images(tmp_path, {"train/a/bad.png": b"", "test/b/x.png": 5}))
    task = source.load_test(GREY)
    assert (len(task.train), task.class_names, contents(task, "test")) == (0, ("b",), [(5, "b")])


def test_workers_keep_the_order_and_follow_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIXELS_PER_JOB", 1)
    for first in (0, 100):
        expected = list(range(first, first + 2 * decoding.FEWEST_JOBS_FOR_PROCESSES))
        monkeypatch.chdir(write_images(tmp_path / str(first), {f"a/{n}.png": n for n in expected}))
        task = load(Path())
        assert (task.name, shades(task.train)) == (str(first), expected)


def test_a_script_needs_neither_a_main_guard_nor_tensorflow(tmp_path):
    folder = write_images(tmp_path / "set", {f"{n}.png": n for n in range(40)})
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from tf_lifelong.data import check\n"
        "from tf_lifelong.data.readers import decoding\n"
        "decoding.PIXELS_PER_JOB = 1\n"
        "print('started', flush=True)\n"
        "task = check.check_source(sys.argv[1]).task\n"
        "print(len(task.train) + len(task.test), 'tensorflow' in sys.modules)\n"
    )
    output = subprocess.check_output([sys.executable, script, folder], text=True)
    assert output == "started\n40 False\n"


def test_decoding_stays_a_bounded_distance_ahead(tmp_path, monkeypatch):
    path, read = str(write_images(tmp_path, {"a.png": 0}) / "a.png"), []
    files = decoding.Files()
    monkeypatch.setattr(files, "image_file", lambda path: read.append(path) or path)
    monkeypatch.setattr(decoding, "_cores", lambda: 2)
    shape = (224, 224, 3)
    chunks = decoding.decode_files([(path, 0)] * 2000, files, shape, Preprocessing(shape))
    assert len(next(chunks).images) <= 32
    chunks.close()
    assert len(read) <= 5 * 32


def test_reading_imports_no_heavy_library_and_leaves_the_process_alone(tmp_path):
    script = (
        "import os, sys, warnings\n"
        "from PIL import Image, ImageFile\n"
        "from tf_lifelong.data.readers import read_images\n"
        "from tf_lifelong.images import Preprocessing\n"
        "def state():\n"
        "    limits = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES\n"
        "    return limits, dict(os.environ), os.getcwd(), list(warnings.filters)\n"
        "before = state()\n"
        "read_images(sys.argv[1], None, Preprocessing((224, 224, 3)))\n"
        "assert state() == before\n"
        "print(*sys.modules)\n"
    )
    folder = write_images(tmp_path, {f"{n}.png": n for n in range(60)})
    modules = subprocess.check_output([sys.executable, "-c", script, folder], text=True).split()
    assert not {"joblib", "tifffile", "imagecodecs", "pillow_heif", "tensorflow"} & set(modules)


def test_workers_end_when_the_reader_is_killed(tmp_path):
    script = (
        "import signal, sys\n"
        "from tf_lifelong.data.readers import decoding\n"
        "from tf_lifelong.images import Preprocessing\n"
        "shape, listing = (128, 128, 3), [(sys.argv[1], 0)] * 10_000\n"
        "for _ in decoding.decode_files(listing, decoding.Files(), shape, Preprocessing(shape)):\n"
        "    signal.raise_signal(signal.SIGKILL)\n"
    )
    command = [sys.executable, "-c", script, write_images(tmp_path, {"a.png": 0}) / "a.png"]
    # The workers share the captured pipes, so this returns only once they have all ended.
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == -signal.SIGKILL
