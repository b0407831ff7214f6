"""The traces without their outlying values, which hide a leak from every plain variance."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ....traces import TraceSet
from ....traces.views.basic import View
from ...detection.ttest.pilot import INNER_IQRS, fences_of
from ...moments.fenced_sums import Fences
from ...results import Subject
from ...runner import run
from ...statistic import Curves
from .pilot import pilot_of, uniform_at
from .regressors import BitSums, Regressors

# Outliers matter once they add this much to a sample's variance. Gaussian noise has 0.001.
LEAST_EXCESS = 0.05
DEVIATIONS_TO_FENCE = INNER_IQRS * 1.349


class OutlierSums(BitSums[tuple[np.ndarray, bool]]):
    """Finds the fraction of each sample's values inside the fences, and whether the rest matter."""

    stored_name = "OutlierSums"

    def __init__(self, regressors: Regressors, fences: Fences) -> None:
        shape = 2, len(fences.centres)
        super().__init__(regressors, counts=shape, squares=shape)
        self._fences = fences

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        squares = ((samples - self._fences.centres) / self._fences.inner) ** 2
        for zone, members in enumerate((squares <= 1, squares > 1)):
            self._sums["counts"][zone] += members.sum(axis=0)
            self._sums["squares"][zone] += squares.sum(axis=0, where=members)

    def conclude(self, curves: Curves, subject: Subject) -> tuple[np.ndarray, bool]:
        counts, (inside, outside) = curves["counts"], curves["squares"]
        return counts[0] / counts.sum(axis=0), bool(np.any(outside > LEAST_EXCESS * inside))


class WithoutOutliers(View):
    """Has Gaussian noise in place of each value outside the fences. `kept` is the other fraction.

    A fixed value there would pass for a part of the traces without noise.
    """

    def __init__(self, source: TraceSet, fences: Fences, kept: np.ndarray) -> None:
        super().__init__(source)
        self.dtype, self.kept, self._fences = np.dtype(float), kept, fences

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        values = super()._samples(rows, window).astype(float)
        centres, inner = self._fences.centres[window], self._fences.inner[window]
        row, column = np.nonzero(np.abs(values - centres) > inner)
        normal = special.ndtri(uniform_at(self._indices(rows)[row], window.start + column))
        values[row, column] = centres[column] + normal * inner[column] / DEVIATIONS_TO_FENCE
        return values


def without_outliers(
    traces: TraceSet, windows: Sequence[TraceSet], regressors: Regressors
) -> WithoutOutliers | None:
    """Return None where that would change little. The `windows` together make up the traces."""
    each = [fences_of(pilot_of(window).samples) for window in windows]
    fences = Fences(*map(np.concatenate, zip(*each, strict=True)))
    ((kept, matter),) = run(traces, [OutlierSums(regressors, fences)], extra=True)
    return WithoutOutliers(traces, fences, kept) if matter else None
