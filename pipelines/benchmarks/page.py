"""Writing measured results into the tables of docs/results.md."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from pipelines.benchmarks.measure import Result
from pipelines.benchmarks.rows import Row, Table
from tf_lifelong.store.files import write_text

PAGE = Path(__file__).parents[2] / "docs" / "results.md"

Column = Callable[[Sequence[Result]], str]


def numbers(read: Callable[[Result], float | list[float]], digits: int) -> Column:
    """Return the column of one or more figures, each as its mean ± deviation over the seeds."""

    def cell(results: Sequence[Result]) -> str:
        by_seed = np.array([np.atleast_1d(read(result)) for result in results])
        return " / ".join(
            f"{values.mean():.{digits}f}"
            + (f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else "")
            for values in by_seed.T
        )

    return cell


def per_task(name: str, digits: int) -> Column:
    """Return the column of a score on each task that has it."""
    return numbers(lambda r: [task[name] for task in r["tasks"] if name in task], digits)


def generation(*names: str, digits: int) -> Column:
    """Return the column of some generation scores, each averaged over the tasks."""
    return numbers(
        lambda r: [np.mean([task["generation"][n] for task in r["tasks"]]) for n in names], digits
    )


def second_and_last(name: str, scale: float = 1) -> Column:
    """Return the column of a figure at the second task and at the last."""
    return numbers(lambda r: [scale * r[name][1], scale * r[name][-1]], 1)


COLUMNS: Mapping[str, Column] = {
    "Accuracy": per_task("accuracy", 2),
    "Mean accuracy": numbers(lambda r: r["average_accuracy"], 2),
    "Forgetting": numbers(lambda r: r["forgetting"], 1),
    "Task inferred": per_task("task_accuracy", 2),
    "Mean task inferred": numbers(lambda r: fmean(t["task_accuracy"] for t in r["tasks"]), 2),
    "Rec": per_task("rec", 2),
    "KL": per_task("kl", 0),
    "Latents": numbers(lambda r: r["latent"], 0),
    "Acc": per_task("sample_accuracy", 2),
    "MIG": per_task("mutual_information_gap", 3),
    "FID": generation("fid", digits=1),
    "IS": generation("inception_score", digits=2),
    "Sajjadi's P / R": generation("sajjadi_precision", "sajjadi_recall", digits=2),
    "Kynkäänniemi's P / R": generation("precision", "recall", digits=2),
    "Judge": lambda results: results[0]["tasks"][0]["generation"]["feature_network"],
    "Samples a task": generation("samples", digits=0),
    "Overlap": numbers(lambda r: r["overlap"], 3),
    "Step (ms)": second_and_last("step_seconds", 1000),
    "Task (s)": second_and_last("train_seconds"),
    "Memory (MB)": second_and_last("peak_memory_mb"),
    "Input wait (%)": numbers(lambda r: 100 * max(r["input_wait"]), 1),
    "Peak (GB)": numbers(lambda r: max(r["peak_memory_mb"]) / 1024, 1),
    "Seconds": numbers(lambda r: r["seconds"], 0),
    "Seeds": lambda results: str(len(results)),
}


def rewrite(tables: Sequence[Table], results: Mapping[str, Result]) -> None:
    """Replace each table between its markers."""
    text = PAGE.read_text(encoding="utf-8")
    for table in tables:
        start, end = f"<!-- {table.name} -->", f"<!-- /{table.name} -->"
        block = f"{start}\n{render(table, results)}\n{end}".replace("\\", r"\\")
        text = re.sub(f"{start}.*{end}", block, text, flags=re.DOTALL)
    write_text(PAGE, text)


def render(table: Table, results: Mapping[str, Result]) -> str:
    """Return a table in Markdown, with its command and its hardware."""
    lines, hardware = [["Row", *table.columns], ["---"] * (1 + len(table.columns))], set()
    changed: set[str] = set()
    for row in table.rows:
        trials = [trial for trial in row.trials() if trial.key in results]
        # Seeds that ran with other settings are never averaged with current ones.
        trials = [each for each in trials if not each.changed_since(results[each.key])] or trials
        measured = [results[trial.key] for trial in trials]
        outdated = {name for trial in trials for name in trial.changed_since(results[trial.key])}
        changed |= outdated
        hardware |= {result["hardware"] for result in measured}
        name = f"{row.name} (outdated)" if outdated else row.name
        lines.append([name, *(_cell(row, title, measured) for title in table.columns)])
        if not measured:
            lines[-1][1] = "not run"
    where = f", on {' and '.join(sorted(hardware))}" if hardware else ""
    command = f"From `python -m pipelines.benchmarks.quality {table.name}`{where}."
    if changed:
        settings = ", ".join(f"`{name}`" for name in sorted(changed))
        command += f" The outdated rows were measured with other values of {settings}."
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", command])


def _cell(row: Row, title: str, measured: Sequence[Result]) -> str:
    if title not in COLUMNS or not measured:
        return row.notes.get(title, "")
    try:
        return COLUMNS[title](measured)
    except KeyError:  # This kind of run has no such figure.
        return ""
