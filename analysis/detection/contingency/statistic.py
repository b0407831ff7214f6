"""The chi-squared test at each sample, in one pass."""

import math

import numpy as np

from ....errors import notices
from ....traces import TraceSet
from ...declaration import analysis
from ...results import Subject, frozen, require_signal
from ...statistic import Curves
from ...thresholds import sidak_level
from ..checked_run import run_threshold_test
from ..columns import Columns
from ..two_groups import N_BINS, HistogramTest, ThresholdSettings
from .result import Chi2Result, Histograms
from .tables import compare

SAMPLES_AT_A_TIME = 2_048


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

    def measure(self) -> Curves:
        histograms = self._seen()
        counts, (low, high) = histograms.counts, histograms.extremes
        binned = (high >= low + N_BINS) | (not histograms.whole)
        windows = (
            slice(at, at + SAMPLES_AT_A_TIME) for at in range(0, len(low), SAMPLES_AT_A_TIME)
        )
        parts = [compare(counts[:, window], binned[window]) for window in windows]
        curves = {
            name: np.concatenate([part[name] for part in parts]) * self._kept for name in parts[0]
        }
        peak = int(np.where(self._kept, curves["log10_p"], 1).argmin())
        # Of the histograms, only those at the peak are kept: one pair for each window.
        return curves | {
            "varies": (low < high) & self._kept,
            "peak": curves["log10_p"][[peak]],
            "counts": counts[:, peak, :, np.newaxis].copy(),
            "edges": histograms.edges(peak)[:, np.newaxis],
        }

    def conclude(self, curves: Curves, subject: Subject) -> Chi2Result:
        require_signal(curves["varies"], subject)
        window = int(curves["peak"].argmin())
        peak = Histograms(*(frozen(curves[name][..., window]) for name in ("counts", "edges")))
        if len(squeezed := np.flatnonzero(curves["squeezed"])):
            place = subject.axis.describe(int(squeezed[0]))
            subject = subject.warned([notices.coarse_bins(place, len(squeezed) - 1)])
        columns, (n0, n1) = (
            Columns(subject.axis, asked=self._excluded),
            peak.counts.sum(axis=1).tolist(),
        )
        threshold = -math.log10(sidak_level(self._alpha, int(columns.kept.sum())))
        log10_p, pearson, degrees = (
            frozen(curves[name]) for name in ("log10_p", "statistic", "degrees")
        )
        return Chi2Result(
            log10_p,
            pearson,
            degrees,
            peak,
            threshold=threshold,
            alpha=self._alpha,
            subject=subject.warned(columns.warnings),
            n_traces=(n0, n1),
            excluded=columns.excluded,
        )
