"""The ARM ciphers by name, and their published vectors."""

import numpy as np
import pytest

from leakgauge.ciphers import CIPHERS
from leakgauge.firmware import registry

from ...ciphers.test_present import VECTORS as PRESENT
from ..boards.test_ciphers import AES

SCHEMES = {scheme.name: scheme for scheme in registry.ARM_SCHEMES}


def vectors(name):
    """Return the keys, the plaintexts and the ciphertexts."""
    algorithm = SCHEMES[name].algorithm
    key, block = CIPHERS[algorithm].key_bytes, CIPHERS[algorithm].block_bytes
    table = np.frombuffer(bytes.fromhex({"aes": AES, "present": PRESENT}[algorithm]), np.uint8)
    return np.hsplit(table.reshape(-1, key + 2 * block), [key, key + block])


def slow_but(quick, cases):
    """Return all `cases` as parameters, slow unless they are among the `quick`."""
    return [pytest.param(*case, marks=[] if case in quick else pytest.mark.slow) for case in cases]
