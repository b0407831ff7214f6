"""A masked device that computes a user's cipher, and leaks its first intermediate."""

import numpy as np

from ...campaigns.cipher import Cipher
from ...instruments import Request

MOST_LEAKING_BYTES = 64


class MaskedCipher:
    """Bit b of byte B leaks the weight of its shares in cycle 8 B + b.

    A cipher that names no intermediate leaks its output.
    """

    def __init__(self, cipher: Cipher, shares: int, seed: np.random.SeedSequence) -> None:
        self._cipher, self.shares, self.swing = cipher, shares, shares / 2
        ones = np.ones((1, cipher.input_bytes), np.uint8), np.ones(cipher.key_bytes, np.uint8)
        name, value = cipher.first_value(*ones)
        self._width = min(value.shape[1], MOST_LEAKING_BYTES)
        self.n_cycles, self.mask_bytes = 8 * self._width, self._width * (shares - 1)
        counted = f"{shares} share{'s' * (shares > 1)}"
        self.description = f"modelled {cipher.name} that leaks {name}, {counted}"
        self._random = np.random.default_rng(seed)

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        value = self._cipher.first_value(request.plaintexts, request.key)[1][:, : self._width]
        shape = len(value), 0 if request.masks_off else self.shares - 1, self._width
        if request.masks is None:
            # Unlike bytes, floats are drawn the same however the inputs are batched.
            masks = (256 * self._random.random(shape)).astype(np.uint8)
        else:
            masks = request.masks.reshape(shape)
        levels = np.zeros((len(value), self.n_cycles), np.float32)
        for share in (value ^ np.bitwise_xor.reduce(masks, axis=1), *masks.swapaxes(0, 1)):
            levels += np.unpackbits(share, axis=1, bitorder="little") - np.float32(0.5)
        return self._cipher.encrypt(request.plaintexts, request.key), levels
