"""Turns files, folders and globs into one list of files, in natural order."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import InputError, Notice
from ..formats import SUFFIXES, format_of
from ..formats.contents import ReadOptions
from ..formats.text.samples import holds_numbers
from ..names import USUAL_COLUMNS, names_a_column, natural_order, usual_column

NOTES = re.compile(r"readme|licen[cs]e|notes?\b|thumbs\.db|desktop\.ini", re.IGNORECASE)
# How LeCroy and Tektronix name the file of a channel.
CHANNEL = re.compile(r"^C([1-8])(?=\D.*\d|\d{5}\.)|CH([1-8])\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    traces: list[Path]
    columns: dict[str, Path]
    notices: list[Notice]


def expand(names: Iterable[str | Path], *, skip: Collection[Path]) -> list[Path]:
    """Return the files and folders that `names` stand for, without the column files in `skip`."""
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
    return sorted(_without(found, skip) or found, key=natural_order)


def _without(paths: list[Path], skip: Collection[Path]) -> list[Path]:
    names, real = {path.name for path in skip}, {path.resolve() for path in skip}
    return [path for path in paths if path.name not in names or path.resolve() not in real]


def _require_distinct(paths: list[Path]) -> None:
    folders = {path.resolve() for path in paths if path.is_dir()}
    seen = set()
    for path in paths:
        real = path.resolve()
        if str(real) in seen or (real.parent in folders and real not in folders):
            raise InputError(f"{path} is given twice, and its traces would count twice. Drop one.")
        seen.add(str(real))


def of_one_channel(paths: list[Path], options: ReadOptions) -> tuple[list[Path], ReadOptions]:
    """Where a scope saved a file for each channel, keep one channel's: they must never mix."""
    matches = (CHANNEL.search(path.name) for path in paths)
    channels = [match and int(match[1] or match[2]) for match in matches]
    present = sorted({channel for channel in channels if channel})
    if None in channels or (len(present) == 1 and options.channel != present[0]):
        return paths, options
    if options.channel not in present:
        raise InputError(
            f"{paths[0]} and the files beside it are of the channels "
            f"{', '.join(map(str, present))}. Choose one with --channel."
        )
    kept = [path for path, each in zip(paths, channels, strict=True) if each == options.channel]
    return kept, replace(options, channel=None)


def column_files(path: Path) -> dict[str, Path]:
    """Return where the usual columns of `OUT.npy` lie, whether they exist or not."""
    return {name: path.with_suffix(f".{name}.npy") for name in USUAL_COLUMNS}


def _is_beside(path: Path) -> bool:
    """Is this `OUT.column.npy`, beside an `OUT.npy`?"""
    match = re.fullmatch(r"(.+)\.[^\W\d][\w-]*\.npy", path.name)
    return bool(match and path.with_name(f"{match[1]}.npy").is_file())


def list_folder(folder: Path, options: ReadOptions, *, skip: Collection[Path]) -> Listing:
    """Find a folder's trace files, and the files that are named like a column."""
    try:
        entries = sorted(
            (path for path in folder.iterdir() if path.name[0] != "."), key=natural_order
        )
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    files = [path for path in entries if not NOTES.match(path.name) and not path.is_dir()]
    files = _without(files, skip) or files
    columns = {
        usual_column(path.stem) or path.stem: path for path in files if names_a_column(path.stem)
    }
    others = [path for path in files if not names_a_column(path.stem) and not _is_beside(path)]
    suffixes = _trace_suffixes(others, raw=bool(options.dtype or options.length))
    traces = [path for path in others if path.suffix.lower() in suffixes]
    if not traces:
        hint = "For raw samples, give --dtype and --length."
        if inner := [path for path in entries if path.is_dir()]:
            hint = f"Did you mean a folder inside it, such as {inner[-1]}?"
        raise InputError(f"{folder} holds no trace files. {hint}")
    notices = _missing_numbers(traces)
    if left := [path.name for path in others if path.suffix.lower() not in suffixes]:
        names = ", ".join(left[:3]) + ", ..." * (len(left) > 3)
        message = f"{len(left):,} file(s) in {folder} are not read as traces: {names}"
        notices.append(Notice("files_left_out", message))
    return Listing(traces, columns, notices)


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


def _missing_numbers(files: list[Path]) -> list[Notice]:
    """A campaign numbers its stores from 0 with none left out."""
    if not all(re.fullmatch(r"\d{6,}\.h5", path.name) for path in files):
        return []
    missing = next((at for at, path in enumerate(files) if int(path.stem) != at), None)
    if missing is None:
        return []
    gone = files[0].with_name(f"{missing:06d}.h5")
    return [Notice("missing_store", f"{gone} is missing from the campaign, and so are its traces.")]
