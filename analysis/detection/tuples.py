"""Two or three samples together: some traces pick the likely tuples, and the others test them.

The screen is matrix products over all tuples. As the test reads other traces, its threshold counts
only the tuples that were picked. Both work on samples that are centred and scaled alike for both
groups, so a tuple's mean product is the same in both unless its samples leak together.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...runtime.kernels import kernel
from ...runtime.threads import in_threads, one_blas_thread
from ...traces import Batch, TraceSet
from ...traces.inputs.groups import group_labels
from ..results import TraceSummary
from ..statistic import AccumulatingStatistic, Curves
from .ttest.scores import z_scores

N_PICKED, PICKED_A_SAMPLE = 1_024, 8
# Of more samples than this, only the pairs that lie NEAR each other are screened.
MOST_FOR_ALL, NEAR = 6_144, 256
ROWS_IN_CACHE, ROWS_TURNED = 1_024, 64
NO_SAMPLE = -1  # The third of a pair.


@dataclass(frozen=True)
class SampleStandards:
    """Each sample's mean and standard deviation, roughly, over both groups."""

    centres: np.ndarray
    spreads: np.ndarray

    def of(self, samples: np.ndarray) -> np.ndarray:
        values = np.subtract(samples, self.centres, dtype=np.float32)
        values *= (1 / self.spreads).astype(np.float32)
        return values


class TupleStatistic(AccumulatingStatistic[np.ndarray]):
    """A statistic of all samples at once, each centred and scaled by its `standard`."""

    def __init__(self, standard: SampleStandards) -> None:
        super().__init__()
        self._standard = standard

    @property
    def bytes_per_sample(self) -> int:
        return 1

    @property
    def settings(self) -> dict[str, Any]:
        return {"samples": len(self._standard.centres)}

    def check(self, traces: TraceSet) -> None:
        traces.require_column("group")


class TupleScreen(TupleStatistic):
    """Gives the tuples of `size` samples, as rows of three, in which the groups differ most.

    Tuples with a sample that is `known` to leak would crowd out the others, so those get a list of
    their own. A sample may stand twice in a triple.
    """

    stored_name = "TupleScreen"
    task = "Screening tuples"

    def __init__(self, standard: SampleStandards, size: int, known: np.ndarray) -> None:
        super().__init__(standard)
        self._size, self._known, n = size, known, len(known)
        firsts = range(0, n - NEAR, NEAR)
        self._blocks = [range(at, min(at + 2 * NEAR, n)) for at in firsts]
        if n <= MOST_FOR_ALL:
            self._blocks = [range(n)]

    def bytes_for_pairs(self, n_samples: int) -> int:
        triples = math.comb(n_samples + 2, 3) * (self._size == 3)
        return 4 * (triples + 5 * sum(len(block) ** 2 for block in self._blocks))

    def add(self, batch: Batch) -> None:
        groups = group_labels(batch.columns["group"])
        counts, tasks = self._total("counts", (2,), np.int64), []
        counts += np.bincount(groups, minlength=2)
        values = [self._standard.of(batch.samples[groups == group]) for group in (0, 1)]

        def add_pairs(x: np.ndarray, total: np.ndarray) -> None:
            total += x.T @ x

        for at, block in enumerate(self._blocks):
            totals = self._total(f"pairs-{at}", (2, len(block), len(block)), np.float32)
            tasks += [
                partial(add_pairs, x[:, block.start : block.stop], total)
                for x, total in zip(values, totals, strict=True)
            ]
        if self._size == 3:
            # A product of three changes its sign with them, so one sum gives the difference.
            both = np.ascontiguousarray(np.vstack([values[0], -values[1]]).T)

            def add_triples(middle: int, total: np.ndarray) -> None:
                for at in range(0, both.shape[1], ROWS_IN_CACHE):
                    x = both[:, at : at + ROWS_IN_CACHE]
                    before, after = x[: middle + 1], x[middle:]
                    if len(before) < len(after):
                        total += (before * x[middle]) @ after.T
                    else:
                        total += before @ (after * x[middle]).T

            for at in range(len(both)):
                total = self._total(f"triples-{at}", (at + 1, len(both) - at), np.float32)
                tasks.append(partial(add_triples, at, total))
        with one_blas_thread():
            in_threads(lambda task: task(), tasks)

    def conclude(self, curves: Curves, subject: TraceSummary) -> np.ndarray:
        picked = []
        for hidden in [self._known] + [np.zeros_like(self._known)] * bool(self._known.any()):
            best = (self._pairs if self._size == 2 else self._triples)(curves, ~hidden)
            found, strengths = map(np.concatenate, zip(*best, strict=True))
            found, first = np.unique(found[strengths > 0], axis=0, return_index=True)
            picked.append(found[np.argsort(-strengths[strengths > 0][first])[:N_PICKED]])
        return np.unique(np.concatenate(picked), axis=0)

    def _pairs(self, sums: Curves, kept: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        n0, n1 = np.maximum(sums["counts"], 1).tolist()
        for at, block in enumerate(self._blocks):
            first, second = sums[f"pairs-{at}"]
            # On Gaussian samples, the variance of a product is 1 + ρ².
            strength = (first / n0 - second / n1) ** 2 / (1 + ((first + second) / (n0 + n1)) ** 2)
            strength *= np.outer(*[kept[block.start : block.stop]] * 2)
            np.fill_diagonal(strength, 0)
            rows, columns = _best_of_rows(strength)
            pairs = np.sort([rows, columns], axis=0) + block.start
            yield np.vstack([pairs, np.full(len(rows), NO_SAMPLE)]).T, strength[rows, columns]

    def _triples(self, sums: Curves, kept: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rho = sums["pairs-0"].sum(axis=0) / int(sums["counts"].sum())
        for j in range(len(kept)):
            ij, jk, ik = rho[: j + 1, j, np.newaxis], rho[j, j:], rho[: j + 1, j:]
            variance = 1 + 2 * (ij**2 + jk**2 + ik**2) + 8 * ij * jk * ik
            strength = sums[f"triples-{j}"] ** 2 / np.maximum(variance, 1)
            strength *= np.outer(kept[: j + 1], kept[j:]) & kept[j]
            strength[j, 0] = 0
            _, cells = _best_of_rows(strength.reshape(1, -1))
            i, k = np.divmod(cells, strength.shape[1])
            yield np.array([i, np.full(len(i), j), j + k]).T, strength[i, k]


def _best_of_rows(strength: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    most = min(PICKED_A_SAMPLE, strength.shape[1])
    columns = np.argpartition(strength, -most, axis=1)[:, -most:]
    return np.repeat(np.arange(len(strength)), most), columns.reshape(-1)


class TupleTest(TupleStatistic):
    """Gives each tuple's z, which compares the groups' mean products."""

    stored_name = "TupleTest"
    task = "Testing tuples"

    def __init__(self, standard: SampleStandards, tuples: np.ndarray) -> None:
        super().__init__(standard)
        self._tuples = tuples

    def bytes_for_pairs(self, n_samples: int) -> int:
        return 48 * len(self._tuples)

    def add(self, batch: Batch) -> None:
        groups = group_labels(batch.columns["group"])
        sums = self._total("powers", (2, 3, len(self._tuples)))
        for group, own in enumerate(sums):
            rows = np.flatnonzero(groups == group)
            _add_powers(batch.samples, rows, self._standard.centres, self._tuples, own)

    def conclude(self, curves: Curves, subject: TraceSummary) -> np.ndarray:
        return z_scores([curves["powers"]])[0, 0]


@kernel(fastmath={"reassoc"})
def _add_powers(
    samples: np.ndarray, rows: np.ndarray, centres: np.ndarray, tuples: np.ndarray, sums: np.ndarray
) -> None:
    """Some rows at a time are turned into columns, so that each tuple is a vector loop."""
    # NO_SAMPLE names the last row, which stays all ones.
    x = np.ones((len(centres) + 1, ROWS_TURNED), np.float32)
    for first in range(0, len(rows), ROWS_TURNED):
        count = min(ROWS_TURNED, len(rows) - first)
        for at in range(count):
            row = samples[rows[first + at]]
            for column in range(len(centres)):
                x[column, at] = row[column] - centres[column]
        for number in range(len(tuples)):
            a, b, c = x[tuples[number, 0]], x[tuples[number, 1]], x[tuples[number, 2]]
            total = squares = np.float32(0)
            for at in range(count):
                product = a[at] * b[at] * c[at]
                total, squares = total + product, squares + product * product
            sums[0, number] += count
            sums[1, number] += total
            sums[2, number] += squares
