"""The frozen ResNet of the photo critic."""

import numpy as np
import pytest

import tf_lifelong
from tests.support import photos
from tf_lifelong.backbones import resnet
from tf_lifelong.model.parts import FROZEN_WEIGHTS


@pytest.mark.pretrained
def test_photos_are_drawn_against_the_published_weights_which_never_move():
    settings = {"preset": "fast", "backbone_size": 56, "training.max_steps": 2, "progress": False}
    model = tf_lifelong.train(
        photos("sky", "petals", per_class=16), backbone="dinov2-small", **settings
    )
    published = resnet.pretrained_stages()
    stored = {name for name in model.weights if name.startswith(FROZEN_WEIGHTS)}
    assert stored == {FROZEN_WEIGHTS + name for name in published}
    for name, array in published.items():
        np.testing.assert_array_equal(model.weights[FROZEN_WEIGHTS + name], array, name)
    assert model.generate(2, seed=0).x.shape == (2, 40, 40, 3)
