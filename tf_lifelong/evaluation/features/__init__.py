"""The networks whose activations the generation metrics compare."""

from collections.abc import Sequence
from pathlib import Path

from tf_lifelong.backbones.inception import load_inception
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.features.classifier import train_classifier, train_classifier_on_tasks
from tf_lifelong.evaluation.features.network import Activations, FeatureNetwork, keras_network
from tf_lifelong.evaluation.features.onnx_file import open_onnx_file

__all__ = ["Activations", "FeatureNetwork", "open_feature_network", "train_classifier"]


def open_feature_network(choice: str, tasks: Sequence[Task], seed: int) -> FeatureNetwork:
    """Return "inception", a "classifier" trained on the tasks, or the ONNX file at `choice`."""
    if choice == "inception":
        return keras_network(choice, load_inception(), batch_size=16)
    if choice == "classifier":
        return train_classifier_on_tasks(tasks, seed)
    path = Path(choice).expanduser()
    if not path.is_file():
        raise LifelongError(
            "A feature network is 'classifier', 'inception' or the path of an ONNX file; "
            f"there is no file {choice!r}."
        )
    return open_onnx_file(path)
