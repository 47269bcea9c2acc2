"""Exports and servers that the tests share. Do not change them."""

import shutil
from functools import cache

import pytest

from tests.deploy.models import Export, random_model
from tf_lifelong.api.deployment import export
from tf_lifelong.deploy.server import Server

DIGITS = {"digits": ("0", "1", "2")}
MODELS = {
    "grey": ((28, 28, 1), DIGITS, {}),
    "grown": ((28, 28, 1), DIGITS | {"clothes": ("coat", "2", "größe")}, {}),
    "colour, odd, mixed, task from z": (
        (19, 27, 3),
        {"pets": ("cat", "dog"), "street": (), "farm": ("dog", "hen")},
        {
            "model": {"task_from": "latent"},
            "model.classifier.fine": [4],
            "model.generator.fine": [4],
            "training.precision": "bfloat16",
        },
    ),
    "no classes": ((16, 21, 1), {"day": (), "night": ()}, {"labels": "none"}),
    "triplet": ((16, 16, 3), DIGITS, {"method": "triplet"}),
}


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Return the export of one of `MODELS`, made on first use."""

    @cache
    def make(name):
        shape, tasks, settings = MODELS[name]
        model = random_model(shape, tasks, **settings)
        return Export(model, *export(model, tmp_path_factory.mktemp("export")))

    return make


@pytest.fixture(scope="session", params=MODELS)
def each_export(request, exported):
    return exported(request.param)


@pytest.fixture(scope="session")
def grown(exported):
    return exported("grown")


@pytest.fixture(scope="session")
def int8_encoder(grown, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    return Export(grown.model, *export(grown.model, out, int8=True, encoder_only=True))


@pytest.fixture(scope="session")
def embedded(grown):
    with Server(grown.saved_model.parent) as server:
        yield server


@pytest.fixture
def base_path(exported, tmp_path):
    """A base path that holds version 1, for the test to change."""
    shutil.copytree(exported("grey").saved_model, tmp_path / "saved_model" / "1")
    return tmp_path / "saved_model"
