"""Many specific tests from one read: each bit, or each value, of some bytes splits the traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from ...traces import Batch, TraceSet
from ...traces.spans import spans_of
from ..results import TraceSummary, require_signal
from ..statistic import AccumulatingStatistic, Curves
from ..variables import Variable
from .columns import TestedColumns
from .ttest.scores import z_scores
from .verdicts import LEAST_TRACES

# One value in 256 has few traces. With fewer than this, a single glitch could raise an alarm.
LEAST_OF_A_VALUE = 10
PIVOT_TRACES = 64
POWERS_AT_A_TIME = 1 << 22

SplitBy = Literal["bit", "value"]


class Splits(NamedTuple):
    """The tests of a run of bytes: by each bit, or of each value against all others."""

    variable: Variable
    by: SplitBy

    @property
    def n_tests(self) -> int:
        return self.variable.n_parts * (8 if self.by == "bit" else 256)

    def groups(self, test: int) -> str:
        """Return one test as `--groups` takes it."""
        part, which = divmod(test, self.n_tests // self.variable.n_parts)
        byte = self.variable.singles()[part].label
        return f"{byte}/bit:{which}" if self.by == "bit" else f"{byte}={which:#04x}"

    def members(self, batch: Batch) -> np.ndarray:
        """Return traces x tests: whether the bit is set, or the byte has the value."""
        values = self.variable.values(batch.columns)
        if self.by == "bit":
            return np.unpackbits(values, axis=1, bitorder="little")
        return (values[..., np.newaxis] == np.arange(256)).reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class SplitScores:
    """`z` is the largest |z| of any test, orders x samples, and `tests` says which that is.

    `skipped` tests had too few traces in a group.
    """

    splits: Splits
    z: np.ndarray
    tests: np.ndarray
    skipped: int
    subject: TraceSummary


class SplitTests(AccumulatingStatistic[list[SplitScores]]):
    """Gives each split the z of the t-test of single samples, at orders 1 to `highest`.

    Its state is each split's power sums in one group. The other group has the rest.
    """

    stored_name = "SplitTests"
    task = "Running the specific tests"

    def __init__(self, splits: Sequence[Splits], highest: int, excluded: tuple[range, ...]) -> None:
        super().__init__()
        self._splits, self._highest, self._excluded = splits, highest, excluded
        self._n_tests, self._n_powers = sum(each.n_tests for each in splits), 2 * highest + 1
        self._pivots = self._units = self._kept = np.empty(0)
        self._among = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self._splits for name in each.variable.columns))

    @property
    def bytes_per_sample(self) -> int:
        return 8 * self._n_powers * (self._n_tests + 1)

    @property
    def settings(self) -> dict[str, Any]:
        splits = [[each.variable.label, each.by] for each in self._splits]
        return {"splits": splits, "highest order": self._highest}

    def check(self, traces: TraceSet) -> None:
        TestedColumns(traces.axis, asked=self._excluded).require_fit(traces.name)
        self._among = self._n_tests * self._highest * traces.n_samples
        for each in self._splits:
            each.variable.check(traces)

    def prepare(self, window: TraceSet) -> None:
        first = window.read(slice(min(len(window), PIVOT_TRACES)), columns=()).samples.astype(float)
        self._pivots, spans = np.median(first, axis=0), np.ptp(first, axis=0)
        self._units = np.where(spans > 0, spans, 1)
        self._kept = TestedColumns(window.axis, asked=self._excluded).kept

    def add(self, batch: Batch) -> None:
        width = self._n_powers * len(self._pivots)
        for rows in spans_of(len(batch.samples), max(64, POWERS_AT_A_TIME // width)):
            some = batch.rows(rows)
            powers = np.ones((len(some.samples), self._n_powers, len(self._pivots)))
            centred = (some.samples - self._pivots) / self._units
            for power in range(1, self._n_powers):
                np.multiply(powers[:, power - 1], centred, out=powers[:, power])
            powers = powers.reshape(-1, width)
            self._total("all", (width,))[:] += powers.sum(axis=0)
            for at, splits in enumerate(self._splits):
                members = splits.members(some).T.astype(float)
                adder = members if splits.by == "bit" else sparse.csr_array(members)
                self._total(f"splits-{at}", (splits.n_tests, width))[:] += adder @ powers

    def measure(self) -> Curves:
        whole = self._filled("all").reshape(self._n_powers, -1)
        shape = len(self._splits), self._highest, whole.shape[1]
        largest, tests = np.zeros(shape), np.zeros(shape, int)
        skipped = np.zeros((len(self._splits), 1), int)
        for at, splits in enumerate(self._splits):
            least = LEAST_TRACES if splits.by == "bit" else LEAST_OF_A_VALUE
            for test, own in enumerate(self._parts[f"splits-{at}"].reshape(-1, *whole.shape)):
                sums = np.array([own, whole - own])
                if sums[:, 0, 0].min() < least:
                    skipped[at] += 1
                    continue
                z = np.abs(z_scores([sums], among=self._among)[0]) * self._kept
                tests[at][z > largest[at]] = test
                np.maximum(largest[at], z, out=largest[at])
        varies = (whole[2] > 0) & self._kept.astype(bool)
        return {"z": largest, "tests": tests, "skipped": skipped, "varies": varies}

    def conclude(self, curves: Curves, subject: TraceSummary) -> list[SplitScores]:
        require_signal(curves["varies"], subject)
        return [
            SplitScores(splits, curves["z"][at], curves["tests"][at], int(skipped[0]), subject)
            for at, (splits, skipped) in enumerate(
                zip(self._splits, curves["skipped"], strict=True)
            )
        ]
