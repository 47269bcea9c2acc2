"""Real processes, killed and restarted."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml

import tf_lifelong
from tests.data.offline_tfds import prepare_tiny_fashion
from tests.support import TINY, assert_same_weights, sample

PATIENCE = 240

# Stops the process for good in the middle of writing the named file.
KILL_WHILE_SAVING = """
import os, signal, sys
from tf_lifelong import cli
from tf_lifelong.store import format as storage

def write_half(path, arrays, write=storage.write_arrays):
    write(path, arrays)
    if sys.argv[1] in path.name:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

storage.write_arrays = write_half
cli.main(sys.argv[2:])
"""


def write_config(folder, **settings):
    np.savez(folder / "digits.npz", **sample("mnist", range(4)))
    settings = {**TINY, "tasks": [str(folder / "digits.npz")], **settings}
    (folder / "c.yaml").write_text(yaml.safe_dump(settings | {"training.checkpoint_seconds": 0}))
    return folder / "c.yaml"


@pytest.fixture
def start():
    processes = []

    def start(*arguments, program=("-m", "tf_lifelong"), **environment):
        command = [sys.executable, *program, *map(str, arguments)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | environment, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def wait_for_step(process, run, task, step):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        try:
            with np.load(run / "checkpoint.npz") as saved:
                reached = int(str(saved["key"])[0]), json.loads(str(saved["position"]))["step"]
            if reached >= (task, step):
                return
        except FileNotFoundError:
            pass
        time.sleep(0.01)
    process.kill()
    pytest.fail(f"The run never reached that step: {process.communicate()[1]}")


def test_a_run_killed_in_every_way_resumes_to_the_same_weights(start, tmp_path):
    """By the triplet method, so that a second stage and its prior are resumed too."""
    settings = {"training.max_steps": 100, "method": "triplet", "split": 2}
    config, run, moment = write_config(tmp_path, **settings), tmp_path / "run", random.Random(0)
    command = ("train", config, "--out", run)

    def interrupt(signal_number, task, steps):
        process = start(*command)
        wait_for_step(process, run, task, moment.randrange(*steps))
        process.send_signal(signal_number)
        return process.communicate(timeout=PATIENCE)[1]

    def kill_while_saving(name):
        process = start(name, *command, program=("-c", KILL_WHILE_SAVING))
        assert process.wait(PATIENCE) == -signal.SIGKILL

    assert interrupt(signal.SIGINT, 1, (5, 30)).endswith("The same command will resume.\n")
    kill_while_saving("checkpoint")
    assert "Resuming 'digits-1' from step" in interrupt(signal.SIGKILL, 2, (5, 30))
    assert "Resuming 'digits-2' from step" in interrupt(signal.SIGTERM, 2, (72, 76))
    kill_while_saving("arrays")

    assert sorted(path.name for path in run.glob("models/[!.]*")) == ["1"]
    resumed, unbroken = (tf_lifelong.train(config=config, out=out) for out in (run, None))
    assert_same_weights(resumed, unbroken)
    np.testing.assert_array_equal(resumed.prior.mean, unbroken.prior.mean)
    assert not [*run.rglob("*.partial"), *run.glob("checkpoint*")]


def start_workers(start, config, run, **environment_of_second):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    roles = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1))
    return [
        start("train", config, "--out", run, TF_CONFIG=json.dumps(role), **environment)
        for role, environment in zip(roles, ({}, environment_of_second), strict=True)
    ]


def test_unlike_workers_read_a_tfds_source_and_agree_on_one_precision(start, tmp_path):
    """Reading TFDS starts TensorFlow, after which no worker can join. Without oneDNN, the second
    worker has no bfloat16, whatever the first has."""
    settings = {"data.tfds_dir": str(tmp_path), "training.precision": "auto", "wake.weight": 0}
    config = write_config(tmp_path, tasks=[prepare_tiny_fashion(tmp_path)], **settings)
    for process in start_workers(start, config, tmp_path / "run", TF_ENABLE_ONEDNN_OPTS="0"):
        log = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, log
        assert "Training in float32 on 2 CPUs." in log
    assert "Trouser" in tf_lifelong.load(tmp_path / "run").catalog.classes


# Workers sum a batch in another order, and Muon magnifies that rounding more than Adam does.
@pytest.mark.parametrize(("optimizer", "tolerance"), [("adam", 2e-5), ("muon", 1e-3)])
def test_two_workers_match_one_process_and_resume_after_one_is_killed(
    start, tmp_path, optimizer, tolerance
):
    settings = {"training.max_steps": 12, "training.optimizer": optimizer}
    config, run = write_config(tmp_path, split=2, **settings), tmp_path / "run"

    chief, worker = start_workers(start, config, run)
    wait_for_step(chief, run, 2, 2)
    worker.kill()
    assert chief.wait(PATIENCE) != 0

    for process in start_workers(start, config, run):
        log = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, log
        assert "Resuming 'digits-2'" in log
    # On average, since rounding can flip one ReLU and move that unit's weights by far more.
    alone = tf_lifelong.train(config=config)
    assert_same_weights(tf_lifelong.load(run), alone, tolerance, summary=np.mean)
