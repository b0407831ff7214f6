"""Room for batches, used again: the system takes longer to clear fresh pages than to fill them."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

SMALLEST_KEPT = 1 << 22
# Batches differ by a chunk or two; rounding their sizes up lets them share room.
GRAIN = 1 << 22
MOST_KEPT = 4

_free: deque[np.ndarray] = deque(maxlen=MOST_KEPT)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`. The room is offered again once the array and all its views are gone."""
    count = math.prod(shape)
    size = count * dtype.itemsize
    if size < SMALLEST_KEPT:
        return np.empty(shape, dtype)
    room = _take(size)
    if room is None:
        room = np.empty((size // GRAIN + 2) * GRAIN, np.uint8)
    # Through a memoryview, views lead back to this array, and not past it to the room.
    array = np.frombuffer(room.data, dtype, count)
    weakref.finalize(array, _free.append, room)
    return array.reshape(shape)


def _take(size: int) -> np.ndarray | None:
    """Return free room of about this size. A batch and its sums differ much, and keep their own."""
    with suppress(IndexError):  # Another thread may take the last.
        for _ in range(len(_free)):
            room = _free.pop()
            if size <= len(room) <= 2 * size + 2 * GRAIN:
                return room
            _free.appendleft(room)
    return None
