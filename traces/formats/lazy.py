"""Arrays that lie in a file, and are read a range of rows at a time."""

import math
import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...errors import InputError
from ...runtime import threads

# Skipping fewer bytes than this between rows costs more than reading them.
WORTH_A_SEEK = 1 << 14
SLAB_BYTES = 1 << 23

Key = slice | tuple[slice, slice]


class LazyArray(Protocol):
    """What a trace set needs of an array. NumPy's own qualify."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Key, /) -> np.ndarray:
        """Return `[rows]` or `[rows, window]`, where each slice has its start and stop."""
        ...


class ByteSource(Protocol):
    """Seekable bytes."""

    @property
    def path(self) -> Path: ...

    def open(self) -> AbstractContextManager[Any]: ...


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """Open a file for reading; the system's refusal becomes a message."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from error


def corrupted(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is truncated or corrupted: {cause}. Copy or export it again, or leave it out."
    )


@dataclass(frozen=True)
class PlainFile:
    path: Path

    def open(self) -> AbstractContextManager[Any]:
        return reading(self.path)


@dataclass(frozen=True)
class FileArray:
    """C-ordered rows from byte `offset` on, each `stride` bytes after the last (0: adjacent).

    It reads rather than maps, because mapped pages would count as the process's memory.
    """

    source: ByteSource
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int
    stride: int = 0

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def whole_rows(self, size: int) -> int:
        """Return how many rows end within the first `size` bytes."""
        stride = max(1, self.stride or self.row_bytes)
        return min(self.shape[0], max(0, (size - self.offset - self.row_bytes) // stride + 1))

    def __getitem__(self, key: Key) -> np.ndarray:
        rows, window = key if isinstance(key, tuple) else (key, None)
        row = self.shape[1:] if window is None else (window.stop - window.start,)
        values = threads.empty((rows.stop - rows.start, *row), self.dtype)
        raw = values.reshape(len(values), -1).view(np.uint8)
        stride, wanted = self.stride or self.row_bytes, raw.shape[1]
        start = (
            self.offset + rows.start * stride + (window.start if window else 0) * values.itemsize
        )
        with self.source.open() as file:
            if wanted == stride:
                self._fill(file, start, raw.reshape(-1))
            elif stride - wanted >= WORTH_A_SEEK:
                for number, target in enumerate(raw):
                    self._fill(file, start + number * stride, target)
            else:
                slab = np.empty((min(len(raw), SLAB_BYTES // stride + 1), stride), np.uint8)
                for first in range(0, len(raw), len(slab)):
                    target = raw[first : first + len(slab)]
                    size = (len(target) - 1) * stride + wanted
                    self._fill(file, start + first * stride, slab.reshape(-1)[:size])
                    target[:] = slab[: len(target), :wanted]
        return values

    def _fill(self, file: Any, position: int, target: np.ndarray) -> None:
        file.seek(position)
        if file.readinto(target) != len(target):
            raise corrupted(self.source.path, "it ends before the data that it announces")


@dataclass(frozen=True)
class Transposed:
    """A matrix whose rows are the columns of `array`."""

    array: LazyArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Key) -> np.ndarray:
        rows, window = key if isinstance(key, tuple) else (key, slice(0, self.shape[1]))
        return np.ascontiguousarray(self.array[window, rows].T)


@dataclass(frozen=True)
class Reshaped:
    """A vector, whether `array` is flat, one row or one column, in another of these shapes."""

    array: LazyArray
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Key) -> np.ndarray:
        rows, window = key if isinstance(key, tuple) else (key, slice(0, self.shape[-1]))
        is_row = len(self.shape) == 2 and self.shape[0] == 1
        span = window if is_row else rows
        in_row = len(self.array.shape) == 2 and self.array.shape[0] == 1
        values = (self.array[slice(0, 1), span] if in_row else self.array[span]).reshape(-1)
        if len(self.shape) == 1:
            return values
        return values[np.newaxis] if is_row else values[:, np.newaxis]


@dataclass(frozen=True)
class ConvertedArray:
    """An array whose file holds it in another type than its own."""

    array: LazyArray
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, key: Key) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.array[key].astype(self.dtype)


@dataclass(frozen=True)
class FirstRows:
    """`array` cut to `count` rows. If it has fewer, reading the rest is an error."""

    array: LazyArray
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Key) -> np.ndarray:
        return self.array[key]


@dataclass(frozen=True)
class FieldArray:
    """`length` entries of each row of `array`, from `offset` on. One alone is a scalar."""

    array: LazyArray
    offset: int
    length: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.array.shape[0], self.length)[: 1 + (self.length > 1)]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Key) -> np.ndarray:
        rows = key[0] if isinstance(key, tuple) else key
        values = self.array[rows, slice(self.offset, self.offset + self.length)]
        return values if self.length > 1 else values[:, 0]


@dataclass(frozen=True)
class HexText:
    """The bytes that a vector of hex strings spells."""

    array: LazyArray
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)

    @classmethod
    def of(cls, array: LazyArray) -> "HexText | None":
        width = len(_from_hex(array[slice(0, 1)][0])) if array.shape[0] else 0
        return cls(array, (array.shape[0], width)) if width else None

    def __getitem__(self, key: Key) -> np.ndarray:
        texts = self.array[key]
        rows = [_from_hex(text) for text in texts]
        for text, row in zip(texts, rows, strict=True):
            if len(row) != self.shape[1]:
                raise InputError(
                    f"'{text}' is not {self.shape[1]} bytes of hex, as its column is. Mend it."
                )
        return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)


def _from_hex(text: object) -> bytes:
    try:
        spelt = text.decode() if isinstance(text, bytes) else str(text)
        return bytes.fromhex(spelt.lower().replace("0x", ""))
    except ValueError:
        return b""


def is_vector(array: LazyArray) -> bool:
    return len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape)


def whole(array: LazyArray) -> np.ndarray:
    """Read all of a small array."""
    return array[slice(0, array.shape[0])]


# Compressed arrays cannot be read in part, so each is unpacked once into temporary room.
#
# Small ones stay in memory, and large ones go to the system's temporary folder.

IN_MEMORY_BYTES = 1 << 25
PIECE_BYTES = 1 << 20
# Deflate packs at most 1,032 to 1, and only a file of one repeated value comes near.
LARGEST_RATIO = 1_040
LARGEST_BYTES = 64 * 10**9
# Two readers at a file boundary need two large files. Columns may add many small ones.
LARGE_FILES_KEPT = 2
SMALL_BYTES_KEPT = 1 << 25
FILES_KEPT = 64

_lock = threading.RLock()
_kept: "OrderedDict[tuple[Any, ...], dict[str, tuple[int, Any]]]" = OrderedDict()


@dataclass(frozen=True)
class Unpacked:
    """The `size` bytes that `pieces()` yields, for the part `member` of the file at `path`."""

    path: Path
    member: str
    size: int
    pieces: Callable[[], Iterator[bytes]]

    @contextmanager
    def open(self) -> Iterator[Any]:
        with _lock:
            key = self._identity()
            members = _kept.setdefault(key, {})
            _kept.move_to_end(key)
            if self.member not in members:
                members[self.member] = self.size, self._unpack()
                _evict()
            yield members[self.member][1]

    def _identity(self) -> tuple[Any, ...]:
        try:
            status = self.path.stat()
        except OSError as error:
            raise corrupted(self.path, error.strerror) from error
        # A forked process would share the temporary file's position.
        return self.path, status.st_ino, status.st_size, status.st_mtime_ns, os.getpid()

    def _unpack(self) -> Any:
        folder = tempfile.gettempdir()
        no_room = InputError(
            f"{self.path} unpacks to {self.size:,} bytes, for which {folder} has no room. "
            "Point TMPDIR at a larger disk."
        )
        if self.size > max(IN_MEMORY_BYTES, shutil.disk_usage(folder).free):
            raise no_room
        room = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        try:
            for piece in self.pieces():
                if room.tell() + len(piece) > self.size:
                    raise corrupted(self.path, f"{self.member} is longer than it announces")
                room.write(piece)
            if room.tell() < self.size:
                raise corrupted(self.path, f"{self.member} is shorter than it announces")
        except BaseException as error:
            room.close()
            if isinstance(error, OSError):
                raise no_room from error
            raise
        return room


def require_plausible(path: Path, member: str, packed: int, unpacked: int) -> None:
    """Refuse, before any work, what claims more than its bytes can hold or than the limit."""
    if unpacked > LARGEST_RATIO * packed + 1024:
        raise corrupted(path, f"{member} claims {unpacked:,} bytes, more than {packed:,} can hold")
    if unpacked > LARGEST_BYTES:
        raise InputError(
            f"{path}: {member} unpacks to {unpacked:,} bytes, past the limit of "
            f"{LARGEST_BYTES // 10**9} GB. Unpack the file yourself, and open what it holds."
        )


def _evict() -> None:
    while True:
        sizes = sorted(sum(size for size, _ in members.values()) for members in _kept.values())
        if len(sizes) <= FILES_KEPT and sum(sizes[:-LARGE_FILES_KEPT]) <= SMALL_BYTES_KEPT:
            return
        for _, room in _kept.popitem(last=False)[1].values():
            room.close()
