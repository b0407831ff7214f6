"""Whether a key is the one behind a set's plaintexts and ciphertexts."""

import math

import numpy as np

from ...ciphers.declaration import Cipher
from ...errors import Notice, notices
from ...traces import TraceSet

# More than one, since a capture's first answers are often stale.
PAIRS_TRIED = 16


def blocks(traces: TraceSet, cipher: Cipher, name: str) -> np.ndarray | None:
    """Return the first few rows of a column, if it is there and as long as the cipher's."""
    column, length = traces.columns.get(name), cipher.column_bytes(name)
    if not column or column.dtype.kind not in "iuf" or math.prod(column.shape) != length:
        return None
    rows = np.nan_to_num(traces.column(name, slice(PAIRS_TRIED)), posinf=0, neginf=0)
    return rows.reshape(-1, length).astype(np.uint8)


def fits_a_pair(traces: TraceSet, cipher: Cipher, key: np.ndarray) -> bool | None:
    """Whether `key` encrypts one of the first plaintexts to its ciphertext; None without pairs."""
    plaintext, ciphertext = (blocks(traces, cipher, name) for name in ("plaintext", "ciphertext"))
    # Some formats keep zeros for what was not recorded.
    if plaintext is None or ciphertext is None or not ciphertext.any():
        return None
    if (cipher.encrypt(plaintext, key) == ciphertext).all(axis=1).any():
        return True
    return False if plaintext.any() else None


def key_notices(traces: TraceSet, cipher: Cipher) -> list[Notice]:
    """Warn if the column `key` is not that of the set's own pairs."""
    key = blocks(traces, cipher, "key")
    if key is None or fits_a_pair(traces, cipher, key) is not False:
        return []
    return [notices.key_mismatch(traces.name, str(cipher))]
