"""The leakage of a masked AES: each first-round S-box bit leaks the weight of its shares."""

import math

import numpy as np

from ....ciphers import aes
from ...instruments import Request
from .probe import SHAPE_CODES, Noise, codes_per_bit

N_SAMPLES = 200
# Bit b (0 is the lowest) of S-box output B leaks at sample FIRST_LEAK + 8 B + b.
FIRST_LEAK = 40
LEAKS = slice(FIRST_LEAK, FIRST_LEAK + 128)


def _shape() -> np.ndarray:
    """Return what all traces share: a clock's ripple, a busy stretch, and ringing at its ends."""
    time = np.arange(N_SAMPLES)
    shape = 0.2 * np.sin(2 * np.pi * time / 8) - 0.3
    shape[LEAKS] += 0.6
    for edge in (8, LEAKS.stop + 4):
        shape[edge:] += np.exp(-time[:-edge] / 9) * np.sin(2 * np.pi * time[:-edge] / 11)
    return np.rint(shape * SHAPE_CODES / np.abs(shape).max()).astype(np.float32)


SHAPE = _shape()


class MaskedAes:
    """A device in which bit b of S-box output B leaks in cycle 8 B + b."""

    n_cycles = 128

    def __init__(self, shares: int, seed: np.random.SeedSequence) -> None:
        self.shares, self.mask_bytes, self.swing = shares, 16 * (shares - 1), shares / 2
        self.description = f"modelled AES, {shares} share{'s' * (shares > 1)}"
        self._masks = np.random.PCG64(seed)

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        weights, shares = self.weights(request)
        return aes.encrypt(request.plaintexts, request.key), weights - np.float32(shares / 2)

    def weights(self, request: Request) -> tuple[np.ndarray, int]:
        """Return the weight of each bit's shares, and how many shares are in use."""
        masks = self._masks_for(request)
        value = aes.first_round_sbox(request.plaintexts, request.key)
        weights = np.zeros((len(value), self.n_cycles), np.uint8)
        for share in (value ^ np.bitwise_xor.reduce(masks, axis=1), *masks.swapaxes(0, 1)):
            weights += np.unpackbits(share, axis=1, bitorder="little")
        return weights.astype(np.float32), masks.shape[1] + 1

    def _masks_for(self, request: Request) -> np.ndarray:
        """Return all shares but the first: inputs x shares x 16 bytes."""
        shape = len(request.plaintexts), 0 if request.masks_off else self.shares - 1, 16
        if request.masks is not None:
            return request.masks.reshape(shape)
        words = self._masks.random_raw(math.prod(shape) // 8)
        return words.astype("<u8").view(np.uint8).reshape(shape)


class LeakageModel:
    """The masked AES without jitter, set in a fixed shape.

    Its traces depend on the seed and the inputs so far, however those were batched.
    """

    def __init__(self, shares: int, noise: float, seed: np.random.SeedSequence) -> None:
        masks, *noise_seeds = seed.spawn(3)
        self._device = MaskedAes(shares, masks)
        self.shares, self.mask_bytes, self.n_samples = shares, self._device.mask_bytes, N_SAMPLES
        self.description = f"{self._device.description}, noise {noise:g}; not run on hardware"
        self._height = codes_per_bit(shares, noise)
        self._noise = Noise(noise * self._height, noise_seeds)

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        return aes.encrypt(request.plaintexts, request.key), self.traces(request)

    def traces(self, request: Request) -> np.ndarray:
        """Return a trace for each input, in unrounded codes of the scope's power-on range."""
        weights, shares = self._device.weights(request)
        traces = self._noise.draw(request, N_SAMPLES)
        traces += SHAPE
        traces[:, LEAKS] += weights * self._height - self._height * shares // 2
        return traces
