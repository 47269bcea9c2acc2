"""Turning the ONNX encoder into int8."""

from pathlib import Path
from tempfile import TemporaryDirectory

from onnxruntime import quantization

from tf_lifelong.deploy.shipment import ExportedModel
from tf_lifelong.store.format import Arrays

_BATCHES = 8
_BATCH_SIZE = 128
_DENSE = ["Gemm", "MatMul"]


class _GeneratedImages(quantization.CalibrationDataReader):
    """Calibration data from the generator, since the real images are gone."""

    def __init__(self, exported: ExportedModel) -> None:
        self._batches = (
            exported.generated_inputs(_BATCH_SIZE, seed)["encode"] for seed in range(_BATCHES)
        )

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def quantise_encoder(exported: ExportedModel, encoder: Path) -> None:
    """Replace a float32 file with one whose convolutions and dense layers compute in int8."""
    with TemporaryDirectory() as scratch:
        prepared = Path(scratch) / encoder.name
        quantization.quant_pre_process(encoder, prepared)
        quantization.quantize_static(
            prepared,
            encoder,
            _GeneratedImages(exported),
            op_types_to_quantize=["Conv", "MaxPool", "Relu", *_DENSE],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # Full 8-bit weights overflow on x86 processors without VNNI.
            reduce_range=True,
            # Real images give logits and codes beyond the range that generated ones reach.
            extra_options={"OpTypesToExcludeOutputQuantization": _DENSE},
        )
