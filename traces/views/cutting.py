"""Selects by indices in the input, as results report them, in a set that was cut before."""

from bisect import bisect_left
from collections.abc import Callable

from ...errors import InputError
from ..traceset import TraceSet


def places(source: TraceSet, traces: slice, samples: slice) -> tuple[slice, slice]:
    """Return the rows and the columns of `source` that have these indices in its input."""
    rows = _places(source, traces, "traces", source.input_range(), len(source), source.row_from)
    whole, positions = range(source.axis.start, source.axis.stop), source.axis.positions()
    return rows, _places(
        source, samples, "samples", whole, len(positions), lambda at: bisect_left(positions, at)
    )


def _places(
    source: TraceSet, span: slice, unit: str, held: range, count: int, place: Callable[[int], int]
) -> slice:
    if held == range(count):
        return span
    start, stop, step = span.indices(held.stop)
    first, end = place(start), place(stop)
    if step != 1 or first >= end:
        raise InputError(
            f"{unit}={span} selects no consecutive {unit} of {source.name}, which was cut to "
            f"{held.start}:{held.stop}. Count from the start of the input, as results do."
        )
    return slice(first, end)
