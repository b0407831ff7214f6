"""The likelihood of a XOR, or of a sum modulo q, from those of its shares."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import next_fast_len

from ....errors import InputError
from ....runtime.threads import BLOCK_SAMPLES, empty, for_kernel, in_threads
from .walsh_hadamard import invert_spectra, multiply_spectra

EPSILON = float(np.finfo(np.float64).eps)
# Handing a block to a thread takes about as long as joining it.
BLOCKS_IN_A_TASK = 4


def joined(shares: Sequence[np.ndarray], modulus: int | None = None) -> np.ndarray:
    """Return the distribution of the XOR of independent shares, or of their sum modulo `modulus`.

    Each share is (..., values) of likelihoods, at any scale for each row; the leading axes
    broadcast. The result is float64, and its rows sum to 1. None of it lies under the most that
    rounding can take away, about 1e-14, so its logarithm is finite and rules no value out.

    >>> joined([np.array([9.0, 1.0]), np.array([0.2, 0.8])]).round(2).tolist()
    [0.26, 0.74]
    """
    shape = np.broadcast_shapes(*(share.shape for share in shares))
    size = shape[-1]
    if modulus is None and size.bit_count() != 1:  # The kernel checks no bounds.
        raise InputError(f"A XOR needs a power of two of values, but the shares have {size}.")
    rows = [np.broadcast_to(share, shape).reshape(-1, size) for share in shares]
    out = empty(rows[0].shape, np.dtype(np.float64))
    # Each stage of each transform errs by an epsilon at most, of values that sum to 1.
    floor = EPSILON * (len(shares) + 1) * math.log2(2 * size)
    join, step = _xor if modulus is None else _add, max(1, BLOCK_SAMPLES // size)

    def work(start: int) -> bool:
        blocks = [slice(at, at + step) for at in range(start, len(out), step)[:BLOCKS_IN_A_TASK]]
        return all(join([each[block] for each in rows], out[block], floor) for block in blocks)

    if not all(in_threads(work, range(0, len(out), step * BLOCKS_IN_A_TASK))):
        raise InputError("A share's likelihoods are negative, not finite, or zero for every value.")
    return out.reshape(shape)


def _xor(shares: Sequence[np.ndarray], out: np.ndarray, floor: float) -> bool:
    room = np.empty(out.shape[1])
    for index, share in enumerate(shares):
        rows = for_kernel(share, np.float32 if share.dtype == np.float32 else np.float64)
        if not multiply_spectra(rows, out, index == 0, room):
            return False
    invert_spectra(out, floor)
    return True


def _add(shares: Sequence[np.ndarray], out: np.ndarray, floor: float) -> bool:
    size = out.shape[1]
    # A prime length is slow: there, take each plain sum at a fast length, and then reduce it.
    fast = next_fast_len(size, real=True) == size
    length = size if fast else next_fast_len(2 * size, real=True)
    for index, share in enumerate(shares):
        totals = share.sum(axis=1, keepdims=True, dtype=np.float64)
        if not (share.min() >= 0 and totals.min() > 0 and totals.max() < math.inf):
            return False
        if index == 0:
            np.divide(share, totals, out=out)
            continue
        spectrum = np.fft.rfft(out, length) * np.fft.rfft(share / totals, length)
        sums = np.fft.irfft(spectrum, length)
        out[:] = sums if fast else sums[:, :size] + sums[:, size : 2 * size]
    np.maximum(out, floor, out=out)
    return True
