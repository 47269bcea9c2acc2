"""When two class names are the same, and the order in which names are listed."""

import re
import unicodedata
from collections.abc import Sequence

from tf_lifelong.errors import LifelongError

_DIGITS = re.compile(r"([0-9]+)")


def normalise(name: str) -> str:
    """Return the composed (NFC) form, since macOS hands out decomposed file names."""
    return unicodedata.normalize("NFC", name)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `2` before `10`, and is the same on every platform."""
    name = normalise(name)
    pieces: list[str | int] = list(_DIGITS.split(name.casefold()))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def match_names(known: Sequence[str], names: Sequence[str]) -> None:
    """Refuse any of `names` that differs only in letter case from a known one, or from another."""
    spellings = {name.casefold(): name for name in map(normalise, known)}
    for name in map(normalise, names):
        earlier = spellings.setdefault(name.casefold(), name)
        if earlier != name:
            raise LifelongError(
                f"The classes {earlier!r} and {name!r} differ only in letter case. "
                "Spell them alike if they are one class, or rename one if they are two."
            )
