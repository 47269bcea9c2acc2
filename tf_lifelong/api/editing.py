"""`rename`, `merge` and `rollback`. Each writes the next version, and none starts TensorFlow."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from tf_lifelong.api.loading import ModelLike
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.errors import LifelongError
from tf_lifelong.model import editing
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import Event
from tf_lifelong.store.erasure import read_card
from tf_lifelong.store.run import Run


def rename(model: ModelLike, old: str, new: str, *, task: bool = False) -> Model:
    """Return the next version, in which a class, or with `task` a task, has another name.

    Given a run folder, store it there too.
    """
    edit = editing.rename_task if task else editing.rename_class
    return _edited(model, lambda previous: edit(previous, old, new))


def merge(model: ModelLike, *classes: str | Iterable[str], into: str) -> Model:
    """Return the next version, in which some classes are the one class `into`.

    Given a run folder, store it there too.
    """
    names: list[str] = []
    for each in classes:
        names += each if isinstance(each, Iterable) and not isinstance(each, str) else [each]
    return _edited(model, lambda previous: editing.merge_classes(previous, names, into))


def rollback(run: str | Path, version: int) -> Model:
    """Write what an earlier version held as the next version, and return it."""
    if isinstance(run, Model):
        raise LifelongError("A model in memory has no earlier versions. Give its run folder.")
    if not isinstance(version, Integral):
        raise LifelongError(f"A version is a whole number; got {version!r}.")
    with _changing(run) as folder:
        earlier = Model.read(folder.find(version))
        newest, history = folder.versions()[-1], _whole_history(folder, earlier)
        model = replace(earlier, version=newest, history=history)
        return _stored(folder, model.as_next_version("rollback", str(version)))


def _edited(model: ModelLike, edit: Callable[[Model], Model]) -> Model:
    if isinstance(model, Model):
        return edit(model)
    with _changing(model) as run:
        return _stored(run, edit(Model.read(run.newest())))


def _changing(folder: str | Path) -> AbstractContextManager[Run]:
    run = Run(Path(folder))
    run.newest()  # Taking the lock would create a folder that was only mistyped.
    return run.writing()


def _whole_history(run: Run, earlier: Model) -> tuple[Event, ...]:
    """Return the history of the newest version that can be read.

    Damage is a good reason to roll back, so it must not stand in the way.
    """
    for version in reversed([v for v in run.versions() if v > earlier.version]):
        folder = run.model(version)
        with suppress(LifelongError, TypeError, ValueError):
            # The card alone is read much faster, but that of format 1 has no history.
            if events := (read_card(folder) or {}).get("history"):
                return tuple(map(Event.model_validate, events))
            return Model.read(folder).history
    return earlier.history


def _stored(run: Run, model: Model) -> Model:
    model.write(run.model(model.version))
    write_outputs(run, model, pictures=False)
    return model
