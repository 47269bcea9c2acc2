"""What an export holds, and when none is written."""

import json
import runpy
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
from tests.deploy.models import bad_requests, random_model, real_images
from tests.support import TINY, sample
from tf_lifelong import LifelongError, images
from tf_lifelong.api.deployment import export
from tf_lifelong.deploy.exporting import exporter
from tf_lifelong.deploy.exporting.exporter import verify
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles
from tf_lifelong.deploy.exporting.signatures import ExportedModel
from tf_lifelong.deploy.versions import read_warmup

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
    pixels = tf.make_ndarray(warmup["encode"].inputs["image"])
    np.testing.assert_array_equal(
        pixels, np.random.default_rng(0).integers(0, 256, pixels.shape, "u1")
    )


def test_int8_holds_int8_weights_and_stays_close_on_real_images(int8_encoder):
    file = onnx.load(int8_encoder.onnx / "encoder.onnx")
    largest = max(file.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert (largest.data_type, file.ir_version) == (onnx.TensorProto.INT8, 7)
    assert "description" in {entry.key for entry in file.metadata_props}
    digits = real_images((28, 28, 1), 256)
    probs = OnnxFiles(int8_encoder.onnx).run("encode", {"image": digits})["class_probs"]
    assert np.abs(probs - int8_encoder.model.encode(digits).class_probs).mean() < 0.02


def test_onnx_refuses_what_it_can(grown):
    files, cases = OnnxFiles(grown.onnx), bad_requests(grown.model)
    signature, inputs, _ = cases.pop("empty")
    assert len(files.run(signature, inputs)["z"]) == 0
    signature, inputs, _ = cases.pop("rows")
    assert len(files.run(signature, inputs)["image"]) == 2
    for signature, inputs, word in cases.values():
        with pytest.raises(Exception, match=word):
            files.run(signature, inputs)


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


def test_a_version_is_never_overwritten(grown):
    before = content(grown.saved_model, grown.onnx)
    with pytest.raises(LifelongError, match="never overwritten"):
        export(grown.model, grown.onnx.parents[1], encoder_only=True)
    assert content(grown.saved_model, grown.onnx) == before


def test_an_export_that_disagrees_leaves_nothing(grown, tmp_path, monkeypatch):
    other = replace(grown.model, weights={k: 1.01 * v for k, v in grown.model.weights.items()})
    write = exporter.write_onnx
    monkeypatch.setattr(exporter, "write_onnx", lambda _, to: write(ExportedModel(other, True), to))
    with pytest.raises(LifelongError, match="in ONNX, z of encode differs"):
        export(grown.model, tmp_path, encoder_only=True)
    assert list(tmp_path.glob("*/*")) == []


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
    shipment = ExportedModel(grown.model)

    def route(signature, inputs):
        outputs = shipment.run(signature, inputs)
        return {name: damage(x) if name == output else x for name, x in outputs.items()}

    with pytest.raises(LifelongError, match=output):
        verify(shipment, "a route", route, int8_encoder=int8)


def test_mistakes(grown, tmp_path):
    model, file = grown.model, tmp_path / "file"
    file.touch()
    gan = random_model((16, 16, 1), {"digits": ("0", "1")}, method="gan-replay")
    for mistake, message in [
        (lambda: export(gan, tmp_path), "gan-replay trains no encoder"),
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
