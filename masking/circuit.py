"""Unmasked Boolean circuits, whose gates a generator replaces by gadgets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import combinations, count
from typing import Literal

import numpy as np

from ..errors import InputError

# Each S-box has inputs x0..x7 and outputs y0..y7, where bit 0 is the least significant.
CIRCUITS = ("aes-sbox-28", "aes-sbox-32", "fantomas-sbox")

GateKind = Literal["xor", "xnor", "not", "and", "refresh"]

# These are matched once the spaces around the signs are gone.
_FORMS: dict[GateKind, str] = {
    "xor": r"(\w+)\^(\w+)",
    "xnor": r"~\((\w+)\^(\w+)\)",
    "not": r"~(\w+)",
    "and": r"(\w+)&(\w+)",
    "refresh": r"refresh\((\w+)\)",
}


@dataclass(frozen=True)
class Gate:
    """`name` = `kind`(`operands`). A refresh keeps its operand's value, and renews its sharing."""

    kind: GateKind
    name: str
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Circuit:
    """Gates in an order that can be run. Each wire has one name, and is assigned once."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    gates: tuple[Gate, ...]

    def count(self, kind: GateKind) -> int:
        return sum(gate.kind == kind for gate in self.gates)

    def evaluate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return an array for each output, given one for each input: Booleans, or sliced bits."""
        wires = dict(zip(self.inputs, inputs, strict=True))
        for gate in self.gates:
            value, *others = (wires[operand] for operand in gate.operands)
            for other in others:
                value = value & other if gate.kind == "and" else value ^ other
            wires[gate.name] = ~value if gate.kind in ("xnor", "not") else value
        return [wires[output] for output in self.outputs]


def parse_circuit(name: str, text: str) -> Circuit:
    """Read `inputs = ...`, `outputs = ...` and gates, parted by line ends or semicolons.

    A gate assigns a new wire one of `a ^ b`, `~(a ^ b)`, `~a`, `a & b` and `refresh(a)`.

    >>> parse_circuit("nand", "inputs = a b; outputs = y; t = a & b; y = ~t").count("and")
    1
    """
    ports: dict[str, tuple[str, ...]] = {}
    known: set[str] = set()
    gates = []
    for number, line in enumerate(text.splitlines(), 1):
        place = f"{name}, line {number}"
        for statement in filter(str.strip, line.partition("#")[0].split(";")):
            wire, _, formula = (part.strip() for part in statement.partition("="))
            if wire.lower() in ("inputs", "outputs"):
                listed = tuple(formula.replace(",", " ").split())
                ports[wire.lower()] = ports.get(wire.lower(), ()) + listed
                made = listed if wire.lower() == "inputs" else ()
            else:
                gates.append(_gate(place, wire, formula, known))
                made = (wire,)
            for new in made:
                if new in known:
                    raise InputError(f"{place}: {new} is assigned twice. Give each wire a name.")
                known.add(new)
    outputs = ports.get("outputs", ())
    if not outputs or not known.issuperset(outputs):
        raise InputError(
            f"{name} does not assign its outputs. List them in `outputs = ...`, and assign each."
        )
    return Circuit(name, ports["inputs"], outputs, tuple(gates))


def _gate(place: str, wire: str, formula: str, known: set[str]) -> Gate:
    compact = re.sub(r"\s*([~^&()])\s*", r"\1", formula)
    for kind, form in _FORMS.items():
        if (match := re.fullmatch(form, compact)) and re.fullmatch(r"\w+", wire):
            if unknown := set(match.groups()) - known:
                raise InputError(
                    f"{place}: {min(unknown)} has no value yet. Assign it first, or list it in "
                    "`inputs = ...`."
                )
            return Gate(kind, wire, match.groups())
    raise InputError(
        f"{place}: this is not a gate. Write y = a ^ b, ~(a ^ b), ~a, a & b or refresh(a)."
    )


@cache
def built_in_circuit(name: str) -> Circuit:
    """Return "aes-sbox-28", "aes-sbox-32" or "fantomas-sbox". None needs a refresh.

    The AES circuits have 28 and 32 ANDs. They are `a28-ad5-g124`, by Milad Nasr after Boyar and
    Peralta, and `a32-ad5-g110`, from NIST's Circuit Complexity list. Fantomas is by Grosso,
    Leurent, Standaert and Varici.
    """
    source = files("leakgauge.masking") / "circuits" / f"{name}.txt"
    return parse_circuit(name, source.read_text(encoding="utf-8"))


def linear_circuit(name: str, columns: Sequence[int]) -> Circuit:
    """Return the square map that takes bit i to `columns[i]`. Each output needs two inputs or more.

    The sum that most outputs still share is always made next, and only once.

    >>> linear_circuit("toy", [0b011, 0b111, 0b110]).count("xor")
    3
    """
    inputs = tuple(f"x{bit}" for bit in range(len(columns)))
    sums = {
        f"y{row}": [wire for wire, column in zip(inputs, columns, strict=True) if column >> row & 1]
        for row in range(len(columns))
    }
    gates, numbers = [], count(1)
    while pairs := Counter(pair for terms in sums.values() for pair in combinations(terms, 2)):
        [(pair, _)] = pairs.most_common(1)
        finished = (output for output, terms in sums.items() if tuple(terms) == pair)
        wire = next(finished, None) or f"s{next(numbers)}"
        gates.append(Gate("xor", wire, pair))
        for terms in sums.values():
            if set(pair).issubset(terms):
                terms[:] = [*(term for term in terms if term not in pair), wire]
    return Circuit(name, inputs, tuple(wire for [wire] in sums.values()), tuple(gates))
