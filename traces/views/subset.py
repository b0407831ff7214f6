"""The traces of a set that a mask keeps."""

from collections.abc import Callable, Iterable

import numpy as np

from ..traceset import TraceSet
from .basic import PIECE_BYTES, View

BLOCK_ROWS = 1 << 14


class Subset(View):
    """`masks` yields the mask in pieces, each but the last a multiple of BLOCK_ROWS long.

    It is kept as one bit a trace, with the count of kept traces before each block.
    """

    def __init__(self, source: TraceSet, masks: Iterable[np.ndarray]) -> None:
        super().__init__(source)
        self._blocks, counts = [], [0]
        for mask in masks:
            for block in np.split(mask, range(BLOCK_ROWS, len(mask), BLOCK_ROWS)):
                self._blocks.append(np.packbits(block))
                counts.append(int(block.sum()))
        self._before = np.cumsum(counts)
        self.n_traces = int(self._before[-1])

    def locate(self, row: int) -> str:
        return self.source.locate(int(self._source_rows(slice(row, row + 1))[0]))

    def _source_rows(self, rows: slice) -> np.ndarray:
        first, last = np.searchsorted(self._before, [rows.start, rows.stop - 1], "right") - 1
        kept = np.flatnonzero(np.unpackbits(np.concatenate(self._blocks[first : last + 1])))
        skipped = self._before[first]
        return first * BLOCK_ROWS + kept[rows.start - skipped : rows.stop - skipped]

    def _gather(
        self, rows: slice, read: Callable[[slice], np.ndarray], row_bytes: int
    ) -> np.ndarray:
        """Read the source in pieces, which stay small however few of their rows are kept."""
        wanted = self._source_rows(rows)
        piece = (wanted - wanted[0]) // max(1, PIECE_BYTES // row_bytes)
        runs = np.split(wanted, np.flatnonzero(np.diff(piece)) + 1)
        return np.concatenate(
            [read(slice(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs]
        )

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        row_bytes = (window.stop - window.start) * self.dtype.itemsize
        return self._gather(rows, lambda span: self.source._samples(span, window), row_bytes)

    def _column(self, name: str, rows: slice) -> np.ndarray:
        return self._gather(rows, lambda span: self.source._column(name, span), 64)

    def _indices(self, rows: slice) -> np.ndarray:
        if rows.start == rows.stop:
            return np.arange(0)
        return self._gather(rows, self.source._indices, 8)

    def _edge_before(self, row: int) -> int:
        return row
