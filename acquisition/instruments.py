"""What a campaign asks of a scope and of a target. Either raises BenchError when it fails.

Users' own drivers are written against this file, so it may gain only what they can leave out.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntFlag
from typing import Protocol

import numpy as np

from ..errors import BenchError
from ..traces.traceset import Scale

Settings = dict[str, str | float]


class LinkError(BenchError):
    """Optional, for `Scope.read`: the link has failed, and the campaign should connect anew.

    It does that after any other method's BenchError, and after several of `read` in a row.
    """


@dataclass(frozen=True)
class Segments:
    """One acquisition, as a scope's driver returns it.

    samples: raw codes, a row for each trigger, in order. They are stored in their own type.
    scale: a `Scale`, with the sample interval and the codes' volts; `Scale()` if those are unknown.
    converter_bits: the converter's resolution.
    limits: the lowest and the highest code. A sample that reaches either counts as clipped.
    trigger_times: each trigger's time in seconds, or None if the scope does not tell.
    """

    samples: np.ndarray
    scale: Scale
    converter_bits: int
    limits: tuple[float, float]
    trigger_times: np.ndarray | None


class Scope(Protocol):
    """Records one segment for each trigger."""

    name: str  # As messages call it.

    def set_up(self) -> Settings:
        """Apply the config. Return `identity`, and the settings in force by config key."""
        ...

    def set_segments(self, count: int) -> int:
        """Ask for `count` segments an acquisition. Return how many the scope will take."""
        ...

    def arm(self) -> None:
        """Start an acquisition, and return once the scope is waiting for triggers.

        The acquisition before may be unfinished or unread. It is then dropped.
        """
        ...

    def has_finished(self) -> bool:
        """Say, without waiting, whether the acquisition has ended."""
        ...

    def read(self) -> Segments:
        """Wait for the acquisition to end, and fetch it. An earlier one is never returned."""
        ...

    def close(self) -> None: ...


class Ability(IntFlag):
    """Flags for what a target can do; `Ability(0)` is none.

    `KEY_EACH`, `MASKS_OFF`, `MASKS_GIVEN`, `FIRST_ROUND` and `MODELLED` mean what they do in the
    target protocol.
    """

    KEY_EACH = 1
    MASKS_OFF = 2
    MASKS_GIVEN = 4
    FIRST_ROUND = 8
    MODELLED = 1 << 16


@dataclass(frozen=True)
class Hello:
    """A target's account of itself.

    cipher: the name of what it computes, such as "aes-128".
    block_bytes: the length of an input.
    key_bytes: the length of the key, or 0.
    shares: its number of shares; 1 if it is unmasked.
    mask_bytes: the length of the masks that it can be given with an input.
    max_inputs: the most inputs in one request.
    abilities: its `Ability` flags.
    description: any text, which is stored with the traces.
    output_bytes: the length of an output; 0 if it is that of an input.
    """

    cipher: str
    block_bytes: int
    key_bytes: int
    shares: int
    mask_bytes: int
    max_inputs: int
    abilities: Ability
    description: str
    output_bytes: int = 0


@dataclass(frozen=True)
class Request:
    """`plaintexts` to encrypt, a row of uint8 each, under one `key` or a row of `key` each.

    Only a target with the matching `Ability` is sent several keys, `masks_off`, a row of `masks`
    for each input, or `first_round`.
    """

    plaintexts: np.ndarray
    key: np.ndarray
    masks_off: bool = False
    masks: np.ndarray | None = None
    first_round: bool = False

    @property
    def needs(self) -> Ability:
        """The abilities that a target must have to serve this."""
        return Ability(
            Ability.KEY_EACH * (self.key.ndim == 2)
            | Ability.MASKS_OFF * self.masks_off
            | Ability.MASKS_GIVEN * (self.masks is not None)
            | Ability.FIRST_ROUND * self.first_round
        )


class Target(Protocol):
    """Encrypts inputs in order, and raises the trigger once for each."""

    name: str  # As messages call it.
    hello: Hello

    def encrypt(self, request: Request) -> np.ndarray:
        """Return a ciphertext for each of at most `hello.max_inputs` inputs."""
        ...

    def close(self) -> None: ...


LONGEST_PAUSE = 0.02


def missed_trigger(scope_name: str, waited: float) -> str:
    return (
        f"{scope_name} missed a trigger: {waited:.3g} s after the last encryption of a batch, it "
        "was still waiting. Check the trigger wire, scope.trigger_source, any scope.trigger_level, "
        "and that the target pauses between encryptions for longer than a trace lasts."
    )


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    """Poll, ever more slowly, and say whether the condition came true in time."""
    started = time.monotonic()
    while True:
        waited = time.monotonic() - started  # So the last poll is after the time has run out.
        if condition():
            return True
        if waited >= timeout:
            return False
        time.sleep(min(waited / 4, LONGEST_PAUSE))


def wait_for_last_trigger(scope: Scope, timeout: float) -> None:
    if not wait_until(scope.has_finished, timeout):
        raise BenchError(missed_trigger(scope.name, timeout))
