"""Blocks and keys as callers give them."""

import numpy as np

from ..errors import InputError

Bytes = np.ndarray | bytes


def as_bytes(given: Bytes, name: str, size: int | None = None) -> np.ndarray:
    """Return a uint8 array, with `size` bytes along its last axis if that is given.

    >>> as_bytes(b"ab", "key", 2).tolist()
    [97, 98]
    """
    is_buffer = isinstance(given, bytes | bytearray)
    array = np.frombuffer(given, np.uint8) if is_buffer else np.asarray(given)
    if array.dtype != np.uint8:
        if array.dtype.kind not in "iu" or ((array < 0) | (array > 255)).any():
            raise InputError(f"the {name} is not made of bytes. Give integers from 0 to 255.")
        array = array.astype(np.uint8)
    if size is not None and array.shape[-1:] != (size,):
        raise InputError(
            f"the {name} has the shape {array.shape}. This cipher takes {size} bytes, along the "
            "last axis."
        )
    return array
