import errno
import logging
import shutil

import numpy as np
import pytest

import tf_lifelong
from tests.support import TINY, assert_same_weights, contents, sample
from tf_lifelong import LifelongError
from tf_lifelong.store import format as storage
from tf_lifelong.store.run import Run


def test_learning_later_from_the_moved_model_alone_equals_training_both(tiny_run, tmp_path, caplog):
    shutil.copytree(tiny_run / "models/1", tmp_path / "models/1")
    first = contents(tmp_path / "models/1")
    clothes = {"source": sample("fashion", range(2)), "name": "clothes", "accept_forgetting": True}
    with caplog.at_level(logging.INFO):
        learned = tf_lifelong.learn(tmp_path, **clothes)
    assert_same_weights(learned, tf_lifelong.load(tiny_run))
    assert "New classes: T-shirt/top, Trouser. Known classes: none." in caplog.text
    assert learned.records[-1].accuracy[0] is None
    assert contents(tmp_path / "models/1") == first

    assert tf_lifelong.learn(tmp_path, **clothes).version == 2, "a repeat must not learn twice"


def test_a_new_domain_of_known_classes_in_a_folder_of_the_same_name(tiny_model, caplog):
    arrays = sample("mnist", [2, 3])
    for part in ("x_train", "x_test"):
        arrays[part] = np.stack([arrays[part], arrays[part] // 2, 255 - arrays[part]], axis=-1)
    model = tf_lifelong.learn(tiny_model, arrays, name="digits", accept_forgetting=True)
    assert model.catalog.tasks == ("digits", "clothes", "digits-2")
    assert model.catalog.classes == (*tiny_model.catalog.classes, "3")
    assert set(model.generate(50, label="2", seed=0).task) == {"digits", "digits-2"}
    assert "loses its colour" in caplog.text


def test_a_second_writer_is_refused(run_copy):
    with Run(run_copy).writing(), pytest.raises(LifelongError, match="Another process"):
        tf_lifelong.learn(run_copy, sample("mnist", [7, 8]))


def test_a_full_disk_leaves_the_earlier_versions(run_copy, monkeypatch):
    def fill_the_disk(path, arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(run_copy / "models")
    no_saves = {"training.checkpoint_seconds": 3600}  # On a slow machine one would come first.
    monkeypatch.setattr(storage, "write_arrays", fill_the_disk)
    with pytest.raises(LifelongError, match=r"Cannot write .*3: No space left"):
        tf_lifelong.learn(run_copy, sample("mnist", [7, 8]), accept_forgetting=True, **no_saves)
    assert contents(run_copy / "models") == before


def test_a_damaged_version_is_named_and_the_earlier_one_loads(run_copy):
    (run_copy / "models/2/arrays.npz").write_bytes(b"")
    with pytest.raises(LifelongError, match="models/2 is damaged"):
        tf_lifelong.learn(run_copy, sample("mnist", [7, 8]))
    assert tf_lifelong.load(run_copy, version=1).catalog.tasks == ("digits",)


def test_train_continues_its_own_run_and_refuses_another(run_copy, tiny_model):
    before = contents(run_copy / "models")
    sources = [sample("mnist", range(3)), sample("fashion", range(2))]
    same = {"names": ["digits", "clothes"], "out": run_copy, **TINY}
    assert_same_weights(tf_lifelong.train(*sources, **same), tiny_model)
    with pytest.raises(LifelongError, match="other settings"):
        tf_lifelong.train(*sources, **same, **{"dream.kl_weight": 9})
    with pytest.raises(LifelongError, match="other data"):
        tf_lifelong.train(*sources[::-1], **same)
    assert contents(run_copy / "models") == before
