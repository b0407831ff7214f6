"""Lazy views of a trace set: a selection, and added columns."""

import re
from collections.abc import Mapping

import numpy as np

from ...errors import InputError, notices
from ..arrays import describe
from ..formats.lazy import LazyArray
from ..traceset import ALL, Gap, SampleAxis, TraceSet, length, shifted

# A view that narrows traces reads its source in pieces, since batches are sized for the view.
PIECE_BYTES = 1 << 24


class View(TraceSet):
    """Passes everything through. A subclass overrides what it changes."""

    def __init__(self, source: TraceSet) -> None:
        shape = source.n_traces, source.n_samples
        super().__init__(source.origin, shape, source.dtype, source.columns, source.scale)
        self.source, self.axis, self.gaps = source, source.axis, source.gaps

    def locate(self, row: int) -> str:
        return self.source.locate(self._rows(slice(row, row + 1)).start)

    def _rows(self, rows: slice) -> slice:
        return rows

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        return self.source._samples(self._rows(rows), window)

    def _column(self, name: str, rows: slice) -> np.ndarray:
        return self.source._column(name, self._rows(rows))

    def _edge_before(self, row: int) -> int:
        inner = self._rows(slice(row, row + 1)).start
        return row - (inner - self.source._edge_before(inner))

    def _indices(self, rows: slice) -> np.ndarray:
        return self.source._indices(self._rows(rows))


class Selection(View):
    """A range of traces and a window of samples."""

    def __init__(self, source: TraceSet, traces: slice = ALL, samples: slice = ALL) -> None:
        super().__init__(source)
        self._range = self._within(traces, source.n_traces, "traces")
        self._window = self._within(samples, source.n_samples, "samples")
        self.n_traces, self.n_samples = length(self._range), length(self._window)
        kept = source.axis.positions()[self._window]
        self.axis = SampleAxis(kept.start, min(kept.stop, source.axis.stop), kept.step)
        first, stop = self._range.start, self._range.stop
        self.gaps = tuple(
            Gap(gap.start - first, gap.stop - first, gap.cause)
            for gap in source.gaps
            if gap.start < stop and gap.stop > first
        )

    def _within(self, span: slice, size: int, unit: str) -> slice:
        asked = f"--{unit} {'' if span.start is None else span.start}:"
        asked += "" if span.stop is None else str(span.stop)
        start, stop, step = span.indices(size)
        if step != 1 or start >= stop:
            raise InputError(
                f"{asked} selects no consecutive {unit} of {self.name}, which has {size:,}. "
                f"Give a range within 0:{size}; its end is not included."
            )
        if (span.stop or 0) > size:
            self.warn(notices.range_shortened(self.name, asked, size))
        return slice(start, stop)

    def _rows(self, rows: slice) -> slice:
        return shifted(rows, self._range.start)

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        return super()._samples(rows, shifted(window, self._window.start))


class WithColumns(View):
    """Adds or replaces columns. Each is an array with a row a trace, or another column's name."""

    def __init__(self, source: TraceSet, columns: Mapping[str, LazyArray | str]) -> None:
        super().__init__(source)
        self._added = columns
        for name, values in columns.items():
            if isinstance(values, str):
                self.columns[name] = source.require_column(values)
            else:
                self.columns |= describe({name: values})

    def _column(self, name: str, rows: slice) -> np.ndarray:
        values = self._added.get(name, name)
        return self.source._column(values, rows) if isinstance(values, str) else values[rows]


def parse_range(text: str | None, name: str) -> slice:
    """Read `A:B`, where B is not included and either may be left out.

    >>> parse_range("100:", "--traces")
    slice(100, None, None)
    """
    match = re.fullmatch(r"\s*(-?\d[\d_]*)?\s*:\s*(-?\d[\d_]*)?\s*", ":" if text is None else text)
    if not match:
        raise InputError(
            f"{name} is '{text}', which is not a range. Write it like 100:600 or 100:."
        )
    return slice(*(end and int(end.replace("_", "")) for end in match.groups()))
