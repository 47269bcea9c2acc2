"""Each verb is killed before each of its changes to the disk, in a real process."""

import os
import shutil
import signal
import subprocess
import sys
import traceback
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import tf_lifelong as tl
from tests.support import contents, photos

VERBS = {
    "learn": lambda run: tl.learn(run, run.parents[1] / "autumn.npz", accept_forgetting=True),
    "rename": lambda run: tl.rename(run, "sky", "blue"),
    "merge": lambda run: tl.merge(run, "sky", "trees", into="outdoors"),
    "rollback": lambda run: tl.rollback(run, 1),
    "forget": lambda run: tl.forget(run, label="blossom"),
    "erase": lambda run: tl.forget(run, label="blossom", erase=True),
}
CHANGES = {"os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir"}


def run_until_killed(verb, run, step):
    """Run a verb, and be killed as it is about to make its `step`th change to the run."""
    changes = count()

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in CHANGES:
            # Within a folder that is being deleted, paths are relative.
            path = str(arguments[0])
            if (str(run) in path or "/" not in path) and next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    VERBS[verb](run)


def kill_at_every_step(folder):
    """Leave a copy of the run for each verb and step. Forking spares each the imports."""
    for verb, action in VERBS.items():
        action(shutil.copytree(folder / "run", folder / "unharmed" / verb))
    for verb in VERBS:
        for step in count():
            run = shutil.copytree(folder / "run", folder / verb / str(step))
            if not (child := os.fork()):
                try:
                    run_until_killed(verb, run, step)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
                assert status == 0
                break


@pytest.fixture(scope="module")
def killed(photo_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    run = shutil.copytree(photo_run, folder / "run")
    tl.classify(run, photos("petals", per_class=2)[0], run / "answers.csv")
    tl.rename(run, "petals", "blossom")
    images, labels = photos("lake", per_class=12)
    np.savez(folder / "autumn.npz", images=images, labels=labels)
    command = [sys.executable, "-m", "tests.api.test_kills", folder]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return folder


def knowledge(model):
    return model.catalog, model.statistics.mean.tobytes()


@pytest.mark.parametrize("verb", VERBS)
def test_a_kill_leaves_the_last_version_whole_and_the_verb_can_be_repeated(killed, verb):
    *interrupted, finished = sorted((killed / verb).iterdir(), key=lambda run: int(run.name))
    before, after = tl.load(killed / "run"), tl.load(finished)
    assert knowledge(before) != knowledge(after)
    reached = set()
    for run in interrupted:
        *_, newest = (tl.load(run, version) for version in tl.info(run)["versions"])
        reached.add(newest.version)
        assert knowledge(newest) == knowledge(before if newest.version == 3 else after)
        if newest.version == 3 or verb == "erase":
            assert knowledge(VERBS[verb](run)) == knowledge(after)
        if verb == "erase":
            assert not any(b"petals" in c or b"blossom" in c for c in contents(run).values())
            assert tl.load(run, 1).version == 1
    assert reached == {3, 4}


if __name__ == "__main__":
    kill_at_every_step(Path(sys.argv[1]))
