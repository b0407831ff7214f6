"""Leaks that are no weighted sum of bits: of joined bits, or in the noise itself."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ....traces import Batch
from ...results import TraceSummary
from ...statistic import Curves
from ...variables.models import BYTES, MODELS
from .discriminant import (
    CONFIDENCE,
    NOISE_FREE,
    Discriminant,
    LinearLeak,
    SplitLeak,
    noncentrality_limit,
)
from .regressors import BitSums, Regressors

# Each byte takes 256 sums a sample, and each pair of them 9.
MOST_BYTES = 16
# The bits of each value, and their sum, which shows a leak that is too weak in each bit alone.
XOR_TERMS = np.c_[np.unpackbits(BYTES[:, np.newaxis], axis=1), MODELS["weight"]].astype(np.float32)
# To take a leak in the variance for real only lowers the bound, so little evidence will do.
SUSPICION = 1e-3
# Noise that swells in many samples at once shows in their sums, or in a principal component.
SUM_WIDTHS, COMPONENTS = (4, 16, 64, 256), 16
# A size is 1 - exp(-z² / 8), which outliers cannot swamp and coarse codes do not shift. For a
# Gaussian z, this is its squared correlation with z², the best statistic: the SNR that it keeps.
EFFICIENCY = 0.9699
# The screen of all bits and pairs of samples takes as many traces as give this many products.
MOST_PRODUCTS = 1 << 37
NEIGHBOURS = 64


class JoinedTest(NamedTuple):
    """What the residues of a linear fit still tell.

    For each byte there is Pillai's `statistic` of its 256 classes, with its `degrees` of freedom.
    `pairs` has the chance that noise alone would follow the XOR of two bytes as closely.
    """

    statistic: np.ndarray
    degrees: np.ndarray
    pairs: dict[tuple[int, int], float]


class JoinedBits(BitSums[JoinedTest]):
    """Sums the whitened residues of `fit`, for the secret bytes from `first` on."""

    stored_name = "JoinedBits"
    task = "Testing for joined bits"

    def __init__(self, regressors: Regressors, fit: LinearLeak, first: int) -> None:
        n_secret, n_samples = regressors.secret.n_parts, len(fit.scales)
        first = max(0, min(first, n_secret - MOST_BYTES))
        self._fit, self._bytes = fit, range(first, min(first + MOST_BYTES, n_secret))
        # A register may hold one byte after another, or after that byte of the text.
        n_text = regressors.text.n_parts if regressors.text else 0
        self._pairs = [*combinations(self._bytes, 2)]
        self._pairs += [(byte, n_secret + byte) for byte in self._bytes if byte < n_text]
        classes = 256 * len(self._bytes), n_samples + regressors.n_bits + 1
        super().__init__(regressors, classes=classes, xors=(9 * len(self._pairs), n_samples + 2))

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        white, ones = self._fit.residues(bits, samples) @ self._fit.whitening, np.ones(len(bits))
        values = np.packbits(bits, axis=1, bitorder="little")
        classes = values[:, self._bytes] + 256 * np.arange(len(self._bytes))
        places = classes.ravel(), np.arange(len(bits)).repeat(len(self._bytes))
        shape = len(self._parts["classes"]), len(bits)
        members = sparse.csr_array((np.ones(classes.size), places), shape)
        self._parts["classes"] += members @ np.c_[white, bits - self._fit.bit_means, ones]

        first, second = np.array(self._pairs, int).reshape(-1, 2).T
        flips = values.take(first, axis=1) ^ values.take(second, axis=1)
        xors = XOR_TERMS.take(flips, axis=0).reshape(len(bits), -1)
        self._parts["xors"] += np.c_[
            xors.T @ np.c_[white, ones].astype(np.float32), np.einsum("ij,ij->j", xors, xors)
        ]

    def conclude(self, curves: Curves, subject: TraceSummary) -> JoinedTest:
        fit, n_samples = self._fit, len(self._fit.scales)
        classes = curves["classes"].reshape(len(self._bytes), 256, -1)
        white, bits, counts = classes[..., :n_samples], classes[..., n_samples:-1], classes[..., -1]
        statistic = np.sum(np.sum(white**2, axis=2) / np.maximum(counts, 1), axis=1)
        # The fit has taken some of the classes' freedom: a whole degree for each bit they fix.
        taken = np.sum(np.sum(bits @ fit.inverse * bits, axis=2) / np.maximum(counts, 1), axis=1)
        degrees = (np.count_nonzero(counts, axis=1) - 1 - taken) * fit.rank

        xors = curves["xors"]
        variances = (xors[:, -1] - xors[:, -2] ** 2 / counts[0].sum()) / counts[0].sum()
        explained = np.sum(xors[:, :-2] ** 2, axis=1) / np.where(variances > 0, variances, np.inf)
        left = np.clip(1 - explained / fit.degrees**2, 0, 1)
        p = special.betainc((fit.degrees - fit.rank) / 2, fit.rank / 2, left) * len(xors)
        pairs = zip(self._pairs, p.reshape(-1, 9).min(axis=1).tolist(), strict=True)
        return JoinedTest(statistic, degrees, dict(pairs))


def explained_by_a_byte(windows: list[JoinedTest], n_traces: int) -> tuple[float, float]:
    """Return an upper limit on the fraction of the noise that any one byte's classes explain.

    With it comes the chance that noise alone would give as much.
    """
    statistic, degrees = np.sum([(each.statistic, each.degrees) for each in windows], axis=0)
    tested = degrees >= 0.5
    if not tested.any():
        return 0.0, 1.0
    statistic, degrees = statistic[tested], degrees[tested]
    p = special.chdtrc(degrees, statistic).min() * len(degrees)
    return float(noncentrality_limit(statistic, degrees).max()) / n_traces, float(p)


# Leaks in the noise itself: in its size, or in how two samples vary together.
#
# Two classes' covariances are compared by Bartlett's test (Anderson, "An Introduction to
# Multivariate Statistical Analysis", chapter 10). That misses nothing, but takes a pass for each
# bit, and heavy tails alone can set it off. So sturdier tests first say for which bits to run it,
# and believe it.


def n_sizes(n_samples: int) -> int:
    sums = sum(-(-n_samples // width) for width in SUM_WIDTHS if width <= n_samples)
    return n_samples + min(n_samples, COMPONENTS) + sums


class NoiseSizes(Discriminant):
    """Fits the sizes of the whitened residues of `fit` to the bits."""

    stored_name = "NoiseSizes"

    def __init__(self, regressors: Regressors, fit: LinearLeak) -> None:
        super().__init__(regressors)
        self._fit, self._weights = fit, np.hstack([fit.whitening, fit.components(COMPONENTS)])

    def n_columns(self, n_samples: int) -> int:
        return n_sizes(n_samples)

    def _values(self, bits: np.ndarray, samples: np.ndarray) -> np.ndarray:
        white, n_samples = self._fit.residues(bits, samples) @ self._weights, samples.shape[1]
        sums = [
            np.add.reduceat(white[:, :n_samples], range(0, n_samples, width), axis=1)
            / math.sqrt(width)
            for width in SUM_WIDTHS
            if width <= n_samples
        ]
        # In float32, the rounding that is left of a sample without noise adds up to nothing.
        return 1 - np.exp(np.hstack([white, *sums], dtype=np.float32) ** 2 / -8)


def screened_bit(regressors: Regressors, fit: LinearLeak, pilot: Batch) -> int | None:
    """Return the secret bit that most changes the product of any two samples, if one may."""
    bits, n_samples = regressors.bits(pilot), len(fit.scales)
    fitted = np.flatnonzero(fit.inverse.diagonal()[: regressors.n_secret_bits])
    rows = slice(MOST_PRODUCTS // n_samples**2 // max(1, len(fitted)))
    white = fit.residues(bits[rows], pilot.samples[rows]) @ fit.whitening
    white = white.clip(-4, 4).astype(np.float32)
    mean_product = white.T @ white / len(white)

    def strongest(bit: int) -> float:
        ones = white[bits[rows, bit] == 1]
        surplus = ones.T @ ones - len(ones) * mean_product
        np.fill_diagonal(surplus, 0)
        return np.abs(surplus).max() ** 2 / max(1, len(ones) * (1 - len(ones) / len(white)))

    squares = np.array([strongest(bit) for bit in fitted.tolist()])
    # All traces then decide, so a false alarm costs only a pass.
    if not np.any(special.chdtrc(1, squares) * len(fitted) * n_samples**2 / 2 < 0.1):
        return None
    return int(fitted[squares.argmax()])


class VarianceLeak(NamedTuple):
    """The SNR that a difference in the noise is worth, with an `upper` limit.

    `peak` is an upper limit on the part of it that lies in any one direction.
    """

    estimate: float = 0.0
    upper: float = 0.0
    peak: float = 0.0


class NoiseContrast:
    """The noise of two parts of the traces, after the whitening of all of them."""

    def __init__(self, fits: SplitLeak) -> None:
        whole, n_samples = fits.whole, len(fits.whole.scales)
        self._sizes = np.array([max(1, part.degrees) for part in fits.parts])
        self._covariances = []
        for part in fits.parts:
            weights = whole.whitening * (part.scales / whole.scales)[:, np.newaxis]
            self._covariances.append(
                weights.T @ (part.noise - NOISE_FREE * np.eye(n_samples)) @ weights
            )
        variances = [np.maximum(each.diagonal(), 1e-3) for each in self._covariances]
        first, second = (
            each / np.sqrt(np.outer(own, own))
            for each, own in zip(self._covariances, variances, strict=True)
        )
        # Under Gaussian noise that does not differ, each of these is a χ² with 1 degree of freedom.
        count = 1 / np.sum(1 / self._sizes)
        self._of_pairs = np.triu((first - second) ** 2 * count, 1)
        self._of_samples = np.log(variances[0] / variances[1]) ** 2 * count / 2

    def _runs(self) -> list[slice]:
        """Return the whole window, and runs of neighbours that overlap."""
        n_samples, step = len(self._of_samples), NEIGHBOURS // 2
        starts = range(0, n_samples - step, step) if n_samples > NEIGHBOURS else ()
        return [slice(n_samples), *(slice(start, start + NEIGHBOURS) for start in starts)]

    def correlations_p(self, halves: "NoiseContrast") -> float:
        """Return the chance that one correlation, or those of a run, differ as much by luck.

        Heavy tails make them differ more, and random `halves` show by how much.
        """
        chances = []
        for run in self._runs():
            own, by_luck = self._of_pairs[run, run], halves._of_pairs[run, run]
            pairs = max(1, math.comb(len(own), 2))
            # A few pairs tell too little of that, so they are joined by some that are Gaussian.
            own = own / max(1, (by_luck.sum() + 20) / (pairs + 20))
            chances += [special.chdtrc(pairs, own.sum()), special.chdtrc(1, own.max()) * pairs]
        return float(min(chances) * len(chances))

    def leak(self) -> VarianceLeak:
        """Return that of the samples where most is sure to leak: a few, a run, or all."""
        squares = self._of_pairs + self._of_pairs.T + np.diag(self._of_samples)
        few = np.flatnonzero(squares.max(axis=0) > special.chdtri(1, SUSPICION / squares.size))
        regions = [np.arange(len(squares))[run] for run in self._runs()] + [few] * bool(len(few))
        _, statistic, pairs, log_ratio = max(map(self._bartlett, regions))
        if not pairs:
            return VarianceLeak(0.0, math.inf, math.inf)
        count = 4 / np.sum(1 / self._sizes)
        upper = noncentrality_limit(np.array([statistic]), pairs)[0] / count
        peak = np.log(np.cosh(log_ratio / 2 + special.ndtri(CONFIDENCE) * math.sqrt(2 / count)))
        return VarianceLeak(max(0, statistic - pairs) / count, upper, min(peak, upper))

    def _bartlett(self, samples: np.ndarray) -> tuple[float, float, int, float]:
        """Return the statistic beyond luck, the statistic, its degrees, and the top log ratio.

        The SNR is twice the classes' Bhattacharyya distance, as it is for two means.
        """
        first, second = (each[np.ix_(samples, samples)] for each in self._covariances)
        variances, directions = np.linalg.eigh(first + second)
        noisy = variances > 1e-3
        rank, count = int(noisy.sum()), 4 / np.sum(1 / self._sizes)
        if not 0 < 2 * rank < self._sizes.min():
            return -math.inf, 0.0, 0, 0.0
        whitening = directions[:, noisy] / np.sqrt(variances[noisy])
        fractions = np.linalg.eigvalsh(whitening.T @ first @ whitening)
        log_ratios = np.abs(special.logit(np.clip(fractions, NOISE_FREE, 1 - NOISE_FREE)))

        def bias(degrees: float) -> float:
            """The mean error in the log-determinant of a Wishart matrix."""
            return np.sum(special.digamma((degrees - np.arange(rank)) / 2) - np.log(degrees / 2))

        snr = np.log(np.cosh(log_ratios / 2)).sum() - bias(count) + sum(map(bias, self._sizes)) / 2
        pairs = rank * (rank + 1) // 2
        statistic = pairs + count * snr
        return statistic - special.chdtri(pairs, SUSPICION), statistic, pairs, log_ratios.max()
