"""Every setting, and the layers from which a run's settings are resolved."""

from tf_lifelong.config.files import as_layer, dump, parse_assignments
from tf_lifelong.config.layers import amend, require_known, resolve
from tf_lifelong.config.settings import Config

__all__ = ["Config", "amend", "as_layer", "dump", "parse_assignments", "require_known", "resolve"]
