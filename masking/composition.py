"""Which AND inputs need a refresh, by Belaïd, Goudarzi and Rivain's "Tight private circuits".

The circuit is masked with share-wise linear gates, and with SNI gadgets for its ANDs and
refreshes. Their outputs then count as fresh inputs, so each AND operand is a sum of fresh values:
a vector over GF(2). One probe inside an AND shows a share of both operands. The circuit is
probing secure at every order unless, for some operand w, probes can be chained until they show
more shares of w than they cost.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import reduce
from itertools import chain
from operator import xor
from typing import Any

from .circuit import Circuit, Gate
from .probes import UndecidedError

MAX_ANDS = 200


@dataclass(frozen=True)
class Flaw:
    """Probes in the ANDs named by `gates` can expose the operand `wire`, given enough shares."""

    wire: str
    gates: tuple[str, ...]


@dataclass(frozen=True)
class CircuitVerdict:
    circuit: Circuit
    flaws: list[Flaw]
    refreshes: list[tuple[str, str]]

    @property
    def secure(self) -> bool:
        return not self.flaws

    def __bool__(self) -> bool:
        """So that `assert` on a verdict can fail."""
        return self.secure

    def __str__(self) -> str:
        name, ands = self.circuit.name, self.circuit.count("and")
        if self.secure:
            return (
                f"{name} is probing secure at every order: none of its {ands} ANDs needs a further "
                "refresh.\nThat assumes SNI gadgets and independently shared inputs, and covers "
                "probes on values, not transitions or glitches."
            )
        lines = [f"{name} is not probing secure at every order, even with SNI gadgets."]
        lines += [f"  Probes in {', '.join(f.gates)} can expose {f.wire}." for f in self.flaws]
        lines += [f"Refresh {wire} where it enters {gate}." for gate, wire in self.refreshes]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "circuit": self.circuit.name,
            "secure": self.secure,
            "witness": asdict(self.flaws[0]) if self.flaws else None,
            "refreshes": [{"gate": gate, "wire": wire} for gate, wire in self.refreshes],
        }


def verify_circuit(circuit: Circuit) -> CircuitVerdict:
    """Decide whether `circuit`, masked with SNI gadgets, is probing secure at every order.

    This is the method of Belaïd, Goudarzi and Rivain, "Tight private circuits", for up to 200 ANDs.
    The inputs must be shared independently, as those of an AES S-box are if each round key has a
    sharing of its own. The verdict is true only if it is `secure`. Its `refreshes` are the pairs
    (AND, operand) that mend it: none can be left out, but a shorter list may exist.

    >>> from leakgauge.masking import parse_circuit
    >>> verify_circuit(parse_circuit("square", "inputs = a; outputs = y; y = a & a")).refreshes
    [('y', 'a')]
    """
    if (ands := circuit.count("and")) > MAX_ANDS:
        raise UndecidedError(
            f"{circuit.name} is undecided: it is too large, with {ands} ANDs, and the limit is "
            f"{MAX_ANDS}. Verify one S-box at a time."
        )
    return CircuitVerdict(circuit, find_flaws(circuit), needed_refreshes(circuit))


def find_flaws(circuit: Circuit) -> list[Flaw]:
    """Return the AND operands that can be attacked; none if the circuit needs no more refreshes.

    The circuit's inputs must be shared independently of each other.
    """
    vectors = _flatten(circuit)
    pairs = _operand_pairs(circuit, vectors)
    operands = (wire for gate in circuit.gates if gate.kind == "and" for wire in gate.operands)
    targets = {vectors[wire]: wire for wire in operands if vectors[wire]}
    attacks = ((wire, _attack(target, pairs)) for target, wire in targets.items())
    return [Flaw(wire, gates) for wire, gates in attacks if gates]


def needed_refreshes(circuit: Circuit) -> list[tuple[str, str]]:
    """Return (AND gate, operand) pairs whose refreshing leaves no flaw.

    The choice is greedy: none of them can be left out, but a shorter list may exist.
    """
    vectors, flaws = _flatten(circuit), find_flaws(circuit)
    pairs = _operand_pairs(circuit, vectors)
    involvement = Counter(gate for flaw in flaws for gate in flaw.gates)
    # Refreshing either operand takes an AND out of every attack. So keep as many ANDs as can be
    # left alone, trying the least involved first.
    kept: dict[str, tuple[int, int]] = {}
    for gate in sorted(pairs, key=involvement.__getitem__):
        kept[gate] = pairs[gate]
        exposed = {vectors[flaw.wire] for flaw in flaws} & set(chain(*kept.values()))
        if any(_attack(target, kept) for target in exposed):
            del kept[gate]
    return [(gate, wire) for gate, wire in every_second_operand(circuit) if gate not in kept]


def every_second_operand(circuit: Circuit) -> list[tuple[str, str]]:
    """Return an (AND gate, operand) pair for each AND: the cautious choice that papers make."""
    return [(gate.name, gate.operands[1]) for gate in circuit.gates if gate.kind == "and"]


def with_refreshes(circuit: Circuit, places: Iterable[tuple[str, str]]) -> Circuit:
    """Return the circuit with a `refresh` gate before each (AND gate, operand), one to an AND."""
    refreshed = dict(places)
    gates = []
    for gate in circuit.gates:
        if wire := refreshed.get(gate.name):
            fresh, operands = f"{wire}_for_{gate.name}", list(gate.operands)
            operands[operands.index(wire)] = fresh
            gates.append(Gate("refresh", fresh, (wire,)))
            gate = replace(gate, operands=tuple(operands))
        gates.append(gate)
    return replace(circuit, gates=tuple(gates))


def _flatten(circuit: Circuit) -> dict[str, int]:
    """Each wire as a sum of fresh values, one bit for each. Constants tell an attacker nothing."""
    vectors = {wire: 1 << bit for bit, wire in enumerate(circuit.inputs)}
    for gate in circuit.gates:
        total = reduce(xor, (vectors[operand] for operand in gate.operands))
        vectors[gate.name] = 1 << len(vectors) if gate.kind in ("and", "refresh") else total
    return vectors


def _operand_pairs(circuit: Circuit, vectors: dict[str, int]) -> dict[str, tuple[int, int]]:
    ands = (gate for gate in circuit.gates if gate.kind == "and")
    return {gate.name: (vectors[gate.operands[0]], vectors[gate.operands[1]]) for gate in ands}


def _attack(target: int, pairs: dict[str, tuple[int, int]]) -> tuple[str, ...]:
    """Gather the ANDs with an operand in target + span(O), where O holds their other operands.

    Return them once the target itself lies in span(O), or nothing if they stop growing first.
    """
    basis: list[int] = []
    gathered: set[tuple[str, int]] = set()

    def reduced(vector: int) -> int:
        for row in basis:
            vector = min(vector, vector ^ row)
        return vector

    while reduced(target):
        reached = {
            (gate, side)
            for gate, pair in pairs.items()
            for side in (0, 1)
            if not reduced(pair[side] ^ target)
        }
        if reached == gathered:
            return ()
        for gate, side in reached - gathered:
            if other := reduced(pairs[gate][1 - side]):
                basis.append(other)
        gathered = reached
    return tuple(gate for gate in pairs if (gate, 0) in gathered or (gate, 1) in gathered)
