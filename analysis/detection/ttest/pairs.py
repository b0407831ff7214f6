"""Two shares at two times: a screen of the pilot picks likely pairs, and the pass tests them.

The threshold counts every pair that was screened, so the pilot's traces can be tested too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from ....traces.threads import in_threads, thread_count
from ...moments.class_moments import in_a_kernel_type, sorted_rows, split
from ...moments.fenced_sums import FARTHEST, N_ZONES
from .scores import furthest, z_scores

N_CHOSEN = 128
# Up to the first many columns, all pairs are screened. Up to the second, those that lie NEAR.
MOST_FOR_ALL, MOST_FOR_NEAR, NEAR = 2_048, 1 << 17, 40
# Of longer traces, all pairs are screened only of so many sums.
MOST_SUMS_FOR_ALL = 1_024
# What is summed for a pair (a, b): its count, ab, (ab)², a and b.
N_TERMS = 5
BLOCK, BLOCKS_A_TASK, ROWS_A_TASK, ROWS_IN_CACHE = 24, 64, 4_096, 64

kernel: Any = njit(nogil=True, cache=True, _nrt=False)  # pyright: ignore[reportCallIssue]


def screened_distance(n_columns: int, width: int) -> int:
    """Return how many columns apart two sums of `width` may lie, and be sure to be screened."""
    if n_columns <= (MOST_FOR_ALL if width == 1 else MOST_SUMS_FOR_ALL):
        return n_columns - 1
    return NEAR if n_columns <= MOST_FOR_NEAR else 0


class PairScreen:
    """Each group's covariances, of values within the inner fence: float32 matrix products.

    A block of columns is multiplied with itself and the NEAR that follow. All pairs are one block.
    """

    def __init__(self, fences: np.ndarray, tested: np.ndarray, distance: int) -> None:
        self._fences, self._tested = fences, tested
        is_whole = distance == len(tested) - 1
        self._size, self._span = (len(tested),) * 2 if is_whole else (BLOCK, BLOCK + distance)
        self._n_blocks = -(-len(tested) // self._size)
        self._products = np.zeros((2, self._n_blocks, self._size, self._span), np.float32)
        self._sums = np.zeros((2, (self._n_blocks - 1) * self._size + self._span))
        self._counts = np.zeros(2)

    def tasks(self, samples: np.ndarray, groups: np.ndarray) -> list[Callable[[], None]]:
        """Return the work of adding these traces, in parts that may run side by side."""
        samples, members = in_a_kernel_type(samples), [np.flatnonzero(groups == g) for g in (0, 1)]

        def add_blocks(group: int, first: int) -> None:
            products, rows = self._products[group, first : first + BLOCKS_A_TASK], members[group]
            left, own = first * self._size, len(products) * self._size
            for at in range(0, len(rows), ROWS_A_TASK):
                some = rows[at : at + ROWS_A_TASK]
                x = np.empty((len(some), own + self._span - self._size), np.float32)
                fill_inside(samples, some, left, self._fences, x)
                self._sums[group, left : left + own] += np.ones(len(x), np.float32) @ x[:, :own]
                blocks = sliding_window_view(x, self._span, axis=1)[:, :: self._size].swapaxes(0, 1)
                products += blocks[..., : self._size].swapaxes(1, 2) @ blocks

        firsts = range(0, self._n_blocks, BLOCKS_A_TASK)
        self._counts += [len(each) for each in members]
        return [partial(add_blocks, group, first) for first in firsts for group in (0, 1)]

    def strongest(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the best pairs, how far the groups differ in each, and how many were screened."""
        size, span = self._size, self._span

        def sides(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            right = sliding_window_view(values, span)[::size]
            return right[:, :size, np.newaxis], right[:, np.newaxis]

        for products, sums, count in zip(self._products, self._sums, self._counts, strict=True):
            products /= np.float32(count)
            products -= np.multiply(*sides((sums / count).astype(np.float32)))
        difference, pooled = self._products
        difference -= pooled
        pooled += np.float32(self._counts[0] / self._counts.sum()) * difference
        variances = np.zeros(self._sums.shape[1], np.float32)
        variances[: len(self._tested)] = np.einsum("bii->bi", pooled[..., :size]).flat[
            : len(self._tested)
        ]
        # On Gaussian noise, this is the variance of a product.
        pooled *= pooled
        pooled += np.multiply(*sides(variances + np.float32(1e-12)))
        tested = np.pad(self._tested, (0, len(variances) - len(self._tested)))
        screened = np.logical_and(*sides(tested)) & np.triu(np.ones((size, span), bool), 1)
        strength = (difference * difference / pooled * screened).reshape(-1)
        # The best pairs lie in the rows with the largest maxima, which are quicker to find.
        rows = np.argsort(-strength.reshape(-1, span).max(axis=1), kind="stable")[:N_CHOSEN]
        cells = (rows[:, np.newaxis] * span + np.arange(span)).reshape(-1)
        best = cells[np.argsort(-strength[cells], kind="stable")[:N_CHOSEN]]
        best = best[screened.flat[best]]
        first = best // span
        pairs = np.array([first, first // size * size + best % span])
        return pairs, strength[best], int(np.count_nonzero(screened))


def choose_pairs(screens: Sequence[PairScreen | None]) -> list[tuple[np.ndarray, int]]:
    """Return each screen's share of the best pairs of all, and how many it screened."""
    none = np.empty((2, 0), np.intp), np.empty(0), 0
    found = in_threads(lambda screen: screen.strongest() if screen else none, screens)
    strengths = np.concatenate([strength for _, strength, _ in found])
    chosen = np.zeros(len(strengths), bool)
    chosen[np.argsort(-strengths, kind="stable")[:N_CHOSEN]] = True
    masks = np.split(chosen, np.cumsum([len(strength) for _, strength, _ in found]))
    return [(pairs[:, mask], count) for (pairs, _, count), mask in zip(found, masks, strict=False)]


@kernel
def fill_inside(
    samples: np.ndarray, rows: np.ndarray, left: int, fences: np.ndarray, filled: np.ndarray
) -> None:
    """Fill in the columns from `left` on, in the fences' unit, with 0 for what is not inside."""
    right = min(left + filled.shape[1], samples.shape[1])
    centres, factors = fences[0, left:right], fences[1, left:right]
    for at in range(len(rows)):
        x, to = samples[rows[at], left:right], filled[at]
        for j in range(len(x)):
            value = (fences.dtype.type(x[j]) - centres[j]) * factors[j]
            to[j] = value if abs(value) <= 1 else fences.dtype.type(0)
        for j in range(len(x), len(to)):
            to[j] = 0


def add_pairs(
    samples: np.ndarray, labels: np.ndarray, fences: np.ndarray, pairs: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums`, classes x zones x pairs x terms. A pair's zone is that of its outer value."""
    samples, own = in_a_kernel_type(samples), np.ascontiguousarray(fences[:, pairs].T)
    pairs = np.array(pairs.T, np.uint64, order="C")

    def add(rows: tuple[int, int]) -> np.ndarray:
        part = np.zeros_like(sums)
        order, starts = sorted_rows(labels[np.newaxis, slice(*rows)], len(sums))
        for label, (first, stop) in enumerate(pairwise(starts)):
            _add_products(samples[slice(*rows)], order[first:stop], own, pairs, part[label])
        return part

    threads = min(thread_count(), 1 + len(labels) * len(pairs) // (1 << 16))
    sums += sum(in_threads(add, split(len(labels), threads, 1)))


@kernel
def _add_products(
    samples: np.ndarray, rows: np.ndarray, fences: np.ndarray, pairs: np.ndarray, sums: np.ndarray
) -> None:
    """A pair's sums of the inner zone stay in registers while some rows go by."""
    for at in range(0, len(rows), ROWS_IN_CACHE):
        for k in range(len(pairs)):
            i, j, of_i, of_j = pairs[k, 0], pairs[k, 1], fences[k, 0], fences[k, 1]
            count = product = square = first = second = 0.0
            for row in rows[at : at + ROWS_IN_CACHE]:
                a = (np.float64(samples[np.uint64(row), i]) - of_i[0]) * of_i[1]
                b = (np.float64(samples[np.uint64(row), j]) - of_j[0]) * of_j[1]
                if (abs(a) <= 1) & (abs(b) <= 1):
                    count, product, square = count + 1, product + a * b, square + (a * b) ** 2
                    first, second = first + a, second + b
                else:
                    zone = 1 + ((a * a > of_i[2]) | (b * b > of_j[2]))
                    zone += (abs(a) > of_i[2]) | (abs(b) > of_j[2])
                    a, b = min(max(a, -FARTHEST), FARTHEST), min(max(b, -FARTHEST), FARTHEST)
                    for term, value in enumerate((1.0, a * b, (a * b) ** 2, a, b)):
                        sums[zone, k, term] += value
            for term, value in enumerate((count, product, square, first, second)):
                sums[0, k, term] += value


def products_of(samples: np.ndarray, fences: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return each pair's product, of values clipped to the inner fence."""
    a, b = (((samples[:, own] - fences[0, own]) * fences[1, own]).clip(-1, 1) for own in pairs)
    return a * b


def pair_shape(n_classes: int, n_pairs: int) -> tuple[int, ...]:
    return n_classes, N_ZONES, n_pairs, N_TERMS


def pair_z(sums: np.ndarray) -> np.ndarray:
    """Return each pair's z for two groups, in whichever zones make it largest."""
    nested = sums.cumsum(axis=1).transpose(1, 0, 3, 2)
    z = z_scores(nested[:, :, :3])[:, 0]
    with np.errstate(all="ignore"):
        _, product, _, a, b = np.moveaxis(nested / nested[:, :, :1], 2, 0)
        # Means that differ move the product too. That part is a leak of order 1.
        share = np.diff(product - a * b, axis=1) / np.diff(product, axis=1)
    return furthest(z * np.nan_to_num(share[:, 0]).clip(0, 1))
