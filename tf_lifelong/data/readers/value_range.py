"""Choose the range of values by which a source is scaled, and notice when it comes out blank."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import BINARY_RANGE, ValueRange

logger = logging.getLogger(__name__)

UNIT_RANGES = ((0.0, 1.0), (-1.0, 1.0))
COUNT_RANGES = tuple((0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16))
BYTE_RANGE = COUNT_RANGES[0]
# Resampling and added noise push floats a little past their range.
FLOAT_OVERSHOOT = 0.05
# Floats that pass 1 but stay below this are measurements, not very dark 0-255 pixels.
DIMMEST_PEAK = 32
# Maps and scans mark missing pixels with these, or with a huge float, often without saying so.
NO_DATA_VALUES, HUGE = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31)), 1e30
# So many images show the range of their kind. Fewer may just be dark or bright ones.
ENOUGH_IMAGES = 10
# Values that span this many times less or more than the model's range may be in other units.
MISMATCH = 8
# An image is blank within this many of the 255 levels, which is 12-bit data taken for 16-bit.
BLANK_SPAN = 16
# The share of pixels at each end that may be outliers which have stretched a guessed range.
OUTLIER_SHARE = 0.005


@dataclass(frozen=True)
class Extremes:
    """The lowest and highest values among some pixels."""

    low: float
    high: float
    is_float: bool
    is_16_bit: bool = False
    """Whether they are 16-bit integers, as sensors give them."""

    @classmethod
    def of(cls, pixels: np.ndarray, no_data: np.ndarray | None = None) -> Extremes | None:
        """Return the extremes of the values that are data, or `None` if none is."""
        values = pixels if no_data is None else pixels[~no_data]
        if not values.size:
            return None
        low, high = float(values.min()), float(values.max())
        if low in NO_DATA_VALUES or max(-low, high) >= HUGE:
            wide = values.astype(np.float64)
            return cls.of(values, np.isin(wide, NO_DATA_VALUES) | (np.abs(wide) >= HUGE))
        is_float = pixels.dtype.kind == "f"
        return cls(low, high, is_float, not is_float and pixels.dtype.itemsize == 2)

    def __or__(self, other: Extremes) -> Extremes:
        return Extremes(
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_float or other.is_float,
            self.is_16_bit or other.is_16_bit,
        )

    def within(self, value_range: ValueRange) -> bool:
        """Return whether the range holds these values."""
        low, high = value_range
        slack = FLOAT_OVERSHOOT * (high - low) if self.is_float else 0
        return low - slack <= self.low and self.high <= high + slack


def choose_value_range(
    name: str,
    seen: Extremes,
    requested: ValueRange | None,
    stored: ValueRange | None,
    count: int,
    to_learn: bool,
) -> ValueRange:
    """Return the range for `count` images that are not 8-bit. Raise where it is ambiguous."""
    own = _own_range(seen)
    chosen = requested or (_reconcile(seen, own, stored, count, to_learn) if stored else own)
    if chosen is None:
        assert stored
        raise _ambiguous(name, seen, own, stored)
    report = f"{name}: values run from {seen.low:g} to {seen.high:g}; {describe_range(chosen)}"
    if not seen.within(chosen):
        logger.warning("%s, and the rest is clipped.", report)
    elif stored and chosen != stored:
        logger.warning("%s, although for this model %s.", report, describe_range(stored))
    else:
        logger.info("%s.", report)
    return chosen


def choose_8_bit_range(
    name: str, peak: int, requested: ValueRange | None, stored: ValueRange | None, to_learn: bool
) -> ValueRange | None:
    """Return the range for 8-bit images, or `None` to use them as they are."""
    if stored and not requested and to_learn and peak > stored[1]:
        raise _ambiguous(name, Extremes(0, peak, False), BYTE_RANGE, stored)
    chosen = requested or stored or (BINARY_RANGE if peak == 1 else None)
    if chosen and peak > chosen[1]:
        logger.warning(
            "%s: %s, and values up to %d are clipped.", name, describe_range(chosen), peak
        )
    elif chosen:
        logger.info("%s: 8-bit values reach %d; %s.", name, peak, describe_range(chosen))
    return chosen


def describe_range(value_range: ValueRange) -> str:
    """Return the range in words."""
    return f"{value_range[0]:g} is black and {value_range[1]:g} is white"


def level_spans(images: np.ndarray, without_outliers: bool) -> np.ndarray:
    """Return the lowest and highest level in each channel of fitted images, as (N, 2, C)."""
    if not without_outliers:
        # Reducing the rows first is many times faster than reducing both axes at once.
        return np.stack([images.min(axis=1).min(axis=1), images.max(axis=1).max(axis=1)], axis=1)
    count, height, width, channels = images.shape
    levels = np.sort(images.reshape(count, height * width, channels), axis=1, kind="stable")
    outliers = int(OUTLIER_SHARE * height * width)
    return levels[:, [outliers, -1 - outliers]]


def blank_share(spans: Sequence[np.ndarray]) -> float:
    """Return the share of images that are flat and alike. Swatches of several colours are not."""
    low, high = np.concatenate(spans).astype(np.int16).transpose(1, 0, 2)
    is_flat = (high - low <= BLANK_SPAN).all(axis=1)
    if not is_flat.any():
        return 0.0
    usual = np.quantile(low[is_flat], 0.5, axis=0, method="lower")
    is_alike = (np.abs(low - usual) <= BLANK_SPAN).all(axis=1)
    return float(np.mean(is_flat & is_alike))


def _own_range(seen: Extremes) -> ValueRange:
    is_dim = seen.is_float and seen.high < DIMMEST_PEAK
    for candidate in UNIT_RANGES if is_dim else UNIT_RANGES + COUNT_RANGES:
        if seen.within(candidate):
            return candidate
    return seen.low, seen.high if seen.high > seen.low else seen.low + 1


def _reconcile(
    seen: Extremes, own: ValueRange, stored: ValueRange, count: int, to_learn: bool
) -> ValueRange | None:
    """Return the source's own range or the model's, or `None` where either may be meant."""
    is_convention = stored in UNIT_RANGES + COUNT_RANGES  # Any other may be meant to clip.
    if own == stored or (is_convention and not seen.within(stored)):
        return own
    if stored in COUNT_RANGES and own in UNIT_RANGES and (seen.is_float or count >= ENOUGH_IMAGES):
        return own
    span, own_span, stored_span = seen.high - seen.low, own[1] - own[0], stored[1] - stored[0]
    if not span:
        return stored
    is_telling = to_learn or count >= ENOUGH_IMAGES

    # The ranges in which programs hand over ordinary pictures.
    if own in UNIT_RANGES or (own == BYTE_RANGE and not seen.is_16_bit):
        if span > 2 * MISMATCH * stored_span:
            return own
        if stored_span >= 2 * own_span and span >= own_span / 2:
            starts_at_black = seen.low <= own[0] + FLOAT_OVERSHOOT * own_span
            is_far = stored_span > MISMATCH * own_span
            return own if count >= ENOUGH_IMAGES or starts_at_black or is_far else None
        if is_telling and stored_span >= 2 * own_span and is_convention:
            return None
    if stored in COUNT_RANGES and own in COUNT_RANGES and seen.high == own[1]:
        return own  # A sensor with fewer bits has saturated.
    is_too_dark = MISMATCH * (seen.high - stored[0]) < stored_span
    if (is_telling and is_too_dark) or (to_learn and span > MISMATCH * stored_span):
        return None
    return stored


def _ambiguous(name: str, seen: Extremes, own: ValueRange, stored: ValueRange) -> LifelongError:
    return LifelongError(
        f"{name}: the value range is ambiguous. Values run from {seen.low:g} to {seen.high:g}, "
        f"which suggests that {describe_range(own)}, but for this model {describe_range(stored)}. "
        "Set value_range to the one that is meant."
    )
