"""Filtered and aligned traces: their view, their record in the provenance, and lasting warnings."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ...errors import Notice, notices
from ...runtime import threads
from ..spans import length, shifted, spans_of
from ..traceset import BY_PRODUCTS, Column, TraceSet
from .selection import PIECE_BYTES, TraceView

# What stays true of traces after a step, also once they are saved and opened again.
LASTING_NOTICES = {"elastic": notices.warped(), "absolute": notices.rectified()}

Columns = dict[str, np.ndarray]


def records(traces: TraceSet) -> list[Any]:
    """Return what has been done to a set, earliest first."""
    done = traces.origin.provenance.get("processing")
    return done if isinstance(done, list) else []


def steps(traces: TraceSet) -> list[Mapping[str, Any]]:
    """Return the records of what changed the samples, without those of mere copies."""
    return [each for each in records(traces) if isinstance(each, Mapping) and "step" in each]


def add_record(traces: TraceSet, record: Mapping[str, Any], notices: Sequence[Notice] = ()) -> None:
    """Note a step in the provenance, with its warnings, so that a saved set keeps them."""
    record = {**record, "warnings": [asdict(each) for each in notices]} if notices else dict(record)
    provenance = {**traces.origin.provenance, "processing": [*records(traces), record]}
    traces.origin = replace(traces.origin, provenance=provenance)
    recall(traces)


def repeats(traces: TraceSet) -> int:
    """Return how many measurements each trace is the mean of."""
    counts = (each.get("repeats") for each in steps(traces) if each["step"] == "average")
    return math.prod(count for count in counts if isinstance(count, int) and count > 1)


def recall(traces: TraceSet) -> None:
    """Give a set the warnings that its provenance calls for."""
    # One warning counts the traces, and a view may have other traces than its source. But where
    # parts were processed apart, the provenance is only the first one's, so their own counts stay.
    if repeats(traces) > 1 and not notices.processing_differs.among(traces.warnings):
        traces._withdraw(notices.averaged)
    traces.warn(*recalled_notices(traces))


def recalled_notices(traces: TraceSet) -> list[Notice]:
    """Return the warnings that the provenance calls for, and that the set does not carry yet."""
    warnings, carried = [], traces.warnings
    if repeats(traces) > 1 and not notices.averaged.among(carried):
        warnings.append(notices.averaged(traces.name, len(traces), repeats(traces)))
    # A capture notes its own warnings beside the records.
    for record in (*records(traces), traces.origin.provenance):
        match record:
            case {"step": str(step)} if step in LASTING_NOTICES:
                warnings.append(LASTING_NOTICES[step])
        match record:
            case {"warnings": list(noted)}:
                whole = (each for each in noted if isinstance(each, Mapping) and "message" in each)
                warnings += [Notice(str(each.get("code")), str(each["message"])) for each in whole]
    # Joining files adds a count to the end of a message.
    return [
        notice
        for notice in dict.fromkeys(warnings)
        if not any(each.message.startswith(notice.message) for each in carried)
    ]


class Processed(TraceView):
    """Each trace is worked out from the whole of its source's, and so are the columns `made`."""

    def __init__(self, source: TraceSet, made: Mapping[str, Column] | None = None) -> None:
        super().__init__(source)
        self.made, self.seeks = dict(made or {}), False
        self.columns |= self.made

    @abstractmethod
    def _process(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Return new samples and columns. Each row must depend on its own source row alone."""

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        step = max(1, PIECE_BYTES // (self.source.n_samples * max(4, self.dtype.itemsize)))
        result = threads.empty((length(rows), length(window)), self.dtype)
        for place in spans_of(length(rows), step):
            piece = shifted(place, rows.start)
            samples, columns = self._process(self.source.read(piece, columns=()).samples)
            result[place] = samples[:, window]
            BY_PRODUCTS.get({}).setdefault(self, []).append((piece, columns))
        return result

    def _column(self, name: str, rows: slice) -> np.ndarray:
        if name not in self.made:
            return super()._column(name, rows)
        outer = BY_PRODUCTS.set(BY_PRODUCTS.get({}))
        try:
            pieces = BY_PRODUCTS.get().setdefault(self, [])
            parts, at = [], rows.start
            while at < rows.stop:
                known = (each for each in pieces if each[0].start <= at < each[0].stop)
                if found := next(known, None):
                    piece, columns = found
                    parts.append(columns[name][at - piece.start : rows.stop - piece.start])
                    at = piece.stop
                else:
                    later = [piece.start for piece, _ in pieces if piece.start > at]
                    self._samples(slice(at, min([rows.stop, *later])), slice(0, 0))
        finally:
            BY_PRODUCTS.reset(outer)
        return np.concatenate(parts)
