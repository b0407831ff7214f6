import re
import subprocess
from itertools import permutations, product

import numpy as np
import pytest

from leakgauge.emulation.recorder.machine import Machine
from leakgauge.evaluation import build
from leakgauge.firmware import toolchain
from leakgauge.firmware.isa.arm import bit_permutation, constant, source_file
from leakgauge.firmware.schemes.arm.bitsliced import PROFILES, circuit_of, gadget_function
from leakgauge.firmware.schemes.arm.bitsliced_gates import (
    as_probed,
    needed_refreshes,
    paired_stages,
)
from leakgauge.masking import isw_and, isw_refresh, parse_circuit
from leakgauge.masking.composition import find_flaws
from leakgauge.masking.graph import OperationKind

from .cases import slow_but

# Goudarzi and Rivain's Table 16.
PAPER = {"bitsliced-aes": (3280, 14075, 12192), "bitsliced-present": (1906.5, 10972.5, 7712)}


@pytest.mark.parametrize(
    ("name", "profile", "shares"),
    slow_but({("bitsliced-present", "paper", 2)}, list(product(PAPER, PROFILES, range(2, 11)))),
)
def test_it_takes_no_more_cycles_than_the_papers(name, profile, shares, tmp_path, root):
    built = build(name, tmp_path / "out", shares=shares, profile=profile)
    assert built.cycle_model == "arm7"
    ours, theirs = built.modelled_cycles, np.polyval(PAPER[name], shares)
    assert ours <= theirs
    if profile == "paper" and shares in (2, 4, 10):
        manual = (root / "docs" / "papers" / "how-fast.md").read_text(encoding="utf-8")
        assert f" {ours:,} ({theirs:,.0f}) " in manual


def pairs_of(circuit):
    return [pair for stage in paired_stages(circuit) for pair in stage]


@pytest.mark.parametrize(
    ("algorithm", "profile", "gadgets"),
    [("aes", "lean", 16), ("present", "lean", 2), ("present", "paper", 3)],
)
def test_paired_ands_need_a_refresh_that_single_ones_do_not(algorithm, profile, gadgets):
    circuit = circuit_of(algorithm, profile)
    pairs, refreshed = pairs_of(circuit), needed_refreshes(circuit)
    assert (len(pairs), len(refreshed)) == (gadgets, 1)
    assert not find_flaws(circuit)
    assert find_flaws(as_probed(circuit, pairs, ()))
    assert not find_flaws(as_probed(circuit, pairs, refreshed))
    assert not find_flaws(as_probed(circuit, pairs, pairs))


@pytest.mark.parametrize(
    ("second", "needed"), [("c & d", 0), ("a & c", 0), ("c & a", 1), ("c & s", 1)]
)
def test_a_pair_is_refreshed_if_its_two_registers_have_a_sum_in_common(second, needed):
    text = f"inputs = a b c d; outputs = p q; s = a ^ c; p = a & b; q = {second}"
    assert len(needed_refreshes(parse_circuit("pair", text))) == needed


def values_of_graph(gadget, offsets):
    """Each operation as a nested formula, and what is stored where."""
    formulas, drawn = [], 0
    places = {
        position: f"[r0, #{offsets[port] + 16 * share}]"
        for port, positions in (gadget.inputs | gadget.outputs).items()
        for share, position in enumerate(positions)
    }
    for position, operation in enumerate(gadget.operations):
        if operation.kind is OperationKind.INPUT:
            formulas.append(places[position])
        elif operation.kind is OperationKind.RANDOM:
            formulas.append(drawn := drawn + 1)
        else:
            mnemonic = {OperationKind.XOR: "eor", OperationKind.AND: "and"}[operation.kind]
            formulas.append((mnemonic, *(formulas[each] for each in operation.operands)))
    [outputs] = gadget.outputs.values()
    return set(formulas), {places[position]: formulas[position] for position in outputs}


def values_of_code(lines):
    held, seen, drawn = {}, set(), 0
    for text in lines:
        mnemonic, _, rest = text.partition("@")[0].strip().partition(" ")
        target, *operands = re.findall(r"\[.*?\]|[^, ]+", rest)
        if mnemonic == "str":
            held[operands[0]] = held[target]
        elif mnemonic == "ldr" and operands[0] == "[r12]":
            held[target] = drawn = drawn + 1
        elif mnemonic == "ldr":
            held[target] = held.get(operands[0], operands[0])
        elif mnemonic in ("eor", "and"):
            held[target] = (mnemonic, *(held[each] for each in operands))
        else:
            assert target in ("sp", "{lr}", "{pc}", "gadget"), text
            continue
        seen.add(held[target])
    return seen, {place: value for place, value in held.items() if place.startswith("[r0")}


@pytest.mark.parametrize("shares", range(2, 11))
@pytest.mark.parametrize(
    ("trace", "offsets"), [(isw_and, {"a": 0, "b": 4, "c": 8}), (isw_refresh, {"x": 4, "y": 4})]
)
def test_a_gadgets_code_holds_exactly_the_values_of_its_graph(trace, offsets, shares):
    code = gadget_function("gadget", trace(shares), offsets, 16)
    assert values_of_code(code) == values_of_graph(trace(shares), offsets)


@pytest.mark.parametrize("cpu", [toolchain.ARM7, toolchain.CORTEX_M4], ids=["arm", "thumb"])
def test_bit_permutations_and_constants_are_right_in_both_states(cpu, tmp_path, rng):
    orders = [rng.permutation(7) for _ in range(12)] + [
        [*p, 3, 4, 5, 6] for p in permutations(range(3))
    ]
    tables = [
        [sum((bit >> i & 1) << int(to) for i, to in enumerate(order)) for bit in range(128)]
        for order in orders
    ]
    numbers = [
        0,
        0xFFFF,
        0x10001,
        0x0A0A0A0A,
        0xFF00FF00,
        0xFFFFFFFF,
        *rng.integers(0, 2**32, 8).tolist(),
    ]
    lines = [".global moves0"]
    for number, table in enumerate(tables):
        lines += [f"function moves{number}", "push {r4-r6, lr}", "ldm r0, {r1-r4}"]
        lines += bit_permutation(table, ["r1", "r2", "r3", "r4"], ["r5", "r6"])
        lines += ["stm r0, {r1-r4}", "pop {r4-r6, pc}"]
    for value in numbers:
        lines += [f"function gives{value}", *constant("r0", value), "bx lr"]
    (tmp_path / "a.S").write_text(source_file("A test.", lines))
    machine = Machine(
        toolchain.compile_elf(tmp_path, ["a.S"], tmp_path / "a.elf", entry="moves0", cpu=cpu)
    )
    for number, table in enumerate(tables):
        bits = rng.integers(0, 2, 128, np.uint8)
        given, expected = (
            bytes(np.packbits(row, bitorder="little")) for row in (bits, bits[table])
        )
        assert machine.call(f"moves{number}", given).buffers == (expected,)
    assert [machine.call(f"gives{value}").returned for value in numbers] == numbers
    with pytest.raises(ValueError, match="more than reorder"):
        bit_permutation([*range(1, 32), 0], ["r0"], ["r1", "r2"])


@pytest.mark.slow
@pytest.mark.parametrize("board", ["arm7", "stm32f4"])
def test_the_folder_builds_with_make_and_no_warning(board, tmp_path, system_program):
    system_program("arm-linux-gnueabihf-gcc")
    elf = build("bitsliced-present", tmp_path / "out", shares=4, board=board).elf
    elf.unlink()
    done = subprocess.run([system_program("make")], cwd=elf.parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr, elf.is_file()) == (0, "", True)
