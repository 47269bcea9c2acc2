from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.data.helpers import contents, flat_images, load
from tests.data.offline_tfds import IMAGES_PER_SPLIT, TinyFashion, sample_arrays
from tf_lifelong.data.readers import ReadOptions, open_source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing


def test_a_builder_is_prepared_on_opening_and_read_exactly(tmp_path, capsys):
    source = open_source(TinyFashion.name, ReadOptions(tfds_dir=tmp_path))
    task = source.load(Preprocessing(source.shape))
    arrays = sample_arrays()
    assert (task.name, source.shape, task.bare_labels) == ("tiny_fashion", (28, 28, 1), False)
    assert task.class_names == tuple(arrays["class_names"])
    for part, count in IMAGES_PER_SPLIT.items():
        split = getattr(task, part)
        read = zip(map(bytes, split.images()), split.labels, strict=True)
        written = zip(map(bytes, arrays[f"x_{part}"][:count]), arrays[f"y_{part}"], strict=False)
        assert sorted(read) == sorted(written)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "features", "label"),
    [
        ("counted", {"kind": tfds.features.ClassLabel(num_classes=3)}, "2"),
        ("measured", {"kind": np.int64}, None),
    ],
)
def test_a_stored_dataset_without_class_names(tmp_path, name, features, label):
    tfds.dataset_builders.store_as_tfds_dataset(
        name=name,
        version="1.0.0",
        data_dir=tmp_path,
        features=tfds.features.FeaturesDict(
            {"photo": tfds.features.Image(shape=(None, None, 1))} | features
        ),
        split_datasets={"everything": [(0, {"photo": flat_images([9])[0, ..., None], "kind": 2})]},
    )
    task = load(name, tfds_dir=tmp_path)
    assert (contents(task), task.bare_labels) == ([(9, label)], label is not None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashon_mnist", "no file, folder or TFDS dataset .* Did you mean 'fashion_mnist'"),
        ("my_photos/cats", "no file, folder or TFDS dataset 'my_photos/cats'"),
        ("mnist/large", "no file or folder 'mnist/large', and TFDS cannot open it"),
    ],
)
def test_an_unknown_name_may_be_a_path_or_a_dataset(tmp_path, name, message):
    with pytest.raises(LifelongError, match=message):
        open_source(name, ReadOptions(tfds_dir=tmp_path))


def test_a_failed_download_is_explained(tmp_path, monkeypatch):
    offline = Mock(side_effect=ConnectionError("Network is unreachable"))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", offline)
    with pytest.raises(LifelongError, match=r"mnist: .*not be downloaded.*Network is unreachable"):
        open_source("mnist", ReadOptions(tfds_dir=tmp_path))


def test_the_labelled_one_of_test_and_validation_tests(tmp_path):
    def rows(shade, label):
        return [(0, {"image": flat_images([shade])[0, ..., None], "label": label})]

    features = {
        "image": tfds.features.Image(shape=(16, 16, 1)),
        "label": tfds.features.ClassLabel(names=["hall"]),
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        name="contest",
        version="1.0.0",
        data_dir=tmp_path,
        features=tfds.features.FeaturesDict(features),
        split_datasets={"train": rows(7, 0), "test": rows(8, -1), "validation": rows(9, 0)},
    )
    assert contents(load("contest", tfds_dir=tmp_path), "test") == [(9, "hall")]
