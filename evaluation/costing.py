"""Runs a built cipher on a known answer in the emulator, and counts what one run costs."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..ciphers import CIPHERS
from ..emulation import cycles
from ..emulation.elf import Image
from ..emulation.machine import Machine
from ..emulation.recording import Recording, StandIn, record
from ..errors import InputError
from ..firmware.generated import Generated

if TYPE_CHECKING:
    from .building import BuildResult
    from .sboxes.result import SBoxBuild

ROOM = 1 << 16  # For any key or state, and for randomness beyond what the header announces.
MOST_RANDOM_CYCLES = 1_000_000
PARTS = {
    "sbox": "S-boxes",
    "linear": "linear layer",
    "randomness": "randomness and refreshes",
    "sharing": "sharing and unmasking",
}

# NIST SP 800-38A, F.1.1. A cipher of several blocks gets a different one in each.
KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
PLAINTEXT = bytes.fromhex("6bc1bee22e409f96e93d7e117393172a ae2d8a571e03ac9c9eb76fac45af8e51")


@dataclass(frozen=True)
class Costs:
    """`cycles` has those of `PARTS` that count, or is None where there is no cycle model."""

    instructions: int
    random_bytes: int
    code_bytes: int
    stack_bytes: int
    cycles: dict[str, int] | None


def measure(image: Image, cipher: Generated, cpu: str, random_cycles: int) -> Costs:
    """Encrypt under masks, and return what that cost. Raise RuntimeError if the answer is wrong."""
    interface, machine = cipher.interface, Machine(image)
    plain, masks = CIPHERS[interface.algorithm], random.Random(0).randbytes
    secret, plaintext = KEY[: plain.key_bytes], PLAINTEXT[: plain.block_bytes * cipher.blocks]
    drawing = interface.random_function

    def call(function: str, *arguments: bytes) -> Recording:
        name = f"{interface.prefix}_{function}"
        if drawing:
            return record(machine, name, *arguments, stand_ins=[StandIn(drawing, None)])
        return record(machine, name, *arguments, masks(cipher.random_bytes + ROOM))

    key, runs = call("expand_key", bytes(ROOM), secret).buffers[0], []
    if interface.refreshes_key:
        runs.append(call("refresh_key", key))
        key = runs[-1].buffers[0]
    shared = call("share", bytes(ROOM), plaintext)
    runs.append(call("encrypt", shared.buffers[0], key))
    unmasked = call("unmask", bytes(len(plaintext)), runs[-1].buffers[0])
    output, ends = unmasked.buffers[0], [shared, unmasked] * interface.counts_sharing

    blocks = np.frombuffer(plaintext, np.uint8).reshape(cipher.blocks, -1)
    if output != (expected := plain.encrypt(blocks, np.frombuffer(secret, np.uint8)).tobytes()):
        raise RuntimeError(f"{cipher.name} gave {output.hex()}, not {expected.hex()}")

    split = None
    if cpu in cycles.MODELS:
        split = Counter({part: 0 for part in PARTS if part != "sharing"})
        for run in runs:
            for label, total in cycles.by_function(image, run, cpu, random_cycles).items():
                parts = (part for start, part in interface.parts.items() if label.startswith(start))
                split[next(parts, "linear")] += total
        for run in ends:
            split["sharing"] += cycles.by_function(image, run, cpu, random_cycles).total()
    runs += ends
    code = (f"{interface.prefix}_encrypt", *interface.helpers)
    return Costs(
        instructions=sum(run.n_instructions for run in runs),
        random_bytes=sum(_random_bytes(run, cipher) for run in runs),
        code_bytes=sum(image.symbol(name).size for name in code),
        stack_bytes=max(run.stack_bytes for run in runs),
        cycles=split and dict(split),
    )


def checked_random_cycles(given: int | None, firmware: str, cpu: str) -> int | None:
    if given is None:
        return cycles.RANDOM_CYCLES.get(cpu)
    if cpu not in cycles.MODELS:
        raise InputError(f"{firmware} has no cycle model. Leave out --random-cycles.")
    if not 0 <= given <= MOST_RANDOM_CYCLES:
        raise InputError(
            f"a random word cannot take {given:,} cycles. Give 0 to {MOST_RANDOM_CYCLES:,}."
        )
    return given


def cost_lines(built: "BuildResult | SBoxBuild", parts: Mapping[str, str]) -> Iterator[str]:
    """Yield the table that `build` prints. `parts` has the words for each part of the cycles."""
    yield f"{built.instructions:>9,} instructions"
    yield f"{built.random_bytes:>9,} random bytes"
    yield f"{built.code_bytes:>9,} bytes of code"
    yield f"{built.stack_bytes:>9,} bytes of stack"
    if (total := built.modelled_cycles) and built.cycle_split:
        price = f"{built.random_cycles:,}" if built.random_cycles else "one load"
        yield f"{total:>9,} modelled cycles, at {price} a random word:"
        for part, own in built.cycle_split.items():
            if own:
                yield f"{own:>19,} {own / total:>6.1%}  {parts[part]}"
    yield "These figures are emulated: nothing was timed on a board."


def _random_bytes(recording: Recording, cipher: Generated) -> int:
    if cipher.interface.random_function:
        return recording.pool_bytes
    read = recording.touched(recording.places[-1], write=False)
    if read[cipher.random_bytes :].any():
        raise RuntimeError(f"{cipher.name} reads past its {cipher.random_bytes:,} random bytes")
    return int(np.count_nonzero(read))
