"""What a model returns, and the files that these results are saved as."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from PIL import Image

from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import as_cell, as_file_name, atomically
from tf_lifelong.store.format import write_arrays
from tf_lifelong.store.pictures import save_png, sheet, tile


@dataclass(frozen=True, eq=False)
class Encoding:
    """The embedding, class and task of some images, in input order."""

    z: np.ndarray
    z_stddev: np.ndarray
    class_probs: np.ndarray
    task_probs: np.ndarray
    class_names: np.ndarray
    task_names: np.ndarray
    path: np.ndarray | None = None

    @property
    def label(self) -> np.ndarray:
        """The name of each image's likeliest class; "" if the model has no classes."""
        if not len(self.class_names):
            return np.full(len(self.z), "")
        return self.class_names[self.class_probs.argmax(axis=1)]

    @property
    def task(self) -> np.ndarray:
        """The name of each image's likeliest task."""
        return self.task_names[self.task_probs.argmax(axis=1)]

    @property
    def latents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arguments of `decode`."""
        return self.z, self.class_probs, self.task_probs

    @property
    def informative_latents(self) -> list[int]:
        """The coordinates of z, from the one that these images determine most tightly."""
        return np.log(self.z_stddev).mean(axis=0).argsort().tolist()

    def save(self, out: str | Path) -> None:
        """Write an .npz or a .csv file."""
        out = Path(out)
        require_suffix(out, ".npz", ".csv")
        with atomically(out) as draft:
            if out.suffix.lower() == ".csv":
                self._write_csv(draft)
            else:
                names = [field.name for field in fields(self)] + ["label", "task"]
                arrays = {name: getattr(self, name) for name in names}
                write_arrays(draft, {k: v for k, v in arrays.items() if v is not None})

    def _write_csv(self, path: Path) -> None:
        from pyarrow import csv, table

        texts = {"path": self.path, "label": self.label, "task": self.task}
        columns = {
            name: [_printable(as_cell(word)) for word in words]
            for name, words in texts.items()
            if words is not None
        }
        headings = [
            *(_printable(f"class:{name}") for name in self.class_names),
            *(_printable(f"task:{name}") for name in self.task_names),
            *(f"z{index}" for index in range(self.z.shape[1])),
        ]
        numbers = np.vstack([self.class_probs.T, self.task_probs.T, self.z.T])
        with path.open("wb") as file:
            file.write(codecs.BOM_UTF8)  # Excel reads UTF-8 only after a byte order mark.
            csv.write_csv(table([*columns.values(), *numbers], [*columns, *headings]), file)


@dataclass(frozen=True, eq=False)
class Samples:
    """Generated images (uint8, NHWC), with the names of their classes and tasks."""

    x: np.ndarray
    label: np.ndarray
    task: np.ndarray

    def save(self, out: str | Path) -> None:
        """Write an .npz file, a .png grid, or a new folder of `task/class/n.png` files."""
        out = Path(out)
        if out.suffix.lower() == ".png":
            save_png(tile(self.x[np.lexsort((self.label, self.task))]), out)
            return
        if out.suffix.lower() == ".npz":
            with atomically(out) as draft:
                write_arrays(draft, vars(self))
            return
        if not out.is_dir():
            require_suffix(out, ".npz", ".png", "")
        if out.is_file() or any(out.glob("*")):
            raise LifelongError(f"{out} is not an empty folder; nothing was written.")
        with atomically(out.resolve()) as draft:
            for index, image in enumerate(self.x):
                folder = draft / as_file_name(self.task[index]) / as_file_name(self.label[index])
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image.squeeze()).save(folder / f"{index:06}.png")


def save_rows(rows: Mapping[str, np.ndarray], out: Path) -> None:
    """Write rows of images as a captioned .png sheet, or one after another as `x` in an .npz."""
    if out.suffix.lower() == ".png":
        save_png(sheet(rows), out)
        return
    with atomically(out) as draft:
        write_arrays(draft, {"x": np.concatenate(list(rows.values()))})


def require_suffix(out: Path, *suffixes: str) -> None:
    """Raise unless `out` ends in one of `suffixes`, where "" stands for a folder."""
    if out.suffix.lower() not in suffixes:
        kinds = " or ".join(f"a {suffix} file" if suffix else "a folder" for suffix in suffixes)
        raise LifelongError(f"The output must be {kinds}; got {out}.")


def _printable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
