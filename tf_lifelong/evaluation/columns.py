"""How scores are laid out in tables, in the terminal and in the report: titles and attributes."""

from collections.abc import Iterator, Mapping

from tf_lifelong.evaluation.scores import Evaluation

Columns = Mapping[str, str]

TASK: Columns = {
    "Images": "images",
    "Accuracy": "accuracy",
    "Task inferred": "task_accuracy",
    "Rec": "rec",
    "KL": "kl",
    "MIG": "mutual_information_gap",
    "Acc of samples": "sample_accuracy",
}
RISK: Columns = {
    "Real risk": "real_risk",
    "Replay risk": "replay_risk",
    "Distance": "distance",
    "Real to real": "real_distance",
}
GENERATION: Columns = {
    "Features": "feature_network",
    "Samples": "samples",
    "FID": "fid",
    "KID": "kid",
    "IS": "inception_score",
    "Precision": "precision",
    "Recall": "recall",
    "F1/8": "sajjadi_precision",
    "F8": "sajjadi_recall",
}
RETENTION: Columns = {
    "Kept (%)": "kept",
    "Score when learned": "score",
    "Estimated now": "estimated_score",
    "Weakest class": "weakest",
}


def measured(columns: Columns, rows: Mapping[str, object]) -> Columns:
    """Return the columns in which some row has a value."""
    return {
        title: name
        for title, name in columns.items()
        if any(getattr(row, name) is not None for row in rows.values())
    }


def of_evaluation(evaluation: Evaluation) -> Iterator[tuple[Columns, Mapping[str, object]]]:
    """Yield the columns and the rows, by task, of each table that has something in it."""
    tasks = {scores.task: scores for scores in evaluation.tasks}
    generation = {task: scores.generation for task, scores in tasks.items() if scores.generation}
    for columns, rows in ((TASK, tasks), (RISK, tasks), (GENERATION, generation)):
        if shown := measured(columns, rows):
            yield shown, rows
