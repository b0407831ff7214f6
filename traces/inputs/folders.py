"""Which files of a folder are its traces, and which are columns. The rest is named in a warning."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, Notice, notices
from ..formats import SUFFIXES, format_of
from ..formats.contents import ReadOptions
from ..formats.text.samples import holds_numbers
from ..names import names_a_column, natural_order, usual_column
from .paths import Companions, companions, without

NOTES = re.compile(r"readme|licen[cs]e|notes?\b|thumbs\.db|desktop\.ini", re.IGNORECASE)
# Time axes, and our own results.
NO_TRACES = re.compile(r"(times?|t|timestamps?|time_?axis)\.\w+|(ttest|snr)\.h5", re.IGNORECASE)
STORE = re.compile(r"\d{6,}\.h5")


@dataclass(frozen=True)
class Listing:
    traces: list[Path]
    companions: Companions
    columns: dict[str, list[Path]]
    notices: list[Notice]


def list_folder(folder: Path, options: ReadOptions, *, skip: Collection[Path]) -> Listing:
    try:
        entries = [path for path in folder.iterdir() if path.name[0] != "."]
    except OSError as error:
        raise InputError(
            f"cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    entries.sort(key=natural_order)
    inner = {path for path in entries if path.is_dir()}
    files = [path for path in entries if not NOTES.match(path.name) and path not in inner]
    columns: dict[str, list[Path]] = {}
    others = []
    for path in without(files, skip) or files:
        if names_a_column(path.stem):
            columns.setdefault(usual_column(path.stem) or path.stem, []).append(path)
        else:
            others.append(path)
    others, beside = companions(others)

    candidates = [path for path in others if not NO_TRACES.fullmatch(path.name)] or others
    # Whatever lies beside a campaign's stores, such as a converted copy, is not more of it.
    candidates = [path for path in candidates if STORE.fullmatch(path.name)] or candidates
    suffixes = _trace_suffixes(candidates, raw=bool(options.dtype or options.length))
    traces = [path for path in candidates if path.suffix.lower() in suffixes]
    if not traces:
        hint = "For raw samples, give --dtype and --length."
        if inner:
            hint = f"Did you mean a folder inside it, such as {max(inner)}?"
        raise InputError(f"{folder} holds no trace files. {hint}")
    warnings = [*_missing_numbers(traces), *_odd_ones(folder, traces)]
    if left := sorted(path.name for path in {*others, *inner} - set(traces)):
        warnings.append(notices.files_left_out(folder, left))
    return Listing(traces, beside, columns, warnings)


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
    if not STORE.fullmatch(files[0].name):
        return []
    missing = next((at for at, path in enumerate(files) if int(path.stem) != at), None)
    if missing is None:
        return []
    return [notices.missing_store(files[0].with_name(f"{missing:06d}.h5"))]
