"""Names each instruction by its source, and says where the values that it handles came from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ..errors.wording import listed
from .arch.effects import ADDRESS_BUS, FLAGS, MEMORY_BUS, PC, Effects
from .arch.leakage import LeakageTerm, driven, terms
from .arch.stand_ins import CALLS_AGAIN
from .binary.elf import ElfImage
from .calling.calls import Replay
from .recorder.recording import MemoryAccess, Recording
from .replay.interpreter import LOAD
from .replay.values import Value

ASSEMBLY = (".s", ".sx", ".asm")
# A value is named by its inputs if they are so few, and so few operands lead to them.
MOST_INPUTS, MOST_FOLLOWED = 5, 40
_COMMENT = r"\s*(?:{}|//|/\*)\s*(.*?)\s*(?:\*/)?$"


@dataclass(frozen=True)
class ListingEntry:
    """`source` is FILE:LINE, and `code` what stands there. `gate` is an assembly line's comment."""

    address: int
    instruction: str
    function: str | None
    source: str | None
    code: str | None
    gate: str | None

    @property
    def place(self) -> str:
        """Where a person would look it up."""
        where = self.source or self.function or "no source line"
        return f"{where}: {self.gate or self.code}" if self.gate or self.code else where

    def __str__(self) -> str:
        return f"{self.address:#x} '{self.instruction}' ({self.place})"


class Listing:
    """An entry for each step. Source files are taken from `texts`, or sought in `folders`."""

    def __init__(
        self,
        image: ElfImage,
        recording: Recording,
        *,
        texts: Mapping[str, str] | None = None,
        folders: Sequence[Path] = (),
    ) -> None:
        self._image, self._path, self._folders = image, recording.path, folders
        self._texts = {name: text.split("\n") for name, text in (texts or {}).items()}
        self._entries = [self._entry(each.address, each.text) for each in recording.instructions]

    def __getitem__(self, step: int) -> ListingEntry:
        return self._entries[self._path[step]]

    def _entry(self, address: int, text: str) -> ListingEntry:
        function, (file, line) = self._image.function_at(address), self._image.line_at(address)
        if not file:
            return ListingEntry(address, text, function, None, None, None)
        lines, path = self._lines(file), PurePosixPath(file)
        code, gate = " ".join("".join(lines[line - 1 : line]).split()), None
        comment = re.search(_COMMENT.format(self._image.architecture.comment), code)
        if comment and path.suffix.lower() in ASSEMBLY:
            code, gate = code[: comment.start()], comment[1]
        return ListingEntry(address, text, function, f"{path.name}:{line}", code or None, gate)

    def _lines(self, file: str) -> list[str]:
        if file not in self._texts:
            name = PurePosixPath(file).name
            places = [folder / each for each in (file, name) for folder in self._folders]
            self._texts[file] = self._texts.get(name) or _first_readable(places)
        return self._texts[file]


def _first_readable(paths: Sequence[Path]) -> list[str]:
    for path in paths:
        with suppress(OSError, ValueError):
            if path.is_file():
                return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    return []


class ValueOrigin(NamedTuple):
    """A value in words, and the step that made it. One without a step was there at the start."""

    value: str
    step: int | None


class ValueOrigins:
    """Where the values of a step came from, and through which calls the code got there.

    It follows the recording, so an instruction that a condition skips counts as having run.
    """

    def __init__(self, replay: Replay) -> None:
        self._replay, self._recording = replay, replay.recording
        self._architecture = self._recording.architecture
        self._effects = [*map(self._architecture.effects_of, self._recording.instructions)]
        self._writes: dict[int, np.ndarray] = {}

    def terms(self, step: int, models: list[str]) -> list[LeakageTerm]:
        return terms(self._at(step), models)

    def met(self, step: int, term: LeakageTerm) -> list[ValueOrigin]:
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
            if self._architecture.link in effects.written:
                stack.append(at)
            target = self._recording.instruction(at + 1).address
            if stack and target == self._recording.instruction(stack[-1]).following:
                stack.pop()
        return stack[::-1]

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

    def _of(self, step: int, value: Value) -> ValueOrigin:
        effects = self._at(step)
        if value.known is not None:
            return ValueOrigin(f"the constant {value.known:#x}", step)
        if value.slot is not None:
            return self._held(step, value.slot)
        if value in effects.addresses:
            return ValueOrigin("its address", step)
        sources = list(_sources(effects, value))
        if len(sources) == 1 and sources[0].slot is None:
            return ValueOrigin(self._loaded(step, sources[0]), step)
        if len(sources) == 1 and any(value is new for _, new in effects.overwritten):
            return self._of(step, sources[0])
        return ValueOrigin("its result" + self._inputs(step, value), step)

    def _held(self, step: int, slot: int) -> ValueOrigin:
        if slot >= FLAGS:
            return self._on_bus(step, slot)
        name = self._architecture.registers[slot]
        if (made := self._writer(step, slot)) is None:
            held = self._replay.describe(slot, in_register=True)
            return ValueOrigin(f"{name} ({held})" if held else name, None)
        value = self._at(made).written[slot]
        sources = list(_sources(self._at(made), value))
        if len(sources) == 1 and sources[0].slot is None:
            return ValueOrigin(f"{name} ({self._loaded(made, sources[0])})", made)
        return ValueOrigin(name + self._inputs(made, value), made)

    def _writer(self, step: int, slot: int) -> int | None:
        """Return the step that last wrote a register, or None if the caller did."""
        if slot not in self._writes:
            self._writes[slot] = self._steps([slot in each.written for each in self._effects])
        made = _last_before(step, self._writes[slot])
        return None if made is None or self._at(made).instruction.name == CALLS_AGAIN else made

    def _inputs(self, step: int, value: Value) -> str:
        """Name the loads and arguments behind a value: all of them, or none if they are many."""
        waiting, names = [(step, each) for each in _sources(self._at(step), value)], set[str]()
        for _ in range(MOST_FOLLOWED):
            if not waiting or len(names) > MOST_INPUTS:
                break
            step, source = waiting.pop()
            if (slot := source.slot) is None:
                names.add(self._loaded(step, source))
            elif (made := self._writer(step, slot)) is None:
                held = self._replay.describe(slot, in_register=True)
                names.add(held or f"the caller's {self._architecture.registers[slot]}")
            else:
                effects = self._at(made)
                waiting += [(made, each) for each in _sources(effects, effects.written[slot])]
        is_whole = not waiting and 0 < len(names) <= MOST_INPUTS
        return f" (made of {listed(sorted(names))})" * is_whole

    def _on_bus(self, step: int, slot: int) -> ValueOrigin:
        model = "address" if slot == ADDRESS_BUS else "bus"
        values = [dict(driven(each, model)).get(slot) for each in self._effects]
        drives = zip(values, self._effects, strict=True)
        steps = self._steps([bool(value) or slot in each.written for value, each in drives])
        last = _last_before(step, steps)
        if last is None or not (value := values[self._recording.path[last]]):
            return ValueOrigin("the idle bus", None)
        return self._of(last, value)

    def _accessed(self, step: int, index: int, *, write: bool) -> MemoryAccess | None:
        steps, _, _, writes = self._accesses
        own = np.flatnonzero((steps == step) & (writes == write))
        return self._recording.accesses[own[min(index, len(own) - 1)]] if len(own) else None

    def _loaded(self, step: int, value: Value) -> str:
        loads = [each for slot, each in self._at(step).on_buses if slot == MEMORY_BUS]
        access = self._accessed(step, loads.index(value) if value in loads else 0, write=False)
        return self._word(access.address) if access else "a random word"

    def _overwritten(self, step: int, term: LeakageTerm) -> ValueOrigin:
        index = [new for _, new in self._at(step).overwritten].index(term.new)
        if not (access := self._accessed(step, index, write=True)):
            return ValueOrigin("a word in memory", None)
        steps, starts, sizes, writes = self._accesses
        overlap = (starts < access.address + access.size) & (starts + sizes > access.address)
        before = steps[overlap & (writes == 1) & (steps < step)]
        return ValueOrigin(self._word(access.address), int(before[-1]) if len(before) else None)

    def _word(self, address: int) -> str:
        if name := self._replay.describe(address, in_register=False):
            return name
        top = self._recording.registers[self._architecture.stack]
        if abs(address - top) <= self._recording.stack_bytes:
            return f"the stack at {address - top:+}"
        return self._replay.call.image.variable_at(address) or f"the word at {address:#x}"


def _last_before(step: int, steps: np.ndarray) -> int | None:
    count = np.searchsorted(steps, step)
    return int(steps[count - 1]) if count else None


def _sources(effects: Effects, value: Value) -> Iterator[Value]:
    """Yield the registers and the loaded words that one instruction computes a value from."""
    made = {each.d: each for each in effects.tape if each.d.known is None}
    waiting, slots, seen = [value], set[int](), set[Value]()
    while waiting:
        if (each := waiting.pop()) in seen or each.known is not None:
            continue
        seen.add(each)
        if each.slot is not None:
            if each.slot < FLAGS and each.slot not in slots:
                slots.add(each.slot)
                yield each
        elif made[each].code & 0xFF == LOAD:
            yield each
        else:
            waiting += made[each].b, made[each].a
