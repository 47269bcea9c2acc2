"""Where a pretrained network comes from, and fetching it. Nothing here needs TensorFlow."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from tf_lifelong.errors import LifelongError

logger = logging.getLogger(__name__)

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

_HUB = "hf://"
_TRANSFORMERS = ("dinov2", "dinov2_with_registers", "vit")
_TIMM = ("resnet", "densenet", "mobilenetv3")
_USUAL_SIDE = 224


class Release(NamedTuple):
    """One revision of a repository on the Hugging Face Hub."""

    repository: str
    revision: str | None = None
    sha256: str | None = None
    """Of the weights."""
    licence: str = "unknown"


BACKBONES = {
    "dinov2-small": Release(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        "Apache-2.0",
    ),
    "resnet18": Release(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        "Apache-2.0",
    ),
}
INCEPTION = Release(
    "timm/inception_v3.tv_in1k",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    "Apache-2.0",
)


class BackboneRecord(BaseModel):
    """Everything, besides the weights themselves, that decides a backbone's features."""

    model_config = ConfigDict(frozen=True)

    name: str
    source: str
    """A Hub address, or "folder". A model stores no paths."""
    revision: str | None
    sha256: str
    licence: str
    size: int
    """The side of the square images that it takes."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    architecture: dict[str, Any]
    """The publisher's config.json."""

    @property
    def is_transformer(self) -> bool:
        """Whether the network gives tokens, and not a grid."""
        return "model_type" in self.architecture

    @property
    def embedding_size(self) -> int | None:
        """The width of the network's own output, where earlier layers add to its features."""
        if self.architecture.get("model_type", "").startswith("dinov2"):
            return self.architecture["hidden_size"]
        if self.architecture.get("architecture", "").startswith("resnet"):
            return self.architecture["num_features"]
        return None

    @property
    def fingerprint(self) -> str:
        """A hash that is equal exactly where the features are."""
        facts = self.model_dump(include={"sha256", "size", "mean", "std", "architecture"})
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def fetch_backbone(choice: str, size: int | None = None) -> tuple[BackboneRecord, bytes]:
    """Return the record and the weights of a known name, an hf:// address or a folder."""
    if choice in BACKBONES or choice.startswith(_HUB):
        repository, _, revision = choice.removeprefix(_HUB).partition("@")
        pinned = {release.repository: release for release in BACKBONES.values()}
        release = BACKBONES.get(choice) or (None if revision else pinned.get(repository))
        release = release or Release(repository, revision or None)
        folder = download(release, CONFIG).parent
        release = release._replace(revision=folder.name)  # The Hub names it after the commit.
        config = _read_config(folder, choice)
        if "model_type" in config:
            download(release, PREPROCESSOR)
        name, source, weights = choice, _HUB + release.repository, download_weights(release)
    else:
        folder, release = Path(choice).expanduser(), Release("")
        if not folder.is_dir():
            raise LifelongError(
                f"A backbone is auto, none, {', '.join(BACKBONES)}, hf://ORG/NAME or a folder; "
                f"there is no folder {choice!r}."
            )
        config = _read_config(folder, choice)
        name, source, weights = folder.resolve().name, "folder", _read(folder / WEIGHTS)
    record = BackboneRecord(
        name=name,
        source=source,
        revision=release.revision,
        sha256=release.sha256 or hashlib.sha256(weights).hexdigest(),
        licence=release.licence,
        size=_input_side(config, size),
        architecture={key: value for key, value in config.items() if not key.startswith("_")},
        **_normalisation(folder, config),
    )
    return record, weights


def download(release: Release, name: str) -> Path:
    """Return a file of a release. Only the first use needs the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = release.revision and try_to_load_from_cache(
            release.repository, name, revision=release.revision
        )
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Fetching %s of %s from the Hugging Face Hub.", name, release.repository)
        return Path(hf_hub_download(release.repository, name, revision=release.revision))
    except Exception as error:  # The Hub and its HTTP client share no narrower base class.
        raise LifelongError(
            f"Cannot download {name} of {release.repository} from the Hugging Face Hub. Check the "
            "name and the connection, and repeat the command. Without a network, pass a folder "
            f"that holds the files to --backbone, or --backbone none. The cause: {error}"
        ) from error


def download_weights(release: Release) -> bytes:
    """Return a release's safetensors file, once its hash has been checked."""
    path = download(release, WEIGHTS)
    weights = _read(path)
    if release.sha256 and hashlib.sha256(weights).hexdigest() != release.sha256:
        raise LifelongError(
            f"The weights of {release.repository} do not have the expected hash: they were cut "
            f"short or changed. Delete {path.resolve()} and repeat the command."
        )
    return weights


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise LifelongError(
            f"Cannot read {path}: {error.strerror}. A backbone needs {CONFIG} and {WEIGHTS}; "
            "pickled weights are never loaded."
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_read(path)))
    except (ValueError, TypeError) as error:
        raise LifelongError(f"{path} is damaged: {error}.") from error


def _read_config(folder: Path, choice: str) -> dict[str, Any]:
    config = _read_json(folder / CONFIG)
    kind = str(config.get("model_type") or config.get("architecture"))
    supported = kind in _TRANSFORMERS if "model_type" in config else kind.startswith(_TIMM)
    # A Keras configuration names classes to import, which would run the publisher's choice of code.
    if not supported or "registered_name" in config:
        raise LifelongError(
            f"The architecture of {choice} ({kind}) is not supported. A backbone is a transformers "
            f"model of type {', '.join(_TRANSFORMERS)}, or a timm {', '.join(_TIMM)}."
        )
    return config


def _input_side(config: Mapping[str, Any], wanted: int | None) -> int:
    if config.get("model_type") == "vit":  # Its table of positions fits one size only.
        return config.get("image_size", _USUAL_SIDE)
    side = wanted or _USUAL_SIDE
    patch = config.get("patch_size", 1)
    return max(patch, min(side, config.get("image_size", side)) // patch * patch)


def _normalisation(folder: Path, config: Mapping[str, Any]) -> Mapping[str, Any]:
    given = config.get("pretrained_cfg", {})
    if (folder / PREPROCESSOR).exists():
        given = {k.removeprefix("image_"): v for k, v in _read_json(folder / PREPROCESSOR).items()}
    halves = dict.fromkeys(IMAGENET, (0.5, 0.5, 0.5))
    usual = halves if config.get("model_type") == "vit" else IMAGENET
    return {key: given.get(key, value) for key, value in usual.items()}
