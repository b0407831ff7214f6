"""What a linear fit leaves over: whether it still leaks, and how much of it counts as noise."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from ....traces import TraceSet
from ...passes.checksums import lots
from ...results import Subject
from ...statistic import Curves, State
from ..variables import Variable
from .discriminant import NOISE_FREE, Discriminant, Fit, Fits
from .noise import CENTRES, EDGES, gaussian_share, steady_share

# Noise that swells in many samples at once shows in their sums, or in a principal component.
SUM_WIDTHS, COMPONENTS = (4, 16, 64, 256), 16
# A size is log(1 + z²), which outliers cannot swamp. For a Gaussian z, this is its squared
# correlation with z², the best statistic: the share of the SNR that it keeps.
EFFICIENCY = 0.8836
# In squared codes: the Gaussian noise that smooths a converter's steps to a ripple of 0.3%.
DITHER = 1 / 3
# A drift shows in the means of this many runs of traces.
RUNS = 128
# Each takes 256 sums a sample.
MOST_BYTES = 16


@dataclass(frozen=True, eq=False)
class Leftover(Fits):
    """The fits are of the residues' sizes. `credited` is the share of the noise that is steady and
    Gaussian. For each byte, `joined` has Pillai's statistic of the residues in its 256 classes, and
    that statistic's degrees of freedom: it shows a leak that is no weighted sum of bits.
    """

    credited: float
    joined: np.ndarray


class Residues(Discriminant):
    """Fits the sizes of the whitened residues of `fit` to the bits.

    The first columns are the samples', and the last is that of the discriminant of `bit`. It also
    watches the shape and the drift of the noise in that discriminant, and in the sample that tells
    most of the bit; and it sums the residues by the value of each byte, from byte `first` on.
    """

    def __init__(
        self, variable: Variable, traces: TraceSet, fit: Fit, bit: int, first: int
    ) -> None:
        super().__init__(variable)
        self._steps, self._intercepts, self._scales = fit.steps, fit.intercepts, fit.scales
        variances, directions = fit.spectrum
        components = directions / np.sqrt(variances)
        # Of all whitenings, the symmetric one keeps each column closest to its own sample.
        self._whitening = np.hstack([components @ directions.T, components[:, -COMPONENTS:]])
        best = np.argmax(fit.discriminants[bit] * fit.steps[bit] / fit.scales)
        watched = np.array([fit.discriminants[bit], np.arange(len(variances)) == best])
        deviations = np.sqrt(np.sum(watched @ fit.noise * watched, axis=1))
        self._watched = watched.T / np.where(deviations > 0, deviations, 1)
        codes = np.sum((self._watched.T / fit.scales) ** 2, axis=1)
        self._dither, self._span = DITHER * codes * (traces.dtype.kind != "f"), traces.input_range()
        # For each of the two, the count, the sum and the squares of each run.
        self._runs = np.zeros((2, 3, RUNS))
        self._histograms = np.zeros((2, len(CENTRES)), np.int64)
        first = max(0, min(first, variable.n_bytes - MOST_BYTES))
        self._bytes, self._rank = slice(first, first + MOST_BYTES), fit.rank
        # Each class's sums, and then its count.
        self._classes = np.zeros((256 * min(variable.n_bytes, MOST_BYTES), len(variances) + 1))

    @staticmethod
    def n_columns(n_samples: int) -> int:
        sums = sum(-(-n_samples // width) for width in SUM_WIDTHS if width <= n_samples)
        return n_samples + min(n_samples, COMPONENTS) + sums + 1

    def bytes_for_pairs(self, n_samples: int) -> int:
        return super().bytes_for_pairs(self.n_columns(n_samples)) + 3 * self._classes.nbytes

    def fresh(self) -> Self:
        fresh = super().fresh()
        fresh._histograms, fresh._runs = np.zeros_like(self._histograms), np.zeros_like(self._runs)
        fresh._classes = np.zeros_like(self._classes)
        return fresh

    def _values(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> np.ndarray:
        residues = (samples - self._intercepts - bits @ self._steps) / self._scales
        self._watch(watched := residues @ self._watched, indices)
        white, n_samples = residues @ self._whitening, samples.shape[1]
        self._add_to_classes(bits, np.c_[white[:, :n_samples], np.ones(len(white))])
        sums = [
            np.add.reduceat(white[:, :n_samples], range(0, n_samples, width), axis=1)
            / math.sqrt(width)
            for width in SUM_WIDTHS
            if width <= n_samples
        ]
        # In float32, the rounding that is left of a sample without noise adds up to nothing.
        return np.log(1 + np.hstack([white, *sums, watched[:, :1]], dtype=np.float32) ** 2)

    def _add_to_classes(self, bits: np.ndarray, rows: np.ndarray) -> None:
        values = np.packbits(bits, axis=1, bitorder="little")[:, self._bytes]
        classes = values + 256 * np.arange(values.shape[1])
        places = classes.ravel(), np.arange(len(rows)).repeat(values.shape[1])
        shape = len(self._classes), len(rows)
        self._classes += sparse.csr_array((np.ones(values.size), places), shape) @ rows

    def _watch(self, watched: np.ndarray, indices: np.ndarray) -> None:
        normal = special.ndtri((lots(indices).astype(np.uint32) + 0.5) / 2**32)
        runs = (indices - self._span.start) * RUNS // len(self._span)
        for at, values in enumerate(watched.T):
            bins = np.searchsorted(EDGES, values + normal * math.sqrt(self._dither[at]))
            self._histograms[at] += np.bincount(bins, minlength=len(CENTRES))
            self._runs[at] += [np.bincount(runs, values**power, RUNS) for power in range(3)]

    def merge(self, other: Any) -> None:
        super().merge(other)
        self._histograms += other._histograms
        self._runs += other._runs
        self._classes += other._classes

    def state(self) -> State:
        return super().state() | self._own()

    def measure(self) -> Curves:
        return super().measure() | self._own()

    def _own(self) -> State:
        return {"histograms": self._histograms, "runs": self._runs, "classes": self._classes}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._histograms, self._runs = state["histograms"], state["runs"]
        self._classes = state["classes"]

    def conclude(self, curves: Curves, subject: Subject) -> Leftover:
        each = zip(curves["histograms"], self._dither, curves["runs"], strict=True)
        # A drift can also show as a shape. It then counts twice, which errs on the safe side.
        credited = min(gaussian_share(*shape) * steady_share(*runs) for *shape, runs in each)
        fits = super().conclude(curves, subject)

        classes = curves["classes"].reshape(len(self._classes) // 256, 256, -1)
        counts, squares = classes[..., -1], np.sum(classes[..., :-1] ** 2, axis=2)
        fitted = 1 + np.count_nonzero(fits.whole.inflation.reshape(-1, 8)[self._bytes], axis=1)
        # The fit to the other bytes has taken its share of the residues' freedom.
        free = (np.count_nonzero(counts, axis=1) - fitted) / (counts.sum(axis=1) - fitted)
        joined = (
            np.sum(squares / np.maximum(counts, 1), axis=1),
            free * fits.whole.degrees * self._rank,
        )
        return Leftover(fits.whole, fits.parts, max(credited, NOISE_FREE), np.array(joined))
