"""The package's layout, as docs/development.md gives it."""

import ast
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tf_lifelong

PACKAGE = Path(tf_lifelong.__file__).parent
LAYERS = [
    ("cli", "api"),
    ("reporting", "deploy"),
    ("training",),
    ("methods",),
    ("evaluation", "metrics"),
    ("model",),
    ("backbones",),
    ("data",),
    ("store",),
    ("config", "images", "errors"),
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
# Within a layer, these may import those. The package's root, "", gives the names of the API.
SIDEWAYS = {("cli", "api"), ("cli", ""), ("evaluation", "metrics"), ("config", "errors")}
ENTRY_POINTS = {"__init__", "__main__"}


def imports(source, package):
    """Return the full name of everything that some code imports, within functions too."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return names


def imports_of(name):
    """Return what a folder or a module of the package's root imports."""
    files = [*(PACKAGE / name).rglob("*.py")] or [PACKAGE / f"{name}.py"]
    packages = (".".join(file.parent.relative_to(PACKAGE.parent).parts) for file in files)
    return set().union(*map(imports, map(Path.read_bytes, files), packages, strict=True))


def upward(home, names):
    """Return the imports that `home` must not make. The package's root lies above all."""
    targets = {n: [*n.split("."), ""][1] for n in names if n.split(".")[0] == "tf_lifelong"}
    return {
        name
        for name, target in targets.items()
        if target != home
        and (home, target) not in SIDEWAYS
        and DEPTH.get(target, -1) <= DEPTH[home]
    }


def test_every_module_has_a_layer():
    found = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == DEPTH.keys() | ENTRY_POINTS


@pytest.mark.parametrize("home", DEPTH)
def test_imports_point_down(home):
    assert upward(home, imports_of(home)) == set()


def test_lazy_and_relative_imports_are_seen():
    source = (
        "import tf_lifelong.data\ndef late():\n  from ..training import loop\n  import tf_lifelong"
    )
    found = upward("model", imports(source, "tf_lifelong.model"))
    assert found == {"tf_lifelong.training.loop", "tf_lifelong"}


@pytest.mark.parametrize("home", ["store", *LAYERS[-1]])
def test_the_lowest_layers_need_no_tensorflow(home):
    assert [name for name in imports_of(home) if name.startswith(("tensorflow", "keras"))] == []


NEW_METHOD = """
import tensorflow as tf
from tf_lifelong.methods.vae_replay import Vae

class SparseCodes(Vae):
    def dream_loss(self, batch, noise):
        z, _ = self.context.networks.encoder(batch.real.images)
        return super().dream_loss(batch, noise) | {"sparsity": tf.reduce_mean(tf.abs(z))}

METHOD = SparseCodes
"""
USE_OF_IT = """
import tf_lifelong
from tests.fixtures.make import SMALL, digits

tf_lifelong.train(digits(0, 1), method="sparse-codes", **SMALL).save("run")
print(tf_lifelong.load("run").records[0].curve[0].losses["sparsity"] > 0)
"""


def test_a_new_method_is_one_file(tmp_path):
    for folder in (PACKAGE, Path(__file__).parents[1]):
        shutil.copytree(folder, tmp_path / folder.name)
    (tmp_path / "tf_lifelong/methods/sparse_codes.py").write_text(NEW_METHOD)
    assert subprocess.check_output([sys.executable, "-c", USE_OF_IT], cwd=tmp_path) == b"True\n"
