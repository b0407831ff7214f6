"""Correlation with the centred product of every two samples, in one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...traces import Batch, TraceSet
from ...traces.threads import thread_count
from ..products import CrossProducts
from ..statistic import State, restored, state_of
from .correlation import Cpa
from .sums import inverse_deviations
from .targets import Target

# The products of a block of traces. It bounds a temporary array.
BLOCK_PRODUCTS = 1 << 23
PIVOT_TRACES = 16
# A centred product is constant if its variance is under this share of its mean square.
CONSTANT = 1e-9


class SecondOrderCpa(Cpa):
    """Order 2: the points are (x_i - mean_i) (x_j - mean_j) for all i <= j.

    The means are not known during the pass. So it sums y = x - pivot and each y_i y_j, and then
    cov(h, (y_i - m_i) (y_j - m_j)) = cov(h, y_i y_j) - m_i cov(h, y_j) - m_j cov(h, y_i).
    """

    stored_name = "SecondOrderCpa"

    order = 2

    def __init__(self, target: Target, *, history: bool = True, experiment: bool = False) -> None:
        super().__init__(target, history=history, experiment=experiment)
        self._pivots = np.zeros(0)

    def _forget(self) -> None:
        super()._forget()
        self._pairs: CrossProducts | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"first traces' medians": self._pivots.tolist()}

    def bytes_for_pairs(self, n_samples: int) -> int:
        # The state and a merge, the result, each thread's part, and the pairs' own moments.
        each = 2 * self.bytes_per_sample + self._result_bytes_per_point
        parts = min(thread_count(), len(self._target.parts))
        return (each + 24 * parts * self._target.n_guesses + 96) * n_samples * (n_samples + 1) // 2

    def check(self, traces: TraceSet) -> None:
        super().check(traces)
        # All ranges of traces share these pivots, so that their sums can simply be added.
        first = traces.read(slice(PIVOT_TRACES), columns=()).samples
        self._pivots = np.median(first.astype(np.float64), axis=0)

    def add(self, batch: Batch) -> None:
        width = len(self._pivots)
        self._pairs = self._pairs or CrossProducts.of_all_pairs(width)
        self._pairs.add(batch.samples)
        n_points = width + width * (width + 1) // 2
        step = max(1, BLOCK_PRODUCTS // n_points)
        for first in range(0, len(batch.samples), step):
            rows = slice(first, first + step)
            y = batch.samples[rows] - self._pivots
            points, left = np.empty((len(y), n_points)), width
            points[:, :width] = y
            for i in range(width):
                np.multiply(y[:, i:], y[:, i : i + 1], out=points[:, left : left + width - i])
                left += width - i
            self._add_points(points, {name: each[rows] for name, each in batch.columns.items()})

    def merge(self, other: Any) -> None:
        super().merge(other)
        if other._pairs:
            self._pairs = self._pairs or CrossProducts.of_all_pairs(len(self._pivots))
            self._pairs.merge(other._pairs)

    def state(self) -> State:
        return super().state() | state_of("pairs", self._pairs)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._pairs = restored(CrossProducts, "pairs", state)

    def _n_points(self, n_summed: int) -> int:
        return n_summed - len(self._pivots)

    def _correlator(self) -> Callable[[int], np.ndarray]:
        sums, pairs, width = self._seen(), self._pairs, len(self._pivots)
        assert pairs is not None
        (i, j), everything = np.triu_indices(width), slice(None)
        varies, means = pairs.variances() > 0, pairs.means() - self._pivots
        squares = pairs.mean_squared_products(everything)[i, j]
        variances = squares - pairs.covariances(everything)[i, j] ** 2
        kept = varies[i] & varies[j] & (variances > CONSTANT * squares)
        scales = inverse_deviations(variances * kept)

        def correlate(part: int) -> np.ndarray:
            covariances = sums.scaled_covariances(part, np.ones(width + len(i)))
            out = covariances[:, width:]
            out -= means[i] * covariances.take(j, axis=1)
            out -= means[j] * covariances.take(i, axis=1)
            out *= scales
            return out

        return correlate
