"""`open_traces`: from what the user names to one trace set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..errors import InputError, Notice
from .arrays import ArrayTraces, in_memory
from .columns import ColumnSource, with_columns, with_key
from .concatenation import Concatenation
from .datasets import trace_set_of
from .formats import read_contents
from .formats.contents import ReadOptions
from .paths import expand, folder_contents, natural_order, require_distinct
from .traceset import ALL, Origin, Scale, TraceSet
from .views import SampleSums, Selection

# Beyond this many files, each is opened again when it is read, so that memory stays flat.
FILES_REMEMBERED = 1_000

TraceSource = TraceSet | str | Path | Iterable[str | Path] | ArrayLike


def open_traces(
    source: TraceSource,
    *,
    dataset: str | None = None,
    channel: int | None = None,
    transpose: bool = False,
    columns: Mapping[str, ColumnSource] | None = None,
    groups: ColumnSource | None = None,
    key: str | bytes | None = None,
    traces: slice = ALL,
    samples: slice = ALL,
    sum: int = 1,
) -> TraceSet:
    """Open files, folders and globs as one lazy set; or wrap an array or another set.

    `dataset` and `channel` (from 1) choose where a file holds several, and `transpose` says that
    its traces are columns. `columns`, `groups` and `key` attach to the whole input; each column is
    a file, an array or another column's name. Then `traces` and `samples` select, and `sum` adds
    each so many adjacent samples.

    >>> opened = open_traces([[1, 2, 3, 4], [5, 6, 7, 8]], groups=[0, 1], traces=slice(1, 2), sum=2)
    >>> batch = opened.read()
    >>> batch.samples.tolist(), batch.columns["group"].tolist(), batch.indices.tolist()
    ([[11.0, 15.0]], [1], [1])
    """
    opened = _open(source, ReadOptions(dataset, channel, transpose))
    _require_whole(opened, traces)
    if columns:
        opened = with_columns(opened, columns)
    if groups is not None:
        opened = with_columns(opened, {"group": groups})
    if key is not None:
        opened = with_key(opened, key)
    if (traces, samples) != (ALL, ALL):
        opened = Selection(opened, traces, samples)
    return opened if sum == 1 else SampleSums(opened, sum)


def _open(source: Any, options: ReadOptions) -> TraceSet:
    if isinstance(source, TraceSet):
        return source
    if isinstance(source, str | Path):
        source = [source]
    if not hasattr(source, "shape") and isinstance(source, Iterable):
        source = list(source)
        if source and all(isinstance(item, str | Path) for item in source):
            return _open_paths(source, options)
    array = in_memory(source, "the array of traces")
    return ArrayTraces(Origin("the array"), array.T if options.transpose else array, {}, Scale())


def _open_paths(names: list[str | Path], options: ReadOptions) -> TraceSet:
    paths = expand(names)
    require_distinct(paths)
    name = str(names[0]) if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
    opened = _join(name, _Opened(paths, options))
    # Labels in a file of their own follow the order that their maker had in mind.
    given = [str(Path(each)) for each in names]
    if given not in (sorted(given), sorted(given, key=natural_order)):
        message = f"The files are read in natural order, not as given: {paths[0]} comes first."
        opened.warn(Notice("files_reordered", message))
    return opened


def _open_path(path: Path, options: ReadOptions) -> TraceSet:
    if not path.is_dir():
        return trace_set_of(read_contents(path), options)
    files, columns, notices = folder_contents(path)
    opened = with_columns(_join(str(path), _Opened(files, options)), columns)
    opened.origin = replace(opened.origin, name=str(path))
    opened.warn(*notices)
    return opened


def _join(name: str, parts: Sequence[TraceSet]) -> TraceSet:
    return parts[0] if len(parts) == 1 else Concatenation(name, parts)


class _Opened(Sequence[TraceSet]):
    """The trace set of each path, opened when it is asked for."""

    def __init__(self, paths: list[Path], options: ReadOptions) -> None:
        self._paths, self._options = paths, options
        self._remembered: dict[int, TraceSet] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: Any) -> Any:
        opened = self._remembered.get(number)
        if opened is None:
            opened = _open_path(self._paths[number], self._options)
            if len(self._remembered) >= FILES_REMEMBERED:
                self._remembered.clear()
            self._remembered[number] = opened
        return opened


def _require_whole(opened: TraceSet, wanted: slice) -> None:
    if not opened.n_traces or not opened.n_samples:
        raise InputError(f"{opened.name} holds no samples. Check that the capture finished.")
    for gap in Selection(opened, wanted).gaps[:1]:
        first = next(each for each in opened.gaps if each.cause == gap.cause)
        fix = f", or use the traces before the cut with --traces :{first.start}"
        raise InputError(f"{gap.cause}. Copy it again{fix if first.start else ''}.")
