"""InceptionV3 with torchvision's ImageNet weights, ported onto the Keras architecture."""

from collections.abc import Mapping

import keras
import numpy as np
import safetensors.numpy

from tf_lifelong.backbones.record import INCEPTION, download_weights

INPUT_SHAPE = (299, 299, 3)

_OUTPUTS = ("avg_pool", "predictions")
_NORMALISATION_EPSILON = 1e-3

Weights = Mapping[str, np.ndarray]


def load_inception() -> keras.Model:
    """Return the pretrained network. The first call downloads 95 MB."""
    return port_inception(safetensors.numpy.load(download_weights(INCEPTION)))


def port_inception(weights: Weights) -> keras.Model:
    """Return a model from pixels in 0–255 to 2,048 pooled features and 1,000 logits."""

    def clone(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config() | {"dtype": "float32"}
        if isinstance(layer, keras.layers.Conv2D):
            config |= {"use_bias": True, "kernel_initializer": "zeros"}
        return type(layer).from_config(config)

    network = keras.applications.InceptionV3(weights=None, classifier_activation=None)
    ported = keras.models.clone_model(
        keras.Model(network.input, [network.get_layer(name).output for name in _OUTPUTS]),
        clone_function=clone,
        call_function=_call_as_pytorch_does,
    )
    ported.dtype_policy = "float32"
    _assign(ported, weights)
    image = keras.Input(INPUT_SHAPE, dtype="float32")
    scaled = keras.layers.Rescaling(1 / 127.5, offset=-1, dtype="float32")(image)
    return keras.Model(image, ported(scaled))


def _assign(network: keras.Model, weights: Weights) -> None:
    convolutions = _in_order_built(network, keras.layers.Conv2D)
    for name, convolution in zip(_unit_names(weights), convolutions, strict=True):
        scale, offset, mean, variance = (
            weights[f"{name}.bn.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        # Folded into the convolution, the normalisation costs nothing.
        gain = scale / np.sqrt(variance + _NORMALISATION_EPSILON)
        kernel = weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0)
        convolution.set_weights([kernel * gain, offset - mean * gain])
    network.get_layer("predictions").set_weights([weights["fc.weight"].T, weights["fc.bias"]])


def _unit_names(weights: Weights) -> list[str]:
    """Return the names of the convolution units, in the order in which Keras builds them."""
    names = [key.removesuffix(".conv.weight") for key in weights if key.endswith(".conv.weight")]
    # That order is alphabetical, except that a block's 5×5 branch comes before its 3×3 one.
    return sorted(names, key=lambda name: name.replace("branch5x5", "branch2"))


def _in_order_built(network: keras.Model, kind: type[keras.Layer]) -> list[keras.Layer]:
    # `layers` is sorted by depth, which interleaves the branches; the names carry a counter.
    layers = [layer for layer in network.layers if isinstance(layer, kind)]
    return sorted(layers, key=lambda layer: (len(layer.name), layer.name))


def _call_as_pytorch_does(
    layer: keras.Layer, inputs: keras.KerasTensor, **kwargs: object
) -> keras.KerasTensor:
    if isinstance(layer, keras.layers.BatchNormalization):
        return inputs
    if not isinstance(layer, keras.layers.AveragePooling2D):
        return layer(inputs, **kwargs)
    # PyTorch counts the padding in an average, and TensorFlow does not.
    padded = keras.layers.ZeroPadding2D(1, dtype=layer.dtype_policy)(inputs)
    return keras.layers.AveragePooling2D(3, strides=1, dtype=layer.dtype_policy)(padded)
