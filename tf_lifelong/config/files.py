"""Settings as YAML: in a file, or on the command line."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tf_lifelong.config.layers import Layer
from tf_lifelong.config.settings import Config
from tf_lifelong.errors import LifelongError


def as_layer(config: str | Path | Config | None) -> Layer:
    """Return the settings in a YAML file or a `Config`."""
    if isinstance(config, Config):
        return config.model_dump()
    return {} if config is None else read(config)


def read(path: str | Path) -> Layer:
    """Return the settings in a YAML file."""
    try:
        with Path(path).open("rb") as file:
            settings = yaml.load(file, _UniqueKeyLoader)
    except OSError as error:
        raise LifelongError(f"Cannot read the configuration {path}: {error.strerror}.") from error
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
            settings[key.strip()] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise LifelongError(f"Cannot read the value of {key}: {value!r}.") from error
    return settings


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the earlier settings in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.YAMLError(f"{key.value!r} is repeated on line {key.start_mark.line + 1}")
            seen.append(key.value)
        return super().construct_mapping(node, deep)
