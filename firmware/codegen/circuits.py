"""What the generator works out from a circuit: where its NOTs can go, and its operations."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...masking.circuit import Circuit, Gate
from .allocation import Action, Compute

TRIES_PER_WIRE = 100


def fold_complements(circuit: Circuit) -> tuple[Circuit, int, int]:
    """Return a circuit with no XNOR and few NOTs, and the flips of its inputs and its outputs.

    The original maps x to circuit(x ^ input flips) ^ output flips, where port i is bit i. A
    complemented wire `w` is named `not_w`.

    The NOTs move to the ends, where a round key absorbs them at no cost. Any wire may carry its
    value or the complement, except that an AND needs the values themselves. A gate then needs a
    NOT when the polarities of its wires disagree with its formula. A seeded local search chooses
    the polarities that leave the fewest.
    """
    flipped = _choose_polarities(circuit)

    def name(wire: str, complemented: bool) -> str:
        return f"not_{wire}" if complemented else wire

    names = {wire: name(wire, wire in flipped) for wire in circuit.inputs}
    gates = []
    for gate in circuit.gates:
        wanted, natural = gate.name in flipped, _comes_complemented(gate, flipped)
        operands = tuple(names[wire] for wire in gate.operands)
        if gate.kind == "not":
            [made] = operands
        else:
            made = name(gate.name, natural)
            gates.append(Gate("xor" if gate.kind == "xnor" else gate.kind, made, operands))
        if wanted != natural:
            gates.append(Gate("not", name(gate.name, wanted), (made,)))
            made = gates[-1].name
        names[gate.name] = made

    ports = (circuit.inputs, circuit.outputs)
    inputs, outputs = (tuple(names[wire] for wire in wires) for wires in ports)
    before, after = (sum(1 << i for i, wire in enumerate(own) if wire in flipped) for own in ports)
    return replace(circuit, inputs=inputs, outputs=outputs, gates=tuple(gates)), before, after


def split_xnors(circuit: Circuit) -> Circuit:
    """Return the same function with an XOR and a NOT for each XNOR, where a NOT costs little."""
    gates = []
    for gate in circuit.gates:
        if gate.kind == "xnor":
            gates.append(Gate("xor", f"not_{gate.name}", gate.operands))
            gate = Gate("not", gate.name, (gates[-1].name,))
        gates.append(gate)
    return replace(circuit, gates=tuple(gates))


def _comes_complemented(gate: Gate, flipped: set[str]) -> bool:
    """Whether the gate, run with no NOT on its operands as carried, gives its wire's complement."""
    return (sum(wire in flipped for wire in gate.operands) + (gate.kind in ("xnor", "not"))) % 2 > 0


def _choose_polarities(circuit: Circuit) -> set[str]:
    # Bit g of `nots` says that gate g needs a NOT. Flipping a wire toggles the gates it meets.
    toggles = dict.fromkeys([*circuit.inputs, *(gate.name for gate in circuit.gates)], 0)
    nots = 0
    for index, gate in enumerate(circuit.gates):
        nots |= _comes_complemented(gate, set()) << index
        for wire in (gate.name, *gate.operands):
            toggles[wire] ^= 1 << index
    exact = {wire for gate in circuit.gates if gate.kind == "and" for wire in gate.operands}
    free = [wire for wire in toggles if wire not in exact]

    flipped: set[str] = set()
    best, fewest = set(), nots.bit_count()
    draw = random.Random(0).random
    for _ in range(TRIES_PER_WIRE * len(free)):
        wire = free[int(draw() * len(free))]
        if (nots ^ toggles[wire]).bit_count() <= nots.bit_count():
            nots ^= toggles[wire]
            flipped ^= {wire}
            if nots.bit_count() < fewest:
                best, fewest = set(flipped), nots.bit_count()
    return best


def count_operations(circuit: Circuit, actions: Sequence[Action], refresh_iterations: int) -> str:
    """Return `REPEATS:LINEAR:NONLINEAR,...`: how many operations there are, by their repetitions.

    `actions` are the circuit's code. A word is repeated when it is made or loaded, and each time
    that a gate reads it or that it is moved, spilled, reloaded or stored as an output. As in
    Journault and Standaert's Table 3, an operation takes the count of its most repeated operand,
    and a gadget reads an operand once. Each iteration of a refresh is a linear operation, since it
    leaves a whole sharing, which the next one reads.
    """
    seen = Counter([*circuit.inputs, *circuit.outputs])
    for action in actions:
        is_gate = isinstance(action, Compute)
        seen.update((action.step.result, *action.step.operands) if is_gate else (action.value,))
    linear, nonlinear = Counter[int](), Counter[int]()
    for gate in circuit.gates:
        (nonlinear if gate.kind == "and" else linear)[max(seen[w] for w in gate.operands)] += 1
    linear[2] += circuit.count("refresh") * (refresh_iterations - 1)
    return ",".join(f"{n}:{linear[n]}:{nonlinear[n]}" for n in sorted(linear + nonlinear))
