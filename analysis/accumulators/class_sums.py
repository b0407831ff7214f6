"""The means of each class of several variables at each sample, where no higher moment is wanted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...runtime.output import uninterrupted
from . import require_length
from .class_sum_loop import TILE_ROWS, add_class_sums, spread_of_means


@dataclass
class ClassSums:
    """`sums[v, k]` sums x - `pivots` over the `counts[v, k]` traces in class k of variable v.

    Samples of up to 16 bits are summed in int32 for as long as that is exact, which halves the
    memory and the time. They and float32 lose no digit in float64, and so their pivots are 0.
    """

    counts: np.ndarray
    pivots: np.ndarray
    sums: np.ndarray

    @classmethod
    def empty(cls, n_variables: int, n_classes: int, first: np.ndarray) -> Self:
        """Make room for traces like the `first`."""
        pivots = np.zeros(len(first)) if _is_summed_as_it_is(first.dtype) else first.astype(float)
        sums = np.zeros((n_variables, n_classes, len(first)), cls.dtype_for(first.dtype))
        return cls(np.zeros((n_variables, n_classes), np.int64), pivots, sums)

    @staticmethod
    def dtype_for(samples: np.dtype) -> np.dtype:
        return np.dtype(np.int32 if samples.kind != "f" and samples.itemsize <= 2 else np.float64)

    @classmethod
    def bytes_per_sum(cls, samples: np.dtype, order: int = 1) -> int:
        """Above order 1, what is summed is powers or products, which are floats."""
        return cls.dtype_for(samples).itemsize if order == 1 else 8

    @staticmethod
    def best_rows(samples: np.dtype) -> int:
        """Return the rows that fill a tile, or 0 for samples that are copied on their way in."""
        return TILE_ROWS * _is_summed_as_it_is(samples)

    @staticmethod
    def migrated(
        state: Mapping[str, np.ndarray], name: str, n_classes: int
    ) -> dict[str, np.ndarray]:
        """Return a checkpoint's state, in which release 0.1.0 kept this part as `ClassMoments`."""
        state = dict(state)
        if state.pop(f"{name}/levels", None) is None:
            return state
        counts, pivots, sums = (state[f"{name}/{each}"] for each in ("counts", "pivots", "sums"))
        shared = pivots[counts.argmax()]
        sums = sums[:, 0] + counts[:, np.newaxis] * (pivots - shared)
        return state | {
            f"{name}/counts": counts.reshape(-1, n_classes),
            f"{name}/pivots": shared.copy(),
            f"{name}/sums": sums.reshape(-1, n_classes, len(shared)),
        }

    def add(self, samples: np.ndarray, labels: np.ndarray) -> None:
        """Add each row of `samples` to one class of each variable. `labels` is rows x variables."""
        require_length(samples.shape[1], len(self.pivots))
        n_variables, n_classes = self.counts.shape
        # The kernel checks no bounds.
        if labels.shape != (len(samples), n_variables) or labels.max(initial=0) >= n_classes:
            raise IndexError(f"each trace needs {n_variables} labels below {n_classes}")
        if self.pivots.any() or not _is_summed_as_it_is(samples.dtype):
            samples = samples - self.pivots
        # Half a batch in the sums would be a wrong result for whoever goes on after Ctrl-C.
        with uninterrupted():
            largest = (int(self.counts.max()) + len(samples)) << 8 * samples.itemsize
            if largest >= 1 << 31 or samples.dtype.kind == "f":
                self._widen()
            self.counts += add_class_sums(samples, labels, self.sums)

    def _widen(self) -> None:
        self.sums = self.sums.astype(np.float64, copy=False)

    def merge(self, other: "ClassSums") -> None:
        """Add all that `other` has seen, and leave it as it is."""
        require_length(len(other.pivots), len(self.pivots))
        self._widen()
        for own, theirs, counts in zip(self.sums, other.sums, other.counts, strict=True):
            own += theirs + np.outer(counts, other.pivots - self.pivots)
        self.counts += other.counts

    def signal(self, variable: int) -> np.ndarray:
        """Return the variance of a variable's class means, each weighed by its traces."""
        counts, totals = self.counts[variable], np.zeros((3, len(self.pivots)))
        spread_of_means(counts, self.sums[variable], int(counts.argmax()), totals)
        mean, square = totals[:2] / counts.sum()
        return np.maximum(square - mean**2, 0)

    def means_at(self, variable: int, sample: int) -> np.ndarray:
        """Return each class's mean at one sample, less that of the first class with traces."""
        counts = self.counts[variable]
        means = self.sums[variable, :, sample] / np.maximum(counts, 1)
        return means - means[(counts > 0).argmax()]


def _is_summed_as_it_is(dtype: np.dtype) -> bool:
    return dtype == np.float32 or (dtype.kind in "iu" and dtype.itemsize <= 2)
