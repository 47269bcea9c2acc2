"""The files in serving/ agree with each other and with the package."""

import re
from pathlib import Path

import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tf_lifelong.deploy.protocol import MAX_BATCH_SIZE, MODEL_NAME
from tf_lifelong.deploy.versions import SERVED_VERSIONS

SERVING = Path(__file__).parents[2] / "serving"
(SERVICE,) = yaml.safe_load((SERVING / "compose.yaml").read_text())["services"].values()


def test_the_model_config_parses_and_points_at_the_mounted_export():
    parsed = text_format.Parse((SERVING / "models.config").read_text(), ModelServerConfig())
    (model,), (volume,) = parsed.model_config_list.config, SERVICE["volumes"]
    assert (model.name, model.base_path) == (MODEL_NAME, volume["target"])
    assert model.model_version_policy.latest.num_versions == SERVED_VERSIONS


def test_a_batch_holds_the_clients_largest_request():
    limit = f"max_batch_size {{ value: {MAX_BATCH_SIZE} }}"
    assert limit in (SERVING / "batching.config").read_text().splitlines()


def test_ports_are_published_on_loopback():
    assert SERVICE["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]


def test_the_image_is_pinned_and_uses_every_config():
    dockerfile = (SERVING / "Dockerfile").read_text()
    assert re.search(
        r"(?m)^FROM --platform=linux/amd64 tensorflow/serving:\d+\.\d+\.\d+\n", dockerfile
    )
    copied, folder = re.search(r"COPY --chmod=0555 (.+) (\S+)", dockerfile).groups()
    assert set(copied.split()) == {path.name for path in SERVING.glob("*.config")}
    assert set(re.findall(f'_file={folder}(.+?)"', dockerfile)) == set(copied.split())
