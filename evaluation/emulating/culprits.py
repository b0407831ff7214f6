"""From the samples that cross a threshold to the instructions behind them."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from ...analysis import TTestResult
from ...analysis.detection.pairs.result import BivariateResult
from ...analysis.results import json_number
from ...emulation.listing import Entry, Listing
from .together import Crossing, Probe


class Trial(NamedTuple):
    """One test: a fixed input, under one leakage model or a sum of them."""

    fixed: str
    leakage: str


@dataclass(frozen=True)
class Culprit:
    """An instruction at the lowest order at which it leaks, and its largest t at that order.

    `sample` is the step at which that was, and `trial` the test. `partners` are the instructions
    that it leaks together with, each under the model of its probe in `others`.
    """

    entry: Entry
    order: int
    t: float
    sample: int
    trial: Trial | None
    partners: tuple[Entry, ...] = ()
    others: tuple[Probe, ...] = ()

    @property
    def partner(self) -> Entry | None:
        return next(iter(self.partners), None)

    @property
    def probes(self) -> tuple[Probe, ...]:
        return Probe(self.sample, self.trial.leakage if self.trial else ""), *self.others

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
            other = Probe(steps[column], trial.leakage)
            yield Culprit(
                listing[steps[row]], 2, t, steps[row], trial, (listing[other.step],), (other,)
            )


def of_crossing(listing: Listing, fixed: str, crossing: Crossing) -> Iterator[Culprit]:
    """Name each of the instructions that leak together."""
    probes = crossing.probes
    for at, (step, model) in enumerate(probes):
        others = probes[:at] + probes[at + 1 :]
        partners = tuple(listing[each.step] for each in others)
        yield Culprit(
            listing[step], len(probes), crossing.z, step, Trial(fixed, model), partners, others
        )


def ranked(found: Iterable[Culprit]) -> tuple[Culprit, ...]:
    """Keep the worst finding for each address, worst first. A plainer model explains it better."""
    worst: dict[int, Culprit] = {}
    for culprit in sorted(found, key=lambda each: (each.order, _is_subtle(each), *_size(each))):
        worst.setdefault(culprit.entry.address, culprit)
    return tuple(sorted(worst.values(), key=lambda each: (each.order, *_size(each))))


def _size(culprit: Culprit) -> tuple[float, int]:
    return -abs(culprit.t), culprit.sample


def _is_subtle(culprit: Culprit) -> bool:
    return any("unequal" in each.model or "spread" in each.model for each in culprit.probes)


def by_line(culprits: Iterable[Culprit]) -> dict[str, list[Culprit]]:
    """Group them by source line, in their order. One without a line stands alone."""
    groups: dict[str, list[Culprit]] = {}
    for each in culprits:
        groups.setdefault(each.entry.source or f"{each.entry.address:#x}", []).append(each)
    return groups
