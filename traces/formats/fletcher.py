"""HDF5's Fletcher-32 checksum, several times faster than the library's and outside its lock.

The library adds one word at a time, each sum waiting for the last. But the second sum is just
a sum of words weighted by their distance from the end, and in that form it vectorises.
"""

from typing import Any

import numpy as np
from numba import njit

MODULUS = 65_535
# As many words as keep the weighted sum within 32 bits.
RUN = 256

kernel: Any = njit(nogil=True, cache=True, _nrt=False)  # pyright: ignore[reportCallIssue]


@kernel
def _sums(words: np.ndarray) -> tuple[Any, Any]:
    plain = weighted = 0
    for start in range(0, len(words), RUN):
        run = words[start : start + RUN]
        total, moment = np.int32(0), np.int32(0)
        for at in range(len(run)):
            # Signed 16-bit factors let the processor multiply and add pairs in one step.
            word = np.int16(run[at] ^ 0x8000)
            total = np.int32(total + word)
            moment = np.int32(moment + word * np.int16(at))
        count = len(run)
        run_plain = total + 0x8000 * count
        run_moment = moment + 0x4000 * count * (count - 1)
        plain += run_plain
        weighted += (count * plain - run_moment) % MODULUS
    return plain, weighted


def checksum_matches(chunk: np.ndarray) -> bool:
    """Check the bytes of a chunk against the four that end it."""
    size = len(chunk) - 4
    plain, weighted = _sums(chunk[: size - size % 2].view("<u2"))
    if size % 2:
        plain += int(chunk[size - 1])
        weighted += plain
    stored_plain, stored_weighted = chunk[size:].view("<u2").tolist()
    # HDF5 reads words big-endian; modulo 65,535, swapping their bytes is a factor of 256.
    wrong = (256 * plain - stored_plain) % MODULUS or (256 * weighted - stored_weighted) % MODULUS
    # The sums are stored as 0 for zeros alone, and as 65,535 for any other multiple.
    return not wrong and (plain == 0) == (stored_plain == 0)
