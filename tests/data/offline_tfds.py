"""A real TFDS builder that prepares without a network, from the bundled Fashion-MNIST sample."""

import numpy as np
import tensorflow_datasets as tfds

from tf_lifelong.data.readers import SAMPLES

IMAGES_PER_SPLIT = {"train": 200, "test": 100}


def sample_arrays():
    with np.load(SAMPLES["sample:fashion"]) as arrays:
        return dict(arrays)


class TinyFashion(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(28, 28, 1)),
            "label": tfds.features.ClassLabel(names=sample_arrays()["class_names"].tolist()),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in IMAGES_PER_SPLIT}

    def _generate_examples(self, split):
        arrays = sample_arrays()
        for row in range(IMAGES_PER_SPLIT[split]):
            image, label = arrays[f"x_{split}"][row], arrays[f"y_{split}"][row]
            yield row, {"image": image[..., None], "label": int(label)}


def prepare_tiny_fashion(data_dir):
    """Prepare the dataset in `data_dir`, and return its TFDS name."""
    TinyFashion(data_dir=data_dir).download_and_prepare()
    return TinyFashion.name
