"""Unmasked Boolean circuits, whose gates a generator replaces by gadgets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np

# Each AES S-box has inputs x0..x7 and outputs y0..y7, where bit 0 is the least significant.
CIRCUITS = ("aes-sbox-28", "aes-sbox-32")

GateKind = Literal["xor", "xnor", "not", "and", "refresh"]

_FORMS: dict[GateKind, str] = {
    "xor": r"(\w+) \^ (\w+)",
    "xnor": r"~\((\w+) \^ (\w+)\)",
    "not": r"~(\w+)",
    "and": r"(\w+) & (\w+)",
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

    def __post_init__(self) -> None:
        known = set(self.inputs)
        for gate in self.gates:
            if gate.name in known or not known.issuperset(gate.operands):
                raise ValueError(f"{self.name}: {gate.name} is assigned twice, or too early")
            known.add(gate.name)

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

    >>> parse_circuit("nand", "inputs = a b; outputs = y; t = a & b; y = ~t").count("and")
    1
    """
    ports: dict[str, tuple[str, ...]] = {}
    gates = []
    for statement in filter(str.strip, re.split(r"[;\n]", re.sub(r"#.*", "", text))):
        wire, _, formula = (part.strip() for part in statement.partition("="))
        if wire in ("inputs", "outputs"):
            ports[wire] = tuple(formula.split())
            continue
        for kind, form in _FORMS.items():
            if match := re.fullmatch(form, formula):
                gates.append(Gate(kind, wire, match.groups()))
                break
        else:
            raise ValueError(f"{name}: `{statement.strip()}` is not a gate")
    return Circuit(name, ports["inputs"], ports["outputs"], tuple(gates))


@cache
def built_in_circuit(name: str) -> Circuit:
    """Return one of `CIRCUITS`. The number in its name counts its ANDs."""
    source = files(__package__) / "circuits" / f"{name}.txt"
    return parse_circuit(name, source.read_text(encoding="utf-8"))
