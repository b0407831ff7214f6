"""The tests of one class's moments. Each gives the natural logarithm of a p-value for each sample.

`m[j]` is the standardised moment j, from j = 0, with samples along the last axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ..accumulators.class_moments import ClassMoments
from ..accumulators.power_sums import shift
from ..metrics.pearson import next_moment

# For each family: the moments that are tested, and the highest that their variances need.
TESTED = {"gaussian": 4, "pearson": 6}
HIGHEST = {"gaussian": 4, "pearson": 12}
# Below this, the distributions of the tests are too far from their approximations.
LEAST_TRACES = 50
# The power sums may come from float32, so a variance that cancels further than this is rounding.
ROUNDING = 1e-7

Part = tuple[ClassMoments, int]


def two_sided(z: np.ndarray) -> np.ndarray:
    return special.log_ndtr(-np.abs(z)) + math.log(2)


# The skewness and the kurtosis that a Gaussian fixes are tested on both sides.
# On large classes they are z = m_3 / sqrt(6 / n) and z = (m_4 - 3 (n - 1) / (n + 1)) / sqrt(24 /
# n). A verdict over many classes and samples rests on tails near 1e-10, where those are far off.
def skewness_test(skewness: np.ndarray, n: float) -> np.ndarray:
    """D'Agostino's test, as in SciPy, but from the moment alone."""
    plain = skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    kurtosis = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3)
    kurtosis /= (n - 2) * (n + 5) * (n + 7) * (n + 9)
    excess = math.sqrt(2 * (kurtosis - 1)) - 2
    return two_sided(np.arcsinh(plain * math.sqrt(excess / 2)) / math.sqrt(math.log1p(excess) / 2))


def kurtosis_test(kurtosis: np.ndarray, n: float) -> np.ndarray:
    """Anscombe and Glynn's test, as in SciPy, with both far tails mended."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    plain = (kurtosis - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    shape = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    ratio = (1 - 2 / shape) / np.maximum(1 + plain * math.sqrt(2 / (shape - 4)), 1e-9)
    z = (1 - 2 / (9 * shape) - np.cbrt(ratio)) / math.sqrt(2 / (9 * shape))
    # Their lower tail ends too soon. Importance sampling puts the true 1 / z at most a quarter of
    # the way from theirs to the plain one.
    low = (z < plain) & (plain < 0)
    z[low] = 1 / (0.75 / z[low] + 0.25 / plain[low])
    return np.where(z > 1.96, np.maximum(two_sided(z), _one_outlier(kurtosis, n)), two_sided(z))


def _one_outlier(kurtosis: np.ndarray, n: float) -> np.ndarray:
    """Far up, Gaussian noise gives a kurtosis most easily by one stray trace."""
    # With a share t of the sum of squares in that trace, the kurtosis is n t^2 + 3 (1 - t)^2.
    share = (3 + np.sqrt(9 + (n + 3) * np.maximum(kurtosis - 3, 0))) / (n + 3)
    distance = np.sqrt(-(n - 2.5) * np.log1p(-np.minimum(share, 1 - 1 / n)))
    return np.minimum(two_sided(distance) + math.log(2 * n), math.log(0.05))


@dataclass(frozen=True)
class PooledPowerSums:
    """Sets of traces, with each one's `sums[p]` of z ** p, in the standard units of them all."""

    sums: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, sets: Sequence[Sequence[Part]], window: slice) -> Self:
        """Each set is made of classes of accumulators. At least one must have traces."""
        parts = [
            (at, int(moments.counts[k]), moments.pivots[k, window], moments.sums[k, :, window])
            for at, each in enumerate(sets)
            for moments, k in each
            if moments.counts[k]
        ]
        total, (_, _, base, first) = sum(part[1] for part in parts), parts[0]
        offset = sum(count * (pivot - base) + sums[0] for _, count, pivot, sums in parts) / total
        pooled = np.zeros((len(sets), len(first) + 1, len(base)))
        for at, count, pivot, sums in parts:
            moved = sums.copy()
            shift(count, moved, 0, (pivot - base) - offset)
            pooled[at, 0] += count
            pooled[at, 1:] += moved
        variance = np.maximum(pooled[:, 2].sum(axis=0) / total, 0)
        spread = np.sqrt(np.where(variance > 0, variance, 1))
        pooled /= spread ** np.arange(len(first) + 1)[:, np.newaxis]
        return cls(pooled, base + offset, variance)

    @property
    def counts(self) -> np.ndarray:
        return self.sums[:, 0, 0]

    @property
    def m(self) -> np.ndarray:
        """A constant sample has the moments of a Gaussian here, which keep all formulas finite."""
        m = self.sums.sum(axis=0) / self.counts.sum()
        gaussian = [0 if j % 2 else math.prod(range(1, j, 2)) for j in range(len(m))]
        return np.where(self.variance > 0, m, np.array(gaussian)[:, np.newaxis])

    def deviations(self, polynomial: np.ndarray) -> np.ndarray:
        """Return how far a polynomial's mean in each set lies from its mean over all."""
        totals = np.einsum("ps,fps->fs", polynomial, self.sums[:, : len(polynomial)])
        means = totals / np.maximum(self.counts, 1)[:, np.newaxis]
        return means - totals.sum(axis=0) / self.counts.sum()


def class_tests(folds: PooledPowerSums, family: str) -> np.ndarray:
    """Return ln p, moments x samples, with NaN where nothing can be tested."""
    m, n = folds.m, float(folds.counts.sum())
    log_p = [_across_folds(folds, m, order) for order in (1, 2)]
    if family == "gaussian":
        log_p += [skewness_test(m[3], n), kurtosis_test(m[4], n)]
    else:
        log_p += [_across_folds(folds, m, order) for order in (3, 4)]
        log_p += [two_sided(z) for z in _pearson_z(m, n)]
    return np.where(folds.variance > 0, log_p, np.nan)


def influence(m: np.ndarray, order: int) -> np.ndarray:
    """Return the polynomial in z by which one trace moves the mean, the variance or m[order]."""
    polynomial = np.zeros((order + 1, m.shape[1]))
    polynomial[order] = 1
    if order > 2:
        polynomial[1], polynomial[2] = -order * m[order - 1], -order / 2 * m[order]
    return polynomial


def variance_of(polynomial: np.ndarray, m: np.ndarray) -> np.ndarray:
    """Return the variance of a polynomial in z. Of an influence, it is the delta method's."""
    powers = np.arange(len(polynomial))
    products = polynomial * polynomial[:, np.newaxis] * m[powers + powers[:, np.newaxis]]
    variance = products.sum(axis=(0, 1)) - (polynomial * m[powers]).sum(axis=0) ** 2
    return np.maximum(variance, ROUNDING * (1 + np.abs(products).sum(axis=(0, 1))))


def log_chi2_tail(statistic: np.ndarray, degrees: int) -> np.ndarray:
    tail, half = special.chdtrc(degrees, statistic), np.maximum(statistic, degrees) / 2
    # Where the tail underflows, its leading term still tells the strongest sample.
    leading = (degrees / 2 - 1) * np.log(half) - half - special.gammaln(degrees / 2)
    return np.where(tail > 1e-300, np.log(np.maximum(tail, 1e-300)), leading)


def _across_folds(folds: PooledPowerSums, m: np.ndarray, order: int) -> np.ndarray:
    """Test a fitted moment: each fold's against that of the model from the other folds.

    With z_f that difference over its standard deviation, the sum of (1 - n_f / n) z_f ** 2 is
    chi-squared. Taken through the influence, it needs no fold to have a fit of its own.
    """
    degrees = int(np.count_nonzero(folds.counts)) - 1
    if not degrees:
        return np.full(m.shape[1], np.nan)
    polynomial = influence(m, order)
    statistic = folds.counts @ folds.deviations(polynomial) ** 2 / variance_of(polynomial, m)
    return log_chi2_tail(statistic, degrees)


def _pearson_z(m: np.ndarray, n: float) -> list[np.ndarray]:
    """Test moments 5 and 6 against what the first four predict."""
    # A sample often lacks the rare traces that make up moment 12, so the model's serves as a
    # floor. Its kurtosis is capped at about the highest for which that moment exists.
    model = [*m[:4], np.minimum(m[4], 3.5 + 1.5 * m[3] ** 2)]
    for j in range(4, len(m) - 1):
        model.append(np.divide(*next_moment(model, j)))
    return [
        _misfit(m, order)
        / np.sqrt(np.maximum(*(_misfit_variance(each, order) for each in (m, np.array(model)))) / n)
        for order in (5, 6)
    ]


def _misfit(m: np.ndarray, order: int) -> np.ndarray:
    """Without the division, this stays finite where the model has no such moment."""
    above, below = next_moment(list(m), order - 1)
    return below * m[order] - above


def _misfit_variance(m: np.ndarray, order: int) -> np.ndarray:
    polynomial = np.zeros((order + 1, m.shape[1]))
    for j in range(3, order + 1):
        # An imaginary step gives a polynomial's slope without any cancellation.
        stepped = m[: order + 1].astype(complex)
        stepped[j] += 1e-20j
        polynomial[: j + 1] += np.imag(_misfit(stepped, order)) * 1e20 * influence(m, j)
    return variance_of(polynomial, m)
