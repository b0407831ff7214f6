"""The chi-squared test at each sample, in one pass."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...errors import notices
from ...errors.wording import counted
from ...traces import TraceSet
from ...traces.spans import spans_of
from .. import figures
from ..accumulators.histograms import ClassHistograms
from ..declaration import analysis
from ..figures import BLUE, COLOURS, VERMILION, Plot
from ..results import frozen
from ..statistic import Curves
from .threshold_test import (
    SAMPLES_AT_A_TIME,
    HistogramTest,
    ThresholdResult,
    ThresholdSettings,
    bulk_of,
    is_binned,
    run_threshold_test,
)

LEAST_EXPECTED = 5
# Finer cells than these, over the middle 98% of binned values, only cost power.
BULK_CELLS = 16
SERIES_TERMS = 30
MOST_BARS = 64


def compare_tables(counts: np.ndarray, binned: np.ndarray) -> dict[str, np.ndarray]:
    """Test each sample's table. `counts` is 2 x samples x bins; `binned` bins hold many values.

    Cells are formed from both groups' counts together, so forming them cannot favour a difference.
    """
    counts = np.ascontiguousarray(counts.transpose(2, 0, 1))
    sizes, pooled = counts[:, :, 0].sum(axis=0), counts.sum(axis=1)
    total, below = sizes.sum(), pooled.cumsum(axis=0)
    bulk = bulk_of(pooled)
    joined = np.where(binned, -(-(bulk & (pooled > 0)).sum(axis=0) // BULK_CELLS), 1)
    least, shares = LEAST_EXPECTED * total / sizes.min(), sizes[:, np.newaxis] / total

    pearson, deviance = np.zeros((2, len(binned)))
    cell, (n_bins, n_cells) = np.zeros_like(counts[0]), np.zeros((2, len(binned)), np.int64)
    for at in np.flatnonzero(pooled.any(axis=1)):
        cell += counts[at]
        n_bins += pooled[at] > 0
        size, left = cell.sum(axis=0), total - below[at]
        full = (size >= least) & (n_bins >= joined) & (left >= least)
        done = np.flatnonzero(full | (left == 0) & (size > 0))
        seen, expected = cell[:, done], shares * size[done]
        pearson[done] += ((seen - expected) ** 2 / expected).sum(axis=0)
        deviance[done] += 2 * special.kl_div(seen, expected).sum(axis=0)
        n_cells[done] += 1
        cell[:, done] = n_bins[done] = 0

    # With unequal groups, Pearson's statistic has far too long a tail, and the likelihood ratio
    # has not. With equal ones, Pearson's is always the smaller.
    log10_p = log10_tail(np.minimum(pearson, deviance), n_cells - 1)
    return {"statistic": pearson, "degrees": n_cells - 1, "log10_p": log10_p}


def log10_tail(statistic: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return log10 of the chi-squared tail, however small, for up to 255 degrees. None gives 0.

    >>> log10_tail(np.array([4.0, 1e5, 0.0]), np.array([2, 2, 0])).round(3).tolist()
    [-0.869, -21714.724, 0.0]
    """
    a, x = np.maximum(degrees, 1) / 2, np.where(degrees > 0, np.maximum(statistic, 0) / 2, 0)
    tail = special.gammaincc(a, x)
    logs, far = np.log(np.maximum(tail, 1e-300)), tail < 1e-290
    # There x is over five times a, and the asymptotic series of Gamma(a, x) falls quickly.
    a, x = a[far], x[far]
    terms = np.cumprod((a - np.arange(1, SERIES_TERMS)[:, np.newaxis]) / x, axis=0)
    logs[far] = (a - 1) * np.log(x) - x - special.gammaln(a) + np.log1p(terms.sum(axis=0))
    return logs / np.log(10)


class Histograms(NamedTuple):
    """Both groups' `counts` at one sample, between `edges` in the samples' own unit."""

    counts: np.ndarray
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Chi2Result(ThresholdResult):
    """The verdict of `chi2`.

    Its attributes, and the keys of `to_json()`, are `verdict`, `leak`, `caveats`, `warnings`,
    `n_traces`, `n_samples`, `alpha` and `excluded`, and these:

    sample: Where p is smallest, counted from the start of the input.
    log10_p: An array with each sample's log10 p. The JSON has its value at `sample`.
    statistic: Pearson's statistic, likewise, with its `degrees` of freedom.
    threshold: What -log10 p must exceed. `n_crossing` samples do.

    `histograms` has both groups' `counts` at `sample`, and the bins' `edges`. `plot()` draws them,
    and `save(path)` writes the three arrays and their `samples` as HDF5. One far-off value widens
    all bins of its sample; if too few are left, a pass becomes inconclusive, with the warning
    `coarse_bins`.
    """

    title = "The chi-squared test at each sample"
    test_name = "the chi-squared test"

    log10_p: np.ndarray = field(repr=False)
    statistic: np.ndarray = field(repr=False)
    degrees: np.ndarray = field(repr=False)
    histograms: Histograms = field(repr=False)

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

    def crosses(self, factors: np.ndarray | float) -> bool:
        return not (-self.log10_p <= self.threshold * factors**2).all()  # log p grows as t².

    @property
    def _covered(self) -> tuple[str, ...]:
        # They only count in a histogram, unless they make its bins coarse.
        return (notices.outliers.code,)

    def peak_in_words(self) -> str:
        place = self.subject.axis.describe(self._peak)
        return f"-log10 p = {abs(self.log10_p[self._peak]):,.2f} at {place}"

    def beside_a_leak(self) -> list[str]:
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
        plot, (curve, shapes) = figures.new_plot(2, row_inches=2.6, sharex=False)
        axis, scale, heights = self.subject.axis, self.subject.scale, -self.log10_p
        peak = axis.describe(self._peak)
        colour, label = VERMILION if self.leak else BLUE, f"highest: {heights.max():,.2f} at {peak}"
        figures.draw_samples(curve, axis, heights, color=colour, label=label)
        limit = f"threshold {self.threshold:.2f}"
        curve.axhline(self.threshold, label=limit, **figures.DASHED)
        curve.set_ylim(0, 1.15 * max(self.threshold, heights.max()))
        curve.set(xlabel=figures.sample_label(axis, scale), ylabel="-log10 p")

        counts, edges = self.histograms
        first, last = np.flatnonzero(counts.any(axis=0))[[0, -1]]
        starts = np.arange(first, last + 1, 1 + (last - first) // MOST_BARS)
        bars = np.add.reduceat(counts[:, : last + 1], starts, axis=1)
        edges = scale.volts(edges[[*starts, last + 1]])
        for group, (row, name) in enumerate(zip(bars, self.subject.group_names, strict=True)):
            label = f"group {group} ({name}), {row.sum():,} traces".replace("$", r"\$")
            style = {"color": COLOURS[group], "linestyle": "--" if group else "-", "linewidth": 1.2}
            shapes.stairs(100 * row / row.sum(), edges, label=label, **style)
        unit = figures.amplitude_unit(scale)
        shapes.set(xlabel=f"value at {peak} ({unit})", ylabel="% of the group")
        for panel in (curve, shapes):
            figures.legend_above(panel)
        return plot


@analysis(ThresholdSettings)
def chi2(traces: TraceSet, settings: ThresholdSettings) -> Chi2Result:
    """Test whether two groups of traces differ in their distribution at any sample.

    This is the test of Moradi, Richter, Schneider and Standaert. It needs no order, and names
    none. `groups`, `against` and `exclude` are as for `ttest`, and so is the handling of faults.

    >>> rng = np.random.default_rng(1)
    >>> groups, shares = rng.integers(0, 2, 2_000), rng.integers(0, 2, (4, 2_000, 10))
    >>> shares[3, groups == 0, 7] = shares[:3, groups == 0, 7].sum(axis=0) % 2
    >>> result = chi2(shares.sum(axis=0), groups)
    >>> result.leak, result.sample
    (True, 7)
    """
    return run_threshold_test(traces, ChiSquared, settings)


class ChiSquared(HistogramTest[Chi2Result]):
    """Pearson's test of independence, between a trace's group and its value at a sample."""

    stored_name = "ChiSquared"
    task = "Testing histograms"

    def compare(self, histograms: ClassHistograms, kept: np.ndarray) -> Curves:
        counts, binned = histograms.counts, is_binned(histograms)
        windows = spans_of(len(kept), SAMPLES_AT_A_TIME)
        parts = [compare_tables(counts[:, window], binned[window]) for window in windows]
        curves = {name: np.concatenate([part[name] for part in parts]) * kept for name in parts[0]}
        peak = int(np.where(kept, curves["log10_p"], 1).argmin())
        # Of the histograms, only those at the peak are kept: one pair for each window.
        return curves | {
            "peak": curves["log10_p"][[peak]],
            "counts": counts[:, peak, :, np.newaxis].copy(),
            "edges": histograms.edges(peak)[:, np.newaxis],
        }

    def judge(self, curves: Curves, level: float, **common: Any) -> Chi2Result:
        window = int(curves["peak"].argmin())
        peak = Histograms(*(frozen(curves[name][..., window]) for name in ("counts", "edges")))
        log10_p, pearson, degrees = (
            frozen(curves[name]) for name in ("log10_p", "statistic", "degrees")
        )
        return Chi2Result(log10_p, pearson, degrees, peak, threshold=-math.log10(level), **common)
