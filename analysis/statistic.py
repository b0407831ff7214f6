"""What the runner needs of a statistic, and the usual ways to keep its state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from ..errors import InputError
from ..traces import Batch, TraceSet
from .accumulators.class_moments import ClassMoments
from .results import TraceSummary
from .variables import Variable

Outcome = TypeVar("Outcome")
Part = TypeVar("Part")
Curves = dict[str, np.ndarray]
State = dict[str, np.ndarray]
NO_TRACES = "there is no result before any traces. Add some first."


class Statistic(ABC, Generic[Outcome]):
    """Takes batches, merges with another, and gives a frozen result.

    The result comes in two steps, so that a set too wide for memory can be done window by window:
    `measure` gives arrays whose last axis can be joined across windows, and `conclude` judges them.

    The runner shows it traces in order, and merges only the range that follows its own. A fresh
    one must pickle, to reach a cluster's workers, and its state must not grow with the traces.
    """

    # Its name in a checkpoint. That and the keys of `settings` and `state` are the file's format.
    stored_name: ClassVar[str]
    # What the progress line calls a pass in which it is the first statistic.
    task = "Analysing"
    # False if the settings follow from the number of traces, so that no more can be added.
    can_grow = True
    # True if a checkpoint that lacks its state, or has it for other settings, is still of use.
    # The state is then computed from the traces.
    catches_up = False
    # It gains from batches of up to so many traces, and gets them where they take no memory.
    best_rows = 0
    # The modules of a user's own that it needs. A cluster's workers are sent their code.
    user_modules: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `add` reads."""
        return ("group",)

    @property
    @abstractmethod
    def bytes_per_sample(self) -> int:
        """The size of the state."""

    @property
    def depends_on_batches(self) -> bool:
        """Whether it matters, beyond rounding, where one batch ends and the next begins."""
        return False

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
    def measure(self) -> Curves:
        """The runner calls it last, so one that only the runner uses may use up its state."""

    @abstractmethod
    def conclude(self, curves: Curves, subject: TraceSummary) -> Outcome: ...

    def _require_alike(self, other: "Statistic[Any]") -> None:
        for name, value in self.settings.items():
            if other.settings.get(name) != value:
                raise InputError(f"cannot merge statistics that differ in {name}. Make both alike.")


class AccumulatingStatistic(Statistic[Outcome]):
    """A statistic whose state is named parts, each made when `add` first asks for it.

    A part is an array, which merges by addition, or an accumulator: a dataclass of arrays and
    numbers that has a `merge`.
    """

    # The class of each accumulator, by its name less any number at the end.
    accumulators: ClassVar[dict[str, type]] = {}

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}

    def _part(self, name: str, make: Callable[..., Part], *args: Any, **keywords: Any) -> Part:
        if name not in self._parts:
            self._parts[name] = make(*args, **keywords)
        return self._parts[name]

    def _total(self, name: str, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
        return self._part(name, np.zeros, shape, dtype)

    def _filled(self, name: str) -> Any:
        if name not in self._parts:
            raise InputError(NO_TRACES)
        return self._parts[name]

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._parts = {}
        return fresh

    def merge(self, other: Any) -> None:
        self._require_alike(other)
        for name, theirs in other._parts.items():
            if name not in self._parts:
                self._parts[name] = copy.deepcopy(theirs)
            elif isinstance(theirs, np.ndarray):
                self._parts[name] += theirs
            else:
                self._parts[name].merge(theirs)

    def state(self) -> State:
        state = {}
        for name, part in self._parts.items():
            state |= {name: part} if isinstance(part, np.ndarray) else state_of(name, part)
        return state

    def restore(self, state: State) -> None:
        """Whatever else is under a `name/` is left for a subclass."""
        self._parts = {}
        for name in dict.fromkeys(key.partition("/")[0] for key in state):
            if name in state:
                self._parts[name] = state[name]
            elif kind := self.accumulators.get(name.rstrip("0123456789")):
                self._parts[name] = restored(kind, name, state)

    def measure(self) -> Curves:
        return self._parts


class MomentStatistic(AccumulatingStatistic[Outcome]):
    """A statistic whose state is the moments of classes of traces."""

    accumulators: ClassVar = {"moments": ClassMoments}

    def __init__(self, n_classes: int, highest: int) -> None:
        super().__init__()
        self._n_classes, self._highest = n_classes, highest

    @abstractmethod
    def _classes(self, batch: Batch) -> np.ndarray:
        """Return each trace's class, as uint8."""

    @property
    def bytes_per_sample(self) -> int:
        return ClassMoments.bytes_per_sample(self._n_classes, self._highest)

    @property
    def settings(self) -> dict[str, Any]:
        return {"classes": self._n_classes, "highest moment": self._highest}

    def add(self, batch: Batch) -> None:
        self._moments_for(batch.samples.shape[1]).add(batch.samples, self._classes(batch))

    def _moments_for(self, n_samples: int) -> ClassMoments:
        return self._part("moments", ClassMoments.empty, self._n_classes, n_samples, self._highest)

    def _seen(self) -> ClassMoments:
        return self._filled("moments")


class VariableStatistic(AccumulatingStatistic[Outcome]):
    """A statistic of how the samples depend on a variable."""

    def __init__(self, variable: Variable) -> None:
        super().__init__()
        self._variable = variable

    @property
    def columns(self) -> tuple[str, ...]:
        return self._variable.columns

    @property
    def settings(self) -> dict[str, Any]:
        return self._variable.settings

    def check(self, traces: TraceSet) -> None:
        self._variable.check(traces)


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


def restored(kind: type[Part], name: str, state: State) -> Part | None:
    """Undo `state_of`."""
    if not (arrays := part_of(name, state)):
        return None
    plain = {each.name for each in fields(kind) if each.type in (bool, int, float)}  # pyright: ignore[reportArgumentType]
    return kind(**{key: each.item() if key in plain else each for key, each in arrays.items()})


def state_of_each(name: str, accumulators: Iterable[Any]) -> State:
    """Return the states of a list, under `name-0`, `name-1` and so on."""
    states = (state_of(f"{name}-{at}", each) for at, each in enumerate(accumulators))
    return {key: array for state in states for key, array in state.items()}


def each_restored(kind: type[Part], name: str, state: State) -> list[Part]:
    """Undo `state_of_each`."""
    found = []
    while each := restored(kind, f"{name}-{len(found)}", state):
        found.append(each)
    return found
