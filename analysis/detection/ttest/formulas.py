"""The standard and the calibrated t, from two groups' central moments. See docs/methods.md."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...moments import ClassMoments

# The share of a moment that rounding can leave of a difference: rounding alone is no leak.
ROUNDING = 1e-15

Moments = Sequence[np.ndarray] | np.ndarray


class TwoGroups:
    """Each of `central` has a group's central moment p in row p - 1, and a column a sample.

    `apart` is the difference of the means. Above order 1, t is 0 where `shaped` is false.
    """

    def __init__(
        self, central: Moments, counts: Moments, apart: np.ndarray, shaped: np.ndarray
    ) -> None:
        self.central, self._counts, self._apart, self._shaped = central, counts, apart, shaped
        # The two statistics share their first two orders.
        self._standard: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, moments: ClassMoments) -> "TwoGroups":
        # Two values are described by their mean alone, and their higher orders alarm falsely.
        central, shaped = [moments.moments(group) for group in (0, 1)], moments.n_levels() > 2
        return cls(central, moments.counts.tolist(), moments.mean_differences(0, 1), shaped)

    def standard(self, order: int) -> np.ndarray:
        """Return Welch's t at order 1, and Schneider and Moradi's above."""
        if order not in self._standard:
            self._standard[order] = self._compute_standard(order)
        return self._standard[order]

    def _compute_standard(self, order: int) -> np.ndarray:
        if order == 1:
            terms = [cm[1] / (n - 1) for cm, n in zip(self.central, self._counts, strict=True)]
            return _ratio(self._apart, terms[0] + terms[1], True)
        if order == 2:
            (a, aa), (b, bb) = ((cm[1], cm[3]) for cm in self.central)
        else:
            (a, aa), (b, bb) = ((m[order], m[2 * order]) for m in self._standardised)
        n0, n1 = self._counts
        variance = _plain_variance(a, aa) / n0 + _plain_variance(b, bb) / n1
        return _ratio(a - b, variance, self._shaped if order == 2 else self._defined)

    def calibrated(self, order: int) -> np.ndarray:
        """Return the t whose variance allows for the mean and the spread being estimates."""
        if order < 3:
            return self.standard(order)
        return _ratio(self._difference(order), self._pooled_error(order), self._defined)

    def spread(self, order: int) -> np.ndarray:
        """Return the standard deviation that one trace gives a standardised moment, or NaN."""
        if order == 1:
            return np.ones(len(self._apart))
        m = self._pooled
        variance = _plain_variance(m[2], m[4]) if order == 2 else delta_variance(m, order)
        return np.where(self._defined, np.sqrt(variance), np.nan)

    def _difference(self, order: int) -> np.ndarray:
        return self._standardised[0][order] - self._standardised[1][order]

    def _pooled_error(self, order: int) -> np.ndarray:
        return delta_variance(self._pooled, order) * sum(1 / n for n in self._counts)

    @cached_property
    def _defined(self) -> np.ndarray:
        return self._shaped & (self.central[0][1] > 0) & (self.central[1][1] > 0)

    @cached_property
    def _standardised(self) -> list[list[np.ndarray]]:
        return [_standardise(each) for each in self.central]

    @cached_property
    def _pooled(self) -> list[np.ndarray]:
        share = self._counts[0] / sum(self._counts)
        return [b + share * (a - b) for a, b in zip(*self._standardised, strict=True)]


def delta_variance(m: Moments, d: int) -> np.ndarray:
    """Return n times the variance of the standardised moment `m[d]`, for d from 3 on.

    >>> gaussian = np.array([1.0, 0, 1, 0, 3, 0, 15, 0, 105])
    >>> float(delta_variance(gaussian, 3)), float(delta_variance(gaussian, 4))
    (6.0, 24.0)
    """
    below, own = m[d - 1], m[d]
    of_mean = d * below * (d * (below + m[3] * own) - 2 * m[d + 1])
    of_spread = own * (own * (d * d / 4 * (m[4] - 1) + (d - 1)) - d * m[d + 2])
    return np.maximum(m[2 * d] + of_mean + of_spread, ROUNDING * m[2 * d])


def _plain_variance(moment: np.ndarray, of_twice_the_order: np.ndarray) -> np.ndarray:
    return np.maximum(of_twice_the_order - moment * moment, ROUNDING * of_twice_the_order)


def _standardise(central: np.ndarray) -> list[np.ndarray]:
    """Return m_0 to the highest. The first three are constants."""
    scale = 1 / np.sqrt(np.where(central[1] > 0, central[1], 1))
    moments, power = [np.array(value) for value in (1.0, 0.0, 1.0)], scale * scale
    for row in central[2:]:
        power *= scale
        moments.append(row * power)
    return moments


def _ratio(difference: np.ndarray, variance: np.ndarray, defined: np.ndarray | bool) -> np.ndarray:
    """No difference gives 0, and a difference without any noise is infinitely significant."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = difference / np.sqrt(variance)
    t[(difference == 0) | np.logical_not(defined)] = 0
    return t
