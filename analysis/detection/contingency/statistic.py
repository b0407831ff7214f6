"""The chi-squared test at each sample, in one pass."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ....errors import InputError, notices
from ....traces import Batch, TraceSet
from ....traces.inputs.columns import ColumnSource
from ....traces.inputs.groups import group_labels
from ....traces.inputs.opening import TraceSource
from ...histograms import ClassHistograms
from ...results import Subject, frozen, require_signal
from ...statistic import Curves, State, Statistic, restored, state_of
from ...thresholds import DEFAULT_ALPHA, require_alpha, sidak_level
from ..checked_run import run_single
from ..columns import Columns, Exclusion, parse_exclusions
from ..two_groups import open_grouped, require_groups
from .result import Chi2Result, Histograms
from .tables import compare

# Every code of an 8-bit scope has a bin of its own.
N_BINS = 256
SAMPLES_AT_A_TIME = 2_048


def chi2(
    traces: TraceSource,
    groups: ColumnSource | None = None,
    *,
    against: TraceSource | None = None,
    alpha: float = DEFAULT_ALPHA,
    exclude: Exclusion | Iterable[Exclusion] = (),
) -> Chi2Result:
    """Test whether two groups of traces differ in their distribution at any sample.

    This is the test of Moradi, Richter, Schneider and Standaert. It needs no order, and names
    none. `groups`, `against` and `exclude` are as for `ttest`, and so is the handling of faults.
    `alpha` is the chance of a false alarm, over all samples together.

    >>> rng = np.random.default_rng(1)
    >>> groups, shares = rng.integers(0, 2, 2_000), rng.integers(0, 2, (4, 2_000, 10))
    >>> shares[3, groups == 0, 7] = shares[:3, groups == 0, 7].sum(axis=0) % 2
    >>> result = chi2(shares.sum(axis=0), groups)
    >>> result.leak, result.sample
    (True, 7)
    """
    excluded = parse_exclusions(exclude)
    test = ChiSquared(alpha=alpha, excluded=excluded)
    return run_single(open_grouped(traces, groups, against), test, excluded)


class ChiSquared(Statistic[Chi2Result]):
    """Pearson's test of independence, between a trace's group and its value at a sample."""

    def __init__(self, *, alpha: float = DEFAULT_ALPHA, excluded: tuple[range, ...] = ()) -> None:
        require_alpha(alpha)
        self._alpha, self._excluded = alpha, excluded
        self._histograms: ClassHistograms | None = None
        self._kept: np.ndarray | bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",)

    @property
    def bytes_per_sample(self) -> int:
        return ClassHistograms.bytes_per_sample(2, N_BINS)

    @property
    def settings(self) -> dict[str, Any]:
        return {"bins": N_BINS}

    def check(self, traces: TraceSet) -> None:
        require_groups(traces)
        Columns(traces.axis, asked=self._excluded).require_fit(traces.name)

    def prepare(self, window: TraceSet) -> None:
        self._kept = Columns(window.axis, asked=self._excluded).kept

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._histograms = None
        return fresh

    def add(self, batch: Batch) -> None:
        samples, labels = batch.samples, group_labels(batch.columns["group"])
        self._histograms_for(samples.shape[1], samples.dtype.kind != "f").add(samples, labels)

    def merge(self, other: "ChiSquared") -> None:
        """Add all that another, on the same samples, has seen."""
        if theirs := other._histograms:
            self._histograms_for(theirs.counts.shape[1], theirs.whole).merge(theirs)

    def _histograms_for(self, n_samples: int, whole: bool) -> ClassHistograms:
        if self._histograms is None:
            self._histograms = ClassHistograms.empty(2, n_samples, N_BINS, whole=whole)
        return self._histograms

    def state(self) -> State:
        return state_of("histograms", self._histograms)

    def restore(self, state: State) -> None:
        self._histograms = restored(ClassHistograms, "histograms", state)

    def measure(self) -> Curves:
        if (histograms := self._histograms) is None:
            raise InputError("there is no result before any traces.")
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
            threshold,
            self._alpha,
            peak,
            subject=subject.warned(columns.warnings),
            n_traces=(n0, n1),
            excluded=columns.excluded,
        )
