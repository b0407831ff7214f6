"""Runs built code in the emulator, to check its answer and to count what one run costs."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from ..ciphers import CIPHERS
from ..emulation.binary.elf import ElfImage
from ..emulation.calling.arguments import Argument
from ..emulation.calling.calls import Call, Replay
from ..emulation.recorder import cycles
from ..emulation.recorder.machine import Machine
from ..emulation.recorder.recording import RandomStandIn, Recording, record
from ..emulation.replay.interpreter import STAYED
from ..errors import InputError
from ..firmware import toolchain
from ..firmware.generated import GeneratedCipher
from ..firmware.isa.arm import WORD_BYTES
from ..firmware.schemes.arm.field_circuits import MaskedCircuit
from ..runtime.settings import Option

ROOM = 1 << 16  # For any key or state, and for randomness beyond what the header announces.
MOST_RANDOM_CYCLES = 1_000_000
CALLS_AT_ONCE = 4096
CPUS = {"arm7": toolchain.ARM7, "cortex-m4": toolchain.CORTEX_M4}
PARTS = {
    "sbox": "S-boxes",
    "linear": "linear layer",
    "randomness": "randomness and refreshes",
    "sharing": "sharing and unmasking",
}

# NIST SP 800-38A, F.1.1. A cipher of several blocks gets a different one in each.
KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
PLAINTEXT = bytes.fromhex("6bc1bee22e409f96e93d7e117393172a ae2d8a571e03ac9c9eb76fac45af8e51")

RandomCycles = Annotated[
    int | None,
    Option(
        "The cycles that your generator takes for a random word, besides the load that fetches "
        "it. The default is 10 on the Cortex-M4, and 0 on arm7.",
        "N",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What one run of built code takes. Without a `cycle_model`, the cycles are None."""

    instructions: int
    modelled_cycles: int | None
    cycle_model: str | None
    random_cycles: int | None
    cycle_split: dict[str, int] | None
    random_bytes: int
    code_bytes: int
    stack_bytes: int

    def cost_lines(self, parts: Mapping[str, str]) -> Iterator[str]:
        """Yield the table that `build` prints. `parts` names each part of the cycles."""
        yield f"{self.instructions:>9,} instructions"
        yield f"{self.random_bytes:>9,} random bytes"
        yield f"{self.code_bytes:>9,} bytes of code"
        yield f"{self.stack_bytes:>9,} bytes of stack"
        if (total := self.modelled_cycles) and self.cycle_split:
            price = f"{self.random_cycles:,}" if self.random_cycles else "one load"
            yield f"{total:>9,} modelled cycles, at {price} a random word:"
            for part, own in self.cycle_split.items():
                if own:
                    yield f"{own:>19,} {own / total:>6.1%}  {parts[part]}"
        yield "These figures are emulated: nothing was timed on a board."


def measure(image: ElfImage, cipher: GeneratedCipher, cpu: str, random_cycles: int | None) -> Costs:
    """Encrypt under masks, and return what that cost. Raise RuntimeError if the answer is wrong."""
    interface, machine = cipher.interface, Machine(image)
    plain, masks = CIPHERS[interface.algorithm], random.Random(0).randbytes
    secret, plaintext = KEY[: plain.key_bytes], PLAINTEXT[: plain.block_bytes * cipher.blocks]
    drawing = interface.random_function

    def call(function: str, *arguments: bytes) -> Recording:
        name = f"{interface.prefix}_{function}"
        if drawing:
            return record(machine, name, *arguments, stand_ins=[RandomStandIn(drawing, None)])
        return record(machine, name, *arguments, masks(cipher.random_bytes + ROOM))

    key, runs = call("expand_key", bytes(ROOM), secret).buffers[0], []
    if drawing:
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
    if random_cycles is not None:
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
        modelled_cycles=split.total() if split else None,
        cycle_model=cpu if split else None,
        random_cycles=random_cycles,
        cycle_split=split and dict(split),
        random_bytes=sum(_random_bytes(run, cipher) for run in runs),
        code_bytes=sum(image.symbol(name).size for name in code),
        stack_bytes=max(run.stack_bytes for run in runs),
    )


def checked_random_cycles(given: int | None, firmware: str, cpu: str) -> int | None:
    """Return what a random word costs, or None for a processor that has no cycle model."""
    if given is None:
        return cycles.RANDOM_CYCLES.get(cpu)
    if cpu not in cycles.MODELS:
        raise InputError(f"{firmware} has no cycle model. Leave out --random-cycles.")
    if not 0 <= given <= MOST_RANDOM_CYCLES:
        raise InputError(
            f"a random word cannot take {given:,} cycles. Give 0 to {MOST_RANDOM_CYCLES:,}."
        )
    return given


def _random_bytes(recording: Recording, cipher: GeneratedCipher) -> int:
    if cipher.interface.random_function:
        return recording.pool_bytes
    read = recording.touched(recording.places[-1], write=False)
    if read[cipher.random_bytes :].any():
        raise RuntimeError(f"{cipher.name} reads past its {cipher.random_bytes:,} random bytes")
    return int(np.count_nonzero(read))


class EmulatedCircuit:
    """A masked circuit for one of `CPUS`, as it is in `image`."""

    def __init__(self, masked: MaskedCircuit, cpu: str, image: ElfImage) -> None:
        self.masked, self.cpu, self.image = masked, cpu, image
        circuit, shares = masked.circuit, masked.shares
        self.arguments = (
            Argument("out", "output", WORD_BYTES, len(circuit.outputs), shares, interleaved=True),
            Argument("in", "secret", WORD_BYTES, circuit.count("input"), shares, interleaved=True),
            Argument("random", "random", WORD_BYTES, max(masked.random_words, 1)),
        )

    def table(self) -> np.ndarray:
        """Return a row for each lane: its output for every input, each under fresh masks.

        Raises RuntimeError if the code's path depends on its data, or it sets a bit of no lane.
        """
        lanes, (output, given, _) = self.masked.lanes, self.arguments
        size, shifts = 1 << lanes.bits * given.count, np.array(lanes.shifts)
        # Each lane meets the inputs in an order of its own, so that no mix-up of lanes can hide.
        rng = np.random.default_rng(0)
        inputs = np.stack([rng.permutation(size) for _ in shifts], axis=1)
        elements = inputs[..., np.newaxis] >> lanes.bits * np.arange(given.count) & lanes.mask
        words = (elements << shifts[:, np.newaxis]).sum(axis=1).astype("<u4")

        replay = Replay(Call(self.image, self.masked.name, self.arguments), ["weight"], 0)
        pieces = []
        for first in range(0, size, CALLS_AT_ONCE):
            rows = slice(first, min(first + CALLS_AT_ONCE, size))
            values = {given.name: words[rows].view(np.uint8)}
            done = replay.run(values, rows, slice(0, 1), outputs=[output])
            if (done.left != STAYED).any():
                raise RuntimeError(f"the path through {self.masked.name} depends on its data")
            pieces.append(np.ascontiguousarray(done.outputs[0]).view("<u4"))
        results = np.concatenate(pieces).astype(np.int64)
        if (results & ~lanes.repeated(lanes.mask)).any():
            raise RuntimeError(f"{self.masked.name} sets bits that belong to no S-box")

        elements = results[:, np.newaxis] >> shifts[:, np.newaxis] & lanes.mask
        outputs = (elements << lanes.bits * np.arange(output.count)).sum(axis=2)
        return np.take_along_axis(outputs, np.argsort(inputs, axis=0), axis=0).T

    @cached_property
    def recording(self) -> Recording:
        """One call, on random words."""
        draw = random.Random(0).randbytes
        buffers = (draw(each.size * each.shares) for each in self.arguments)
        return record(Machine(self.image), self.masked.name, *buffers)

    def cycles(self) -> Counter[str]:
        """Return one call's modelled cycles in each routine. A random word costs only its load."""
        return cycles.by_function(self.image, self.recording, self.cpu, 0)
