"""Finds the sample at which the classes differ most, in any of their first four moments."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...traces import Batch
from ...traces.spans import spans_of
from ..accumulators.class_moments import ClassMoments
from ..results import TraceSummary, require_signal
from ..statistic import Curves, VariableStatistic
from ..variables import Variable
from .moment_tests import PooledPowerSums, influence, log_chi2_tail, variance_of
from .profiling import set_aside

ORDERS = 4
# The chance that noise alone makes some sample stand out.
ALPHA = 1e-3
VALUES_AT_A_TIME = 1 << 16


@dataclass(frozen=True)
class ChosenSample:
    """`moment` is where the classes differ at `sample`, or None if noise could explain it.

    `unseen` is the moment and sample of a stronger difference, to which the family is blind.
    """

    sample: int
    moment: int | None
    unseen: tuple[int, int] | None
    n_traces: int


class SampleChooser(VariableStatistic[ChosenSample]):
    """Reads only the traces that are set aside. The family can use the moments up to `visible`."""

    stored_name = "SampleChooser"
    task = "Choosing a sample"
    accumulators: ClassVar = {"moments": ClassMoments}

    def __init__(self, variable: Variable, visible: int) -> None:
        super().__init__(variable)
        self._visible = visible

    @property
    def bytes_per_sample(self) -> int:
        return ClassMoments.bytes_per_sample(self._variable.n_classes, 2 * ORDERS)

    def add(self, batch: Batch) -> None:
        rows, classes = set_aside(batch.indices), self._variable.classes(batch.columns)
        shape = self._variable.n_classes, batch.samples.shape[1], 2 * ORDERS
        self._part("moments", ClassMoments.empty, *shape).add(batch.samples[rows], classes[rows])

    def measure(self) -> Curves:
        moments = self._filled("moments")
        present, levels = np.flatnonzero(moments.counts).tolist(), moments.n_levels()
        log_p, step = np.zeros((ORDERS, len(levels))), VALUES_AT_A_TIME // len(moments.counts)
        if len(present) > 1:
            moments.moments(int(moments.counts.argmax()))  # It refuses what overflowed.
            for window in spans_of(len(levels), step):
                classes = PooledPowerSums.of([[(moments, label)] for label in present], window)
                log_p[:, window] = [_differences(classes, order + 1) for order in range(ORDERS)]
        # Two values are described by their mean alone.
        log_p[1:, levels <= 2] = 0
        return {"log_p": log_p, "varies": levels > 1, "counts": moments.counts[:, np.newaxis]}

    def conclude(self, curves: Curves, subject: TraceSummary) -> ChosenSample:
        require_signal(curves["varies"], subject)
        log_p, n_traces = np.where(curves["varies"], curves["log_p"], 1), curves["counts"][:, 0]
        level = np.log(ALPHA / log_p.size)
        best, visible = (
            divmod(int(part.argmin()), log_p.shape[1]) for part in (log_p, log_p[: self._visible])
        )
        order, sample = visible if log_p[visible] < level else best
        blind = log_p[best] < level and best != visible
        return ChosenSample(
            sample=sample,
            moment=order + 1 if log_p[order, sample] < level else None,
            unseen=(best[0] + 1, subject.axis.positions()[best[1]]) if blind else None,
            n_traces=int(n_traces.sum()),
        )


def _differences(classes: PooledPowerSums, order: int) -> np.ndarray:
    """Return ln p of an analysis of the variance of one moment between the classes."""
    m, counts = classes.m, classes.counts
    polynomial = influence(m, order)
    # A class is measured by its own spread where that is larger, or one stray trace would win.
    own = [variance_of(polynomial, sums / sums[0]) for sums in classes.sums]
    variances = np.maximum(own, variance_of(polynomial, m))
    return log_chi2_tail(
        counts @ (classes.deviations(polynomial) ** 2 / variances), len(counts) - 1
    )
