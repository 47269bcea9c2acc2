"""What the client does by itself: checks, splitting, deadlines, TLS and both forms of reply."""

import shutil
import socket
import subprocess
import threading

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode

from tests.deploy.models import assert_same, real_images, requests
from tf_lifelong import LifelongError
from tf_lifelong.deploy import server as services
from tf_lifelong.deploy.client import Client, Connection
from tf_lifelong.deploy.protocol import ServingError
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Servable

DIGITS = real_images((28, 28, 1), 10)


@pytest.fixture
def client(embedded):
    with Client(embedded.address, batch_size=4) as client:
        yield client


@pytest.fixture
def sent(monkeypatch):
    """The (signature, rows, version) of every request but `describe`."""
    log, predict = [], Connection.predict

    def recording(self, signature, inputs, version):
        if signature != "describe":
            log.append((signature, len(next(iter(inputs.values()))), version))
        return predict(self, signature, inputs, version)

    monkeypatch.setattr(Connection, "predict", recording)
    return log


def test_a_large_batch_is_split_on_one_version(client, sent):
    client.encode(DIGITS)
    assert sent == [("encode", 4, 2), ("encode", 4, 2), ("encode", 2, 2)]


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
    def as_fields(arrays):
        protos = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
        for name, proto in protos.items():
            if proto.tensor_content:
                proto.ClearField("tensor_content")
                field = proto.float_val if arrays[name].dtype == np.float32 else proto.int_val
                field.extend(arrays[name].ravel().tolist())
        return protos

    monkeypatch.setattr(services, "as_protos", as_fields)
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
