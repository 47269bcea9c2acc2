"""Predict, GetModelMetadata and GetModelStatus, with TF-Serving's answers and status codes."""

from collections.abc import Collection

from grpc import ServicerContext, StatusCode
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceServicer
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceServicer

from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE, MODEL_NAME, as_protos, model_spec
from tf_lifelong.deploy.servable import Servable
from tf_lifelong.deploy.versions import Version, Versions
from tf_lifelong.errors import LifelongError, suggest

_SIGNATURE_DEF = "signature_def"


class Services(PredictionServiceServicer, ModelServiceServicer):
    """The calls of both services. Those not written here answer UNIMPLEMENTED."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def Predict(self, request: PredictRequest, context: ServicerContext) -> PredictResponse:  # noqa: N802
        number, servable = self._find(request.model_spec, context)
        signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if signature not in servable.layouts:
            context.abort(
                StatusCode.FAILED_PRECONDITION,
                f"There is no signature {signature!r}. {suggest(signature, servable.layouts)}",
            )
        offered = servable.signature_defs[signature].outputs
        wanted = list(request.output_filter or offered)
        if len(set(wanted).intersection(offered)) != len(wanted):
            context.abort(
                StatusCode.INVALID_ARGUMENT,
                f"output_filter takes each of {sorted(offered)} at most once; got {wanted}.",
            )
        try:
            inputs = servable.parse(signature, request.inputs)
        except LifelongError as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        outputs = servable.run(signature, inputs)
        return PredictResponse(
            model_spec=model_spec(MODEL_NAME, number, signature),
            outputs=as_protos({name: outputs[name] for name in wanted}),
        )

    def GetModelMetadata(  # noqa: N802
        self, request: metadata.GetModelMetadataRequest, context: ServicerContext
    ) -> metadata.GetModelMetadataResponse:
        if set(request.metadata_field) != {_SIGNATURE_DEF}:
            context.abort(
                StatusCode.INVALID_ARGUMENT,
                f"metadata_field must be {_SIGNATURE_DEF!r}; got {request.metadata_field}.",
            )
        number, servable = self._find(request.model_spec, context)
        response = metadata.GetModelMetadataResponse(model_spec=model_spec(MODEL_NAME, number))
        signatures = metadata.SignatureDefMap(signature_def=servable.signature_defs)
        response.metadata[_SIGNATURE_DEF].Pack(signatures)
        return response

    def GetModelStatus(  # noqa: N802
        self, request: status.GetModelStatusRequest, context: ServicerContext
    ) -> status.GetModelStatusResponse:
        known = self._versions.known
        numbers = _matching(request.model_spec, known, context)
        return status.GetModelStatusResponse(
            model_version_status=[_status(number, known[number]) for number in numbers]
        )

    def _find(self, spec: ModelSpec, context: ServicerContext) -> tuple[int, Servable]:
        served = self._versions.served()
        newest, *_ = _matching(spec, served, context)
        return newest, served[newest]


def _matching(spec: ModelSpec, numbers: Collection[int], context: ServicerContext) -> list[int]:
    """Return the versions that a request asks for, newest first."""
    if not spec.name:
        context.abort(StatusCode.INVALID_ARGUMENT, "model_spec must name a model.")
    if spec.HasField("version_label"):
        context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")
    if spec.name != MODEL_NAME:
        context.abort(
            StatusCode.NOT_FOUND, f"There is no model {spec.name!r}, only {MODEL_NAME!r}."
        )
    if not spec.HasField("version"):
        return sorted(numbers, reverse=True)
    if spec.version.value not in numbers:
        context.abort(
            StatusCode.NOT_FOUND,
            f"There is no version {spec.version.value}, only {sorted(numbers)}.",
        )
    return [spec.version.value]


def _status(number: int, version: Version) -> status.ModelVersionStatus:
    return status.ModelVersionStatus(
        version=number,
        state="AVAILABLE" if version.servable else "END",
        status={"error_code": "DATA_LOSS", "error_message": version.error} if version.error else {},
    )
