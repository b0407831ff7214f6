import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import reduce
from itertools import combinations, product
from operator import xor
from pathlib import Path

import numpy as np
import pytest

from leakgauge.ciphers import aes, present
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.lowering.program import ReplayProgram
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.errors import InputError
from leakgauge.evaluation.costing import CPUS, EmulatedCircuit
from leakgauge.firmware.schemes.arm.field_circuits import masked_circuit
from leakgauge.firmware.schemes.arm.field_code import MULTIPLICATIONS
from leakgauge.firmware.toolchain import compile_elf
from leakgauge.masking.fields import (
    Field,
    FieldCircuit,
    f_after_g,
    field_inputs,
    kim_hong_lim,
    rivain_prouff,
)
from leakgauge.masking.gadgets import cprr, isw_multiply, isw_refresh
from leakgauge.masking.graph import OperationKind

from ..emulation.convention import clobbered

slow = pytest.mark.slow
SHARES = (2, 3, 4, 5, 10)
FORMS = list(product(CPUS, (False, True)))
SBOXES = [
    (rivain_prouff, "exp-log-v2", aes.SBOX),
    (rivain_prouff, "half-table", aes.SBOX),
    (kim_hong_lim, "full-table", aes.SBOX),
    (f_after_g, "full-table", present.SBOX),
]


def emulated(circuit, shares, multiplication="exp-log-v2", cpu="arm7", packed=True, compiler="zig"):
    masked = masked_circuit(circuit, shares, multiplication, packed=packed, name="masked")
    with tempfile.TemporaryDirectory() as name:
        folder, tools = Path(name), {"compiler": compiler, "cpu": CPUS[cpu]}
        (folder / "masked.S").write_text(masked.sources()["masked.S"], encoding="utf-8")
        elf = compile_elf(folder, ["masked.S"], folder / "masked.elf", entry="masked", **tools)
        return EmulatedCircuit(masked, cpu, read_elf(elf))


def one_product(bits):
    a, b = field_inputs(Field(bits), 2)
    return FieldCircuit.of("product", a * b)


def random_arguments(machine, rng):
    return [rng.bytes(each.size * each.shares) for each in machine.arguments]


@pytest.mark.parametrize("multiplication", MULTIPLICATIONS)
@pytest.mark.parametrize(
    ("bits", "shares", "forms"),
    [
        (5, 2, [("arm7", True)]),
        *(pytest.param(bits, d, FORMS, marks=slow) for bits in (4, 8) for d in SHARES),
        *(pytest.param(bits, 2, FORMS, marks=slow) for bits in (5, 6, 7)),
    ],
)
def test_a_masked_product_is_right_on_all_inputs_by_one_path(multiplication, bits, shares, forms):
    circuit = one_product(bits)
    for cpu, packed in forms:
        assert (
            emulated(circuit, shares, multiplication, cpu, packed).table() == circuit.table()
        ).all()


@pytest.mark.parametrize(("circuit", "multiplication", "table"), SBOXES)
@pytest.mark.parametrize(
    ("shares", "forms"),
    [(3, [("cortex-m4", False)]), *(pytest.param(d, FORMS, marks=slow) for d in SHARES)],
)
def test_an_sbox_is_right_on_all_inputs_in_every_lane(
    circuit, multiplication, table, shares, forms
):
    for cpu, packed in forms:
        assert (emulated(circuit(), shares, multiplication, cpu, packed).table() == table).all()


def random_circuit(field, n_inputs, n_steps, rng):
    def affine():
        table = rng.integers(field.size, size=1)
        for column in rng.integers(field.size, size=field.bits):
            table = np.concatenate([table, table ^ column])
        return table

    def mixed():
        return reduce(xor, [each.affine(affine()) for each in elements[-7:]])

    elements = field_inputs(field, n_inputs)
    for kind in rng.integers(3, size=n_steps):
        quadratic = field.multiply(affine(), affine())
        made = (mixed() * mixed(), mixed().quadratic(quadratic), elements[-1].refreshed())
        elements.append(made[kind])
    return FieldCircuit.of("random", *(mixed() for _ in range(n_inputs)))


@pytest.mark.parametrize(
    ("bits", "n_inputs", "n_steps", "shares", "cpu", "packed"),
    [
        (4, 2, 6, 2, "cortex-m4", True),
        (5, 1, 6, 3, "arm7", False),
        (6, 1, 0, 4, "arm7", True),
        (7, 1, 8, 2, "cortex-m4", True),
        # Its literals and its sharings lie beyond the reach of one instruction.
        pytest.param(8, 1, 16, 10, "arm7", True, marks=slow),
    ],
)
def test_any_circuit_is_written_right(bits, n_inputs, n_steps, shares, cpu, packed, rng):
    circuit = random_circuit(Field(bits), n_inputs, n_steps, rng)
    assert (emulated(circuit, shares, "half-table", cpu, packed).table() == circuit.table()).all()


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: [x],
        lambda x: [(x ^ x).affine([9] * 16)],
        lambda x: [x.quadratic(Field(4).power_table(3) ^ 5)],
        lambda x: [y := x * x, x, y],
    ],
)
def test_an_output_may_be_the_input_a_constant_or_repeated(formula):
    circuit = FieldCircuit.of("edge", *formula(*field_inputs(Field(4))))
    assert (emulated(circuit, 2).table() == circuit.table()).all()


@pytest.mark.parametrize("shares", [2, 4, pytest.param(10, marks=slow)])
def test_the_machine_code_computes_every_sum_of_the_verified_graphs(shares, rng):
    field = Field(8)
    cube, [x] = field.power_table(3).tolist(), field_inputs(field)
    machine = emulated(FieldCircuit.of("all", x.quadratic(cube) * x.refreshed()), shares)
    arguments = random_arguments(machine, rng)
    run = record(Machine(machine.image), "masked", *arguments)
    seeds = np.zeros((1, 8), np.uint8)
    replayed = ReplayProgram(run, ()).run([None] * 4, slice(0, 0), seeds=seeds, history=True)
    held = set(replayed.history[:, :15].ravel().tolist())

    _, given, randoms = (np.frombuffer(each, np.uint8).reshape(-1, 4) for each in arguments)
    pairs, sums = list(combinations(range(shares), 2)), set()

    def evaluate(gadget, *inputs, in_loops=True):
        nonlocal randoms
        drawn, randoms = np.split(randoms, [gadget.random_values])
        met = sorted(pairs, key=lambda pair: pair[::-1]) if in_loops else pairs
        drawn = drawn.reshape(len(pairs), -1, 4)[[met.index(p) for p in pairs]].reshape(-1, 4)
        xors = tuple(
            at for at, each in enumerate(gadget.operations) if each.kind is OperationKind.XOR
        )
        with_sums = replace(gadget, outputs={**gadget.outputs, "sums": xors})
        result, values = with_sums.evaluate(*inputs, randoms=drawn)
        sums.update(values.astype(np.uint8).view("<u4").ravel().tolist())
        return result

    cubed = evaluate(cprr(shares, cube), given)
    fresh = evaluate(isw_refresh(shares), given, in_loops=False)
    result = evaluate(isw_multiply(shares, field), cubed, fresh)
    assert run.buffers[0] == result.astype(np.uint8).tobytes()
    assert len(randoms) == 0
    assert sums <= held


@pytest.mark.parametrize("cpu", CPUS)
def test_a_call_reads_each_random_once_and_keeps_the_calling_convention(cpu, rng):
    machine = emulated(kim_hong_lim(), 3, "karatsuba", cpu)
    arguments = random_arguments(machine, rng)
    run = record(Machine(machine.image), "masked", *arguments)
    assert clobbered(Machine(machine.image), "masked", *arguments) == ()
    assert (run.touched(run.places[2], write=False) == 1).all()
    assert run.buffers[1:] == tuple(arguments[1:])


def test_c_can_call_a_circuit_in_place_through_its_header(tmp_path, rng):
    masked = masked_circuit(kim_hong_lim(), 3, "full-table", packed=False, name="sbox")
    caller = """#include "sbox.h"
        _Static_assert(SBOX_INPUT_WORDS == 6 && SBOX_LANES == 1, "two nibbles in three shares");
        void in_place(uint32_t *state, const uint32_t *random) { sbox(state, state, random); }"""
    for name, text in {**masked.sources(), "caller.c": caller}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    elf = compile_elf(
        tmp_path,
        ["sbox.S", "caller.c"],
        tmp_path / "a.elf",
        entry="in_place",
        cpu=CPUS["cortex-m4"],
    )
    state = np.array([3 ^ 0x77, 0x70, 7, 5, 0x99, 0x99], "<u4").tobytes()
    result = Machine(elf).call("in_place", state, rng.bytes(4 * masked.random_words)).buffers[0]
    assert reduce(xor, np.frombuffer(result, "<u4").reshape(2, 3).T).tolist() == [0xD, 0xE]


@pytest.mark.parametrize("cpu", CPUS)
def test_the_gnu_assembler_takes_the_same_source(cpu, system_program):
    system_program(CPUS[cpu].gcc)
    assert (emulated(kim_hong_lim(), 2, "binary-v1", cpu, compiler="gnu").table() == aes.SBOX).all()


@pytest.mark.parametrize(
    ("shares", "multiplication", "cause"),
    [(11, "full-table", "cannot have 11 shares"), (2, "quick", "no profile 'quick'")],
)
def test_an_impossible_choice_is_refused(shares, multiplication, cause):
    with pytest.raises(InputError, match=cause):
        masked_circuit(f_after_g(), shares, multiplication, packed=True, name="masked")


@pytest.mark.parametrize(
    ("circuit", "multiplication", "paper"),
    [
        (rivain_prouff, "exp-log-v2", (257.5, 135.5, 146)),
        (kim_hong_lim, "full-table", (383, 256, 269)),
        (f_after_g, "full-table", (188, -84, 102)),
    ],
)
def test_a_packed_sbox_takes_about_the_papers_cycles(circuit, multiplication, paper):
    ours = emulated(circuit(), 5, multiplication).cycles().total()
    assert 0.8 < ours / np.polyval(paper, 5) < 1.05


@slow
def test_the_manuals_tables_are_what_the_benchmark_prints(root):
    command = [sys.executable, "-X", "utf8", root / "benchmarks" / "arm_costs.py"]
    printed = subprocess.check_output(command, encoding="utf-8").splitlines()
    page = (
        (root / "docs" / "reference" / "benchmark-results.md")
        .read_text(encoding="utf-8")
        .splitlines()
    )
    rows = [row for row in printed if row.startswith("|")]
    assert len(rows) > 40
    assert [row for row in rows if row not in page] == []
