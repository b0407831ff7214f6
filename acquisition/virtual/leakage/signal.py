"""Puts together the device and the probe that a config asks for."""

from typing import Protocol

import numpy as np

from ....ciphers import CIPHERS, Cipher
from ....errors import InputError
from ...campaigns.cipher import AES
from ...instruments import Request
from ..config import VirtualConfig
from .masked import MaskedCipher
from .model import LeakageModel
from .probe import Device, Probe


class Signal(Protocol):
    """A device with a probe on it."""

    shares: int
    mask_bytes: int  # For each input, where a request carries the masks; 0 if it cannot.
    n_samples: int
    description: str

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Return the ciphertexts, and the traces in unrounded codes of the power-on range."""
        ...


def make_signal(
    config: VirtualConfig, seed: np.random.SeedSequence, cipher: Cipher = AES
) -> Signal:
    """`cipher` is what `target_cipher` returns."""
    jitter = config.timing()
    if cipher is AES and not (jitter or config.firmware):
        return LeakageModel(config.modelled_shares, config.noise, seed)
    device_seed, probe_seed = seed.spawn(2)
    return Probe(_device(config, cipher, device_seed), config.noise, jitter, probe_seed)


def target_cipher(config: VirtualConfig, named: Cipher) -> Cipher:
    """Return what the target computes: its firmware's cipher, or else that of the campaign."""
    if not config.firmware:
        return named
    if named is not AES:
        raise InputError(
            "virtual.firmware and campaign.cipher both say what the virtual target runs. "
            "Remove one of the two."
        )
    from ....firmware import registry

    program = registry.program(config.firmware, config.profile, **config.firmware_options)
    return CIPHERS[program.cipher.interface.algorithm]


def _device(config: VirtualConfig, cipher: Cipher, seed: np.random.SeedSequence) -> Device:
    if not config.firmware:
        return MaskedCipher(cipher, config.modelled_shares, seed)
    # Only a bench that runs firmware waits for the emulator, or needs its extra.
    from ....emulation.lowering.leakage import parse_models
    from .emulated import EmulatedDevice, compiled_firmware

    models = parse_models(config.leakage or "weight,distance")
    firmware = compiled_firmware(config.firmware, config.profile, **config.firmware_options)
    return EmulatedDevice(firmware, models, seed)
