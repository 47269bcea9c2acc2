"""A feature network from the user's ONNX file. docs/metrics.md states what the file must hold."""

from pathlib import Path

import numpy as np
import onnxruntime

from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.features.network import Activations, FeatureNetwork

BATCH_SIZE = 64

_CHANNEL_COUNTS = (1, 3)
_INPUT_TYPES = {
    "tensor(uint8)": np.uint8,
    "tensor(float16)": np.float16,
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
}


def open_onnx_file(path: Path) -> FeatureNetwork:
    """Return the network in the file, whose input gives the dtype, layout and size."""
    session = _open_session(path)
    image_input = _image_input(session, path)
    dtype = _INPUT_TYPES[image_input.type]
    fixed_batch, *shape = (size if isinstance(size, int) else None for size in image_input.shape)
    channels_last = shape[-1] in _CHANNEL_COUNTS
    height, width, channels = shape if channels_last else (*shape[1:], shape[0])
    assert channels is not None
    output_names = _output_names(session)

    def run_batch(images: np.ndarray) -> Activations:
        batch = np.resize(images, (fixed_batch or len(images), *images.shape[1:]))
        if dtype is not np.uint8:
            batch = (batch / 255).astype(dtype)
        if not channels_last:
            batch = batch.transpose(0, 3, 1, 2)
        try:
            outputs = session.run(output_names, {image_input.name: batch})
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise LifelongError(f"{path} fails on the shape {batch.shape}: {error}") from error
        if any(np.shape(output)[:1] != (len(batch),) for output in outputs):
            raise LifelongError(f"{path} must give one row per image in {output_names}.")
        features, *logits = (np.reshape(each, (len(batch), -1))[: len(images)] for each in outputs)
        return Activations(features, logits[0] if logits else None)

    return FeatureNetwork(
        path.name, run_batch, (height, width, channels), fixed_batch or BATCH_SIZE
    )


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    try:
        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise LifelongError(f"{path} cannot be loaded as an ONNX model: {error}") from error


def _image_input(session: onnxruntime.InferenceSession, path: Path) -> onnxruntime.NodeArg:
    inputs = session.get_inputs()
    if len(inputs) == 1 and inputs[0].type in _INPUT_TYPES:
        shape = inputs[0].shape
        if len(shape) == 4 and (shape[1] in _CHANNEL_COUNTS or shape[3] in _CHANNEL_COUNTS):
            return inputs[0]
    found = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in inputs)
    raise LifelongError(
        "A feature network has one uint8 or float input, (N,H,W,C) or (N,C,H,W) with 1 or 3 "
        f"channels; {path} has {found or 'no input'}."
    )


def _output_names(session: onnxruntime.InferenceSession) -> list[str]:
    """Return the name of the features, and then that of the logits if there are any."""
    names = [output.name for output in session.get_outputs()]
    features = min(names, key=lambda name: (name != "features", name == "logits"))
    return [features, "logits"] if "logits" in names else [features]
