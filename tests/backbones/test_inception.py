import os

import keras
import numpy as np
import pytest
import safetensors.numpy

from tf_lifelong.backbones import inception
from tf_lifelong.evaluation.features import open_feature_network

IMAGE = np.random.RandomState(0).randint(256, size=(1, 299, 299, 3)).astype(np.uint8)
# This and the logits below are from timm 1.0.32.
TIMMS_SUMS = [75.6447, 79.4871, 68.6602, 66.5768]
BRANCHES = {
    "5b 5c 5d": "1x1 5x5_1 5x5_2 3x3dbl_1 3x3dbl_2 3x3dbl_3 _pool",
    "6a": "3x3 3x3dbl_1 3x3dbl_2 3x3dbl_3",
    "6b 6c 6d 6e": "1x1 7x7_1 7x7_2 7x7_3 7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5 _pool",
    "7a": "3x3_1 3x3_2 7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4",
    "7b 7c": "1x1 3x3_1 3x3_2a 3x3_2b 3x3dbl_1 3x3dbl_2 3x3dbl_3a 3x3dbl_3b _pool",
}
UNITS = [f"Conv2d_{name}" for name in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")] + [
    f"Mixed_{block}.branch{branch}"
    for blocks, branches in BRANCHES.items()
    for block in blocks.split()
    for branch in branches.split()
]


def seeded_weights():
    """Return random arrays under the names, and in the layout, of the PyTorch network."""
    stream = np.random.RandomState(0)
    network = keras.applications.InceptionV3(weights=None)
    convolutions = inception._in_order_built(network, keras.layers.Conv2D)
    weights = {"fc.weight": stream.normal(0, 0.02, (1000, 2048)), "fc.bias": stream.rand(1000)}
    for unit, convolution in zip(UNITS, convolutions, strict=True):
        height, width, inputs, outputs = convolution.kernel.shape
        kernel = stream.uniform(-1, 1, (outputs, inputs, height, width))
        weights[f"{unit}.conv.weight"] = kernel * np.sqrt(5 / kernel[0].size)
        for part, mean in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{unit}.bn.{part}"] = stream.normal(mean, 0.1, outputs)
    return dict(sorted(weights.items()))


def test_the_port_computes_what_timm_does_from_the_same_weights(monkeypatch):
    monkeypatch.setattr(
        inception, "download_weights", lambda _: safetensors.numpy.save(seeded_weights())
    )
    # Two images, because without AVX-512 oneDNN takes minutes over a batch of one.
    features, logits = open_feature_network("inception", [], seed=0)(IMAGE.repeat(2, axis=0))
    assert (features.shape, logits.shape) == ((2, 2048), (2, 1000))
    np.testing.assert_allclose(features[0].reshape(4, -1).sum(axis=1), TIMMS_SUMS, rtol=1e-4)
    np.testing.assert_allclose(logits[0, ::250], [0.16559, 1.22501, -0.09759, 0.68826], atol=1e-4)


@pytest.mark.skipif("TF_LIFELONG_TEST_DOWNLOADS" not in os.environ, reason="downloads 95 MB")
def test_the_pretrained_network_gives_timms_logits():
    logits = open_feature_network("inception", [], seed=0)(IMAGE).logits
    np.testing.assert_allclose(logits[0, ::250], [-1.16432, -1.06657, -1.2879, -0.56833], atol=1e-4)
