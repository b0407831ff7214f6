"""Pearson's correlation of every guess with every sample, in one pass."""

import copy
from collections.abc import Callable, Iterable
from itertools import count, takewhile
from typing import Any, Self

import numpy as np
import psutil

from ...errors import InputError
from ...traces import Batch, TraceSet
from ...traces.threads import in_threads
from ..results import Subject
from ..statistic import Curves, State, Statistic
from .scores import Scores
from .sums import Sums, bytes_per_point, empty_sums, inverse_deviations, restored_sums
from .targets import Target

LEAST_TRACES = 4
# The counts of traces, in each decade, at which the guesses are scored along the way.
STEPS = (10, 15, 20, 30, 50, 70)


class Cpa(Statistic[Scores]):
    """Order 1. With `history` it notes each guess's score at its milestones.

    An `experiment` gives the scores alone, and not the correlation at each point.
    """

    stored_name = "Cpa"

    order = 1

    def __init__(self, target: Target, *, history: bool = True, experiment: bool = False) -> None:
        self._target, self._history, self._curves = target, history, not experiment
        self.can_grow = not experiment  # Its range moves when the set grows.
        self._forget()

    def _forget(self) -> None:
        self._sums: Sums | None = None
        self._noted: dict[int, np.ndarray] = {}

    @property
    def columns(self) -> tuple[str, ...]:
        return self._target.columns

    @property
    def settings(self) -> dict[str, Any]:
        target = {"prediction": str(self._target), "guesses": self._target.n_guesses}
        return target | {"order": self.order, "history": self._history}

    @property
    def bytes_per_sample(self) -> int:
        return bytes_per_point(self._target)

    @property
    def _result_bytes_per_point(self) -> int:
        return 4 * len(self._target.parts) * self._target.n_guesses * self._curves

    def check(self, traces: TraceSet) -> None:
        self._target.check(traces)
        if len(traces) < LEAST_TRACES:
            raise InputError(
                f"{traces.name} has only {len(traces)} trace(s) to attack. A correlation needs at "
                f"least {LEAST_TRACES}, and a key some tens."
            )
        # The state can be done in windows, but their results are joined.
        needed = self._result_bytes_per_point * traces.n_samples
        if self.order == 1 and needed > (spare := psutil.virtual_memory().available // 4):
            raise InputError(
                f"the correlations at the {traces.n_samples:,} samples of {traces.name} need "
                f"{needed / 1e6:,.0f} MB of memory, and {spare / 1e6:,.0f} MB can be spared. "
                "Choose a window with --samples A:B, or fewer bytes, as in --variable sbox:0-3."
            )

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._forget()
        return fresh

    def add(self, batch: Batch) -> None:
        self._add_points(batch.samples, batch.columns)

    def _add_points(self, points: np.ndarray, columns: Any) -> None:
        self._sums = self._sums or empty_sums(self._target, points)
        self._sums.add(points, {name: columns[name] for name in self.columns})

    def merge(self, other: Any) -> None:
        if other.settings != self.settings:
            raise InputError("cannot merge attacks with different settings. Make both alike.")
        if self._sums is None:
            self._sums, self._noted = copy.deepcopy((other._sums, other._noted))
        elif other._sums is not None:
            self._sums.merge(other._sums)

    def state(self) -> State:
        noted = {f"scores/{count}": scores for count, scores in self._noted.items()}
        return (self._sums.state() if self._sums else {}) | noted

    def restore(self, state: State) -> None:
        self._sums = restored_sums(self._target, state)
        names = (name for name in state if name.startswith("scores/"))
        self._noted = {int(name.removeprefix("scores/")): state[name] for name in names}

    def milestones(self, n_traces: int) -> Iterable[int]:
        steps = (step * 10**decade for decade in count() for step in STEPS)
        return list(takewhile(lambda step: step <= n_traces, steps)) if self._history else ()

    def reached(self) -> None:
        correlate, parts = self._correlator(), range(len(self._target.parts))
        scores = in_threads(lambda part: _scores(correlate(part)), parts)
        self._noted[self._seen().count] = np.array(scores)

    def _seen(self) -> Sums:
        if self._sums is None:
            raise InputError("there is no result before any traces. Add some first.")
        return self._sums

    def _correlator(self) -> Callable[[int], np.ndarray]:
        """Return the function that gives one part's correlations: guesses x points."""
        sums = self._seen()
        scales = inverse_deviations(sums.variances())
        return lambda part: sums.scaled_covariances(part, scales)

    def _n_points(self, n_summed: int) -> int:
        return n_summed

    def measure(self) -> Curves:
        correlate, variances, target = self._correlator(), self._seen().variances(), self._target
        width = self._n_points(len(variances)) * self._curves
        curves = np.empty((len(target.parts), target.n_guesses, width), np.float32)

        def measure_part(part: int) -> np.ndarray:
            correlations = correlate(part)
            curves[part] = correlations[:, :width]
            return _scores(correlations)

        last = np.array(in_threads(measure_part, range(len(target.parts))))
        counts, scores = zip(
            *sorted((self._noted | {self._seen().count: last}).items()), strict=True
        )
        return {
            "correlations": curves,
            "scores": np.array(scores)[..., np.newaxis],
            "counts": np.array(counts)[:, np.newaxis],
            "varies": variances > 0,
        }

    def conclude(self, curves: Curves, subject: Subject) -> Scores:
        return Scores.of(curves, subject)


def _scores(correlations: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(correlations.max(axis=1), -correlations.min(axis=1)), 1)
