"""MATLAB's v4 and v5 files (v5 also serves `-v6` and `-v7`). Version 7.3 is HDF5.

SciPy reads these too, but only whole, and a damaged file can crash it. Listing the variables
here lets a 2 GB matrix be read in batches.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..traceset import Scale
from .contents import Contents, ReadOptions, choose_channel
from .lazy import (
    ArrayView,
    ByteSource,
    FileArray,
    LazyArray,
    Reshaped,
    Transposed,
    corrupted,
    is_vector,
    reading,
    whole,
)
from .unpacking import PIECE_BYTES, Unpacked, require_plausible

V4_TYPES = ["f8", "f4", "i4", "i2", "u2", "u1"]
# How v5 stores numbers, and what MATLAB's classes are: it packs whole doubles into fewer bytes.
STORED = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
STORED |= {12: "i8", 13: "u8"}
CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 6))
STRUCT, MATRIX, COMPRESSED, COMPLEX = 2, 14, 15, 0x800
V5_HEADER_BYTES = 128
# Enough for a variable's flags, dimensions and name.
PEEK_BYTES = 1024
DEEPEST_STRUCT = 8
NO_MATRIX = {1: "a cell array", STRUCT: "an array of structs", 5: "sparse"}
SCOPE_CHANNELS = {"Tinterval": list("ABCDEFGH"), "sampleInterval": ["data"]}

# Each variable's array, or what it is instead of a real matrix.
Variables = dict[str, LazyArray | str]


def v4_header(head: bytes) -> tuple[np.dtype, int, int, bool, int, int] | None:
    """Return type, rows, columns, whether they are numbers, parts and name length, if plausible."""
    for order, machine in (("<", 0), (">", 1)):
        if len(head) >= 20:
            code, rows, columns, imaginary, name_bytes = struct.unpack(f"{order}5i", head[:20])
            precision, kind = divmod(code - 1000 * machine, 10)
            known = 0 <= precision < len(V4_TYPES) and kind <= 2 and imaginary in (0, 1)
            if known and min(rows, columns) >= 0 and 1 < name_bytes <= 256:
                dtype = np.dtype(order + V4_TYPES[precision])
                return dtype, rows, columns, kind == 0 and not imaginary, 1 + imaginary, name_bytes
    return None


def read_v4(path: Path) -> Contents:
    arrays: Variables = {}
    with reading(path) as file:
        source, size, position = ByteSource(path), path.stat().st_size, 0
        while position < size:
            file.seek(position)
            header = v4_header(file.read(20))
            if header is None:
                raise corrupted(path, f"no variable starts at byte {position:,}")
            dtype, rows, columns, numeric, parts, name_bytes = header
            name = file.read(name_bytes).split(b"\0")[0].decode("latin-1")
            start = position + 20 + name_bytes
            position = start + parts * rows * columns * dtype.itemsize
            if position > size:
                raise corrupted(path, f"'{name}' needs {position:,} bytes, and there are {size:,}")
            if numeric:
                arrays[name] = Transposed(FileArray(source, dtype, (columns, rows), start))
            elif parts > 1:
                arrays[name] = "complex"
    return _contents(path, arrays)


def read_v5(path: Path) -> Contents:
    arrays: Variables = {}
    with reading(path) as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(V5_HEADER_BYTES)[126:])
        if order is None:
            raise corrupted(path, "its MATLAB header has no byte order")
        elements = _Elements(file, order, path, V5_HEADER_BYTES, path.stat().st_size)
        while elements.remain():
            kind, start, size = elements.next()
            if kind == MATRIX:
                arrays |= _variable(elements.within(start, size), ByteSource(path))
            elif kind == COMPRESSED:
                arrays |= _compressed_variable(path, order, start, size)
            else:
                raise corrupted(path, f"no variable starts at byte {start:,}")
    return _contents(path, arrays)


def _contents(path: Path, variables: Variables) -> Contents:
    arrays = {name: each for name, each in variables.items() if not isinstance(each, str)}
    unreadable = {
        name: f"'{name}' in {path} is {each}. Save traces as one real matrix."
        for name, each in variables.items()
        if isinstance(each, str)
    }
    return Contents(path, arrays, unreadable=unreadable)


class _Elements:
    """Walks the tagged elements between two positions of a file."""

    def __init__(self, file: Any, order: str, path: Path, start: int, stop: int) -> None:
        self.file, self.order, self.path, self.position, self.stop = file, order, path, start, stop

    def within(self, start: int, size: int) -> "_Elements":
        return _Elements(self.file, self.order, self.path, start, start + size)

    def remain(self) -> bool:
        return self.position < self.stop

    def next(self) -> tuple[int, int, int]:
        """Return an element's type, and the position and size of its data."""
        kind, size = struct.unpack(f"{self.order}2I", self._bytes(self.position, 8))
        start = self.position + 8
        if kind >> 16:  # Up to four bytes of data share their tag's eight.
            kind, size, start = kind & 0xFFFF, min(kind >> 16, 4), start - 4
        if start + size > self.stop:
            raise corrupted(self.path, f"a variable announces {size:,} bytes that are not there")
        end = start + size
        self.position = end if kind == COMPRESSED else end + (self.position - end) % 8
        return kind, start, size

    def data(self) -> bytes:
        return self._bytes(*self.next()[1:])

    def numbers(self) -> list[int]:
        data = self.data()
        return np.frombuffer(data, f"{self.order}u4", len(data) // 4).tolist() or [0]

    def _bytes(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        data = self.file.read(min(size, PIECE_BYTES))
        if len(data) < size:
            raise corrupted(self.path, "a variable's header is cut short")
        return data


def _variable(parts: _Elements, source: ByteSource, name: str = "") -> Variables:
    """Return a real matrix by its name, or those in a struct as `struct/field`."""
    flags = parts.numbers()[0] if parts.remain() else 0
    kind = flags & 0xFF
    if kind not in CLASSES and kind not in NO_MATRIX:
        return {}
    shape, own_name = parts.numbers(), parts.data().decode("latin-1")
    name = name or own_name
    if kind == STRUCT and math.prod(shape) == 1 and name.count("/") < DEEPEST_STRUCT:
        return _fields(parts, source, name)
    if kind in NO_MATRIX or flags & COMPLEX:
        return {name: NO_MATRIX.get(kind, "complex")} if math.prod(shape) > 1 else {}
    stored, start, size = parts.next()
    if stored not in STORED or size != math.prod(shape) * int(STORED[stored][1]):
        raise corrupted(parts.path, f"the data of '{name}' does not fit its shape {shape}")
    if len(shape) != 2:
        shape = [n for n in shape if n != 1]
        shape += [1] * (2 - len(shape))
    dtype = np.dtype(parts.order + STORED[stored])
    array: LazyArray = FileArray(source, dtype, tuple(shape[::-1]), start)
    if STORED[stored] != CLASSES[kind]:
        array = ArrayView(array, array.shape, CLASSES[kind])
    # MATLAB's own bookkeeping is a matrix without a name.
    return {name: Transposed(array) if len(shape) == 2 else array} if name else {}


def _fields(parts: _Elements, source: ByteSource, name: str) -> Variables:
    width, names = max(1, parts.numbers()[0]), parts.data()
    arrays: Variables = {}
    for at in range(0, len(names), width):
        field = names[at : at + width].split(b"\0")[0].decode("latin-1")
        arrays |= _variable(parts.within(*parts.next()[1:]), source, f"{name}/{field}")
    return arrays


def _compressed_variable(path: Path, order: str, start: int, size: int) -> Variables:
    head = next(_inflate(path, start, size, PEEK_BYTES), b"")
    if len(head) < 24:
        raise corrupted(path, f"the variable at byte {start:,} does not unpack")
    _, length, _, _, flags = struct.unpack(f"{order}5I", head[:20])
    member = f"the variable at byte {start:,}"
    require_plausible(path, member, size, length)
    source = Unpacked(path, member, length + 8, partial(_inflate, path, start, size, PIECE_BYTES))
    # A matrix is described by its first bytes, but a struct's fields lie all through it.
    with source.open() if flags & 0xFF == STRUCT else io.BytesIO(head) as file:
        return _variable(_Elements(file, order, path, 8, length + 8), source)


def _inflate(path: Path, start: int, size: int, piece_bytes: int) -> Iterator[bytes]:
    inflater, packed = zlib.decompressobj(), b""
    with reading(path) as file:
        file.seek(start)
        while not inflater.eof:
            if not packed:
                packed = file.read(min(size, 4 * piece_bytes))
                size -= len(packed)
            try:
                piece = inflater.decompress(packed, piece_bytes)
            except zlib.error as error:
                raise corrupted(path, f"the variable at byte {start:,} does not unpack") from error
            if not piece and not packed and not inflater.eof:
                raise corrupted(path, f"the variable at byte {start:,} ends early")
            packed = inflater.unconsumed_tail
            yield piece


def with_scope_layout(contents: Contents, options: ReadOptions) -> Contents:
    """PicoScope and Tektronix export one trace a channel, with the time between samples."""
    path, arrays = contents.path, contents.arrays
    for setting, names in () if options.dataset else SCOPE_CHANNELS.items():
        present = [name for name in names if name in arrays and is_vector(arrays[name])]
        if present and setting in arrays and arrays[setting].shape == (1, 1):
            number, notices = choose_channel(path, present, options)
            channel, interval = arrays[present[number]], float(whole(arrays[setting]).item())
            samples = {"traces": Reshaped(channel, (1, math.prod(channel.shape)))}
            scale = Scale(interval if 0 < interval < math.inf else None)
            return Contents(path, samples, "traces", scale, notices=notices, channels=len(present))
    return contents
