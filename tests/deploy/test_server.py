"""The embedded server: new, replaced and damaged versions, limits, health and signals."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.deploy.models import assert_same, changed, model_spec, predict_request, real_images
from tf_lifelong import LifelongError
from tf_lifelong.api import deployment
from tf_lifelong.deploy import client as client_module
from tf_lifelong.deploy import server as server_module
from tf_lifelong.deploy.client import Client, Connection
from tf_lifelong.deploy.folders import WARMUP, find_base_path
from tf_lifelong.deploy.protocol import MAX_REQUEST_BYTES, ServingError
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Servable, Versions, session_config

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

    def retiring_after_one_part(self, signature, inputs, version, *tag):
        reply = predict(self, signature, inputs, version, *tag)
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


def test_sigterm_lets_open_calls_finish_and_the_handlers_return(exported, base_path, monkeypatch):
    running, stopping, calls = threading.Event(), threading.Event(), []
    run, enter = Servable.run, Server.__enter__

    def slow_run(self, signature, inputs):
        if signature == "encode":
            running.set()
            assert stopping.wait(60)
        return run(self, signature, inputs)

    def classify(address):
        with Client(address) as client:
            return client.classify(DIGITS).label

    def watch(address):
        with grpc.insecure_channel(address) as channel:
            states = HealthStub(channel).Watch(HealthCheckRequest(), timeout=60)
            assert next(states).status == HealthCheckResponse.SERVING
            calls.append(pool.submit(classify, address))
            try:
                return next(states).status
            finally:
                stopping.set()

    def enter_and_call(self):
        enter(self)
        monkeypatch.setattr(Servable, "run", slow_run)
        calls.insert(0, pool.submit(watch, self.address))
        return self

    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(Server, "__enter__", enter_and_call)
    monkeypatch.setattr(
        deployment, "sleep", lambda _: [running.wait(60), signal.raise_signal(signal.SIGTERM)]
    )
    with ThreadPoolExecutor(2) as pool:
        deployment.serve(base_path, port=0)
    last_state, labels = (call.result() for call in calls)
    assert last_state == HealthCheckResponse.NOT_SERVING
    assert list(labels) == list(exported("grey").model.encode(DIGITS).label)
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


def test_a_replaced_version_is_reloaded_and_its_callers_follow(
    exported, base_path, tmp_path, monkeypatch
):
    first = exported("grey").model
    second = replace(changed(first), catalog=replace(first.catalog, classes=("a", "b", "c")))
    replacement, _ = deployment.export(second, tmp_path / "elsewhere")
    # Only the server can now tell the client that the names it holds are stale.
    monkeypatch.setattr(client_module, "_DESCRIPTION_SECONDS", 3600)
    with Server(base_path, poll_seconds=0.05) as server, Client(server.address) as client:
        (base_path / "1" / WEIGHTS).unlink()
        wait_until(lambda: statuses(server)[1].status.error_message)
        assert list(client.classify(DIGITS).label) == list(first.encode(DIGITS).label)
        shutil.copytree(replacement, base_path / "1", dirs_exist_ok=True)
        wait_until(lambda: not statuses(server)[1].status.error_message)
        encoding, expected = client.encode(DIGITS), second.encode(DIGITS)
    assert list(encoding.label) == list(expected.label)
    assert_same({"z": encoding.z}, {"z": expected.z})


def test_a_new_class_can_be_drawn_as_soon_as_it_is_served(grown, base_path, monkeypatch):
    monkeypatch.setattr(client_module, "_DESCRIPTION_SECONDS", 3600)
    with Server(base_path, poll_seconds=0.05) as server, Client(server.address) as client:
        assert client.describe().version == 1
        shutil.copytree(grown.saved_model, base_path / ".2").rename(base_path / "2")
        wait_until(lambda: 2 in statuses(server))
        assert client.generate(1, label="coat").version == 2


@pytest.mark.parametrize(
    "method", ["tensorflow.serving.PredictionService/Predict", "grpc.health.v1.Health/Watch"]
)
def test_callers_that_stall_starve_nobody(base_path, monkeypatch, method):
    monkeypatch.setattr(server_module, "_ARRIVAL_GRACE_SECONDS", 0)
    released, excess = threading.Event(), 100

    def silence():
        released.wait()
        yield from ()

    try:
        with Server(base_path) as server:
            channel = grpc.insecure_channel(server.address)
            start = channel.stream_stream(f"/{method}")
            calls = [start(silence()) for _ in range(server_module.MAX_ARRIVING + excess)]
            wait_until(lambda: sum(call.done() for call in calls) == excess)
            with Client(server.address) as client:
                assert len(client.classify(DIGITS).label) == len(DIGITS)
        assert all(call.exception(60) for call in calls)
        channel.close()
    finally:
        released.set()


def test_a_full_queue_refuses_work_but_answers_health_checks(base_path, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_ACCEPTED", 1)
    running, released, run = threading.Event(), threading.Event(), Servable.run

    def held(self, signature, inputs):
        if signature == "encode":
            running.set()
            assert released.wait(60)
        return run(self, signature, inputs)

    with (
        Server(base_path) as server,
        Client(server.address) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        monkeypatch.setattr(Servable, "run", held)
        first = pool.submit(client.classify, DIGITS)
        assert running.wait(60)
        with pytest.raises(ServingError, match="RESOURCE_EXHAUSTED"):
            client.classify(DIGITS)
        with grpc.insecure_channel(server.address) as channel:
            check = HealthStub(channel).Check
            for service in ("", "tensorflow.serving.PredictionService"):
                reply = check(HealthCheckRequest(service=service), timeout=30)
                assert reply.status == HealthCheckResponse.SERVING
            with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
                check(HealthCheckRequest(service="other"), timeout=30)
        released.set()
        assert list(first.result().label) == list(client.classify(DIGITS).label)


def test_a_gpu_is_used_only_without_tf32(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    assert dict(session_config().device_count) == {"GPU": 0}
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert dict(session_config().device_count) == {}
