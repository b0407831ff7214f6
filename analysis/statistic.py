"""What the runner needs of a statistic."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from ..errors import InputError
from ..traces import Batch, TraceSet
from .accumulators.class_moments import ClassMoments
from .results import TraceSummary

Outcome = TypeVar("Outcome")
Accumulator = TypeVar("Accumulator")
Curves = dict[str, np.ndarray]
State = dict[str, np.ndarray]


class Statistic(ABC, Generic[Outcome]):
    """Takes batches, merges with another, and gives a frozen result.

    The result comes in two steps, so that a set too wide for memory can be done window by window:
    `measure` gives arrays whose last axis can be joined across windows, and `conclude` judges them.

    The runner shows it traces in order, and merges only the range that follows its own. A fresh
    one must pickle, to reach a cluster's workers, and its state must not grow with the traces.
    """

    # Its name in a checkpoint. That and the keys of `settings` and `state` are the file's format.
    stored_name: ClassVar[str]
    # False if the settings follow from the number of traces, so that no more can be added.
    can_grow = True
    # True if a checkpoint that lacks its state, or has it for other settings, is still of use.
    # The state is then computed from the traces.
    catches_up = False

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The columns that `add` reads."""

    @property
    @abstractmethod
    def bytes_per_sample(self) -> int:
        """The size of the state."""

    def bytes_for_pairs(self, n_samples: int) -> int:
        """The memory for whatever joins one sample to another. Any of it rules out windows."""
        return 0

    @abstractmethod
    def check(self, traces: TraceSet) -> None:
        """Refuse unfit traces before the long pass, as far as their columns can tell."""

    def prepare(self, window: TraceSet) -> None:
        """Learn what it must know of a window beforehand, after any `restore`. `fresh` keeps it."""

    @abstractmethod
    def fresh(self) -> Self:
        """Return a statistic with the same settings, which has seen nothing."""

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Take in a batch of traces that passed `check`."""

    @abstractmethod
    def merge(self, other: Any) -> None:
        """Take in all that `other`, of the same kind and settings, has seen."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that shapes the state, as JSON values, and nothing that only judges it."""

    @abstractmethod
    def state(self) -> State:
        """Return all that it has seen, as named numeric arrays. They may be its own, not copies."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Make a fresh statistic the one that gave `state`. It may keep and change the arrays."""

    def milestones(self, n_traces: int) -> Iterable[int]:
        """Return the counts of traces at which the runner is to call `reached`.

        So that a grown set can go on, they depend on `n_traces` only in ending there.
        """
        return ()

    def reached(self) -> None:
        """Note something in the state, which now holds exactly the traces up to a milestone."""

    @abstractmethod
    def measure(self) -> Curves: ...

    @abstractmethod
    def conclude(self, curves: Curves, subject: TraceSummary) -> Outcome: ...


class MomentStatistic(Statistic[Outcome]):
    """A statistic whose state is the moments of classes of traces."""

    def __init__(self, n_classes: int, highest: int) -> None:
        self._n_classes, self._highest = n_classes, highest
        self._moments: ClassMoments | None = None

    @abstractmethod
    def _classes(self, batch: Batch) -> np.ndarray:
        """Return each trace's class, as uint8."""

    @property
    def bytes_per_sample(self) -> int:
        return ClassMoments.bytes_per_sample(self._n_classes, self._highest)

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._moments = None
        return fresh

    def add(self, batch: Batch) -> None:
        self._moments_for(batch.samples.shape[1]).add(batch.samples, self._classes(batch))

    def merge(self, other: "MomentStatistic[Outcome]") -> None:
        """Add all that another, with the same settings and samples, has seen."""
        if (other._n_classes, other._highest) != (self._n_classes, self._highest):
            raise InputError("cannot merge statistics of different orders. Make both alike.")
        if other._moments is not None:
            self._moments_for(other._moments.pivots.shape[1]).merge(other._moments)

    @property
    def settings(self) -> dict[str, Any]:
        return {"classes": self._n_classes, "highest moment": self._highest}

    def state(self) -> State:
        return state_of("moments", self._moments)

    def restore(self, state: State) -> None:
        self._moments = restored(ClassMoments, "moments", state)

    def _moments_for(self, n_samples: int) -> ClassMoments:
        if self._moments is None:
            self._moments = ClassMoments.empty(self._n_classes, n_samples, self._highest)
        return self._moments

    def _seen(self) -> ClassMoments:
        if self._moments is None:
            raise InputError("there is no result before any traces. Call `update` first.")
        return self._moments


def nested(name: str, state: State) -> State:
    """Return a part's state with its arrays named `name/...`, to be joined with others by `|`."""
    return {f"{name}/{key}": array for key, array in state.items()}


def part_of(name: str, state: State) -> State:
    """Undo `nested`."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: array for key, array in state.items() if key.startswith(prefix)}


def state_of(name: str, accumulator: Any) -> State:
    """Return the fields of a dataclass of arrays and numbers, under `name`. None has none."""
    names = [each.name for each in fields(accumulator)] if accumulator is not None else []
    return nested(name, {each: np.asarray(getattr(accumulator, each)) for each in names})


def restored(kind: type[Accumulator], name: str, state: State) -> Accumulator | None:
    """Undo `state_of`."""
    if not (arrays := part_of(name, state)):
        return None
    plain = {each.name for each in fields(kind) if each.type in (bool, int, float)}  # pyright: ignore[reportArgumentType]
    return kind(**{key: each.item() if key in plain else each for key, each in arrays.items()})
