"""Writing the SavedModel and its warm-up requests."""

from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tf_lifelong.deploy.description import DESCRIBE_INPUTS, Description
from tf_lifelong.deploy.exporting.signatures import ExportedModel
from tf_lifelong.deploy.folders import WARMUP, write_checksums
from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE, MODEL_NAME, predict_request
from tf_lifelong.deploy.versions import read_graph
from tf_lifelong.model.inference import Tensors

_BATCH_SIZE = 8


def write_saved_model(exported: ExportedModel, folder: Path) -> None:
    """Write one version for TF-Serving."""
    signatures = dict(exported.graphs)
    signatures[DEFAULT_SIGNATURE] = signatures["encode"]
    signatures["describe"] = _describing(exported.description)
    # Tracking the networks themselves would save every weight, the critic's too.
    used = {weight.ref(): weight for each in signatures.values() for weight in each.variables}
    root = tf.Module()
    root.weights = list(used.values())
    tf.saved_model.save(root, str(folder), signatures)
    write_warmup(exported, folder)
    write_checksums(folder)


def may_hold(folder: Path, signatures: set[str]) -> bool:
    """Return whether a SavedModel has any of these signatures, or is too damaged to tell."""
    try:
        return not signatures.isdisjoint(read_graph(folder).signature_def)
    except DecodeError, ValueError:  # Its weights may be whole, though its graph is not.
        return True


def _describing(description: Description) -> tf.types.experimental.ConcreteFunction:
    def describe(row: tf.Tensor) -> Tensors:
        return {"description": tf.fill(tf.shape(row)[:1], description.to_json())}

    ((name, layout),) = description.inputs["describe"].items()
    spec = tf.TensorSpec(layout.shape, layout.dtype, name)
    return tf.function(describe, autograph=False).get_concrete_function(spec)


def write_warmup(exported: ExportedModel, version: Path) -> None:
    """Write one request for each signature."""
    # Generated images show what the training data looked like, which an encoder alone must not.
    make_inputs = exported.noise_inputs if exported.encoder_only else exported.example_inputs
    inputs = make_inputs(_BATCH_SIZE, seed=0)
    inputs |= {DEFAULT_SIGNATURE: inputs["encode"], "describe": DESCRIBE_INPUTS}
    (version / WARMUP).parent.mkdir()
    with tf.io.TFRecordWriter(str(version / WARMUP)) as writer:
        for signature, arrays in inputs.items():
            request, log = predict_request(MODEL_NAME, None, signature, arrays), PredictionLog()
            log.predict_log.request.MergeFromString(request.SerializeToString())
            writer.write(log.SerializeToString())
