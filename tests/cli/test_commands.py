import csv
import io
import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import yaml
from PIL import Image

import tf_lifelong
from tests.data.helpers import write_images
from tests.support import TINY, assert_same_weights, contents, photos, sample
from tf_lifelong.backbones.backbone import Backbone

LEGEND = "A figure with ~ is an estimate"


@pytest.fixture(autouse=True)
def digits(cli):
    np.savez("digits.npz", **sample("mnist", range(3)))


def write_photos(folder, *classes, per_class=20, seed=1, names=None):
    images, labels = photos(*classes, per_class=per_class, seed=seed)
    pairs = enumerate(zip(images, labels if names is None else names, strict=True))
    return write_images(folder, {f"{label}/{n:02}.png": image for n, (image, label) in pairs})


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_train_then_learn(cli, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(TINY))
    trained = cli("train", "c.yaml", "--task", "digits.npz")
    (run,) = tmp_path.glob("runs/*")
    assert "Average accuracy" in trained.out
    assert ("~" in trained.out, LEGEND in trained.out) == (False, False)
    assert "Task 1, digits: 100%" in trained.err
    assert list(run.glob("logs/events.*"))
    assert_same_weights(tf_lifelong.train(config=run / "config.yaml"), tf_lifelong.load(run))

    np.savez("more.npz", **sample("mnist", [2, 3]))
    learned = cli(
        "learn",
        run,
        "new=more.npz",
        "--test",
        "digits.npz",
        "--accept-forgetting",
        "--accept-labels",
    )
    assert "New classes: 3. Known classes: 2." in learned.err
    assert "Error on real images" in learned.out
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["tasks"], len(metrics["train_seconds"])) == (["digits", "new"], 2)
    assert [[score is None for score in row] for row in metrics["accuracy"]] == [[0, 1], [0, 0]]
    assert Image.open(run / "samples.png").height == 2 * 56 + 2


def test_commands_write_what_the_api_returns(cli, tiny_run, tiny_model):
    images = np.concatenate([np.load("digits.npz")[part] for part in ("x_train", "x_test")])
    Image.fromarray(images[5]).save("five.png")
    expected = {
        ("generate", "-n", 5, "--label", 1, "--seed", 3): tiny_model.generate(5, None, "1", 3).x,
        ("reconstruct", "digits.npz"): tiny_model.reconstruct(images),
        ("reconstruct", "digits.npz", "-n", 130): tiny_model.reconstruct(images[:130]),
        ("interpolate", "five.png", "digits.npz#129"): tiny_model.interpolate(
            images[5:6], images[129:130]
        ),
        ("traverse", "five.png", "--latent", 1): tiny_model.traverse(images[5:6], 1),
    }
    for (command, *arguments), array in expected.items():
        cli(command, tiny_run, *arguments, "--out", "out.npz")
        np.testing.assert_array_equal(np.load("out.npz")["x"], array)

    cli("encode", tiny_run, "digits.npz", "--version", 1, "--out", "out.npz")
    with np.load("out.npz") as encoded:
        assert {"z", "label", "task", "class_probs", "task_probs", "class_names"} <= set(encoded)
        assert (encoded["class_probs"].shape, list(encoded["task_names"])) == ((240, 3), ["digits"])
    scores = json.loads(cli("evaluate", tiny_run, "digits.npz", "--json").out)
    assert scores["average_accuracy"] == tiny_model.records[-1].accuracy[0]


def test_check_draws_a_sheet_at_the_runs_shape(cli, tiny_run):
    assert "Ready to train" in cli("check", "digits.npz", "--run", tiny_run, "--sheet", "s.png").out
    assert Image.open("s.png").height == 3 * 58 - 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --task gone.npz", "no file or folder 'gone.npz'"),
        ("train --task fashion_mnst", "Did you mean 'fashion_mnist'"),
        ("train gone.yaml", "Cannot read the configuration"),
        ("train --presett fast", "unrecognized arguments"),
        ("train --preset quick", "'fast', 'standard' or 'best'"),
        ("train --set out=x", "Unknown setting 'out'"),
        ("train --split 2", "one source"),
        ("train --task digits.npz --split 4", "1 to 3 tasks"),
        ("train --out .", "something other than a run"),
        ("train --out digits.npz", "is a file"),
        ("learn nowhere digits.npz", "does not exist"),
        ("generate RUN --version 7 --out x.png", "it has [1, 2]"),
        ("generate RUN -n 0 --out x.png", "at least 1"),
        ("generate RUN --out x.jpg", "or a folder"),
        ("encode RUN digits.npz --out digits.npz", "is the input"),
        ("traverse RUN digits.npz#240 --out x.png", "has 240 images"),
        ("classify RUN digits.npz --out x.txt", "must be a .csv file"),
        ("rename RUN 0 1", "use `merge`"),
        ("rollback RUN 9", "it has [1, 2]"),
        ("traverse RUN digits.npz --out x.png", "Expected one image"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(
    cli, tiny_run, tmp_path, arguments, message
):
    before = contents(tmp_path)
    status = 2 if "--presett" in arguments else 1
    output = cli(
        *(tiny_run if word == "RUN" else word for word in arguments.split()), status=status
    )
    *notes, error = output.err.splitlines()
    assert (error.startswith("error: "), message in error, output.out) == (True, True, "")
    assert all(note.startswith("Backbone: ") for note in notes)
    assert contents(tmp_path) == before


def test_looking_and_correcting_import_nothing_heavy(run_copy):
    commands = (
        "train --task gone.npz",
        "check sample:mnist",
        "info run",
        "rename run 0 zero",
        "rollback run 1",
    )
    program = (
        "import sys; from tf_lifelong.cli import main;"
        f"codes = [main(command.split()) for command in {commands}];"
        "print(*codes, {'tensorflow', 'sklearn', 'scipy', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout.endswith("1 0 0 0 0 set()\n")


def test_version_names_the_release(cli):
    assert cli("--version").out == f"tf-lifelong {version('tf-lifelong')}\n"


def test_classify_writes_one_table_to_a_file_or_to_stdout(cli, photo_run, tmp_path):
    folder = write_photos(tmp_path / "new", "petals", "sky", per_class=3)
    printed = cli("classify", photo_run, "new").out
    assert cli("classify", photo_run, "new", "--out", "c.csv").out == "c.csv\n"
    assert (tmp_path / "c.csv").read_text("utf-8-sig") == printed
    rows, expected = table(printed), tf_lifelong.classify(photo_run, folder)
    assert list(rows[0])[:4] == ["file", "label", "probability", "unknown"]
    assert [(row["file"], row["label"]) for row in rows] == [
        (f"new/{label}/{n:02}.png", label) for n, label in enumerate(["petals"] * 3 + ["sky"] * 3)
    ]
    assert [float(row["probability"]) for row in rows] == pytest.approx(
        expected.probability, abs=1e-4
    )
    older = table(cli("classify", photo_run, "new", "--version", 1).out)
    assert {row["version"] for row in older} == {"1"}
    assert "petals" not in {row["label"] for row in older}


def test_encode_gives_the_same_embeddings_in_both_formats(cli, photo_run, tmp_path):
    write_photos(tmp_path / "new", "sky", "lake", per_class=3)
    for out in ("e.npz", "e.csv"):
        cli("encode", photo_run, "new", "--out", out)
    model, rows = tf_lifelong.load(photo_run), table((tmp_path / "e.csv").read_text("utf-8-sig"))
    with np.load("e.npz") as arrays:
        np.testing.assert_array_equal(arrays["embedding"], model.encode("new").embedding)
        np.testing.assert_allclose(np.linalg.norm(arrays["embedding"], axis=1), 1, atol=1e-5)
        assert (arrays["version"], arrays["embedding_id"]) == (2, model.embedding_id)
        assert arrays["unknown"].tolist() == [row["unknown"] == "true" for row in rows]
        assert arrays["unknown"].tolist() == (arrays["novelty"] > 0.95).tolist()
        assert arrays["path"].tolist() == [row["path"] for row in rows]
        for column, values in (
            ("novelty", arrays["novelty"]),
            ("embedding5", arrays["embedding"][:, 5]),
        ):
            np.testing.assert_allclose([float(row[column]) for row in rows], values, rtol=1e-6)
    assert (rows[0]["version"], rows[0]["embedding_id"]) == ("2", model.embedding_id)


def test_info_marks_estimates_and_explains_the_mark_only_then(cli, photo_run):
    facts, text = json.loads(cli("info", photo_run, "--json").out), cli("info", photo_run).out
    assert facts == tf_lifelong.info(photo_run)
    assert (facts["versions"], facts["backbone"], facts["tasks"]) == (
        [1, 2],
        "tiny-dino",
        ["spring", "summer"],
    )
    for each in facts["classes"]:
        mark = "~" if each["name"] in ("sky", "tower") else ""
        assert re.search(
            rf"{each['name']} +{each['images']} +{mark}{each['estimated_recall']:.1f} ", text
        )
    assert LEGEND in text
    assert "~" not in cli("info", photo_run, "--version", 1).out


def test_each_correction_says_what_it_did(cli, photo_run):
    shutil.copytree(photo_run, "run")
    for command, said in {
        "rename run spring may --task": "Version 3: renamed 'spring' to 'may'.",
        "merge run trees petals --into all": "Version 4: merged 'trees', 'petals' into 'all'.",
        "rollback run 3": "Version 5: returned to version 3.",
        "forget run --class sky": "Earlier versions still hold it.",
        "forget run --class sky --erase": "No version or output in the run folder holds it now.",
    }.items():
        assert said in cli(*command.split()).out
    assert tf_lifelong.load("run").catalog.classes == ("tower", "petals", "trees")


def test_a_mislabelled_file_is_named_but_never_stored(cli, tiny_backbone, tmp_path):
    write_photos(tmp_path / "may", "sky", "petals", names=["sky"] * 21 + ["petals"] * 19)
    output = cli(
        "train", "--task", "may", "--backbone", tiny_backbone, "--no-generator", "--out", "run"
    )
    assert re.search(r"may/sky/20.png +sky +petals", output.out)
    holders = [str(name) for name, data in contents(tmp_path / "run").items() if b"20.png" in data]
    assert holders == ["report.html"]
    assert tf_lifelong.load("run").parts == ("backbone", "statistics")


def test_swapped_labels_are_learned_only_on_request(cli, photo_run, tmp_path):
    shutil.copytree(photo_run, "run")
    write_photos(tmp_path / "june", "sky", "petals", names=["petals"] * 20 + ["sky"] * 20)
    assert "--accept-labels" in cli("learn", "run", "june", status=1).err
    assert tf_lifelong.load("run").version == 2
    output = cli("learn", "run", "june", "--accept-labels", "--accept-forgetting")
    assert re.search(r"Average accuracy: ~\d", output.out)
    assert tf_lifelong.load("run").catalog.tasks == ("spring", "summer", "june")


@pytest.mark.parametrize(
    "arguments",
    [
        "generate RUN --out x.png",
        "reconstruct RUN digits.npz --out x.png",
        "interpolate RUN digits.npz#0 digits.npz#1 --out x.png",
        "traverse RUN digits.npz#0 --out x.png",
        "evaluate RUN digits.npz --features classifier",
        "evaluate RUN digits.npz --sample-accuracy",
        "report RUN digits.npz --features classifier --out x.html",
        "report RUN --compare RUN --out x.html",
    ],
)
def test_a_missing_generator_gives_one_message(cli, photo_run, tmp_path, arguments):
    output = cli(*(photo_run if word == "RUN" else word for word in arguments.split()), status=1)
    assert re.fullmatch("error: This model has no generator: .*--no-generator.*\n", output.err)
    assert [path.name for path in tmp_path.iterdir()] == ["digits.npz"]


def test_only_the_images_asked_for_reach_the_backbone(cli, drawing_run, tmp_path, monkeypatch):
    write_photos(tmp_path / "new", "sky")
    expected = tf_lifelong.load(drawing_run).reconstruct("new")[:3]
    seen, features = [], Backbone.features
    monkeypatch.setattr(
        Backbone, "features", lambda self, x, **how: seen.append(len(x)) or features(self, x, **how)
    )
    cli("reconstruct", drawing_run, "new", "-n", 3, "--out", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["x"], expected, atol=1)
    cli("reconstruct", drawing_run, "new", "-n", 1, "--out", "out.png")
    cli("traverse", drawing_run, "new#7", "--out", "out.png")
    cli("interpolate", drawing_run, "new#0", "new#19", "--out", "out.png")
    assert seen == [3, 1, 1, 1, 1]


def test_check_says_what_a_backbone_sees_and_keeps_only_thumbnails(cli, tmp_path, photo_run):
    images = np.random.default_rng(0).integers(256, size=(3, 100, 200, 3), dtype=np.uint8)
    write_images(tmp_path / "big", {f"a/{n}.png": image for n, image in enumerate(images)})
    assert "sees 224x224x3 with a backbone, and 32x64x3 without" in cli("check", "big").out
    assert "sees 32x64x3\n" in cli("check", "big", "--backbone", "none").out
    assert "sees 32x32x3\n" in cli("check", "big", "--run", photo_run).out
    assert "sees 28x28x1\n" in cli("check", "digits.npz").out
    assert tf_lifelong.check("big").task.train.store.shape == (3, 32, 64, 3)
    assert tf_lifelong.check("digits.npz", run=photo_run).task.train.store.shape[1:] == (28, 28, 3)
