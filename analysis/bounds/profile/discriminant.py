"""Fisher's linear discriminant of each bit of a variable, over all samples together.

With w the step that a bit makes in the samples, and C the covariance of what no bit explains, the
best weighted sum of the samples is C⁻¹ w, and its SNR is w C⁻¹ w / 4. The other bits count as
known, so their leaks are no noise.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from ...accumulators.cross_products import CrossProducts
from ...metrics.regression import independent_inverse
from ...results import TraceSummary
from ...runner.checksums import lots
from ...statistic import Curves
from .regressors import BitStatistic, Regressors

# Noise under this fraction of a sample's variance is rounding.
NOISE_FREE = 1e-10
# That of the upper limits on an SNR.
CONFIDENCE = 0.99
# Beyond this statistic, the limit is in proportion to it.
LARGEST_STATISTIC = 1e7
LIMIT_BISECTIONS = 30


@dataclass(frozen=True, eq=False)
class LinearLeak:
    """Each column as its mean, plus `steps` (bits x columns) times the centred bits, plus noise.

    `noise` is the noise's covariance, in units of each column's deviation, `scales`. The steps
    covary as `inverse` times the noise does. That is 0 for a bit that could not be fitted.
    """

    bit_means: np.ndarray
    means: np.ndarray
    steps: np.ndarray
    scales: np.ndarray
    noise: np.ndarray
    inverse: np.ndarray
    degrees: int

    @classmethod
    def of(cls, count: int, means: np.ndarray, covariances: np.ndarray, n_bits: int) -> Self:
        """The `means` and `covariances` are those of the bits, followed by the columns."""
        variances = covariances.diagonal()[n_bits:]
        scales = np.sqrt(np.where(variances > 0, variances, 1))
        inverse = independent_inverse(covariances[:n_bits, :n_bits])
        with_bits = covariances[:n_bits, n_bits:]
        steps, degrees = inverse @ with_bits, count - 1 - int(np.count_nonzero(inverse.diagonal()))
        noise = (covariances[n_bits:, n_bits:] - with_bits.T @ steps) / np.outer(scales, scales)
        noise *= count / max(1, degrees)
        noise[np.diag_indices_from(noise)] += NOISE_FREE
        return cls(means[:n_bits], means[n_bits:], steps, scales, noise, inverse / count, degrees)

    def within(self, columns: slice) -> Self:
        own = {name: getattr(self, name)[..., columns] for name in ("means", "steps", "scales")}
        return replace(self, noise=self.noise[columns, columns], **own)

    def residues(self, bits: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the noise of some traces, in units of `scales`."""
        return (samples - self.means - (bits - self.bit_means) @ self.steps) / self.scales

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The noise's principal variances, rising, and their directions as columns."""
        variances, directions = np.linalg.eigh(self.noise)
        return np.maximum(variances, NOISE_FREE), directions

    @cached_property
    def whitening(self) -> np.ndarray:
        """Of all whitenings, the symmetric one keeps each column closest to its own sample."""
        variances, directions = self.spectrum
        return directions / np.sqrt(variances) @ directions.T

    def components(self, count: int) -> np.ndarray:
        """Return the weights of the residues for the noise's largest components, of variance 1."""
        variances, directions = self.spectrum
        return directions[:, -count:] / np.sqrt(variances[-count:])

    @property
    def rank(self) -> int:
        """How many columns have noise of their own: a constant or a copy has none."""
        return max(1, int(np.sum(self.spectrum[0] > 2 * NOISE_FREE)))

    @cached_property
    def discriminants(self) -> np.ndarray:
        """Each bit's best weights for the columns, in units of `scales`."""
        return np.linalg.solve(self.noise, (self.steps / self.scales).T).T

    @property
    def snr(self) -> np.ndarray:
        """Each bit's, on the traces that were fitted. That errs high."""
        return np.abs(np.sum(self.discriminants * self.steps / self.scales, axis=1)) / 4

    def best_column(self, bit: int) -> int:
        return int(np.argmax(self.discriminants[bit] * self.steps[bit] / self.scales))

    def snr_under(self, other: "LinearLeak") -> np.ndarray:
        """Return each bit's SNR here with the discriminant of other traces. That errs low."""
        weights = other.discriminants / other.scales * self.scales
        signal = np.sum(weights * self.steps / self.scales, axis=1) ** 2
        noise = np.sum(weights @ self.noise * weights, axis=1)
        ratio = np.divide(signal, noise, out=np.zeros_like(noise), where=noise > 0)
        return np.maximum(ratio - self.inverse.diagonal(), 0) / 4


class SplitLeak(NamedTuple):
    """The fit to all traces, and to each of two parts. `parts` is empty if one has no traces."""

    whole: LinearLeak
    parts: tuple[LinearLeak, ...]

    @property
    def held_out(self) -> np.ndarray:
        """Each bit's SNR in either part, with the discriminant of the other."""
        if not self.parts:
            return np.zeros(len(self.whole.steps))
        first, second = self.parts
        return (first.snr_under(second) + second.snr_under(first)) / 2


class Discriminant(BitStatistic[SplitLeak]):
    """Its state is all products of the bits and samples, in two parts of the traces.

    The parts are random halves, or with `split` the traces in which that bit is 0 and 1.
    """

    stored_name = "Discriminant"
    task = "Combining samples"
    accumulators: ClassVar = {"part_": CrossProducts}

    def __init__(self, regressors: Regressors, split: int | None = None) -> None:
        super().__init__(regressors)
        self._split, self._n_bits = split, regressors.n_bits

    def bytes_for_pairs(self, n_samples: int) -> int:
        # Two parts, their merge, and the fits of all three.
        return 12 * 8 * (self._n_bits + self.n_columns(n_samples)) ** 2

    def n_columns(self, n_samples: int) -> int:
        return n_samples

    def _values(self, bits: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the columns to fit."""
        return samples

    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None:
        values = self._values(bits, samples)
        parts = lots(indices) >> np.uint64(63) if self._split is None else bits[:, self._split]
        width = self._n_bits + values.shape[1]
        for number in range(2):
            products = self._part(f"part_{number}", CrossProducts.of_leading, width, width)
            products.add(bits[parts == number], values[parts == number])

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"split": self._split}

    def measure(self) -> Curves:
        parts = self._filled("part_0"), self._filled("part_1")
        whole = copy.deepcopy(parts[0])
        whole.merge(parts[1])
        whole.variances()  # It refuses sums that overflowed.
        sets = [whole, *parts] if all(each.count for each in parts) else [whole]
        return {
            "counts": np.array([each.count for each in sets]),
            "means": np.array([each.means() for each in sets]),
            "covariances": np.array([each.covariances(slice(len(each.pivots))) for each in sets]),
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> SplitLeak:
        sets = zip(curves["counts"].tolist(), curves["means"], curves["covariances"], strict=True)
        whole, *parts = (LinearLeak.of(*each, n_bits=self._n_bits) for each in sets)
        return SplitLeak(whole, tuple(parts))


class ComponentDiscriminant(Discriminant):
    """Fits weighted sums of the samples. Each matrix of `weights` takes the next window of them."""

    stored_name = "ComponentDiscriminant"

    def __init__(self, regressors: Regressors, weights: Sequence[np.ndarray]) -> None:
        super().__init__(regressors)
        self._weights = weights

    def n_columns(self, n_samples: int) -> int:
        return sum(each.shape[1] for each in self._weights)

    def _values(self, bits: np.ndarray, samples: np.ndarray) -> np.ndarray:
        windows = np.split(samples, np.cumsum([len(each) for each in self._weights[:-1]]), axis=1)
        return np.hstack(list(map(np.matmul, windows, self._weights)))


# Upper confidence limits on an SNR that was fitted, which also take out the bias of fitting.
#
# The distribution is that of Hotelling's T² (Anderson, "An Introduction to Multivariate Statistical
# Analysis", chapter 5).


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
