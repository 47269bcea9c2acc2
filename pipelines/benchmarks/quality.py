"""Run rows of the results page, skip those whose results are current, and rewrite its tables.

python -m pipelines.benchmarks.quality [TABLE | TABLE/ROW ...] [--data FOLDER]
"""

import argparse
import json
from pathlib import Path

from pipelines.benchmarks import measure, page
from pipelines.benchmarks.rows import read_tables
from tf_lifelong.errors import suggest
from tf_lifelong.store.files import write_text

RESULTS = Path(__file__).with_name("results.json")


def main() -> None:
    """Measure the chosen rows; with none, only rewrite the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="`all`, a table, or one row of a table")
    parser.add_argument("--data", type=Path, help="holds NAME.npz or NAME/ (default: use TFDS)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, help="measure only the first so many of a row's seeds")
    parser.add_argument("--again", action="store_true", help="also repeat rows that are current")
    options = parser.parse_args()

    tables = read_tables()
    choices = {"all": [row for table in tables for row in table.rows]}
    for table in tables:
        choices |= {table.name: table.rows} | {f"{table.name}/{r.name}": [r] for r in table.rows}
    if unknown := [name for name in options.rows if name not in choices]:
        parser.error(f"there is no row {unknown[0]!r}. {suggest(unknown[0], choices)}")

    stored = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    current = {trial.key for row in choices["all"] for trial in row.trials()}
    results = {key: result for key, result in stored.items() if key in current}
    rows = [row for name in options.rows for row in choices[name]]
    trials = {trial.key: trial for row in rows for trial in row.trials()[: options.seeds]}
    for key, trial in trials.items():
        if options.again or key not in results or trial.changed_since(results[key]):
            results[key] = measure.run(trial, options.data, options.out)
            write_text(RESULTS, json.dumps(results, indent=1, sort_keys=True) + "\n")
    page.rewrite(tables, results)


if __name__ == "__main__":
    main()
