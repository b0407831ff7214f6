"""From the samples that cross a threshold to the instructions behind them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from ...analysis import TTestResult
from ...analysis.detection.bivariate import BivariateResult
from ...analysis.detection.ttest.scores import furthest
from ...analysis.results import json_of
from ...emulation.leakage_traces import TIME
from ...emulation.listing import Listing, ListingEntry
from .together import Crossings, InstructionProbe

# A browser lays out this many rows in about a second.
MOST_ROWS = 2_000
CONTEXT = 4


class InputTest(NamedTuple):
    """One test: a fixed input, under one leakage model or a sum of them."""

    fixed: str
    leakage: str


@dataclass(frozen=True)
class Culprit:
    """An instruction at the lowest order at which it leaks, and its largest t at that order.

    `sample` is the step at which that was, and `trial` the test. `partners` are the instructions
    that it leaks together with, each under the model of its probe in `others`.
    """

    entry: ListingEntry
    order: int
    t: float
    sample: int
    trial: InputTest | None
    partners: tuple[ListingEntry, ...] = ()
    others: tuple[InstructionProbe, ...] = ()

    @property
    def partner(self) -> ListingEntry | None:
        return next(iter(self.partners), None)

    @property
    def probes(self) -> tuple[InstructionProbe, ...]:
        return InstructionProbe(self.sample, self.trial.leakage if self.trial else ""), *self.others

    def to_json(self) -> dict[str, Any]:
        return asdict(self.entry) | {
            **json_of(self, "order", "t", "sample"),
            "fixed": self.trial and self.trial.fixed,
            "leakage": self.trial and self.trial.leakage,
            "partner": self.partner and self.partner.address,
        }


def of_samples(listing: Listing, trial: InputTest, result: TTestResult) -> Iterator[Culprit]:
    steps = result.subject.axis.positions()
    for row, column in np.argwhere(result.crossed).tolist():
        step, t = steps[column], float(result.t[row, column])
        yield Culprit(listing[step], result.tested[row], t, step, trial)


def of_pairs(listing: Listing, trial: InputTest, result: BivariateResult) -> Iterator[Culprit]:
    """Name each sample with its strongest partner."""
    steps = result.subject.axis.positions()
    for row, column in enumerate(np.abs(result.t).argmax(axis=1).tolist()):
        if abs(t := float(result.t[row, column])) > result.threshold:
            probes = (
                InstructionProbe(steps[row], trial.leakage),
                InstructionProbe(steps[column], trial.leakage),
            )
            yield _with_partners(listing, trial.fixed, t, *probes)


def of_tuples(listing: Listing, fixed: str, crossings: Crossings) -> Iterator[Culprit]:
    """Name each of the instructions that leak together."""
    for probes, z in crossings.items():
        for at, own in enumerate(probes):
            yield _with_partners(listing, fixed, z, own, *probes[:at], *probes[at + 1 :])


def _with_partners(
    listing: Listing, fixed: str, t: float, own: InstructionProbe, *others: InstructionProbe
) -> Culprit:
    trial, partners = InputTest(fixed, own.model), tuple(listing[each.step] for each in others)
    return Culprit(listing[own.step], 1 + len(others), t, own.step, trial, partners, others)


def ranked(found: Iterable[Culprit]) -> tuple[Culprit, ...]:
    """Keep the worst finding for each address, worst first. A plainer model explains it better."""
    worst: dict[int, Culprit] = {}
    for culprit in sorted(found, key=lambda each: (each.order, _is_subtle(each), *_size(each))):
        worst.setdefault(culprit.entry.address, culprit)
    return tuple(sorted(worst.values(), key=lambda each: (each.order, *_size(each))))


def _size(culprit: Culprit) -> tuple[float, int]:
    return -abs(culprit.t), culprit.sample


def _is_subtle(culprit: Culprit) -> bool:
    subtle = "unequal", "spread", TIME
    return any(name in each.model for name in subtle for each in culprit.probes)


def by_line(culprits: Iterable[Culprit]) -> dict[str, list[Culprit]]:
    """Group them by source line, in their order. One without a line stands alone."""
    groups: dict[str, list[Culprit]] = {}
    for each in culprits:
        groups.setdefault(each.entry.source or f"{each.entry.address:#x}", []).append(each)
    return groups


class ListingBar(NamedTuple):
    z: float
    percent: int
    leaks: bool


class ListingRow(NamedTuple):
    step: int
    entry: ListingEntry
    bars: list[ListingBar]
    after_gap: bool


class ListingPanel:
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

    def rows(self) -> Iterator[ListingRow]:
        """All steps, or, of a long run, those around the worst culprits."""
        shown, axis = set(self._steps) if self.is_whole else set(), self._result.subject.axis
        for culprit in self._culprits[: MOST_ROWS // (2 * CONTEXT + 1)]:
            reach = CONTEXT * axis.step
            shown.update(range(culprit.sample - reach, culprit.sample + reach + 1))
        for step in sorted(each for each in shown if each in self._steps):
            bars = [ListingBar(z, self._percent(z), leaks) for z, leaks in self._at(step, self._z)]
            after_gap = step - axis.step not in shown and step > axis.start
            yield ListingRow(step, self._listing[step], bars, after_gap)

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
