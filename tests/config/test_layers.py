from pathlib import Path

import pytest

from tf_lifelong import LifelongError, config
from tf_lifelong.config.layers import describe_settings

ROOT = Path(__file__).parents[2]


def read(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    return config.resolve(config.as_layer(tmp_path / "c.yaml"))


def test_options_beat_the_file_which_beats_the_method_and_the_preset():
    file = {"preset": "fast", "method": "triplet", "seed": 1, "triplet": {"weight": 2}}
    resolved = config.resolve(file, {"seed": 2, "training.epochs": 7})
    assert (resolved.seed, resolved.training.epochs, resolved.triplet.weight) == (2, 7, 2)
    assert resolved.wake.every > 1
    assert not resolved.model.class_input


def test_the_code_is_wider_only_if_no_task_has_labels():
    latents = [config.resolve({"labels": x}).model.latent for x in ("none", "none,all", "all")]
    assert latents == [64, 32, 32]


@pytest.mark.parametrize("preset", ["fast", "standard", "best"])
def test_a_dump_resolves_to_itself(tmp_path, preset):
    resolved = config.resolve({"preset": preset, "shape": "32x24x3", "labels": "10,all,none"})
    assert (resolved.shape, resolved.labels) == ((32, 24, 3), (10, None, 0))
    assert read(tmp_path, config.dump(resolved).encode()) == resolved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": {"epoch": 1}}, "Did you mean 'training.epochs'"),
        ({"epochs": 1}, "Did you mean 'training.epochs'"),
        ({"replay": False}, "replay.enabled"),
        ({"method": "vegan"}, "'vaegan'.*got 'vegan'"),
        ({"shape": "8x8x1"}, "shape.*16"),
        ({"training.batch": 100}, "multiple of 8"),
        ({"training.learning_rate": float("nan")}, "finite"),
        ({"dirichlet": 1}, "needs split"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(LifelongError, match=message):
        config.resolve(settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = "tasks: [é]\r\nreplay:\r\ntraining:\r\n  learning_rate: 1e-3\r\n"
    resolved = read(tmp_path, text.encode(encoding))
    assert (resolved.tasks, resolved.training.learning_rate) == (("é",), 0.001)


def test_a_repeated_section_is_refused(tmp_path):
    with pytest.raises(LifelongError, match="repeated on line 2"):
        read(tmp_path, b"training: {epochs: 1}\ntraining: {batch: 64}\n")


def test_an_update_inherits_settings_but_not_choices_about_one_source():
    stored = config.resolve({"preset": "fast", "labels": 10, "split": 5, "training.epochs": 3})
    amended = config.amend(stored, {})
    assert (amended.training, amended.labels, amended.split) == (stored.training, None, None)
    longer = config.amend(stored, {"preset": "best"})
    assert (longer.model, longer.training.epochs) == (stored.model, 40)
    with pytest.raises(LifelongError, match=r"model\.latent was fixed"):
        config.amend(stored, {"model.latent": 3})


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert [key for key in describe_settings() if f"| `{key}` |" not in manual] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/experiments/*")), ids=lambda p: p.stem)
def test_the_shipped_experiments_resolve(path):
    assert config.resolve(config.as_layer(path)) != config.Config()
