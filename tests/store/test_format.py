import json

import numpy as np
import pytest

from tf_lifelong import DivergedError, LifelongError
from tf_lifelong.store import format as storage

ARRAYS = {"a/b": np.arange(500, dtype=np.float32)}


@pytest.fixture
def folder(tmp_path):
    storage.write_model(tmp_path / "1", storage.StoredModel({"classes": ["é"]}, ARRAYS))
    return tmp_path / "1"


def test_a_model_reads_back(folder):
    card, arrays, _ = storage.read_model(folder)
    assert card == {"classes": ["é"]}
    np.testing.assert_array_equal(arrays["a/b"], ARRAYS["a/b"])


@pytest.mark.parametrize("name", [storage.CARD, storage.ARRAYS])
def test_damage_is_reported_or_harmless(folder, name):
    intact, rng = (folder / name).read_bytes(), np.random.default_rng(0)
    for position in [*rng.integers(len(intact), size=100), *range(len(intact))[-100:]]:
        flipped = intact[:position] + bytes([intact[position] ^ 1]) + intact[position + 1 :]
        for damaged in (flipped, intact[:position]):
            (folder / name).write_bytes(damaged)
            try:
                card, arrays, _ = storage.read_model(folder)
            except LifelongError as error:
                assert str(folder) in str(error)
            else:
                assert card == {"classes": ["é"]}
                np.testing.assert_array_equal(arrays["a/b"], ARRAYS["a/b"])


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / storage.CARD).write_text(json.dumps({"format": storage.FORMAT_VERSION + 1}))
    with pytest.raises(LifelongError, match="Upgrade"):
        storage.read_model(folder)


def test_nothing_is_unpickled(folder):
    np.savez(folder / storage.ARRAYS, x=np.array([{}], object))
    with pytest.raises(LifelongError, match=r"damaged.*allow_pickle"):
        storage.read_model(folder)


def test_a_version_is_never_overwritten(folder):
    with pytest.raises(LifelongError, match="never overwritten"):
        storage.write_model(folder, storage.StoredModel({}, ARRAYS))


def test_non_finite_weights_are_not_saved(tmp_path):
    with pytest.raises(DivergedError, match="kernel"):
        storage.write_model(tmp_path / "1", storage.StoredModel({}, {"kernel": np.array([np.inf])}))
    assert not list(tmp_path.iterdir())
