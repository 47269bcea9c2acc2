"""The embedded server: new versions, damaged versions, limits and signals."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.deploy.models import assert_same, real_images
from tf_lifelong import LifelongError
from tf_lifelong.api import deployment
from tf_lifelong.deploy.client import Client, Connection
from tf_lifelong.deploy.folders import WARMUP, find_base_path
from tf_lifelong.deploy.protocol import MAX_REQUEST_BYTES, model_spec, predict_request
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Versions

DIGITS = real_images((28, 28, 1), 6)
WEIGHTS = "variables/variables.data-00000-of-00001"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def statuses(server):
    with grpc.insecure_channel(server.address) as channel:
        request = GetModelStatusRequest(model_spec=model_spec("lifelong", None))
        reply = ModelServiceStub(channel).GetModelStatus(request)
    return {each.version: each for each in reply.model_version_status}


def test_an_export_under_eight_busy_clients_fails_no_request(exported, grown, base_path):
    expected = {1: exported("grey").model.encode(DIGITS), 2: grown.model.encode(DIGITS)}
    given_up, started = threading.Event(), threading.Barrier(9, timeout=60)

    def work(address):
        seen = []
        with Client(address, batch_size=4) as client:
            # Flat out only from the rename on, or the export would wait long for the GIL.
            while 2 not in seen and not given_up.wait(0 if (base_path / "2").exists() else 0.5):
                encoding = client.encode(DIGITS)
                assert_same({"z": encoding.z}, {"z": expected[encoding.version].z})
                client.decode(*encoding.latents, version=encoding.version)
                client.generate(2, label="1")
                seen.append(encoding.version)
                if len(seen) == 1:
                    started.wait()
        return set(seen)

    with Server(base_path, poll_seconds=0.05) as server, ThreadPoolExecutor(8) as pool:
        workers = [pool.submit(work, server.address) for _ in range(8)]
        try:
            started.wait()
            deployment.export(grown.model, base_path.parent)
            assert [worker.result(60) for worker in workers] == [{1, 2}] * 8
        finally:
            given_up.set()


def test_a_call_starts_over_when_its_version_is_retired(grown, base_path, monkeypatch):
    predict = Connection.predict

    def retiring_after_one_part(self, signature, inputs, version):
        reply = predict(self, signature, inputs, version)
        if (signature, version) == ("encode", 1):
            shutil.copytree(grown.saved_model, base_path / "2")
            shutil.rmtree(base_path / "1")
            wait_until(lambda: (first := statuses(server)[1]).state == first.END)
        return reply

    monkeypatch.setattr(Connection, "predict", retiring_after_one_part)
    server = Server(base_path, poll_seconds=0.05)
    with server, Client(server.address, batch_size=4) as client:
        encoding = client.encode(DIGITS)
    assert encoding.version == 2
    assert_same({"z": encoding.z}, {"z": grown.model.encode(DIGITS).z})


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_a_damaged_version_waits_until_it_is_whole(grown, base_path):
    versions, new = Versions(base_path), base_path / "2"
    for damage in (
        lambda: [shutil.rmtree(new), new.mkdir()],
        lambda: (new / WEIGHTS).unlink(),
        lambda: (new / WEIGHTS).write_bytes((new / WEIGHTS).read_bytes()[:100]),
        lambda: flip_a_bit(new / WEIGHTS),
        lambda: flip_a_bit(new / "saved_model.pb"),
        lambda: flip_a_bit(new / WARMUP),
    ):
        shutil.copytree(grown.saved_model, new, dirs_exist_ok=True)
        damage()
        versions.refresh()
        assert versions.served().keys() == {1}
        failed = versions.known[2]
        versions.refresh()
        assert versions.known[2] is failed
    shutil.copytree(grown.saved_model, new, dirs_exist_ok=True)
    versions.refresh()
    assert versions.served().keys() == {1, 2}


def test_status_reports_a_damaged_version_while_the_good_one_answers(base_path):
    flip_a_bit(shutil.copytree(base_path / "1", base_path / "2") / WEIGHTS)
    with Server(base_path) as server, Client(server.address) as client:
        assert "checksum" in statuses(server)[2].status.error_message
        assert client.classify(DIGITS).version == 1


def test_the_two_newest_are_served_and_removal_rolls_back(base_path):
    versions = Versions(base_path)
    for name in ("9", "10", ".11.partial"):
        shutil.copytree(base_path / "1", base_path / name)
    for removed, served in [(".11.partial", {9, 10}), ("10", {1, 9}), ("", {1, 9})]:
        versions.refresh()
        shutil.rmtree(base_path / removed)
        versions.refresh()
        assert versions.served().keys() == served


def test_oversized_requests(embedded):
    spec = model_spec("lifelong", None)
    heavy = predict_request(spec, {"image": np.zeros(MAX_REQUEST_BYTES, np.uint8)})
    boastful = predict_request(spec, {"image": DIGITS})
    boastful.inputs["image"].ClearField("tensor_content")
    boastful.inputs["image"].tensor_shape.dim[0].size = 2**40
    with grpc.insecure_channel(embedded.address) as channel:
        predict = PredictionServiceStub(channel).Predict
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*larger than max"):
            predict(heavy)
        with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*at most 256 rows"):
            predict(boastful)
        assert "z" in predict(predict_request(spec, {"image": DIGITS})).outputs


def test_a_port_in_use(embedded, base_path):
    host, port = embedded.address.split(":")
    assert host == "127.0.0.1"
    with pytest.raises(LifelongError, match=f"{port}: the port is in use"):
        deployment.serve(base_path, port=int(port))


def test_nothing_to_serve(tmp_path):
    (tmp_path / "1").mkdir()
    with pytest.raises(LifelongError, match="No version in"):
        deployment.serve(tmp_path, port=0)


def test_the_export_and_its_base_path_are_both_accepted(base_path):
    assert find_base_path(base_path.parent) == find_base_path(base_path) == base_path


def test_sigint_stops_it_and_the_handlers_return(base_path, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(deployment, "sleep", lambda _: signal.raise_signal(signal.SIGINT))
    deployment.serve(base_path, port=0)
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_process_logs_its_address_and_stops_on_sigterm(base_path):
    program = (
        "import logging, sys; from tf_lifelong.api.deployment import serve;"
        "logging.basicConfig(level='INFO', stream=sys.stdout); serve(sys.argv[1], port=0)"
    )
    command = [sys.executable, "-c", program, base_path.parent]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stdout if "Serving" in line).split()[-1]
            with Client(address) as client:
                assert client.classify(DIGITS).version == 1
        finally:
            process.terminate()
    assert process.returncode == 0
