"""What the client does by itself: checks, splitting, deadlines, TLS and both forms of reply."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode
from PIL import Image
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from tests.deploy.models import assert_same, model_spec, real_images, requests
from tf_lifelong import LifelongError
from tf_lifelong.deploy import client as client_module
from tf_lifelong.deploy import server as server_module
from tf_lifelong.deploy.client import Client, Connection
from tf_lifelong.deploy.protocol import ServingError
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Servable

ROOT = Path(__file__).parents[2]
DIGITS = real_images((28, 28, 1), 10)


@pytest.fixture
def client(embedded):
    with Client(embedded.address, batch_size=4) as client:
        yield client


@pytest.fixture
def sent(monkeypatch):
    """The (signature, rows, version) of every request but `describe`."""
    log, predict = [], Connection.predict

    def recording(self, signature, inputs, version, *tag):
        if signature != "describe":
            log.append((signature, len(next(iter(inputs.values()))), version))
        return predict(self, signature, inputs, version, *tag)

    monkeypatch.setattr(Connection, "predict", recording)
    return log


def test_a_large_batch_is_split_on_one_version(client, sent):
    client.encode(DIGITS)
    assert sent == [("encode", 4, 2), ("encode", 4, 2), ("encode", 2, 2)]


@pytest.mark.parametrize(("limit", "rows"), [(3 * 28 * 28 + 1, [3, 3, 3, 1]), (1, [1] * 10)])
def test_large_images_are_split_by_bytes(client, grown, sent, monkeypatch, limit, rows):
    monkeypatch.setattr(client_module, "_BYTES_PER_REQUEST", limit)
    assert_same({"z": client.encode(DIGITS).z}, {"z": grown.model.encode(DIGITS).z})
    assert [count for _, count, _ in sent] == rows


def test_it_classifies_with_only_the_light_packages(embedded, grown, tmp_path):
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert light["version"] == full["version"]
    assert set(light["dependencies"]) < set(full["dependencies"])
    absent = set(full["dependencies"]) - set(light["dependencies"])
    program = """
import json, re, sys
from importlib.metadata import packages_distributions
address, photo, *absent = sys.argv[1:]
absent = {re.match(r"[\\w-]+", requirement)[0] for requirement in absent}
for module, owners in packages_distributions().items():
    if absent.issuperset(owner.lower().replace("_", "-") for owner in owners):
        sys.modules[module] = None
assert sys.modules["tensorflow"] is None
from tf_lifelong import Client
with Client(address) as client:
    result = client.classify(photo)
print(json.dumps([result.label[0], float(result.probability[0])]))
"""
    Image.fromarray(real_images((40, 50, 3), 1)[0]).save(photo := tmp_path / "photo.jpg")
    command = [sys.executable, "-c", program, embedded.address, photo, *absent]
    label, probability = json.loads(subprocess.check_output(command, cwd=ROOT))
    expected = grown.model.encode(photo)
    assert label == expected.label[0]
    assert probability == pytest.approx(expected.class_probs.max(), abs=1e-4)


def test_bad_input_is_never_sent(client, grown, sent):
    z, classes, tasks = grown.model.encode(DIGITS).latents
    last_is_nan = np.vstack([z[:-1], z[-1:] * np.nan])
    for mistake, message in [
        (lambda: client.encode(DIGITS[:0]), "no images"),
        (lambda: client.encode(DIGITS[0, :, :, 0]), "shape"),
        (lambda: client.encode(DIGITS * np.nan), "NaN"),
        (lambda: client.encode(DIGITS.astype(complex)), "complex"),
        (lambda: client.generate(0), "at least 1"),
        (lambda: client.generate(1, task="digit"), "Did you mean 'digits'"),
        (lambda: client.generate(1, "digits", "coat"), "never had the class"),
        (lambda: client.decode(last_is_nan, classes, tasks), "z must be finite"),
        (lambda: client.decode(z, classes[:, :3], tasks), r"must be float32 \[N, 5\]"),
        (lambda: client.decode(z, classes, tasks[:3]), "same number of rows"),
        (lambda: Client("http://127.0.0.1:8501"), "HOST:PORT"),
        (lambda: Client("127.0.0.1:8500", batch_size=0), "positive"),
    ]:
        with pytest.raises(LifelongError, match=message):
            mistake()
    assert sent == []


def test_results_can_be_saved(client, tmp_path):
    client.encode(DIGITS).save(tmp_path / "z.npz")
    client.generate(2).save(tmp_path / "x.npz")
    for name in ("z.npz", "x.npz"):
        with np.load(tmp_path / name) as arrays:
            assert arrays["version"] == 2


def test_replies_in_repeated_fields_as_tf_serving_sends_them(client, grown, monkeypatch):
    def as_fields(version, signature, arrays):
        protos = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
        for name, proto in protos.items():
            if proto.tensor_content:
                proto.ClearField("tensor_content")
                field = proto.float_val if arrays[name].dtype == np.float32 else proto.int_val
                field.extend(arrays[name].ravel().tolist())
        return PredictResponse(
            model_spec=model_spec("lifelong", version, signature), outputs=protos
        )

    monkeypatch.setattr(server_module, "predict_response", as_fields)
    latents, expected = requests(grown.model, len(DIGITS))["decode"]
    assert_same({"z": client.encode(DIGITS).z}, {"z": latents["z"]})
    assert_same({"image": client.decode(**latents).x}, expected)


def test_a_reply_may_exceed_grpcs_default_limit(client, monkeypatch):
    client.describe()
    run, large = Servable.run, {"image": np.ones((1, 5 * 2**20), np.uint8)}
    monkeypatch.setattr(Servable, "run", lambda *call: large if "generate" in call else run(*call))
    assert client.generate(1).x.nbytes == 5 * 2**20


def test_a_slow_server_meets_the_deadline(embedded, monkeypatch):
    released, run = threading.Event(), Servable.run
    monkeypatch.setattr(Servable, "run", lambda *call: released.wait() and run(*call))
    try:
        with Client(embedded.address, timeout=0.1) as client:
            with pytest.raises(ServingError, match="within the timeout") as raised:
                client.describe()
            assert raised.value.code == StatusCode.DEADLINE_EXCEEDED
    finally:
        released.set()


def test_an_absent_server_is_named():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with Client(address) as client, pytest.raises(ServingError, match=f"{address} is unreach"):
            client.describe()


def test_an_encoder_only_export_says_what_it_lacks(int8_encoder):
    with Server(int8_encoder.saved_model.parent) as server, Client(server.address) as client:
        encoding = client.encode(DIGITS)
        assert list(encoding.label) == list(int8_encoder.model.encode(DIGITS).label)
        for call in (lambda: client.generate(1), lambda: client.decode(*encoding.latents)):
            with pytest.raises(LifelongError, match="only its encoder"):
                call()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls(base_path, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    key, certificate = ((tmp_path / name).read_bytes() for name in ("key", "cert"))
    with Server(base_path, credentials=grpc.ssl_server_credentials([(key, certificate)])) as server:
        with Client(
            server.address, credentials=grpc.ssl_channel_credentials(certificate)
        ) as client:
            assert client.classify(DIGITS).version == 1
        for wrong in (None, grpc.ssl_channel_credentials()):
            client = Client(server.address, credentials=wrong)
            with client, pytest.raises(ServingError, match="TLS"):
                client.describe()
