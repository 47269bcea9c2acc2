"""What a model returns, and the files that these results are saved as."""

import codecs
import io
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import as_cell, as_file_name, atomically, printable
from tf_lifelong.store.format import write_arrays
from tf_lifelong.store.pictures import save_png, sheet, tile, write_png

UNKNOWN_ABOVE = 0.95
"""About 5% of the images of known classes have a higher novelty."""

_MOST_IN_GRID = 10_000
_DISK_BLOCK = 4096


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """What one version of a model makes of some images, in input order."""

    class_probs: np.ndarray
    task_probs: np.ndarray
    class_names: np.ndarray
    task_names: np.ndarray
    version: int
    embedding: np.ndarray | None = None
    embedding_id: str | None = None
    """Equal for two encodings exactly where their embeddings can be compared."""
    novelty: np.ndarray | None = None
    z: np.ndarray | None = None
    """The generator's code, which means something only to this version."""
    z_stddev: np.ndarray | None = None
    path: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.task_probs)

    @property
    def label(self) -> np.ndarray:
        """The name of each image's likeliest class; "" if the model has no classes."""
        if not len(self.class_names):
            return np.full(len(self), "")
        return self.class_names[self.class_probs.argmax(axis=1)]

    @property
    def task(self) -> np.ndarray:
        """The name of each image's likeliest task."""
        return self.task_names[self.task_probs.argmax(axis=1)]

    @property
    def unknown(self) -> np.ndarray | None:
        """Whether each image is unlike all that the model has learned."""
        return None if self.novelty is None else self.novelty > UNKNOWN_ABOVE

    @property
    def posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of z."""
        if self.z is None or self.z_stddev is None:
            raise LifelongError("This model has no encoder, so it gives no z.")
        return self.z, self.z_stddev

    @property
    def latents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arguments of `decode`."""
        return self.posterior[0], self.class_probs, self.task_probs

    @property
    def informative_latents(self) -> list[int]:
        """The coordinates of z, from the one that these images determine most tightly."""
        return np.log(self.posterior[1]).mean(axis=0).argsort().tolist()

    def classification(self) -> Classification:
        """Return only the answers."""
        return Classification(
            label=self.label,
            probability=self.class_probs.max(axis=1, initial=0),
            task=self.task,
            novelty=self.novelty,
            unknown=self.unknown,
            version=self.version,
            embedding_id=self.embedding_id,
            path=self.path,
        )

    def save(self, out: str | Path) -> None:
        """Write an .npz or a .csv file."""
        out = Path(out)
        require_suffix(out, ".npz", ".csv")
        with atomically(out) as draft:
            if out.suffix.lower() == ".csv":
                draft.write_bytes(_as_csv(self._columns(), len(self)))
            else:
                names = [field.name for field in fields(self)] + ["label", "task", "unknown"]
                arrays = {name: getattr(self, name) for name in names}
                write_arrays(draft, {k: v for k, v in arrays.items() if v is not None})

    def _columns(self) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in ("path", "label", "task")}
        for kind, names, probs in (
            ("class", self.class_names, self.class_probs),
            ("task", self.task_names, self.task_probs),
        ):
            columns |= {f"{kind}:{name}": p for name, p in zip(names, probs.T, strict=True)}
        columns |= _numbered("z", self.z)
        for name in ("novelty", "unknown", "version", "embedding_id"):
            columns[name] = getattr(self, name)
        return columns | _numbered("embedding", self.embedding)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification:
    """The likeliest class and task of some images, in input order."""

    label: np.ndarray
    probability: np.ndarray
    """Of `label`; 0 if the model has no classes."""
    task: np.ndarray
    novelty: np.ndarray | None
    unknown: np.ndarray | None
    version: int
    embedding_id: str | None
    path: np.ndarray | None = None

    def to_csv(self) -> bytes:
        """Return a table that can be corrected in a spreadsheet, and learned as it is."""
        columns = {
            "file": np.arange(len(self.label)) if self.path is None else self.path,
            "label": self.label,
            "probability": self.probability.astype(float).round(4),
            **{name: getattr(self, name) for name in ("unknown", "version", "embedding_id")},
        }
        return _as_csv(columns, len(self.label))

    def save(self, out: str | Path) -> None:
        """Write a .csv file."""
        require_suffix(Path(out), ".csv")
        with atomically(Path(out)) as draft:
            draft.write_bytes(self.to_csv())


@dataclass(frozen=True, eq=False)
class Samples:
    """Generated images (uint8, NHWC), with the names of their classes and tasks."""

    x: np.ndarray
    label: np.ndarray
    task: np.ndarray

    def save(self, out: str | Path) -> None:
        """Write an .npz file, a .png grid, or a new folder of `task/class/n.png` files."""
        save_samples([self], len(self.x), Path(out))


def save_samples(batches: Iterable[Samples], count: int, out: Path) -> None:
    """Do the work of `Samples.save` on `count` images that arrive a batch at a time."""
    if out.suffix.lower() == ".png":
        _require_grid(count)
        parts = ((batch.x, batch.label, batch.task) for batch in batches)
        x, label, task = map(np.concatenate, zip(*parts, strict=True))
        save_png(tile(x[np.lexsort((label, task))]), out)
    elif out.suffix.lower() == ".npz":
        with atomically(out) as draft:
            _stream_npz(batches, count, draft)
    else:
        _write_folder(batches, count, out)


def _stream_npz(batches: Iterable[Samples], count: int, path: Path) -> None:
    """Write each array to a file of its own as it arrives, and then gather those."""
    with ExitStack() as stack, zipfile.ZipFile(path, "w") as archive:
        files = {}
        for batch in batches:
            for name in ("x", "label", "task"):
                array = np.ascontiguousarray(getattr(batch, name))
                if name not in files:
                    _require_room(path, 2 * count * array[0].nbytes)
                    files[name] = stack.enter_context(TemporaryFile(dir=path.parent))
                    header = npy.header_data_from_array_1_0(array)
                    npy.write_array_header_1_0(
                        files[name], header | {"shape": (count, *array.shape[1:])}
                    )
                files[name].write(array.tobytes())
        for name, file in files.items():
            file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                shutil.copyfileobj(file, entry)


def _require_grid(count: int) -> None:
    if count > _MOST_IN_GRID:
        raise LifelongError(
            f"The limit for a .png grid is {_MOST_IN_GRID:,} images; got {count:,}. "
            "Write an .npz file instead."
        )


def _require_room(path: Path, size: int) -> None:
    if (free := shutil.disk_usage(path.parent).free) < size:
        raise LifelongError(
            f"Writing these images takes up to {size / 1e9:.1f} GB, and the limit is the "
            f"{free / 1e9:.1f} GB that are free in {path.parent}."
        )


def _write_folder(batches: Iterable[Samples], count: int, out: Path) -> None:
    if not out.is_dir():
        require_suffix(out, ".npz", ".png", "")
    if out.is_file() or any(out.glob("*")):
        raise LifelongError(f"{out} is not an empty folder; nothing was written.")
    images = (row for b in batches for row in zip(b.x, b.task, b.label, strict=True))
    with atomically(out.resolve()) as draft:
        for index, (image, task, label) in enumerate(images):
            if not index:
                _require_room(draft, count * (image.nbytes + _DISK_BLOCK))
            folder = draft / as_file_name(task) / as_file_name(label)
            folder.mkdir(parents=True, exist_ok=True)
            write_png(Image.fromarray(image.squeeze()), folder / f"{index:06}.png")


def save_rows(rows: Mapping[str, np.ndarray], out: Path) -> None:
    """Write rows of images as a captioned .png sheet, or one after another as `x` in an .npz."""
    if out.suffix.lower() == ".png":
        _require_grid(max(map(len, rows.values())))
        save_png(sheet(rows), out)
        return
    with atomically(out) as draft:
        write_arrays(draft, {"x": np.concatenate(list(rows.values()))})


def require_suffix(out: Path, *suffixes: str) -> None:
    """Raise unless `out` ends in one of `suffixes`, where "" stands for a folder."""
    if out.suffix.lower() not in suffixes:
        kinds = " or ".join(f"a {suffix} file" if suffix else "a folder" for suffix in suffixes)
        raise LifelongError(f"The output must be {kinds}; got {out}.")


def _numbered(name: str, rows: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if rows is None else {f"{name}{i}": column for i, column in enumerate(rows.T)}


def _as_csv(columns: Mapping[str, Any], rows: int) -> bytes:
    from pyarrow import csv, table

    def cells(values: Any) -> Any:
        values = np.broadcast_to(values, rows)
        return [printable(as_cell(text)) for text in values] if values.dtype.kind == "U" else values

    file = io.BytesIO()
    file.write(codecs.BOM_UTF8)  # Excel reads UTF-8 only after a byte order mark.
    present = {printable(name): cells(v) for name, v in columns.items() if v is not None}
    csv.write_csv(table(present), file)
    return file.getvalue()
