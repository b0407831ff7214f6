"""A masked device that computes a cipher, and leaks the weight of one intermediate's shares."""

import math

import numpy as np

from ....ciphers import Cipher
from ....errors.wording import counted
from ...campaigns.cipher import AES
from ...instruments import Request

MOST_LEAKING_BYTES = 64


class MaskedCipher:
    """Bit b of byte B of the cipher's `first_value` leaks in cycle 8 B + b."""

    def __init__(self, cipher: Cipher, shares: int, seed: np.random.SeedSequence) -> None:
        self._cipher, self.shares, self.swing = cipher, shares, shares / 2
        ones = np.ones((1, cipher.block_bytes), np.uint8), np.ones(cipher.key_bytes, np.uint8)
        name, value = cipher.first_value(*ones)
        self._width = min(value.shape[1], MOST_LEAKING_BYTES)
        self.n_cycles, self.mask_bytes = 8 * self._width, self._width * (shares - 1)
        subject = "AES" if cipher is AES else f"{cipher.name} that leaks {name}"
        self.description = f"modelled {subject}, {counted(shares, 'share')}"
        self._masks = np.random.PCG64(seed)

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        weights, shares = self.weights(request)
        outputs = self._cipher.encrypt(request.plaintexts, request.key)
        return outputs, weights - np.float32(shares / 2)

    def weights(self, request: Request) -> tuple[np.ndarray, int]:
        """Return the weight of each bit's shares, and how many shares are in use."""
        masks = self._masks_for(request)
        value = self._cipher.first_value(request.plaintexts, request.key)[1][:, : self._width]
        weights = np.zeros((len(value), self.n_cycles), np.uint8)
        for share in (value ^ np.bitwise_xor.reduce(masks, axis=1), *masks.swapaxes(0, 1)):
            weights += np.unpackbits(share, axis=1, bitorder="little")
        return weights.astype(np.float32), masks.shape[1] + 1

    def _masks_for(self, request: Request) -> np.ndarray:
        """Return all shares but the first: inputs x shares x bytes."""
        shape = len(request.plaintexts), 0 if request.masks_off else self.shares - 1
        if request.masks is not None:
            return request.masks.reshape(*shape, self._width)
        # Each mask takes whole words, so it is the same however the inputs are batched.
        n_words = -(-self._width // 8)
        words = self._masks.random_raw(math.prod(shape) * n_words).astype("<u8")
        return words.view(np.uint8).reshape(*shape, 8 * n_words)[..., : self._width]
