"""What a t-test showed, and no more."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...errors import Notice
from ..results import frozen, save_arrays
from .judging import wording
from .judging.outcomes import Evidence, OrderResult, judge, unasked_crossings
from .judging.rules import Rules
from .measuring.columns import Columns
from .measuring.curve import Curve
from .verdicts import Detection, Verdict

if TYPE_CHECKING:
    from ..figures import Plot


@dataclass(frozen=True, eq=False)
class TTestResult(Detection):
    """`t` is orders x samples, and `means` is each group's mean trace in the samples' own unit.

    With several `widths`, the sums of each follow those of the one before, and `subject` describes
    the first. An excluded sample has a t of 0.
    """

    t: np.ndarray = field(repr=False)
    tested: tuple[int, ...]
    threshold: float
    alpha: float
    n_traces: tuple[int, int]
    means: np.ndarray = field(repr=False)
    curve: Curve = field(repr=False)
    columns: Columns = field(repr=False)
    rules: Rules = field(repr=False)
    evidence: Evidence = field(repr=False)

    @property
    def n_samples(self) -> int:
        return self.t.shape[1]

    @property
    def n_tested(self) -> int:
        """The samples and sums that the threshold counts."""
        return int(np.count_nonzero(self.columns.tested))

    @property
    def widths(self) -> tuple[int, ...]:
        """How many samples of the input each kind of sum covers."""
        return tuple(axis.step for axis, _ in self.columns.parts)

    @property
    def excluded(self) -> tuple[range, ...]:
        """The samples that were left out, counted from the start of the input as given."""
        return self.columns.excluded

    @property
    def two_sets(self) -> bool:
        return self.evidence.halves is not None

    @property
    def false_alarm_rate(self) -> float:
        """Each order's chance of a false alarm: `alpha`, unless the threshold was fixed."""
        return self.rules.false_alarm_rate(self.n_tested, self.n_traces)

    @property
    def traces_needed(self) -> int | None:
        """The traces, in equal groups, that rule out `min_effect` if it was given."""
        if self.rules.min_effect is None:
            return None
        return self.rules.traces_to_rule_out(self.rules.min_effect, self.tested[-1], self.n_tested)

    @cached_property
    def orders(self) -> tuple[OrderResult, ...]:
        """The outcome of each order, in the order of the rows of `t`."""
        return tuple(judge(self, order) for order in self.tested)

    @property
    def leak_order(self) -> int | None:
        """The lowest order that leaks."""
        return next((outcome.order for outcome in self.orders if outcome.leak), None)

    @property
    def suspect_order(self) -> int | None:
        """The lowest order with any crossing, even if inconclusive or not asked for."""
        alarmed = [outcome.order for outcome in self.orders if outcome.alarm]
        return min([*alarmed, *unasked_crossings(self)], default=None)

    @property
    def verdict(self) -> Verdict:
        if self.leak_order:
            return "leak"
        return "inconclusive" if any(each.reason for each in self.orders) else "not_detected"

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return (*self.subject.warnings, *wording.remedies(self))

    def headline(self) -> str:
        """The verdict in a few words."""
        return wording.headline(self)

    def sentences(self) -> list[str]:
        """The verdict at each order, leaks first, and then whatever was not as by default."""
        return list(wording.sentences(self))

    def joined(self, other: "TTestResult") -> Self:
        """Join a like test of like traces: at each place, the t that lies furthest from zero."""
        ours, theirs = self.evidence, other.evidence
        names = ("standard", "calibrated", "cautious")
        arrays = {name: _furthest(getattr(ours, name), getattr(theirs, name)) for name in names}
        if ours.halves is not None and theirs.halves is not None:
            # The two halves must be of one test: the one that comes nearer to confirming a leak.
            weaker = [np.abs(each).min(axis=0) for each in (ours.halves, theirs.halves)]
            arrays["halves"] = np.where(weaker[1] > weaker[0], theirs.halves, ours.halves)
        evidence = replace(ours, spreads=np.fmax(ours.spreads, theirs.spreads), **arrays)
        curve = self.curve.joined(other.curve)
        return replace(self, t=_furthest(self.t, other.t), evidence=evidence, curve=curve)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge ttest --json` prints."""
        return {
            "n_traces": list(self.n_traces),
            "n_samples": self.n_samples,
            **self._facts(),
            "widths": list(self.widths),
            "excluded": self._excluded_pairs(),
            "caveats": list(self.caveats),
            "orders": [outcome.to_json() for outcome in self.orders],
            "curve": self.curve.to_json(),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the dataset `t`, and the others that docs/verdicts.md lists."""
        axes, rows = [axis for axis, _ in self.columns.parts], np.subtract(self.tested, 1)
        arrays = {
            "t": self.t,
            "t_calibrated": self.evidence.calibrated[rows],
            "orders": self.tested,
            "samples": np.concatenate([np.arange(a.start, a.stop, a.step) for a in axes]),
            "widths": np.repeat(self.widths, [len(axis.positions()) for axis in axes]),
            "tested": self.columns.tested,
            "excluded": np.array(self._excluded_pairs(), np.int64).reshape(-1, 2),
            "means": self.means,
            "detectable_effect": [outcome.detectable_effect for outcome in self.orders],
        }
        for name in ("n_traces", "counts", "max_abs_t", "thresholds"):
            arrays[f"curve/{name}"] = getattr(self.curve, name)
        if self.evidence.halves is not None:
            arrays["t_halves"] = self.evidence.halves[:, rows]
        facts = {name: value for name, value in self._facts().items() if value is not None}
        facts |= {"threshold": self.threshold, "n_traces": self.n_traces}
        facts["caveats"] = ",".join(self.caveats)
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of t at each order, with the threshold."""
        from .plots import plot_t  # matplotlib takes a while to import.

        return plot_t(self)

    def plot_curve(self) -> "Plot":
        """Return a matplotlib figure of each order's largest |t| against the number of traces."""
        from .plots import plot_curve

        return plot_curve(self)

    def _facts(self) -> dict[str, Any]:
        return {
            "n_tested": self.n_tested,
            "statistic": self.rules.statistic,
            "alpha": self.alpha,
            "false_alarm_rate": self.false_alarm_rate,
            "two_sets": self.two_sets,
            "power": self.rules.power,
            "min_effect": self.rules.min_effect,
            "traces_needed": self.traces_needed,
            "verdict": self.verdict,
            "leak_order": self.leak_order,
        }

    def _excluded_pairs(self) -> list[list[int]]:
        return [[span.start, span.stop] for span in self.excluded]


def _furthest(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return frozen(np.where(np.abs(other) > np.abs(one), other, one))
