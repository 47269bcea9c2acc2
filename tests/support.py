"""Small settings and data, so that a real training run takes seconds."""

import json

import numpy as np
import safetensors.numpy
from sklearn.datasets import load_sample_images

from tf_lifelong.data.readers import SAMPLES

TINY = {
    "preset": "fast",
    "backbone": "none",
    "model": {"latent": 4, "hidden": 16}
    | {
        network: {"fine": [], "coarse": [8]}
        for network in ("encoder", "classifier", "generator", "critic")
    },
    "training": {"max_steps": 6, "batch": 32, "precision": "float32", "curve_points": 2},
    "wake.every": 2,
}


def sample(name, classes=range(10), per_class=40):
    """Return real images of some classes of a bundled sample, as the arrays of an .npz file."""
    with np.load(SAMPLES[f"sample:{name}"]) as whole:
        arrays = {"class_names": whole["class_names"]}
        for part in ("train", "test"):
            images, labels = whole[f"x_{part}"], whole[f"y_{part}"]
            rows = np.concatenate([np.flatnonzero(labels == c)[:per_class] for c in classes])
            arrays |= {f"x_{part}": images[rows], f"y_{part}": labels[rows]}
    return arrays


def assert_same_weights(first, second, tolerance=0, summary=np.max):
    assert first.weights.keys() == second.weights.keys()
    for name, array in first.weights.items():
        # The data and the fakes pull a critic's bias equally, and Adam magnifies the rounding left.
        slack = 50 if name.startswith("critic") and name.endswith("bias") else 1
        assert second.weights[name].shape == array.shape, name
        distances = np.abs(second.weights[name] - array)
        assert not array.size or summary(distances) <= slack * tolerance, name


def contents(folder):
    """Return the bytes of every file under a folder."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write_tiny_backbone(folder, width=24, depth=3, seed=0):
    """Write a DINOv2 of random weights, for images of 32 pixels, as `transformers` would."""
    rng, patch, side = np.random.default_rng(seed), 8, 32
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1 + (side // patch) ** 2, width),
    }
    layers = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
        "layernorm": (width,),
    }
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = width, width
        layers |= {f"{block}.mlp.fc1": (2 * width, width), f"{block}.mlp.fc2": (width, 2 * width)}
        layers |= {f"{block}.norm{index}": (width,) for index in (1, 2)}
        shapes |= {f"{block}.layer_scale{index}.lambda1": (width,) for index in (1, 2)}
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name, shape in layers.items():
        spread = np.prod(shape[1:]) ** -0.5
        weights[f"{name}.weight"] = rng.normal(0, spread, shape) if shape[1:] else np.ones(shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    config = {
        **{"model_type": "dinov2", "architectures": ["Dinov2Model"], "use_swiglu_ffn": False},
        **{"image_size": side, "patch_size": patch, "hidden_size": width, "mlp_ratio": 2},
        **{"num_hidden_layers": depth, "num_attention_heads": 2, "layerscale_value": 1.0},
        **{"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0},
    }
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    floats = {name: array.astype(np.float32) for name, array in weights.items()}
    safetensors.numpy.save_file(floats, folder / "model.safetensors")
    return folder


# The photograph, and the rows and columns of it, that each class of `photos` is cropped from.
SCENES = {
    "sky": (0, (0, 60), (380, 580)),
    "tower": (0, (120, 240), (90, 200)),
    "trees": (0, (350, 385), (380, 580)),
    "petals": (1, (150, 260), (230, 350)),
    "leaves": (1, (0, 380), (0, 100)),
    "lake": (0, (215, 235), (400, 560)),
}


def photos(*classes, per_class=40, seed=0):
    """Return (images, labels): distinct crops of 40 pixels from parts of two real photographs."""
    pictures, images = load_sample_images().images, []
    for name in classes:
        picture, rows, columns = SCENES[name]
        rng = np.random.default_rng([seed, list(SCENES).index(name)])
        for _ in range(per_class):
            top, left = rng.integers(*rows), rng.integers(*columns)
            crop = pictures[picture][top : top + 40, left : left + 40] + rng.normal(
                0, 4, (40, 40, 3)
            )
            images.append(crop.clip(0, 255).astype(np.uint8))
    return np.array(images), np.repeat(classes, per_class)
