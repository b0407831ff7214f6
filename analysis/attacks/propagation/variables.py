"""Unknown values, whose operators record a factor graph while a cipher's Python runs on them."""

import operator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ....errors import InputError
from .factors import AndFactor, Arithmetic, Factor, PairTableFactor, SumFactor, UnaryFactor

MAX_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Relation:
    """A factor with its variables: the operands, and then the result."""

    factor: Factor
    variables: tuple["GraphVariable", ...]

    @property
    def per_trace(self) -> bool:
        return any(variable.per_trace for variable in self.variables)


@dataclass(frozen=True, eq=False)
class GraphStructure:
    """The variables and the relations of a graph, in the order in which they were traced."""

    n_traces: int
    variables: list["GraphVariable"] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)

    def rows(self, part: "GraphVariable | Relation") -> int:
        return self.n_traces if part.per_trace else 1

    def own(self, variable: object) -> "GraphVariable":
        if not isinstance(variable, GraphVariable) or variable.structure is not self:
            raise InputError(
                f"{variable!r:.60} is no variable of this graph. Give what its `key` or `variable` "
                "returned, or a result of operators on those."
            )
        return variable

    def known(self, values: object, size: int | None = None) -> np.ndarray:
        """Return a copy of one whole number, or of one for each trace, which lie under `size`."""
        known = whole_numbers(values, size, "A known value")
        if known.shape not in ((), (self.n_traces,)):
            raise InputError(
                f"Known values of shape {known.shape} do not suit a graph of {self.n_traces:,} "
                "traces. Give one number, or one for each trace."
            )
        return known


def whole_numbers(values: object, size: int | None, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biu" or not np.array_equal(array, array.astype(np.int64)):
        raise InputError(f"{what} must be a whole number of up to 63 bits, not {values!r:.60}.")
    if size is not None and (outside := array[(array < 0) | (array > size - 1)]).size:
        raise InputError(f"{what} is {outside[0]}, but must lie from 0 to {size - 1}.")
    return array.astype(np.int64)


def checked_size(size: object) -> int:
    if not isinstance(size, int | np.integer) or not 2 <= size <= MAX_VALUES:
        raise InputError(f"A variable cannot have {size!r} values. Give 2 to {MAX_VALUES:,}.")
    return int(size)


class GraphVariable:
    """An unknown from 0 to `size` - 1: one for each trace if `per_trace`, or else one for all.

    `^`, `&`, `|` and `~` work on its bits, and `+` and `-` modulo `size`. The other operand is a
    variable or a known value: a number, or an array of one for each trace. `*`, `<<` and `>>` take
    a known value, and their results too are modulo `size`. For any other function, use a
    `LookupTable`.
    """

    __array_ufunc__ = None  # So that NumPy leaves `array ^ variable` to this class.

    def __init__(
        self, structure: GraphStructure, size: int, *, per_trace: bool, name: str | None = None
    ) -> None:
        self.structure, self.size, self.per_trace = structure, checked_size(size), per_trace
        self.name = name or f"#{len(structure.variables)}"
        self.origin: Relation | None = None
        structure.variables.append(self)

    def __repr__(self) -> str:
        return f"<variable {self.name} of {self.size} values>"

    def __xor__(self, other: "Operand") -> "GraphVariable":
        return self._bitwise(other, operator.xor, SumFactor(None))

    def __and__(self, other: "Operand") -> "GraphVariable":
        return self._bitwise(other, operator.and_, AndFactor())

    def __or__(self, other: "Operand") -> "GraphVariable":
        if isinstance(other, GraphVariable):
            return ~(~self & ~other)
        return self._bitwise(other, operator.or_, None)

    def __invert__(self) -> "GraphVariable":
        return self ^ (self.size - 1)

    def __add__(self, other: "Operand") -> "GraphVariable":
        if isinstance(other, GraphVariable):
            return _paired(SumFactor(self.size), self, self.alike(other), self.size)
        return self._modular(operator.add, self.structure.known(other) % self.size)

    def __neg__(self) -> "GraphVariable":
        return self * -1

    def __sub__(self, other: "Operand") -> "GraphVariable":
        return self + -(other if isinstance(other, GraphVariable) else self.structure.known(other))

    def __rsub__(self, other: ArrayLike) -> "GraphVariable":
        return -self + other

    def __mul__(self, other: ArrayLike) -> "GraphVariable":
        return self._modular(operator.mul, self.structure.known(other) % self.size)

    def __lshift__(self, places: ArrayLike) -> "GraphVariable":
        return self * (1 << self.structure.known(places, 32))

    def __rshift__(self, places: ArrayLike) -> "GraphVariable":
        return self._modular(operator.rshift, self.structure.known(places, 32))

    __rxor__, __rand__, __ror__, __radd__, __rmul__ = __xor__, __and__, __or__, __add__, __mul__

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            f"{self!r} is unknown, so it cannot be an index, a condition, an array or a factor of "
            "another variable. Write `LookupTable(table)[x]`, or `LookupTable(table)[x, y]`."
        )

    __array__ = __bool__ = __index__ = _refuse

    def alike(self, other: object) -> "GraphVariable":
        other = self.structure.own(other)
        if other.size != self.size:
            raise InputError(
                f"{self!r} and {other!r} differ in size. Bring one to the other's size with a "
                "LookupTable."
            )
        return other

    def _bitwise(
        self, other: "Operand", function: Arithmetic, factor: Factor | None
    ) -> "GraphVariable":
        if self.size.bit_count() != 1:
            raise InputError(f"An operation on bits needs a power of two of values, not {self!r}.")
        if factor and isinstance(other, GraphVariable):
            return _paired(factor, self, self.alike(other), self.size)
        return _mapped(function, self, self.structure.known(other, self.size), self.size)

    def _modular(self, function: Arithmetic, known: np.ndarray) -> "GraphVariable":
        return _mapped(lambda x, y: function(x, y) % self.size, self, known, self.size)


Operand = GraphVariable | ArrayLike


class LookupTable:
    """A table of one or two axes, whose indices may be variables, numbers or arrays.

    Its entries lie under `size`, which is the length of its last axis unless given. It need not be
    a bijection. With two variables as indices, a message takes work for every pair of values.

    >>> LookupTable([0, 1, 1, 2], size=3)[np.array([3, 1])].tolist()
    [2, 1]
    """

    def __init__(self, entries: ArrayLike, size: int | None = None) -> None:
        shape = np.shape(entries)
        if len(shape) not in (1, 2):
            raise InputError(f"A table has one axis or two, but this has the shape {shape}.")
        self.size = checked_size(shape[-1] if size is None else size)
        what = f"An entry of a table of size={self.size}"
        self.entries = whole_numbers(entries, self.size, what).astype(np.uint16)

    def __getitem__(self, index: Any) -> Any:
        indices, table = index if isinstance(index, tuple) else (index,), self.entries
        unknown = [each for each in indices if isinstance(each, GraphVariable)]
        if not unknown:
            return table[index].astype(np.int64)
        sizes = zip(indices, table.shape, strict=False)
        if len(indices) != table.ndim or any(
            isinstance(each, GraphVariable) and each.size != size for each, size in sizes
        ):
            raise InputError(
                f"A table of shape {table.shape} has no entry for each value of {index!r:.100}."
            )
        variable = unknown[0]
        if len(unknown) == 2:
            other = variable.structure.own(unknown[1])
            return _paired(PairTableFactor(table), variable, other, self.size)
        if table.ndim == 1:
            return _looked_up(table, variable, self.size)
        rows, known = (table, indices[0]) if indices[-1] is variable else (table.T, indices[-1])
        known = variable.structure.known(known, len(rows))
        return _mapped(lambda x, y: rows[y, x].astype(np.int64), variable, known, self.size)


def _result(
    factor: Factor, operands: tuple[GraphVariable, ...], size: int, *, per_trace: bool = False
) -> GraphVariable:
    structure = operands[0].structure
    per_trace = per_trace or any(operand.per_trace for operand in operands)
    result = GraphVariable(structure, size, per_trace=per_trace)
    result.origin = Relation(factor, (*operands, result))
    structure.relations.append(result.origin)
    return result


def _mapped(
    function: Arithmetic, operand: GraphVariable, known: np.ndarray, size: int
) -> GraphVariable:
    return _result(UnaryFactor(function, known), (operand,), size, per_trace=known.ndim > 0)


def _looked_up(table: np.ndarray, operand: GraphVariable, size: int) -> GraphVariable:
    return _mapped(lambda x, _: table[x].astype(np.int64), operand, np.array(0), size)


def _paired(factor: Factor, left: GraphVariable, right: GraphVariable, size: int) -> GraphVariable:
    """Two fixed functions of one variable make one table, where a factor would close a loop."""
    (root, first), (other_root, second) = _fixed_steps(left), _fixed_steps(right)
    if root is not other_root:
        return _result(factor, (left, right), size)
    tables = [np.arange(root.size)] * 2
    for side, steps in enumerate((first, second)):
        for step in reversed(steps):
            tables[side] = step.compute(tables[side])
    return _looked_up(factor.compute(*tables), root, size)


def _fixed_steps(variable: GraphVariable) -> tuple[GraphVariable, list[Factor]]:
    """Go back through the tables that are the same in every trace."""
    steps = []
    while (origin := variable.origin) and isinstance(origin.factor, UnaryFactor):
        if origin.factor.known.ndim:
            break
        steps.append(origin.factor)
        variable = origin.variables[0]
    return variable, steps
