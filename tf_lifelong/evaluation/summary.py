"""A run's results, as they follow from the records in its model."""

from typing import Any

from tf_lifelong.metrics import continual
from tf_lifelong.model.model import Model


def summarise(model: Model) -> dict[str, Any]:
    """Return the content of metrics.json."""
    records = model.records
    matrix = [[*record.accuracy, *[None] * (len(records) - len(record.accuracy))] for record in records]
    per_task = ("train_seconds", "steps", "step_seconds", "input_wait", "peak_memory_mb")
    return {
        "tasks": list(model.catalog.tasks),
        "accuracy": matrix,
        "average_accuracy": continual.average_accuracy(matrix),
        "forgetting": continual.forgetting(matrix),
        "backward_transfer": continual.backward_transfer(matrix),
        **{
            name: [getattr(record, name) for record in records]
            for name in (*per_task, "class_scores", "near_copies")
        },
        "estimated_retention": [estimate.model_dump() for estimate in records[-1].retention],
    }
