"""What a few of the traces tell before a pass, and random numbers that no split of it changes."""

from itertools import pairwise

import numpy as np

from ....traces import Batch, TraceSet
from ...passes.checksums import lots

MOST_TRACES, MOST_VALUES, STRETCHES = 8_192, 1 << 22, 8
# A highest or lowest value that more of the traces have is a level of the signal, and no rail.
MOST_CLIPPED = 0.2


def pilot_of(traces: TraceSet, columns: tuple[str, ...] = ()) -> Batch:
    """Return some stretches of the traces, from all along them."""
    length = min(MOST_TRACES, MOST_VALUES // traces.n_samples) // STRETCHES
    edges = np.unique(np.arange(STRETCHES + 1) * len(traces) // STRETCHES).tolist()
    spans = (slice(a, min(b, a + length)) for a, b in pairwise(edges))
    parts = [traces.read(span, columns=columns) for span in spans]
    return Batch(
        np.concatenate([part.samples for part in parts]),
        {name: np.concatenate([part.columns[name] for part in parts]) for name in columns},
        np.concatenate([part.indices for part in parts]),
    )


def converter_of(values: np.ndarray) -> np.ndarray:
    """Return three rows: the spacing of each column's values, and its lower and upper rail.

    A rail is an end at which the values pile up. It is NaN where there is none.

    >>> converter_of(np.repeat([0, 256, 512, 768], [1, 30, 2, 5])[:, None]).ravel().tolist()
    [256.0, nan, 768.0]
    """
    found = np.full((3, values.shape[1]), [[0], [np.nan], [np.nan]])
    for at, column in enumerate(values.T):
        levels, counts = np.unique(column.astype(float), return_counts=True)
        if len(levels) > 1:
            found[0, at] = np.diff(levels).min()
            for row, (end, beside) in enumerate(((0, 1), (-1, -2)), 1):
                if counts[beside] < counts[end] <= MOST_CLIPPED * len(column):
                    found[row, at] = levels[end]
    return found


def uniform_at(indices: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """Return a number between 0 and 1 for each of these values of these traces."""
    return (lots(lots(indices) + np.asarray(columns, np.uint64)).astype(np.uint32) + 0.5) / 2**32
