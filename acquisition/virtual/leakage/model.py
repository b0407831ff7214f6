"""The trace of a masked AES without jitter: a fixed shape, and a sample for each S-box bit."""

import numpy as np

from ....ciphers import aes
from ...campaigns.cipher import AES
from ...instruments import Request
from .masked import MaskedCipher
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


class LeakageModel:
    """The masked AES without jitter, set in a fixed shape.

    Its traces depend on the seed and the inputs so far, however those were batched.
    """

    def __init__(self, shares: int, noise: float, seed: np.random.SeedSequence) -> None:
        masks, *noise_seeds = seed.spawn(3)
        self._device = MaskedCipher(AES, shares, masks)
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
