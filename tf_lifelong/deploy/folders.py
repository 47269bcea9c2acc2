"""The export folder: where each thing goes, and whether a version arrived whole."""

import hashlib
from pathlib import Path

from tf_lifelong.errors import LifelongError

SAVED_MODEL = "saved_model"
ONNX = "onnx"
ONNX_FILES = {"encode": "encoder.onnx", "generate": "generator.onnx", "decode": "decoder.onnx"}
WARMUP = "assets.extra/tf_serving_warmup_requests"
CHECKSUMS = "assets.extra/SHA256SUMS"


def version_folders(base_path: Path) -> dict[int, Path]:
    """Return the numbered folders under a base path, newest first."""
    folders = {int(path.name): path for path in base_path.glob("*/") if path.name.isdecimal()}
    return dict(sorted(folders.items(), reverse=True))


def find_base_path(directory: Path) -> Path:
    """Return the base path of SavedModels, given itself or the export that holds it."""
    base_path = directory / SAVED_MODEL if (directory / SAVED_MODEL).is_dir() else directory
    if not version_folders(base_path):
        problem = "holds no exported model" if directory.exists() else "does not exist"
        raise LifelongError(
            f"{directory} {problem}. Give the folder that `tf-lifelong export --out` wrote."
        )
    return base_path


def write_checksums(version: Path) -> None:
    """List a hash of every file, in the format of `sha256sum`."""
    names = [path.relative_to(version) for path in sorted(version.rglob("*")) if path.is_file()]
    lines = [f"{_sha256(version / name)}  {name.as_posix()}\n" for name in names]
    (version / CHECKSUMS).write_text("".join(lines), encoding="utf-8")


def require_checksums(version: Path) -> None:
    """Raise unless every listed file is as it was written."""
    for line in (version / CHECKSUMS).read_text(encoding="utf-8").splitlines():
        digest, name = line.split(maxsplit=1)
        if _sha256(version / name) != digest:
            raise LifelongError(f"{name} does not match its checksum.")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
