"""Sums of the products of pairs of columns, in one pass and in any order of batches.

The work is matrix products, which NumPy's BLAS does on all cores. Columns are first centred on
pivots that follow their means, so neither an offset nor early outliers cost digits. Integers get
whole pivots, so that centring them is exact.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...errors import InputError
from ...runtime.output import uninterrupted
from . import require_length
from .power_sums import EXACT_IN_FLOAT32, LEAST_SHAPE

# Sums of fourth powers between this and its inverse keep clear of the ends of float32.
LARGEST_FOURTH = 1e28
# With more distinct columns than this, spreading the products out costs more than it saves.
MOST_DISTINCT = 0.9

# Values in a block of traces, and in a band of a matrix. Both bound the temporary arrays.
BLOCK_VALUES = 1 << 19
BAND_VALUES = 1 << 16
# Each block passes over all the sums, so large matrices want tall blocks.
LEAST_ROWS, ROWS_FOR_LARGE = 32, 2048
# This bounds the rounding error of a block that is summed in float32.
MOST_ROWS = 4096
# A pivot moves once it is this many standard deviations from the mean. A whole one also waits
# for this distance, or that of a fair bit would flip with every block.
MOVE_DRIFT, MOVE_WHOLE = 0.25, 0.75
# Beyond this and its inverse, the square of a sum of squares leaves the range of float64.
LARGEST_SQUARES = 1e140


@dataclass
class CrossProducts:
    """The state, as named arrays. Below, x is a column minus its pivot.

    `sums[p - 1]` is the sum of x ** p, for p of 1 and 2. `products[0, i, j]` is the sum of
    x_i x_j, for each of the leading columns i and each of the trailing columns j, which may be all.
    Where the variance of those products is wanted, `products[1]` is the sum of x_i² x_j, and
    `products[2]` that of x_i² x_j².
    """

    count: np.ndarray
    pivots: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @classmethod
    def of_leading(cls, n_leading: int, n_columns: int) -> Self:
        """Make room for the covariances of the first few columns with all columns."""
        return cls._empty(1, n_leading, n_columns)

    @classmethod
    def of_two_sides(cls, n_leading: int, n_trailing: int) -> Self:
        """Make room for the covariances of the leading columns with the others alone."""
        empty = cls._empty(0, 0, n_leading + n_trailing)
        empty.products = np.zeros((1, n_leading, n_trailing))
        return empty

    @classmethod
    def of_all_pairs(cls, n_columns: int) -> Self:
        """Make room for the mean and the variance of each pair's centred product."""
        return cls._empty(3, n_columns, n_columns)

    @classmethod
    def _empty(cls, *shape: int) -> Self:
        sums = np.zeros((2, shape[-1]))
        return cls(np.zeros((), np.int64), np.zeros(shape[-1]), sums, np.zeros(shape))

    @staticmethod
    def bytes_per_column(n_leading: int) -> int:
        """The state of `of_leading`, and the smallest block of traces."""
        return 8 * (n_leading + 3 + LEAST_ROWS)

    def add(self, *parts: np.ndarray) -> None:
        """Add rows of finite numbers, whose columns are those of `parts`, side by side."""
        n_leading, n_columns = self.products.shape[1], len(self.pivots)
        require_length(sum(part.shape[1] for part in parts), n_columns)
        whole = np.concatenate([np.full(part.shape[1], part.dtype.kind != "f") for part in parts])
        step = max(BLOCK_VALUES // n_columns, LEAST_ROWS, min(n_leading, ROWS_FOR_LARGE))
        step = min(step, MOST_ROWS)
        # An overflow is refused when the sums are read.
        with uninterrupted(), np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(parts[0]), step):
                self._add_block([part[first : first + step] for part in parts], whole)

    def _add_block(self, parts: Sequence[np.ndarray], whole: np.ndarray) -> None:
        if not self.count:
            # Starting from a column's own value keeps a constant column exact.
            self.pivots[:] = np.concatenate([part[0] for part in parts])
        x, sums = self._centred(parts)
        drift, square = (self.sums + sums) / (self.count + len(x))
        far = (drift**2 > MOVE_DRIFT**2 * (square - drift**2)) & (abs(drift) > MOVE_WHOLE * whole)
        if far.any():
            means = self.pivots + drift
            self._move_pivots(np.where(whole, np.rint(means), means))
            x, sums = self._centred(parts)
        if len(self.products) == 1:
            self.products[0] += x[:, : self.products.shape[1]].T @ x[:, self._trailing]
        else:
            _add_all_pairs(self.products, x, sums, whole & (self.pivots == np.rint(self.pivots)))
        self.sums += sums
        self.count += len(x)

    @property
    def _trailing(self) -> slice:
        return slice(len(self.pivots) - self.products.shape[2], None)

    def _centred(self, parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        x = np.concatenate(parts, axis=1, dtype=np.float64)
        x -= self.pivots
        return x, np.stack([x.sum(axis=0), np.einsum("ij,ij->j", x, x)])

    def merge(self, other: "CrossProducts") -> None:
        """Add all that `other` has seen, and leave it as it is."""
        require_length(len(other.pivots), len(self.pivots))
        if other.products.shape != self.products.shape:
            raise InputError("cannot merge products of different variables. Make both alike.")
        if not other.count:
            return
        other = copy.deepcopy(other)
        with uninterrupted(), np.errstate(over="ignore", invalid="ignore"):
            if not self.count:
                self.pivots[:] = other.pivots
            total = self.sums[0] + other.sums[0] + other.count * (other.pivots - self.pivots)
            means = self.pivots + total / (self.count + other.count)
            for side in (self, other):
                side._move_pivots(means)
            self.products += other.products
            self.sums += other.sums
            self.count += other.count

    def _move_pivots(self, pivots: np.ndarray) -> None:
        by = self.pivots - pivots
        # Each term needs the old values of the lower ones.
        for term in reversed(range(len(self.products) if self.count else 0)):
            for band in self.bands():
                self.products[term, band] = self._shifted(term, band, by)
        self.sums[1] += by * (2 * self.sums[0] + self.count * by)
        self.sums[0] += self.count * by
        self.pivots[:] = pivots

    def _shifted(self, term: int, band: slice, by: np.ndarray) -> np.ndarray:
        """Return some rows of `products[term]` as they would be with `by` added to each x."""
        a, b, own = by[band, np.newaxis], by[self._trailing], self.products[term, band]
        s1, s2 = self.sums[:, band, np.newaxis]
        moved = self.sums[0, self._trailing] + self.count * b
        if term == 0:
            return own + s1 * b + a * moved
        plain = self.products[0, band]
        if term == 1:
            return own + 2 * a * plain + (s2 + 2 * a * s1) * b + a * a * moved
        mixed = self.products[1, band] * b + a * (self.products[1, :, band].T + 2 * b * plain)
        moved_squares = self.sums[1] + b * (self.sums[0] + moved)
        return own + 2 * mixed + (s2 + 2 * a * s1) * (b * b) + a * a * moved_squares

    def bands(self) -> Iterator[slice]:
        """Yield a few leading columns at a time, so that what is computed of them stays small."""
        _, n_leading, n_columns = self.products.shape
        step = max(8, BAND_VALUES // n_columns)
        return (slice(top, min(top + step, n_leading)) for top in range(0, n_leading, step))

    def mean_differences(self, other: "CrossProducts") -> np.ndarray:
        """Return these means minus those of `other`, with no digit lost to an offset."""
        return (self.pivots - other.pivots) + (self._residues() - other._residues())

    def means(self) -> np.ndarray:
        return self.pivots + self._residues()

    def variances(self) -> np.ndarray:
        """Return each column's variance, over n. Refuse sums that float64 could not hold."""
        squares = self.sums[1]
        lost = (squares < 1 / LARGEST_SQUARES) & self.sums.any(axis=0)
        if not (squares < LARGEST_SQUARES).all() or lost.any():
            raise InputError(
                "the samples are too large or too small for their products to be computed. "
                "Check that the file's type was read right, or scale them towards 1."
            )
        return np.maximum(squares / self.count - self._residues() ** 2, 0)

    def covariances(self, band: slice) -> np.ndarray:
        """Return the mean centred product of some leading columns with each trailing one."""
        return self._shifted(0, band, -self._residues()) / self.count

    def mean_squared_products(self, band: slice) -> np.ndarray:
        """Return the mean square of those centred products. It needs `of_all_pairs`."""
        return self._shifted(2, band, -self._residues()) / self.count

    def _residues(self) -> np.ndarray:
        return self.sums[0] / self.count


def _add_all_pairs(
    products: np.ndarray, x: np.ndarray, sums: np.ndarray, whole: np.ndarray
) -> None:
    """Add the sums of x_i x_j, x_i² x_j and x_i² x_j² to `products`.

    `sums` holds those of x and x², and `whole` says which columns are integers.
    Copies of a column, which fill emulated traces, are multiplied once. The products are taken in
    float32, at twice the speed, unless a column would lose by it what a t statistic needs.
    """
    x, places = _distinct(x.astype(np.float32) if _suits_float32(x, sums, whole) else x)
    squares = x * x
    for total, (left, right) in zip(
        products, [(x, x), (squares, x), (squares, squares)], strict=True
    ):
        product = left.T @ right
        total += product if places is None else product.take(places, 1).take(places, 0)


def _suits_float32(x: np.ndarray, sums: np.ndarray, whole: np.ndarray) -> bool:
    squares = x * x
    third, fourth = np.einsum("ij,ij->j", squares, x), np.einsum("ij,ij->j", squares, squares)
    # By Cauchy and Schwarz, no sum of a pair exceeds the larger sum of fourth powers.
    exact = (whole & (fourth < EXACT_IN_FLOAT32)) | (sums[1] == 0)
    m1, m2, m3, m4 = np.vstack([sums, third, fourth]) / len(x)
    variance, cm3 = m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3
    cm4 = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
    # The product of two nearly two-valued columns can be nearly constant: its variance cancels.
    varied = (cm4 * variance - cm3**2 > LEAST_SHAPE * variance**3) & (variance > m1**2)
    in_range = (fourth < LARGEST_FOURTH) & (fourth > 1 / LARGEST_FOURTH)
    return bool((exact | (varied & in_range)).all())


def _distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the distinct columns, and each column's place among them; or else `x` and None."""
    marks = np.einsum("i,ij->j", np.cos(np.arange(len(x))), x)
    _, firsts, places = np.unique(marks, return_index=True, return_inverse=True)
    if len(firsts) > MOST_DISTINCT * len(marks):
        return x, None
    distinct = x.take(firsts, 1)
    return (distinct, places) if np.array_equal(distinct.take(places, 1), x) else (x, None)
