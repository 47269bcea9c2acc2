"""One trial: train through the command line in a fresh process, then score the model."""

import multiprocessing
import platform
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

import tf_lifelong
from pipelines.benchmarks.rows import Trial
from tf_lifelong import config
from tf_lifelong.data.curriculum import plan, read_options
from tf_lifelong.data.readers import choose_shape, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.evaluation.summary import summarise
from tf_lifelong.images import Preprocessing

Result = dict[str, Any]

_TOLERATED_LOAD = 0.15
_KEPT_METRICS = ("train_seconds", "step_seconds", "input_wait", "peak_memory_mb", "near_copies")


def run(trial: Trial, data: Path | None, out: Path) -> Result:
    """Return the trial's figures, and the settings and the hardware behind them."""
    settings, folder = _settings(trial, data), out / trial.key
    arguments = dict(trial.evaluate)
    if str(arguments.get("features")).endswith(".onnx"):
        arguments["features"] = (data or Path()) / arguments["features"]
    print(f"{trial.key}: {trial.settings}", file=sys.stderr)
    # Scoring has a process of its own too, so that its memory is gone before the next run is timed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        if trial.independent:
            result = pool.submit(_score_independent, settings, arguments).result()
        else:
            result = {"seconds": _train(settings, folder)}
            result |= pool.submit(_score, settings, folder / "run", arguments).result()
    return _rounded(result) | {"hardware": _hardware(), "settings": trial.all_settings}


def _settings(trial: Trial, data: Path | None) -> config.Config:
    resolved = trial.resolved()
    if data is None:
        return resolved
    names = [Path(task.partition("=")[0]).stem for task in resolved.tasks]
    paths = [data / name if (data / name).is_dir() else data / f"{name}.npz" for name in names]
    return resolved.model_copy(update={"tasks": tuple(map(str, paths))})


def _train(settings: config.Config, folder: Path) -> float | None:
    """Return the seconds of the whole process, unless other work disturbed it."""
    shutil.rmtree(folder, ignore_errors=True)  # A resumed run would seem fast.
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(config.dump(settings), encoding="utf-8")
    command = [sys.executable, "-m", "tf_lifelong", "train", folder / "config.yaml"]
    start, others = time.perf_counter(), _cpu_seconds_of_others()
    subprocess.run([*command, "--out", folder / "run"], check=True)
    seconds = time.perf_counter() - start
    return seconds if _cpu_seconds_of_others() - others < _TOLERATED_LOAD * seconds else None


def _cpu_seconds_of_others() -> float:
    machine, own = psutil.cpu_times(), psutil.Process().cpu_times()
    return machine.user + machine.nice + machine.system - own.children_user - own.children_system


def _score(settings: config.Config, run: Path, arguments: dict[str, Any]) -> Result:
    model = tf_lifelong.load(run)
    metrics = summarise(model)
    evaluation = tf_lifelong.evaluate(model, *dict.fromkeys(settings.tasks), **arguments)
    return {
        **{name: metrics[name] for name in (*_KEPT_METRICS, "forgetting")},
        **evaluation.model_dump(
            exclude={"tasks": {"__all__": {"class_recall", "unknown_classes"}}}
        ),
    }


def _score_independent(settings: config.Config, arguments: dict[str, Any]) -> Result:
    """Train a model for each task. None can classify the others, so only generation counts."""
    sources = [open_source(task, read_options(settings)) for task in settings.tasks]
    planned_tasks = plan(sources, settings, Preprocessing(settings.shape or choose_shape(sources)))
    alone = {"split": None, "dirichlet": None, "data.validation": 0}
    tasks = []
    for planned in planned_tasks:
        arrays = _as_arrays(planned.task)
        model = tf_lifelong.train(arrays, config=settings, **alone)
        (scores,) = tf_lifelong.evaluate(model, arrays, **arguments).tasks
        tasks.append(scores.model_dump(include={"generation"}))
    return {"tasks": tasks}


def _as_arrays(task: Task) -> dict[str, Any]:
    arrays: dict[str, Any] = {"class_names": task.class_names}
    for part, split in (("train", task.train), ("test", task.test)):
        arrays |= {f"x_{part}": split.images(), f"y_{part}": split.labels}
    return arrays


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    kind = "with" if any("_bf16" in line for line in lines) else "without"
    return f"{psutil.cpu_count()} cores of {next(names, platform.processor())} {kind} bfloat16"
