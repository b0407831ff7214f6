"""What the chi-squared test showed, and no more."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....errors import notices
from ....errors.notices import follow_up, qualified
from ....errors.wording import counted
from ...results import save_arrays
from ..verdicts import SingleTest

if TYPE_CHECKING:
    from ...figures import Plot


class Histograms(NamedTuple):
    """Both groups' `counts` at one sample, between `edges` in the samples' own unit."""

    counts: np.ndarray
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Chi2Result(SingleTest):
    """Each sample's `log10_p`, Pearson's `statistic` and its `degrees` of freedom.

    `threshold` is on -log10 p. `histograms` are those at `sample`.
    """

    log10_p: np.ndarray = field(repr=False)
    statistic: np.ndarray = field(repr=False)
    degrees: np.ndarray = field(repr=False)
    threshold: float
    alpha: float
    histograms: Histograms = field(repr=False)

    @property
    def n_samples(self) -> int:
        return len(self.log10_p)

    @property
    def _peak(self) -> int:
        return int(self.log10_p.argmin())

    @property
    def sample(self) -> int:
        """The sample with the smallest p, counted from the start of the input as given."""
        return self.subject.axis.positions()[self._peak]

    @property
    def n_crossing(self) -> int:
        """How many samples cross the threshold. Not even a NaN can pass for no leakage."""
        return int(np.count_nonzero(~(-self.log10_p <= self.threshold)))

    def _crosses(self, factors: np.ndarray | float) -> bool:
        return not (-self.log10_p <= self.threshold * factors**2).all()  # log p grows as t².

    @cached_property
    def reason(self) -> str | None:
        is_coarse = notices.coarse_bins.among(self.subject.warnings) and not self.n_crossing
        return super().reason or (notices.coarse_bins.code if is_coarse else None)

    @property
    def _doubt(self) -> str:
        return notices.why_inconclusive(self.reason)

    @property
    def _covered(self) -> tuple[str, ...]:
        # They only count in a histogram, unless they make its bins coarse.
        return (notices.outliers.code,)

    def headline(self) -> str:
        """The verdict in a few words."""
        return {
            "leak": "Leakage found by the chi-squared test",
            "inconclusive": f"Inconclusive: {self._doubt}",
            "not_detected": qualified("No leakage detected by the chi-squared test", self.caveats),
        }[self.verdict]

    def _answer(self) -> list[str]:
        peak = (
            f"-log10 p = {abs(self.log10_p[self._peak]):,.2f} at "
            f"{self.subject.axis.describe(self._peak)}, threshold {self.threshold:.2f}."
        )
        if self.leak:
            return [
                f"The distributions differ at {self.n_crossing:,} of "
                f"{counted(self.n_samples, 'sample')}: {peak}",
                "This test does not tell the order of a leak; `leakgauge ttest` does.",
            ]
        if self.verdict == "inconclusive":
            n0, n1 = self.n_traces
            return [f"Inconclusive on groups of {n0:,} and {n1:,}: {self._doubt}. At most, {peak}"]
        text = qualified(f"No leakage detected in {sum(self.n_traces):,} traces", self.caveats)
        return [f"{text}: at most, {peak} That is not proof of security.", *follow_up(self.caveats)]

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge chi2 --json` prints."""
        return {
            "n_traces": list(self.n_traces),
            "n_samples": self.n_samples,
            "alpha": self.alpha,
            "threshold": self.threshold,
            "verdict": self.verdict,
            "leak": self.leak,
            "sample": self.sample,
            "log10_p": float(self.log10_p[self._peak]),
            "statistic": float(self.statistic[self._peak]),
            "degrees": int(self.degrees[self._peak]),
            "n_crossing": self.n_crossing,
            "excluded": [[span.start, span.stop] for span in self.excluded],
            "caveats": list(self.caveats),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the datasets `log10_p`, `statistic`, `degrees` and `samples`."""
        arrays = {name: getattr(self, name) for name in ("log10_p", "statistic", "degrees")}
        arrays["samples"] = self.subject.axis.positions()
        names = "threshold", "alpha", "n_traces", "verdict"
        facts = {name: getattr(self, name) for name in names} | {"caveats": ",".join(self.caveats)}
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of -log10 p, and of both histograms at its peak."""
        from .plots import plot_chi2  # matplotlib takes a while to import.

        return plot_chi2(self)
