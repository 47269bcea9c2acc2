"""Resolving settings: the defaults, then the preset, the method, the file and the options."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tf_lifelong.config.settings import Config, Data, Gate, Section
from tf_lifelong.errors import LifelongError, suggest

Layer = Mapping[str, Any]
"""Some settings, nested or with dotted keys."""

_PER_SOURCE_DEFAULTS: Layer = {
    **dict.fromkeys(("split", "dirichlet", "labels", "classes")),
    "data": Data().model_dump(exclude={"background", "holdout"}),
    "gate": Gate().model_dump(),
}
"""What was chosen for one source or one update, and must not carry over to the next."""
_FIXED = (
    "method",
    "backbone",
    "backbone_size",
    "generator",
    "shape",
    "data.background",
    "photo.enabled",
)


def resolve(*layers: Layer) -> Config:
    """Return the settings of a new run. Later layers win."""
    defaults = Config().model_dump()
    chosen = _validate(_merge([defaults, *layers]))
    return _validate(_merge([defaults, *_bundled_layers(chosen), *layers]))


def amend(stored: Config, changes: Layer) -> Config:
    """Return a stored model's settings with `changes`, which may not alter its networks."""
    layers: list[Layer] = [stored.model_dump(), _PER_SOURCE_DEFAULTS]
    if "preset" in changes:
        # A preset's networks cannot replace the trained ones, so only its budget applies.
        kind = {"method": stored.method, "photo.enabled": stored.photo.enabled}
        preset = resolve({"preset": changes["preset"], **kind})
        budget = preset.training.model_dump(include={"epochs", "min_steps", "max_steps"})
        layers.append({"training": budget})
    amended = _validate(_merge([*layers, changes]))
    before, after = (flatten(config.model_dump()) for config in (stored, amended))
    for key, value in before.items():
        fixed = key.startswith("model.") or key in _FIXED
        if fixed and after[key] != value:
            raise LifelongError(f"{key} was fixed at {value!r} by the first task.")
    return amended


def require_known(layer: Layer) -> None:
    """Raise if a key is not a setting."""
    _merge([layer])


def describe_settings(section: type[Section] = Config, prefix: str = "") -> dict[str, str]:
    """Return the description of every setting, by its dotted key."""
    descriptions: dict[str, str] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            descriptions |= describe_settings(type(field.default), f"{prefix}{name}.")
        else:
            descriptions[prefix + name] = " ".join((field.description or "").split())
    return descriptions


def _bundled_layers(chosen: Config) -> list[Layer]:
    bundled = yaml.safe_load(files(__package__).joinpath("presets.yaml").read_bytes())
    layers = [bundled["presets"][chosen.preset]]
    if set(chosen.labels or ()) == {0}:
        layers.append(bundled["without_labels"][chosen.preset])
    if chosen.dream.disentangle:
        layers.append(bundled["disentangled"])
    if chosen.photo.enabled and chosen.method in bundled["photos"]["methods"]:
        layers += [bundled["photos"]["always"], bundled["photos"][chosen.preset]]
    methods = {name: {} for name in _method_files()} | bundled["methods"]
    if chosen.method not in methods:
        choices = ", ".join(map(repr, sorted(methods)))
        raise LifelongError(f"Bad value for method: choose from {choices}; got {chosen.method!r}.")
    return [*layers, methods[chosen.method]]


def _method_files() -> list[str]:
    """Return a method's name for each file in methods/. Importing them would start TensorFlow."""
    names = (path.name for path in files("tf_lifelong").joinpath("methods").iterdir())
    modules = (name.removesuffix(".py") for name in names if name.endswith(".py"))
    return [module.replace("_", "-") for module in modules if not module.startswith(("_", "."))]


def flatten(layer: Layer, prefix: str = "") -> dict[str, Any]:
    """Return the settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _merge(layers: Iterable[Layer]) -> dict[str, Any]:
    known = describe_settings()
    nested: dict[str, Any] = {}
    for layer in layers:
        for key, value in flatten(layer).items():
            if key not in known:
                _refuse_unknown(key, value, known)
                continue
            *path, name = key.split(".")
            section = nested
            for step in path:
                section = section.setdefault(step, {})
            section[name] = value
    return nested


def _refuse_unknown(key: str, value: Any, known: Iterable[str]) -> None:
    """Raise, unless `key` is a section with nothing under it."""
    inside = [name for name in known if name.startswith(f"{key}.")]
    if inside and value is None:
        return
    if inside:
        raise LifelongError(f"{key!r} is a group of settings: {', '.join(inside)}.")
    misplaced = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    hint = f"Did you mean {misplaced[0]!r}?" if misplaced else suggest(key, known)
    raise LifelongError(f"Unknown setting {key!r}. {hint}")


def _validate(settings: Layer) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise LifelongError(_explain(error.errors()[0])) from None


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if not key:
        return f"Bad settings: {problem['ctx']['error']}."
    return f"Bad value for {key}: {problem['msg'].lower()}; got {problem['input']!r}."
