"""What a t-test showed, and no more."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...errors import Notice
from ..statistic import Subject, json_number, save_arrays

if TYPE_CHECKING:
    from ..figures import Plot

# With fewer traces in a group, finding nothing means nothing.
LEAST_TRACES = 100


@dataclass(frozen=True)
class OrderResult:
    """One order's largest |t|. `sample` counts from the start of the input as given."""

    order: int
    threshold: float
    max_abs_t: float
    sample: int
    leak: bool


@dataclass(frozen=True, eq=False)
class TTestResult:
    """`t` is orders x samples, and `means` is each group's mean trace in the samples' own unit."""

    t: np.ndarray = field(repr=False)
    tested: tuple[int, ...]
    threshold: float
    alpha: float
    n_traces: tuple[int, int]
    means: np.ndarray = field(repr=False)
    subject: Subject = field(repr=False)

    @property
    def n_samples(self) -> int:
        return self.t.shape[1]

    @cached_property
    def orders(self) -> tuple[OrderResult, ...]:
        """The outcome of each order, in the order of the rows of `t`."""
        positions, outcomes = self.subject.axis.positions(), []
        for order, row in zip(self.tested, np.abs(self.t), strict=True):
            peak, sample = float(row.max()), positions[int(row.argmax())]
            leak = not peak <= self.threshold  # Not even a NaN can pass for no leakage.
            outcomes.append(OrderResult(order, self.threshold, peak, sample, leak))
        return tuple(outcomes)

    @property
    def leak_order(self) -> int | None:
        """The lowest order that leaks."""
        return next((outcome.order for outcome in self.orders if outcome.leak), None)

    @property
    def verdict(self) -> Literal["leak", "not_detected", "inconclusive"]:
        if self.leak_order:
            return "leak"
        return "inconclusive" if min(self.n_traces) < LEAST_TRACES else "not_detected"

    @property
    def warnings(self) -> tuple[Notice, ...]:
        fewest = min(self.n_traces)
        message = (
            f"One group has only {fewest} traces. Finding nothing is inconclusive under "
            f"{LEAST_TRACES}, and higher orders need many thousands."
        )
        own = (Notice("few_traces", message),) if fewest < LEAST_TRACES else ()
        return (*self.subject.warnings, *own)

    def headline(self) -> str:
        """The verdict in a few words."""
        if self.leak_order:
            return f"Leakage found at order {self.leak_order}"
        if self.verdict == "inconclusive":
            return "Inconclusive: too few traces"
        return f"No leakage detected at {_listed(self.tested)}"

    def sentences(self) -> list[str]:
        """The verdict at each order, leaks first."""
        axis, total = self.subject.axis, sum(self.n_traces)
        lines = [
            f"Order {outcome.order} leaks: |t| = {outcome.max_abs_t:.2f} at "
            f"{axis.describe(axis.positions().index(outcome.sample))}, "
            f"threshold {outcome.threshold:.2f}."
            for outcome in self.orders
            if outcome.leak
        ]
        quiet = tuple(outcome.order for outcome in self.orders if not outcome.leak)
        if quiet and min(self.n_traces) < LEAST_TRACES:
            lines.append(
                f"Inconclusive at {_listed(quiet)}: groups of {self.n_traces[0]:,} and "
                f"{self.n_traces[1]:,} traces are too few. Take at least {LEAST_TRACES} of each."
            )
        elif quiet:
            lines.append(
                f"No leakage detected at {_listed(quiet)} in {total:,} traces. "
                "That is not proof of security."
            )
        return lines

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge ttest --json` prints."""
        return {
            "n_traces": list(self.n_traces),
            "n_samples": self.n_samples,
            "alpha": self.alpha,
            "verdict": self.verdict,
            "leak_order": self.leak_order,
            "orders": [
                asdict(outcome) | {"max_abs_t": json_number(outcome.max_abs_t)}
                for outcome in self.orders
            ],
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the datasets `t`, `orders`, `samples` and `means`."""
        samples = self.subject.axis.positions()
        arrays = {"t": self.t, "orders": self.tested, "samples": samples, "means": self.means}
        facts = {
            name: getattr(self, name) for name in ("threshold", "alpha", "n_traces", "verdict")
        }
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of t at each order, with the threshold."""
        from .plots import plot_t  # matplotlib takes a while to import.

        return plot_t(self)


def _listed(orders: Sequence[int]) -> str:
    if len(orders) == 1:
        return f"order {orders[0]}"
    if len(orders) > 2 and orders[-1] - orders[0] == len(orders) - 1:
        return f"orders {orders[0]} to {orders[-1]}"
    return f"orders {', '.join(map(str, orders[:-1]))} and {orders[-1]}"
