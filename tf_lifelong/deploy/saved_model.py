"""Writing the SavedModel."""

from pathlib import Path

import tensorflow as tf

from tf_lifelong.deploy.description import Description
from tf_lifelong.deploy.folders import write_checksums
from tf_lifelong.deploy.guards import guard_saved_model
from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE
from tf_lifelong.deploy.shipment import ExportedModel
from tf_lifelong.deploy.warmup import write_warmup
from tf_lifelong.model.inference import Tensors


def write_saved_model(exported: ExportedModel, folder: Path) -> None:
    """Write one version for TF-Serving."""
    signatures = {
        name: exported.function(name, guard_saved_model).get_concrete_function()
        for name in exported.specs
    }
    signatures[DEFAULT_SIGNATURE] = signatures["encode"]
    signatures["describe"] = _describing(exported.description)
    # Tracking the networks themselves would save every weight, the critic's too.
    used = {weight.ref(): weight for each in signatures.values() for weight in each.variables}
    root = tf.Module()
    root.weights = list(used.values())
    tf.saved_model.save(root, str(folder), signatures)
    write_warmup(exported, folder)
    write_checksums(folder)


def _describing(description: Description) -> tf.types.experimental.ConcreteFunction:
    def describe(row: tf.Tensor) -> Tensors:
        return {"description": tf.fill(tf.shape(row)[:1], description.to_json())}

    ((name, layout),) = description.inputs["describe"].items()
    spec = tf.TensorSpec(layout.shape, layout.dtype, name)
    return tf.function(describe, autograph=False).get_concrete_function(spec)
