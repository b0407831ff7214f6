"""Binary fields, and S-boxes as circuits over them, whose steps a generator replaces by gadgets."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..ciphers import aes
from ..errors import InputError

# The field of 8 bits is that of AES. The two smallest serve to check gadgets exhaustively.
MODULI = {2: 0x7, 3: 0xB, 4: 0x13, 5: 0x25, 6: 0x43, 7: 0x83, 8: 0x11B}

# `add` and `affine` work share by share. `multiply` is ISW's gadget, `quadratic` is CPRR's, and
# `refresh` is ISW's refresh.
StepKind = Literal["input", "add", "affine", "multiply", "quadratic", "refresh"]


@dataclass(frozen=True)
class Field:
    """GF(2^bits), on integers or arrays of them. Bit i is the coefficient of x^i; a sum is `^`.

    >>> int(Field(8).multiply(0x57, 0x83)), int(Field(8).power(0x53, 254))
    (193, 202)
    """

    bits: int

    def __post_init__(self) -> None:
        if self.bits not in MODULI:
            raise InputError(f"There is no field of {self.bits} bits here. Give 2 to 8 bits.")

    @property
    def size(self) -> int:
        return 1 << self.bits

    @property
    def modulus(self) -> int:
        return MODULI[self.bits]

    @property
    def elements(self) -> np.ndarray:
        return np.arange(self.size)

    @property
    def exp(self) -> np.ndarray:
        """The powers 0 to size - 2 of the smallest generator."""
        return _powers(self.bits)

    @property
    def log(self) -> np.ndarray:
        """The inverse of `exp`. Zero has no logarithm, and its entry is 0."""
        return np.concatenate([[0], np.argsort(self.exp)])

    def multiply(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        return _products(self.bits)[np.asarray(a), np.asarray(b)]

    def power(self, a: ArrayLike, exponent: int) -> np.ndarray:
        """Return a^exponent, for an exponent of 0 or more. 0^0 is 1."""
        powers = self.exp[self.log[np.asarray(a)] * (exponent % (self.size - 1)) % (self.size - 1)]
        return np.where(np.equal(a, 0), int(exponent == 0), powers)

    def power_table(self, exponent: int) -> np.ndarray:
        return self.power(self.elements, exponent)


def algebraic_degree(table: ArrayLike) -> int:
    """Return the highest degree of any output bit, as a polynomial in the input bits.

    >>> [algebraic_degree(Field(4).power_table(exponent)) for exponent in (0, 2, 3, 14)]
    [0, 1, 2, 3]
    """
    coefficients = np.array(table)
    for bit in range(len(coefficients).bit_length() - 1):
        halves = coefficients.reshape(-1, 2, 1 << bit)
        halves[:, 1] ^= halves[:, 0]
    return max((int(term).bit_count() for term in np.flatnonzero(coefficients)), default=0)


@cache
def _products(bits: int) -> np.ndarray:
    a = b = np.arange(1 << bits)
    products = np.zeros((len(a), len(b)), dtype=a.dtype)
    for bit in range(bits):
        products ^= np.outer(a, b >> bit & 1)
        a = a << 1 ^ (a >> (bits - 1)) * MODULI[bits]
    products.flags.writeable = False
    return products


@cache
def _powers(bits: int) -> np.ndarray:
    products, generator, powers = _products(bits), 1, [1]
    while len(powers) < len(products) - 1:
        generator, powers = generator + 1, [1]
        while (power := products[powers[-1], generator]) != 1:
            powers.append(power)
    table = np.array(powers)
    table.flags.writeable = False
    return table


@dataclass(frozen=True)
class FieldStep:
    """One element. `operands` are the positions of earlier steps; a map has a `table`."""

    kind: StepKind
    operands: tuple[int, ...] = ()
    table: tuple[int, ...] = ()


@dataclass(frozen=True)
class FieldCircuit:
    """`steps` in an order that can be run, the inputs first, and the positions of the outputs.

    An S-box wider than its field has several inputs and outputs, the least significant first.
    No step names a share count.

    >>> field = Field(4)
    >>> [x] = field_inputs(field)
    >>> cube = FieldCircuit.of("cube", x * x.affine(field.power_table(2)))
    >>> cube.table()[:4].tolist(), cube.count("multiply")
    ([0, 1, 8, 15], 1)
    """

    name: str
    field: Field
    steps: tuple[FieldStep, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, name: str, *outputs: "SharedElement") -> "FieldCircuit":
        """Return the circuit that gave `outputs`, without the steps that they do not need."""
        steps = outputs[0].steps
        needed = {output.position for output in outputs}
        for position, step in reversed(list(enumerate(steps))):
            if position in needed or step.kind == "input":
                needed.update((position, *step.operands))
        moved = {old: new for new, old in enumerate(sorted(needed))}
        kept = tuple(
            replace(steps[old], operands=tuple(moved[p] for p in steps[old].operands))
            for old in moved
        )
        return cls(name, outputs[0].field, kept, tuple(moved[y.position] for y in outputs))

    def count(self, kind: StepKind) -> int:
        return sum(step.kind == kind for step in self.steps)

    def table(self) -> np.ndarray:
        """Return the S-box that the circuit computes: its output for every input."""
        bits, n_inputs = self.field.bits, self.count("input")
        x = np.arange(1 << bits * n_inputs)
        values = [(x >> bits * i) % self.field.size for i in range(n_inputs)]
        for step in self.steps[n_inputs:]:
            a, b = values[step.operands[0]], values[step.operands[-1]]
            match step.kind:
                case "add":
                    values.append(a ^ b)
                case "multiply":
                    values.append(self.field.multiply(a, b))
                case "refresh":
                    values.append(a)
                case _:
                    values.append(np.array(step.table)[a])
        return np.bitwise_or.reduce([values[y] << bits * i for i, y in enumerate(self.outputs)])


@dataclass(frozen=True, eq=False)
class SharedElement:
    """A shared element while its circuit is written: `^`, `*` and each method record a step."""

    field: Field
    steps: list[FieldStep]
    position: int

    def __xor__(self, other: "SharedElement") -> "SharedElement":
        return self._then(FieldStep("add", (self.position, other.position)))

    def __mul__(self, other: "SharedElement") -> "SharedElement":
        return self._then(FieldStep("multiply", (self.position, other.position)))

    def affine(self, table: ArrayLike) -> "SharedElement":
        """Apply a map that is linear over GF(2), but for a constant."""
        return self._mapped("affine", table, degree=1)

    def quadratic(self, table: ArrayLike) -> "SharedElement":
        """Apply a map of algebraic degree 2 at most."""
        return self._mapped("quadratic", table, degree=2)

    def refreshed(self) -> "SharedElement":
        return self._then(FieldStep("refresh", (self.position,)))

    def _mapped(self, kind: StepKind, table: ArrayLike, degree: int) -> "SharedElement":
        entries = tuple(np.asarray(table).tolist())
        if len(entries) != self.field.size or not set(entries) <= set(range(self.field.size)):
            raise ValueError(f"the table must give an element for each of {self.field.size}")
        if (found := algebraic_degree(entries)) > degree:
            raise ValueError(f"the table has degree {found}, so it is not {kind}")
        return self._then(FieldStep(kind, (self.position,), entries))

    def _then(self, step: FieldStep) -> "SharedElement":
        self.steps.append(step)
        return SharedElement(self.field, self.steps, len(self.steps) - 1)


def field_inputs(field: Field, count: int = 1) -> list[SharedElement]:
    """Begin a circuit, and return its inputs. `FieldCircuit.of` ends it."""
    steps = [FieldStep("input")] * count
    return [SharedElement(field, steps, position) for position in range(count)]


def missing_refreshes(circuit: FieldCircuit) -> list[int]:
    """Return the positions of the multiplications whose operands have a source in common.

    ISW's multiplication, its refresh and CPRR's evaluation are SNI, so the output of each is a
    *source*: a sharing that tells nothing of those before it. Every other sharing is computed share
    by share from some sources. A probe then costs at most one share of each source, except in a
    multiplication whose operands have a source in common, where it can cost two. Without such a
    multiplication the circuit is NI, as in Barthe et al., "Strong non-interference and
    type-directed higher-order masking".

    The inputs count as one source, since a cipher's linear layer relates them. The rule is
    sufficient, not necessary: composition.py's exact one holds for sums of bits, not for linear
    maps of a field.
    """
    sources: list[set[int]] = []
    missing = []
    for position, step in enumerate(circuit.steps):
        operands = [sources[operand] for operand in step.operands]
        if step.kind == "multiply" and operands[0] & operands[1]:
            missing.append(position)
        if step.kind in ("add", "affine"):
            sources.append(operands[0] | operands[-1])
        else:
            sources.append({0 if step.kind == "input" else position})
    return missing


def with_needed_refreshes(circuit: FieldCircuit) -> FieldCircuit:
    """Return the circuit with the second operand of each such multiplication refreshed.

    >>> [x] = field_inputs(Field(4))
    >>> [step.kind for step in with_needed_refreshes(FieldCircuit.of("square", x * x)).steps]
    ['input', 'refresh', 'multiply']
    """
    missing = missing_refreshes(circuit)
    steps: list[FieldStep] = []
    moved: list[int] = []
    for position, step in enumerate(circuit.steps):
        operands = [moved[operand] for operand in step.operands]
        if position in missing:
            steps.append(FieldStep("refresh", (operands[1],)))
            operands[1] = len(steps) - 1
        moved.append(len(steps))
        steps.append(replace(step, operands=tuple(operands)))
    return replace(circuit, steps=tuple(steps), outputs=tuple(moved[y] for y in circuit.outputs))


BYTES, NIBBLES = Field(8), Field(4)
# What the AES S-box does after its inversion.
_AES_AFFINE = aes.SBOX[BYTES.power_table(254)].astype(int)


def rivain_prouff() -> FieldCircuit:
    """AES, by the chain of Grosso, Prouff and Standaert: x^254 = (x^2 ((x^5)^5)^5)^2."""
    [x], square, fifth = field_inputs(BYTES), BYTES.power_table(2), BYTES.power_table(5)
    x127 = x.affine(square) * x.quadratic(fifth).quadratic(fifth).quadratic(fifth)
    return FieldCircuit.of("The AES S-box of Rivain and Prouff", x127.affine(_AES_AFFINE[square]))


def kim_hong_lim() -> FieldCircuit:
    """AES, with the byte as `high` g + `low` over GF(16), where g^2 = g + `scale`."""
    from_tower, scale = _tower()
    low, high = _on_both(np.argsort(from_tower), *field_inputs(NIBBLES, 2))
    both, square = high ^ low, NIBBLES.power_table(2)
    norm = high.affine(NIBBLES.multiply(square, scale)) ^ low * both
    twelfth = norm.quadratic(NIBBLES.power_table(3)).affine(NIBBLES.power_table(4))
    inverse = twelfth * norm.affine(square)
    outputs = _on_both(_AES_AFFINE[from_tower], inverse * both, inverse * high)
    return with_needed_refreshes(FieldCircuit.of("The AES S-box of Kim, Hong and Lim", *outputs))


def f_after_g() -> FieldCircuit:
    """PRESENT, as the two quadratic maps of Poschmann, Moradi, Khoo, Lim, Wang and Ling."""
    g, f = ([int(digit, 16) for digit in row] for row in ("7e92b04d5ca1836f", "08b7a31c46f9ed52"))
    [x] = field_inputs(NIBBLES)
    return FieldCircuit.of("The PRESENT S-box as F after G", x.quadratic(g).quadratic(f))


def _tower() -> tuple[np.ndarray, int]:
    """Return the byte for each pair of nibbles (high, low), and g^2 + g as a nibble."""
    x = BYTES.elements
    root = np.flatnonzero(BYTES.power(x, 4) ^ x == 1)[0]  # Of the nibbles' modulus.
    subfield = np.zeros(1, int)
    for bit in range(NIBBLES.bits):
        subfield = np.concatenate([subfield, subfield ^ BYTES.power(root, bit)])
    scales = BYTES.power(x, 2) ^ x
    g = np.flatnonzero(np.isin(scales, subfield) & ~np.isin(x, subfield))[0]
    pairs = BYTES.multiply(subfield, g)[:, np.newaxis] ^ subfield
    return pairs.ravel(), subfield.tolist().index(scales[g])


def _on_both(table: np.ndarray, low: SharedElement, high: SharedElement) -> list[SharedElement]:
    """Apply an affine map of bytes to a byte that is given, and returned, as two nibbles."""
    of_low, of_high = table[:16], table[::16] ^ table[0]
    return [low.affine(of_low >> at & 15) ^ high.affine(of_high >> at & 15) for at in (0, 4)]
