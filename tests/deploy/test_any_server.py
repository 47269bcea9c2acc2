"""What the client may expect of the embedded server and of TF-Serving alike.

To include another server, set LIFELONG_TEST_SERVER to its address and LIFELONG_TEST_RUN to the run
whose newest version it serves. The first task of that run must lack a class of a later one.
"""

import os
import runpy
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from PIL import Image
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import tf_lifelong
from tests.deploy.models import assert_same, bad_requests, model_spec, predict_request, real_images
from tf_lifelong.deploy.client import Client
from tf_lifelong.deploy.protocol import MAX_BATCH_SIZE, ServingError
from tf_lifelong.model.model import Model


class Served(NamedTuple):
    address: str
    model: Model


@pytest.fixture(scope="module", params=["embedded", "external"])
def served(request):
    if request.param == "embedded":
        server, export = map(request.getfixturevalue, ("embedded", "grown"))
        return Served(server.address, export.model)
    if "LIFELONG_TEST_SERVER" not in os.environ:
        pytest.skip("LIFELONG_TEST_SERVER is not set")
    model = tf_lifelong.load(os.environ["LIFELONG_TEST_RUN"])
    return Served(os.environ["LIFELONG_TEST_SERVER"], model)


@pytest.fixture
def client(served):
    with Client(served.address) as client:
        yield client


@pytest.fixture
def channel(served):
    with grpc.insecure_channel(served.address) as channel:
        yield channel


@pytest.fixture
def images(served):
    return real_images(served.model.preprocessing.shape, 300)


def failure(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request, timeout=30)
    return raised.value


def test_describe(served, client):
    description = client.describe()
    assert description.version == served.model.version
    assert description.catalog == served.model.catalog
    assert description.preprocessing == served.model.preprocessing


def test_more_images_than_a_request_holds(served, client, images):
    encoding, local = client.encode(images), served.model.encode(images)
    assert_same({"probs": encoding.class_probs}, {"probs": local.class_probs})
    decoding = client.decode(*local.latents, version=encoding.version)
    assert_same({"image": decoding.x}, {"image": served.model.decode(*local.latents)})
    assert encoding.version == decoding.version == served.model.version


def test_a_folder_is_read_as_in_training(served, client, tmp_path):
    for index, photo in enumerate(real_images((40, 50, 3), 3)):
        Image.fromarray(photo).save(tmp_path / f"{index}.jpg")
    result, local = client.classify(tmp_path), served.model.encode(tmp_path)
    assert [*result.label, *result.task] == [*local.label, *local.task]
    np.testing.assert_allclose(result.probability, local.class_probs.max(axis=1), atol=1e-4)
    assert list(client.encode(tmp_path).path) == list(local.path)


def test_generate_by_name(served, client):
    task, label = served.model.catalog.tasks[-1], served.model.catalog.classes[-1]
    samples = client.generate(300, task, label, seed=1)
    assert_same({"x": samples.x}, {"x": served.model.generate(300, task, label, seed=1).x})
    assert ({*samples.task}, {*samples.label}) == ({task}, {label})


def test_unknown_model_and_version(served, client):
    with Client(served.address, model="other") as stranger:
        for call in (stranger.describe, lambda: client.generate(1, version=999)):
            with pytest.raises(ServingError, match="does not serve") as raised:
                call()
            assert raised.value.code == StatusCode.NOT_FOUND


def test_bad_requests_are_explained_and_leave_the_server_up(served, channel, client, images):
    predict = PredictionServiceStub(channel).Predict
    for case, (signature, inputs, word) in bad_requests(served.model).items():
        error = failure(predict, predict_request(model_spec("lifelong", None, signature), inputs))
        assert error.code() == StatusCode.INVALID_ARGUMENT, case
        # TF-Serving's batching refuses some requests before the graph can, in its own words.
        assert word in error.details() or case in ("empty", "rows"), case
    assert len(client.encode(images[:2]).z) == 2


def test_protocol_errors(channel, images):
    predict, good = PredictionServiceStub(channel).Predict, {"image": images[:1]}
    default = model_spec("lifelong", None)
    unknown = predict_request(model_spec("lifelong", None, "encrypt"), good)
    assert failure(predict, unknown).code() == StatusCode.FAILED_PRECONDITION

    filtered, twice, cut = (predict_request(default, good) for _ in range(3))
    filtered.output_filter.append("y")
    twice.output_filter.extend(["z", "z"])
    cut.inputs["image"].tensor_content = b"abc"
    wrong_inputs = [{}, {"x": images[:1]}, good | {"x": images[:1]}]
    wrong_inputs.append({"image": images[: MAX_BATCH_SIZE + 1]})
    for request in [filtered, twice, cut, *(predict_request(default, x) for x in wrong_inputs)]:
        assert failure(predict, request).code() == StatusCode.INVALID_ARGUMENT


def test_default_signature_and_output_filter(served, channel, images):
    request = predict_request(model_spec("lifelong", None), {"image": images[:1]})
    request.output_filter.append("z")
    reply = PredictionServiceStub(channel).Predict(request, timeout=30)
    assert list(reply.outputs) == ["z"]
    assert reply.model_spec == model_spec("lifelong", served.model.version, "serving_default")


def test_metadata(served, channel):
    get = PredictionServiceStub(channel).GetModelMetadata
    request = metadata.GetModelMetadataRequest(model_spec=model_spec("lifelong", None))
    assert failure(get, request).code() == StatusCode.INVALID_ARGUMENT
    request.metadata_field.append("signature_def")
    reply, found = get(request, timeout=30), metadata.SignatureDefMap()
    assert reply.metadata["signature_def"].Unpack(found)
    assert reply.model_spec.version.value == served.model.version
    signatures = dict(found.signature_def)
    del signatures["__saved_model_init_op"]
    assert signatures.keys() == {"encode", "serving_default", "generate", "decode", "describe"}
    # Batching needs every tensor to have the batch on axis 0.
    for signature in signatures.values():
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            assert tensor.tensor_shape.dim[0].size == -1


def test_status(served, channel):
    get = ModelServiceStub(channel).GetModelStatus
    spec = model_spec("lifelong", served.model.version)
    (found,) = get(status.GetModelStatusRequest(model_spec=spec), timeout=30).model_version_status
    assert (found.version, found.state) == (served.model.version, found.AVAILABLE)
    for spec in (model_spec("lifelong", 999), model_spec("other", None)):
        request = status.GetModelStatusRequest(model_spec=spec)
        assert failure(get, request).code() == StatusCode.NOT_FOUND
    assert failure(get, status.GetModelStatusRequest()).code() == StatusCode.INVALID_ARGUMENT


def test_the_example(served, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "serving" / "client_example.py"))
    example["main"](served.address)
    version, *lines = capsys.readouterr().out.splitlines()
    assert (version, len(lines)) == (f"version {served.model.version}", 8)
