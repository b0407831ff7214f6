"""What the test over pairs of samples showed, and no more."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....errors.notices import follow_up, qualified, why_inconclusive
from ....errors.wording import counted
from ...results import json_number, save_arrays
from ..columns import Columns
from ..verdicts import SingleTest

if TYPE_CHECKING:
    from ...figures import Plot

PAIRS_LISTED = 20
PAIRS_PRINTED = 5


class Pair(NamedTuple):
    """Two samples, i < j, counted from the start of the input as given."""

    i: int
    j: int
    t: float


@dataclass(frozen=True, eq=False)
class BivariateResult(SingleTest):
    """`t` is samples x samples and symmetric. Its diagonal is not tested, and holds 0."""

    t: np.ndarray = field(repr=False)
    threshold: float
    alpha: float

    @property
    def n_samples(self) -> int:
        return len(self.t)

    @property
    def n_pairs(self) -> int:
        return math.comb(int(Columns(self.subject.axis, asked=self.excluded).kept.sum()), 2)

    @cached_property
    def _peak(self) -> tuple[int, int]:
        # In a symmetric matrix the first maximum has i < j, unless all is 0.
        i, j = divmod(int(np.abs(self.t).argmax()), self.n_samples)
        return i, max(j, 1)

    @property
    def max_abs_t(self) -> float:
        return abs(float(self.t[self._peak]))

    @property
    def samples(self) -> tuple[int, int]:
        """The pair with the largest |t|, counted from the start of the input as given."""
        positions = self.subject.axis.positions()
        return positions[self._peak[0]], positions[self._peak[1]]

    def _crosses(self, factors: np.ndarray | float) -> bool:
        if isinstance(factors, np.ndarray):
            return not (np.abs(self.t) <= self.threshold * np.maximum.outer(factors, factors)).all()
        return not self.max_abs_t <= self.threshold * factors  # Not even a NaN can pass.

    @cached_property
    def n_crossing(self) -> int:
        """How many pairs cross the threshold."""
        return int(np.count_nonzero(np.abs(self.t) > self.threshold)) // 2

    def pairs(self, limit: int | None = PAIRS_LISTED) -> list[Pair]:
        """Return up to `limit` of the pairs that cross the threshold, strongest first."""
        rows, columns = np.nonzero(np.triu(np.abs(self.t) > self.threshold))
        t, at = self.t[rows, columns], self.subject.axis.positions()
        strongest = np.argsort(-np.abs(t), kind="stable")[:limit]
        return [Pair(at[rows[each]], at[columns[each]], float(t[each])) for each in strongest]

    def headline(self) -> str:
        """The verdict in a few words."""
        return {
            "leak": "Leakage found in a pair of samples",
            "inconclusive": f"Inconclusive: {why_inconclusive(self.reason)}",
            "not_detected": qualified("No leakage detected in any pair of samples", self.caveats),
        }[self.verdict]

    def _answer(self) -> list[str]:
        """The verdict, and the strongest pairs."""
        tested = f"{counted(self.n_pairs, 'pair')} of samples"
        if self.verdict == "inconclusive":
            sizes = "groups of {:,} and {:,}".format(*self.n_traces)
            return [f"Inconclusive on {tested}, in {sizes}: {why_inconclusive(self.reason)}."]
        if not self.leak:
            text = f"No leakage detected in {tested} in {sum(self.n_traces):,} traces"
            return [
                f"{qualified(text, self.caveats)}: max |t| = {self.max_abs_t:.2f}, threshold "
                f"{self.threshold:.2f}. That is not proof of security.",
                *follow_up(self.caveats),
            ]
        axis = self.subject.axis
        lines = [f"Leakage in {self.n_crossing:,} of {tested}, threshold {self.threshold:.2f}."]
        for *samples, t in self.pairs(PAIRS_PRINTED):
            places = (axis.describe(axis.positions().index(int(each))) for each in samples)
            lines.append(f"|t| = {abs(t):.2f} at {' with '.join(places)}.")
        return lines

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge bivariate --json` prints."""
        return {
            "n_traces": list(self.n_traces),
            "n_samples": self.n_samples,
            "n_pairs": self.n_pairs,
            "alpha": self.alpha,
            "threshold": json_number(self.threshold),
            "verdict": self.verdict,
            "leak": self.leak,
            "max_abs_t": json_number(self.max_abs_t),
            "samples": list(self.samples),
            "n_crossing": self.n_crossing,
            "pairs": [{"samples": [i, j], "t": json_number(t)} for i, j, t in self.pairs()],
            "excluded": [[span.start, span.stop] for span in self.excluded],
            "caveats": list(self.caveats),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the datasets `t` and `samples`."""
        arrays = {"t": self.t, "samples": self.subject.axis.positions()}
        names = "threshold", "alpha", "n_traces", "verdict"
        facts = {name: getattr(self, name) for name in names} | {"caveats": ",".join(self.caveats)}
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib heat map of |t|, with the strongest pair ringed."""
        from .plots import plot_pairs  # matplotlib takes a while to import.

        return plot_pairs(self)
