"""Columns that the user gives beside the traces: a file, an array, a function, or one key."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, notices
from ..arrays import as_column, in_memory
from ..formats.lazy import Key, LazyArray, from_hex, is_vector
from ..names import BYTE_COLUMNS, FIXED_IS_ONE, marks_fixed
from ..spans import length
from ..traceset import PROBED_ROWS, TraceSet
from ..views import WithColumns
from ..views.unfilled import without_unfilled_ends
from .column_files import ColumnFile, find_column

ColumnFunction = Callable[[Mapping[str, np.ndarray]], ArrayLike]
ColumnSource = str | Path | ArrayLike | ColumnFunction


class ColumnsOfRows(Mapping[str, np.ndarray]):
    """The columns of some traces. Only those that are asked for are read."""

    def __init__(self, traces: TraceSet, rows: slice) -> None:
        self._traces, self._rows = traces, rows

    def __getitem__(self, name: str) -> np.ndarray:
        # A copy, or `^=` in a user's function would change an array that the set holds.
        return self._traces.column(name, self._rows).copy()

    def __contains__(self, name: object) -> bool:
        return name in self._traces.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._traces.columns)

    def __len__(self) -> int:
        return len(self._traces.columns)


class DerivedColumn:
    """What a user's function makes of the other columns, for the rows that are asked for."""

    def __init__(self, traces: TraceSet, name: str, function: ColumnFunction) -> None:
        self._traces, self._function, self._name = traces, function, f"the function for '{name}'"
        first = self._computed(slice(0, min(len(traces), PROBED_ROWS)))
        self.dtype, self.shape = first.dtype, (len(traces), *first.shape[1:])
        for row in range(len(first)):
            if not np.array_equal(self[row : row + 1][0], first[row], equal_nan=True):
                raise InputError(
                    f"{self._name} gives {traces.locate(row)} another value alone than among "
                    "others. Work out each row from that trace's own columns."
                )

    def _computed(self, rows: slice) -> np.ndarray:
        values = in_memory(self._function(ColumnsOfRows(self._traces, rows)), self._name)
        if values.dtype.kind not in "biuf" or values.shape[:1] != (length(rows),):
            raise InputError(
                f"{self._name} gave {values.dtype} values of shape {values.shape} for a batch of "
                f"{length(rows):,}. It gets the columns of some traces, and returns numbers, with "
                "a row for each of those traces."
            )
        return values

    def __getitem__(self, key: Key) -> np.ndarray:
        assert isinstance(key, slice)
        values = self._computed(key)
        if values.shape[1:] != self.shape[1:] or not np.can_cast(values.dtype, self.dtype):
            raise InputError(
                f"{self._name} gave {self.dtype} rows of shape {self.shape[1:]} at first, and then "
                f"{values.dtype} rows of shape {values.shape[1:]}. Keep to one type and shape."
            )
        return values


def with_columns(traces: TraceSet, columns: Mapping[str, ColumnSource]) -> TraceSet:
    """Attach columns: each a file, an array, another column's name, or a function of the others."""
    added: dict[str, LazyArray | str] = {}
    files: dict[str, tuple[Path, ...]] = {}
    titles: dict[str, tuple[str, ...]] = {}
    for name, source in columns.items():
        if isinstance(source, str) and source in traces.columns:
            added[name], titles[name] = source, (source,)
        elif isinstance(source, str | Path):
            if (file := ColumnFile.named(source)) is None:
                raise InputError(
                    f"{source} is neither a file nor a column of {traces.name} "
                    f"(its columns: {', '.join(traces.columns) or 'none'}). Check the name."
                )
            found = find_column(traces, name, file)
            traces = traces if added else _without_spare_rows(traces, name, found.array)
            added[name] = _fit(traces, name, found.array, str(file.path), found.doubt)
            files[name], titles[name] = found.files, (found.title, file.path.stem)
        elif callable(source):
            added[name] = DerivedColumn(traces, name, source)
        else:
            label = f"the array for '{name}'"
            array = _given_array(name, source, label)
            traces = traces if added else _without_spare_rows(traces, name, array)
            added[name] = _fit(traces, name, array, label)
    view = WithColumns(traces, added)
    own = (name for name, each in added.items() if not isinstance(each, str | DerivedColumn))
    if any(name != "key" for name in own):
        view._withdraw(notices.rows_assumed)
    view.origin = replace(view.origin, files=(*view.origin.files, *chain(*files.values())))
    for name, (path, *_) in files.items():
        view.columns[name] = replace(view.columns[name], source=str(path))
    if any(map(marks_fixed, titles.get("group", ()))) and _holds_flags(view):
        view.columns["group"] = replace(view.columns["group"], names=FIXED_IS_ONE)
    return view


def _given_array(name: str, values: ArrayLike, label: str) -> np.ndarray:
    """NumPy takes a list of `bytes` for text, which it is only if it spells hex."""
    if name in BYTE_COLUMNS and isinstance(values, list | tuple):
        blocks = [each for each in values if isinstance(each, bytes)]
        if len(blocks) == len(values) and not any(map(from_hex, blocks)):
            values = [np.frombuffer(each, np.uint8) for each in blocks]
    return np.atleast_1d(in_memory(values, label))


def _without_spare_rows(traces: TraceSet, name: str, array: LazyArray) -> TraceSet:
    """Leave out blank traces that begin just where a column ends: ChipWhisperer saves such rows."""
    if array.shape[0] >= len(traces) or as_column(name, array, len(traces)) is not None:
        return traces
    filled = without_unfilled_ends(traces)
    starts_alike = filled.input_range().start == traces.input_range().start
    return filled if starts_alike and len(filled) == array.shape[0] else traces


def _holds_flags(traces: TraceSet) -> bool:
    """The words `fixed` and `random` mean the same under any title."""
    first = traces.column("group", slice(1)).flat[0]
    return not re.search("fix|rand|rnd", str(first).lower())


def with_key(traces: TraceSet, key: str | bytes | ArrayLike) -> TraceSet:
    """Attach one key, as bytes, in hex or as an array, to every trace."""
    if not isinstance(key, str | bytes | bytearray):
        values = in_memory(key, "the key")
        if values.ndim != 1 or not np.isin(values, np.arange(256)).all():
            raise InputError(
                "the key is not one row of bytes. Give numbers from 0 to 255, or a key for each "
                "trace as the column 'key'."
            )
        key = values.astype(np.uint8).tobytes()
    key = from_hex(re.sub(r"0x|[:,]", " ", key.lower())) if isinstance(key, str) else key
    if not key:
        raise InputError("--key is not a whole number of bytes in hex. Give two digits a byte.")
    rows = np.broadcast_to(np.frombuffer(key, np.uint8), (len(traces), len(key)))
    return WithColumns(traces, {"key": rows})


def _fit(traces: TraceSet, name: str, array: LazyArray, label: str, doubt: str = "") -> LazyArray:
    if array.dtype.kind not in "biufSUO":
        raise InputError(f"{label} holds {array.dtype} values. A column holds numbers or text.")
    column = as_column(name, array, len(traces))
    if column is not None:
        return column
    count = max(array.shape) if is_vector(array) else array.shape[0]
    noun = "label" if name == "group" else "row"
    fix = "check that the capture finished"
    if count == traces.n_samples or (traces.n_samples == 1 and len(traces) % max(count, 1) == 0):
        fix = "if each trace is a column of the file, add --transpose"
    raise InputError(
        f"{label} has {count:,} {noun}s{doubt}, but {traces.name} has {len(traces):,} traces. "
        f"Each trace needs its own {noun}; {fix}."
    )
