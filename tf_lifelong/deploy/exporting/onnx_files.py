"""Writing the ONNX files, turning the encoder into int8, and running them."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization

from tf_lifelong import images
from tf_lifelong.backbones.conversion import to_onnx
from tf_lifelong.deploy.description import Arrays
from tf_lifelong.deploy.exporting.signatures import ExportedModel, guard_onnx
from tf_lifelong.deploy.folders import ONNX_FILES
from tf_lifelong.model.inference import SCORING

# The oldest that can hold per-channel int8, because edge runtimes refuse what is newer than them.
_OPSET = 13
_IR_VERSION = 7

_BATCHES = 8
_BATCH_SIZE = 128
_DENSE = ["Gemm", "MatMul"]


def write_onnx(exported: ExportedModel, folder: Path) -> None:
    """Write a float32 file for each signature, and the module that reads images."""
    folder.mkdir()
    for signature in exported.specs:
        onnx.save(_convert(exported, signature), folder / ONNX_FILES[signature])
    shutil.copyfile(images.__file__, folder / "images.py")


class OnnxFiles:
    """The ONNX files of one version, loaded. With no `threads`, ONNX Runtime chooses."""

    def __init__(self, folder: Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._sessions = {
            signature: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            for signature, name in ONNX_FILES.items()
            if (path := folder / name).exists()
        }

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return the named outputs of a signature."""
        session = self._sessions[signature]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))


def _convert(exported: ExportedModel, signature: str) -> onnx.ModelProto:
    function = exported.function(signature, guard_onnx)
    model = to_onnx(function, exported.specs[signature], _OPSET)
    model.ir_version = _IR_VERSION
    _keep_one_opset(model)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.helper.set_model_props(model, {"description": exported.description.to_json()})
    return model


def _keep_one_opset(model: onnx.ModelProto) -> None:
    """Drop the unused opsets that the tools list, which older runtimes refuse."""
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", _OPSET))


class _GeneratedImages(quantization.CalibrationDataReader):
    """Calibration data from the generator, since the real images are gone."""

    def __init__(self, exported: ExportedModel) -> None:
        self._batches = (
            exported.example_inputs(_BATCH_SIZE, seed)["encode"] for seed in range(_BATCHES)
        )

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def quantise_encoder(exported: ExportedModel, encoder: Path) -> None:
    """Replace a float32 file with one whose convolutions and dense layers are int8."""
    if exported.model.backbone:
        _store_weights_in_int8(encoder)
    else:
        _compute_in_int8(exported, encoder)


def _store_weights_in_int8(encoder: Path) -> None:
    """Make the file small, and leave the arithmetic in float32.

    Fixed ranges for the activations would ruin a backbone's features, and ranges taken from the
    batch would make an image's answer depend on its neighbours.
    """
    model = onnx.load(encoder)
    constants, restoring = {tensor.name: tensor for tensor in model.graph.initializer}, []
    for node in model.graph.node:
        if node.op_type not in ("Conv", *_DENSE) or SCORING in node.name:
            continue
        if (tensor := constants.pop(node.input[1], None)) is None:
            continue
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        inputs = (1, 2, 3) if node.op_type == "Conv" else 0
        scale = np.abs(weights).max(axis=inputs, keepdims=True).clip(min=1e-12) / 127
        tensor.CopyFrom(
            numpy_helper.from_array(np.rint(weights / scale).astype(np.int8), f"{name}/int8")
        )
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        restoring += [
            onnx.helper.make_node(
                "Cast", [tensor.name], [f"{name}/float"], to=onnx.TensorProto.FLOAT
            ),
            onnx.helper.make_node("Mul", [f"{name}/float", f"{name}/scale"], [name]),
        ]
    for node in reversed(restoring):
        model.graph.node.insert(0, node)
    onnx.save(model, encoder)


def _compute_in_int8(exported: ExportedModel, encoder: Path) -> None:
    with TemporaryDirectory() as scratch:
        prepared = Path(scratch) / encoder.name
        quantization.quant_pre_process(encoder, prepared)
        quantization.quantize_static(
            prepared,
            encoder,
            _GeneratedImages(exported),
            op_types_to_quantize=["Conv", "MaxPool", "Relu", *_DENSE],
            nodes_to_exclude=[n.name for n in onnx.load(prepared).graph.node if SCORING in n.name],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # Full 8-bit weights overflow on x86 processors without VNNI.
            reduce_range=True,
            # Real images give logits and codes beyond the range that generated ones reach.
            extra_options={"OpTypesToExcludeOutputQuantization": _DENSE},
        )
    model = onnx.load(encoder)
    _keep_one_opset(model)
    onnx.save(model, encoder)
