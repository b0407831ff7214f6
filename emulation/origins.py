"""Where the values of a step came from, and through which calls the code got there."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .calls import Replay
from .lowering import CALLS_AGAIN, effects_of
from .lowering.effects import ADDRESS_BUS, D0, LR, MEMORY_BUS, PC, SP, Effects, N
from .lowering.leakage import Term, driven, terms
from .lowering.values import Value
from .recording import Access
from .replay.interpreter import LOAD


class Origin(NamedTuple):
    """A value in words, and the step that made it. One without a step was there at the start."""

    value: str
    step: int | None


class Origins:
    """It follows the recording, so an instruction that a condition skips counts as having run."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._recording = replay, replay.recording
        self._effects = [effects_of(each) for each in self._recording.instructions]

    def terms(self, step: int, models: list[str]) -> list[Term]:
        return terms(self._at(step), models)

    def met(self, step: int, term: Term) -> list[Origin]:
        """Return the old and the new value of a change, or what a value is computed from."""
        effects = self._at(step)
        if term.old is None:
            found = [self._of(step, each) for each in _sources(effects, term.new)]
            return list(dict.fromkeys(found)) or [self._of(step, term.new)]
        if term.slot is None:
            return [self._overwritten(step, term), self._of(step, term.new)]
        return [self._of(step, term.old), self._of(step, term.new)]

    def callers(self, step: int) -> list[int]:
        """Return the steps of the calls that are under way, the innermost first."""
        stack: list[int] = []
        for at in self._jumps[self._jumps < step].tolist():
            effects = self._at(at)
            if effects.instruction.name in ("bl", "blx"):
                stack.append(at)
            target = self._addresses[at + 1]
            if stack and target == self._recording.instruction(stack[-1]).following:
                stack.pop()
        return stack[::-1]

    @cached_property
    def _addresses(self) -> np.ndarray:
        return self._recording.addresses

    @cached_property
    def _jumps(self) -> np.ndarray:
        return self._steps([PC in each.written for each in self._effects])

    @cached_property
    def _accesses(self) -> np.ndarray:
        return np.array(self._recording.accesses, np.int64).reshape(-1, 4).T

    def _at(self, step: int) -> Effects:
        return self._effects[self._recording.path[step]]

    def _steps(self, chosen: list[bool]) -> np.ndarray:
        return np.flatnonzero(np.array(chosen)[self._recording.path])

    def _last(self, step: int, chosen: list[bool]) -> int | None:
        steps = self._steps(chosen)
        return int(steps[steps < step][-1]) if (steps < step).any() else None

    def _of(self, step: int, value: Value) -> Origin:
        effects = self._at(step)
        if value.known is not None:
            return Origin(f"the constant {value.known:#x}", step)
        if value.slot is not None:
            return self._held(step, value.slot)
        if value in effects.addresses:
            return Origin("its address", step)
        sources = list(_sources(effects, value))
        if len(sources) == 1 and sources[0].slot is None:
            return Origin(self._loaded(step, sources[0]), step)
        if len(sources) == 1 and any(value is new for _, new in effects.overwritten):
            return self._of(step, sources[0])
        return Origin("its result", step)

    def _held(self, step: int, slot: int) -> Origin:
        if slot > N:
            return self._on_bus(step, slot)
        name = {SP: "sp", LR: "lr"}.get(slot, f"r{slot}" if slot < D0 else f"d{slot - D0}")
        made = self._last(step, [slot in each.written for each in self._effects])
        if made is None or self._at(made).instruction.name == CALLS_AGAIN:
            held = self._argument(slot, in_register=True)
            return Origin(f"{name} ({held})" if held else name, None)
        sources = list(_sources(self._at(made), self._at(made).written[slot]))
        if len(sources) == 1 and sources[0].slot is None:
            name += f" ({self._loaded(made, sources[0])})"
        return Origin(name, made)

    def _on_bus(self, step: int, slot: int) -> Origin:
        model = "address" if slot == ADDRESS_BUS else "bus"
        values = [dict(driven(each, model)).get(slot) for each in self._effects]
        drives = zip(values, self._effects, strict=True)
        last = self._last(step, [bool(value) or slot in each.written for value, each in drives])
        if last is None or not (value := values[self._recording.path[last]]):
            return Origin("the idle bus", None)
        return self._of(last, value)

    def _accessed(self, step: int, index: int, *, write: bool) -> Access | None:
        steps, _, _, writes = self._accesses
        own = np.flatnonzero((steps == step) & (writes == write))
        return self._recording.accesses[own[min(index, len(own) - 1)]] if len(own) else None

    def _loaded(self, step: int, value: Value) -> str:
        loads = [each for slot, each in self._at(step).on_buses if slot == MEMORY_BUS]
        access = self._accessed(step, loads.index(value) if value in loads else 0, write=False)
        return self._word(access.address) if access else "a random word"

    def _overwritten(self, step: int, term: Term) -> Origin:
        index = [new for _, new in self._at(step).overwritten].index(term.new)
        if not (access := self._accessed(step, index, write=True)):
            return Origin("a word in memory", None)
        steps, starts, sizes, writes = self._accesses
        overlap = (starts < access.address + access.size) & (starts + sizes > access.address)
        before = steps[overlap & (writes == 1) & (steps < step)]
        return Origin(self._word(access.address), int(before[-1]) if len(before) else None)

    def _word(self, address: int) -> str:
        if name := self._argument(address, in_register=False):
            return name
        if abs(address - (top := self._recording.registers[SP])) <= self._recording.stack_bytes:
            return f"the stack at {address - top:+}"
        return self._replay.call.image.variable_at(address) or f"the word at {address:#x}"

    def _argument(self, start: int, *, in_register: bool) -> str | None:
        for each in self._replay.call.arguments:
            for share in range(each.shares if each.by_value else 1):
                place = self._replay.place(each, share)
                offset, size = start - place.start, 1 if in_register else place.size
                if place.in_register == in_register and 0 <= offset < size:
                    return each.describe(share * each.size if each.by_value else offset)
        return None


def _sources(effects: Effects, value: Value) -> Iterator[Value]:
    """Yield the registers and the loaded words that one instruction computes a value from."""
    made = {each.d: each for each in effects.tape if each.d.known is None}
    waiting, slots, seen = [value], set[int](), set[Value]()
    while waiting:
        if (each := waiting.pop()) in seen or each.known is not None:
            continue
        seen.add(each)
        if each.slot is not None:
            if each.slot < N and each.slot not in slots:
                slots.add(each.slot)
                yield each
        elif made[each].code & 0xFF == LOAD:
            yield each
        else:
            waiting += made[each].b, made[each].a
