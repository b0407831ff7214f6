"""Runs a masked field circuit as machine code in the emulator, on all inputs, and costs it."""

import random
import tempfile
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np

from ..emulation import cycles
from ..emulation.arguments import Argument
from ..emulation.calls import Call, Replay
from ..emulation.elf import Image, read_elf
from ..emulation.machine import Machine
from ..emulation.recording import Recording, record
from ..emulation.replay.interpreter import STAYED
from ..firmware import toolchain
from ..firmware.arm.assembly import WORD_BYTES
from ..firmware.arm.polynomial import MaskedCircuit

CPUS = {"arm7": toolchain.ARM7, "cortex-m4": toolchain.CORTEX_M4}
CALLS_AT_ONCE = 4096


class EmulatedCircuit:
    """A masked circuit for one of `CPUS`, as it is in `image`, or else assembled by itself."""

    def __init__(
        self, masked: MaskedCircuit, cpu: str, compiler: str = "zig", *, image: Image | None = None
    ) -> None:
        self.masked, self.cpu = masked, cpu
        self.image = image or _assembled(masked, cpu, compiler)
        circuit, shares = masked.circuit, masked.shares
        self.arguments = (
            Argument("out", "output", WORD_BYTES, len(circuit.outputs), shares, interleaved=True),
            Argument("in", "secret", WORD_BYTES, circuit.count("input"), shares, interleaved=True),
            Argument("random", "random", WORD_BYTES, max(masked.random_words, 1)),
        )

    def table(self, seed: int = 0) -> np.ndarray:
        """Return a row for each lane: its output for every input, each under fresh masks.

        Raises RuntimeError if the code's path depends on its data, or it sets a bit of no lane.
        """
        lanes, (output, given, _) = self.masked.lanes, self.arguments
        size, shifts = 1 << lanes.bits * given.count, np.array(lanes.shifts)
        # Each lane meets the inputs in an order of its own, so that no mix-up of lanes can hide.
        rng = np.random.default_rng(seed)
        inputs = np.stack([rng.permutation(size) for _ in shifts], axis=1)
        elements = inputs[..., np.newaxis] >> lanes.bits * np.arange(given.count) & lanes.mask
        words = (elements << shifts[:, np.newaxis]).sum(axis=1).astype("<u4")

        replay = Replay(Call(self.image, self.masked.name, self.arguments), ["weight"], seed)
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

    @property
    def code_bytes(self) -> int:
        """The size of the code and its tables."""
        return self.image.symbol(self.masked.name).size


def _assembled(masked: MaskedCircuit, cpu: str, compiler: str) -> Image:
    with tempfile.TemporaryDirectory(prefix="leakgauge-") as name:
        folder, source = Path(name), f"{masked.name}.S"
        (folder / source).write_text(masked.sources()[source], encoding="utf-8")
        elf = folder / f"{masked.name}.elf"
        toolchain.compile_elf(
            folder, [source], elf, entry=masked.name, compiler=compiler, cpu=CPUS[cpu]
        )
        return read_elf(elf)
