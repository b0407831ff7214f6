"""Turns files, folders and globs into one list of files, in natural order."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ...errors import InputError
from ..formats.contents import ReadOptions
from ..names import names_a_column, names_traces, natural_order, usual_column

# How LeCroy (with its maths traces), Tektronix and scripts name the file of a channel.
CHANNEL = re.compile(
    r"^(?:C([1-8])|([FMZ][1-8]))(?=\D.*\d{5}\.|\d{5}\.)|(?i:CH([1-8])\.\w+$|^ch([1-8])[_ -])"
)
BESIDE = re.compile(r"(.+)\.([^\W\d][\w-]*)\.npy")

Companions = dict[Path, dict[str, Path]]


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
    return sorted(without(found, skip) or found, key=natural_order)


def without(paths: list[Path], skip: Collection[Path]) -> list[Path]:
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
    matches = [CHANNEL.search(path.name) for path in paths]
    channels = [match and match[match.lastindex or 0] for match in matches]
    present = sorted({channel for channel in channels if channel})
    if str(options.channel) in present:
        kept = [
            path for path, each in zip(paths, channels, strict=True) if each == str(options.channel)
        ]
        return kept, replace(options, channel=None)
    if len(present) > 1:
        raise InputError(
            f"{paths[0]} and the files beside it are of the channels {', '.join(present)}. "
            "Choose one with --channel, or with a glob."
        )
    return paths, options


def companions(paths: list[Path]) -> tuple[list[Path], Companions]:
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
                    found.setdefault(names[f"{match[1]}.npy"], {})[match[2]] = folder / name
                elif number and number in numbered and names_a_column(stem):
                    column = usual_column(stem) or stem
                    found.setdefault(names[numbered[number]], {})[column] = folder / name
    taken = {file for columns in found.values() for file in columns.values()}
    return [path for path in paths if path not in taken], found


def _stem_and_number(name: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\D+?)[_ -]?(\d+)\.\w+", name)
    return (match[1], match[2]) if match else ("", "")
