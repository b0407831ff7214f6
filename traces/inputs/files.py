"""Opens files and folders as one trace set, without keeping them open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, notices
from ..formats import read_traces
from ..formats.chipwhisperer import project_in
from ..formats.contents import ReadOptions
from ..names import natural_order
from ..traceset import TraceSet
from ..views import Concatenation, Selection
from .columns import with_columns
from .datasets import trace_set_of
from .folders import list_folder
from .paths import Companions, companions, expand, of_one_channel
from .unfinished import unfinished_campaigns

# Beyond this many files, each is opened again when it is read, so that memory stays flat.
FILES_REMEMBERED = 1_000

# The columns that the user gives, each with its file if it has one.
Given = Mapping[str, Path | None]


def open_files(names: Sequence[str | Path], options: ReadOptions, given: Given) -> TraceSet:
    paths, beside = companions(expand(names, skip=[path for path in given.values() if path]))
    name = str(names[0]) if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
    opened = _join(name, _Opened(*of_one_channel(paths, options), given, beside))
    opened.warn(*unfinished_campaigns(opened.origin.files))
    # Labels in a file of their own follow the order that their maker had in mind.
    order = [str(Path(each)) for each in names]
    if order not in (sorted(order), sorted(order, key=natural_order)):
        opened.warn(notices.files_reordered(paths[0]))
    return opened


def _open_path(
    path: Path, options: ReadOptions, given: Given, beside: Mapping[str, Path]
) -> TraceSet:
    source = project_in(path) if path.is_dir() else path
    if source:
        parts = [trace_set_of(contents, options) for contents in read_traces(source, options)]
        opened = _join(str(path), parts)
        columns = {name: [file] for name, file in beside.items()}
    else:
        listing = list_folder(path, options, skip=[each for each in given.values() if each])
        files = _Opened(*of_one_channel(listing.traces, options), given, listing.companions)
        opened = _join(str(path), files)
        opened.warn(*listing.notices)
        columns = listing.columns
    opened.origin = replace(opened.origin, name=str(path))
    for name, files in columns.items():
        if name not in given and name not in opened.columns:
            opened = _with_found_column(opened, name, *files)
    return opened


def _with_found_column(traces: TraceSet, name: str, file: Path, *rivals: Path) -> TraceSet:
    """Nobody asked for this file, so only a fault in the groups stands in the way."""
    try:
        if rivals:
            flag = "--groups FILE" if name == "group" else f"--column {name}=FILE"
            raise InputError(f"{file} and {rivals[0]} could both be '{name}'. Choose with {flag}.")
        traces = with_columns(traces, {name: file})
    except InputError as error:
        if name == "group":
            raise
        traces.warn(notices.column_left_out(name, error=error))
    else:
        traces.warn(notices.column_file(file, name))
    return traces


def _join(name: str, parts: Sequence[TraceSet]) -> TraceSet:
    return parts[0] if len(parts) == 1 else Concatenation(name, parts)


class _Opened(Sequence[TraceSet]):
    """The trace set of each path, opened when it is asked for."""

    def __init__(
        self, paths: list[Path], options: ReadOptions, given: Given, beside: Companions
    ) -> None:
        self._paths, self._options, self._given, self._beside = paths, options, given, beside
        self._remembered: dict[int, TraceSet] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: Any) -> Any:
        opened = self._remembered.get(number)
        if opened is None:
            path = self._paths[number]
            opened = _open_path(path, self._options, self._given, self._beside.get(path, {}))
            if (wanted := self._options.samples_wanted) and opened.n_samples > wanted:
                opened = Selection(opened, samples=slice(wanted))
            if len(self._remembered) >= FILES_REMEMBERED:
                self._remembered.clear()
            self._remembered[number] = opened
        return opened
