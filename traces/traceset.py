"""The one interface through which every source of traces is read."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import InputError, Notice
from ..errors.notices.entry import Entry
from ..runtime import threads
from ..runtime.memory import available_memory
from .names import usual_column
from .sample_axis import SampleAxis
from .spans import length, spans_of
from .target import TargetRecord

ALL = slice(None)
USUAL_GROUPS = ("fixed", "random")
BATCH_BYTES = 1 << 25
# A user's function must give these traces the same, whether together or one at a time.
PROBED_ROWS = 8

# Lasts for one `read`. A view leaves here the columns that it worked out along with its samples.
BY_PRODUCTS: ContextVar[dict["TraceSet", list[Any]]] = ContextVar("by-products of a read")


@dataclass(frozen=True)
class Scale:
    """What a set's samples mean in seconds and volts.

    `sample_interval` is the seconds between samples, or None if unknown. `volts` turns a raw code
    into `gain` * code - `offset`.
    """

    sample_interval: float | None = None
    gain: float = 1.0
    offset: float = 0.0

    def volts(self, codes: np.ndarray) -> np.ndarray:
        """Return `codes` in volts, as float64."""
        return codes * np.float64(self.gain) - self.offset


@dataclass(frozen=True)
class Column:
    """The type and shape of one trace's value in a column, and its file if it has its own.

    `names` says what the values 0 and 1 stand for, where that is known.
    """

    dtype: np.dtype
    shape: tuple[int, ...] = ()
    source: str = ""
    names: tuple[str, str] | None = None


@dataclass(frozen=True)
class MissingTraces:
    """Traces that a file announces but does not hold."""

    start: int
    stop: int
    cause: str

    def shifted(self, by: int) -> "MissingTraces":
        return MissingTraces(self.start + by, self.stop + by, self.cause)


@dataclass(frozen=True)
class TraceOrigin:
    """Where traces came from, and what their user should know about them."""

    name: str
    files: tuple[Path, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()

    @property
    def target(self) -> TargetRecord:
        """What the target said of itself during the capture, as far as that was recorded."""
        return TargetRecord.read(self.provenance.get("target"))


@dataclass(frozen=True)
class Batch:
    """Consecutive traces, as `TraceSet.read` returns them.

    samples: An array of traces x samples.
    columns: Each column's values for these traces, by its name.
    indices: Each trace's number in the original input.
    """

    samples: np.ndarray
    columns: Mapping[str, np.ndarray]
    indices: np.ndarray

    def rows(self, rows: slice) -> "Batch":
        """Return some of its traces, without a copy."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Batch(self.samples[rows], columns, self.indices[rows])


class TraceSet(ABC):
    """Equally long traces with named per-trace columns, read on demand.

    A set holds paths and no open files, so it can be pickled. `read` and `column` count its own
    rows and samples from 0. `np.asarray(traces)` reads all samples, if they fit in memory.

    n_traces: The number of traces, which `len` gives too.
    n_samples: The samples in each trace.
    dtype: The samples' type, as stored.
    scale: The `Scale` that turns them into volts.
    columns: A mapping whose keys are the columns' names.
    warnings: What was assumed or left out when the set was opened.
    """

    def __init__(
        self,
        origin: TraceOrigin,
        shape: tuple[int, ...],
        dtype: np.dtype,
        columns: Mapping[str, Column],
        scale: Scale,
    ) -> None:
        self.origin = origin
        self.n_traces, self.n_samples = shape
        self.dtype = dtype.newbyteorder("=")
        self.columns = dict(columns)
        self.scale = scale
        self.axis = SampleAxis(0, self.n_samples)
        self.gaps: tuple[MissingTraces, ...] = ()
        # Whether a narrow window costs less to read than a wide one.
        self.seeks = False
        # Whether a read only fetches samples, so that a long one is quick and needs no more room.
        self.only_fetches = False
        # So many traces cost little more to read than one.
        self.rows_at_once = 1
        # What knows this set again, without keeping it alive or taking it along in a pickle.
        self.identity = object()

    def __len__(self) -> int:
        return self.n_traces

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """Read all samples as stored, for `np.asarray`, if they fit in the free memory."""
        if copy is False:
            raise ValueError("a trace set becomes an array only by a copy")
        kind = np.dtype(self.dtype if dtype is None else dtype)
        size = self.n_traces * self.n_samples * kind.itemsize
        if size > (free := available_memory()):
            raise InputError(
                f"{self.name} would take {size / 1e6:,.0f} MB as an array, and {free / 1e6:,.0f} "
                "MB are free. Choose traces or samples in `open_traces`, or use `read` on ranges."
            )
        array = np.empty((self.n_traces, self.n_samples), kind)
        step = max(self.rows_at_once, BATCH_BYTES // (self.n_samples * self.dtype.itemsize))
        for rows in spans_of(self.n_traces, step):
            array[rows] = self.read(rows, columns=()).samples
        return array

    def __repr__(self) -> str:
        shape = f"{self.n_traces:,} traces of {self.n_samples:,} {self.dtype} samples"
        return f"<TraceSet {self.name}: {shape}, columns {list(self.columns)}>"

    @property
    def name(self) -> str:
        """The set as messages name it."""
        return self.origin.name

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """What was assumed or left out when the set was opened."""
        return self.origin.notices

    @property
    def group_names(self) -> tuple[str, str]:
        """What groups 0 and 1 are: USUAL_GROUPS, unless they are those of a specific test."""
        column = self.columns.get("group")
        return column.names if column and column.names else USUAL_GROUPS

    def warn(self, *notices: Notice) -> None:
        self.origin = replace(self.origin, notices=(*self.origin.notices, *notices))

    def _withdraw(self, warning: Entry[...]) -> None:
        self.origin = replace(self.origin, notices=warning.removed_from(self.warnings))

    def read(
        self, traces: slice = ALL, samples: slice = ALL, *, columns: Iterable[str] | None = None
    ) -> Batch:
        """Read a range of traces, with all columns or those named. Non-finite samples raise."""
        rows, window = _bounded(traces, self.n_traces), _bounded(samples, self.n_samples)
        names = self.columns if columns is None else columns
        outer = BY_PRODUCTS.set(BY_PRODUCTS.get({}))
        try:
            if length(rows) and length(window):
                values = self._samples(rows, window).astype(self.dtype, copy=False)
                self._require_finite(values, rows, window)
            else:
                values = np.empty((length(rows), length(window)), self.dtype)
            read = {name: self.column(name, rows) for name in names}
        finally:
            BY_PRODUCTS.reset(outer)
        return Batch(values, read, self._indices(rows))

    def column(self, name: str, traces: slice = ALL) -> np.ndarray:
        """Read one column without the samples."""
        column, rows = self.require_column(name), _bounded(traces, self.n_traces)
        if not length(rows):
            return np.empty((0, *column.shape), column.dtype)
        return self._column(name, rows).astype(column.dtype, copy=False)

    def require_column(self, name: str) -> Column:
        """Describe a column, or say how to supply it."""
        if name not in self.columns:
            present = ", ".join(self.columns) or "none"
            flag = {
                "key": "--key HEX",
                "group": "--groups COLUMN, FILE or auto; or name group 1's traces with --against",
            }
            why = (each.message for each in self.warnings if f"no column '{name}'" in each.message)
            cause = next(why, None) or (
                f"{self.name} has no column '{name}' (its columns: {present})."
            )
            if alike := next((each for each in self.columns if usual_column(each) == name), None):
                raise InputError(f"{cause} If that is '{alike}', give --column {name}={alike}.")
            raise InputError(f"{cause} Give it with {flag.get(name, f'--column {name}=FILE')}.")
        return self.columns[name]

    def input_range(self) -> range:
        """Return the traces of the input from this set's first to its last."""
        first, last = (self._indices(slice(row, row + 1))[0] for row in (0, self.n_traces - 1))
        return range(first, last + 1)

    def row_from(self, index: int) -> int:
        """Return the first row whose index in the input is `index` or more."""
        rows = range(self.n_traces)
        return bisect_left(rows, index, key=lambda row: self._indices(slice(row, row + 1))[0])

    def locate(self, row: int) -> str:
        """Name a trace as its user would look it up."""
        return f"trace {row} of {self.name}"

    @abstractmethod
    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        """Return the samples of a range that is within bounds and not empty."""

    @abstractmethod
    def _column(self, name: str, rows: slice) -> np.ndarray:
        """Return a known column's values for a range that is within bounds and not empty."""

    def _indices(self, rows: slice) -> np.ndarray:
        return np.arange(rows.start, rows.stop)

    def _edge_before(self, row: int) -> int:
        """Return the last row up to `row` at which a batch can end without cutting a chunk."""
        return row

    def _last_seam(self, rows: slice) -> int:
        """Return the last row inside `rows` at which another file begins, or else their start."""
        return rows.start

    def _require_finite(self, values: np.ndarray, rows: slice, window: slice) -> None:
        def extremes(span: slice) -> tuple[Any, Any]:
            return values[span].min(), values[span].max()  # They keep a NaN, and need no room.

        if values.dtype.kind != "f" or np.isfinite(threads.by_rows(extremes, values)).all():
            return
        row, sample = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
        raise InputError(
            f"{self.locate(rows.start + int(row))} holds {values[row, sample]} at "
            f"{self.axis.describe(window.start + int(sample))}. Samples must be finite numbers; "
            "mend the trace, or leave it out with --traces or --samples."
        )


def _bounded(span: slice, size: int) -> slice:
    if not isinstance(span, slice) or span.step not in (None, 1):
        raise InputError(f"{span} is not a range of consecutive indices. Use slice(start, stop).")
    start, stop, _ = span.indices(size)
    return slice(start, max(start, stop))
