import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import GREY, contents, load, shades, write_images
from tf_lifelong.data.check import check_source
from tf_lifelong.data.readers import decoding, files, open_source
from tf_lifelong.errors import LifelongError

PARTS = [
    ("train", "test"),
    ("Training", "Validation"),
    ("seg_train", "seg_test"),
    ("train_images", "val_images"),
    ("Training Set", "Test Set"),
    ("trainset", "testset"),
    ("TrainData", "DevData"),
    ("train2017", "val2017"),
    ("leaf-train", "leaf-eval"),
    ("asl_alphabet_train", "test"),
]
CLASSES = ["cat", "Dog", "train", "bullet_train", "test tube", "mask", "7", "größe"]
CLUTTER = [".DS_Store", "README.txt", "docs/notes.txt", "__MACOSX/a/b.png", "sizes.csv"]


def make(root, *paths):
    """Write each image in a shade of its own, and any other file as text."""
    return write_images(
        root, {p: n if p.endswith("png") else b"0 1" for n, p in enumerate(paths, 2)}
    )


def pack(folder):
    return Path(shutil.make_archive(folder, "zip", folder))


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    parts=st.sampled_from(PARTS),
    classes=st.lists(st.sampled_from(CLASSES), min_size=2, max_size=4, unique=True),
    wrapper=st.sampled_from(["", "set/", "data/", "export/", "export/images/"]),
    level=st.sampled_from(["", "{part}/", "images/"]),
    inside=st.sampled_from(["", "images/", "{name}/", "2024-05/"]),
    clutter=st.lists(st.sampled_from(CLUTTER), unique=True),
    packed=st.booleans(),
)
def test_a_layout_never_becomes_a_class(parts, classes, wrapper, level, inside, clutter, packed):
    layout, expected = dict.fromkeys(clutter, b"a,b\n1,2"), []
    for part in parts:
        expected.append([(len(layout) + n + 2, name) for n, name in enumerate(classes)])
        for shade, name in expected[-1]:
            path = f"{wrapper}{part}/{level}{name}/{inside}a.png"
            layout[path.format(part=part, name=name)] = shade
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_images(Path(scratch) / "set", layout)
        source = open_source(pack(folder) if packed else folder)
        task = source.as_task(source.require(GREY, source.task_parts))
    assert [sorted(contents(task, part)) for part in ("train", "test")] == expected


@pytest.mark.parametrize(
    ("paths", "train", "test"),
    [
        ("a/train/x.png a/test/x.png b/Training/x.png", [(2, "a"), (4, "b")], [(3, "a")]),
        ("train/a/x.png test/unknown/x.png val/a/x.png", [(2, "a")], [(4, "a")]),
        ("train/a/x.png test/test/x.png", [(2, "a")], []),
        ("s_train/a/x.png s_test/a/x.png s_pred/s_pred/x.png", [(2, "a")], [(3, "a")]),
        (
            "train/bus/x.png train/train/x.png test/train/x.png",
            [(2, "bus"), (3, "train")],
            [(4, "train")],
        ),
        ("train_images/x.png test_images/x.png", [(2, None)], [(3, None)]),
        ("images/x.png", [(2, None)], []),
        ("images/a/x.png images/b/x.png", [(2, "a"), (3, "b")], []),
        ("set/a/x.png set/b/x.png", [(2, "a"), (3, "b")], []),
        ("owl/x.png", [(2, "owl")], []),
        ("mask/x.png no_mask/x.png", [(2, "mask"), (3, "no_mask")], []),
        ("gloves/a.png masks/b.png", [(2, "gloves"), (3, "masks")], []),
        ("bullet_train/x.png test_tube/x.png", [(2, "bullet_train"), (3, "test_tube")], []),
        ("a/images/x.png a/boxes.txt b/images/x.png", [(2, "a"), (4, "b")], []),
        (
            "a/may/x.png a/june/x.png b/may/x.png b/june/x.png",
            [(3, "a"), (2, "a"), (5, "b"), (4, "b")],
            [],
        ),
    ],
)
def test_layouts_that_are_read(tmp_path, paths, train, test):
    task = load(make(tmp_path / "set", *paths.split()))
    assert (contents(task), contents(task, "test")) == (train, test)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ("images/x.png labels/x.txt", "labels/ holds boxes"),
        ("train/images/x.png train/labels/x.txt", "labels/ holds boxes"),
        ("images/train/x.png images/val/x.png labels/train/x.txt", "labels/ holds boxes"),
        ("JPEGImages/x.png Annotations/x.xml", "Annotations/ holds boxes"),
        ("images/x.png masks/x.png", "masks/ holds masks"),
        ("images/x.png labels/y.png", "labels/ holds masks"),
        ("a/images/x.png a/Masks/x.png b/images/x.png", "Masks/ holds masks"),
        ("a/x.png a/mask/x.png b/x.png", "mask/ holds masks"),
        ("train/x.png train_masks/x.png", "train_masks/ holds masks"),
        ("scans/x.png masks/x.png", "masks/ holds masks"),
        ("train/good/x.png test/good/x.png ground_truth/bad/x.png", "ground_truth/ holds masks"),
        ("a/x.png a/x_mask.png b/x.png", r"x_mask\.png and the files named like it are masks"),
        ("images/x.png thumbnails/x.png", "images is not a class"),
        ("a/x.png b/x.png test/x.png", "parts or classes: a, b beside test"),
        ("lernen/a/x.png lernen/b/x.png probe/a/x.png probe/b/x.png", "which level"),
        ("one/train/a/x.png one/test/a/x.png two/train/a/x.png", "holds the parts of a dataset"),
        ("export/train/x.png export/test/x.png", "holds the parts of a dataset"),
        ("export/images/x.png", "give .*export as the source"),
        ("train/train/a/x.png train/val/a/x.png", "holds further parts"),
    ],
)
def test_layouts_that_are_named_and_refused(tmp_path, paths, cause):
    with pytest.raises(LifelongError, match=cause):
        load(make(tmp_path, *paths.split()))


def test_photos_in_unclear_folders_can_still_be_encoded(tmp_path):
    source = open_source(make(tmp_path, "n/a/x.png", "n/b/x.png", "s/a/x.png", "s/b/x.png"))
    images, class_names, _ = source.load_all(GREY)
    assert (shades(images), class_names, check_source(source).ok) == ([2, 3, 4, 5], (), False)
    with pytest.raises(LifelongError, match="which level"):
        source.load_test(GREY)


def test_check_prints_the_layout(tmp_path):
    make(tmp_path, "data/seg_train/a/x.png", "data/seg_test/a/x.png", "data/seg_pred/x.png")
    assert (
        "Layout: folders for the parts, in data/: seg_train/ is learned; seg_test/ tests; "
        "seg_pred/ is used neither to learn nor to test\n"
    ) in str(check_source(tmp_path))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("a/x.png b/x.png", [(2, "a"), (3, "b")]),
        ("export/a/x.png export/b/x.png __MACOSX/export/._x.png", [(2, "a"), (3, "b")]),
        ("pets/x.png", [(2, None)]),
        ("owl/x.png", [(2, "owl")]),
    ],
)
def test_an_archive_is_read_in_place(tmp_path, paths, expected):
    archive = pack(make(tmp_path / "pets", *paths.split()))
    shutil.rmtree(tmp_path / "pets")
    task = load(archive)
    assert (task.name, contents(task)) == ("pets", expected)
    assert open_source(archive).load_all(GREY)[2][0] == f"{archive}/{paths.split()[0]}"
    assert list(tmp_path.iterdir()) == [archive]


@pytest.fixture
def archive_of(tmp_path):
    image = (make(tmp_path, "x.png") / "x.png").read_bytes()

    def archive_of(*names, content=image, method=zipfile.ZIP_STORED):
        with zipfile.ZipFile(tmp_path / "set.ZIP", "w", method) as archive:
            for name in names:
                archive.writestr(name, content)
        return tmp_path / "set.ZIP"

    return archive_of


def test_names_from_windows_and_macos(archive_of):
    path = archive_of("a\\x.png", "cafXX/x.png")
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert load(path).class_names == ("a", "café")


@pytest.mark.parametrize("name", ["../x.png", "a/../../x.png", "/x.png", "C:\\x.png", "..\\x.png"])
def test_an_entry_that_points_outside_is_refused(archive_of, name):
    with pytest.raises(LifelongError, match="points outside the archive"):
        open_source(archive_of("a/x.png", name))


def test_an_archive_that_expands_too_far_is_refused(archive_of, monkeypatch):
    monkeypatch.setattr(files, "EXEMPT_BYTES", 500_000)
    with pytest.raises(
        LifelongError, match="expands to 1,000,000 bytes, past the limit of 500,000"
    ):
        open_source(archive_of("x.png", content=bytes(10**6), method=zipfile.ZIP_DEFLATED))


def test_damaged_archives_and_entries_are_named(archive_of):
    path = archive_of("a.png", "b.png")
    path.write_bytes(path.read_bytes().replace(b"IDAT", b"idat", 1))
    with pytest.raises(LifelongError, match=r"a\.png: .*archive is damaged"):
        load(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(LifelongError, match="not a readable zip"):
        load(path)
    with pytest.raises(LifelongError, match="other than deflate"):
        load(archive_of("a.png", method=zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("pixels_for_threads", [1, 10**9], ids=["threads", "processes"])
def test_workers_read_an_archive(tmp_path, monkeypatch, pixels_for_threads):
    monkeypatch.setattr(decoding, "PIXELS_PER_JOB", 1)
    monkeypatch.setattr(decoding, "FEWEST_PIXELS_FOR_THREADS", pixels_for_threads)
    archive = pack(make(tmp_path / "set", *(f"{n}.png" for n in range(40))))
    assert shades(load(archive).train) == list(range(2, 42))
