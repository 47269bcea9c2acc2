"""Short but real runs: what is kept, what is lost, and what is never stored."""

import shutil

import numpy as np
import pytest
from PIL import Image

import tf_lifelong
from tests.support import contents, sample
from tf_lifelong import ForgettingError
from tf_lifelong.data.task import Split
from tf_lifelong.metrics.copies import find_nearest

DIGITS = sample("mnist", range(4), per_class=300)
RARE = sample("mnist", [7], per_class=3)["x_train"]
CLOTHES = sample("fashion", range(4), per_class=300)
OLD_TESTS = {key: DIGITS[key] for key in ("x_test", "y_test", "class_names")}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """Four digits and a class of three images, learned from a folder that is then deleted."""
    root = tmp_path_factory.mktemp("remembering")
    labelled = [*zip(DIGITS["x_train"], DIGITS["y_train"], strict=True), *((x, 7) for x in RARE)]
    for index, (image, label) in enumerate(labelled):
        path = root / "private-place" / "digits" / str(label) / f"patient-{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    tf_lifelong.train(root / "private-place/digits", out=root / "run", preset="fast")
    shutil.rmtree(root / "private-place")
    return root / "run"


def digit_accuracy(model):
    return tf_lifelong.evaluate(model, OLD_TESTS).average_accuracy


def test_with_replay_the_first_task_is_kept_and_the_gate_passes(first_run):
    model = tf_lifelong.learn(tf_lifelong.load(first_run), CLOTHES)
    assert digit_accuracy(model) > 94
    assert model.records[-1].accuracy[-1] > 85
    assert np.mean(model.encode(DIGITS["x_test"]).task == "digits") > 0.98


def test_without_replay_it_is_lost_and_the_update_is_set_aside(first_run, tmp_path):
    run = shutil.copytree(first_run, tmp_path / "run")
    with pytest.raises(
        ForgettingError, match=r"estimated \d+% of '0' in 'digits'.*--accept-forgetting"
    ):
        tf_lifelong.learn(run, CLOTHES, replay={"enabled": False})
    (aside,) = run.glob("rejected/*")
    assert tf_lifelong.load(run).version == 1
    assert digit_accuracy(aside) < 20

    kept = contents(aside)
    tf_lifelong.learn(run, CLOTHES, replay={"enabled": False}, accept_forgetting=True)
    assert contents(run / "models/2").keys() == kept.keys()
    assert tf_lifelong.load(run).records[-1].retention[0].kept < 0.2
    assert not aside.exists()


def test_no_pixels_or_file_names_are_stored_or_exported(first_run, tmp_path):
    tf_lifelong.export(first_run, tmp_path)
    stored = b"".join([*contents(first_run / "models").values(), *contents(tmp_path).values()])
    assert b"patient-" not in stored
    assert b"private-place" not in stored
    for image in [*DIGITS["x_train"][::40], *RARE]:
        middle = image[12:16]
        for pixels in (middle, middle.astype(np.float32), middle / np.float32(255)):
            assert pixels.tobytes() not in stored


def test_the_priors_means_do_not_decode_to_training_images(first_run):
    model = tf_lifelong.load(first_run)
    classes = np.eye(len(model.catalog.classes))[model.catalog.pair_classes[model.prior.pair]]
    decoded = model.decode(model.prior.mean, classes, np.ones((len(classes), 1)))
    rare = classes.argmax(axis=1) == model.catalog.classes.index("7")
    assert rare.sum() == 1
    # A copy is within half the distance at which unseen images of its class lie.
    unseen = {False: DIGITS["x_test"], True: sample("mnist", [7])["x_test"]}
    for is_rare, train in ((False, DIGITS["x_train"]), (True, RARE)):
        nearest, _ = find_nearest(decoded[rare == is_rare], Split.of(train[..., None]))
        typical, _ = find_nearest(unseen[is_rare][..., None], Split.of(train[..., None]))
        assert nearest.min() > typical.min() / 2
