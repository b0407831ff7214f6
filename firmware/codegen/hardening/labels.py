"""Labels each value with the shares and the random words that it depends on.

Where a word holds all shares, a label describes its lane 0. The other lanes are the same, with
every index moved on.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from operator import or_
from typing import Literal, NamedTuple

from .bits import BitAlgebra, SumOfAtoms


class GadgetTerm(NamedTuple):
    """A `lane`, or share, of a gadget's input or of a random word, or a function of some `parts`.

    Each part is a sum that has no function in it.
    """

    kind: Literal["share", "random", "function"]
    name: int
    lane: int = 0
    parts: frozenset["Sum"] = frozenset()


Sum = frozenset[GadgetTerm]  # The XOR of its terms.


@dataclass(eq=False)
class GadgetRun:
    """One run of a gadget. Its output is a new source, which has the bit `own`.

    `sources` has that and those of the inputs, and `inputs` the shares read of each, by its shape.
    `computed` has every sum that the run forms, and `edges` the shares that each random word masks.
    """

    own: int
    sources: int
    inputs: dict[int, set[int]] = field(default_factory=dict)
    outputs: list["ShareLabel"] = field(default_factory=list)
    computed: set[Sum] = field(default_factory=set)
    edges: dict[int, frozenset[int]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class ShareLabel:
    """A value that depends on shares or on randomness.

    It is made from the shares `indices` of its `sources`, which has a bit for each independent
    sharing. The shares of one sharing have the same `shape`. A value of a `gadget` is also known as
    a `sum` there, and is an output if anything else computes with it. Two shares in separate words
    have their `bits` too.
    """

    indices: frozenset[int]
    sources: int
    shape: int
    bits: SumOfAtoms | None = None
    gadget: GadgetRun | None = None
    sum: Sum = frozenset()
    is_output: bool = False

    @property
    def is_inner(self) -> bool:
        return bool(self.gadget) and not self.is_output

    @property
    def depends_on(self) -> int:
        """Its sources. Inside a gadget, those of the inputs count too."""
        return self.gadget.sources if self.gadget and self.is_inner else self.sources


class Labeller:
    """Makes the labels of one run of a listing. `gadget` is the one that is running, if any."""

    def __init__(self, shares: int, *, packed: bool) -> None:
        self.shares, self.packed = shares, packed
        self.gadget: GadgetRun | None = None
        self.algebra = BitAlgebra() if shares == 2 and not packed else None
        self._sources, self._names = count(), count()
        self._is_aside = False

    def sharing(self, width: int) -> list[ShareLabel]:
        """Return the words of a fresh sharing."""
        source, shape, bits = 1 << next(self._sources), self._new_shape(), [None] * self.shares
        if self.algebra:
            mask = self.algebra.mask(width)
            bits = [mask, mask ^ self.algebra.secret(width)]
        indices = range(1 if self.packed else self.shares)
        return [ShareLabel(frozenset([index]), source, shape, bits[index]) for index in indices]

    def random(self, width: int) -> ShareLabel:
        bits, indices = self.algebra and self.algebra.mask(width), frozenset([0] * self.packed)
        if not self.gadget:
            return ShareLabel(indices, 1 << next(self._sources), self._new_shape(), bits)
        return self._inner(indices, frozenset([GadgetTerm("random", next(self._names))]), bits)

    def begin_gadget(self) -> None:
        own = 1 << next(self._sources)
        self.gadget = GadgetRun(own, own)

    def end_gadget(self) -> None:
        # Were two shares of an input taken for those of two inputs, they would be let meet.
        if self.gadget and not self.packed:
            assert all(len(each) == self.shares for each in self.gadget.inputs.values())
        self.gadget = None

    @contextmanager
    def outside(self, *, aside: bool) -> Iterator[None]:
        """Label values that no gadget makes. Those that are `aside` the code never computes."""
        gadget, self.gadget, self._is_aside = self.gadget, None, aside
        yield
        self.gadget, self._is_aside = gadget, False

    def xor(self, a: ShareLabel, b: ShareLabel) -> ShareLabel:
        bits, indices = a.bits and b.bits and a.bits ^ b.bits, a.indices | b.indices
        if not self.gadget:
            return self._outer((a, b), a.shape ^ b.shape, bits)
        total = self._operand(a) ^ self._operand(b)
        # Once it is masked, a product of two shares joins the one share that it is added to.
        if self.packed and masks_in(total):
            indices = frozenset([0])
        for share, added in ((a, b), (b, a)):
            is_masked = added.gadget is self.gadget and masks_in(added.sum - share.sum)
            if is_masked and len(share.indices) == 1 and share.indices < added.indices:
                indices = share.indices
        for mask in masks_in(total):
            self.gadget.edges[mask.name] = self.gadget.edges.get(mask.name, indices) | indices
        return self._inner(indices, total, bits)

    def function(
        self, how: Hashable, operands: Sequence[ShareLabel], bits: SumOfAtoms | None
    ) -> ShareLabel:
        """Return any other result. `how` tells the operation and its constants from others."""
        if not self.gadget:
            return self._outer(operands, hash((how, *(each.shape for each in operands))), bits)
        sums = [self._operand(each) for each in operands]
        if self.packed and all(term.kind == "random" for each in sums for term in each):
            return operands[0]  # A reduced version cuts its random words to size.
        term = GadgetTerm("function", next(self._names), parts=parts_of(sums))
        return self._inner(
            reduce(or_, (each.indices for each in operands)), frozenset([term]), bits
        )

    def fixed_mask(self, address: ShareLabel) -> ShareLabel:
        """Return a byte from a table of masks."""
        assert self.algebra
        return self._outer([address], self._new_shape(), self.algebra.mask(8, address.bits))

    def masked_entry(self, address: ShareLabel, mask: ShareLabel) -> ShareLabel:
        """Return a byte from a masked table: some function of the secrets, plus that mask."""
        assert self.algebra and mask.bits
        return self._outer([address, mask], self._new_shape(), self.algebra.secret(8) ^ mask.bits)

    def rotated(self, word: ShareLabel, amount: int) -> ShareLabel:
        """Return a packed word with share `amount` in lane 0."""
        indices = frozenset((index + amount) % self.shares for index in word.indices)
        if not self.gadget:
            return ShareLabel(indices, word.depends_on, word.shape)
        return self._inner(indices, self._turned(self._operand(word), amount), None)

    def _turned(self, total: Sum, amount: int) -> Sum:
        return frozenset(
            term._replace(
                lane=(term.lane + amount) % self.shares,
                parts=frozenset(self._turned(part, amount) for part in term.parts),
            )
            for term in total
        )

    def _new_shape(self) -> int:
        return hash((next(self._names),))

    def _outer(
        self, operands: Sequence[ShareLabel], shape: int, bits: SumOfAtoms | None
    ) -> ShareLabel:
        for each in () if self._is_aside else operands:
            _hand_on(each)
        indices = reduce(or_, (each.indices for each in operands))
        return ShareLabel(indices, reduce(or_, (each.depends_on for each in operands)), shape, bits)

    def _inner(self, indices: frozenset[int], total: Sum, bits: SumOfAtoms | None) -> ShareLabel:
        assert self.gadget
        self.gadget.computed.add(total)
        shape = hash((self.gadget.own.bit_length(), 0))
        return ShareLabel(indices, self.gadget.own, shape, bits, self.gadget, total)

    def _operand(self, word: ShareLabel) -> Sum:
        """Return a word as the running gadget sees it."""
        assert self.gadget
        if word.gadget is not self.gadget:
            _hand_on(word)
            self.gadget.sources |= word.sources
            self.gadget.inputs.setdefault(word.shape, set()).update(word.indices)
        return seen_by(self.gadget, word)


def _hand_on(word: ShareLabel) -> None:
    if word.gadget and not word.is_output:
        word.is_output = True
        word.gadget.outputs.append(word)


def seen_by(gadget: GadgetRun, word: ShareLabel) -> Sum:
    if word.gadget is gadget:
        return word.sum
    [index] = word.indices
    return frozenset([GadgetTerm("share", word.shape, index)])


def masks_in(total: Sum) -> list[GadgetTerm]:
    return [term for term in total if term.kind == "random"]


def parts_of(sums: Iterable[Sum]) -> frozenset[Sum]:
    """Return the sums without functions from which all of these follow."""
    parts: set[Sum] = set()
    for total in sums:
        parts.update(part for term in total if term.parts for part in term.parts)
        parts.add(frozenset(term for term in total if not term.parts))
    return frozenset(parts - {frozenset()})
