"""The probe: it turns a device's leakage, a level for each clock cycle, into the scope's codes."""

import math
from typing import Protocol

import numpy as np

from ...instruments import Request
from .jitter import Jitter, Pulses

# The converter's codes, on either side of zero, that each part of the signal may take.
SHAPE_CODES = 24
DATA_CODES = 100
# The noise is cut off here, whatever the data, so that the converter never clips.
NOISE_SIGMAS = 6
# Pulses are no whole number of codes. Under this much noise, rounding treats all values alike.
LEAST_PULSE_NOISE_CODES = 1.0


class Device(Protocol):
    """What computes, and leaks."""

    shares: int
    mask_bytes: int  # For each input, where a request carries the masks; 0 if it cannot.
    n_cycles: int
    swing: float  # No level lies further from zero.
    description: str

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Return the ciphertexts, and noise-free levels: inputs x cycles, in bits' weights.

        The levels of one cycle must differ by whole numbers, or rounding could invent a leak.
        """
        ...


def codes_per_bit(shares: float, noise: float) -> float:
    """Return the height of one bit's weight, in codes, where levels span `shares` such weights.

    With a whole number, rounding treats every weight alike and so invents no leak. Less than one
    code is left only under noise of many codes, which makes the rounding just as even.

    >>> codes_per_bit(4, 0.5), codes_per_bit(32, 0.5), codes_per_bit(1, 0)
    (20, 5, 200)
    """
    room = DATA_CODES / (shares / 2 + NOISE_SIGMAS * noise)
    return math.floor(room) or room


class Noise:
    """Gaussian noise that depends on its seeds and the traces so far, however those came."""

    def __init__(self, codes: float, seeds: list[np.random.SeedSequence]) -> None:
        self._codes = np.float32(codes)
        # A profiling set must not repeat the noise of the campaign with the same seed.
        self._masks_on, self._masks_off = map(np.random.default_rng, seeds)

    def draw(self, request: Request, n_samples: int) -> np.ndarray:
        source = self._masks_off if request.masks_off else self._masks_on
        noise = source.standard_normal((len(request.plaintexts), n_samples), np.float32)
        noise.clip(-NOISE_SIGMAS, NOISE_SIGMAS, out=noise)
        noise *= self._codes
        return noise


class Probe:
    """A device as the scope sees it: a sample for each cycle, or with `jitter`, a pulse."""

    def __init__(
        self, device: Device, noise: float, jitter: Jitter | None, seed: np.random.SeedSequence
    ) -> None:
        self._device, self.shares, self.mask_bytes = device, device.shares, device.mask_bytes
        seeds = seed.spawn(4)
        self._pulses: Pulses | None = None
        if jitter:
            self._pulses = Pulses(jitter, device.n_cycles, device.swing, seeds[2:])
            self.n_samples = self._pulses.n_samples
            room = 2 * (SHAPE_CODES + DATA_CODES - NOISE_SIGMAS * LEAST_PULSE_NOISE_CODES)
            self._height = room / (self._pulses.tallest + 2 * NOISE_SIGMAS * noise)
            codes = max(noise * self._height, LEAST_PULSE_NOISE_CODES)
        else:
            self.n_samples = device.n_cycles
            self._height = codes_per_bit(2 * device.swing, noise)
            codes = noise * self._height
        self._noise = Noise(codes, seeds[:2])
        timing = ", with jitter" if jitter else ""
        self.description = f"{device.description}, noise {noise:g}{timing}; not run on hardware"

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        ciphertexts, levels = self._device.run(request)
        traces = self._noise.draw(request, self.n_samples)
        if self._pulses:
            self._pulses.add(traces, levels, self._height, masks_off=request.masks_off)
        elif self._height >= 1:
            # The converter rounds a half to the even code, which would treat weights unalike.
            traces += np.ceil(levels * self._height - 0.25)
        else:
            traces += levels * self._height
        return ciphertexts, traces
