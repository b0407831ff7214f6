"""What a probe on a gadget reads: each wire as a polynomial, and what glitches add to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any, TypeVar

from ..errors import InputError
from .graph import Gadget, Operation, OperationKind

# A monomial is a set of input shares and randoms, and a polynomial over GF(2) is a set of those.
Monomial = frozenset[str]
ONE: Monomial = frozenset()
Lane = TypeVar("Lane")

PRODUCTS = {OperationKind.AND, OperationKind.MULTIPLY}
MAX_TERMS = 500_000


class UndecidedError(InputError):
    """The verifier cannot tell whether a gadget is secure. The message says why.

    NI and SNI reach about 9 shares. PINI, glitches, transitions and randoms that enter a product
    reach 5 or 6. Table look-ups are not covered. In a field, neither are squares, or randoms in
    products.
    """


class OutOfStepsError(Exception):
    """A search reached its limit, which is the argument."""


@dataclass(frozen=True)
class Wire:
    """One lane of one word, whose value is `monomials` plus the `randoms` that stand alone."""

    name: str
    monomials: frozenset[Monomial] = frozenset()
    randoms: frozenset[str] = frozenset()
    is_output: bool = False

    @property
    def terms(self) -> frozenset[Monomial]:
        return self.monomials | {frozenset([random]) for random in self.randoms}

    @property
    def formula(self) -> str:
        terms = sorted("*".join(sorted(monomial)) or "1" for monomial in self.monomials)
        return " + ".join([*terms, *sorted(self.randoms)]) or "0"


@dataclass(frozen=True)
class Probe:
    """One probe, and all the wires that it `reads`. On an output, `share` is its index."""

    name: str
    reads: tuple[Wire, ...]
    is_output: bool = False
    share: int = 0

    @property
    def formula(self) -> str:
        return ", ".join(dict.fromkeys(wire.formula for wire in self.reads))


@dataclass(frozen=True)
class Witness:
    """Probes that depend on `shares` of `input`, of which the notion allows only `allowed`."""

    probes: tuple[Probe, ...]
    input: str
    shares: tuple[str, ...]
    allowed: int
    reason: str

    def __str__(self) -> str:
        width = max(len(probe.name) for probe in self.probes)
        lines = [
            f"  {'output  ' if probe.is_output else 'internal'}  {probe.name:{width}} = "
            + probe.formula
            for probe in self.probes
        ]
        return "\n".join([*lines, self.reason])

    def to_json(self) -> dict[str, Any]:
        probes = [{"name": p.name, "value": p.formula, "output": p.is_output} for p in self.probes]
        needs = {"input": self.input, "shares": list(self.shares), "allowed": self.allowed}
        return {"probes": probes, **needs}


def expand(gadget: Gadget) -> tuple[list[Wire], dict[str, list[str]]]:
    """Return the wires, with the output shares last, and the names of each input's shares."""
    sources = [op.name for op in gadget.operations if not op.operands]
    if len(set(sources)) < len(sources):
        raise InputError(f"{gadget.name} has two inputs or randoms of one name. Rename one.")
    if PRODUCTS.issubset(operation.kind for operation in gadget.operations):
        raise UndecidedError(
            f"{gadget.name} is undecided: it has both ANDs and field products, and the method "
            "covers one kind of product at a time. Verify its parts apart."
        )

    words: list[list[Wire]] = []
    terms = 0
    for operation in gadget.operations:
        operands = [words[position] for position in operation.operands]
        sizes = [[len(x.monomials) + len(x.randoms) for x in word] for word in operands]
        if operation.kind in PRODUCTS:
            terms += sum(x * y for x, y in zip(*sizes, strict=True))
        else:
            terms += sum(chain(*sizes))
        _require_few(gadget, terms)
        words.append([_lane(gadget, operation, operands, lane) for lane in range(gadget.lanes)])

    wires = _lanes(words, range(len(words)))
    for name, positions in gadget.outputs.items():
        for share, wire in enumerate(_lanes(words, positions)):
            label = f"{name}[{share}]" if gadget.lanes > 1 else f"{name}{share}"
            wires.append(replace(wire, name=label, is_output=True))
    inputs = gadget.inputs.items()
    return wires, {name: [wire.name for wire in _lanes(words, at)] for name, at in inputs}


def probes_of(
    gadget: Gadget, wires: Sequence[Wire], *, glitches: bool, transitions: bool
) -> list[Probe]:
    """Return a probe for each of the expanded `wires`, and with `transitions` for each overwrite.

    This is the robust probing model of Faust, Grosso, Merino Del Pozo, Paglialonga and Standaert
    (2018). A glitch shows every input, random and register from which a wire is computed. A
    transition shows both the old and the new value, each with its glitches.
    """
    lanes, reads, total = gadget.lanes, list[list[frozenset[int]]](), 0
    for position, operation in enumerate(gadget.operations):
        if glitches and operation.operands and operation.kind is not OperationKind.REGISTER:
            turned = [(lane + operation.amount) % lanes for lane in range(lanes)]
            operands = [reads[at] for at in operation.operands]
            reads.append([frozenset(chain(*(word[at] for word in operands))) for at in turned])
        else:
            reads.append([frozenset([position * lanes + lane]) for lane in range(lanes)])
        _require_few(gadget, total := total + sum(map(len, reads[-1])))

    def read(places: frozenset[int]) -> tuple[Wire, ...]:
        return tuple(wires[at] for at in sorted(places))

    positions = chain(range(len(reads)), *gadget.outputs.values())
    first_output = len(reads) * lanes
    probes = [
        Probe(wire.name, read(places), wire.is_output, (at - first_output) % gadget.shares)
        for at, (wire, places) in enumerate(zip(wires, _lanes(reads, positions), strict=True))
    ]
    for (old, new), lane in product(gadget.overwrites if transitions else (), range(lanes)):
        name = f"{wires[new * lanes + lane].name} over {wires[old * lanes + lane].name}"
        probes.append(Probe(name, read(reads[old][lane] | reads[new][lane])))
    return probes


def multiplied(left: Iterable[Monomial], right: Iterable[Monomial]) -> frozenset[Monomial]:
    """Return the product of two polynomials over GF(2)."""
    monomials: set[Monomial] = set()
    for x, y in product(left, right):
        monomials ^= {x | y}
    return frozenset(monomials)


def set_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _lanes(words: Sequence[Sequence[Lane]], positions: Iterable[int]) -> list[Lane]:
    return [lane for position in positions for lane in words[position]]


def _require_few(gadget: Gadget, terms: int) -> None:
    if terms > MAX_TERMS:
        raise UndecidedError(
            f"{gadget.name} is undecided: it is too large, with over {MAX_TERMS:,} terms in "
            "its values. Verify it at fewer shares, or in parts."
        )


def _lane(gadget: Gadget, operation: Operation, operands: list[list[Wire]], lane: int) -> Wire:
    name = f"{operation.name}[{lane}]" if gadget.lanes > 1 else operation.name
    match operation.kind:
        case OperationKind.INPUT:
            return Wire(name, monomials=frozenset([frozenset([name])]))
        case OperationKind.RANDOM:
            return Wire(name, randoms=frozenset([name]))
        case OperationKind.BROADCAST:
            return Wire(operation.name, randoms=frozenset([operation.name]))
        case OperationKind.ROTATE | OperationKind.REGISTER:
            return operands[0][(lane + operation.amount) % gadget.lanes]
        case OperationKind.NOT:
            wire = operands[0][lane]
            return Wire(name, wire.monomials ^ {ONE}, wire.randoms)
        case OperationKind.XOR:
            left, right = (word[lane] for word in operands)
            return Wire(name, left.monomials ^ right.monomials, left.randoms ^ right.randoms)
        case OperationKind.LOOK_UP:
            raise UndecidedError(
                f"{gadget.name} is undecided: {name} is a look-up in a table, and the method "
                "covers only sums and products. It may be secure or not."
            )
        case OperationKind.AND | OperationKind.MULTIPLY:
            left, right = (word[lane] for word in operands)
            # Without squares, a field's polynomials depend on the same shares as GF(2)'s.
            squared = ONE.union(*left.terms) & ONE.union(*right.terms)
            if squared and operation.kind is OperationKind.MULTIPLY:
                raise UndecidedError(
                    f"{gadget.name} is undecided: {name} multiplies {min(squared)} by itself, "
                    "and the method covers no squares in a field. It may be secure or not."
                )
            terms = multiplied(left.terms, right.terms)
            alone = frozenset(r for r in left.randoms | right.randoms if frozenset([r]) in terms)
            return Wire(name, terms - {frozenset([r]) for r in alone}, alone)
