"""What the chi-squared test showed, and no more."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....errors import notices
from ....errors.wording import counted
from ... import figures
from ...figures import BLUE, COLOURS, GREY, VERMILION, Plot
from ..verdicts import SingleTest

MOST_BARS = 64


class Histograms(NamedTuple):
    """Both groups' `counts` at one sample, between `edges` in the samples' own unit."""

    counts: np.ndarray
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Chi2Result(SingleTest):
    """Each sample's `log10_p`, Pearson's `statistic` and its `degrees` of freedom.

    `threshold` is on -log10 p. `histograms` are those at `sample`.
    """

    title = "The chi-squared test at each sample"
    test_name = "the chi-squared test"

    log10_p: np.ndarray = field(repr=False)
    statistic: np.ndarray = field(repr=False)
    degrees: np.ndarray = field(repr=False)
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
    def _covered(self) -> tuple[str, ...]:
        # They only count in a histogram, unless they make its bins coarse.
        return (notices.outliers.code,)

    def _peak_in_words(self) -> str:
        place = self.subject.axis.describe(self._peak)
        return f"-log10 p = {abs(self.log10_p[self._peak]):,.2f} at {place}"

    def _beside_a_leak(self) -> list[str]:
        return [
            f"The distributions differ at {self.n_crossing:,} of "
            f"{counted(self.n_samples, 'sample')}.",
            "This test does not tell the order of a leak; `leakgauge ttest` does.",
        ]

    def explanation(self) -> str:
        first, second = self.subject.group_names
        return (
            f"The test compares the histogram of group 0 ({first}) with that of group 1 "
            f"({second}), so it sees a leak of any order. Noise takes -log10 p over the threshold, "
            f"at any sample, with probability {self.alpha:g}."
        )

    def limits(self) -> str:
        return (
            "The chi-squared test compares histograms, one sample at a time. It cannot see shares "
            "that leak at different samples, a difference within one cell, or a leak too small "
            f"for {sum(self.n_traces):,} traces. In heavy noise the t-test needs fewer."
        )

    def facts(self) -> dict[str, Any]:
        return super().facts() | {
            "sample": self.sample,
            "log10_p": float(self.log10_p[self._peak]),
            "statistic": float(self.statistic[self._peak]),
            "degrees": int(self.degrees[self._peak]),
            "n_crossing": self.n_crossing,
        }

    def arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("log10_p", "statistic", "degrees")}
        return arrays | {"samples": self.subject.axis.positions()}

    def plot(self) -> Plot:
        """Return a matplotlib figure of -log10 p, and of both histograms at its peak."""
        return plot_chi2(self)


def plot_chi2(result: Chi2Result) -> Plot:
    plot, (curve, shapes) = figures.new_plot(2, row_inches=2.6, sharex=False)
    axis, scale, heights = result.subject.axis, result.subject.scale, -result.log10_p
    peak = axis.describe(int(heights.argmax()))
    colour, label = VERMILION if result.leak else BLUE, f"highest: {heights.max():,.2f} at {peak}"
    figures.draw_samples(curve, axis, heights, color=colour, label=label)
    limit = f"threshold {result.threshold:.2f}"
    curve.axhline(result.threshold, color=GREY, linestyle="--", linewidth=0.9, label=limit)
    curve.set_ylim(0, 1.15 * max(result.threshold, heights.max()))
    curve.set(xlabel=figures.sample_label(axis, scale), ylabel="-log10 p")

    counts, edges = result.histograms
    first, last = np.flatnonzero(counts.any(axis=0))[[0, -1]]
    starts = np.arange(first, last + 1, 1 + (last - first) // MOST_BARS)
    bars = np.add.reduceat(counts[:, : last + 1], starts, axis=1)
    edges = scale.volts(edges[[*starts, last + 1]])
    for group, (row, name) in enumerate(zip(bars, result.subject.group_names, strict=True)):
        label = f"group {group} ({name}), {row.sum():,} traces".replace("$", r"\$")
        style = {"color": COLOURS[group], "linestyle": "--" if group else "-", "linewidth": 1.2}
        shapes.stairs(100 * row / row.sum(), edges, label=label, **style)
    shapes.set(xlabel=f"value at {peak} ({figures.amplitude_unit(scale)})", ylabel="% of the group")
    for panel in (curve, shapes):
        figures.legend_above(panel)
    return plot
