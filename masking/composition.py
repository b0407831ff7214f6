"""Which AND inputs need a refresh, by Belaïd, Goudarzi and Rivain's "Tight private circuits".

The circuit is masked with share-wise linear gates, and with SNI gadgets for its ANDs and
refreshes. Their outputs then count as fresh inputs, so each AND operand is a sum of fresh values:
a vector over GF(2). One probe inside an AND shows a share of both operands. The circuit is
probing secure at every order unless, for some operand w, probes can be chained until they show
more shares of w than they cost.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from .circuit import Circuit, Gate


@dataclass(frozen=True)
class Flaw:
    """Probes in the ANDs named by `gates` can expose the operand `wire`, given enough shares."""

    wire: str
    gates: tuple[str, ...]


def find_flaws(circuit: Circuit) -> list[Flaw]:
    """Return the AND operands that can be attacked; none if the circuit needs no more refreshes.

    The circuit's inputs must be shared independently of each other.
    """
    vectors = _flatten(circuit)
    ands = [gate for gate in circuit.gates if gate.kind == "and"]
    pairs = {gate.name: (vectors[gate.operands[0]], vectors[gate.operands[1]]) for gate in ands}
    targets = {vectors[wire]: wire for gate in ands for wire in gate.operands if vectors[wire]}
    attacks = ((wire, _attack(target, pairs)) for target, wire in targets.items())
    return [Flaw(wire, gates) for wire, gates in attacks if gates]


def needed_refreshes(circuit: Circuit) -> list[tuple[str, str]]:
    """Return (AND gate, operand) pairs whose refreshing leaves no flaw.

    The choice is greedy: none of them can be left out, but a shorter list may exist.
    """

    def flaws_with(places: Iterable[tuple[str, str]]) -> list[Flaw]:
        return find_flaws(with_refreshes(circuit, places))

    operands = {gate.name: gate.operands for gate in circuit.gates}
    chosen: list[tuple[str, str]] = []
    while flaws := flaws_with(chosen):
        # One refreshed operand takes an AND out of every chain, so this ends.
        done = {gate for gate, _ in chosen}
        places = [(g, wire) for g in flaws[0].gates if g not in done for wire in operands[g]]
        chosen.append(min(places, key=lambda place: len(flaws_with([*chosen, place]))))
    for place in list(chosen):
        if not flaws_with(other for other in chosen if other != place):
            chosen.remove(place)
    return chosen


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
        vector = 1 << len(vectors)
        if gate.kind not in ("and", "refresh"):
            vector = 0
            for operand in gate.operands:
                vector ^= vectors[operand]
        vectors[gate.name] = vector
    return vectors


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
