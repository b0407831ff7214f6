"""Ordinary C on each processor that `sources` can be compiled for."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from leakgauge.emulation.recorder.machine import Machine
from leakgauge.errors import InputError
from leakgauge.firmware.toolchain import CPUS, cpu_named

WORKLOAD = Path(__file__).with_name("workload.c").read_text()
NAMES = [*CPUS, "rv32i", "rv32imc", "rv32imac_zba_zbb_zbs_zbkb"]
ARITHMETIC = """
#include <stdint.h>
#include <string.h>
void f(uint64_t *out, const uint64_t *in) {
    uint64_t a = in[0], b = in[1], wide[20];
    uint32_t x = a, y = b, n = 0;
    wide[n++] = a / b, wide[n++] = a % b, wide[n++] = a * b, wide[n++] = (uint64_t)x * y;
    wide[n++] = (int64_t)a / (int64_t)b, wide[n++] = (int64_t)a % (int64_t)b;
    wide[n++] = x / y, wide[n++] = x % y, wide[n++] = x % 3329;
    wide[n++] = (int32_t)x / (int32_t)y, wide[n++] = (int32_t)x % (int32_t)y;
    wide[n++] = a << (y & 63), wide[n++] = a >> (y & 63), wide[n++] = (int64_t)a >> (y & 63);
    wide[n++] = __builtin_popcountll(a), wide[n++] = __builtin_parity(x);
    wide[n++] = __builtin_clz(y) + 64 * __builtin_clzll(b);
    wide[n++] = __builtin_ctz(y) + 64 * __builtin_ctzll(b << 32);
    wide[n++] = (uint16_t)x > (uint16_t)y ? (uint16_t)((uint16_t)x - (uint16_t)y) : 0;
    wide[n++] = __builtin_bswap64(a);
    memcpy(out, wide, sizeof wide);
}"""
DIVISIONS = """
void f(long long *x) {
    x[0] = x[0] / x[1] + (unsigned long long)x[0] % x[1] + (int)x[0] % 3329 + x[0] * x[1];
}"""


def expected(a, b):
    def signed(value, bits):
        return value - (value >> bits - 1 << bits)

    def divided(p, q):
        whole = abs(p) // abs(q) * (-1 if (p < 0) != (q < 0) else 1)
        return whole, p - whole * q

    x, y = a % 2**32, b % 2**32
    values = [*divmod(a, b), a * b, x * y, *divided(signed(a, 64), signed(b, 64)), *divmod(x, y)]
    values += [x % 3329, *divided(signed(x, 32), signed(y, 32))]
    values += [a << y % 64, a >> y % 64, signed(a, 64) >> y % 64, a.bit_count(), x.bit_count() % 2]
    values += [32 - y.bit_length() + 64 * (64 - b.bit_length())]
    values += [65 * ((y & -y).bit_length() - 1) + 64 * 32, max(0, x % 2**16 - y % 2**16)]
    return [each % 2**64 for each in values] + [int.from_bytes(a.to_bytes(8, "little"), "big")]


def builds(quick):
    """Each processor at each level, with zig, and for ARM with GCC too."""
    for each in itertools.product(NAMES, ("-O0", "-O2", "-Os", "-Oz"), ("zig", "gnu")):
        if each[2] == "zig" or each[0] in CPUS:
            yield pytest.param(*each, marks=() if each in quick else pytest.mark.slow)


@pytest.fixture
def build(compiled, system_program, name, level, compiler):
    cpu = cpu_named(name)
    if compiler == "gnu":
        system_program(cpu.gcc)
    return lambda text, entry: compiled(
        text, ".c", entry, cpu=cpu, flags=[level], compiler=compiler
    )


@pytest.mark.parametrize(
    ("name", "level", "compiler"),
    [*builds({("rv32imac_zba_zbb_zbs_zbkb", "-O2", "zig")})],
)
def test_compiled_c_replays_as_unicorn_runs_it(build, require_same_as_unicorn, rng):
    # One trace only, as a core without conditional moves branches for a comparison.
    data, words = rng.integers(0, 256, (1, 112), np.uint8), rng.integers(0, 2**32, (4, 1), "u4")
    require_same_as_unicorn(build(WORKLOAD, "workload"), "workload", data, *words)


@pytest.mark.parametrize(("name", "level", "compiler"), [*builds({("cortex-m0", "-Oz", "zig")})])
def test_arithmetic_that_the_processor_lacks_is_supplied(build, require_same_as_unicorn, rng):
    image = build(ARITHMETIC, "f")
    machine, drawn = Machine(image), rng.integers(1, 2**64, (40, 2), "u8")
    drawn[::2, 1] = drawn[::2, 1] >> rng.integers(0, 64, 20, "u8") | np.uint64(1)
    edges = itertools.product([0, 2**31 + 1, 2**63 + 1, 2**64 - 1], [1, 32, 2**63 + 5, 2**64 - 1])
    for a, b in [*edges, *drawn.tolist()]:
        out, _ = machine.call("f", bytes(160), np.array([a, b], "<u8").tobytes()).buffers
        assert np.frombuffer(out, "<u8").tolist() == expected(a, b)
    require_same_as_unicorn(image, "f", np.zeros((1, 160), np.uint8), drawn[:1].view(np.uint8))


@pytest.mark.parametrize(("name", "level", "compiler"), [*builds({("rv32i", "-O2", "zig")})])
def test_the_supplied_arithmetic_takes_one_path(build, require_same_as_unicorn, rng):
    require_same_as_unicorn(build(DIVISIONS, "f"), "f", rng.integers(0, 256, (6, 16), np.uint8))


@pytest.mark.parametrize("name", ["cortex-m99", "rv64gc", "rv32ec", "rv32imc -o x"])
def test_an_unknown_processor_is_refused(name):
    with pytest.raises(InputError, match="rv32imc_zbb"):
        cpu_named(name)
