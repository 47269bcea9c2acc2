"""Settings as YAML: in a file, or on the command line."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tf_lifelong.config.layers import Layer
from tf_lifelong.config.settings import Config
from tf_lifelong.errors import LifelongError

# Each is many times what a file with every setting needs.
MAX_BYTES = 100_000
MAX_VALUES = 10_000
MAX_DEPTH = 20
MAX_DIGITS = 100


def as_layer(config: str | Path | Config | None) -> Layer:
    """Return the settings in a YAML file or a `Config`."""
    if isinstance(config, Config):
        return config.model_dump()
    return {} if config is None else read(config)


def read(path: str | Path) -> Layer:
    """Return the settings in a YAML file. An empty file changes none."""
    try:
        with Path(path).open("rb") as file:
            settings = _load(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise LifelongError(f"Cannot read the configuration {path}: {error.strerror}.") from error
    except _LimitError as error:
        raise LifelongError(f"{path} {error}.") from None
    except yaml.YAMLError as error:
        raise LifelongError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict | None):
        raise LifelongError(f"{path} must hold `key: value` settings.")
    return settings or {}


def dump(config: Config) -> str:
    """Return YAML that `read` and `resolve` turn back into `config`."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Return the settings in `KEY=VALUE` strings, whose values are YAML."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise LifelongError(f"A setting is KEY=VALUE; got {assignment!r}.")
        try:
            settings[key.strip()] = _load(value)
        except _LimitError as error:
            raise LifelongError(f"The value of {key} {error}.") from None
        except yaml.YAMLError as error:
            raise LifelongError(f"Cannot read the value of {key}: {value!r}.") from error
    return settings


class _LimitError(Exception):
    """YAML that is far larger or deeper than any settings are."""


def _load(text: str | bytes) -> Any:
    if len(text) > MAX_BYTES:
        raise _LimitError(f"is longer than the limit of {MAX_BYTES:,} bytes")
    return yaml.load(text, _SettingsLoader)


class _SettingsLoader(yaml.SafeLoader):
    """Refuses what PyYAML would drop in silence, crash on, or take for ever over."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._depth += 1
        _require_depth(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases let a few lines stand for billions of values, or for a value that holds itself.
        pending = [(node, 1)]
        for inner, depth in pending:
            _require_depth(depth)
            if isinstance(inner, yaml.MappingNode):
                _require_unique_keys(inner)
                pending += [(child, depth + 1) for pair in inner.value for child in pair]
            elif isinstance(inner, yaml.SequenceNode):
                pending += [(child, depth + 1) for child in inner.value]
            if len(pending) > MAX_VALUES:
                raise _LimitError(f"holds more than the limit of {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode):
            if node.tag.endswith(":timestamp"):
                return node.value  # No setting is a date, and a name may look like one.
            if node.tag.endswith((":int", ":float")) and len(node.value) > MAX_DIGITS:
                raise _LimitError(f"holds a number past the limit of {MAX_DIGITS} digits")
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError) as error:  # As in `!!int many`.
            line = node.start_mark.line + 1
            raise yaml.YAMLError(f"the value on line {line} is not of its type") from error


def _require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _LimitError(f"is nested deeper than the limit of {MAX_DEPTH} levels")


def _require_unique_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.YAMLError(f"{key.value!r} is repeated on line {key.start_mark.line + 1}")
            seen.add(key.value)
