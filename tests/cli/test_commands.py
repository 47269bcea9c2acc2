import json
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

import tf_lifelong
from tests.support import TINY, assert_same_weights, contents, sample
from tf_lifelong.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("digits.npz", **sample("mnist", range(3)))

    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


def test_train_then_learn(cli, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(TINY))
    trained = cli("train", "c.yaml", "--task", "digits.npz")
    (run,) = tmp_path.glob("runs/*")
    assert "Average accuracy" in trained.out
    assert "Task 1, digits: 100%" in trained.err
    assert list(run.glob("logs/events.*"))
    assert_same_weights(tf_lifelong.train(config=run / "config.yaml"), tf_lifelong.load(run))

    np.savez("more.npz", **sample("mnist", [2, 3]))
    learned = cli("learn", run, "new=more.npz", "--test", "digits.npz", "--accept-forgetting")
    assert "New classes: 3. Known classes: 2." in learned.err
    assert "Retention is an estimate" in learned.out
    assert "Real risk  Replay risk  Distance" in learned.out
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
        ("interpolate", "five.png", "digits.npz#9"): tiny_model.interpolate(
            images[5:6], images[9:10]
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
    assert message in output.err
    assert (output.err.count("\n"), output.out) == (1, "")
    assert contents(tmp_path) == before


def test_the_package_and_its_checks_do_not_import_tensorflow():
    program = (
        "import sys; from tf_lifelong.cli import main;"
        "codes = main(['train', '--task', 'gone.npz']), main(['check', 'sample:mnist']);"
        "print(*codes, 'tensorflow' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout.endswith("1 0 False\n")
