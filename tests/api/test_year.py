"""A year in the life of a served model."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

import tf_lifelong as tl
from tests.support import contents, photos
from tf_lifelong.deploy.server import Server

SCENES = ("sky", "tower", "trees", "petals")
IMAGES, _ = photos(*SCENES, per_class=2, seed=9)


def test_a_client_is_answered_through_a_year_of_changes(tiny_backbone, tmp_path):
    run = tmp_path / "run"
    out, answers, replies, over = run / "export", {}, [], Event()

    def publish():
        model = tl.load(run)
        answers[model.version] = model.encode(IMAGES).label.tolist()
        tl.export(run, out)
        return model

    def call_throughout():
        while not over.wait(0.2):
            replies.append(client.classify(IMAGES))

    def served():
        """Export, wait until the client gets the new version, and return a label for each scene."""
        version = publish().version
        for _ in range(3000):
            if caller.done():
                caller.result()
            if replies and replies[-1].version == version:
                return replies[-1].label[::2].tolist()
            time.sleep(0.1)
        pytest.fail(f"Version {version} was never served.")

    settings = {"backbone": tiny_backbone, "generator": False}
    tl.train(photos("sky", "tower"), names=["january"], out=run, **settings)
    publish()
    with (
        Server(out / "saved_model", poll_seconds=0.2) as server,
        tl.Client(server.address) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        caller = pool.submit(call_throughout)
        try:
            tl.learn(run, photos("trees"), name="march")
            assert served()[:3] == ["sky", "tower", "trees"]
            tl.learn(run, photos("petals"), name="may")
            assert served() == list(SCENES)

            mislabelled = photos("sky", per_class=120, seed=1)[0], ["fog"] * 120
            with pytest.raises(tl.LabelError):
                tl.learn(run, mislabelled, name="june")
            tl.learn(run, mislabelled, name="june", accept_labels=True, accept_forgetting=True)
            served()
            assert "fog" in client.describe().classes
            tl.rollback(run, 3)
            assert served() == list(SCENES)

            tl.rename(run, "tower", "pagoda")
            assert served() == ["sky", "pagoda", "trees", "petals"]
            tl.merge(run, "pagoda", "trees", into="skyline")
            assert served() == ["sky", "skyline", "skyline", "petals"]
            tl.forget(run, label="skyline", erase=True)
            assert served()[::3] == ["sky", "petals"]
        finally:
            over.set()
        caller.result()

    assert np.unique([reply.version for reply in replies]).tolist() == list(range(1, 9))
    assert all(reply.label.tolist() == answers[reply.version] for reply in replies)
    everything = b"".join(contents(run).values())
    assert not any(name in everything for name in (b"tower", b"pagoda", b"skyline"))
