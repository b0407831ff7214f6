"""HDF5 datasets of whole, checksummed rows, as the store writes them, read without the library.

HDF5 is asked once where the chunks lie. After that a batch is a few plain reads, which release
the GIL, and our faster checksum.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from ... import buffers
from ..lazy import Key, corrupted, reading

CHECKSUM_BYTES = 4
# With smaller chunks, their list would be large and the library is as fast.
LEAST_CHUNK_BYTES = 1 << 14


@dataclass(frozen=True, eq=False)
class CheckedChunks:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    offsets: np.ndarray

    @classmethod
    def of(cls, path: Path, name: str, dataset: h5py.Dataset) -> Self | None:
        """Return the dataset in this form, if it has it."""
        chunks, dtype, handle = dataset.chunks, dataset.dtype, dataset.id
        if not (
            chunks
            and chunks[1:] == dataset.shape[1:]
            and math.prod(chunks) * dtype.itemsize >= LEAST_CHUNK_BYTES
            and dataset.fletcher32
            and handle.get_create_plist().get_nfilters() == 1
            and dtype.kind in "iuf"
            and handle.get_type() == h5py.h5t.py_create(dtype)
            and not dataset.file.userblock_size
            and hasattr(handle, "chunk_iter")
        ):
            return None
        size = math.prod(chunks) * dtype.itemsize + CHECKSUM_BYTES
        offsets = np.zeros(-(-len(dataset) // chunks[0]), np.int64)

        def note(chunk: Any) -> None:
            number = chunk.chunk_offset[0] // chunks[0]
            if chunk.size == size and not chunk.filter_mask and number < len(offsets):
                offsets[number] = chunk.byte_offset

        handle.chunk_iter(note)
        return cls(path, name, dataset.shape, dtype, chunks[0], offsets) if offsets.all() else None

    def __getitem__(self, key: Key) -> np.ndarray:
        from .fletcher import checksum_matches  # Numba takes a while to import.

        rows, window = key if isinstance(key, tuple) else (key, None)
        step, row = self.chunk_rows, self.shape[1:]
        chunk_bytes = step * math.prod(row) * self.dtype.itemsize
        numbers = range(rows.start // step, -(-rows.stop // step))
        narrow = window is not None and window.stop - window.start < row[0]
        # Whole rows are read in place: a chunk's checksum lies where the next chunk will begin.
        size = (1 if narrow else len(numbers)) * chunk_bytes + CHECKSUM_BYTES
        room = buffers.empty((size,), np.dtype(np.uint8))
        kept = values = room[:-CHECKSUM_BYTES].view(self.dtype).reshape(-1, *row)
        if narrow:
            kept = buffers.empty((len(numbers) * step, *values[:, window].shape[1:]), self.dtype)
        with reading(self.path) as file:
            for at, number in enumerate(numbers):
                chunk = room[0 if narrow else at * chunk_bytes :][: chunk_bytes + CHECKSUM_BYTES]
                file.seek(self.offsets[number])
                if file.readinto(chunk) != len(chunk) or not checksum_matches(chunk):
                    span = f"{number * step}-{min((number + 1) * step, self.shape[0]) - 1}"
                    raise corrupted(self.path, f"rows {span} of '{self.name}' fail their checksum")
                if narrow:
                    kept[at * step : (at + 1) * step] = values[:, window]
        return kept[rows.start - numbers[0] * step : rows.stop - numbers[0] * step]
