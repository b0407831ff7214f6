"""The mean of the shots that repeat one input."""

import numpy as np

from .inputs import Columns

FLOAT32_BITS = 24


def mean_type(raw: np.dtype, repeats: int) -> np.dtype:
    """Return the narrowest type of a mean from which the exact sum of the codes follows.

    >>> mean_type(np.dtype("int8"), 1000).name, mean_type(np.dtype("int16"), 1000).name
    ('float32', 'float64')
    """
    if repeats == 1:
        return raw
    fits = raw.kind != "f" and 8 * raw.itemsize + repeats.bit_length() < FLOAT32_BITS
    return np.dtype(np.float32 if fits else np.float64)


class Averager:
    """Holds the sum of one input whose repeats have not all come."""

    def __init__(self, repeats: int) -> None:
        self._repeats, self._n_held = repeats, 0
        self._held: np.ndarray | float = 0.0

    def add(self, samples: np.ndarray, columns: Columns) -> tuple[np.ndarray, Columns]:
        """Take the next shots, and return the traces that they complete: possibly none."""
        if self._repeats == 1:
            return samples, columns
        lasts = np.arange(self._repeats - self._n_held - 1, len(samples), self._repeats)
        means = np.empty((len(lasts), samples.shape[1]), mean_type(samples.dtype, self._repeats))
        start = 0
        # Sums of codes are exact in float64.
        for mean, last in zip(means, lasts, strict=True):
            total = self._held + samples[start : last + 1].sum(axis=0, dtype=np.float64)
            mean[:], self._held, start = total / self._repeats, 0.0, last + 1
        self._held = self._held + samples[start:].sum(axis=0, dtype=np.float64)
        self._n_held = (self._n_held + len(samples)) % self._repeats
        return means, {name: rows[lasts] for name, rows in columns.items()}
