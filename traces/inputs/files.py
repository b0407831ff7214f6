"""Opens files and folders as one trace set, without keeping them open."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ...errors import InputError, Notice, notices
from ..formats import SUFFIXES, format_of, index_in, read_traces, without_twins
from ..formats.contents import ReadOptions
from ..formats.text.samples import holds_numbers
from ..names import names_a_column, names_traces, natural_order, usual_column
from ..store import CAMPAIGN_STORE
from ..traceset import TraceSet
from ..views import Concatenation, Selection
from .columns import with_columns
from .datasets import trace_set_of
from .groups import with_fixed_first
from .same_header import SameHeaderFiles, SharedHeader
from .unfinished import unfinished_campaigns

# How LeCroy (with its maths traces), Tektronix and scripts name the file of a channel.
CHANNEL = re.compile(
    r"^(?:C([1-8])|([FMZ][1-8]))(?=\D.*\d{5}\.|\d{5}\.)|"
    r"(?i:CH([1-8])\.\w+$|(?:^|_)ch([1-8])[_ -])"
)
BESIDE = re.compile(r"(.+)\.([^\W\d][\w-]*)\.npy")
NOTES = re.compile(r"readme|licen[cs]e|notes?\b|thumbs\.db|desktop\.ini|.*\.sha256$", re.IGNORECASE)
# Time axes, and our own results.
NO_TRACES = re.compile(r"(times?|t|timestamps?|time_?axis)\.\w+|(ttest|snr)\.h5", re.IGNORECASE)
# Beyond this many files, each is opened again when it is read, so that memory stays flat.
FILES_REMEMBERED = 1_000

# The columns that the user gives, each with its file if it has one.
Given = Mapping[str, Path | None]
# The files that could be each column, and those of each trace file.
Found = dict[str, list[Path]]
Companions = dict[Path, Found]


def open_files(names: Sequence[str | Path], options: ReadOptions, given: Given) -> TraceSet:
    paths, beside = _companions(_expand(names, given))
    name = str(names[0]) if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
    opened = _join(name, _Opened(paths, options, given, beside))
    opened.warn(*unfinished_campaigns(opened.origin.files))
    # Labels in a file of their own follow the order that their maker had in mind.
    order = [str(Path(each)) for each in names]
    if order not in (sorted(order), sorted(order, key=natural_order)):
        opened.warn(notices.files_reordered(paths[0]))
    return opened


def holds_results(folder: Path) -> bool:
    return os.path.isfile(folder / "results.json")  # noqa: PTH113


def _expand(names: Iterable[str | Path], given: Given) -> list[Path]:
    """Return the files and folders that `names` stand for, in natural order."""
    found: list[Path] = []
    for name in names:
        path = Path(name).expanduser()
        if not str(name):
            raise InputError("the name of the traces is empty. Give a file, a folder or a glob.")
        # Windows' shells leave globs to the program. A real name wins over a pattern.
        matches = [path] if os.path.exists(path) else glob.glob(str(path), recursive=True)  # noqa: PTH110, PTH207
        if not matches:
            cause = "matches no file" if glob.has_magic(str(name)) else "does not exist"
            raise InputError(f"{name} {cause}. Check the path; the current folder is {Path.cwd()}.")
        found += map(Path, matches)
    _require_distinct(found)
    return sorted(_without(found, given), key=natural_order)


def _without(paths: list[Path], given: Given) -> list[Path]:
    """Leave out the files that were given as columns, unless there is nothing else."""
    skip = [path for path in given.values() if path]
    names, real = {path.name for path in skip}, {path.resolve() for path in skip}
    return [path for path in paths if path.name not in names or path.resolve() not in real] or paths


def _require_distinct(paths: list[Path]) -> None:
    folders = {path.resolve() for path in paths if path.is_dir()}
    seen = set()
    for path in paths:
        real = path.resolve()
        if str(real) in seen or (real.parent in folders and real not in folders):
            raise InputError(f"{path} is given twice, and its traces would count twice. Drop one.")
        seen.add(str(real))


def _of_one_channel(paths: list[Path], options: ReadOptions) -> tuple[list[Path], ReadOptions]:
    """Where a scope saved a file for each channel, keep one channel's: they must never mix."""
    matches = [CHANNEL.search(path.name) for path in paths]
    channels = [match and match[match.lastindex or 0] for match in matches]
    present = sorted({channel for channel in channels if channel})
    if (wanted := str(options.channel)) in present:
        kept = [path for path, each in zip(paths, channels, strict=True) if each == wanted]
        return kept, replace(options, channel=None)
    if len(present) > 1:
        raise InputError(
            f"{paths[0]} and the files beside it are of the channels {', '.join(present)}. "
            "Choose one with --channel, or with a glob."
        )
    return paths, options


def _companions(paths: list[Path]) -> tuple[list[Path], Companions]:
    """Find each trace file's own column files, and return the paths that are none of them.

    `run.npy` may have `run.group.npy`, and `traces_3.npy` may have `plaintext_3.npy`.
    """
    found: Companions = {}
    for folder, inside in groupby(paths, key=lambda path: path.parent):
        names = {path.name: path for path in inside}
        numbered = {
            _stem_and_number(name)[1]: name
            for name in names
            if names_traces(_stem_and_number(name)[0])
        }
        with suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208
                stem, number = _stem_and_number(name)
                if (match := BESIDE.fullmatch(name)) and f"{match[1]}.npy" in names:
                    found.setdefault(names[f"{match[1]}.npy"], {})[match[2]] = [folder / name]
                elif number and number in numbered and names_a_column(stem):
                    column = usual_column(stem) or stem
                    found.setdefault(names[numbered[number]], {})[column] = [folder / name]
    taken = {file for columns in found.values() for [file] in columns.values()}
    return [path for path in without_twins(paths) if path not in taken], found


def _stem_and_number(name: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\D+?)[_ -]?(\d+)\.\w+", name)
    return (match[1], match[2]) if match else ("", "")


def _open_folder(folder: Path, options: ReadOptions, given: Given) -> TraceSet:
    """Some of its files are traces, and some are columns. The rest is named in a warning."""
    try:
        with os.scandir(folder) as listing:
            is_folder = {each.name: each.is_dir() for each in listing if each.name[0] != "."}
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    names = sorted(is_folder, key=natural_order)
    inner = {folder / name for name in names if is_folder[name]}
    files = [folder / name for name in names if not NOTES.match(name) and not is_folder[name]]
    columns: Found = {}
    others = []
    for path in _without(files, given):
        if names_a_column(path.stem):
            columns.setdefault(usual_column(path.stem) or path.stem, []).append(path)
        else:
            others.append(path)
    others, beside = _companions(others)

    candidates = [path for path in others if not NO_TRACES.fullmatch(path.name)] or others
    # Whatever lies beside a campaign's stores, such as a converted copy, is not more of it.
    candidates = [path for path in candidates if CAMPAIGN_STORE.fullmatch(path.name)] or candidates
    suffixes = _trace_suffixes(candidates, raw=bool(options.dtype or options.length))
    traces = [path for path in candidates if path.suffix.lower() in suffixes]
    if not traces:
        hint = "For raw samples, give --dtype and --length."
        if inner:
            hint = f"Did you mean a folder inside it, such as {max(inner)}?"
        raise InputError(f"{folder} holds no trace files. {hint}")
    opened = _join(str(folder), _Opened(traces, options, given, beside))
    opened.warn(*_missing_numbers(traces), *_odd_ones(folder, traces))
    if left := sorted(path.name for path in {*others, *inner} - set(traces)):
        opened.warn(notices.files_left_out(folder, left))
    return _with_found_columns(opened, folder, columns, given)


def _trace_suffixes(files: list[Path], *, raw: bool) -> set[str]:
    """One sound file vouches for its suffix, so that a damaged one is refused and not skipped."""
    binary = {path.suffix.lower() for path in files} & (set() if raw else SUFFIXES)
    text = set()
    for path in files:
        suffix = path.suffix.lower()
        if suffix in binary or suffix in text:
            continue
        kind = format_of(path)
        if kind == "text" and holds_numbers(path):
            text.add(suffix)
        elif (kind or raw) and kind not in ("text", "project"):
            binary.add(suffix)
    # Beside binary traces, a text of numbers is a log or a list of labels.
    return binary or text


def _odd_ones(folder: Path, files: list[Path]) -> list[Notice]:
    """A mean trace, or a converted copy, would add traces that were never measured."""
    patterns = [re.sub(r"\d+", "0", path.name.lower()) for path in files]
    usual, count = Counter(patterns).most_common(1)[0]
    odd = [path.name for path, each in zip(files, patterns, strict=True) if each != usual]
    return [notices.unlike_files(folder, odd)] if odd and count >= 2 else []


def _missing_numbers(files: list[Path]) -> list[Notice]:
    """A campaign numbers its stores from 0 with none left out."""
    if not CAMPAIGN_STORE.fullmatch(files[0].name):
        return []
    missing = [at for at, path in enumerate(files) if int(path.stem) != at]
    return [notices.missing_store(files[0].with_name(f"{at:06d}.h5")) for at in missing[:1]]


def _open_path(path: Path, options: ReadOptions, given: Given, beside: Found) -> TraceSet:
    source = index_in(path) if path.is_dir() else path
    if not source:
        try:
            return _open_folder(path, options, given)
        except InputError as error:
            if not holds_results(path):
                raise
            raise InputError(
                f"{path} holds a report. For its plots, open report.html or give the folder to "
                f"`leakgauge view`. As traces, it cannot be read: {error}"
            ) from error
    parts = [trace_set_of(contents, options) for contents in read_traces(source, options)]
    return _with_found_columns(_join(str(path), parts), path, beside, given)


def _with_found_columns(traces: TraceSet, path: Path, columns: Found, given: Given) -> TraceSet:
    """Nobody asked for these files, so only a fault in the groups stands in the way."""
    traces.origin = replace(traces.origin, name=str(path))
    for name, (file, *rivals) in columns.items():
        if name in given or name in traces.columns:
            continue
        try:
            if rivals:
                flag = "--groups FILE" if name == "group" else f"--column {name}=FILE"
                raise InputError(
                    f"{file} and {rivals[0]} could both be '{name}'. Choose with {flag}."
                )
            # Each part is put right by itself, since other parts may label their groups otherwise.
            traces = with_fixed_first(with_columns(traces, {name: file}))
            traces.warn(notices.column_file(file, name))
        except InputError as error:
            if name == "group":
                raise
            traces.warn(notices.column_left_out(name, error))
    return traces


def _join(name: str, parts: Sequence[TraceSet]) -> TraceSet:
    return parts[0] if len(parts) == 1 else Concatenation(name, parts)


class _Opened(Sequence[TraceSet]):
    """The trace set of each path, or of each run of like files, opened when it is asked for."""

    def __init__(
        self, paths: list[Path], options: ReadOptions, given: Given, beside: Companions
    ) -> None:
        paths, self._options = _of_one_channel(paths, options)
        self._given, self._beside = given, beside
        self._remembered: dict[int, TraceSet] = {}
        self._parts: list[Path | TraceSet] = [*paths]
        if len(paths) > FILES_REMEMBERED and (layout := SharedHeader.of(self._open(paths[0]))):
            del self._parts[1:]
            for fit, run in groupby(paths[1:], lambda at: at not in beside and layout.fits(at)):
                some = list(run)
                self._parts += [SameHeaderFiles(layout, some)] if fit else some

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, number: Any) -> Any:
        opened = self._remembered.get(number)
        if opened is None:
            part = self._parts[number]
            opened = self._open(part) if isinstance(part, Path) else part
            if (wanted := self._options.samples_wanted) and opened.n_samples > wanted:
                opened = Selection(opened, samples=slice(wanted))
            if len(self._remembered) >= FILES_REMEMBERED:
                self._remembered.clear()
            self._remembered[number] = opened
        return opened

    def _open(self, path: Path) -> TraceSet:
        return _open_path(path, self._options, self._given, self._beside.get(path, {}))
