"""Readers of trace files. A file's format is found from its content, never from its name."""

from collections.abc import Callable
from pathlib import Path

from ...errors import InputError
from . import matlab
from .contents import Contents
from .hdf5 import read_hdf5
from .lazy import reading
from .numpy_files import read_npy, read_npz

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HEAD_BYTES = 4096 + len(HDF5_SIGNATURE)
# In a folder, a file named like this is never passed over, whatever it holds.
SUFFIXES = {".h5", ".hdf5", ".ets", ".npy", ".npz", ".mat"}

Reader = Callable[[Path], Contents]


def find_reader(path: Path) -> Reader | None:
    with reading(path) as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(b"\x93NUMPY"):
        return read_npy
    # HDF5 may follow a user's block, as in MATLAB v7.3.
    if any(head[at:].startswith(HDF5_SIGNATURE) for at in (0, 512, 1024, 2048, 4096)):
        return read_hdf5
    if head.startswith(b"PK\x03\x04"):
        return read_npz
    if head.startswith(b"MATLAB") or head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return matlab.read_v5
    if matlab.v4_header(head):
        return matlab.read_v4
    return None


def read_contents(path: Path) -> Contents:
    reader = find_reader(path)
    if reader:
        return reader(path)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Check that it was written, or leave it out.")
    raise InputError(
        f"{path} is corrupted, or of no format that leakgauge reads (HDF5, ETS, NumPy, MATLAB); "
        "pickles are never loaded. Copy it again, or export it as one of these."
    )
