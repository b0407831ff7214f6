"""A bitsliced circuit's gates: its ANDs in pairs, and the XORs between them.

One 32-bit gadget serves two ANDs. A probe on it shows one share of both left operands and another
of both right ones, and so of their sums. A circuit that needs no refresh gate by gate may need some
once it is paired.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from ....masking.circuit import Circuit, Gate
from ....masking.composition import find_flaws, with_refreshes
from ....masking.graph import OperationKind
from ...codegen.allocation import Step
from ...codegen.listing import AssemblyText, write_in_order
from ...isa.thumb2 import Thumb

# The two instruction sets spell these few instructions alike.
CPU = Thumb()

# Each share has a record, at r11. It holds the operands and the product of every pair of ANDs, then
# the other wires that a later stage needs, and last a share of all ones, which a NOT adds.
RECORD_BYTES = 256  # As far as ARM's halfword loads reach.
PAIR_BYTES, LEFT, RIGHT, PRODUCT = 12, 0, 4, 8
ONES, ONES_AT = "ones", RECORD_BYTES - 4
# r10 points at a share of the state, and r12 at the random words.
REGISTERS = (*(f"r{number}" for number in range(10)), "lr")

# The gate in the low half of the words, and the one in the high half, if there is one.
Pair = tuple[Gate, ...]


def paired_stages(circuit: Circuit) -> list[list[Pair]]:
    """Return the pairs in stages, of which each needs only the products of those before it."""
    needs: dict[str, set[str]] = {wire: set() for wire in circuit.inputs}
    waiting: dict[Gate, set[str]] = {}
    for gate in circuit.gates:
        needs[gate.name] = set().union(*(needs[wire] for wire in gate.operands))
        if gate.kind == "and":
            waiting[gate] = needs[gate.name]
            needs[gate.name] = waiting[gate] | {gate.name}
    stages, done = [], set()
    while waiting:
        ready = [gate for gate, earlier in waiting.items() if earlier <= done]
        if len(ready) % 2 and len(ready) > 1:
            # The gate that the fewest wait for can best wait for a partner itself.
            ready.remove(min(ready, key=lambda gate: sum(gate.name in n for n in waiting.values())))
        stages.append([tuple(ready[first : first + 2]) for first in range(0, len(ready), 2)])
        done.update(gate.name for gate in ready)
        waiting = {gate: earlier for gate, earlier in waiting.items() if gate not in ready}
    return stages


def as_probed(circuit: Circuit, pairs: Sequence[Pair], refreshed: Collection[Pair]) -> Circuit:
    """Return a circuit whose probes, one AND at a time, show what those of the pairs show.

    Each pair gains an AND for every sum of its left operands with every sum of its right ones.
    They are named after its first gate, as `gate/0` and so on.
    """
    places = [(gate.name, gate.operands[1]) for pair in refreshed for gate in pair]
    circuit = with_refreshes(circuit, places)
    gates = {gate.name: gate for gate in circuit.gates}
    seen = []
    for low, high in ([gates[gate.name] for gate in pair] for pair in pairs if len(pair) == 2):
        sides = []
        for side, wires in enumerate(zip(low.operands, high.operands, strict=True)):
            seen.append(Gate("xor", f"{low.name}_sum{side}", wires))
            sides.append((*wires, seen[-1].name))
        seen += [
            Gate("and", f"{low.name}/{number}", operands)
            for number, operands in enumerate(product(*sides))
        ]
    return replace(circuit, gates=(*circuit.gates, *seen))


@cache
def needed_refreshes(circuit: Circuit) -> frozenset[Pair]:
    """Return pairs whose right operands, once refreshed, leave no flaw. None can be left out."""
    pairs = [pair for stage in paired_stages(circuit) for pair in stage]
    flaws = find_flaws(as_probed(circuit, pairs, ()))
    involved = {gate.partition("/")[0] for flaw in flaws for gate in flaw.gates}
    # A refresh takes its pair out of every attack, so with all of these none is left.
    suspects = [pair for pair in pairs if pair[0].name in involved]
    refreshed = frozenset(suspects)
    for pair in suspects:
        if not find_flaws(as_probed(circuit, pairs, refreshed - {pair})):
            refreshed -= {pair}
    return refreshed


class BitPlane(NamedTuple):
    """Where one bit of all 16 S-boxes lies in the state."""

    word: int
    half: int

    @property
    def address(self) -> str:
        return f"[r10, #{self.word} * SHARING_BYTES + {2 * self.half}]"


class StoredWire(NamedTuple):
    wire: str
    address: str


@cache
def linear_stages(
    circuit: Circuit, planes: tuple[BitPlane, ...], refreshed: frozenset[Pair]
) -> list[AssemblyText]:
    """Return the code before each stage of pairs, and after the last. Port i is plane i."""
    stages = paired_stages(circuit)
    pairs = [pair for stage in stages for pair in stage]

    def halves(pair: Pair, word: int) -> list[str]:
        return [_in_record(PAIR_BYTES * pairs.index(pair) + word + 2 * half) for half in range(2)]

    def operands(pair: Pair) -> list[StoredWire]:
        # An idle half is filled too: what the stack held there might be another share.
        low, high = [*(gate.operands for gate in pair), (ONES, ONES)][:2]
        places = zip(halves(pair, LEFT), halves(pair, RIGHT), strict=True)
        return [
            each
            for half in zip((low, high), places, strict=True)
            for each in map(StoredWire, *half)
        ]

    state = [plane.address for plane in planes]
    results = [[each for pair in stage for each in operands(pair)] for stage in stages]
    results.append(list(map(StoredWire, circuit.outputs, state)))
    homes = {ONES: _in_record(ONES_AT)}
    for pair in pairs:
        homes.update(zip((gate.name for gate in pair), halves(pair, PRODUCT), strict=False))
    # A refresh in place gives a wire other shares than the verdict on the circuit assumes.
    overwritten = {address for pair in refreshed for address in halves(pair, RIGHT)}
    free = map(_in_record, range(PAIR_BYTES * len(pairs), ONES_AT, 2))

    # Only the first stage reads the state, since the last one writes it.
    listings, inputs = [], dict(zip(circuit.inputs, state, strict=True))
    for own, (gates, later) in zip(results, _divided(circuit, results), strict=True):
        readable = homes | inputs
        for wire in (*inputs, *(gate.name for gate in gates)):
            if wire in later:
                kept = [at for name, at in own if name == wire and at not in overwritten]
                homes[wire] = kept[0] if kept else next(free)
                own += [] if kept else [StoredWire(wire, homes[wire])]
        listings.append(_stage(own, gates, readable))
        inputs = {}
    return listings


def _in_record(offset: int) -> str:
    return f"[r11, #{offset}]"


def _operands(gate: Gate) -> tuple[str, ...]:
    return (*gate.operands, ONES) if gate.kind == "not" else gate.operands


def _divided(
    circuit: Circuit, results: Sequence[Sequence[StoredWire]]
) -> list[tuple[list[Gate], set[str]]]:
    """Give each XOR to the first stage that needs it. Also return what later stages read."""
    waiting, made, read = [gate for gate in circuit.gates if gate.kind != "and"], [], []
    for own in results:
        wanted = {result.wire for result in own}
        for gate in reversed(waiting):
            if gate.name in wanted:
                wanted.update(gate.operands)
        made.append([gate for gate in waiting if gate.name in wanted])
        read.append(wanted)
        waiting = [gate for gate in waiting if gate.name not in wanted]
    return [(gates, set().union(*read[number:])) for number, gates in enumerate(made, 1)]


def _stage(
    results: Sequence[StoredWire], gates: Sequence[Gate], readable: Mapping[str, str]
) -> AssemblyText:
    def stores(wires: Collection[str]) -> list[Step]:
        return [Step(f"strh {{0}}, {at}", at, (w,), w) for w, at in results if w in wires]

    steps = stores(readable)
    for gate in gates:
        formula = f"{gate.name} = {' ^ '.join(_operands(gate))}"
        steps.append(Step(CPU.template(OperationKind.XOR), gate.name, _operands(gate), formula))
        steps += stores([gate.name])
    loads = {wire: Step(f"ldrh {{out}}, {at}", wire, (), wire) for wire, at in readable.items()}
    return write_in_order(steps, loads, REGISTERS, CPU)
