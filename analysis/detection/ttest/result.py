"""What `ttest` returns: the verdict's numbers, with their words, plots and files."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any, Self

import numpy as np

from ....errors import Notice
from ...figures import Plot
from ...results import frozen, json_of
from ..columns import as_pairs
from . import wording
from .family import FurtherScores
from .plots import plot_curve, plot_means, plot_t
from .scores import ZScores, furthest
from .verdict import Evidence, TTestVerdict

ROWS_AN_ORDER = 5


@dataclass(frozen=True, eq=False)
class TTestResult(TTestVerdict):
    """The `verdict` and `leak_order` follow from the `evidence`, which all tests give together.

    `t` is the literature's, orders x samples, and `orders` has each order's outcome. `coverage`
    says what a pass looked at. With `instructions`, the text names the code behind a leak.
    """

    title = "The leakage verdict"

    instructions: wording.Instructions | None = field(default=None, repr=False)

    def _remedies(self) -> Iterable[Notice]:
        return wording.remedies(self)

    def headline(self) -> str:
        """The verdict in a few words."""
        return wording.headline(self)

    def sentences(self) -> list[str]:
        """The answer in a few lines: the leak, or else what the pass covers."""
        return list(wording.sentences(self, self.instructions))

    def evidence_rows(self) -> list[tuple[Evidence, str, str]]:
        """The few strongest crossings of each order, with their places and tests in words."""
        found = sorted(self.evidence, key=lambda each: each.order)
        return [
            (each, wording.place(each, self.instructions), wording.how_found(each))
            for _, own in groupby(found, lambda each: each.order)
            for each in islice(own, ROWS_AN_ORDER)
        ]

    def scope(self) -> str:
        """What the tests looked at."""
        return wording.coverage(self)

    def limits(self) -> str:
        return (
            f"{self.scope()} What lies outside that can escape, as can three shares at three "
            f"times, an order that was not tested, and a leak too small for {sum(self.n_traces):,} "
            "traces."
        )

    def judged_by(self, family: FurtherScores) -> Self:
        """Return the verdict of a whole family of tests, in place of that of single samples."""
        rules = replace(self.rules, tests=family.tests)
        return replace(self, rules=rules, scores=family.scores, n_pilot=family.n_pilot)

    def joined(self, other: "TTestResult") -> Self:
        """Join a like test of like traces: at each place, what lies furthest from zero."""
        return replace(
            self,
            t=frozen(furthest([self.t, other.t])),
            t_calibrated=frozen(furthest([self.t_calibrated, other.t_calibrated])),
            n_constant=min(self.n_constant, other.n_constant),
            spreads=np.fmax(self.spreads, other.spreads),
            curve=self.curve.joined(other.curve),
            scores=tuple(map(_joined, self.scores, other.scores)),
        )

    def facts(self) -> dict[str, Any]:
        sizes = json_of(self, "n_traces", "n_samples", "n_tested", "widths", "traces_needed")
        rules = json_of(self.rules, "statistic", "power", "min_effect", "tests")
        rules |= json_of(self, "alpha", "false_alarm_rate", "two_sets")
        found = json_of(self, "verdict", "leak_order", "evidence", "caveats", "orders", "curve")
        coverage = [json_of(each, *each._fields) for each in self.coverage]
        return sizes | rules | found | {"coverage": coverage, "excluded": as_pairs(self.excluded)}

    def arrays(self) -> dict[str, Any]:
        """Return the dataset `t`, and the others that docs/verdicts.md lists."""
        axes = [axis for axis, _ in self.columns.parts]
        arrays = {
            "t": self.t,
            "t_calibrated": self.t_calibrated,
            "orders": self.tested,
            "samples": np.concatenate([np.arange(a.start, a.stop, a.step) for a in axes]),
            "widths": np.repeat(self.widths, [len(axis.positions()) for axis in axes]),
            "tested": self.columns.tested,
            "excluded": np.array(as_pairs(self.excluded), np.int64).reshape(-1, 2),
            "means": self.means,
            "detectable_effect": [outcome.detectable_effect for outcome in self.orders],
        }
        for name in ("n_traces", "counts", "max_abs_t", "thresholds"):
            arrays[f"curve/{name}"] = getattr(self.curve, name)
        if self.t_halves is not None:
            arrays["t_halves"] = self.t_halves
        return arrays

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {
            "threshold": self.threshold,
            "tests": ",".join(self.rules.tests),
            "evidence": json.dumps([each.to_json() for each in self.evidence]),
        }

    def plots(self, name: str) -> dict[str, Plot]:
        return {"means": plot_means(self), f"{name}-curve": self.plot_curve(), name: self.plot()}

    def plot(self) -> Plot:
        """Return a matplotlib figure of t at each order, with the threshold."""
        return plot_t(self)

    def plot_curve(self) -> Plot:
        """Return a matplotlib figure of each order's largest |t| against the number of traces."""
        return plot_curve(self)


def _joined(ours: ZScores, theirs: ZScores) -> ZScores:
    assert ours.halves is None and ours.pairs is None, "only the bare test's results are joined"
    return replace(ours, z=furthest([ours.z, theirs.z]))
