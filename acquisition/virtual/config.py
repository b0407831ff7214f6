"""The section `[virtual]`: the modelled bench's signal, and its faults."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ...runtime.sections import SEED_LIMIT, Section
from .jitter import Jitter

USUAL_SHARES, USUAL_DRIFT, USUAL_INTERRUPTS = 4, 0.02, 0.8


def _chance(description: str) -> Any:
    return Field(default=0.0, ge=0, le=1, description=description)


class VirtualConfig(Section):
    """The modelled bench."""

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
    missed_trigger: float = _chance("Probability that the scope misses a trigger.")
    extra_trigger: float = _chance("Probability that a stray trigger follows an encryption.")
    wrong_ciphertext: float = _chance("Probability that a ciphertext has a wrong bit.")
    stall: float = _chance("Probability that a waveform, or a request's reply, never comes.")
    cut_connection: float = _chance("Probability that the connection is closed in its place.")
    reboot: float = _chance("Probability that the scope restarts when asked for a waveform.")
    short_segments: float = _chance("Probability that a waveform's segments lack a sample.")
    seed: int | None = Field(
        default=None,
        ge=0,
        lt=SEED_LIMIT,
        description="Seed of the masks, noise and faults. Derived from campaign.seed if left out.",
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


class InjectedFaults:
    """Draws the faults of one instrument."""

    def __init__(
        self, config: VirtualConfig | None = None, seed: np.random.SeedSequence | None = None
    ) -> None:
        self.config, self.random = config or VirtualConfig(), np.random.default_rng(seed)

    def strikes(self, chance: float) -> bool:
        return bool(chance) and self.random.random() < chance

    def among(self, chance: float, count: int) -> np.ndarray:
        """Return which of `count` events are struck."""
        return np.flatnonzero(self.random.random(count) < chance) if chance else np.empty(0, int)

    def loses_reply(self) -> bool:
        """Say whether the instrument stalls; raise if it hangs up."""
        if self.strikes(self.config.cut_connection):
            raise ConnectionError("the virtual bench cut the connection")
        return self.strikes(self.config.stall)
