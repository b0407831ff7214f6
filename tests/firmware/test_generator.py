import random
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.firmware.codegen.allocation import Block, Step, allocate, schedule
from leakgauge.firmware.codegen.circuits import fold_complements
from leakgauge.firmware.codegen.gadgets import gadget_macro
from leakgauge.firmware.codegen.listing import InstructionSet, write_block
from leakgauge.masking.circuit import CIRCUITS, Circuit, Gate, built_in_circuit, parse_circuit
from leakgauge.masking.gadgets import isw_and, neon_and


class Toy(InstructionSet):
    """An instruction set with no more than the generator asks for."""

    move = "copy {out} {0}"

    def template(self, kind, amount=0):
        operands = {"xor": "{0} {1}", "and": "{0} {1}", "rotate": f"{{0}} {amount}"}
        return f"{kind.value} {{out}} {operands.get(kind.value, '')}"

    def spill(self, register, slot, *, back):
        return [f"copy {register} slot{slot}" if back else f"copy slot{slot} {register}"]


def instructions(lines):
    return [text.partition("@")[0].split() for text in lines]


def registers(count):
    return [f"r{index}" for index in range(count)]


def random_block(seed, register_count):
    """Has dead values, repeated operands, and inputs that go out again in other registers."""
    rng = random.Random(seed)
    names = registers(register_count)
    values = [f"in{index}" for index in range(rng.randint(1, register_count))]
    inputs = dict(zip(values, rng.sample(names, len(values)), strict=True))
    steps = []
    for index in range(rng.randint(0, 30)):
        operands = tuple(rng.choices(values, k=rng.randint(0, 2)))
        early = rng.random() < 0.4
        fields = ["{out}", "{0}", "{1}"][: 1 + len(operands)]
        template = " ".join([f"{'early' if early else 'late'}_v{index}", *fields])
        steps.append(Step(template, f"v{index}", operands, clobbers_early=early))
        values.append(f"v{index}")
    count = rng.randint(1, min(register_count, len(values)))
    outputs = dict(zip(rng.sample(values, count), rng.sample(names, count), strict=True))
    return Block(inputs, tuple(steps), outputs)


@pytest.mark.parametrize(
    "register_count", [3, *(pytest.param(count, marks=pytest.mark.slow) for count in (4, 6))]
)
def test_every_step_finds_its_operands_however_few_the_registers(register_count):
    spilled = 0
    for seed in range(100):
        block, names = random_block(seed, register_count), registers(register_count)
        listing = write_block(block, names, Toy())
        waiting = {step.result: step.operands for step in block.steps}
        holds = {register: value for value, register in block.inputs.items()}
        for mnemonic, target, *sources in instructions(listing.lines):
            if mnemonic == "copy":
                holds[target] = holds[sources[0]]
                continue
            timing, _, value = mnemonic.partition("_")
            assert {target, *sources} <= set(names)
            assert timing == "late" or target not in sources
            assert tuple(holds[source] for source in sources) == waiting.pop(value)
            holds[target] = value
        assert not waiting
        assert {holds[register]: register for register in block.outputs.values()} == block.outputs
        assert set(holds) - set(names) == {f"slot{slot}" for slot in range(listing.slots)}
        spilled += listing.slots > 0
    assert spilled > 5


def test_scheduling_never_adds_spills_and_mostly_saves_some():
    names, savings = registers(4), []
    for seed in range(40):
        block = random_block(seed, 4)
        savings.append(len(allocate(block, names)) - len(allocate(schedule(block, names), names)))
    assert min(savings) >= 0
    assert np.median(savings) > 0


def test_a_sum_of_many_terms_is_interleaved_with_their_making_instead_of_spilled():
    terms = [Step("make {out}", f"t{index}") for index in range(12)]
    sums = [Step("add {out}", f"s{n + 1}", (f"s{n}", f"t{n}")) for n in range(12)]
    block = Block({"s0": "r0"}, (*terms, *sums), {"s12": "r0"})
    assert len(allocate(block, registers(2))) > 24
    assert len(write_block(block, registers(2), Toy()).lines) == 24


def test_registers_are_exchanged_through_the_stack_when_none_is_free():
    block = Block({"a": "r0", "b": "r1"}, (), {"a": "r1", "b": "r0"})
    listing = write_block(block, registers(2), Toy())
    assert (len(listing.lines), listing.slots) == (3, 1)


def test_a_step_that_needs_more_registers_than_exist_is_refused():
    step = Step("and", "c", ("a", "b"), clobbers_early=True)
    with pytest.raises(ValueError, match="too few registers"):
        allocate(Block({"a": "r0", "b": "r1"}, (step,), {"c": "r0"}), registers(2))


def test_a_gadget_with_one_share_to_a_word_becomes_a_macro_too(rng):
    gadget = isw_and(3)
    header, *body, _ = gadget_macro("and", gadget, registers(3), Toy())
    assert header.split(maxsplit=2)[1:] == ["masked_and", "c0, c1, c2, a0, a1, a2, b0, b1, b2"]

    a, b, randoms = rng.integers(1 << 32, size=(3, 3))
    given = {f"\\{name}{i}": shares[i] for name, shares in (("a", a), ("b", b)) for i in range(3)}
    holds, fresh = dict(given), iter(randoms)
    operations = {"xor": np.bitwise_xor, "and": np.bitwise_and, "random": lambda: next(fresh)}
    for mnemonic, target, *sources in instructions(body):
        holds[target] = operations[mnemonic](*(holds[source] for source in sources))
    [expected] = gadget.evaluate(a, b, randoms=randoms)
    assert [holds[f"\\c{i}"] for i in range(3)] == expected.tolist()
    assert given.items() <= holds.items()


def test_a_gadget_is_refused_rather_than_spilled():
    with pytest.raises(ValueError, match="needs more than 1 scratch"):
        gadget_macro("and", neon_and(4), ["r0"], Toy())


def random_circuit(seed):
    rng = random.Random(seed)
    wires, gates = [f"x{index}" for index in range(5)], []
    for index in range(25):
        kind = rng.choice(["xor", "xnor", "not", "and", "refresh"])
        operands = rng.choices(wires, k=1 if kind in ("not", "refresh") else 2)
        gates.append(Gate(kind, f"w{index}", tuple(operands)))
        wires.append(f"w{index}")
    return Circuit(f"random-{seed}", tuple(wires[:5]), tuple(wires[-6:]), tuple(gates))


def table(circuit, input_flips=0):
    values = np.arange(1 << len(circuit.inputs)) ^ input_flips
    bits = circuit.evaluate([values >> bit & 1 == 1 for bit in range(len(circuit.inputs))])
    return sum(column.astype(int) << bit for bit, column in enumerate(bits))


def test_folding_complements_keeps_the_function_and_adds_no_not():
    for circuit in [*map(built_in_circuit, CIRCUITS), *map(random_circuit, range(50))]:
        folded, input_flips, output_flips = fold_complements(circuit)
        assert (table(folded, input_flips) ^ output_flips).tolist() == table(circuit).tolist()
        assert (folded.count("xnor"), folded.count("and")) == (0, circuit.count("and"))
        assert folded.count("not") <= circuit.count("not") + circuit.count("xnor")


def test_complements_at_either_end_cost_no_gate():
    circuit = parse_circuit("or", "inputs = a b; outputs = y; c = ~a; d = ~b; p = c & d; y = ~p")
    gate = Gate("and", "p", ("not_a", "not_b"))
    expected = replace(circuit, inputs=gate.operands, outputs=("p",), gates=(gate,))
    assert fold_complements(circuit) == (expected, 0b11, 0b1)
