"""The bound of a whole evaluation, at the order that the t-test left standing."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...analysis import BoundResult
from ...analysis.figures import Plot
from ...analysis.information.bounds.fano import FanoBound
from ...analysis.results import Result
from ...errors import Notice

if TYPE_CHECKING:
    from ...analysis.figures import Plot


@dataclass(frozen=True)
class Case:
    """One view of the security order, its reason, and the bound and the papers' estimates there."""

    name: str
    reason: str
    bound: FanoBound
    estimates: dict[str, BoundResult]

    @property
    def security_order(self) -> int:
        return self.bound.security_order

    @property
    def bounds(self) -> dict[str, BoundResult]:
        return {self.bound.method: self.bound, **self.estimates}


@dataclass(frozen=True)
class Assessment(Result):
    """`governing` is the case with the lowest order. `doubts` are what certification found."""

    title = "Measurement bound"

    cases: tuple[Case, ...]
    governing: Case
    notices: tuple[Notice, ...]
    doubts: tuple[Notice, ...]

    @property
    def bound(self) -> FanoBound:
        return self.governing.bound

    def rows(self, method: str) -> list[tuple[str, list[str]]]:
        """A method's adversaries, with their traces in each case."""
        results = [case.bounds[method] for case in self.cases]
        return [
            (name.replace("_", " "), [each.rows()[at][1] for each in results])
            for at, name in enumerate(results[0].log2_traces or ())
        ]

    def _lines(self) -> list[str]:
        if self.bound.obstacle:
            return [self.bound.headline()]
        lines = [self.bound.headline(), self.bound.premise()]
        if self.bound.shares == 1 or math.isinf(self.bound.snr):
            return lines
        tested, reason = self.cases[0], self.governing.reason
        if tested.name == "measured" and tested.security_order > self.bound.security_order:
            reason = f"the t-test leaves security order {tested.security_order}, but {reason}"
        return [*lines, reason[0].upper() + reason[1:]]

    def sentences(self) -> list[str]:
        return [" ".join(self._lines())]

    def __str__(self) -> str:
        lines = self._lines()
        if needs := self.bound.needs:
            shares, noise = needs.rows()[self.bound.lead]
            lines.append(f"{needs.headline()} {shares}, or {noise}.")
        return "\n".join(lines)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*(f"In doubt: {doubt.message}" for doubt in self.doubts), *self.bound.assumptions)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(dict.fromkeys((*self.doubts, *self.notices, *self.bound.warnings)))

    def facts(self) -> dict[str, Any]:
        """The bound's keys, as `bound` prints them, and the rest beside them."""
        bits, none = self.bound.log2_lead, {"exact": None}
        lowest = {"method": self.bound.method, "adversary": self.bound.lead, "log2_traces": bits}
        estimates = {method: each.to_json() for method, each in self.governing.estimates.items()}
        cases = [
            {"name": case.name, "security_order": case.security_order}
            | none
            | {method: each.log2_traces for method, each in case.bounds.items()}
            for case in self.cases
        ]
        return self.bound.facts() | {
            "lowest": None if bits is None else lowest,
            **(none | estimates),
            "cases": cases,
            "model_rejected": bool(self.doubts),
        }

    def arrays(self) -> dict[str, Any]:
        return {}

    def plot(self) -> Plot:
        return self.bound.plot()

    def plots(self, name: str) -> dict[str, Plot]:
        return self.bound.plots(name)
