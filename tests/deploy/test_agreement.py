"""Every route gives the answers of the Python model."""

import json

import pytest
import tensorflow as tf

from tests.deploy.models import assert_same, requests
from tf_lifelong.deploy.client import Client
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles
from tf_lifelong.deploy.server import Server

BATCH_SIZES = (1, 7, 256)


@pytest.fixture(scope="module")
def cases(each_export):
    return [requests(each_export.model, size) for size in BATCH_SIZES]


def assert_agrees(run, cases):
    for case in cases:
        for signature, (inputs, expected) in case.items():
            assert_same(run(signature, inputs), expected)


def test_the_expected_answers_depend_on_the_input(cases):
    for _, outputs in cases[-1].values():
        first, *_ = outputs.values()
        assert first.std(axis=0).mean() > (2 if first.dtype == "uint8" else 0.01)
    _, encoded = cases[-1]["encode"]
    assert encoded["embedding"].std(axis=0).max() > 0.01
    assert encoded["novelty"].std() > 0.01


def test_saved_model(each_export, cases):
    loaded = tf.saved_model.load(str(each_export.saved_model))

    def run(signature, inputs):
        return {name: x.numpy() for name, x in loaded.signatures[signature](**inputs).items()}

    assert_agrees(run, cases)
    inputs, expected = cases[0]["encode"]
    assert_same(run("serving_default", inputs), expected)
    rows = run("describe", {"row": tf.range(3)})["description"]
    assert [json.loads(row)["tasks"] for row in rows] == [list(each_export.model.catalog.tasks)] * 3


def test_onnx(each_export, cases):
    assert_agrees(OnnxFiles(each_export.onnx).run, cases)


def test_grpc(each_export, cases):
    model = each_export.model
    with Server(each_export.saved_model.parent) as server, Client(server.address) as client:
        for size, case in zip(BATCH_SIZES, cases, strict=True):
            inputs, expected = case["encode"]
            encoding = client.encode(inputs["image"])
            assert_same({name: getattr(encoding, name) for name in expected}, expected)
            assert list(client.classify(inputs["image"]).label) == list(encoding.label)
            inputs, expected = case["decode"]
            assert_same({"image": client.decode(**inputs).x}, expected)
            served, local = client.generate(size, seed=3), model.generate(size, seed=3)
            assert_same({"image": served.x}, {"image": local.x})
            assert [*served.label, *served.task] == [*local.label, *local.task]
