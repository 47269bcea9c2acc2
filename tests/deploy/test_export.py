"""What an export holds, and when none is written."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import tf_lifelong
from tests.deploy.models import assert_same, bad_requests, changed, real_images
from tests.support import TINY, sample
from tf_lifelong import LifelongError, images
from tf_lifelong.api.deployment import export
from tf_lifelong.deploy.client import Client
from tf_lifelong.deploy.exporting import exporter
from tf_lifelong.deploy.exporting.exporter import verify
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles
from tf_lifelong.deploy.exporting.signatures import ExportedModel
from tf_lifelong.deploy.protocol import as_array
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Servable, read_warmup
from tf_lifelong.model.catalog import Pair
from tf_lifelong.model.inference import Inference

SCRIPT = Path(__file__).parents[2] / "export" / "export_model.py"


def content(*folders):
    return b"".join(p.read_bytes() for each in folders for p in each.rglob("*") if p.is_file())


def networks_in(model, *folders):
    """Return the networks of which the files hold a weight. ONNX reorders those in a kernel."""
    everything = content(*folders)
    return {
        name.split("/")[0]
        for name, weight in model.weights.items()
        if name.endswith("bias") and weight.size > 2 and weight.tobytes() in everything
    }


def test_layout(grown):
    assert grown.saved_model.parts[-2:] == ("saved_model", "2")
    assert grown.onnx.parts[-2:] == ("onnx", "2")
    names = {path.name for path in grown.onnx.iterdir()}
    assert names == {"encoder.onnx", "generator.onnx", "decoder.onnx", "images.py"}
    assert (grown.onnx / "images.py").read_bytes() == Path(images.__file__).read_bytes()


def test_onnx_files_are_valid_old_and_described(each_export):
    for path in each_export.onnx.glob("*.onnx"):
        file = onnx.load(path)
        onnx.checker.check_model(file, full_check=True)
        assert (file.ir_version, [each.version for each in file.opset_import]) == (7, [13])
        description = json.loads(file.metadata_props[0].value)
        assert description["classes"] == list(each_export.model.catalog.classes)
        preprocessing = images.Preprocessing.from_dict(description["preprocessing"])
        assert preprocessing == each_export.model.preprocessing


def test_weights_are_float32_and_the_critic_stays_behind(each_export):
    model, saved_model, onnx_folder = each_export
    for folder in (saved_model, onnx_folder):
        assert networks_in(model, folder) == {"encoder", "classifier", "generator"}
    reader = tf.train.load_checkpoint(str(saved_model / "variables" / "variables"))
    assert set(reader.get_variable_to_dtype_map().values()) == {tf.float32, tf.string}


def test_encoder_only_holds_nothing_that_draws(grown, int8_encoder):
    model, *folders = int8_encoder
    assert networks_in(model, *folders) == {"encoder", "classifier"}
    assert model.prior.mean.tobytes() in content(grown.saved_model)
    assert model.prior.mean.tobytes() not in content(*folders)
    assert [path.name for path in int8_encoder.onnx.glob("*.onnx")] == ["encoder.onnx"]
    warmup = {each.model_spec.signature_name: each for each in read_warmup(folders[0])}
    assert warmup.keys() == {"encode", "serving_default", "describe"}
    pixels = as_array(warmup["encode"].inputs[0].value)
    np.testing.assert_array_equal(
        pixels, np.random.default_rng(0).integers(0, 256, pixels.shape, "u1")
    )


def test_int8_holds_int8_weights_and_stays_close_on_real_images(int8_encoder):
    file = onnx.load(int8_encoder.onnx / "encoder.onnx")
    largest = max(file.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert (largest.data_type, file.ir_version) == (onnx.TensorProto.INT8, 7)
    assert [(each.domain, each.version) for each in file.opset_import] == [("", 13)]
    assert "description" in {entry.key for entry in file.metadata_props}
    digits = real_images((28, 28, 1), 256)
    probs = OnnxFiles(int8_encoder.onnx).run("encode", {"image": digits})["class_probs"]
    assert np.abs(probs - int8_encoder.model.encode(digits).class_probs).mean() < 0.02


def test_onnx_refuses_what_it_can(grown):
    files, cases = OnnxFiles(grown.onnx), bad_requests(grown.model)
    signature, inputs, _ = cases.pop("empty")
    assert len(files.run(signature, inputs)["z"]) == 0
    for case, (signature, inputs, word) in cases.items():
        with pytest.raises(Exception, match=word.replace(" ", "_")) as raised:
            files.run(signature, inputs)
        # Every provider checks a reshape, but not every one checks an index.
        assert signature == "encode" or "Reshape node" in str(raised.value), case


def test_an_export_holds_no_training_pixels_or_file_names(tmp_path, monkeypatch):
    arrays = sample("fashion", range(2), per_class=20)
    for index, (image, label) in enumerate(zip(arrays["x_train"], arrays["y_train"], strict=True)):
        file = tmp_path / "clinic" / f"kind{label}" / f"patient-{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(file)
    run, out = tmp_path / "run", tmp_path / "export"
    tf_lifelong.train(f"scans={tmp_path / 'clinic'}", out=run, progress=False, **TINY)
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(run), "--out", str(out)])
    with pytest.raises(SystemExit, check=lambda ending: not ending.code):
        runpy.run_path(str(SCRIPT), run_name="__main__")
    everything = content(out)
    assert b"kind1" in everything
    for secret in ("patient-", "clinic", str(tmp_path)):
        assert secret.encode() not in everything
    for rows in arrays["x_train"][:, 13:15]:
        for form in (rows, rows.astype(np.float32), rows.astype(np.float32) / 255):
            assert form.tobytes() not in everything


def remove_version(out, number):
    for kind in ("saved_model", "onnx"):
        shutil.rmtree(out / kind / str(number))


@pytest.fixture
def out(grown, tmp_path):
    """An export folder that holds version 2, for the test to change."""
    return shutil.copytree(grown.onnx.parents[1], tmp_path / "out")


def test_a_number_never_means_two_things(grown, out):
    model = grown.model
    renamed = replace(model, catalog=replace(model.catalog, tasks=("figures", "clothes")))
    other_prior = replace(model, prior=replace(model.prior, mean=model.prior.mean + 1))
    before = content(out)
    with pytest.raises(LifelongError, match="rollback RUN 2"):
        export(changed(model), out)
    assert content(out) == before
    remove_version(out, 2)
    for other in (changed(model), renamed, other_prior):
        with pytest.raises(LifelongError, match="with other content"):
            export(other, out)
    for flag in ("int8", "encoder_only"):
        with pytest.raises(LifelongError, match="with neither --int8 nor --encoder-only"):
            export(model, out, **{flag: True})
    assert list(out.glob("*/*")) == []
    assert b"digits" not in content(out)


def test_the_same_model_may_be_exported_again(grown, out, tmp_path):
    grown.model.save(tmp_path / "run")
    served = content(out / "saved_model")
    shutil.rmtree(out / "onnx")
    saved_model, onnx_folder = export(tmp_path / "run", out)
    assert content(saved_model) == served
    (onnx_folder / "decoder.onnx").write_bytes(b"damaged")
    with pytest.raises(LifelongError, match="has changed since it was exported"):
        export(grown.model, out)
    remove_version(out, 2)
    assert [folder.is_dir() for folder in export(grown.model, out)] == [True, True]


def test_a_version_that_was_copied_in_keeps_its_number(grown, out):
    (out / "versions.json").unlink()
    with pytest.raises(LifelongError, match="not on record"):
        export(grown.model, out)
    remove_version(out, 2)
    with pytest.raises(LifelongError, match="not on record"):
        export(grown.model, out)
    (out / "versions.json").write_text("[")
    with pytest.raises(LifelongError, match="is damaged"):
        export(grown.model, out)


def test_an_encoder_only_export_never_lies_beside_a_generator(exported, grown, tmp_path):
    earlier = exported("grey")
    out = shutil.copytree(earlier.onnx.parents[1], tmp_path / "out")
    for kind in ("saved_model", "onnx"):
        with pytest.raises(LifelongError, match=f"has a generator in .*{kind}/1"):
            export(grown.model, out, encoder_only=True)
        (out / kind / "1").rename(out / kind / ".1.partial")  # As a killed export leaves it.
    export(grown.model, out, encoder_only=True)
    assert networks_in(earlier.model, out) == set()
    assert networks_in(grown.model, out) == {"encoder", "classifier"}


def test_a_model_that_cannot_draw_exports_what_it_has(exported, tmp_path, monkeypatch):
    model, specs = replace(exported("grey").model), Inference.input_specs.fget
    monkeypatch.setattr(
        Inference, "input_specs", property(lambda x: {"encode": specs(x)["encode"]})
    )
    with pytest.raises(LifelongError, match="without int8"):
        export(model, tmp_path, int8=True)
    saved_model, onnx_folder = export(model, tmp_path)
    assert [path.name for path in onnx_folder.glob("*.onnx")] == ["encoder.onnx"]
    digits = real_images((28, 28, 1), 5)
    with Server(saved_model.parent) as server, Client(server.address) as client:
        assert (client.describe().pairs, client.describe().drawn_shape) == ((), None)
        assert_same(
            {"p": client.encode(digits).class_probs}, {"p": model.encode(digits).class_probs}
        )


def test_a_pair_that_is_not_drawn_is_neither_listed_nor_drawn(exported, tmp_path):
    class HiddenPair(Pair):
        drawn = False

    model = exported("grey").model
    first, *others = model.catalog.pairs
    model = replace(model, catalog=replace(model.catalog, pairs=(HiddenPair(*first), *others)))
    saved_model, onnx_folder = export(model, tmp_path)
    assert ExportedModel(model).description.pairs == ((0, 1, 2), (0, 2, 3))
    noise, zero = np.zeros((1, model.prior.noise_size), np.float32), np.int32([0])
    for route in (Servable(saved_model), OnnxFiles(onnx_folder)):
        with pytest.raises(Exception, match=r"can.be.drawn"):
            route.run("generate", {"noise": noise, "class_id": zero, "task_id": zero})


def test_an_export_that_disagrees_leaves_nothing(grown, tmp_path, monkeypatch):
    other = changed(grown.model)
    write = exporter.write_onnx
    monkeypatch.setattr(exporter, "write_onnx", lambda _, to: write(ExportedModel(other, True), to))
    with pytest.raises(LifelongError, match="in ONNX, z of encode differs"):
        export(grown.model, tmp_path, encoder_only=True)
    assert list(tmp_path.glob("*/*")) == list(tmp_path.glob("*.json")) == []


@pytest.mark.parametrize(
    ("output", "damage", "int8"),
    [
        ("class_probs", lambda x: x + np.float32(2e-4), False),
        ("class_probs", lambda x: x * np.nan, False),
        ("class_probs", lambda x: x[:, :-1], False),
        ("class_probs", lambda x: x[:, ::-1], True),
        ("image", lambda x: x ^ 2, True),
    ],
)
def test_verification_notices(grown, output, damage, int8):
    exported_model = ExportedModel(grown.model)

    def route(signature, inputs):
        outputs = exported_model.run(signature, inputs)
        return {name: damage(x) if name == output else x for name, x in outputs.items()}

    with pytest.raises(LifelongError, match=output):
        verify(exported_model, "a route", route, int8_encoder=int8)


def test_mistakes(grown, tmp_path):
    model, file = grown.model, tmp_path / "file"
    file.touch()
    for mistake, message in [
        (lambda: export(model.untrained(model.config, model.preprocessing), tmp_path), "no task"),
        (lambda: export(model, tmp_path, version=1), "is version 2"),
        (lambda: export(model, file), "is a file"),
        (lambda: export(model, file / "below"), "Cannot export"),
    ]:
        with pytest.raises(LifelongError, match=message):
            mistake()
    assert list(tmp_path.iterdir()) == [file]


def test_bad_arguments_are_refused_without_tensorflow(tmp_path):
    program = """
import sys, pytest
from tf_lifelong import LifelongError
from tf_lifelong.api.deployment import export, serve
pytest.raises(LifelongError, export, "absent", "out").match("does not exist")
pytest.raises(LifelongError, serve, ".").match("holds no exported model")
pytest.raises(LifelongError, serve, ".", port=70000).match("port must be")
print("tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"False\n"
