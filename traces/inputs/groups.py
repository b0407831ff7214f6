"""The two groups that a detection test compares: 0 is fixed, and 1 is random."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError, notices
from ..formats.lazy import Key
from ..names import GROUP_WORDS
from ..traceset import TraceSet
from ..views import Concatenation, WithColumns
from ..views.basic import View

LABELS_AT_A_TIME = 1 << 18


class ComputedLabels:
    """A column that `rule` makes of other `columns`, for the rows that are asked for."""

    dtype = np.dtype(np.uint8)

    def __init__(
        self,
        traces: TraceSet,
        columns: Sequence[str],
        rule: Callable[[dict[str, np.ndarray]], np.ndarray],
    ) -> None:
        self._traces, self._columns, self._rule = traces, columns, rule
        self.shape = (len(traces),)

    def __getitem__(self, key: Key) -> np.ndarray:
        assert isinstance(key, slice)
        return self._rule({name: self._traces.column(name, key) for name in self._columns})


def group_labels(values: np.ndarray) -> np.ndarray:
    """Return a group column as 0 and 1, with 2 for whatever is neither."""
    values = values.reshape(len(values))
    if values.dtype in (np.uint8, np.bool_):
        return np.minimum(values.view(np.uint8), 2)
    if values.dtype.kind in "iuf":
        first, second = values == 0, values == 1
    else:
        words = np.char.lower(np.char.strip(as_text(values)))
        first, second = (np.isin(words, list(group)) for group in GROUP_WORDS)
    return 2 - 2 * first.view(np.uint8) - second.view(np.uint8)


def as_text(values: np.ndarray) -> np.ndarray:
    return (
        np.char.decode(values, "utf-8", "replace")
        if values.dtype.kind == "S"
        else values.astype(str)
    )


def column_pieces(traces: TraceSet, name: str) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a column in pieces, each with the row at which it starts."""
    for first in range(0, len(traces), LABELS_AT_A_TIME):
        yield first, traces.column(name, slice(first, first + LABELS_AT_A_TIME))


def labelled_indices(traces: TraceSet) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the traces' groups and their indices in the input, in pieces."""
    for first in range(0, len(traces), LABELS_AT_A_TIME):
        batch = traces.read(slice(first, first + LABELS_AT_A_TIME), slice(0), columns=["group"])
        yield group_labels(batch.columns["group"]), batch.indices


def count_groups(traces: TraceSet) -> tuple[int, int]:
    """Return the size of each group, and refuse any other label. No samples are read."""
    column = traces.require_column("group")
    shape, source = column.shape, f" in {column.source}" if column.source else ""
    if shape not in ((), (1,)):
        raise InputError(
            f"the groups of {traces.name} have {' x '.join(map(str, shape))} values a trace. "
            "Give one label a trace, 0 or 1."
        )
    ones = 0
    for first, values in column_pieces(traces, "group"):
        labels = group_labels(values)
        if labels.max() > 1:
            row = int(labels.argmax())
            raise InputError(
                f"{traces.locate(first + row)} has the label {values.flat[row]}{source}. "
                "A label must be 0 (fixed) or 1 (random); "
                "mend it, or pick two values with --groups NAME=A,B."
            )
        ones += np.count_nonzero(labels)
    return int(len(traces) - ones), int(ones)


def _trace_files(traces: TraceSet) -> set[Path]:
    columns = {column.source for column in traces.columns.values()}
    return {path.resolve() for path in traces.origin.files if str(path) not in columns}


class TwoSets(Concatenation):
    """All traces of group 0, and then all of group 1."""

    @property
    def sizes(self) -> tuple[int, int]:
        return self._starts[1], self._starts[2] - self._starts[1]

    def _indices(self, rows: slice) -> np.ndarray:
        # Each set counts from the start of its own input, as --traces and --skip do.
        pieces = (part._indices(inside) for part, inside, _ in self._pieces(rows))
        return np.concatenate([np.arange(0), *pieces])


def is_two_sets(traces: TraceSet) -> bool:
    """Whether each group is a set of its own, beneath any views."""
    while isinstance(traces, View):
        traces = traces.source
    return isinstance(traces, TwoSets)


def as_two_groups(first: TraceSet, second: TraceSet) -> TraceSet:
    """Join two sets, as group 0 and group 1. No count of labels checks them, so this does."""
    files = [_trace_files(part) for part in (first, second)]
    if shared := files[0] & files[1]:
        one, other = (part.read(slice(4), columns=()).samples for part in (first, second))
        if files[0] != files[1] or np.array_equal(one, other):
            raise InputError(
                f"the traces of {min(shared)} are in both groups. Give --against other files, or "
                "another array of this one with --against-dataset."
            )
    for part, its_files in zip((first, second), files, strict=True):
        unsure = bool(notices.rows_assumed.among(part.warnings))
        if unsure and len(its_files) > 1 and part.axis.stop == 1:
            raise InputError(
                f"each file of {part.name} is one column. If that is one trace, add --transpose."
            )
    parts = [
        WithColumns(part, {"group": np.broadcast_to(np.uint8(label), len(part))})
        for label, part in enumerate((first, second))
    ]
    return TwoSets(f"{first.name} against {second.name}", parts)
