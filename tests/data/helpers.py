"""Small sources whose right reading is known: each image is one flat, distinct shade."""

import numpy as np
from PIL import Image

from tf_lifelong.data.readers import ReadOptions, open_source
from tf_lifelong.images import Preprocessing

GREY, COLOUR = Preprocessing((16, 16, 1)), Preprocessing((16, 16, 3))


def picture(seed=0, channels=1):
    """Return noise that spans black to white."""
    pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, channels), np.uint8)
    pixels[-1, -2:] = [[0], [255]]
    return pixels


def flat_images(values, dtype=np.uint8):
    return np.asarray(values, dtype)[:, None, None] * np.ones((16, 16), dtype)


def write_images(root, files):
    """Write each shade as a PNG, whatever the suffix, and bytes or arrays as they are."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            pixels = flat_images([content])[0] if isinstance(content, int) else content
            Image.fromarray(pixels).save(path, "TIFF" if path.suffix == ".tif" else "PNG")
    return root


def load(source, preprocessing=GREY, **options):
    """Return the task, with no hold-out unless one is asked for."""
    return open_source(source, ReadOptions(**{"holdout": 0} | options)).load(preprocessing)


def shades(split):
    return split.images()[:, 0, 0, 0].tolist()


def contents(task, part="train"):
    """Return the shade and the class name, or `None`, of each image."""
    split, names = getattr(task, part), [*task.class_names, None]
    return [(shade, names[label]) for shade, label in zip(shades(split), split.labels, strict=True)]
