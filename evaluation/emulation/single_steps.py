"""Tests each instruction by itself, for all fixed inputs and models, from as few replays as can be.

One replay serves all models. Inputs that vary the same secrets have the very same traces in their
random group, which are therefore run once. Each test still sees what it would see alone.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...analysis import TTest
from ...analysis.accumulators.class_moments import ClassMoments
from ...analysis.results import NoSignalError, TraceSummary
from ...analysis.runner import run
from ...analysis.statistic import AccumulatingStatistic, Curves, Statistic, state_of_each
from ...emulation.calling.calls import Call, Replay
from ...emulation.leakage_traces import EmulatedTraces, tasks
from ...emulation.replay import lane_sums
from ...emulation.replay.interpreter import LANES
from ...emulation.replay.lane_sums import HIGHEST, LEVELS, N_FIELDS, PIVOT, LaneSums, SampleRule
from ...runtime.threads import in_threads, thread_count
from ...traces import Batch, TraceSet
from ...traces.spans import length
from ...traces.views import Selection
from .side_by_side import summed

# The sums take about 4 kB a step. Longer code is tested a set at a time, and if need be in windows.
MOST_STEPS = 1 << 18
# So many traces give the pivots, and come before the curve's first point.
# Fewer than LEAST_TASK are not worth a thread.
PILOT, LEAST_TASK = LANES, 4 * LANES
WAVE_BYTES = 1 << 26
CURVE = "curve/counts", "curve/peaks"


def results_of(
    sets: Sequence[EmulatedTraces],
    apart: Replay,
    window: slice,
    width: int,
    statistics: Sequence[Statistic[Any]],
) -> list[list[Any]]:
    """Return each set's results, or none if its traces are all the same.

    The sets vary the same secrets, and the replay has all their models `apart`.
    """
    test, *others = statistics
    is_plain = not others and width == 1 and not sets[0].noise and window.stop <= MOST_STEPS
    if is_plain and isinstance(test, TTest) and 2 * test.highest <= HIGHEST:
        tests = _TTests(sets, apart.varying(sets[0].fixed or ()), window, test)
        return run(_Numbers(Selection(sets[0], samples=window)), [tests])[0]
    found = [[] for _ in sets]
    for own, traces in zip(found, sets, strict=True):
        with suppress(NoSignalError):
            own += run(summed(traces, window, width), statistics)
    return found


class _Numbers(TraceSet):
    """Gives the runner the traces' numbers and groups, and zeros that take no room for samples."""

    def __init__(self, traces: TraceSet) -> None:
        shape, columns = (len(traces), traces.n_samples), {"group": traces.columns["group"]}
        super().__init__(traces.origin, shape, np.dtype(np.uint8), columns, traces.scale)
        self._traces, self.rows_at_once = traces, 2 * LEAST_TASK * thread_count()

    def _column(self, name: str, rows: slice) -> np.ndarray:
        return self._traces.column(name, rows)

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        return np.broadcast_to(np.uint8(0), (length(rows), length(window)))


@dataclass
class _Sums:
    count: int
    columns: np.ndarray

    def merge(self, other: "_Sums") -> None:
        self.count += other.count
        lane_sums.add_columns(*(each.columns.reshape(-1, N_FIELDS) for each in (self, other)))


class _Population:
    """One `group` of some traces, with the distinct rules of the sets that have it."""

    def __init__(self, traces: EmulatedTraces, group: int) -> None:
        self.traces, self.group = traces, group
        self.rules: list[SampleRule] = []
        # The levels and pivots of its first traces, and their checksum.
        self.known, self.mark = np.array([np.nan, np.nan, np.nan, 0]), 0

    def place_of(self, rule: SampleRule) -> int:
        for at, each in enumerate(self.rules):
            if all(np.array_equal(a, b) for a, b in zip(each, rule, strict=True)):  # pyright: ignore
                return at
        self.rules.append(rule)
        return len(self.rules) - 1


class _TTests(AccumulatingStatistic[list[list[Any]]]):
    """Makes the traces whose numbers it is given, and gives the result of a `test` on each set."""

    stored_name = "EmulatedTTests"
    task = "Testing instructions"
    accumulators: ClassVar = {"sums": _Sums}

    def __init__(
        self, sets: Sequence[EmulatedTraces], replay: Replay, window: slice, test: TTest
    ) -> None:
        super().__init__()
        self._replay, self._test, self._first = replay, test, window.start
        self._views = [Selection(each, samples=window) for each in sets]
        inputs = [tuple((each.fixed or {}).items()) for each in sets]
        distinct = [*dict.fromkeys(inputs)]
        self._code = _digest(replay.call, distinct)
        own = [_Population(sets[0], 1), *(_Population(sets[inputs.index(x)], 0) for x in distinct)]
        # For each set and group, its population and which of the rules there is its own.
        self._populations, self._places = (
            own,
            [
                [(at, own[at].place_of(each.rule)) for at in (1 + distinct.index(fixed), 0)]
                for each, fixed in zip(sets, inputs, strict=True)
            ],
        )
        is_timed = any(each.rule.times is not None for each in sets)
        self._window = slice(0 if is_timed else window.start, window.stop)
        in_threads(self._settle, self._populations)

    def _settle(self, population: _Population) -> None:
        """About the mean of a few traces, the sums lose few digits, however the rest lie."""
        pilot = self._summed(population, slice(0, min(PILOT, len(population.traces))))
        pilot.columns[..., PIVOT] = np.rint(pilot.columns[..., 0] / max(pilot.count, 1))
        population.known = pilot.columns[..., LEVELS : PIVOT + 1].astype(np.float32)
        population.mark = zlib.crc32(pilot.columns[..., :2].tobytes())

    def _summed(self, population: _Population, rows: slice) -> _Sums:
        sums = LaneSums(
            population.rules, self._replay.program.channels, self._window, population.known
        )
        count = population.traces.pour(self._replay, rows, self._window, population.group, sums)
        return _Sums(count, sums.columns)

    @property
    def bytes_per_sample(self) -> int:
        return 8 * N_FIELDS * sum(len(each.rules) for each in self._populations)

    def bytes_for_pairs(self, n_samples: int) -> int:
        return 1  # It knows nothing of windows.

    @property
    def settings(self) -> dict[str, Any]:
        """A checkpoint cannot tell the code from samples that are all zero."""
        marks = [each.mark for each in self._populations]
        own = {"code and inputs": self._code, "first traces": marks, "sets": len(self._views)}
        return self._test.settings | own

    def check(self, traces: TraceSet) -> None:
        self._test.check(self._views[0])

    def milestones(self, n_traces: int) -> Iterable[int]:
        return self._test.milestones(n_traces)

    def add(self, batch: Batch) -> None:
        rows = slice(int(batch.indices[0]), int(batch.indices[-1]) + 1)
        parts = tasks(self._replay, rows, slice(0, 0), least=LEAST_TASK)
        work = [(at, part) for part in parts for at in range(len(self._populations))]
        # Each task has sums of its own, so only a few are begun at a time.
        size = thread_count() * self.bytes_per_sample * length(self._window)
        wave = thread_count() * max(1, WAVE_BYTES * len(self._populations) // size)
        for first in range(0, len(work), wave):
            self._add_wave(work[first : first + wave])

    def _add_wave(self, work: Sequence[tuple[int, slice]]) -> None:
        done = in_threads(lambda task: self._summed(self._populations[task[0]], task[1]), work)
        for (at, _), sums in zip(work, done, strict=True):
            if (total := self._parts.setdefault(f"sums{at}", sums)) is not sums:
                total.merge(sums)

    def reached(self) -> None:
        for at, test in enumerate(self._tests()):
            test.reached()
            self._parts |= {_point(name, at): test.state()[name] for name in CURVE}

    def _tests(self) -> Iterator[TTest]:
        """Yield the test of each set, as it would stand if it had read the traces itself."""
        no_points, steps = self._test.fresh().state(), slice(self._first - self._window.start, None)
        for at, places in enumerate(self._places):
            sums = [self._filled(f"sums{number}") for number, _ in places]
            columns = [
                each.columns[steps, rule] for each, (_, rule) in zip(sums, places, strict=True)
            ]
            moments = ClassMoments(
                np.array([each.count for each in sums]),
                np.array([each[:, PIVOT] for each in columns]),
                np.array([each[:, : 2 * self._test.highest].T for each in columns], order="C"),
                lane_sums.levels_of(*columns),
            )
            points = {name: self._parts.get(_point(name, at), no_points[name]) for name in CURVE}
            test = self._test.fresh()
            test.restore(points | state_of_each("moments", [moments]))
            yield test

    def measure(self) -> Curves:
        return {
            f"{at} {name}": curve
            for at, test in enumerate(self._tests())
            for name, curve in test.measure().items()
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> list[list[Any]]:
        found, own = [[] for _ in self._views], [{} for _ in self._views]
        for key, curve in curves.items():
            at, name = key.split(" ")
            own[int(at)][name] = curve
        for results, each, view in zip(found, own, self._views, strict=True):
            with suppress(NoSignalError):
                results.append(self._test.conclude(each, TraceSummary.of(view)))
        return found


def _digest(call: Call, inputs: object) -> str:
    """The first traces would not show a change that only rare values reach."""
    described = [value for name, value in vars(call).items() if name != "image"]
    return hashlib.sha256(repr([call.image.segments, described, inputs]).encode()).hexdigest()[:16]


def _point(name: str, number: int) -> str:
    return f"{name.replace('/', ' ')} {number}"
