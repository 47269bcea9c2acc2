"""Sources from the catalogue of TensorFlow Datasets (TFDS)."""

import contextlib
import re
import sys
from typing import Any

from tf_lifelong.data.readers.datasets import DatasetSource
from tf_lifelong.data.readers.roles import HIDDEN_TEST
from tf_lifelong.data.readers.source import TEST, TRAIN, ReadOptions, Source, errors_naming
from tf_lifelong.errors import LifelongError, suggest

# name[/config][:version]. A namespace is left out, because TFDS looks it up on the network.
TFDS_NAME = re.compile(r"[a-zA-Z]\w*(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
TEST_SPLITS = ("test", "validation", "val")  # in order of preference
LABELS_SAMPLED = 100


def open_tfds(location: str, options: ReadOptions) -> Source:
    """Open a dataset, downloading and preparing it the first time."""
    builder = _find_builder(location, options)
    with errors_naming(location):
        image_key, label_key = _find_keys(builder.info)
        _prepare(builder)
        datasets = {
            part: builder.as_dataset(split=split).map(
                lambda row: (row[image_key], row[label_key]) if label_key else row[image_key]
            )
            for part, split in _choose_splits(builder, image_key, label_key).items()
        }
        source = DatasetSource(datasets, builder.name, options)
    names = builder.info.features[label_key].names if label_key else []
    # TFDS makes up these names for a dataset that gives only the number of its classes.
    if names != [str(label) for label in range(len(names))]:
        source.label_names = names
    return source


def _find_builder(location: str, options: ReadOptions) -> Any:
    import tensorflow_datasets as tfds

    try:
        return tfds.builder(location, data_dir=options.tfds_dir)
    except tfds.core.DatasetNotFoundError as error:
        hint = suggest(location, tfds.list_builders(with_community_datasets=False))
        raise LifelongError(
            f"There is no file, folder or TFDS dataset {location!r}. {hint}"
        ) from error
    except Exception as error:  # A wrong configuration or version, or a missing package.
        raise LifelongError(
            f"There is no file or folder {location!r}, and TFDS cannot open it: {error}"
        ) from error


def _find_keys(info: Any) -> tuple[str, str | None]:
    import tensorflow_datasets as tfds

    def find(kind: type, usual: str) -> str | None:
        keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in keys]
        return preferred[0] if preferred else keys[0] if len(keys) == 1 else None

    image_key = find(tfds.features.Image, "image")
    if image_key is None:
        raise LifelongError(
            f"The dataset needs one image feature, but has {', '.join(info.features.keys())}."
        )
    return image_key, find(tfds.features.ClassLabel, "label")


def _prepare(builder: Any) -> None:
    if builder.is_prepared():
        return
    try:
        # Its messages are progress, not results.
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # Each dataset has its own code, which may raise anything.
        raise LifelongError(
            f"The dataset could not be downloaded and prepared: {error}\n"
            "Check the connection, or set TFDS_DATA_DIR to a folder that holds it already."
        ) from error


def _choose_splits(builder: Any, image_key: str, label_key: str | None) -> dict[str, str]:
    import tensorflow_datasets as tfds

    def has_labels(split: str) -> bool:
        rows = builder.as_dataset(split=split, decoders={image_key: tfds.decode.SkipDecoding()})
        return any(row[label_key] >= 0 for row in rows.take(LABELS_SAMPLED).as_numpy_iterator())

    chosen = {TRAIN: "train"} if "train" in builder.info.splits else {}
    if tests := [split for split in TEST_SPLITS if split in builder.info.splits]:
        # A competition keeps its test labels secret, and stores -1 in their place.
        has_choice = label_key and len(tests) > 1
        chosen[TEST] = next(filter(has_labels, tests), tests[0]) if has_choice else tests[0]
        if chosen[TEST] != tests[0]:
            chosen[HIDDEN_TEST] = tests[0]
    return chosen or {TRAIN: "all"}
