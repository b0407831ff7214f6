"""Warnings about traces that are labelled rightly, but may hide a leak or invent one."""

import math
from collections.abc import Iterator

import numpy as np

from ....errors import Notice, notices
from ...drivers.config import ScopeConfig
from ...instruments import Segments, Settings

# Below this share of the range, three of the converter's bits go unused.
POOR_RANGE = 1 / 8
# Each driver's keys for the vertical range and the offset.
RANGE_KEYS = {
    "lecroy": ("Raise scope.volts_per_division", "Lower scope.volts_per_division"),
    "picoscope": ("Raise scope.range_volts", "Lower scope.range_volts"),
    "chipwhisperer": ("Lower scope.gain_db", "Raise scope.gain_db"),
}


def adjusted_settings(config: ScopeConfig, applied: Settings) -> Iterator[Notice]:
    """Name each setting that the scope replaced by one that it has."""
    for key, asked in config.model_dump(exclude_none=True).items():
        value = applied.get(key, asked)
        if isinstance(value, float) and isinstance(asked, int | float):
            # Scopes answer with three digits.
            differs = not math.isclose(value, asked, rel_tol=5e-3, abs_tol=1e-15)
            asked, value = f"{asked:g}", f"{value:g}"
        else:
            differs = value != asked
        if differs:
            yield notices.setting_adjusted(key, asked, value)


def lost_resolution(single: Segments, batch: Segments) -> Iterator[Notice]:
    """Say where a batch holds less than the scope can resolve, in time or in voltage."""
    alone, in_sequence = single.scale.sample_interval, batch.scale.sample_interval
    if alone and in_sequence and in_sequence > alone:
        yield notices.sample_rate_lowered(1 / alone, 1 / in_sequence)
    if batch.converter_bits > 8 * batch.samples.itemsize:
        yield notices.bits_dropped(batch.converter_bits, 8 * batch.samples.itemsize)


class RangeWatch:
    """Follows how the traces of a campaign use the converter's range."""

    def __init__(self, driver: str) -> None:
        self._widen, self._narrow = RANGE_KEYS.get(driver, ("Widen the range", "Narrow the range"))
        self._n_traces = self._n_clipped = 0
        self._lowest, self._highest, self._range = math.inf, -math.inf, math.inf

    @property
    def share_used(self) -> float:
        return (self._highest - self._lowest) / self._range

    def update(self, samples: np.ndarray, limits: tuple[float, float]) -> None:
        lowest, highest = samples.min(axis=1), samples.max(axis=1)
        self._n_traces += len(samples)
        self._n_clipped += int(np.count_nonzero((lowest <= limits[0]) | (highest >= limits[1])))
        self._lowest = min(self._lowest, float(lowest.min()))
        self._highest = max(self._highest, float(highest.max()))
        self._range = float(limits[1]) - float(limits[0]) or math.inf

    def notices(self) -> Iterator[Notice]:
        if self._n_clipped:
            yield notices.clipped(self._n_clipped, self._n_traces, self._widen)
        if self._lowest == self._highest:
            yield notices.flat_traces(self._lowest)
        elif 0 < self.share_used < POOR_RANGE and not self._n_clipped:
            yield notices.poor_range(self.share_used, self._narrow)
