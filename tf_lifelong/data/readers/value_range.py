"""Choose the one range of values by which a source's deep or float pixels are scaled."""

import logging
from dataclasses import dataclass

from tf_lifelong.images import ValueRange

logger = logging.getLogger(__name__)

UNIT_RANGES = ((0.0, 1.0), (-1.0, 1.0))
COUNT_RANGES = tuple((0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16))
# Resampling and added noise push floats a little past their range.
FLOAT_OVERSHOOT = 0.05
# Floats that pass 1 but stay below this are measurements, not very dark 0-255 pixels.
DIMMEST_PEAK = 32


@dataclass(frozen=True)
class Extremes:
    """The lowest and highest values among some pixels."""

    low: float
    high: float
    is_float: bool

    def __or__(self, other: "Extremes") -> "Extremes":
        return Extremes(
            min(self.low, other.low), max(self.high, other.high), self.is_float or other.is_float
        )

    def within(self, value_range: ValueRange) -> bool:
        """Return whether the range holds these values."""
        low, high = value_range
        slack = FLOAT_OVERSHOOT * (high - low) if self.is_float else 0
        return low - slack <= self.low and self.high <= high + slack


def choose_value_range(
    name: str, seen: Extremes, requested: ValueRange | None, stored: ValueRange | None
) -> ValueRange:
    """Return the requested range, else the model's if it suits the pixels, else their own."""
    chosen = requested or (stored if stored and _suits(stored, seen) else _own_range(seen))
    report = f"{name}: values run from {seen.low:g} to {seen.high:g}; {describe_range(chosen)}"
    if not seen.within(chosen):
        logger.warning("%s, and the rest is clipped.", report)
    elif stored and chosen != stored:
        logger.warning("%s, although for this model %s.", report, describe_range(stored))
    else:
        logger.info("%s.", report)
    return chosen


def describe_range(value_range: ValueRange) -> str:
    """Return the range in words."""
    return f"{value_range[0]:g} is black and {value_range[1]:g} is white"


def _own_range(seen: Extremes) -> ValueRange:
    is_dim = seen.is_float and seen.high < DIMMEST_PEAK
    for candidate in UNIT_RANGES if is_dim else UNIT_RANGES + COUNT_RANGES:
        if seen.within(candidate):
            return candidate
    return seen.low, seen.high if seen.high > seen.low else seen.low + 1


def _suits(stored: ValueRange, seen: Extremes) -> bool:
    if stored not in UNIT_RANGES + COUNT_RANGES:  # Not a convention, so it may be meant to clip.
        return True
    would_be_black = stored in COUNT_RANGES and seen.is_float and _own_range(seen) in UNIT_RANGES
    return seen.within(stored) and not would_be_black
