"""Decides whether any few bits of some words are safe, by covering all such sets with larger ones.

All here is a function of a `ConeShape` alone, so an answer holds wherever that shape comes again.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from .independence import BitMatrix, ConeShape

# The sets that one step's proof may try. Past its patience, it looks deeper before it splits.
PATIENCE, MOST_SETS = 200, 20_000
# Up to this order the sets are few, and to try them all costs less than a deeper cone does: that
# has a shape of its own in each S-box, so no answer is used again. Neither choice proves anything.
LOW_ORDER, PATIENCE_AT_LOW_ORDER = 3, 5_000
SHALLOW, DEEPEST = 1, 12  # How often a cone may be widened.

WHOLE = "spread"  # The model in which the bits of a word meet.


class ShareLanes(NamedTuple):
    """Where a register has all shares, each has `bits` bits in a row, in one of so many lanes."""

    bits: int = 64
    n_lanes: int = 1


class ProbingQuestion(NamedTuple):
    """Whether any `order` bits of one effect are safe, and any `joint_order` bits of them all.

    `effects` has that of each word. A word whose effect is `WHOLE` counts as one bit.
    """

    order: int
    joint_order: int
    lanes: ShareLanes
    effects: tuple[str, ...]


class LeakingBit(NamedTuple):
    lane: int
    word: int
    bit: int


Cell = tuple[LeakingBit, ...]  # Bits that are tried together.


class ProbingAnswer(NamedTuple):
    """The cells that are not proved safe, if any, and the atoms whose operands may yet do that."""

    witness: tuple[Cell, ...] = ()
    needs: tuple[int, ...] = ()


def answer(
    question: ProbingQuestion, shape: ConeShape, suspects: tuple[Cell, ...], depth: int
) -> ProbingAnswer:
    """The `suspects` are tried first. The cone has been widened `depth` times."""
    search, order, bits = _Search(shape, question, depth), question.order, []
    is_one_effect = len({question.effects[cell[0].word] for cell in suspects}) == 1
    if (found := search.any_of(suspects, order if is_one_effect else question.joint_order)).witness:
        return found
    for word, effect in enumerate(question.effects):
        start = 64 * question.effects[:word].count(effect)
        for bit, row in enumerate(search.rows[word]):
            lane = (start + bit) // question.lanes.bits % question.lanes.n_lanes
            bits += [LeakingBit(0 if effect == WHOLE else lane, word, bit)] * bool(row)
    cells = [tuple(own) for _, own in groupby(sorted(bits), key=lambda each: each[:2])]
    tasks = [(cells, question.joint_order)]
    for effect in dict.fromkeys(question.effects) if order > question.joint_order else ():
        tasks.append(([each for each in cells if question.effects[each[0].word] == effect], order))
    failures = (search.any_of(*each) for each in tasks)
    return next((each for each in failures if each.witness), ProbingAnswer())


class _Search:
    """Covers all sets of a few bits by larger sets that are safe."""

    def __init__(self, shape: ConeShape, question: ProbingQuestion, depth: int) -> None:
        self._matrix, self._effects, self._depth = BitMatrix(shape), question.effects, depth
        self._patience = PATIENCE if question.order > LOW_ORDER else PATIENCE_AT_LOW_ORDER
        self.rows = [*map(self._matrix.rows, shape.words)]
        self._tried: dict[frozenset[int], tuple[int, ...] | None] = {}
        self._proved: set[tuple[frozenset[Cell], int]] = set()

    def any_of(self, cells: Sequence[Cell], order: int) -> ProbingAnswer:
        """Any `order` bits miss one of `order` + 1 parts, so it is enough to leave out each."""
        if (key := (frozenset(cells), order)) in self._proved:
            return ProbingAnswer()
        if (needs := self._obstacle(cells)) is None:
            return ProbingAnswer()
        is_small = len(cells) <= order
        finer = self._bit_by_bit(cells) if is_small else cells
        # A word may fail though each bit is safe. Looking far behind it would be in vain.
        deepest = SHALLOW if order == 1 < len(finer) else DEEPEST
        if needs and self._depth < deepest and (is_small or len(self._tried) > self._patience):
            return ProbingAnswer(tuple(cells), needs)
        cells = finer
        if len(cells) <= order and self._is_safe_after_all({*self._rows_of(cells)}):
            return ProbingAnswer()
        if len(cells) <= order or len(self._tried) > MOST_SETS:
            return ProbingAnswer(self._fewest(cells))
        for start, stop in pairwise(_cuts(cells, order + 1)):
            if (found := self.any_of([*cells[:start], *cells[stop:]], order)).witness:
                return found
        self._proved.add(key)
        return ProbingAnswer()

    def _is_safe_after_all(self, rows: set[int]) -> bool:
        matrix = self._matrix
        return matrix.obstacle(rows, factoring=True) is None or matrix.is_balanced([*rows])

    def _bit_by_bit(self, cells: Sequence[Cell]) -> list[Cell]:
        whole = [cell for cell in cells if self._effects[cell[0].word] == WHOLE]
        bits = [bit for cell in cells if cell not in whole for bit in cell]
        bits.sort(key=lambda each: each.bit)
        return [*whole, *{self.rows[each.word][each.bit]: (each,) for each in bits}.values()]

    def _fewest(self, cells: Sequence[Cell]) -> tuple[Cell, ...]:
        kept = tuple(cells)
        for cell in cells:
            if self._obstacle(fewer := tuple(each for each in kept if each != cell)) is not None:
                kept = fewer
        return kept

    def _obstacle(self, cells: Sequence[Cell]) -> tuple[int, ...] | None:
        if (rows := self._rows_of(cells)) not in self._tried:
            self._tried[rows] = self._matrix.obstacle({*rows})
        return self._tried[rows]

    def _rows_of(self, cells: Sequence[Cell]) -> frozenset[int]:
        return frozenset(self.rows[word][bit] for cell in cells for _, word, bit in cell)


def _cuts(cells: Sequence[Cell], n_parts: int) -> list[int]:
    """Cut between lanes if there are enough, since the bits of one lane show the same shares."""
    starts = [
        at for at, cell in enumerate(cells) if not at or cell[0].lane != cells[at - 1][0].lane
    ]
    starts = starts if len(starts) >= n_parts else range(len(cells))
    return [*(starts[part * len(starts) // n_parts] for part in range(n_parts)), len(cells)]
