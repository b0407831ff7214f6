"""The two groups that a detection test compares: 0 is fixed, and 1 is random."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError, notices
from ..formats.lazy import Key
from ..names import FIXED_IS_ONE, GROUP_WORDS
from ..spans import spans_of
from ..traceset import TraceSet
from ..views import Concatenation, Selection, Subset, WithColumns
from ..views.selection import TraceView

LABELS_AT_A_TIME = 1 << 18
INPUTS = ("plaintext", "key")
# A value rarer than this is a chance repeat, and no fixed group.
LEAST_SHARE = 0.02
CANDIDATES = 3
FIRST_TRACES = 1 << 16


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
    is_bytes = values.dtype.kind == "S"
    return np.char.decode(values, "utf-8", "replace") if is_bytes else values.astype(str)


def column_spans(traces: TraceSet, names: Sequence[str]) -> Iterator[slice]:
    """Cut the traces into ranges whose columns are small enough to hold."""
    blocks = -(-sum(math.prod(traces.columns[name].shape) for name in names) // 16)
    return spans_of(len(traces), max(1, LABELS_AT_A_TIME // max(1, blocks)))


def column_pieces(traces: TraceSet, name: str) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a column in pieces, each with the row at which it starts."""
    for rows in column_spans(traces, [name]):
        yield rows.start, traces.column(name, rows)


def labelled_indices(traces: TraceSet) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the traces' groups and their indices in the input, in pieces."""
    for rows in spans_of(len(traces), LABELS_AT_A_TIME):
        batch = traces.read(rows, slice(0), columns=["group"])
        yield group_labels(batch.columns["group"]), batch.indices


def has_two_groups(traces: TraceSet) -> bool:
    return "group" in traces.columns and all(count_groups(traces))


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

    a_group_each = True

    @property
    def sizes(self) -> tuple[int, int]:
        return self._starts[1], self._starts[2] - self._starts[1]

    def _indices(self, rows: slice) -> np.ndarray:
        # Each set counts from the start of its own input, as --traces and --skip do.
        pieces = (part._indices(inside) for part, inside, _ in self._pieces(rows))
        return np.concatenate([np.arange(0), *pieces])


def is_two_sets(traces: TraceSet) -> bool:
    """Whether each group is a set of its own, beneath any views."""
    while isinstance(traces, TraceView):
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


def _labelled(traces: TraceSet, column: str, value: np.ndarray) -> ComputedLabels:
    """1 where a column is not `value`, and 0 where it is."""
    return ComputedLabels(traces, [column], partial(_differs, value))


def _differs(value: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    [values] = columns.values()
    return (~_equal(values, value)).view(np.uint8)


def _equal(values: np.ndarray, value: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        values = np.char.strip(as_text(values))
    return (values.reshape(len(values), -1) == value).all(axis=1)


def find_groups(traces: TraceSet, column: str | None = None) -> TraceSet:
    """Make group 0 of the traces that share one plaintext or key, where the others all differ."""
    names = [name for name in INPUTS if name in traces.columns] or ["data"]
    names = [column] if column else [name for name in names if name in traces.columns]
    if not names:
        raise InputError(
            f"--groups auto needs a plaintext or a key, and {traces.name} has neither. "
            "Give one with --column plaintext=FILE or --field, or name a column: auto:COLUMN."
        )
    repeats = {name: _measured(traces, name, _repeats(traces, name)) for name in names}
    found = {name: each for name, each in repeats.items() if _is_fixed_group(each, len(traces))}
    if not found:
        seen = "; ".join(
            f"the commonest {name}s come {', '.join(f'{count:,}' for _, count in each)} times"
            for name, each in repeats.items()
        )
        raise InputError(
            f"--groups auto finds no one input that repeats among others that do not: in the "
            f"{len(traces):,} traces of {traces.name}, {seen}. Give the groups in a file."
        )
    labels = {name: _labelled(traces, name, each[0][0]) for name, each in found.items()}
    name, *others = labels
    for other in others:
        pieces = spans_of(len(traces), LABELS_AT_A_TIME)
        if not all(np.array_equal(labels[name][rows], labels[other][rows]) for rows in pieces):
            raise InputError(
                f"in {traces.name} one {name} repeats, and so does one {other}, in other traces. "
                f"Choose with --groups auto:{name} or --groups auto:{other}."
            )
    (_, count), (_, second) = found[name][:2]
    rest = len(traces) - count
    grouped = WithColumns(traces, {"group": labels[name]})
    grouped.warn(notices.groups_found(name, count, rest, both_fixed=rest == second > 1))
    return grouped


def _repeats(traces: TraceSet, name: str) -> list[tuple[np.ndarray, int]]:
    """Return a column's commonest values with their counts, without keeping the column."""
    if traces.require_column(name).dtype.kind not in "biuf":
        raise InputError(f"column '{name}' holds text. Pick its groups with --groups {name}=A,B.")
    votes: Counter[bytes] = Counter()
    for _, values in column_pieces(traces, name):
        rows = np.ascontiguousarray(values.reshape(len(values), -1))
        distinct, counts = np.unique(rows.view(f"V{rows[0].nbytes}"), return_counts=True)
        votes.update(
            {distinct[at].tobytes(): counts[at] for at in np.argsort(-counts)[:CANDIDATES]}
        )
    dtype = traces.columns[name].dtype
    candidates = [np.frombuffer(value, dtype) for value, _ in votes.most_common(CANDIDATES)]
    totals = np.zeros(len(candidates), int)
    for _, values in column_pieces(traces, name):
        totals += [np.count_nonzero(_equal(values, value)) for value in candidates]
    return sorted(zip(candidates, totals.tolist(), strict=True), key=lambda pair: -pair[1])


def _measured(
    traces: TraceSet, name: str, repeats: list[tuple[np.ndarray, int]]
) -> list[tuple[np.ndarray, int]]:
    """Traces that were never written all have zeros as their input, and are no fixed group."""

    def is_unwritten(value: np.ndarray) -> bool:
        if value.any() or len(repeats) < CANDIDATES:
            return False
        first, last = len(traces), 0
        for start, values in column_pieces(traces, name):
            if len(rows := start + np.flatnonzero(_equal(values, value))):
                first, last = min(first, rows[0]), rows[-1]
        ends = (traces.read(slice(row, row + 1), columns=()).samples for row in (first, last))
        return not any(map(np.any, ends))

    # A model without noise can give zeros for a fixed input of zeros, which then has no rival.
    others = [each for each in repeats if not is_unwritten(each[0])]
    return others if _is_fixed_group(others, len(traces)) else repeats


def _is_fixed_group(repeats: list[tuple[np.ndarray, int]], total: int) -> bool:
    if len(repeats) < 2 or repeats[0][1] < max(2, LEAST_SHARE * total):
        return False
    first, second = repeats[0][1], repeats[1][1]
    # Just two values are a test of fixed against fixed.
    return second <= max(1, first / 10) or first + second == total


def without_fixed_input(traces: TraceSet, names: Sequence[str]) -> TraceSet:
    """Leave out the traces of a fixed group, which all have one value in the columns `names`."""
    start = Selection(traces, slice(min(len(traces), FIRST_TRACES)))
    repeats = {name: _repeats(start, name) for name in names}
    if not _is_fixed_group(repeats[names[0]], len(start)):
        return traces
    labels = [_labelled(traces, name, repeats[name][0][0]) for name in names]
    pieces = spans_of(len(traces), LABELS_AT_A_TIME)
    subset = Subset(traces, (np.any([each[rows] for each in labels], axis=0) for rows in pieces))
    if len(traces) - len(subset) < max(2, LEAST_SHARE * len(traces)):
        return traces
    subset.warn(notices.fixed_group_left_out(names[0], len(traces) - len(subset), len(subset)))
    return subset


def pick_groups(traces: TraceSet, first: str, second: str) -> TraceSet:
    """Keep the traces whose `group` is one of two values, as groups 0 and 1."""
    values = [_parse(traces, text) for text in (first, second)]
    counts = np.zeros(2, int)

    def kept(column: np.ndarray) -> np.ndarray:
        matches = np.array([_equal(column, value) for value in values])
        counts[:] += matches.sum(axis=1)
        return matches[0] | matches[1]

    subset = Subset(traces, (kept(column) for _, column in column_pieces(traces, "group")))
    if not counts.all() or counts.sum() != len(subset):
        present = np.unique(as_text(traces.column("group", slice(1_000))))[:10]
        raise InputError(
            f"the groups of {traces.name} have {counts[0]:,} traces with {first} and {counts[1]:,} "
            f"with {second}. Pick two different values that occur, such as {', '.join(present)}."
        )
    grouped = WithColumns(subset, {"group": _labelled(subset, "group", values[0])})
    grouped.warn(
        notices.groups_picked(first, second, counts[0], counts[1], len(traces) - len(subset))
    )
    return grouped


def with_fixed_first(traces: TraceSet) -> TraceSet:
    """Make group 0 of the fixed traces, where the labels say whether a trace is fixed."""
    if traces.group_names != FIXED_IS_ONE:
        return traces
    n_random, n_fixed = count_groups(traces)
    grouped = WithColumns(traces, {"group": ComputedLabels(traces, ["group"], _swapped)})
    grouped.warn(notices.groups_picked("1, for fixed", "0", n_fixed, n_random, 0))
    return grouped


def _swapped(columns: dict[str, np.ndarray]) -> np.ndarray:
    return 1 - group_labels(columns["group"])


def _parse(traces: TraceSet, text: str) -> np.ndarray:
    column, text = traces.columns["group"], text.strip()
    if column.dtype.kind not in "biuf":
        return np.array([text])
    width, digits = int(np.prod(column.shape)), text.lower().removeprefix("0x")
    if (width > 1 or digits != text.lower()) and re.fullmatch(f"[0-9a-f]{{1,{2 * width}}}", digits):
        return np.frombuffer(bytes.fromhex(digits.zfill(2 * width)), np.uint8)
    if width == 1 and re.fullmatch(r"[+-]?[0-9]{1,18}(\.[0-9]+)?", text):
        kind = column.dtype if column.dtype.kind == "f" else None
        return np.array([float(text) if "." in text else int(text)], kind)
    wanted = f"{width} bytes in hex" if width > 1 else "numbers"
    raise InputError(f"'{text}' cannot be a group of {traces.name}. Its values are {wanted}.")
