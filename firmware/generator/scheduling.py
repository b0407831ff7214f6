"""Orders a block's steps so that the allocator adds few spills and moves.

Only whole steps move, and each keeps its operands: no sum is ever regrouped, and a gadget, being
one step, stays as it was verified. The search is seeded and counts its tries rather than seconds,
so every machine generates the same code.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from .allocation import allocate
from .steps import Block, Step

TRIES_PER_STEP = 6
REACH = 40

_Ports = tuple[tuple[str, str], ...]


def schedule(block: Block, registers: Sequence[str]) -> Block:
    """Return the block in the best order found, which is never worse than the one given."""
    inputs, outputs = tuple(block.inputs.items()), tuple(block.outputs.items())
    return replace(block, steps=_search(inputs, block.steps, outputs, tuple(registers)))


@lru_cache(maxsize=256)  # Variants and profiles have most of their blocks in common.
def _search(
    inputs: _Ports, steps: tuple[Step, ...], outputs: _Ports, registers: tuple[str, ...]
) -> tuple[Step, ...]:
    block = Block(dict(inputs), steps, dict(outputs))

    def overhead(steps: Sequence[Step]) -> int:
        return len(allocate(replace(block, steps=tuple(steps)), registers)) - len(steps)

    best = min((block.steps, on_demand(block), _frugal(block)), key=overhead)
    least = overhead(best)
    draw = random.Random(0).random  # The one method whose stream Python keeps between versions.
    for _ in range(TRIES_PER_STEP * len(best)):
        if least == 0:
            break
        start = int(draw() * len(best))
        candidate = _shifted(best, start, round((2 * draw() - 1) * REACH))
        # Taking ties lets the search cross the wide plateaus between improvements.
        if (cost := overhead(candidate)) <= least:
            best, least = candidate, cost
    return tuple(best)


def on_demand(block: Block) -> list[Step]:
    """Make each value just before its first use."""
    waiting = {step.result: step for step in block.steps}
    order: list[Step] = []
    stack = list(reversed([*block.outputs, *waiting]))
    while stack:
        step = waiting.get(stack[-1])
        missing = [value for value in step.operands if value in waiting] if step else []
        if missing:
            stack.append(missing[0])
            continue
        stack.pop()
        if step:
            order.append(waiting.pop(step.result))
    return order


def _frugal(block: Block) -> list[Step]:
    """Keep the order of `on_demand`, but take at once any step that ends a value's life."""
    waiting = on_demand(block)
    uses = Counter([*block.outputs, *(value for step in waiting for value in set(step.operands))])
    made, order = set(block.inputs), []
    while waiting:
        ready = (step for step in waiting if made.issuperset(step.operands))
        step = max(ready, key=lambda step: sum(uses[value] == 1 for value in step.operands))
        waiting.remove(step)
        order.append(step)
        made.add(step.result)
        uses.subtract(set(step.operands))
    return order


def _shifted(steps: Sequence[Step], start: int, distance: int) -> list[Step]:
    """Move one step later or earlier, dragging along the steps that it may not pass."""
    moved, passed = [steps[start]], []
    if distance > 0:
        made = {steps[start].result}
        for step in steps[start + 1 : start + 1 + distance]:
            if made.isdisjoint(step.operands):
                passed.append(step)
            else:
                moved.append(step)
                made.add(step.result)
        return [*steps[:start], *passed, *moved, *steps[start + 1 + distance :]]

    first, needed = max(start + distance, 0), set(steps[start].operands)
    for step in reversed(steps[first:start]):
        if step.result in needed:
            moved.append(step)
            needed.update(step.operands)
        else:
            passed.append(step)
    return [*steps[:first], *reversed(moved), *reversed(passed), *steps[start + 1 :]]
