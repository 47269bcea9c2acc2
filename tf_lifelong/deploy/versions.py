"""Following a base path: the newest versions that load are the ones served."""

import logging
from pathlib import Path
from typing import NamedTuple

from tf_lifelong.deploy.folders import version_folders
from tf_lifelong.deploy.servable import Servable

logger = logging.getLogger(__name__)

SERVED_VERSIONS = 2
"""The previous version stays, for callers that are between `encode` and `decode`."""

_Stamp = frozenset[tuple[Path, int, int]]


class Version(NamedTuple):
    """What became of a version's folder. With neither a servable nor an error, it is retired."""

    stamp: _Stamp
    servable: Servable | None = None
    error: str | None = None


class Versions:
    """The versions seen under a base path. One thread refreshes, and any number read."""

    def __init__(self, base_path: Path) -> None:
        self.base_path = base_path
        self.known: dict[int, Version] = {}
        """Replaced and never changed, so that readers need no lock."""

    def served(self) -> dict[int, Servable]:
        """Return the versions that take requests."""
        return {number: each.servable for number, each in self.known.items() if each.servable}

    def refresh(self) -> None:
        """Load new versions, and only then retire the ones that they replace."""
        wanted: list[int] = []
        for number, folder in version_folders(self.base_path).items():
            if len(wanted) < SERVED_VERSIONS and self._offer(number, folder):
                wanted.append(number)
        # With nothing to replace them, as when a mount has gone, the loaded ones stay.
        for number in self.served().keys() - wanted if wanted else ():
            self.known = {**self.known, number: Version(frozenset())}
            logger.info("Version %d is retired.", number)

    def _offer(self, number: int, folder: Path) -> bool:
        """Return whether a version is served, after loading it if its files are new."""
        known = self.known.get(number)
        if known and known.servable:
            return True
        stamp = _stamp(folder)
        if known and known.error and known.stamp == stamp:
            return False
        try:
            version = Version(stamp, Servable(folder))
            logger.info("Version %d is loaded.", number)
        except Exception as error:  # Damaged files raise many types, and none may end the server.
            version = Version(stamp, error=str(error))
            logger.warning("Version %d is not served: %s", number, error)
        self.known = {**self.known, number: version}
        return version.servable is not None


def _stamp(folder: Path) -> _Stamp:
    """Return a value that changes when a copy in progress, or a repair, changes the files."""
    stats = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return frozenset((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items())
