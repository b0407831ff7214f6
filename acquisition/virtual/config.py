"""The section `[virtual]`: the modelled bench's signal, and its faults."""

from typing import Any, Self

import numpy as np
from pydantic import model_validator

from ...runtime.sections import SEED_LIMIT, Section, config_key
from .jitter import Jitter

USUAL_SHARES, USUAL_DRIFT, USUAL_INTERRUPTS = 4, 0.02, 0.8


def _chance(description: str) -> Any:
    return config_key(0.0, description, ge=0, le=1)


class VirtualConfig(Section):
    """The keys from `arming_seconds` to `short_segments` inject faults, to try the retries."""

    firmware: str | None = config_key(
        None,
        "A firmware of `leakgauge build`, to emulate in place of the plain model. Each "
        "instruction of its first round gives a sample.",
    )
    profile: str | None = config_key(
        None, "The emulated firmware's profile, as for `build --profile`."
    )
    board: str | None = config_key(None, "The board whose build of the firmware is emulated.")
    random_bits: int | None = config_key(
        None, "For a 32-share firmware, how many bits of each random word are random: 2 or 4."
    )
    leakage: str | None = config_key(
        None,
        "The emulated firmware's leakage models, as for `emulate`. The default is weight,distance.",
    )
    shares: int | None = config_key(
        None,
        "How many shares each bit is split into. The default is the firmware's own, or else 4.",
        ge=1,
        le=32,
    )
    round: int = config_key(
        1, "The AES round whose S-box outputs the plain model leaks.", ge=1, le=10
    )
    noise: float = config_key(
        0.5,
        "The noise's standard deviation, in units of one bit's weight. One share's SNR in the "
        "plain model is 0.25 / noise^2.",
        ge=0,
        le=1e6,
    )
    jitter: float = config_key(
        0,
        "The most samples by which the trigger is early or late. Above 0, each clock cycle "
        "becomes a pulse, and drift and interrupts are turned on.",
        ge=0,
        le=10_000,
    )
    drift: float | None = config_key(
        None,
        "The largest relative error of the clock's rate, which wanders within a trace. With "
        "jitter, the default is 0.02.",
        ge=0,
        le=0.2,
    )
    interrupts: float | None = config_key(
        None,
        "The fraction of traces that have an interrupt of 2 to 8 cycles. With jitter, the default "
        "is 0.8.",
        ge=0,
        le=1,
    )
    samples_per_cycle: int = config_key(
        6, "The samples in a clock cycle, with jitter, drift or interrupts.", ge=4, le=64
    )
    arming_seconds: float = config_key(
        0.0, "Seconds for which the scope, once armed, still ignores triggers.", ge=0, le=60
    )
    missed_trigger: float = _chance("Probability that the scope misses a trigger.")
    extra_trigger: float = _chance("Probability that a stray trigger follows an encryption.")
    wrong_ciphertext: float = _chance("Probability that a ciphertext has a wrong bit.")
    stall: float = _chance("Probability that an instrument never sends a batch's reply.")
    cut_connection: float = _chance(
        "Probability that an instrument hangs up instead of sending a batch's reply."
    )
    reboot: float = _chance(
        "Probability that the scope restarts, and loses its settings, when it is read."
    )
    short_segments: float = _chance("Probability that a batch's traces lack their last sample.")
    seed: int | None = config_key(
        None,
        "The seed of the masks, the noise and the faults. If left out, it follows from "
        "campaign.seed.",
        ge=0,
        lt=SEED_LIMIT,
    )

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        for key in ("profile", "board", "random_bits", "leakage"):
            if getattr(self, key) not in (None, "") and not self.firmware:
                raise ValueError(f"virtual.{key} needs virtual.firmware. Name one, or remove it")
        if self.firmware and self.round > 1:
            raise ValueError("a firmware is emulated for its first round. Remove virtual.round")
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
