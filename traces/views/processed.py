"""Views that work on whole traces, as filters and alignment do."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from .. import buffers
from ..traceset import BY_PRODUCTS, Column, TraceSet, length, shifted
from .basic import PIECE_BYTES, View

Columns = dict[str, np.ndarray]


class Processed(View):
    """Each trace is worked out from the whole of its source's, and so are the columns `made`."""

    def __init__(self, source: TraceSet, made: Mapping[str, Column] | None = None) -> None:
        super().__init__(source)
        self.made = dict(made or {})
        self.columns |= self.made

    @abstractmethod
    def _process(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Return new samples and columns. Each row must depend on its own source row alone."""

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        step = max(1, PIECE_BYTES // (self.source.n_samples * max(4, self.dtype.itemsize)))
        result = buffers.empty((length(rows), length(window)), self.dtype)
        for first in range(0, length(rows), step):
            place = slice(first, min(first + step, length(rows)))
            piece = shifted(place, rows.start)
            samples, columns = self._process(self.source.read(piece, columns=()).samples)
            result[place] = samples[:, window]
            BY_PRODUCTS.get({}).setdefault(self, []).append((piece, columns))
        return result

    def _column(self, name: str, rows: slice) -> np.ndarray:
        if name not in self.made:
            return super()._column(name, rows)
        outer = BY_PRODUCTS.set(BY_PRODUCTS.get({}))
        try:
            pieces = BY_PRODUCTS.get().setdefault(self, [])
            parts, at = [], rows.start
            while at < rows.stop:
                known = (each for each in pieces if each[0].start <= at < each[0].stop)
                if found := next(known, None):
                    piece, columns = found
                    parts.append(columns[name][at - piece.start : rows.stop - piece.start])
                    at = piece.stop
                else:
                    later = [piece.start for piece, _ in pieces if piece.start > at]
                    self._samples(slice(at, min([rows.stop, *later])), slice(0, 0))
        finally:
            BY_PRODUCTS.reset(outer)
        return np.concatenate(parts)
