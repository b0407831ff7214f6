from collections import Counter
from itertools import combinations, permutations

import pytest

from leakgauge.masking import Tracer
from leakgauge.masking.gadgets import GADGETS
from leakgauge.masking.graph import OperationKind

SLOW = pytest.mark.slow


def rewired(gadget, changes, *, packed):
    """Trace the gadget again, with `changes[position, side]` as that operand.

    Unpacking it gives each lane operations of its own, which can then be mutated one at a time.
    """
    tracer = Tracer(gadget.shares, packed=packed)
    lanes = gadget.lanes // tracer.lanes
    words = {}
    for name, positions in gadget.inputs.items():
        places = [(position, lane) for position in positions for lane in range(lanes)]
        words.update(zip(places, tracer.input(name), strict=True))

    def word(position, lane):
        operation = gadget.operations[position]
        kind, amount = operation.kind, operation.amount
        sources = [changes.get((position, side), p) for side, p in enumerate(operation.operands)]
        if not packed and kind is OperationKind.ROTATE:
            return word(sources[0], (lane + amount) % lanes)
        if not packed and kind is OperationKind.BROADCAST:
            kind, lane = OperationKind.RANDOM, 0
        if (position, lane) not in words:
            operands = [word(source, lane) for source in sources]
            words[position, lane] = tracer.record(
                kind, f"w{position}_{lane}", *operands, amount=amount
            )
        return words[position, lane]

    outputs = {
        name: [word(position, lane) for position in positions for lane in range(lanes)]
        for name, positions in gadget.outputs.items()
    }
    return tracer.finish(gadget.name, **outputs)


def mutants(gadget):
    """Each swap of two terms of one output's sum, and each use of a random in place of another."""
    operations, packed = gadget.operations, gadget.lanes > 1

    def terms(position):
        for side, operand in enumerate(operations[position].operands):
            if operations[operand].kind is OperationKind.XOR:
                yield from terms(operand)
            else:
                yield (position, side), operand

    for output in next(iter(gadget.outputs.values())):
        for (first, x), (second, y) in combinations(terms(output), 2):
            yield rewired(gadget, {first: y, second: x}, packed=packed)

    def is_random(position):
        operation = operations[position]
        if operation.kind is OperationKind.ROTATE:
            return is_random(operation.operands[0])
        return operation.kind in (OperationKind.RANDOM, OperationKind.BROADCAST)

    for old, new in permutations(filter(is_random, range(len(operations))), 2):
        changes = {
            (position, side): new
            for position, operation in enumerate(operations)
            for side, operand in enumerate(operation.operands)
            if operand == old and position != new
        }
        yield rewired(gadget, changes, packed=packed)


@pytest.mark.parametrize(
    ("name", "shares", "packed"),
    [
        ("neon-refresh", 4, True),
        ("neon-refresh", 4, False),
        ("isw-refresh", 4, False),
        pytest.param("refresh-x-last", 5, False, marks=SLOW),
        pytest.param("neon-and", 4, True, marks=SLOW),
        pytest.param("neon-and", 4, False, marks=SLOW),
        pytest.param("and-refresh", 4, True, marks=SLOW),
        pytest.param("isw-and", 4, False, marks=SLOW),
    ],
)
def test_every_single_mutation_gets_brute_forces_verdict(name, shares, packed, checked_verdicts):
    original = rewired(GADGETS[name](shares), {}, packed=packed)
    assert checked_verdicts(original) == (True, True)
    verdicts = Counter(checked_verdicts(mutant)[1] for mutant in mutants(original))
    print(name, packed, verdicts)
    assert verdicts[True] and verdicts[False]
