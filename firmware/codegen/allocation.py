"""Straight-line code: its steps, their order, and their registers."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

TRIES_PER_STEP, REACH = 6, 40
_Ports = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Step:
    """One instruction or macro call, which makes the value `result`. No value is made twice.

    In `template`, `{out}` stands for the result's register, and `{0}`, `{1}` for the operands'.
    A macro that writes its result before it has read its operands for the last time
    `clobbers_early`, and gets a register apart from theirs.
    """

    template: str
    result: str
    operands: tuple[str, ...] = ()
    comment: str = ""
    clobbers_early: bool = False


@dataclass(frozen=True)
class Block:
    """Steps in an order that works, with the register of each value that comes in or goes out."""

    inputs: dict[str, str]
    steps: tuple[Step, ...]
    outputs: dict[str, str]


class Compute(NamedTuple):
    step: Step
    result: str
    operands: tuple[str, ...]


class Move(NamedTuple):
    value: str
    target: str
    source: str


class Spill(NamedTuple):
    """A value goes to a stack slot, or comes `back` from it."""

    value: str
    register: str
    slot: int
    back: bool


Action = Compute | Move | Spill


def allocate(block: Block, registers: Sequence[str]) -> list[Action]:
    """Return the block's steps in their order, with registers, and with the copies they need.

    Stack slots count from 0, and the lowest free one is always taken. The value that is evicted
    is the one whose next use is furthest off (Belady's rule). Values never change, so each is
    stored once at most, however often it is loaded again.
    """
    allocator = _Allocator(block, registers)
    for step in block.steps:
        allocator.place(step)
    allocator.deliver()
    return allocator.actions


class _Allocator:
    def __init__(self, block: Block, registers: Sequence[str]) -> None:
        self.actions: list[Action] = []
        self.outputs = block.outputs
        self.end = len(block.steps)

        # For each value, where it is still to be used, with the next use last.
        self.uses: dict[str, list[int]] = {value: [self.end] for value in block.outputs}
        # For each output's register, when that output is made.
        self.needed_at: dict[str, int] = {}
        for position in reversed(range(self.end)):
            step = block.steps[position]
            for value in step.operands:
                self.uses.setdefault(value, []).append(position)
            if step.result in block.outputs:
                self.needed_at[block.outputs[step.result]] = position

        self.held = {value: place for value, place in block.inputs.items() if value in self.uses}
        self.free = [register for register in registers if register not in self.held.values()]
        self.slots: dict[str, int] = {}

    def place(self, step: Step) -> None:
        held = self.held
        for value in step.operands:
            if value not in held:
                self._load(value, self._take(value, keep=step.operands))
        operands = tuple([held[value] for value in step.operands])
        if step.clobbers_early:
            result = self._take(step.result, keep=step.operands)
            self._retire(step.operands)
        else:
            self._retire(step.operands)
            result = self._take(step.result, keep=())
        self.actions.append(Compute(step, result, operands))
        if step.result in self.uses:
            held[step.result] = result
        else:
            self.free.append(result)

    def deliver(self) -> None:
        """Bring each output to its register."""
        while misplaced := [v for v, target in self.outputs.items() if self.held.get(v) != target]:
            value = next((v for v in misplaced if self.outputs[v] in self.free), None)
            if value is None:
                self._break_cycle(next(v for v in misplaced if v in self.held))
            elif value in self.held:
                self._move(value, self.outputs[value])
            else:
                self.free.remove(self.outputs[value])
                self._load(value, self.outputs[value])

    def _break_cycle(self, value: str) -> None:
        if self.free:
            self._move(value, self.free[0])
        else:
            self._evict(value)

    def _take(self, value: str, keep: tuple[str, ...]) -> str:
        if not self.free:
            self._evict(self._victim(keep))
        register = self.outputs.get(value)
        if register is None or register not in self.free:
            register = self._best_fit(self.uses.get(value, (0,))[0])
        self.free.remove(register)
        return register

    def _best_fit(self, last_use: int) -> str:
        """Choose the register that an output needs soonest after `last_use`, to spare a move."""
        best, best_slack = self.free[0], 3 * self.end
        for register in self.free:
            slack = self.needed_at.get(register, self.end) - last_use
            if slack < 0:
                slack += 3 * self.end
            if slack < best_slack:
                best, best_slack = register, slack
        return best

    def _victim(self, keep: tuple[str, ...]) -> str:
        candidates = [(self.uses[value][-1], value) for value in self.held if value not in keep]
        if not candidates:
            raise ValueError(f"too few registers for a step on {', '.join(keep)}")
        return max(candidates)[1]

    def _evict(self, value: str) -> None:
        register = self.held.pop(value)
        if value not in self.slots:
            taken = set(self.slots.values())
            self.slots[value] = next(slot for slot in range(len(taken) + 1) if slot not in taken)
            self.actions.append(Spill(value, register, self.slots[value], back=False))
        self.free.append(register)

    def _load(self, value: str, register: str) -> None:
        self.actions.append(Spill(value, register, self.slots[value], back=True))
        self.held[value] = register

    def _move(self, value: str, target: str) -> None:
        self.actions.append(Move(value, target, self.held[value]))
        self.free.remove(target)
        self.free.append(self.held[value])
        self.held[value] = target

    def _retire(self, operands: tuple[str, ...]) -> None:
        for value in operands:
            uses = self.uses[value]
            uses.pop()
            if not uses:
                self.free.append(self.held.pop(value))
                self.slots.pop(value, None)


def schedule(block: Block, registers: Sequence[str]) -> Block:
    """Return the block in the order with the fewest spills and moves found, never a worse one.

    Only whole steps move, and each keeps its operands: no sum is ever regrouped, and a gadget,
    being one step, stays as it was verified. The search is seeded and counts its tries rather than
    seconds, so every machine generates the same code.
    """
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
