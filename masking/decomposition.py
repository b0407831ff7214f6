"""Any S-box as a field circuit, by the generic methods of Goudarzi and Rivain."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations_with_replacement
from operator import xor
from random import Random
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..errors.wording import counted
from .fields import (
    Field,
    FieldCircuit,
    SharedElement,
    algebraic_degree,
    field_inputs,
    with_needed_refreshes,
)

SIZES = (16, 32, 64, 128, 256)
MOST_DRAWS = 1_000


@dataclass(frozen=True)
class SBox:
    """The outputs for the inputs 0, 1, 2 and so on. None is wider than an input.

    >>> box = SBox.of([x * x % 7 for x in range(64)])
    >>> box.input_bits, box.output_bits
    (6, 3)
    """

    table: tuple[int, ...]

    @classmethod
    def of(cls, table: ArrayLike, name: str = "the table") -> Self:
        """Return the S-box, or raise InputError with the reason why `name` is none."""
        values = np.array(list(table) if isinstance(table, bytes | bytearray) else table, object)
        if values.ndim != 1:
            raise InputError(
                f"{name} is not a flat list. Give the outputs for the inputs 0, 1, 2 and so on."
            )
        size = len(values)
        if size not in SIZES:
            raise InputError(
                f"{name} has {counted(size, 'value')}, but an S-box of 4 to 8 bits has "
                "16, 32, 64, 128 or 256. Give one output for each input."
            )
        for x, value in enumerate(values):
            if not isinstance(value, int | np.integer):
                raise InputError(f"{name} maps {x} to {value!r}. Give integers.")
            if not 0 <= value < size:
                raise InputError(
                    f"{name} maps {x} to {value}, but an S-box with {size} inputs has outputs from "
                    f"0 to {size - 1}. Check that value, and that the table is complete."
                )
        return cls(tuple(map(int, values)))

    @property
    def input_bits(self) -> int:
        return len(self.table).bit_length() - 1

    @property
    def output_bits(self) -> int:
        return max(self.table).bit_length() or 1


# Linear algebra over GF(2), on functions of an S-box's input.


class TabulatedElement(NamedTuple):
    """A shared element of a circuit, with its unmasked value for each input."""

    element: SharedElement
    values: np.ndarray


def solve(columns: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Return which columns XOR to each target, as targets x columns, or None if one has no sum.

    Both hold a vector of bytes in each row. A solution uses no later column than it must.

    >>> solve(np.array([[1, 0], [3, 4], [2, 4]]), np.array([[2, 4]])).tolist()
    [[1, 1, 0]]
    """
    count, pivots = len(columns), {}

    # One integer holds a whole vector, and in its low bits the columns that it is the sum of.
    def reduced(vector: np.ndarray, origin: int) -> int:
        packed = int.from_bytes(vector.astype(np.uint8).tobytes()) << count | origin
        while pivot := pivots.get(packed.bit_length()):
            packed ^= pivot
        return packed

    for number, column in enumerate(columns):
        if (packed := reduced(column, 1 << number)) >> count:
            pivots[packed.bit_length()] = packed
    sums = [reduced(target, 0) for target in targets]
    if any(packed >> count for packed in sums):
        return None
    return np.array([[packed >> number & 1 for number in range(count)] for packed in sums])


def bit_rows(values: np.ndarray, bits: int) -> np.ndarray:
    """Return bit i of each value in row i."""
    return values >> np.arange(bits)[:, None] & 1


def from_bit_rows(rows: np.ndarray) -> np.ndarray:
    return (1 << np.arange(len(rows))) @ rows


def affine_basis(wires: Sequence[TabulatedElement]) -> np.ndarray:
    """Return the constant 1, then each bit of each wire: what `affine_sum` combines."""
    bits = wires[0].element.field.bits
    ones = np.ones_like(wires[0].values)
    return np.vstack([ones, *(bit_rows(wire.values, bits) for wire in wires)])


def affine_sum(wires: Sequence[TabulatedElement], coefficients: np.ndarray) -> TabulatedElement:
    """Return the sum of each row of `affine_basis` times its coefficient, a field element."""
    field = wires[0].element.field
    basis = bit_rows(field.elements, field.bits)
    tables = [combine(basis, images) for images in coefficients[1:].reshape(len(wires), -1)]
    # A map that is zero costs nothing, and its wire may then need no gadget.
    used = [number for number, table in enumerate(tables) if table.any()] or [0]
    tables[used[0]] ^= coefficients[0]
    return TabulatedElement(
        total(mapped(wires[number].element, tables[number]) for number in used),
        combine(affine_basis(wires), coefficients),
    )


def random_sum(wires: Sequence[TabulatedElement], random: Random) -> TabulatedElement:
    """Return the last wire plus a random linear map of each other one."""
    field = wires[0].element.field
    drawn = random_elements(field.bits, field.bits * (len(wires) - 1), random)
    return affine_sum(wires, np.array([0, *drawn, *(1 << bit for bit in range(field.bits))]))


def random_elements(bits: int, count: int, random: Random) -> np.ndarray:
    # Of all its methods, Python promises the same sequence in later versions for this one alone.
    return np.array([int(random.random() * (1 << bits)) for _ in range(count)], int)


def combine(basis: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the table of a sum of Boolean functions, each times an element."""
    return np.bitwise_xor.reduce(basis * coefficients[:, None])


def mapped(element: SharedElement, table: np.ndarray) -> SharedElement:
    return element if np.array_equal(table, element.field.elements) else element.affine(table)


def total(elements: Iterable[SharedElement]) -> SharedElement:
    return reduce(xor, elements)


# Coron, Roy and Vivek's method: S(x) = p_1(x) q_1(x) + ... + p_(t-1)(x) q_(t-1)(x) + p_t(x).
#
# Each p and q is a sum of linear maps of a few powers of x. The q are drawn, which leaves a linear
# system for the p. This is section 5.1 of Goudarzi and Rivain.

# The cyclotomic classes of the paper's Table 8, by input bits. Beginning with x, each pair (j, w)
# gives a new power: power number j, raised to 2^w + 1. The paper's l also counts 1 and x.
CHAINS = {
    4: ((0, 1),),
    5: ((0, 1), (1, 2)),
    6: ((0, 2), (1, 2), (2, 2)),
    7: ((0, 2), (1, 2), (2, 2), (3, 2)),
    8: ((0, 2), (1, 2), (2, 2), (3, 2), (0, 1)),
}
TERMS = {4: 2, 5: 3, 6: 3, 7: 4, 8: 6}
# As CPRR is cheaper than ISW, the paper's variant for 8 bits has a class more and a product less.
CPRR_CHAINS = CHAINS | {8: (*CHAINS[8], (5, 1))}
CPRR_TERMS = TERMS | {8: 5}


def crv(x: TabulatedElement, box: SBox, random: Random, *, cprr: bool) -> SharedElement | None:
    """Return the S-box of `x`, or None if the draw was unlucky. `cprr` says how powers are made."""
    field, powers = x.element.field, [x]
    for source, w in (CPRR_CHAINS if cprr else CHAINS)[field.bits]:
        base, table = powers[source], field.power_table(2**w + 1)
        if cprr:
            power = base.element.quadratic(table)
        else:
            power = base.element * base.element.affine(field.power_table(2**w))
        powers.append(TabulatedElement(power, table[base.values]))

    t = (CPRR_TERMS if cprr else TERMS)[field.bits]
    # Each q takes one power as it is, which saves a look-up. Were it always the same power, some
    # monomials would be out of reach.
    factors = [random_sum([*powers[i:], *powers[:i]], random) for i in range(t - 1)]
    return _solved(powers, factors, box)


def _solved(
    powers: Sequence[TabulatedElement], factors: Sequence[TabulatedElement], box: SBox
) -> SharedElement | None:
    field, basis = powers[0].element.field, affine_basis(powers)
    # The bits above a narrow output are left free, and cleared at the end.
    kept = (1 << box.output_bits) - 1
    # p_t comes first, so that a table which needs fewer products gets fewer.
    multipliers = np.array([np.ones(field.size, int), *(factor.values for factor in factors)])
    units = 1 << np.arange(field.bits)
    products = field.multiply(multipliers[:, None], units[:, None]) & kept
    columns = products[:, None].astype(np.uint8) * basis[:, None].astype(np.uint8)
    solution = solve(columns.reshape(-1, field.size), np.array([box.table]))
    if solution is None:
        return None
    last, *others = (from_bit_rows(p.T) for p in solution.reshape(columns.shape[:3]))
    terms = [
        affine_sum(powers, p).element * q.element
        for p, q in zip(others, factors, strict=True)
        if p.any()
    ]
    if terms:
        terms = [mapped(total(terms), field.elements & kept)]
    return total([*terms, affine_sum(powers, last).element] if last.any() else terms)


# Carlet, Prouff, Rivain and Roche's method: S(x) = p_1(q_1(x)) + ... + p_t(q_t(x)) + l(x).
#
# Each q, and l, is a sum of linear maps of x, f_1(x), f_2(f_1(x)) and so on, up to f_r. The f and
# the p are quadratic. The f and the q are drawn, which leaves a linear system for each output bit
# of the p. This is section 5.2 of Goudarzi and Rivain.

# The paper's Table 10: (r, t) by input bits.
PARAMETERS = {4: (1, 2), 5: (2, 2), 6: (2, 3), 7: (2, 6), 8: (2, 9)}


def algebraic(x: TabulatedElement, box: SBox, random: Random) -> SharedElement | None:
    """Return the S-box of `x`, or None if the draw was unlucky."""
    field, chain = x.element.field, [x]
    r, t = PARAMETERS[field.bits]
    bits = bit_rows(field.elements, field.bits)
    products = (a & b for a, b in combinations_with_replacement(bits, 2))
    monomials = np.array([np.ones(field.size, int), *products])
    for _ in range(r):
        f = combine(monomials, random_elements(field.bits, len(monomials), random))
        chain.append(TabulatedElement(chain[-1].element.quadratic(f), f[chain[-1].values]))

    inner = [random_sum(chain, random) for _ in range(t)]
    linear = affine_basis(chain)
    # l comes last, so that it is zero where the p can do without it.
    columns = np.vstack([*(monomials[:, q.values] for q in inner), linear])
    solution = solve(columns, bit_rows(np.array(box.table), box.output_bits))
    if solution is None:
        return None
    outer, affine = np.split(from_bit_rows(solution), [-len(linear)])
    terms = [
        q.element.quadratic(combine(monomials, p))
        for q, p in zip(inner, outer.reshape(t, -1), strict=True)
        if p.any()
    ]
    return total([*terms, affine_sum(chain, affine).element] if affine.any() else terms)


_SEARCHES: dict[str, Callable[[TabulatedElement, SBox, Random], SharedElement | None]] = {
    "crv": partial(crv, cprr=False),
    "crv-cprr": partial(crv, cprr=True),
    "algebraic": algebraic,
}
METHODS = tuple(_SEARCHES)


def decompose(box: SBox, method: str, *, seed: int = 0, name: str = "sbox") -> FieldCircuit:
    """Return a circuit for `box`, with the refreshes that it needs. A seed always gives the same.

    >>> present = SBox.of([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])
    >>> decompose(present, "crv").count("multiply")
    2
    """
    if method not in METHODS:
        raise InputError(f"there is no method '{method}'. Choose from {', '.join(METHODS)}.")
    circuit = with_needed_refreshes(FieldCircuit.of(name, _search(box, method, Random(seed))))
    if not np.array_equal(circuit.table(), box.table):
        raise RuntimeError(f"the {method} decomposition with seed {seed} differs from its table")
    return circuit


def _search(box: SBox, method: str, random: Random) -> SharedElement:
    field, degree = Field(box.input_bits), algebraic_degree(box.table)
    for _ in range(MOST_DRAWS):
        [x] = field_inputs(field)
        if degree < 2:
            return x.affine(box.table)
        if degree == 2 and method != "crv":
            return x.quadratic(box.table)
        if output := _SEARCHES[method](TabulatedElement(x, field.elements), box, random):
            return output
    raise RuntimeError(f"{MOST_DRAWS:,} draws gave no {method} decomposition with this seed")
