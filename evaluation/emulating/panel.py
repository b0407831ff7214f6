"""The listing with each instruction's scores beside it: t in text, and z in the report."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...analysis import TTestResult
from ...analysis.detection.ttest.scores import furthest
from ...emulation.listing import Entry, Listing
from .culprits import Culprit

# A browser lays out this many rows in about a second.
MOST_ROWS = 2_000
CONTEXT = 4


class Bar(NamedTuple):
    z: float
    percent: int
    leaks: bool


class Row(NamedTuple):
    step: int
    entry: Entry
    bars: list[Bar]
    after_gap: bool


class Panel:
    def __init__(self, listing: Listing, result: TTestResult, culprits: Sequence[Culprit]) -> None:
        self._listing, self._result, self._culprits = listing, result, culprits
        self._crossed = result.crossed
        self._steps = result.subject.axis.positions()
        self._z, self.threshold = self.sizes(result), result.coverage[0].threshold
        self._top = max(4 * self.threshold, self._z.max())
        self.is_whole = len(self._steps) <= MOST_ROWS
        self.threshold_percent = self._percent(self.threshold)

    @staticmethod
    def sizes(result: TTestResult) -> np.ndarray:
        """Return |z|, orders x samples. It decides, and t can be small where it crosses."""
        return np.abs(furthest([each.z for each in result.scores]))[np.subtract(result.tested, 1)]

    def rows(self) -> Iterator[Row]:
        """All steps, or, of a long run, those around the worst culprits."""
        shown = set(self._steps) if self.is_whole else set()
        for culprit in self._culprits[: MOST_ROWS // (2 * CONTEXT + 1)]:
            reach = CONTEXT * self._steps.step
            shown.update(range(culprit.sample - reach, culprit.sample + reach + 1))
        for step in sorted(each for each in shown if each in self._steps):
            bars = [Bar(z, self._percent(z), leaks) for z, leaks in self._at(step, self._z)]
            after_gap = step - self._steps.step not in shown and step > self._steps.start
            yield Row(step, self._listing[step], bars, after_gap)

    def lines(self) -> Iterator[str]:
        orders = "".join(f"{f't{order}':>9} " for order in self._result.tested)
        yield "# Emulated traces. * marks a leak, by the score z: t can be small there.\n"
        yield f"{'sample':>7} {orders} {'address':>9}  {'instruction':<36} source\n"
        for step in self._steps:
            entry = self._listing[step]
            own = self._at(step, self._result.t)
            values = "".join(f"{t:>9.2f}{' *'[leaks]}" for t, leaks in own)
            code = f"{entry.address:>#9x}  {entry.instruction:<36} {entry.place}"
            yield f"{step:>7} {values} {code}\n"

    def _at(self, step: int, scores: np.ndarray) -> Iterator[tuple[float, bool]]:
        column = self._steps.index(step)
        return zip(scores[:, column].tolist(), self._crossed[:, column].tolist(), strict=True)

    def _percent(self, z: float) -> int:
        # On a linear scale, one strong leak would flatten all others.
        return round(100 * math.sqrt(z / self._top))
