"""From each older format to the next. A model is migrated as it is read, never on disk."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_lifelong.store.files import printable

Card = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _from_format_1(card: Card, arrays: Arrays) -> tuple[Card, Arrays]:
    """Format 1 was one fixed bundle of networks, whose version was its number of tasks."""
    card = _with_printable_names(card)
    config, tasks = card["config"], card["tasks"]
    encodes = config["method"] != "gan-replay"  # Its encoder was stored, and never trained.
    config = config | {
        "backbone": "none",
        "joint": config["method"] == "joint",
        "model": config["model"] | {"encodes": encodes, "filters": 0},
    }
    kept = {
        name: array
        for name, array in arrays.items()
        if encodes or not name.startswith("weights/encoder/")
    }
    class_ids = np.array([class_id for _, class_id, _ in card["pairs"]], np.int32)
    numbered = list(enumerate(card["records"], start=1))
    return card | {
        "config": config,
        "version": len(tasks),
        "parts": ["classifier", *["encoder"] * encodes, "generator", "prior", "critic"],
        "backbone": None,
        "slots": list(range(len(card["classes"]))),
        "temperature": 1.0,
        "records": [record | {"version": version} for version, record in numbered],
        "history": [
            {"version": version, "action": "learn", "subject": [record["name"]]}
            for version, record in numbered
        ],
    }, kept | {"prior/slot": with_prior_slots({"pair": arrays["prior/pair"]}, class_ids)["slot"]}


def is_format_1_checkpoint(arrays: Arrays) -> bool:
    """Return whether a checkpoint's arrays are of format 1. A checkpoint does not state it."""
    return "prior/pair" in arrays and "prior/slot" not in arrays


def with_prior_slots(prior: Arrays, class_ids: np.ndarray) -> Arrays:
    """Complete the prior of a format 1 model or checkpoint, in which a slot was a class."""
    return {"slot": class_ids[prior["pair"]]} | prior


def _with_printable_names(value: Any) -> Any:
    """Format 1 stored a folder's name as it was, even if it was not UTF-8 and cannot be printed."""
    if isinstance(value, dict):
        return {printable(key): _with_printable_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_printable_names, value))
    return printable(value) if isinstance(value, str) else value


MIGRATIONS: dict[int, Callable[[Card, Arrays], tuple[Card, Arrays]]] = {1: _from_format_1}
