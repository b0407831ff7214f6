"""Leakage models of one sample: Gaussian templates, histograms and mixtures."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

# Each density is integrated over this many standard deviations to either side.
REACH = 9
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
VALUES_AT_A_TIME = 1 << 18
# A class without noise is given this share of the overall spread, to keep its density finite.
LEAST_SPREAD = 1e-7
# Where the classes overlap, a bin this full is rarely empty in one of them.
LEAST_IN_BIN = 20
# Where a mixture's fit starts from: the weight's spread over the noise's, with either sign.
START_RATIOS = np.geomspace(0.05, 200, 48)


class ClassModel(ABC):
    """Class s has probability `priors[s]`, which is above zero, and a density of leaks."""

    priors: np.ndarray

    @abstractmethod
    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        """Return ln Pr[l|s], leaks x classes. It is minus infinity outside a class's support."""

    @abstractmethod
    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Return leaks and weights with which every class's density can be integrated."""

    def bits(self, leaks: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return log2 (Pr[s|l] / Pr[s]) of each trace. On held-out traces, its mean is the PI."""
        # A converter gives few distinct values, however many traces there are.
        distinct, places = np.unique(leaks, return_inverse=True)
        nats = np.empty(len(leaks))
        for some, _, log_ratios in self._posteriors(distinct):
            rows = np.flatnonzero((places >= some.start) & (places < some.stop))
            nats[rows] = log_ratios[places[rows] - some.start, classes[rows]]
        return nats / math.log(2)

    def hypothetical_information(self) -> float:
        """Return HI(S; L) in bits: what a leak tells of its class, if the model is right.

        HI = H[S] + sum over s of Pr[s] times the integral of Pr[l|s] log2 Pr[s|l] (Grégoire et
        al., section 4.3). A wrong model can make it too low as well as too high.
        """
        leaks, weights = self.quadrature()
        nats = 0.0
        for some, log_mixture, log_ratios in self._posteriors(leaks):
            # With r = Pr[l|s] / Pr[l], the terms r ln r - r + 1 have the same sum as r ln r.
            # None is negative, so nothing cancels when the information is tiny.
            u = np.maximum(log_ratios, -1e3)
            terms = (u * np.exp(u) - np.expm1(u)) @ self.priors
            nats += float(weights[some] @ (np.exp(log_mixture) * terms))
        return nats / math.log(2)

    def _posteriors(self, leaks: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield ln Pr[l] and ln (Pr[l|s] / Pr[l]) for a few leaks at a time."""
        step = VALUES_AT_A_TIME // len(self.priors)
        for first in range(0, len(leaks), step):
            some = slice(first, first + step)
            log_density = self.log_density(leaks[some])
            log_mixture = log_mix(log_density, self.priors[:, np.newaxis])
            possible = np.where(np.isfinite(log_mixture), log_mixture, 0)
            yield some, log_mixture[:, 0], log_density - possible


def log_mix(log_density: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return ln (exp(log_density) @ weights), with each row scaled clear of underflow."""
    top = log_density.max(axis=1, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_density - top) @ weights) + top


def log_normal(leaks: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    z = (leaks[:, np.newaxis] - means) / spreads
    return -(z**2) / 2 - np.log(spreads * math.sqrt(2 * math.pi))


def bell_edges(mean: float, spread: float) -> np.ndarray:
    """Return the edges of panels that are at most half a standard deviation wide."""
    # On a grid of powers of two, classes that overlap share their edges.
    step = 2.0 ** math.floor(math.log2(spread / 2))
    low, high = (mean - REACH * spread) // step, (mean + REACH * spread) // step
    return step * np.arange(low, high + 2)


def panels(edges: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights between each two neighbours of all these edges."""
    joined = np.unique(np.concatenate(list(edges)))
    half = np.diff(joined)[:, np.newaxis] / 2
    return (joined[:-1, np.newaxis] + half * (1 + NODES)).ravel(), (half * WEIGHTS).ravel()


@dataclass(frozen=True, eq=False)
class Templates(ClassModel):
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

    @property
    def spreads(self) -> np.ndarray:
        unit = math.sqrt(self.signal + self.noise) or 1.0
        return np.maximum(np.sqrt(self.variances), LEAST_SPREAD * unit)

    def at_snr(self, snr: float) -> Self:
        """Return these templates with noise added, or scaled down, until they have `snr`."""
        wanted = self.signal / snr
        if wanted >= self.noise:
            return replace(self, variances=self.variances + (wanted - self.noise))
        return replace(self, variances=self.variances * (wanted / self.noise))

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        return log_normal(leaks, self.means, self.spreads)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        return panels(map(bell_edges, self.means, self.spreads))

    def hypothetical_information(self) -> float:
        """Return HI(S; L) in bits, which is no upper bound on what leaks.

        >>> round(Templates.of_one_bit(0.004).hypothetical_information(), 9)
        0.002879635
        """
        total = self.signal + self.noise
        if not total:
            return 0.0
        # Centred, the narrowest class keeps its digits under any offset.
        means = (self.means - self.priors @ self.means) / math.sqrt(total)
        standard = replace(self, means=means, variances=self.variances / total)
        return ClassModel.hypothetical_information(standard)


def bulk(counts: np.ndarray) -> slice:
    """Return the bins that are left without the lowest and the highest 1% of the traces."""
    first, last = np.searchsorted(counts.cumsum(), np.array([0.01, 0.99]) * counts.sum())
    return slice(int(first), int(last) + 1)


@dataclass(frozen=True, eq=False)
class Histogram(ClassModel):
    """Class s falls in bin b with probability `shares[s, b]`. The outer bins are open-ended.

    Its density is per bin: the widths would cancel in Bayes' rule.
    """

    priors: np.ndarray
    inner_edges: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, priors: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> Self:
        """Join the narrow bins of `counts`, classes x bins, as far as the traces call for.

        A bin is at least as wide as Scott's rule asks. In the tails it is widened until a class
        of the mean size n expects sqrt(n) traces in it. No empty bin is smoothed.
        """
        pooled, centres = counts.sum(axis=0), (edges[1:] + edges[:-1]) / 2
        body = bulk(pooled)
        spread = math.sqrt(np.cov(centres[body], fweights=pooled[body], ddof=0))
        size, before = pooled.sum() / len(counts), np.append(0, pooled.cumsum())
        width = 3.49 * spread / size ** (1 / 3)
        least = max(LEAST_IN_BIN, math.sqrt(size)) * len(counts)
        starts = [0]
        for at in range(1, len(pooled)):
            full = min(before[at] - before[starts[-1]], before[-1] - before[at]) >= least
            if full and edges[at] - edges[starts[-1]] >= width:
                starts.append(at)
        joined = np.add.reduceat(counts, starts, axis=1)
        # A class that was never seen is given the leak of all classes, which tells nothing.
        joined[~joined.any(axis=1)] = joined.sum(axis=0)
        return cls(priors, edges[starts[1:]], joined / joined.sum(axis=1, keepdims=True))

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.shares.T)[np.searchsorted(self.inner_edges, leaks, "right")]

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        return np.append(-np.inf, self.inner_edges), np.ones(self.shares.shape[1])


def weight_chances(shares: int, ones: int, bits: int) -> np.ndarray:
    """Return the chance of each weight of all shares, for a value with `ones` of its `bits` set.

    >>> weight_chances(3, 1, 1)
    array([0.  , 0.75, 0.  , 0.25])
    """
    chances = np.array([math.comb(shares, k) / 2 ** (shares - 1) for k in range(shares + 1)])
    parity = np.arange(shares + 1) % 2
    return reduce(np.convolve, [chances * (parity == (bit < ones)) for bit in range(bits)])


@dataclass(frozen=True, eq=False)
class Mixture(ClassModel):
    """Class s leaks `offset + gain * k` with probability `chances[s, k]`, plus Gaussian noise.

    That is a masked encoding whose shares leak their weight in one sample: the model of
    Journault and Standaert, "Very high order masking", section 4.3.
    """

    priors: np.ndarray
    chances: np.ndarray
    offset: float
    gain: float
    noise: float

    @classmethod
    def fit(
        cls, priors: np.ndarray, chances: np.ndarray, edges: np.ndarray, counts: np.ndarray
    ) -> Self:
        """Return the likeliest mixture for narrow histograms, classes x bins. No mask is needed."""
        from scipy import optimize  # It takes a while to import.

        (kinds, kind_of), used = _distinct(chances), counts.any(axis=0)
        seen = (np.arange(len(kinds))[:, np.newaxis] == kind_of) @ counts[:, used]
        seen, leaks = seen / seen.sum(), (edges[1:] + edges[:-1])[used] / 2
        least = (edges[1] - edges[0]) / math.sqrt(12)
        mean, spread = _mean_and_spread(leaks, seen.sum(axis=0), least)
        weights = np.arange(chances.shape[1])
        middle, width = _mean_and_spread(weights, seen.sum(axis=1) @ kinds, 0.5)

        def unpack(guess: np.ndarray) -> tuple[float, float, float]:
            gain = guess[1] * spread / width
            noise = math.hypot(guess[2] * spread, least)
            return mean + guess[0] * spread - gain * middle, gain, noise

        def misfit(guess: np.ndarray) -> float:
            offset, gain, noise = unpack(guess)
            bells = log_normal(leaks, offset + gain * weights, np.array(noise))
            return -float(np.sum(seen.T * np.maximum(log_mix(bells, kinds.T), -1e3)))

        # With little noise the likelihood is a comb, so the search starts at its best tooth.
        ratios = np.concatenate([START_RATIOS, -START_RATIOS])
        start = min(
            (np.array([0, ratio, 1]) / math.hypot(ratio, 1) for ratio in ratios), key=misfit
        )
        simplex = start + np.vstack([np.zeros(3), np.eye(3) * start[2] / 10])
        options = {"initial_simplex": simplex, "xatol": 1e-4, "fatol": 1e-9}
        best = optimize.minimize(misfit, start, method="Nelder-Mead", options=options)
        return cls(priors, chances, *unpack(best.x))

    @property
    def levels(self) -> np.ndarray:
        return self.offset + self.gain * np.arange(self.chances.shape[1])

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        return _distinct(self.chances)

    def log_density(self, leaks: np.ndarray) -> np.ndarray:
        bells = log_normal(leaks, self.levels, np.array(self.noise))
        kinds, kind_of = self._kinds
        # One kind at a time, a class far from all its levels does not underflow to impossible.
        mixed = [log_mix(bells[:, each > 0], each[each > 0, np.newaxis]) for each in kinds]
        return np.hstack(mixed)[:, kind_of]

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        return panels(bell_edges(level, self.noise) for level in self.levels)


def _distinct(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Classes of one weight have one density. Return those kinds, and each class's."""
    kinds, kind_of = np.unique(chances, axis=0, return_inverse=True)
    return kinds, kind_of.ravel()


def _mean_and_spread(values: np.ndarray, chances: np.ndarray, least: float) -> tuple[float, float]:
    mean = float(chances @ values)
    return mean, max(least, math.sqrt(chances @ (values - mean) ** 2))
