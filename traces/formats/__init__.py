"""Readers of trace files. A file's format is found from its content, never from its name."""

from collections.abc import Callable
from pathlib import Path

from ...errors import InputError
from . import chipwhisperer, matlab, wavedesc
from .binary import read_raw, read_trc
from .contents import Contents, ReadOptions
from .hdf5 import read_hdf5
from .lazy import corrupted, reading
from .numpy_files import read_npy, read_npz
from .text import as_text, is_text
from .text.samples import read_text
from .text.table import read_text_column
from .trs import is_trs, read_trs

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HEAD_BYTES = 4096 + len(HDF5_SIGNATURE)
# A file named like this that is of no format is damaged, and not something else.
SUFFIXES = {".h5", ".hdf5", ".ets", ".npy", ".npz", ".mat", ".trs", ".trc"}
RAW = (
    "If it is text, save it as UTF-8. "
    "If it is raw samples, describe them, like --dtype int16 --length 5000."
)

# Formats that hold named arrays, and so can hold a column as well as traces.
CONTAINERS: dict[str, Callable[[Path], Contents]] = {
    "npy": read_npy,
    "zip": read_npz,
    "hdf5": read_hdf5,
    "mat4": matlab.read_v4,
    "mat5": matlab.read_v5,
}
OTHERS: dict[str, Callable[[Path, ReadOptions], Contents]] = {
    "trs": read_trs,
    "trc": read_trc,
    "text": read_text,
}


def format_of(path: Path) -> str | None:
    return _recognise(path, _head(path))


def _head(path: Path) -> bytes:
    with reading(path) as file:
        return file.read(HEAD_BYTES)


def _recognise(path: Path, head: bytes) -> str | None:
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    # HDF5 may follow a user's block, as in MATLAB v7.3.
    if any(head.startswith(HDF5_SIGNATURE, at) for at in (0, 512, 1024, 2048, 4096)):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        return "zip"
    if head.startswith((b"MATLAB 5", b"MATLAB 7")) or head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return "mat5"
    # This comes before the tests of text, which a long description would pass.
    if head and is_trs(path):
        return "trs"
    if is_text(head):
        text = as_text(head)
        return (
            "project" if chipwhisperer.PROJECT in text or chipwhisperer.SEGMENT in text else "text"
        )
    if wavedesc.MARK in head[: wavedesc.HEAD_BYTES]:
        return "trc"
    return "mat4" if matlab.v4_header(head) else None


def read_traces(path: Path, options: ReadOptions) -> list[Contents]:
    """Return what a file holds: one part, or one for each segment of a project."""
    if options.dtype or options.length:
        if (kind := format_of(path)) in ("npy", "hdf5", "zip", "mat5", "trc"):
            raise InputError(f"{path} is no raw file, but {kind}. Leave out --dtype and --length.")
        return [read_raw(path, options)]
    kind = "project" if path.is_dir() else _known_format(path)
    if kind == "project":
        return chipwhisperer.read_project(path)
    if kind == "zip" and (parts := chipwhisperer.read_zipped_project(path)):
        return parts
    if kind == "npy" and (segment := chipwhisperer.segment_of(path)):
        return chipwhisperer.read_project(segment)
    if kind in CONTAINERS:
        return [matlab.with_scope_layout(CONTAINERS[kind](path), options)]
    return [OTHERS[kind](path, options)]


def read_column(path: Path, name: str) -> Contents:
    kind = _known_format(path, "Save the column as text in UTF-8, or with np.save.")
    if kind in CONTAINERS:
        return CONTAINERS[kind](path)
    return read_trs(path, ReadOptions()) if kind == "trs" else read_text_column(path, name)


def _known_format(path: Path, otherwise: str = RAW) -> str:
    head = _head(path)
    kind = _recognise(path, head)
    if not head:
        raise InputError(f"{path} is empty. Check that it was written, or leave it out.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch it: git lfs pull.")
    if head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5" and not kind:
        raise InputError(
            f"{path} looks like a pickle, which is never loaded. Save it with np.save."
        )
    if not kind and path.suffix.lower() in SUFFIXES:
        raise corrupted(path, f"it does not begin as a {path.suffix} file does")
    if not kind:
        raise InputError(f"{path} is of no format that leakgauge knows. {otherwise}")
    return kind
