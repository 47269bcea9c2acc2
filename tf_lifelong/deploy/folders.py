"""The export folder: where each thing goes, what each number means, and whether it is whole."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import write_text

SAVED_MODEL = "saved_model"
ONNX = "onnx"
ONNX_FILES = {"encode": "encoder.onnx", "generate": "generator.onnx", "decode": "decoder.onnx"}
WARMUP = "assets.extra/tf_serving_warmup_requests"
CHECKSUMS = "assets.extra/SHA256SUMS"
LEDGER = "versions.json"


class Content(NamedTuple):
    """What a version number of an export folder stands for. It holds no name."""

    content_hash: str
    int8: bool
    encoder_only: bool


class Ledger:
    """Every version number that an export folder has held, whether or not its files remain.

    TF-Serving never reloads a number, so a number that meant two things would go unnoticed.
    """

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / LEDGER
        # Folders that came here in some other way hold content that is not known.
        self._entries: dict[int, Content | None] = {
            number: None for kind in (SAVED_MODEL, ONNX) for number in version_folders(out / kind)
        }
        try:
            stored = json.loads(self._path.read_bytes()) if self._path.exists() else {}
            self._entries |= {int(n): entry and Content(**entry) for n, entry in stored.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise LifelongError(
                f"{self._path} is damaged. Restore it, or export to another folder."
            ) from error

    def require_free(self, number: int, content: Content) -> None:
        """Raise if the number has stood for anything but this content."""
        if (earlier := self._entries.get(number, content)) == content:
            return
        self._save()  # The user may now remove a folder that was not listed yet.
        if earlier is None:
            what = "with content that is not on record"
        elif earlier[1:] != content[1:]:
            flags = ["--int8"] * earlier.int8 + ["--encoder-only"] * earlier.encoder_only
            what = f"with {' and '.join(flags) or 'neither --int8 nor --encoder-only'}"
        else:
            what = "with other content"
        raise LifelongError(
            f"Version {number} was exported to {self._out} before, {what}. A number is never "
            "reused, even after its folders are removed, because TF-Serving would go on serving "
            f"what it has loaded. Export to another folder, or run `tf-lifelong rollback RUN "
            f"{number}` to give this model the run's next number, and export that. Servers take "
            f"the highest number, which here has been {max(self._entries)}."
        )

    def record(self, number: int, content: Content) -> None:
        """Note for good what a number stands for."""
        self._entries[number] = content
        self._save()

    def _save(self) -> None:
        stored = {n: entry and entry._asdict() for n, entry in sorted(self._entries.items())}
        write_text(self._path, json.dumps(stored, indent=2) + "\n")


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
