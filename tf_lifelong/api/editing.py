"""`rename`, `merge` and `rollback`. Each writes the next version, and none starts TensorFlow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tf_lifelong.api.loading import ModelLike
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.errors import LifelongError
from tf_lifelong.model import editing
from tf_lifelong.model.model import Model
from tf_lifelong.store.run import Run


def rename(model: ModelLike, old: str, new: str, *, task: bool = False) -> Model:
    """Return the next version, in which a class, or with `task` a task, has another name.

    Given a run folder, store it there too.
    """
    edit = editing.rename_task if task else editing.rename_class
    return _edited(model, lambda previous: edit(previous, old, new))


def merge(model: ModelLike, *classes: str | Sequence[str], into: str) -> Model:
    """Return the next version, in which some classes are the one class `into`.

    Given a run folder, store it there too.
    """
    names = [name for each in classes for name in ([each] if isinstance(each, str | int) else each)]
    return _edited(model, lambda previous: editing.merge_classes(previous, names, into))


def rollback(run: str | Path, version: int) -> Model:
    """Write what an earlier version held as the next version, and return it."""
    folder = Run(Path(run))
    folder.newest()
    with folder.writing():
        earlier = Model.read(folder.find(version))
        history = earlier.history
        with suppress(LifelongError):  # A damaged newest version is a good reason to roll back.
            history = Model.read(folder.newest()).history
        model = replace(earlier, version=folder.versions()[-1], history=history)
        return _stored(folder, model.as_next_version("rollback", str(version)))


def _edited(model: ModelLike, edit: Callable[[Model], Model]) -> Model:
    if isinstance(model, Model):
        return edit(model)
    run = Run(Path(model))
    run.newest()
    with run.writing():
        return _stored(run, edit(Model.read(run.newest())))


def _stored(run: Run, model: Model) -> Model:
    model.write(run.model(model.version))
    write_outputs(run, model, pictures=False)
    return model
