"""Small settings and data, so that a real training run takes seconds."""

import numpy as np

from tf_lifelong.data.readers import SAMPLES

TINY = {
    "preset": "fast",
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
