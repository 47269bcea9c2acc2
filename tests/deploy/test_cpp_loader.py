"""The export in the runtime that TF-Serving is built on, with no Python checks in front."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.deploy.models import assert_same, bad_requests, requests
from tf_lifelong.deploy.description import DESCRIBE_INPUTS
from tf_lifelong.deploy.protocol import as_array
from tf_lifelong.deploy.versions import read_warmup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="loads the Linux libraries")


def run_in_cpp(calls):
    """Return the result of each (folder, signature, inputs), all from one fresh process."""
    plans = []
    for folder, signature, inputs in calls:
        (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        ends = graph.signature_def[signature]
        feeds = {ends.inputs[name].name: array for name, array in inputs.items()}
        plans.append((str(folder), feeds, {name: x.name for name, x in ends.outputs.items()}))
    command = [sys.executable, Path(__file__).with_name("cpp_loader.py")]
    done = subprocess.run(command, input=pickle.dumps(plans), stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


def test_every_signature_agrees_with_python(exported):
    calls, expected = [], []
    for name in ("grown", "colour, odd, mixed, task from z", "no classes"):
        model, folder, _ = exported(name)
        for signature, (inputs, outputs) in requests(model, 7).items():
            calls.append((folder, signature, inputs))
            expected.append(outputs)
    *results, described = run_in_cpp([*calls, (folder, "describe", DESCRIBE_INPUTS)])
    for result, outputs in zip(results, expected, strict=True):
        assert_same(result, outputs)
    assert json.loads(described["description"])["tasks"] == ["day", "night"]


def test_the_graph_refuses_bad_requests_and_then_runs_the_warmup(grown):
    bad = bad_requests(grown.model)
    warmup = [
        (each.model_spec.signature_name, {x.key: as_array(x.value) for x in each.inputs})
        for each in read_warmup(grown.saved_model)
    ]
    results = run_in_cpp((grown.saved_model, *call[:2]) for call in [*bad.values(), *warmup])
    for (case, (_, _, word)), (code, message) in zip(bad.items(), results, strict=False):
        assert code == tf.errors.INVALID_ARGUMENT, case
        assert word in message.split("[[")[0], case
    assert [type(result) for result in results[len(bad) :]] == [dict] * 5


def test_the_loader_refuses_xla(tmp_path):
    spec = tf.TensorSpec([None], tf.float32, "x")
    compiled = tf.function(lambda x: {"y": 2 * x}, [spec], autograph=False, jit_compile=True)
    tf.saved_model.save(tf.Module(), str(tmp_path), compiled)
    ((_, message),) = run_in_cpp([(tmp_path, "serving_default", {"x": np.ones(2, np.float32)})])
    assert "XLA" in message
