"""Small models with random weights, which export like trained ones, and real images for them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_sample_image
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tests.support import TINY, sample
from tf_lifelong.config import resolve
from tf_lifelong.data.task import Split, Task
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.model import Model
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.prior import Component
from tf_lifelong.model.statistics import ClassStatistics

ENCODED = ("z", "z_stddev", "class_probs", "task_probs", "embedding", "novelty")


class Export(NamedTuple):
    model: Model
    saved_model: Path
    onnx: Path


def random_model(shape, tasks, **settings):
    """Return a model that has `tasks`, a mapping from each name to its classes."""
    model = Model.untrained(resolve(TINY, settings), Preprocessing(shape))
    for name, classes in tasks.items():
        labels = np.repeat(range(len(classes)), range(1, len(classes) + 1)) if classes else None
        split = Split.of(np.zeros((1 if labels is None else len(labels), *shape), np.uint8), labels)
        model = replace(model, catalog=model.catalog.extended(Task(name, classes, split, split)))
    rng, latent = np.random.default_rng(len(tasks)), model.config.model.latent
    weights = Networks(model.config.model, shape, model.catalog).inherit({}, seed=0).arrays()
    # Heads and biases start at zero, where every route would agree trivially.
    for name, weight in weights.items():
        if not weight.any():
            weights[name] = rng.normal(0, 0.5, weight.shape).astype(np.float32)
    mixtures = [
        [Component(share, rng.normal(size=latent), np.eye(latent) + 0.3) for share in (0.3, 0.7)]
        for _ in model.catalog.pairs
    ]
    prior = model.prior.extended(mixtures, model.catalog.pair_classes)
    return _with_statistics(replace(model, weights=weights, prior=prior, version=len(tasks)))


def _with_statistics(model):
    """Give each pair the features of some real images, so that novelty varies between images."""
    images = Split.of(real_images(model.preprocessing.shape, 200))
    features = model.run_networks(images, "classifier_features")["features"]
    shares = enumerate(np.array_split(features, len(model.catalog.pairs)))
    rows = [ClassStatistics.fit(pair, share, features.var(axis=0)) for pair, share in shares]
    return replace(model, statistics=ClassStatistics.joined(rows))


def real_images(shape, count):
    """Return test digits for a grey model of their size, and else crops of a photograph."""
    if shape == (28, 28, 1):
        return sample("mnist")["x_test"].reshape(-1, *shape)[:count]
    photo, (height, width, channels) = load_sample_image("china.jpg"), shape
    corners = np.random.default_rng(0).integers(0, 300, (count, 2))
    return np.stack([photo[y : y + height, x : x + width, :channels] for y, x in corners])


def requests(model, count):
    """Return valid inputs for each signature, with the outputs of the public Python API."""
    images = real_images(model.preprocessing.shape, count)
    encoding = model.encode(images)
    outputs = {name: x for name in ENCODED if (x := getattr(encoding, name)) is not None}
    cases = {"encode": ({"image": images}, outputs)}
    if "generator" not in model.parts:
        return cases
    pairs = np.resize(np.flatnonzero(model.catalog.pair_drawn), count)
    draw = {
        "noise": np.random.default_rng(0).standard_normal((count, model.prior.noise_size), "f"),
        "class_id": model.catalog.pair_classes[pairs],
        "task_id": model.catalog.pair_tasks[pairs],
    }
    cases["generate"] = draw, {"image": model.generate_pairs(pairs, np.random.default_rng(0)).x}
    if "encoder" in model.parts:
        latents = dict(zip(("z", "class_probs", "task_probs"), encoding.latents, strict=True))
        cases["decode"] = latents, {"image": model.decode(**latents)}
    return cases


def bad_requests(model):
    """Return (signature, inputs, a word that the error must hold) for each kind of mistake."""
    good = {signature: inputs for signature, (inputs, _) in requests(model, 2).items()}
    image, noise, z = good["encode"]["image"], good["generate"]["noise"], good["decode"]["z"]
    catalog = model.catalog
    foreign = np.flatnonzero(~catalog.classes_of(0))[0]

    def ids(task_id, class_id):
        return {"task_id": np.int32([0, task_id]), "class_id": np.int32([0, class_id])}

    changes = {
        "shape": ("encode", {"image": image[:, :-1]}, "image"),
        "rank": ("encode", {"image": image[0]}, "image"),
        "dtype": ("encode", {"image": image.astype(np.float32)}, "uint8"),
        "empty": ("encode", {"image": image[:0]}, "empty"),
        "rows": ("generate", {"noise": noise[:1]}, "same number of rows"),
        "task too high": ("generate", ids(len(catalog.tasks), 0), "task_id"),
        "task negative": ("generate", ids(-1, 0), "task_id"),
        "class too high": ("generate", ids(0, len(catalog.classes)), "class_id"),
        "class of another task": ("generate", ids(0, foreign), "class_id"),
        "no class in a labelled task": ("generate", ids(0, -1), "class_id"),
        "nan": ("generate", {"noise": noise * np.nan}, "finite"),
        "infinity": ("decode", {"z": z + np.inf}, "finite"),
    }
    return {
        case: (signature, good[signature] | change, word)
        for case, (signature, change, word) in changes.items()
    }


def assert_same(actual, expected):
    """Assert that floats agree within 1e-4, and pixels within 1."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        tolerance = 1 if array.dtype == np.uint8 else 1e-4
        np.testing.assert_allclose(actual[name], array.astype(float), 0, tolerance, err_msg=name)


def changed(model):
    """Return a model of the same version and names, with other weights."""
    return replace(model, weights={name: 1.01 * array for name, array in model.weights.items()})


def model_spec(name, version, signature=""):
    """Return TF-Serving's own message, so that our server is not tested with our client alone."""
    pinned = None if version is None else {"value": version}
    return ModelSpec(name=name, version=pinned, signature_name=signature)


def predict_request(spec, inputs):
    tensors = {name: tf.make_tensor_proto(array) for name, array in inputs.items()}
    return PredictRequest(model_spec=spec, inputs=tensors)
