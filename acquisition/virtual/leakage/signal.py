"""What the virtual target computes, and what the virtual scope sees of it."""

from typing import Any, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from ...instruments import Request
from ...section import Section
from .jitter import Jitter
from .model import LeakageModel, MaskedAes
from .probe import Device, Probe

USUAL_SHARES, USUAL_DRIFT, USUAL_INTERRUPTS = 4, 0.02, 0.8


class SignalConfig(Section):
    """The keys of `[virtual]` that shape the traces."""

    firmware: str | None = Field(
        default=None, description="A firmware of `build` to emulate, in place of the plain model."
    )
    profile: str | None = Field(default=None, description="The firmware's profile.")
    board: str | None = Field(default=None, description="The board whose build is emulated.")
    random_bits: int | None = Field(
        default=None, description="Random bits in a random word of a 32-share firmware: 2 or 4."
    )
    leakage: str | None = Field(
        default=None, description="The firmware's leakage models; weight,distance if left out."
    )
    shares: int | None = Field(
        default=None, ge=1, le=32, description="Shares of each bit: the firmware's, or else 4."
    )
    noise: float = Field(
        default=0.5,
        ge=0,
        le=1e6,
        description="Standard deviation of the noise, in units of one bit's weight.",
    )
    jitter: float = Field(
        default=0,
        ge=0,
        le=10_000,
        description="Most samples by which the trigger is early or late. Above 0, drift and "
        "interrupts come with it.",
    )
    drift: float | None = Field(
        default=None,
        ge=0,
        le=0.2,
        description="Largest relative error of the clock's rate; 0.02 if there is jitter.",
    )
    interrupts: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Share of traces with an interrupt of 2 to 8 cycles; 0.8 if there is jitter.",
    )
    samples_per_cycle: int = Field(
        default=6, ge=4, le=64, description="Samples in a clock cycle, where timing varies."
    )

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        for key in ("profile", "board", "random_bits", "leakage"):
            if getattr(self, key) not in (None, "") and not self.firmware:
                raise ValueError(f"virtual.{key} needs virtual.firmware. Name one, or remove it")
        return self

    @property
    def modelled_shares(self) -> int:
        """The shares of a device that is no firmware."""
        return self.shares or USUAL_SHARES

    @property
    def firmware_options(self) -> dict[str, Any]:
        return {"shares": self.shares, "random_bits": self.random_bits, "board": self.board}

    def timing(self) -> Jitter | None:
        """Return how the timing varies, or None if it does not."""
        if not (self.jitter or self.drift or self.interrupts):
            return None
        drift, interrupts = (USUAL_DRIFT, USUAL_INTERRUPTS) if self.jitter else (0, 0)
        return Jitter(
            self.jitter,
            drift if self.drift is None else self.drift,
            interrupts if self.interrupts is None else self.interrupts,
            self.samples_per_cycle,
        )


class Signal(Protocol):
    """A device with a probe on it."""

    shares: int
    mask_bytes: int  # For each input, where a request carries the masks; 0 if it cannot.
    n_samples: int
    description: str

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Return the ciphertexts, and the traces in unrounded codes of the power-on range."""
        ...


def make_signal(config: SignalConfig, seed: np.random.SeedSequence) -> Signal:
    jitter = config.timing()
    if not (jitter or config.firmware):
        return LeakageModel(config.modelled_shares, config.noise, seed)
    device_seed, probe_seed = seed.spawn(2)
    return Probe(_device(config, device_seed), config.noise, jitter, probe_seed)


def algorithm_of(config: SignalConfig) -> str:
    """Return which of `ciphers.ALGORITHMS` the signal computes."""
    if not config.firmware:
        return "aes"
    from ....firmware import registry

    program = registry.program(config.firmware, config.profile, **config.firmware_options)
    return program.cipher.interface.algorithm


def _device(config: SignalConfig, seed: np.random.SeedSequence) -> Device:
    if not config.firmware:
        return MaskedAes(config.modelled_shares, seed)
    # Only a bench that runs firmware waits for the emulator, or needs its extra.
    from ....emulation.lowering.leakage import parse_models
    from ..firmware import Firmware
    from .emulated import EmulatedDevice

    models = parse_models(config.leakage or "weight,distance")
    firmware = Firmware(config.firmware, config.profile, **config.firmware_options)
    return EmulatedDevice(firmware, models, seed)
