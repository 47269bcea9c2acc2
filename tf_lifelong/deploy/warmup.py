"""The requests that a server runs before it offers a version, so that no caller waits."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog, PredictLog

from tf_lifelong.deploy.description import DESCRIBE_INPUTS
from tf_lifelong.deploy.folders import WARMUP
from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE, MODEL_NAME, model_spec, predict_request
from tf_lifelong.deploy.shipment import ExportedModel
from tf_lifelong.store.format import Arrays

_BATCH_SIZE = 8


def write_warmup(exported: ExportedModel, version: Path) -> None:
    """Write one request for each signature."""
    inputs = _inputs(exported)
    inputs |= {DEFAULT_SIGNATURE: inputs["encode"], "describe": DESCRIBE_INPUTS}
    (version / WARMUP).parent.mkdir()
    with tf.io.TFRecordWriter(str(version / WARMUP)) as writer:
        for signature, arrays in inputs.items():
            request = predict_request(model_spec(MODEL_NAME, None, signature), arrays)
            writer.write(PredictionLog(predict_log=PredictLog(request=request)).SerializeToString())


def _inputs(exported: ExportedModel) -> dict[str, Arrays]:
    if not exported.encoder_only:
        return exported.generated_inputs(_BATCH_SIZE, seed=0)
    # Generated images show what the training data looked like, which this export must not.
    shape = (_BATCH_SIZE, *exported.model.preprocessing.shape)
    return {"encode": {"image": np.random.default_rng(0).integers(0, 256, shape, np.uint8)}}


def read_warmup(version: Path) -> Iterator[PredictRequest]:
    """Yield the requests of a version."""
    for record in tf.data.TFRecordDataset(str(version / WARMUP)).as_numpy_iterator():
        yield PredictionLog.FromString(record).predict_log.request
