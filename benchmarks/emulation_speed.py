"""The replay's trace rate beside Unicorn with a Python hook, and a whole `emulate`."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import unicorn
from measuring import median_seconds, print_table, run_command
from unicorn import arm_const

from leakgauge.acquisition.virtual.firmware import Firmware
from leakgauge.emulation.calls import Replay
from leakgauge.emulation.leakage_traces import EmulatedTraces
from leakgauge.traces.batches import feed

OUR_TRACES, THEIR_TRACES = 200_000, 100


def hooked_unicorn(replay: Replay) -> Callable[[], None]:
    """The hook reads only each instruction's first operand, decoded beforehand, for its weight."""
    recording, cpu = replay.recording, unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_ARM)
    cpu.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)
    for start, content in recording.memory.items():
        cpu.mem_map(start, len(content))
        cpu.mem_write(start, content)
    results = {}
    for each in recording.instructions:
        name = re.search("[rdq][0-9]+", "".join(each.operands[:1]))
        results[each.address] = name and getattr(arm_const, f"UC_ARM_REG_{name[0].upper()}")
    trace, pending = [], [None]

    def hook(_cpu: unicorn.Uc, address: int, *_: object) -> None:
        trace.append(cpu.reg_read(pending[0]).bit_count() if pending[0] else 0)
        pending[0] = results.get(address)

    cpu.hook_add(unicorn.UC_HOOK_CODE, hook)
    rng = np.random.default_rng(1)

    def make_traces() -> None:
        for _ in range(THEIR_TRACES):
            trace.clear()
            for number, value in enumerate(recording.registers):
                cpu.reg_write(getattr(arm_const, f"UC_ARM_REG_R{number}"), value)
            for place in recording.places:
                cpu.mem_write(place.start, rng.bytes(min(place.size, 2_800)))
            cpu.emu_start(recording.instruction(0).address, recording.end)
            assert len(trace) == len(recording.path)

    return make_traces


def main(_folder: Path) -> None:
    call = Firmware("neon-aes-4").encryption(bytes(16), rounds=1)

    def ours(models: list[str], noise: float = 0, threads: str = "") -> Callable[[], None]:
        traces = EmulatedTraces(Replay(call, models, 0), OUR_TRACES, None, noise=noise)

        def make_traces() -> None:
            before = os.environ.get("LEAKGAUGE_THREADS", "")
            os.environ["LEAKGAUGE_THREADS"] = threads or before
            feed(traces, lambda _: None, ["group"])
            os.environ["LEAKGAUGE_THREADS"] = before

        return make_traces

    peer = "Unicorn with a Python hook, `weight`"
    contenders = {
        peer: hooked_unicorn(Replay(call, [], 0)),
        "`weight`": ours(["weight"]),
        "`weight`, one thread": ours(["weight"], threads="1"),
        "`weight` with noise": ours(["weight"], noise=1),
        "`weight,distance`": ours(["weight", "distance"]),
        "all models but `spread`": ours(["weight", "distance", "bus", "coupling"]),
    }
    rates = {
        name: (THEIR_TRACES if name == peer else OUR_TRACES) / seconds
        for name, seconds in median_seconds(contenders, rounds=5).items()
    }
    rows = ([name, f"{rate:,.0f}", f"{rate / rates[peer]:,.0f}"] for name, rate in rates.items())
    heads = ["emulator", "traces a second", "times Unicorn"]
    print_table("Emulation of the first round of `neon-aes-4`", heads, rows)

    rows = []
    for count, more in [
        (500_000, []),
        (500_000, ["--fixed", "zeros"]),
    ]:
        words = ["emulate", "neon-aes-4", "--count", str(count), *more]
        seconds, megabytes = run_command(*words)
        rows.append([f"`{' '.join(words)}`", f"{seconds:.1f}", f"{megabytes:.0f}"])
    print_table("Emulating and testing", ["command", "seconds", "peak MB"], rows)
