"""Turns files, folders and globs into one list of files, in natural order."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError, Notice
from .formats import SUFFIXES, find_reader
from .names import usual_column


def natural_order(path: str | Path) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    pieces = re.split(r"([0-9]+)", str(path).lower())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def expand(names: Iterable[str | Path]) -> list[Path]:
    """Return the files and folders that `names` stand for."""
    found: list[Path] = []
    for name in names:
        path = Path(name).expanduser()
        if not str(name):
            raise InputError("the name of the traces is empty. Give a file, a folder or a glob.")
        # Windows' shells leave globs to the program. A real name wins over a pattern.
        matches = [path] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        if not matches:
            cause = "matches no file" if glob.has_magic(str(name)) else "does not exist"
            raise InputError(f"{name} {cause}. Check the path; this is {Path.cwd()}.")
        found += map(Path, matches)
    return sorted(found, key=natural_order)


def require_distinct(paths: list[Path]) -> None:
    folders = {path.resolve() for path in paths if path.is_dir()}
    seen = set()
    for path in paths:
        real = path.resolve()
        if str(real) in seen or (real.parent in folders and real not in folders):
            raise InputError(f"{path} is given twice, and its traces would count twice. Drop one.")
        seen.add(str(real))


def folder_contents(folder: Path) -> tuple[list[Path], dict[str, Path], list[Notice]]:
    """Return a folder's trace files, and the files that are named like a usual column."""
    try:
        files = [path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir()]
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    columns = {usual: path for path in files if (usual := usual_column(path.stem))}
    others = sorted((path for path in files if not usual_column(path.stem)), key=natural_order)
    # A damaged trace file must not be passed over like a README: its name gives it away.
    suffixes = set(SUFFIXES)
    for path in others:
        if path.suffix.lower() not in suffixes and find_reader(path):
            suffixes.add(path.suffix.lower())
    traces = [path for path in others if path.suffix.lower() in suffixes]
    if not traces:
        inner = [path for path in sorted(folder.iterdir()) if path.is_dir() and path.name[0] != "."]
        hint = (
            f"Did you mean a folder inside it, such as {inner[-1]}?" if inner else "Check the path."
        )
        raise InputError(f"{folder} holds no trace files. {hint}")
    notices = [
        Notice("column_file", f"{path} is taken as the column '{name}'.")
        for name, path in columns.items()
    ]
    return traces, columns, notices + _missing_numbers(traces)


def _missing_numbers(files: list[Path]) -> list[Notice]:
    """A campaign numbers its stores from 0 with none left out."""
    if not all(re.fullmatch(r"\d{6,}\.h5", path.name) for path in files):
        return []
    missing = next((at for at, path in enumerate(files) if int(path.stem) != at), None)
    if missing is None:
        return []
    gone = files[0].with_name(f"{missing:06d}.h5")
    return [Notice("missing_store", f"{gone} is missing from the campaign, and so are its traces.")]
