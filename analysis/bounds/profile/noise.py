"""How much of the noise is sure to hide a leak: its steady, Gaussian part."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from ....traces import TraceSet
from ....traces.views.selection import TraceView
from ...accumulators.fenced_sums import Fences
from ...detection.ttest.pilot import INNER_IQRS, fences_of
from ...results import TraceSummary
from ...runner import run
from ...statistic import Curves
from ...thresholds import DEFAULT_ALPHA
from .discriminant import CONFIDENCE, NOISE_FREE, LinearLeak
from .regressors import BitSums, Regressors, pilot_of, uniform_at

# In deviations. The bins narrow towards 0, where the bulk lies if outliers swell the deviation.
CENTRES = 0.01 * np.sinh(np.linspace(-10, 10, 2_001))
EDGES = (CENTRES[1:] + CENTRES[:-1]) / 2
# A few outliers can lie close together without being a kind of noise.
LEAST_WEIGHT = 0.05
ITERATIONS = 300
# In squared steps of a converter: the Gaussian noise that smooths them to a ripple of 0.3%.
DITHER = 1 / 3
# A drift shows in the means of this many runs of traces.
RUNS = 128
# Outliers matter once they add this much to a sample's variance. Gaussian noise has 0.001.
LEAST_EXCESS = 0.05
DEVIATIONS_TO_FENCE = INNER_IQRS * 1.349


class CreditedNoise(BitSums[float]):
    """Finds the fraction of the noise on `bit` that is steady and Gaussian.

    It watches the bit's discriminant. A sum of many samples looks Gaussian whatever they are, so it
    also watches the best sample, less the noise that the others cancel. Rounding and clipping tell
    an attacker nothing, so they are undone first, as `converter_of` describes them.
    """

    stored_name = "CreditedNoise"
    task = "Measuring the noise"

    def __init__(
        self,
        regressors: Regressors,
        traces: TraceSet,
        fit: LinearLeak,
        bit: int,
        converter: np.ndarray,
    ) -> None:
        # Each run has its count, its sum and its squares.
        super().__init__(regressors, histograms=(2, len(CENTRES)), runs=(2, 3, RUNS))
        self._fit, self._span = fit, traces.input_range()
        self._spacing, self._rails = converter[0] / fit.scales, converter[1:]
        alone = fit.whitening @ fit.whitening[fit.best_column(bit)]
        watched = np.array([fit.discriminants[bit], alone])
        deviations = np.sqrt(np.sum(watched @ fit.noise * watched, axis=1))
        self._watched = watched.T / np.where(deviations > 0, deviations, 1)
        self._dither = DITHER * self._spacing**2 @ self._watched**2

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        residues = self._fit.residues(bits, samples)
        for side, rails in zip((-1, 1), self._rails, strict=True):
            # A clipped value is drawn again, from the Gaussian tail beyond its rail.
            row, column = np.nonzero(samples == rails)
            deviations = np.sqrt(self._fit.noise.diagonal()[column])
            edges = (side * residues[row, column] - self._spacing[column] / 2) / deviations
            tails = special.log_ndtr(-edges) + np.log(uniform_at(indices[row], column))
            residues[row, column] = -side * deviations * special.ndtri_exp(tails)
        normal = special.ndtri(uniform_at(indices, samples.shape[1]))
        runs = (indices - self._span.start) * RUNS // len(self._span)
        histograms, by_run = self._parts["histograms"], self._parts["runs"]
        for at, values in enumerate((residues @ self._watched).T):
            bins = np.searchsorted(EDGES, values + normal * math.sqrt(self._dither[at]))
            histograms[at] += np.bincount(bins, minlength=len(CENTRES))
            by_run[at] += [np.bincount(runs, values**power, RUNS) for power in range(3)]

    def conclude(self, curves: Curves, subject: TraceSummary) -> float:
        each = zip(curves["histograms"], self._dither, curves["runs"], strict=True)
        # A drift can also show as a shape. It then counts twice, which errs on the safe side.
        credited = min(gaussian_fraction(*shape) * steady_fraction(*runs) for *shape, runs in each)
        return max(credited, NOISE_FREE)


def steady_fraction(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> float:
    """Return the fraction of the variance that lies within runs of traces, if they drift.

    An attacker can take out a slow drift.
    """
    runs, total = np.count_nonzero(counts), counts.sum()
    between = np.sum(sums**2 / np.maximum(counts, 1))
    if runs < 2 or total <= runs or not squares.sum():
        return 1.0
    within = max(0.0, 1 - between / squares.sum())
    drifts = special.betainc((total - runs) / 2, (runs - 1) / 2, within) < DEFAULT_ALPHA
    return float(within) if drifts else 1.0


def gaussian_fraction(histogram: np.ndarray, dither: float) -> float:
    """Return a lower limit on the fraction of the variance that is Gaussian.

    That is 1 unless a mixture of Gaussians fits better than one does, by the likelihood ratio.
    Such noise is its narrowest Gaussian plus something else, and an attacker who is told that
    something is no worse off. The `dither` was added to the histogram, and is not credited.
    """
    values, counts = CENTRES[histogram > 0], histogram[histogram > 0]
    if len(values) < 2:
        return 1.0
    quartiles = values[np.searchsorted(counts.cumsum(), np.array([0.25, 0.5, 0.75]) * counts.sum())]
    bulk = max((quartiles[2] - quartiles[0]) / 1.35, 1e-3) ** 2
    best, narrowest = _mixture(values, counts, np.zeros(1), np.ones(1))[0], math.inf
    # A fit starts from Gaussians of different widths, and from Gaussians side by side.
    for widths, places in (([0.5, 4], [0, 2]), ([0.3, 1.5, 10], [0, 1, 2])):
        starts = [
            (np.full(len(widths), quartiles[1]), bulk * np.array(widths)),
            (quartiles[places], np.full(len(places), bulk / 2)),
        ]
        fits = (_mixture(values, counts, *start) for start in starts)
        likelihood, sizes, variances = max(fits, key=lambda fit: fit[0])
        if 2 * (likelihood - best) > special.chdtri(3, DEFAULT_ALPHA):
            limits = variances * sizes / special.chdtri(np.maximum(sizes, 1), 1 - CONFIDENCE)
            best, narrowest = likelihood, float(limits[sizes >= LEAST_WEIGHT * counts.sum()].min())
    return min(1.0, max(narrowest - dither, 0.0))


def _mixture(
    values: np.ndarray, counts: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit by expectation-maximisation. Return the log-likelihood, the counts and the variances."""
    sizes, likelihood = np.full(len(means), counts.sum() / len(means)), -math.inf
    # No Gaussian can be seen to be narrower than its bins.
    blur = (1e-4 * values**2 + 1e-8) / 12
    for _ in range(ITERATIONS):
        logs = (values - means[:, np.newaxis]) ** 2 / (-2 * variances[:, np.newaxis])
        logs += np.log(sizes / counts.sum() / np.sqrt(variances))[:, np.newaxis]
        highest = logs.max(axis=0)
        densities = np.exp(np.maximum(logs - highest, -200))
        totals = densities.sum(axis=0)
        before, likelihood = likelihood, float(counts @ (highest + np.log(totals)))
        if likelihood - before < 1e-3:
            break
        members = densities * (counts / totals)
        sizes = members.sum(axis=1)
        means = members @ values / sizes
        variances = np.sum(members * ((values - means[:, np.newaxis]) ** 2 + blur), axis=1) / sizes
    return likelihood, sizes, variances


class OutlierSums(BitSums[tuple[np.ndarray, bool]]):
    """Finds the fraction of each sample's values inside the fences, and whether the rest matter."""

    stored_name = "OutlierSums"
    task = "Finding outliers"

    def __init__(self, regressors: Regressors, fences: Fences) -> None:
        shape = 2, len(fences.centres)
        super().__init__(regressors, counts=shape, squares=shape)
        self._fences = fences

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        squares = ((samples - self._fences.centres) / self._fences.inner) ** 2
        for zone, members in enumerate((squares <= 1, squares > 1)):
            self._parts["counts"][zone] += members.sum(axis=0)
            self._parts["squares"][zone] += squares.sum(axis=0, where=members)

    def conclude(self, curves: Curves, subject: TraceSummary) -> tuple[np.ndarray, bool]:
        counts, (inside, outside) = curves["counts"], curves["squares"]
        return counts[0] / counts.sum(axis=0), bool(np.any(outside > LEAST_EXCESS * inside))


class WithoutOutliers(TraceView):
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
