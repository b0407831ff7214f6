"""`open_traces`: the input, then its columns, then a selection, then its groups."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ...errors import InputError, notices
from ..arrays import ArrayTraces, in_memory
from ..formats.contents import ReadOptions
from ..traceset import ALL, Scale, TraceOrigin, TraceSet
from ..views import SampleSums, Selection
from ..views.history import recall
from ..views.listed import ListedSamples, SampleChoice, parse_samples
from ..views.selection import Skip, Skipping, skipped_ranges
from .column_files import ColumnFile
from .columns import ColumnSource, with_columns, with_key
from .files import Given, open_files
from .groups import find_groups, pick_groups, with_fixed_first

TraceSource = TraceSet | str | Path | Iterable[str | Path] | ArrayLike


def open_traces(
    source: TraceSource,
    *,
    dataset: str | None = None,
    channel: int | None = None,
    transpose: bool = False,
    dtype: str | None = None,
    length: int | None = None,
    fields: Mapping[str, str] | None = None,
    columns: Mapping[str, ColumnSource] | None = None,
    groups: ColumnSource | None = None,
    key: str | bytes | ArrayLike | None = None,
    traces: slice = ALL,
    skip: Skip | Iterable[Skip] = "",
    samples: SampleChoice | None = ALL,
    sum: int = 1,
) -> TraceSet:
    """Open files, folders and globs as one lazy set; or wrap an array or another set.

    `dataset` and `channel` (from 1) choose where a file holds several, and `transpose` says that
    its traces are columns. `dtype` and `length` describe raw files. `fields` cuts columns from a
    raw data field, each as "OFFSET:LENGTH".

    `columns`, `groups` and `key` attach to the whole input. A column is a file, an array, another
    column's name, or a function that takes the columns of some traces and returns a row for each.
    `groups` may also be "auto", or "NAME=A,B" for two values of a column or file.

    Then `traces`, `skip` and `samples` select, and `sum` adds each so many adjacent samples.
    `traces` is a slice. `skip` is a list, written like "17,300:320" or [17, range(300, 320)].
    `samples` is a slice, such a list, or an index array. All three count from the start of the
    input, as results do, even in a set that was cut before.

    >>> opened = open_traces([[1, 2, 3, 4], [5, 6, 7, 8]], groups=[0, 1], traces=slice(1, 2), sum=2)
    >>> batch = opened.read()
    >>> batch.samples.tolist(), batch.columns["group"].tolist(), batch.indices.tolist()
    ([[11.0, 15.0]], [1], [1])
    """
    if not isinstance(traces, slice):
        raise InputError("`traces` is a range. Write it as slice(start, stop).")
    chosen = parse_samples(samples)
    samples, listed = (chosen, []) if isinstance(chosen, slice) else (ALL, chosen)
    columns = dict(columns or {})
    auto = picked = None
    if isinstance(groups, str) and not os.path.isfile(groups):  # noqa: PTH113
        auto = re.fullmatch(r"auto(?::(.+))?", groups)
        picked = re.fullmatch(r"(.+)=([^=,]+),([^=,]+)", groups)
        groups = None if auto else picked[1] if picked else groups
    labels = {} if groups is None else {"group": groups}
    # `--groups group` names the set's own column, which may lie in a file beside the traces.
    given = {
        name: _file_of(each)
        for name, each in (columns | labels).items()
        if not (isinstance(each, str) and each == name) or _file_of(each)
    }
    if auto:
        given["group"] = None

    cuts = {name: _field(name, text) for name, text in (fields or {}).items()}
    wanted = samples.stop if 0 <= (samples.start or 0) < (samples.stop or 0) else None
    if listed and all(each.stop for each in listed):
        wanted = max(each.stop for each in listed)
    options = ReadOptions(dataset, channel, transpose, cuts, dtype, length, wanted)
    opened = _open(source, options, given)
    if not opened.n_traces or not opened.n_samples:
        raise InputError(f"{opened.name} holds no samples. Check that the capture finished.")
    # An open end, or one beyond the last trace, shows no knowledge of where the traces stop.
    has_chosen_end = 0 < (traces.stop or 0) <= opened.input_range().stop
    if (traces, samples) != (ALL, ALL):
        traces, samples = _in_source(opened, traces, samples)
    _require_whole(opened, traces)
    opened = _attached(opened, columns, labels, key)
    if (traces, samples) != (ALL, ALL):
        opened = Selection(opened, traces, samples)
    if listed:
        opened = ListedSamples(opened, listed)
    if has_chosen_end:
        opened._withdraw(notices.unfinished_campaign)
    if auto:
        opened = find_groups(opened, auto[1])
    if picked:
        opened = pick_groups(opened, picked[2], picked[3])
    opened = with_fixed_first(opened)
    if skipped := skipped_ranges(skip):
        opened = Skipping(opened, skipped)
    recall(opened)
    if sum > 1:
        opened.axis.require_unbroken(f"--sum {sum}", sum)
    return opened if sum == 1 else SampleSums(opened, sum)


def _attached(
    traces: TraceSet,
    columns: Mapping[str, ColumnSource],
    labels: Mapping[str, ColumnSource],
    key: str | bytes | ArrayLike | None,
) -> TraceSet:
    """Functions come last and in turn, so that each sees all the rest. Labels may name one."""
    late: dict[str, ColumnSource] = {name: each for name, each in columns.items() if callable(each)}
    for name, each in labels.items():
        if callable(each) or (isinstance(each, str) and each in late):
            late[name] = each
    for given in (columns, labels):
        added = {name: each for name, each in given.items() if name not in late}
        traces = with_columns(traces, added) if added else traces
    if key is not None:
        traces = with_key(traces, key)
    for name, each in late.items():
        traces = with_columns(traces, {name: each})
    return traces


def _in_source(source: TraceSet, traces: slice, samples: slice) -> tuple[slice, slice]:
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


def _file_of(column: ColumnSource) -> Path | None:
    file = ColumnFile.named(column) if isinstance(column, str | Path) else None
    return file.path if file and file.path.is_file() else None


def _field(name: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*:\s*([0-9]{1,9})\s*", text)
    if not match or not int(match[2]):
        raise InputError(f"--field {name}={text} is not understood. Write NAME=OFFSET:LENGTH.")
    return int(match[1]), int(match[2])


def _open(source: Any, options: ReadOptions, given: Given) -> TraceSet:
    if isinstance(source, TraceSet):
        _require_no_file_options(options, f"{source.name} is open already")
        return source
    if isinstance(source, str | Path):
        source = [source]
    if not hasattr(source, "shape") and isinstance(source, Iterable):
        source = list(source)
        if source and all(isinstance(item, str | Path) for item in source):
            return open_files(source, options, given)
    first = source[0] if isinstance(source, list) and source else None
    if hasattr(source, "waves") or hasattr(first, "wave"):
        raise InputError(
            "the traces are ChipWhisperer's objects. Name the saved project's file, or write "
            "open_traces(project.waves, columns={'plaintext': list(project.textins)})."
        )
    _require_no_file_options(replace(options, transpose=False), "the traces are an array")
    array = in_memory(source, "the array of traces")
    array = array.T if options.transpose else array
    return ArrayTraces(TraceOrigin("the array"), array, {}, Scale())


def _require_no_file_options(options: ReadOptions, cause: str) -> None:
    for name in ("dataset", "channel", "transpose", "fields", "dtype", "length"):
        if getattr(options, name):
            raise InputError(f"`{name}` says how to read a file, but {cause}. Leave it out here.")


def _require_whole(opened: TraceSet, wanted: slice) -> None:
    for gap in Selection(opened, wanted).gaps[:1]:
        first = next(each for each in opened.gaps if each.cause == gap.cause)
        fix = f", or use the traces before the cut with --traces :{first.start}"
        raise InputError(f"{gap.cause}. Copy it again{fix if first.start else ''}.")
