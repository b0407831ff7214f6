"""From the samples that cross a threshold to the instructions behind them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from ...analysis import TTestResult
from ...analysis.detection.pairs.result import BivariateResult
from ...analysis.results import json_number
from ...emulation.listing import Entry, Listing


class Trial(NamedTuple):
    """One test: a fixed input, under one leakage model or a sum of them."""

    fixed: str
    leakage: str


@dataclass(frozen=True)
class Culprit:
    """An instruction at the lowest order at which it leaks, and its largest t at that order.

    `sample` is the step at which that was, and `trial` the test. `partner` is the other
    instruction of a pair.
    """

    entry: Entry
    order: int
    t: float
    sample: int
    trial: Trial | None
    partner: Entry | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self.entry) | {
            "order": self.order,
            "t": json_number(self.t),
            "sample": self.sample,
            "fixed": self.trial and self.trial.fixed,
            "leakage": self.trial and self.trial.leakage,
            "partner": self.partner and self.partner.address,
        }


def of_samples(listing: Listing, trial: Trial, result: TTestResult) -> Iterator[Culprit]:
    steps = result.subject.axis.positions()
    for row, column in np.argwhere(result.crossed).tolist():
        step, t = steps[column], float(result.t[row, column])
        yield Culprit(listing[step], result.tested[row], t, step, trial)


def of_pairs(listing: Listing, trial: Trial, result: BivariateResult) -> Iterator[Culprit]:
    """Name each sample with its strongest partner."""
    steps = result.subject.axis.positions()
    for row, column in enumerate(np.abs(result.t).argmax(axis=1).tolist()):
        if abs(t := float(result.t[row, column])) > result.threshold:
            yield Culprit(listing[steps[row]], 2, t, steps[row], trial, listing[steps[column]])


def ranked(found: list[Culprit]) -> tuple[Culprit, ...]:
    """Keep the worst finding for each address, worst first."""
    worst: dict[int, Culprit] = {}
    for culprit in sorted(found, key=lambda each: (each.order, -abs(each.t), each.sample)):
        worst.setdefault(culprit.entry.address, culprit)
    return tuple(worst.values())
