import errno
import tempfile
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from tf_lifelong.data.task import build_store
from tf_lifelong.errors import LifelongError

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 16, 16, 1), np.uint8)


def store_with(monkeypatch, available):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
    return build_store(np.array_split(IMAGES, 5), IMAGES.shape[1:])


@pytest.mark.parametrize(("available", "is_mapped"), [(10**9, False), (4000, True), (0, True)])
def test_images_beyond_memory_are_mapped_and_leave_no_file(
    tmp_path, monkeypatch, available, is_mapped
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = store_with(monkeypatch, available)
    np.testing.assert_array_equal(store, IMAGES)
    assert isinstance(store, np.memmap) == is_mapped
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_explained(monkeypatch):
    full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=full))
    with pytest.raises(LifelongError, match=r"No space left.*TMPDIR"):
        store_with(monkeypatch, 0)
