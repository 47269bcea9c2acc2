"""The classification of a model without a backbone, in steps that its review can come between."""

import numpy as np

from tf_lifelong.data.task import Split
from tf_lifelong.model.head import softmax
from tf_lifelong.model.model import Model


def classifier_features(model: Model, images: Split) -> np.ndarray:
    """Return the features of a model's classifier network."""
    if not images:
        return np.zeros((0, model.config.model.hidden), np.float32)
    return model.run_networks(images, "classifier_features")["features"]


def filter_responses(model: Model, images: Split) -> np.ndarray:
    """Return the responses of a model's filter bank."""
    return model.run_networks(images, "filter_responses")["responses"]


def filter_votes(model: Model, images: Split) -> np.ndarray | float:
    """Return what the filter bank adds to the logit of each slot, if the model has one."""
    head = model.scorer.filter_head
    return head.votes(filter_responses(model, images))[0] if head and images else 0.0


def classifier_logits(
    model: Model, features: np.ndarray, votes: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return the logit of each class, before any temperature."""
    table, bias = (model.weights[f"classifier/classes/{name}"] for name in ("table", "bias"))
    logits = features @ table.T + bias + votes
    if len(table) == len(model.catalog.classes):
        return logits
    return np.log(softmax(logits) @ model.catalog.class_of_slot + 1e-30)
