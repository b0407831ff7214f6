"""Upper confidence limits on an SNR that was fitted, which also take out the bias of fitting.

The distribution is that of Hotelling's T² (Anderson, "An Introduction to Multivariate Statistical
Analysis", chapter 5).
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .discriminant import LinearLeak, SplitLeak

CONFIDENCE = 0.99
# Beyond this statistic, the limit is in proportion to it.
LARGEST_STATISTIC = 1e7
LIMIT_BISECTIONS = 30


class HotellingTest(NamedTuple):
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
    def of(cls, fits: SplitLeak, bits: slice) -> Self:
        fit = fits.whole
        degrees, unit = fit.degrees - fit.rank + 1, fit.inverse.diagonal()[bits] / 4
        ratio = np.divide(fit.snr[bits], unit, out=np.zeros_like(unit), where=unit > 0)
        return cls(ratio * degrees / fit.degrees, fit.rank, degrees, unit, fits.held_out[bits])


class SnrLimits(NamedTuple):
    """Each bit's SNR over all windows, and the chance `p` that noise alone would give as much."""

    upper: np.ndarray
    held_out: np.ndarray
    p: np.ndarray

    @classmethod
    def of(cls, windows: Sequence[HotellingTest]) -> Self:
        """The windows' SNRs add up. Satterthwaite's rule gives the sum's degrees of freedom."""
        rank = sum(each.rank for each in windows)
        own = np.array([[each.degrees] for each in windows], float)
        parts = np.array([each.statistic for each in windows]) * (1 - 2 / own) + 1e-100
        degrees = parts.sum(axis=0) ** 2 / np.sum(parts**2 / own, axis=0)
        statistic = parts.sum(axis=0) / (1 - 2 / degrees)
        unit = np.max([each.unit for each in windows], axis=0)
        upper = noncentrality_limit(statistic, rank, degrees) * unit
        held_out = np.sum([each.held_out for each in windows], axis=0)
        p = special.fdtrc(rank, degrees, statistic / rank)
        return cls(np.maximum(upper, held_out), held_out, p)


def best_column_p(fit: LinearLeak, bits: slice) -> np.ndarray:
    """Return the chance that noise gives each bit as large a step, in any one column."""
    squares = np.max((fit.steps[bits] / fit.scales) ** 2 / fit.noise.diagonal(), axis=1)
    ratios = squares / np.maximum(fit.inverse.diagonal()[bits], 1e-100)
    return len(fit.scales) * special.fdtrc(1, fit.degrees, ratios)


def noncentrality_limit(
    statistic: np.ndarray, rank: np.ndarray | int, degrees: np.ndarray | float = 1e9
) -> np.ndarray:
    """Without `degrees`, the statistic is a non-central χ²."""
    from scipy import stats  # It takes a while to import.

    # Less than noise gives on average is luck, and earns no lower limit.
    seen = np.clip(statistic, rank, LARGEST_STATISTIC)
    low, high = np.zeros_like(seen), 4 * seen + 50
    for _ in range(LIMIT_BISECTIONS):
        middle = (low + high) / 2
        likely = stats.ncf.cdf(seen / rank, rank, degrees, middle) > 1 - CONFIDENCE
        low, high = np.where(likely, middle, low), np.where(likely, high, middle)
    return high * np.maximum(1, statistic / LARGEST_STATISTIC)
