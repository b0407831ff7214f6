"""Upper confidence limits on an SNR that was fitted, which also take out the bias of fitting.

The distributions are those of Hotelling's T² and of Bartlett's test of two covariance matrices
(Anderson, "An Introduction to Multivariate Statistical Analysis", chapters 5 and 10).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .discriminant import NOISE_FREE, Fit, Fits

CONFIDENCE = 0.99
# Beyond this statistic, the limit is in proportion to it.
LARGEST_STATISTIC = 1e7
HALVINGS = 30


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one window of samples shows of each bit.

    `statistic` is `rank` times a non-central F with `rank` and `degrees` degrees of freedom. Its
    non-centrality is the true SNR over `unit`.
    """

    statistic: np.ndarray
    rank: int
    degrees: int
    unit: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, fits: Fits) -> Self:
        fit = fits.whole
        degrees, unit = fit.degrees - fit.rank + 1, fit.inflation / 4
        ratio = np.divide(fit.snr, unit, out=np.zeros_like(unit), where=unit > 0)
        return cls(ratio * degrees / fit.degrees, fit.rank, degrees, unit, fits.held_out)

    @classmethod
    def of_column(cls, fit: Fit, column: int) -> Self:
        unit = fit.inflation / 4
        snr = (fit.steps[:, column] / fit.scales[column]) ** 2 / fit.noise[column, column] / 4
        ratio = np.divide(snr, unit, out=np.zeros_like(unit), where=unit > 0)
        return cls(ratio, 1, fit.degrees, unit, np.zeros_like(unit))


@dataclass(frozen=True, eq=False)
class Limits:
    """Each bit's SNR over all windows, and the chance `p` that noise alone would give as much."""

    upper: np.ndarray
    held_out: np.ndarray
    p: np.ndarray

    @classmethod
    def of(cls, windows: Sequence[Evidence]) -> Self:
        """The windows' SNRs add up. Satterthwaite's rule gives the sum's degrees of freedom."""
        rank = sum(each.rank for each in windows)
        own = np.array([[each.degrees] for each in windows], float)
        parts = np.array([each.statistic for each in windows]) * (1 - 2 / own) + 1e-100
        degrees = parts.sum(axis=0) ** 2 / np.sum(parts**2 / own, axis=0)
        statistic = parts.sum(axis=0) / (1 - 2 / degrees)
        upper = _noncentrality_limit(statistic, rank, degrees) * windows[0].unit
        held_out = np.sum([each.held_out for each in windows], axis=0)
        p = special.fdtrc(rank, degrees, statistic / rank)
        return cls(np.maximum(upper, held_out), held_out, p)


class CovarianceLeak(NamedTuple):
    """The SNR that a difference in the noise is worth, and the chance `p` of as much by luck.

    `peak` is an upper limit on the part of it that lies in any one direction.
    """

    estimate: float
    upper: float
    peak: float
    p: float

    @classmethod
    def between(cls, first: Fit, second: Fit) -> Self:
        """That SNR is twice the classes' Bhattacharyya distance, as it is for two means."""
        sizes, rank = np.array([first.degrees, second.degrees]), max(first.rank, second.rank)
        if sizes.min() <= 2 * rank:
            return cls(0.0, math.inf, math.inf, 1.0)
        # Whitening by both classes together leaves out the columns that have no noise.
        units = np.outer(*[second.scales / first.scales] * 2)
        variances, directions = np.linalg.eigh(first.noise + second.noise * units)
        whitening = directions[:, -rank:] / np.sqrt(np.maximum(variances[-rank:], NOISE_FREE))
        shares = np.linalg.eigvalsh(whitening.T @ first.noise @ whitening)
        log_ratios = np.abs(special.logit(np.clip(shares, NOISE_FREE, 1 - NOISE_FREE)))

        def bias(degrees: float) -> float:
            """The mean error in the log-determinant of a Wishart matrix."""
            return np.sum(special.digamma((degrees - np.arange(rank)) / 2) - np.log(degrees / 2))

        count, pairs = 4 / np.sum(1 / sizes), rank * (rank + 1) // 2
        snr = np.log(np.cosh(log_ratios / 2)).sum() - bias(count) + sum(map(bias, sizes)) / 2
        statistic = pairs + count * max(0, snr)
        upper = _noncentrality_limit(np.array([statistic]), pairs, np.array([1e9]))[0] / count
        peak = np.log(
            np.cosh(log_ratios.max() / 2 + special.ndtri(CONFIDENCE) * (2 / count) ** 0.5)
        )
        return cls(*map(float, (max(0, snr), upper, peak, special.chdtrc(pairs, statistic))))


def joined_leak(statistic: np.ndarray, degrees: np.ndarray, n_traces: int) -> tuple[float, float]:
    """Return an upper limit on the share of the noise that the classes of any one byte explain.

    With it comes the chance that noise alone would give as much.
    """
    tested = degrees >= 1
    if not tested.any():
        return 0.0, 1.0
    statistic, degrees = statistic[tested], degrees[tested]
    limits = _noncentrality_limit(statistic, degrees, np.array([1e9]))
    return limits.max() / n_traces, min(1.0, special.chdtrc(degrees, statistic).min() * len(limits))


def _noncentrality_limit(
    statistic: np.ndarray, rank: np.ndarray | int, degrees: np.ndarray
) -> np.ndarray:
    from scipy import stats  # It takes a while to import.

    # Less than noise gives on average is luck, and earns no lower limit.
    seen = np.clip(statistic, rank, LARGEST_STATISTIC)
    low, high = np.zeros_like(seen), 4 * seen + 50
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        likely = stats.ncf.cdf(seen / rank, rank, degrees, middle) > 1 - CONFIDENCE
        low, high = np.where(likely, middle, low), np.where(likely, high, middle)
    return high * np.maximum(1, statistic / LARGEST_STATISTIC)
