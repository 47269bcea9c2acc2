"""The API leaves its caller's process as it found it. Only the command line tunes its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.fixtures.make import SMALL, digits

PROGRAM = Path(__file__).with_name("call_the_api.py")
INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR", "LD_LIBRARY_PATH")


def test_the_api_changes_nothing_in_a_fresh_process(tiny_backbone, tmp_path):
    np.savez(tmp_path / "first.npz", **digits(0, 1))
    np.savez(tmp_path / "second.npz", **digits(2, 3))
    # bfloat16 is the precision that a global policy would be the easy way to.
    settings = SMALL | {"training.max_steps": 2, "training.precision": "bfloat16"}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    # The tests' own process is tuned, and the program must not inherit that.
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    environment["PYTHONPATH"] = str(PROGRAM.parents[2])
    command = [sys.executable, PROGRAM, tiny_backbone]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["done"]
