"""Gaussian templates of one sample, and their hypothetical information."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

# Each density is integrated over this many standard deviations to either side.
REACH = 9
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
POINTS_AT_A_TIME = 4_096
# A class without noise is given this share of the overall spread, to keep its density finite.
LEAST_SPREAD = 1e-7


@dataclass(frozen=True, eq=False)
class Templates:
    """Class s has probability `priors[s]`, and leaks N(`means[s]`, `variances[s]`)."""

    priors: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of_one_bit(cls, snr: float) -> Self:
        """Two equally likely classes with equal noise."""
        return cls(np.full(2, 0.5), np.array([-1.0, 1.0]) * math.sqrt(snr), np.ones(2))

    @property
    def signal(self) -> float:
        return float(self.priors @ (self.means - self.priors @ self.means) ** 2)

    @property
    def noise(self) -> float:
        return float(self.priors @ self.variances)

    def at_snr(self, snr: float) -> Self:
        """Return these templates with noise added, or scaled down, until they have `snr`."""
        wanted = self.signal / snr
        if wanted >= self.noise:
            return replace(self, variances=self.variances + (wanted - self.noise))
        return replace(self, variances=self.variances * (wanted / self.noise))

    def hypothetical_information(self) -> float:
        """Return HI(S; L) in bits: what a leak tells of its class, if the templates are right.

        HI = H[S] + sum over s of Pr[s] times the integral of Pr[l|s] log2 Pr[s|l] (Grégoire et
        al., section 4.3). A wrong model can make it too low as well as too high.

        >>> round(Templates.of_one_bit(0.004).hypothetical_information(), 9)
        0.002879635
        """
        unit = math.sqrt(self.signal + self.noise)
        if not unit:
            return 0.0
        means = (self.means - self.priors @ self.means) / unit
        spreads = np.maximum(np.sqrt(self.variances) / unit, LEAST_SPREAD)
        points, weights = _quadrature(means, spreads)
        nats = 0.0
        for first in range(0, len(points), POINTS_AT_A_TIME):
            some = slice(first, first + POINTS_AT_A_TIME)
            z = (points[some, np.newaxis] - means) / spreads
            log_density = -(z**2) / 2 - np.log(spreads * math.sqrt(2 * math.pi))
            log_mixture = np.asarray(special.logsumexp(log_density, axis=1, b=self.priors))
            # With r = Pr[l|s] / Pr[l], the terms r ln r - r + 1 have the same sum as r ln r.
            # None is negative, so nothing cancels when the information is tiny.
            u = log_density - log_mixture[:, np.newaxis]
            terms = (u * np.exp(u) - np.expm1(u)) @ self.priors
            nats += float(weights[some] @ (np.exp(log_mixture) * terms))
        return nats / math.log(2)


def _quadrature(means: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre panels that are at most half a standard deviation wide under each class."""
    edges = []
    for mean, spread in zip(means, spreads, strict=True):
        # On a grid of powers of two, classes that overlap share their edges.
        step = 2.0 ** math.floor(math.log2(spread / 2))
        low, high = (mean - REACH * spread) // step, (mean + REACH * spread) // step
        edges.append(step * np.arange(low, high + 2))
    edges = np.unique(np.concatenate(edges))
    half = np.diff(edges)[:, np.newaxis] / 2
    return (edges[:-1, np.newaxis] + half * (1 + NODES)).ravel(), (half * WEIGHTS).ravel()
