"""The replay's rate by processor and beside Unicorn with a hook, and the default gate's time."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import unicorn
from measuring import median_seconds, print_table, run_command
from unicorn import arm_const

from leakgauge.acquisition.virtual.firmware import Firmware
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.calling.calls import Replay
from leakgauge.emulation.leakage_traces import EmulatedTraces
from leakgauge.firmware.schemes.first_order import VARIANTS
from leakgauge.firmware.toolchain import compile_elf, cpu_named
from leakgauge.traces.batching import feed

OUR_TRACES, THEIR_TRACES = 200_000, 100
WIPE = "ldr r12, [sp]; eor r12, r12, r12"
LOOPS = {
    "that stores": "1: ldr r2, [r1]; str r2, [r0]; b 1b",
    "that calls its generator": "1: bl random_word; b 1b",
}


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


def refresh(shares: int, result: str) -> str:
    """Return 204 sound instructions, which refresh 12 words at r1 and store them at `result`."""
    steps = []
    for word in range(12):
        following = word - word % shares + (word + 1) % shares
        steps.append(f"ldr r4, [r1, #{4 * word}]; {WIPE}")
        steps += [f"ldr r5, [r2, #{4 * at}]; eor r4, r5; {WIPE}" for at in (word, following)]
        steps.append(f"str r4, [{result}, #{4 * word}]; mov r4, #0; mov r5, #0; {WIPE}; nop")
    return "; ".join(steps)


def write_spec(path: Path, code: str, shares: int, more: str = "") -> list[str]:
    lines = f".syntax unified; .global f; .thumb_func; f: {code}; bx lr; "
    path.with_suffix(".S").write_text(lines.replace("; ", "\n"), encoding="utf-8")
    layout = f"shares = {shares}, count = {12 // shares}, interleaved = true"
    path.write_text(
        f'sources = ["{path.stem}.S"]\nfunction = "f"\n{more}\nargument = [{{ role = "output", '
        f'{layout} }}, {{ role = "secret", {layout} }}, {{ role = "random", count = 12 }}]\n',
        encoding="utf-8",
    )
    return [str(path)]


def time_gate(folder: Path) -> None:
    gadgets = {
        "200 instructions in 2 shares": (refresh(2, "r0"), 2),
        "200 instructions in 3 shares": (refresh(3, "r0"), 3),
        "the same in place, so called twice": (refresh(3, "r1"), 3),
    }
    draws = 'random = [{ function = "random_word", returns = 4 }]'
    gadgets |= {f"an endless loop {name}": (code, 2, draws) for name, code in LOOPS.items()}
    commands = {
        name: write_spec(folder / f"gadget_{at}.toml", *each)
        for at, (name, each) in enumerate(gadgets.items())
    }
    commands["a round of unhardened `rp-aes` in 2 shares"] = ["rp-aes", "--profile", "exp-log-v2"]

    def row(name: str, words: list[str]) -> list[object]:
        command = [sys.executable, "-m", "leakgauge.cli", "emulate", *words, "--fail-on-leak"]
        # The first run fills the compilers' caches.
        subprocess.run([*command, "--count", "3000"], capture_output=True, check=False)
        started, before = time.perf_counter(), sum(os.times()[2:4])
        status = subprocess.run(command, capture_output=True, check=False).returncode
        seconds = time.perf_counter() - started, sum(os.times()[2:4]) - before
        return [name, status, *(f"{each:.1f}" for each in seconds)]

    heads = ["code", "exit status", "seconds", "CPU seconds"]
    print_table("The default gate", heads, (row(*each) for each in commands.items()))


def time_rejection_sampling() -> None:
    """Each trace runs about 106,000 instructions."""
    spec = Path(__file__).with_name("masked_polynomials.toml")
    flags = "--leakage", "weight,distance", "--fixed", "zeros", "--orders", 1, "--fail-on-leak"
    run_command("emulate", spec, *flags[:-1], "--count", 100)  # It fills the compilers' caches.
    before = sum(os.times()[2:4])
    seconds, peak = run_command("emulate", spec, *flags, "--count", 20_000)
    row = ["20,000", f"{seconds:.0f}", f"{sum(os.times()[2:4]) - before:.0f}", f"{peak:.0f}"]
    title = "Masked polynomials with rejection sampling, at order 1 under `weight,distance`"
    print_table(title, ["traces", "seconds", "CPU seconds", "peak MB"], [row])


def time_processors(folder: Path) -> None:
    """The same C, compiled for each processor."""
    firmware, rows = Firmware(VARIANTS[0], "algorithm-4"), slice(0, 20_000)
    files = firmware.cipher.files | {"stub.c": "void masked_random(void) { __builtin_trap(); }"}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    call, sources = firmware.encryption(bytes(16), 1), [each for each in files if each[-2:] == ".c"]
    replays = {}
    for cpu in ("cortex-m4", "rv32imc"):
        elf = compile_elf(
            folder, sources, folder / "a.elf", entry=call.function, cpu=cpu_named(cpu)
        )
        replays[cpu] = Replay(replace(call, image=read_elf(elf)), ["weight", "distance"], 0)
    rates: dict[str, list[float]] = {cpu: [] for cpu in replays}
    for cpu, replay in list(replays.items()) * 7:
        n_steps, started = len(replay.recording.path), time.process_time()
        for first in range(0, rows.stop, 1_000):
            part = slice(first, first + 1_000)
            replay.run(replay.random(part), part, slice(0, n_steps))
        rates[cpu].append(rows.stop * n_steps / (time.process_time() - started))

    def row(cpu: str) -> list[str]:
        rate, arm = np.median(rates[cpu]), np.median(rates["cortex-m4"])
        return [
            f"`{cpu}`",
            f"{len(replays[cpu].recording.path):,}",
            f"{rate / 1e6:.0f}",
            f"{rate / arm:.2f}",
        ]

    heads = ["cpu", "instructions", "millions a CPU second", "times ARM"]
    print_table(f"A round of `{VARIANTS[0]}` under `weight,distance`", heads, map(row, rates))


def main(folder: Path) -> None:
    time_processors(folder)
    time_gate(folder)
    time_rejection_sampling()
    call = Firmware("neon-aes-4", "lean").encryption(bytes(16), rounds=1)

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
