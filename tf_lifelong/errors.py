"""The errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class LifelongError(Exception):
    """A problem with the input, the options or the environment, and what to do about it."""


class DivergedError(LifelongError):
    """A loss or a weight stopped being finite."""


class ForgettingError(LifelongError):
    """An update lost too much of the earlier tasks, and was set aside."""


class LabelError(LifelongError):
    """An update's labels contradict what the model knows, and it was not learned."""


def suggest(unknown: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists some of them."""
    names = list(known)
    if nearest := difflib.get_close_matches(unknown, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not names:
        return "There are none."
    more = ", ..." if len(names) > 20 else "."
    return "Choose from " + ", ".join(map(repr, names[:20])) + more


def some_of(names: Sequence[str], most: int = 10) -> str:
    """Return a list of names that is short enough for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest or "none"
