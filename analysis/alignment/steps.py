"""The steps that align, and `process`, which chains them and the filters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, get_args

import numpy as np

from ...errors import InputError, notices
from ...runtime.progress import progress
from ...traces import Scale, TraceSet, open_traces
from ...traces.inputs.opening import TraceSource
from ...traces.spans import length, spans_of
from ...traces.traceset import Column
from ...traces.views import Subset
from ...traces.views.history import add_record
from ...traces.views.selection import BLOCK_ROWS, TraceView
from .aligned import QUALITY, AlignedTraces, Fit, alignments, read_rows
from .calibration import UNKNOWN_PERIOD, clock_period, sample_rows
from .checks import labels_of, review, uneven_dropping
from .filters import Filter, Transform, Transformed
from .need import judge_warping, restrained
from .shifting import Metric, Shifter, inner_window
from .warping import Warper

INPUT_TRACE = "input_trace"
MOST_RECORDED = 1000
# Interrupts are no shorter in a short trace, so that gets more than its share of room.
SHORT_TRACE_SHIFT = 128


class WellAligned(Subset):
    """The traces of at least `min_quality`. The column `input_trace` says which those are."""

    def __init__(self, source: TraceSet, min_quality: float) -> None:
        sizes, lost = np.zeros((2, 3), np.int64)
        earliest: list[int] = []

        def masks() -> Iterator[np.ndarray]:
            with progress("Scoring", len(source)) as advance:
                for rows in spans_of(len(source), BLOCK_ROWS):
                    batch = source.read(rows, slice(0), columns=[QUALITY])
                    poor = batch.columns[QUALITY] < min_quality
                    earliest.extend(batch.indices[poor][: MOST_RECORDED - len(earliest)].tolist())
                    if (labels := labels_of(source, rows)) is not None:
                        sizes[:] += np.bincount(labels, minlength=3)
                        lost[:] += np.bincount(labels[poor], minlength=3)
                    advance(len(poor))
                    yield ~poor

        super().__init__(source, masks())
        if not len(self):
            raise InputError(
                f"no trace of {self.name} reaches the quality {min_quality:g}. Lower "
                "--min-quality (min_quality in a config), or leave it out to see the scores."
            )
        self.columns.setdefault(INPUT_TRACE, Column(np.dtype(np.int64)))
        count = len(source) - len(self)
        record = {"step": "drop", "min_quality": min_quality, "n_dropped": count}
        warnings = []
        if count:
            warnings.append(
                notices.traces_dropped(self.name, count, len(source), min_quality, earliest)
            )
            warnings += uneven_dropping(sizes[:2], lost[:2])
        add_record(self, record | {"dropped": earliest}, warnings)

    def dropped(self) -> Iterator[int]:
        for number, block in enumerate(self._blocks):
            rows = slice(number * BLOCK_ROWS, (number + 1) * BLOCK_ROWS)
            indices = self.source.read(rows, slice(0), columns=()).indices
            yield from indices[np.unpackbits(block, count=len(indices)) == 0].tolist()

    def _column(self, name: str, rows: slice) -> np.ndarray:
        return super()._column(name, rows) if name in self.source.columns else self._indices(rows)


def dropped_traces(traces: TraceSet) -> list[int]:
    """Return the input's indices of the traces that alignment left out of a set."""
    earlier = dropped_traces(traces.source) if isinstance(traces, TraceView) else []
    if not isinstance(traces, WellAligned):
        return earlier
    return sorted([*earlier, *traces.dropped()])


@dataclass(frozen=True, kw_only=True, eq=False)
class Alignment(ABC):
    """What both methods take."""

    name: ClassVar[str]
    max_shift: int | None = None
    reference: int | str | Path | np.ndarray | TraceSet | None = None
    guide: Sequence[Filter] = ()
    min_quality: float | None = None

    def __post_init__(self) -> None:
        if self.max_shift is not None and self.max_shift < 1:
            raise InputError(f"a largest shift of {self.max_shift} moves nothing. Give 1 or more.")
        if self.min_quality is not None and not -1 <= self.min_quality <= 1:
            raise InputError(
                f"no trace has a quality of {self.min_quality}, which is a correlation. "
                "Give a least quality from -1 to 1."
            )

    def view(self, traces: TraceSet) -> TraceSet:
        traces.axis.require_unbroken("an alignment")
        step, n_samples = traces.axis.step, traces.n_samples
        usual = max(n_samples // 10, min(SHORT_TRACE_SHIFT, n_samples // 4))
        radius = -(-self.max_shift // step) if self.max_shift else usual
        radius = min(max(1, int(radius)), n_samples - 1)
        reference, named = self._reference(traces)
        view = AlignedTraces(traces, partial(self._fit, traces, radius), self.guide, reference)
        record = {"step": self.name, "max_shift": radius * step} | view.settings
        record["reference"] = named or f"mean of {len(view.sampled)} traces"
        record["median_quality"] = round(float(np.median(view.sample_quality)), 4)
        # Sets that were aligned apart differ for that alone, and this tells them apart.
        record["time_base"] = view.time_base()
        if self.guide:
            record["guide"] = [each.record() for each in self.guide]
        add_record(view, record, list(review(view, radius, may_warp=isinstance(self, Elastic))))
        if (taken := sorted(set(view.made) & set(traces.columns))) and not alignments(traces):
            view.warn(notices.column_replaced(traces.name, taken))
        return view if self.min_quality is None else WellAligned(view, float(self.min_quality))

    @abstractmethod
    def _fit(
        self, traces: TraceSet, radius: int, sample: np.ndarray, reference: np.ndarray | None
    ) -> Fit:
        """Learn from a `sample` of guides how to align within `radius` samples."""

    def _reference(self, traces: TraceSet) -> tuple[np.ndarray | None, str]:
        """Return the given reference in the codes of `traces`, and its name."""
        given = self.reference
        if given is None:
            return None, ""
        if isinstance(given, int | np.integer):
            row = trace_row(traces, int(given), "the reference")
            return traces.read(slice(row, row + 1), columns=()).samples[0], f"trace {given}"
        is_set = isinstance(given, str | Path | TraceSet)
        opened = open_traces(given if is_set else np.atleast_2d(given))
        if opened.n_samples != traces.n_samples:
            raise InputError(
                f"the reference, {opened.name}, has {opened.n_samples:,} samples, but the traces "
                f"to align have {traces.n_samples:,}. Give one that was cut and filtered alike."
            )
        mean = read_rows(opened, sample_rows(opened)).mean(axis=0, dtype=np.float64)
        if (opened.scale.gain, opened.scale.offset) != (Scale.gain, Scale.offset):
            mean = (opened.scale.volts(mean) + traces.scale.offset) / (traces.scale.gain or 1)
        return mean, opened.name


def trace_row(traces: TraceSet, index: int, whose: str) -> int:
    """Return the row of the trace that has this index in the input."""
    row = traces.row_from(index)
    if traces.row_from(index + 1) == row:
        used = traces.input_range()
        raise InputError(
            f"{whose} trace, {index}, is not among the traces of {traces.name} in use. "
            f"Name one of those, from {used[0]} to {used[-1]}."
        )
    return row


@dataclass(frozen=True, kw_only=True, eq=False)
class Static(Alignment):
    """Shift each trace as a whole, to where the reference's `window` fits it best.

    Traces that are in line already stay as they are. The samples keep their type and values. The
    result has the columns `shift`, by how many samples a trace was late, and `quality`. Samples
    and traces count as in the input, even after decimation.

    max_shift: The most samples that a trace may move, either way.
    reference: A trace's index, a trace, or a file or set whose mean is taken. By default it is
      learnt from the traces.
    guide: Filters for a copy on which the timing is found.
    min_quality: Traces that correlate less with the reference are dropped.
    window: A slice of samples. By default it is all that stays within a trace at every shift.
    metric: "correlation", or "difference" for the sum of absolute differences.
    """

    name = "static"
    window: slice | None = None
    metric: Metric = "correlation"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.window, slice | None):
            raise InputError(f"the window {self.window!r} is no range. Write slice(start, stop).")
        if self.metric not in get_args(Metric):
            raise InputError(f"'{self.metric}' is no metric. Choose correlation or difference.")

    def _fit(
        self, traces: TraceSet, radius: int, sample: np.ndarray, reference: np.ndarray | None
    ) -> Fit:
        axis, window = traces.axis, inner_window(traces.n_samples, radius)
        if self.window:
            start, stop, _ = self.window.indices(axis.stop)
            start = axis.start if self.window.start is None else start
            window = slice(*(-((axis.start - end) // axis.step) for end in (start, stop)))
            if start < axis.start or (self.window.stop or 0) > axis.stop or length(window) < 2:
                raise InputError(
                    f"the window {self.window.start or start}:{self.window.stop or stop} does not "
                    f"fit {traces.name}. Give one within {axis.start}:{axis.stop}, of "
                    f"{2 * axis.step} samples or more."
                )
        used = axis.behind(window.start, window.stop)
        record = {"window": [used[0], used[-1] + 1], "metric": self.metric}
        shifter = Shifter.fit(sample, radius, window, self.metric, reference)
        shifter = restrained(shifter, sample, keep_reference=reference is not None)
        if shifter.usual is None:
            return shifter, "shifted, because their timing varies", record
        if shifter.takes_nearest_cycle:
            return shifter, "shifted to the nearest cycle, because the cycles look alike", record
        late = int(shifter.usual[0]) * axis.step
        moved = f"all moved by {-late:,} samples" if late else "left in place"
        return shifter, f"{moved}, because shifts of their own fit no better than chance", record


@dataclass(frozen=True, kw_only=True, eq=False)
class Elastic(Alignment):
    """Warp each trace onto the reference if that clearly helps, and otherwise do as `Static` does.

    It takes `max_shift`, `reference`, `guide` and `min_quality` as `Static` does. `period` is the
    samples in a clock cycle, and by default comes from the spectrum. Warped samples are
    interpolated, as floats, and have the column `quality`.
    """

    name = "elastic"
    period: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.period is not None and not 1 <= self.period < np.inf:
            raise InputError(f"a clock cycle cannot take {self.period} samples. Give 1 or more.")

    def _fit(
        self, traces: TraceSet, radius: int, sample: np.ndarray, reference: np.ndarray | None
    ) -> Fit:
        step = traces.axis.step
        found = self.period / step if self.period else clock_period(sample)
        period = min(max(found or UNKNOWN_PERIOD, 1), traces.n_samples)
        warper = Warper.fit(sample, radius, period, reference)
        helps, why = judge_warping(warper, sample)
        if not helps:
            shifter, done, record = Static()._fit(traces, radius, sample, reference)
            reason = f"{done}. They were not warped, because {why}"
            return shifter, reason, record | {"step": Static.name}
        source = "given" if self.period else "found" if found else "assumed"
        record = {"period": round(float(period * step), 2), "period_is": source}
        return warper, f"warped, because {why}", record


Step = Alignment | Filter | Transform


def process(traces: TraceSource, steps: Sequence[Step]) -> TraceSet:
    """Return a lazy view of `traces` after each step in turn.

    A step is an alignment, a filter, or a function. A function gets some traces x samples, as
    stored but in float64, and returns a row for each. Each row must follow from its own trace
    alone. If it changes the number of samples, results count them anew from 0.

    >>> pulse = np.array([0, 0, 0, 0, 1, 5, 2, 0, 0, 0, 0, 0])
    >>> traces = open_traces([np.roll(pulse, late) for late in (0, 2, -1)])
    >>> process(traces, [Static(max_shift=3)]).column("shift").tolist()
    [0, 2, -1]
    """
    view = open_traces(traces)
    for step in steps:
        if isinstance(step, Alignment | Filter):
            view = step.view(view)
        elif callable(step) and not isinstance(step, type):
            view = Transformed(view, step)
        else:
            raise InputError(f"{step!r} is no step. Give one such as Absolute(), or a function.")
    return view
