"""The run folder: where each thing goes, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tf_lifelong.errors import LifelongError
from tf_lifelong.store.format import CARD

_LOCK = ".tf-lifelong.lock"
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@dataclass(frozen=True)
class Run:
    """The paths of one run."""

    root: Path

    @property
    def config(self) -> Path:
        return self.root / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def samples(self) -> Path:
        return self.root / "samples.png"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint.npz"

    def model(self, version: int) -> Path:
        """Return the folder of one version of the model."""
        return self.root / "models" / str(version)

    def rejected(self, key: str) -> Path:
        """Return the folder of an update that was set aside for forgetting too much."""
        return self.root / "rejected" / key

    def versions(self) -> list[int]:
        """Return the stored versions, oldest first."""
        names = (folder.name for folder in self.root.glob("models/*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def find(self, version: int | None = None) -> Path:
        """Return the folder of a stored version, by default the newest.

        A model folder on its own counts as a run with that one version.
        """
        if version is None and (self.root / CARD).exists():
            return self.root
        if not (versions := self.versions()):
            problem = "holds no trained model" if self.root.exists() else "does not exist"
            raise LifelongError(f"The run {self.root} {problem}.")
        if version is not None and version not in versions:
            raise LifelongError(f"{self.root} has no version {version}; it has {versions}.")
        return self.model(version or versions[-1])

    def newest(self) -> Path:
        """Return the folder of the version that a change starts from."""
        if (folder := self.find()) == self.root:
            raise LifelongError(
                f"{folder} is one version. Give the run folder, which holds models/."
            )
        return folder

    def require_ours(self) -> None:
        """Raise unless the folder is a run, is empty or does not exist."""
        if self.root.is_file():
            raise LifelongError(f"{self.root} is a file. Choose a folder for the run.")
        if (self.root / _LOCK).exists() or any(self.root.glob(f"models/*/{CARD}")):
            return
        if {path.name for path in self.root.glob("*")} - _DESKTOP_LITTER:
            raise LifelongError(
                f"{self.root} holds something other than a run. Choose a new or empty folder."
            )

    @contextmanager
    def writing(self) -> Iterator[Run]:
        """Be the only writer. The system frees the lock when the process ends, however it ends."""
        from filelock import FileLock, Timeout

        self.require_ours()
        lock = FileLock(self.root / _LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise LifelongError(f"Another process is writing to {self.root}.") from None
        except OSError as error:
            raise LifelongError(f"Cannot write to {self.root}: {error.strerror}.") from error
        try:
            yield self
        finally:
            lock.release()
