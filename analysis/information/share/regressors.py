"""The known bits that samples are fitted to, and what all passes that fit them have in common."""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ....traces import Batch, TraceSet
from ...statistic import Curves, Outcome, State, Statistic
from ..variables import INTERMEDIATES, Variable

# It bounds the temporary arrays.
ROWS_AT_A_TIME = 4_096


@dataclass(frozen=True)
class Regressors:
    """The bits of the `secret` variable, of the public `text`, and of the XORs of some `pairs`.

    The text's own leak is no noise, and under a fixed key it would pass for the secret's. A pair
    names two bytes, counting on from the secret's to the text's.
    """

    secret: Variable
    text: Variable | None = None
    pairs: tuple[tuple[int, int], ...] = ()

    @classmethod
    def around(cls, named: Variable, traces: TraceSet) -> Self:
        """Take all bytes of the `named` variable, and the text that the traces have."""
        secret, known = named.with_neighbours(traces), named.name in INTERMEDIATES
        name = named.columns[0] if known else "plaintext"
        column = traces.columns.get(name)
        if name == named.name or not column or not (known or column.dtype == np.uint8):
            return cls(secret)
        return cls(secret, Variable(name, 0, "value").with_neighbours(traces))

    @property
    def variables(self) -> list[Variable]:
        return [self.secret, self.text] if self.text else [self.secret]

    @property
    def n_secret_bits(self) -> int:
        return 8 * self.secret.n_bytes

    @property
    def first_xor(self) -> int:
        return 8 * sum(each.n_bytes for each in self.variables)

    @property
    def n_bits(self) -> int:
        return self.first_xor + 8 * len(self.pairs)

    def bits(self, batch: Batch) -> np.ndarray:
        values = np.hstack([each.values(batch.columns) for each in self.variables])
        first, second = np.array(self.pairs, int).reshape(-1, 2).T
        xors = np.bitwise_xor(values[:, first], values[:, second])
        return np.unpackbits(np.hstack([values, xors]), axis=1, bitorder="little")


class BitStatistic(Statistic[Outcome]):
    """A pass over the samples and the regressors' bits."""

    # What it sums follows from earlier passes over all the traces.
    can_grow = False

    def __init__(self, regressors: Regressors) -> None:
        self._regressors = regressors

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple({name: 0 for each in self._regressors.variables for name in each.columns})

    @property
    def bytes_per_sample(self) -> int:
        # The rest of the state counts as for pairs, so that the runner never splits the samples.
        return 1

    @property
    def settings(self) -> dict[str, Any]:
        return self._regressors.secret.settings | {"bits": self._regressors.n_bits}

    def check(self, traces: TraceSet) -> None:
        for each in self._regressors.variables:
            each.check(traces)

    def add(self, batch: Batch) -> None:
        for first in range(0, len(batch.samples), ROWS_AT_A_TIME):
            rows = slice(first, first + ROWS_AT_A_TIME)
            columns = {name: batch.columns[name][rows] for name in self.columns}
            some = Batch(batch.samples[rows], columns, batch.indices[rows])
            self._add(self._regressors.bits(some), some.samples, some.indices)

    @abstractmethod
    def _add(self, bits: np.ndarray, samples: np.ndarray, indices: np.ndarray) -> None: ...


class BitSums(BitStatistic[Outcome]):
    """One whose state is plain sums, of these `shapes`."""

    def __init__(self, regressors: Regressors, **shapes: tuple[int, ...]) -> None:
        super().__init__(regressors)
        self._sums = {name: np.zeros(shape) for name, shape in shapes.items()}

    def bytes_for_pairs(self, n_samples: int) -> int:
        return 3 * sum(each.nbytes for each in self._sums.values())

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._sums = {name: np.zeros_like(each) for name, each in self._sums.items()}
        return fresh

    def merge(self, other: Any) -> None:
        for name, theirs in other._sums.items():
            self._sums[name] += theirs

    def state(self) -> State:
        return self._sums

    def restore(self, state: State) -> None:
        self._sums = {name: state[name] for name in self._sums}

    def measure(self) -> Curves:
        return self._sums
