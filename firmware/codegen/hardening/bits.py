"""Each bit of a word as a sum of secrets, masks and products, for code in two shares.

That is exact enough to tell one byte of a word from the next, and one XOR of wires from another.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Literal

WORD_BITS = 32
ALL = (1 << WORD_BITS) - 1
# What is not shown to be safe after opening so many layers of products is taken to leak.
LAYERS = 6


@dataclass(eq=False)
class Atom:
    """A word that is no sum of others. A `function` is any of its `inputs`.

    `inside` has a bit for each mask that it depends on, by that mask's `number`. If it is
    `bitwise`, each bit depends only on the same bit of the inputs. A `mask` with something inside
    comes from a small table, and hides nothing beside another word that has the same inside.
    """

    kind: Literal["secret", "mask", "function"]
    number: int
    inputs: tuple["SumOfAtoms", ...] = ()
    inside: int = 0
    bitwise: bool = False
    variables: dict[int, int] = field(default_factory=dict)  # For each bit, its column in a row.
    columns: int = 0


@dataclass(frozen=True, eq=False)
class SumOfAtoms:
    """The sum of its `terms`. Each is an atom, shifted left, and the positions that are kept."""

    terms: dict[tuple[Atom, int], int]

    def __xor__(self, other: "SumOfAtoms") -> "SumOfAtoms":
        fewer, more = sorted((self.terms, other.terms), key=len)
        terms = dict(more)
        for term, kept in fewer.items():
            if left := terms.pop(term, 0) ^ kept:
                terms[term] = left
        return SumOfAtoms(terms)

    def moved(self, shift: int, kept: int) -> "SumOfAtoms":
        """Shift left, or right if `shift` is negative, and keep only some positions."""
        up, down = max(shift, 0), max(-shift, 0)
        return SumOfAtoms(
            {
                (atom, own + shift): left
                for (atom, own), positions in self.terms.items()
                if (left := positions << up >> down & kept)
            }
        )

    @cached_property
    def occupied(self) -> int:
        return reduce(or_, self.terms.values(), 0)

    @cached_property
    def masks(self) -> int:
        """All that it depends on, as in `Atom.inside`."""
        atoms = {atom for atom, _ in self.terms}
        return reduce(or_, (a.inside | (a.kind == "mask") << a.number for a in atoms), 0)


class BitAlgebra:
    """Makes atoms, and decides by Gaussian elimination whether a word depends on a secret."""

    def __init__(self) -> None:
        self._n_atoms = 0
        self._owners: list[Atom] = []  # Of each column.
        self._rows: dict[SumOfAtoms, dict[int, int]] = {}

    def secret(self, width: int) -> SumOfAtoms:
        return self._word(Atom("secret", self._n_atoms), (1 << width) - 1)

    def mask(self, width: int, chosen_by: SumOfAtoms | None = None) -> SumOfAtoms:
        inside = chosen_by.masks if chosen_by else 0
        return self._word(Atom("mask", self._n_atoms, inside=inside), (1 << width) - 1)

    def function(
        self, operands: Sequence[SumOfAtoms], kept: int, *, bitwise: bool = False
    ) -> SumOfAtoms:
        inputs: dict[SumOfAtoms, None] = {}
        for operand in operands:
            atoms = [atom for atom, _ in operand.terms]
            if not bitwise and all(a.kind == "function" and not a.bitwise for a in atoms):
                inputs |= dict.fromkeys(each for atom in atoms for each in atom.inputs)
            else:
                inputs[operand] = None
        inside = reduce(or_, (each.masks for each in inputs), 0)
        return self._word(Atom("function", self._n_atoms, tuple(inputs), inside, bitwise), kept)

    def is_independent(self, first: SumOfAtoms, second: SumOfAtoms) -> bool:
        """Whether each bit of their XOR is independent of the secrets."""
        one, other = self._rows_of(first), self._rows_of(second)
        rows = [one.get(bit, 0) ^ other.get(bit, 0) for bit in one.keys() | other.keys()]
        # Most pairs are settled at once, with all their bits together.
        return self._hide_secrets(rows) or all(self._hide_secrets([row]) for row in rows)

    def _hide_secrets(self, rows: list[int]) -> bool:
        for _ in range(LAYERS):
            rows, present = self._without_masked(rows)
            functions = [atom for atom in present if atom.kind == "function"]
            masks = [atom for atom in present if atom.kind == "mask"]
            if not functions:
                return all(atom.kind == "mask" for atom in present)
            # To show a function's inputs in its place can only show more, and may free a mask.
            if masks:
                newest = max(masks, key=lambda atom: atom.number)
                blocked = newest.inside | 1 << newest.number
                functions = [atom for atom in functions if atom.inside & blocked] or functions
            seen, kept = reduce(or_, rows), ~reduce(or_, (atom.columns for atom in functions))
            shown: dict[SumOfAtoms, int] = {}
            for atom in functions:
                used = sum(1 << bit for bit, own in atom.variables.items() if own & seen)
                for each in atom.inputs:
                    shown[each] = shown.get(each, 0) | (used if atom.bitwise else ALL)
            rows = [row & kept for row in rows]
            for each, bits in shown.items():
                rows += [row for bit, row in self._rows_of(each).items() if bits >> bit & 1]
        return False

    def _without_masked(self, rows: list[int]) -> tuple[list[int], list[Atom]]:
        """Drop the rows that a mask makes uniform. Return the others, and the atoms in them."""
        while True:
            seen, present = reduce(or_, rows, 0), list[Atom]()
            while seen:
                present.append(self._owners[seen.bit_length() - 1])
                seen ^= seen & present[-1].columns
            once = twice = 0
            for atom in present:
                once, twice = once | atom.inside, twice | once & atom.inside
            free = (
                atom.columns
                for atom in present
                if atom.kind == "mask" and not once >> atom.number & 1
                if not atom.inside & twice and not _chosen_in_sight(atom, present)
            )
            if not (columns := reduce(or_, free, 0)):
                return rows, present
            rows = list(_eliminated(rows, columns))

    def _rows_of(self, word: SumOfAtoms) -> dict[int, int]:
        """Return a row for each bit that is not constant, with a column for each atom's bit."""
        if word not in self._rows:
            rows = self._rows[word] = {}
            for (atom, shift), kept in word.terms.items():
                while kept:
                    bit = kept.bit_length() - 1
                    kept ^= 1 << bit
                    column = atom.variables.get(bit - shift) or self._column(atom, bit - shift)
                    rows[bit] = rows.get(bit, 0) ^ column
        return self._rows[word]

    def _column(self, atom: Atom, bit: int) -> int:
        atom.variables[bit] = column = 1 << len(self._owners)
        atom.columns |= column
        self._owners.append(atom)
        return column

    def _word(self, atom: Atom, kept: int) -> SumOfAtoms:
        self._n_atoms += 1
        return SumOfAtoms({(atom, 0): kept} if kept else {})


def _chosen_in_sight(mask: Atom, present: Iterable[Atom]) -> bool:
    """Whether the random word that chose a mask from its table is there too."""
    return bool(mask.inside) and any(mask.inside >> atom.number & 1 for atom in present)


def _eliminated(rows: Iterable[int], columns: int) -> Iterator[int]:
    """Yield sums of rows that span all those with nothing in `columns`."""
    pivots: dict[int, int] = {}
    for row in rows:
        while (lead := (row & columns).bit_length()) in pivots:
            row ^= pivots[lead]
        if lead:
            pivots[lead] = row
        elif row:
            yield row
