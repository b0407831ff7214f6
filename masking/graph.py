"""A gadget as an ordered graph of operations on words: the one form that every tool reads.

The order is part of the gadget. Its verdict holds for exactly these intermediate values, so an
emitter may move an operation, but may never regroup a sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import count

import numpy as np

from ..errors import InputError
from ..runtime import limits
from .fields import Field


class OperationKind(Enum):
    INPUT = "input"
    RANDOM = "random"  # A fresh word: one independent value in each lane.
    BROADCAST = "broadcast"  # One fresh value, repeated in every lane.
    XOR = "xor"
    AND = "and"
    ROTATE = "rotate"  # Lane i of the result is lane (i + amount) mod lanes of the operand.
    MULTIPLY = "multiply"  # The product in the gadget's field.
    LOOK_UP = "look-up"  # The entry of `table` that the operand names.
    NOT = "not"
    REGISTER = "register"  # The same value, which a glitch does not pass.


@dataclass(frozen=True)
class Operation:
    """One word. `operands` are the positions of earlier operations in the same gadget."""

    kind: OperationKind
    name: str
    operands: tuple[int, ...] = ()
    amount: int = 0
    table: tuple[int, ...] = ()


@dataclass(frozen=True)
class Gadget:
    """`operations` in the order of execution, and the positions of the inputs and outputs.

    A word has `lanes` lanes, each of which holds one share. A sharing is thus one word when the
    shares are packed, and `shares` words when they lie one to a word. With a `field`, a share is
    one of its elements. Each pair in `overwrites` is a word, and the word that takes its place.
    """

    name: str
    shares: int
    lanes: int
    operations: tuple[Operation, ...]
    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    field: Field | None = None
    overwrites: tuple[tuple[int, int], ...] = ()

    @property
    def random_values(self) -> int:
        """How many share-sized random values one run consumes."""
        sizes = {OperationKind.RANDOM: self.lanes, OperationKind.BROADCAST: 1}
        return sum(sizes.get(operation.kind, 0) for operation in self.operations)

    def formula(self, position: int) -> str:
        """Return a word's name, with its terms if it is a sum. Other names are formulas already."""
        operation = self.operations[position]
        terms = " + ".join(self.operations[operand].name for operand in operation.operands)
        return (
            f"{operation.name} = {terms}" if operation.kind is OperationKind.XOR else operation.name
        )

    def evaluate(self, *inputs: np.ndarray, randoms: np.ndarray) -> list[np.ndarray]:
        """Return the output sharings. Arrays hold integers: field elements, or rows of bits.

        Inputs and outputs have shape (shares, ...). `randoms` has shape (random_values, ...), and
        is consumed in the order of the operations.
        """
        if len(randoms) != self.random_values:
            raise ValueError(f"{self.name} takes {self.random_values} random values")
        words: dict[int, np.ndarray] = {}
        for positions, sharing in zip(self.inputs.values(), inputs, strict=True):
            words.update(zip(positions, np.split(sharing, len(positions)), strict=True))
        for position, operation in enumerate(self.operations):
            operands = [words[operand] for operand in operation.operands]
            match operation.kind:
                case OperationKind.RANDOM:
                    words[position], randoms = np.split(randoms, [self.lanes])
                case OperationKind.BROADCAST:
                    words[position], randoms = randoms[:1].repeat(self.lanes, axis=0), randoms[1:]
                case OperationKind.XOR:
                    words[position] = operands[0] ^ operands[1]
                case OperationKind.AND:
                    words[position] = operands[0] & operands[1]
                case OperationKind.ROTATE:
                    words[position] = np.roll(operands[0], -operation.amount, axis=0)
                case OperationKind.MULTIPLY:
                    assert self.field
                    words[position] = self.field.multiply(*operands)
                case OperationKind.LOOK_UP:
                    words[position] = np.array(operation.table)[operands[0]]
                case OperationKind.NOT:
                    words[position] = ~operands[0]
                case OperationKind.REGISTER:
                    words[position] = operands[0]
        return [np.concatenate([words[p] for p in sharing]) for sharing in self.outputs.values()]


@dataclass(frozen=True)
class Word:
    """A value while its gadget is traced: each operator and method records an operation."""

    tracer: "Tracer"
    position: int

    @property
    def name(self) -> str:
        return self.tracer.operations[self.position].name

    def __xor__(self, other: "Word") -> "Word":
        return self.tracer.record(OperationKind.XOR, f"sum{next(self.tracer.sums)}", self, other)

    def __and__(self, other: "Word") -> "Word":
        return self.tracer.record(OperationKind.AND, f"{self.name}*{other.name}", self, other)

    def __mul__(self, other: "Word") -> "Word":
        return self.tracer.record(OperationKind.MULTIPLY, f"{self.name}*{other.name}", self, other)

    def __invert__(self) -> "Word":
        if self.tracer.field:
            raise InputError(f"~{self.name} has no meaning in a field. Use a look-up.")
        return self.tracer.record(OperationKind.NOT, f"~{self.name}", self)

    def registered(self) -> "Word":
        return self.tracer.record(OperationKind.REGISTER, f"![{self.name}]", self)

    def over(self, old: "Word") -> "Word":
        """Return this word, and note that it is written where `old` was."""
        self.tracer.overwrites.append((old.position, self.position))
        return self

    def looked_up(self, table: Sequence[int]) -> "Word":
        return self.tracer.record(
            OperationKind.LOOK_UP, f"f({self.name})", self, table=tuple(table)
        )

    def rotated(self, amount: int) -> "Word":
        amount %= self.tracer.lanes
        if amount == 0:
            return self
        return self.tracer.record(
            OperationKind.ROTATE, f"{self.name}<{amount}>", self, amount=amount
        )


class Tracer:
    """Records a gadget while the Python that describes it runs.

    If it is `packed`, one word holds all shares. `input` and `random` give words, which take `^`,
    `&`, `~` and `word.rotated(k)`. `word.registered()` is a register, and `new.over(old)` marks an
    overwrite. `finish` takes the outputs, and returns the gadget.

    >>> tracer = Tracer(4, packed=True)
    >>> [x], r = tracer.input("x"), tracer.random("r")
    >>> gadget = tracer.finish("refresh", y=[x ^ r ^ r.rotated(1)])
    >>> [operation.name for operation in gadget.operations]
    ['x', 'r', 'sum1', 'r<1>', 'sum2']
    """

    def __init__(self, shares: int, *, packed: bool, field: Field | None = None) -> None:
        if not 2 <= shares <= limits.SHARES:
            raise InputError(f"A gadget cannot have {shares} shares. Give 2 to {limits.SHARES}.")
        self.shares, self.field = shares, field
        self.lanes = shares if packed else 1
        self.sums = count(1)
        self.operations: list[Operation] = []
        self.inputs: dict[str, tuple[int, ...]] = {}
        self.overwrites: list[tuple[int, int]] = []

    def record(
        self,
        kind: OperationKind,
        name: str,
        *operands: Word,
        amount: int = 0,
        table: tuple[int, ...] = (),
    ) -> Word:
        positions = tuple(operand.position for operand in operands)
        self.operations.append(Operation(kind, name, positions, amount, table))
        return Word(self, len(self.operations) - 1)

    def input(self, name: str) -> list[Word]:
        """Return a sharing: one word if the shares are packed, else a word for each share."""
        names = [name] if self.lanes > 1 else [f"{name}{i}" for i in range(self.shares)]
        words = [self.record(OperationKind.INPUT, word_name) for word_name in names]
        self.inputs[name] = tuple(word.position for word in words)
        return words

    def random(self, name: str) -> Word:
        return self.record(OperationKind.RANDOM, name)

    def broadcast(self, name: str) -> Word:
        return self.record(OperationKind.BROADCAST, name)

    def finish(self, name: str, /, **outputs: Sequence[Word]) -> Gadget:
        positions = {key: tuple(word.position for word in words) for key, words in outputs.items()}
        graph = tuple(self.operations), self.inputs, positions
        return Gadget(name, self.shares, self.lanes, *graph, self.field, tuple(self.overwrites))
