"""The inputs that are easy to misread, each through `check`, `train`, `learn` and `classify`."""

import csv
import io
import re
import shutil
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import PngImagePlugin

import tf_lifelong
from tests.data.helpers import write_images
from tests.support import contents, photos
from tests.test_images import SWAPPED, deepen, encode, heic, tiff

IMAGES, LABELS = photos("lake", "leaves", per_class=12)
IMAGES[:, 0, 0], IMAGES[:, 0, 1] = 0, 255  # Any range is then plain, whatever the photos hold.
RGB = {"photometric": "rgb"}
MISTYPED_EXIF = b"Exif\0\0II*\0" + struct.pack("<IHHHI4sI", 8, 1, 282, 2, 3, b"72\0\0", 0)
LONG_TEXT = PngImagePlugin.PngInfo()
LONG_TEXT.add_text("history", "layer " * 200_000, zip=True)


def files(*patterns, write=encode):
    """Return every image under each pattern of names."""
    rows = list(enumerate(zip(IMAGES, LABELS, strict=True)))
    return {p.format(n=n, label=label): write(x) for p in patterns for n, (x, label) in rows}


def jpeg(image, **options):
    return encode(image, "JPEG", quality=100, subsampling=0, **options)


def with_no_data(image):
    values = deepen(image, 1, "f4")
    values[0, 0] = -9999
    return tiff((values, RGB))


WRITERS = {
    "12-bit PNG": lambda x: imagecodecs.png_encode(deepen(x, 4095, "u2")),
    "planar TIFF": lambda x: tiff(
        (deepen(x, 65535, "u2").transpose(2, 0, 1), RGB | {"planarconfig": 2})
    ),
    "big-endian TIFF": lambda x: tiff(
        (deepen(x, 4095, "i2"), RGB | {"compression": "zlib"}), byteorder=">"
    ),
    "float TIFF": lambda x: tiff((deepen(x, 1, "f4"), RGB)),
    "no-data value": with_no_data,
    "TIFF thumbnail": lambda x: tiff((x, RGB), (x[::4, ::4], RGB | {"subfiletype": 1})),
    "colour profile": lambda x: encode(x[..., ::-1], icc_profile=SWAPPED),
    "long metadata": lambda x: encode(x, pnginfo=LONG_TEXT),
    "mistyped EXIF": lambda x: jpeg(x, exif=MISTYPED_EXIF),
    "no end marker": lambda x: jpeg(x)[:-2],
    "HEIC": heic,
}
TABLE = "id;Label\n" + "".join(f"{n};{label}\n" for n, label in enumerate(LABELS))
READABLE = {
    **{name: lambda w=write: files("{label}/{n}.img", write=w) for name, write in WRITERS.items()},
    "split names": lambda: files("seg_train/{label}/{n}.png", "seg_test/{label}/{n}.png"),
    "doubled folders": lambda: files("train/train/{label}/{n}.png", "test/test/{label}/{n}.png"),
    "labels in a table": lambda: files("train_images/{n}.png") | {"train.csv": TABLE.encode()},
    "raw beside JPEG": lambda: (
        files("{label}/{n}.jpg", write=jpeg)
        | files("{label}/{n}.NEF", write=lambda x: tiff((x[::4, ::4], RGB)))
    ),
}


@pytest.fixture
def commands(tiny_backbone, photo_run, tmp_path):
    """The arguments of each command on the source `data`."""
    shutil.copytree(photo_run, tmp_path / "old")
    model = "--backbone", tiny_backbone, "--no-generator"
    return {
        "check": ("check", "data", "--backbone", tiny_backbone),
        "train": ("train", "--task", "data", "--out", "new", *model),
        "learn": ("learn", "old", "data", "--accept-labels", "--accept-forgetting"),
        "classify": ("classify", "new", "data"),
    }


@pytest.mark.parametrize("case", READABLE)
def test_an_awkward_source_is_learned_like_a_clean_one(cli, commands, tmp_path, case):
    write_images(tmp_path / "data", READABLE[case]())
    outputs = {name: cli(*arguments).out for name, arguments in commands.items()}
    counted = re.findall(r"^(\w+) +(\d+) +\d+$", outputs["check"], re.MULTILINE)[:-1]
    assert [name for name, _ in counted] == ["lake", "leaves"]
    for run in ("new", "old"):
        learned = tf_lifelong.info(run)["classes"][-2:]
        assert [(each["name"], str(each["images"])) for each in learned] == counted
    model, rows = tf_lifelong.load("new"), list(csv.DictReader(io.StringIO(outputs["classify"])))
    order = [int(Path(row["file"]).stem) for row in rows]
    assert sorted(order) in (list(range(24)), sorted([*range(24)] * 2))
    clean = model.encode(IMAGES[order])
    assert np.abs(model.encode("data").embedding - clean.embedding).max() < 0.02
    assert [row["label"] for row in rows] == clean.label.tolist()


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (
            files("images/{n}.png") | files("labels/{n}.txt", write=lambda _: b"0 .5 .5 .2 .2"),
            "boxes",
        ),
        (files("{label}/images/{n}.png", "{label}/masks/{n}.png"), "masks/"),
        (files("caf\udce9/{n}.png", "tea/{n}.png"), "not UTF-8"),
        (files("{label}/{n}.png", write=lambda x: encode(x // 100)), "nearly blank"),
    ],
    ids=["boxes", "masks", "Latin-1", "blank"],
)
def test_a_misleading_source_is_not_learned(cli, commands, tmp_path, layout, message):
    write_images(tmp_path / "data", layout)
    before = contents(tmp_path)
    for name in ("check", "train", "learn"):
        assert message in "".join(cli(*commands[name], status=1))
    assert contents(tmp_path) == before


def test_a_class_folder_that_is_a_broken_link_is_a_bad_file(cli, commands, tmp_path):
    (write_images(tmp_path / "data", files("{label}/{n}.png")) / "moss").symlink_to("gone")
    for name in ("check", "train", "learn"):
        assert "data/moss" in "".join(cli(*commands[name], status=1))


def test_pixels_of_zero_and_one_are_black_and_white(cli, commands):
    bits = np.uint8(np.median(IMAGES) < IMAGES)
    np.savez("data.npz", x=bits, y=LABELS)
    for arguments in commands.values():
        cli(*("data.npz" if word == "data" else word for word in arguments))
    model = tf_lifelong.load("old")
    np.testing.assert_array_equal(
        model.encode("data.npz").embedding, model.encode(255 * bits).embedding
    )


@pytest.mark.parametrize(
    ("first", "later"),
    [(lambda x: x / 127.5 - 1, lambda x: x / 255), (lambda x: np.uint16(x) * 257, np.int64)],
    ids=["0-1 after -1-1", "0-255 after 16 bits"],
)
def test_a_later_source_in_other_units_gets_its_own_range(cli, tiny_backbone, first, later):
    images, labels = photos("sky", "petals", per_class=12)
    images[:, 0, 0], images[:, 0, 1] = 0, 255
    np.savez("a.npz", x=first(IMAGES), y=LABELS)
    np.savez("b.npz", x=later(images), y=labels)
    cli("train", "--task", "a.npz", "--out", "run", "--backbone", tiny_backbone, "--no-generator")
    clean = tf_lifelong.learn(tf_lifelong.load("run"), (images, labels), accept_forgetting=True)
    assert "Ready to train" in cli("check", "b.npz", "--run", "run").out
    cli("learn", "run", "b.npz", "--accept-forgetting")
    np.testing.assert_array_equal(tf_lifelong.load("run").statistics.mean, clean.statistics.mean)
    rows = csv.DictReader(io.StringIO(cli("classify", "run", "b.npz").out))
    assert [row["label"] for row in rows] == clean.classify(images).label.tolist()


def test_a_labelled_validation_part_tests_where_the_test_labels_are_hidden(cli, commands, tmp_path):
    write_images(
        tmp_path / "data", files("train/{label}/{n}.png", "val/{label}/{n}.png", "test/{n}.png")
    )
    assert re.search(r"lake +12 +12", cli(*commands["check"]).out)
    assert re.search(r"Average accuracy: \d", cli(*commands["train"]).out)


def test_numbered_folders_are_bare_labels(cli, commands, tmp_path):
    numbered = {
        name.replace("lake", "0").replace("leaves", "1"): x
        for name, x in files("{label}/{n}.png").items()
    }
    write_images(tmp_path / "data", numbered)
    assert "bare numbers" in cli(*commands["check"]).out
    cli(*commands["train"])
    write_images(tmp_path / "more", {f"0/{n}.png": x for n, x in enumerate(photos("petals")[0])})
    assert "--classes new" in cli("learn", "new", "more", status=1).err
    cli("learn", "new", "more", "--classes", "new")
    assert tf_lifelong.load("new").catalog.classes == ("0", "1", "more/0")


def test_the_table_of_classify_is_learned_once_corrected(cli, photo_run, tmp_path):
    shutil.copytree(photo_run, "run")
    cli("rename", "run", "sky", "=sky")
    images, _ = photos("sky", "leaves", per_class=20, seed=1)
    write_images(tmp_path / "inbox", {f"{n:02}.png": x for n, x in enumerate(images)})
    cli("classify", "run", "inbox", "--out", "answers.csv")
    with Path("answers.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert {row[1] for row in rows[:20]} == {"'=sky"}
    corrected = [*rows[:20], *([row[0], "leaves", *row[2:]] for row in rows[20:])]
    with Path("answers.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *corrected])
    cli("learn", "run", "answers.csv", "--set", "data.holdout=0")
    catalog = tf_lifelong.load("run").catalog
    learned = [(catalog.pair_names(p), catalog.pairs[p].images) for p in catalog.newest_pairs]
    assert sorted(learned) == [(("answers", "=sky"), 20), (("answers", "leaves"), 20)]
