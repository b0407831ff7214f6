"""What one instruction reads and writes. A lowering describes that; a leakage model reads it."""

import re
from collections.abc import Callable

from ...replay import interpreter as op
from ...replay.values import ONES, MicroOperation, Value, ones
from .decoding import CONDITIONS, Instruction, UnsupportedError

# The slots of the state. A flag is 0 or 1; GE has a byte of ones for each of its four flags.
SP, LR, PC, D0 = 13, 14, 15, 16
N, Z, C, V, GE = range(48, 53)
POOL = 53  # The address of the next unused random byte.
CORE_BUSES, NEON_BUSES, MEMORY_BUS = 54, 57, 63
N_BUSES = 3
ADDRESS_BUS = op.SEED + 1
BUSES = (*range(CORE_BUSES, MEMORY_BUS + 1), ADDRESS_BUS)
N_REGISTERS = ADDRESS_BUS + 1
WORD = ones(32)
_POSSIBLE = {**dict.fromkeys((*range(16), GE), WORD), **dict.fromkeys((N, Z, C, V), 1)}


class Effects:
    """Registers keep their old values until `commit`, so operands can be read in any order."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.tape: list[MicroOperation] = []
        self.zero = Value(self.tape, known=0, possible=0)
        self.results: list[tuple[Value, int]] = []  # Each with its number of bits.
        self.overwritten: list[tuple[Value, Value]] = []  # Old and new, in memory.
        self.on_buses: list[tuple[int, Value]] = []
        self.addresses: list[Value] = []
        self.written: dict[int, Value] = {}
        self._n_core = self._n_neon = 0
        self.active = self._condition()  # All ones in the traces that execute the instruction.

    def state(self, slot: int) -> Value:
        return Value(self.tape, slot, possible=_POSSIBLE.get(slot, ONES))

    def constant(self, number: int) -> Value:
        return self.zero.constant(number)

    def read(self, name: str, *, operand: bool = True) -> Value:
        """Read a core register. One that is stored, or only partly kept, is no operand."""
        slot, at = _core_slot(name), self.instruction
        value = self.state(slot)
        if slot == PC:
            value = self.constant(at.address + (4 if at.thumb else 8))
        if operand:
            self.on_buses.append((CORE_BUSES + self._n_core % N_BUSES, value))
            self._n_core += 1
        return value

    def write(self, name: str, value: Value) -> None:
        slot = _core_slot(name)
        self.written[slot] = value & WORD
        if slot != PC:
            self.results.append((self.written[slot], 32))

    def read_vector(self, name: str, *, operand: bool = True) -> list[Value]:
        """Read the one word of a d register, or the two of a q register."""
        words = [self.state(slot) for slot in _vector_slots(name)]
        if operand:
            bus = NEON_BUSES + 2 * (self._n_neon % N_BUSES)
            self.on_buses += enumerate(words, bus)
            self._n_neon += 1
        return words

    def write_vector(self, name: str, words: list[Value]) -> None:
        for slot, word in zip(_vector_slots(name), words, strict=True):
            self.written[slot] = word
            self.results.append((word, 64))

    def read_lane(self, name: str, bits: int, *, operand: bool = True) -> Value:
        """Read `d3[1]`, or an s register, or a whole d register."""
        register, low = _lane(name, bits)
        return self.read_vector(register, operand=operand)[0].field(low, bits)

    def write_lane(self, name: str, bits: int, value: Value) -> None:
        register, low = _lane(name, bits)
        (slot,), value = _vector_slots(register), value & ones(bits)
        before = self.written.get(slot) or self.state(slot)
        self.written[slot] = before.blend(value << low, ones(bits) << low)
        self.results.append((value, bits))

    def load(self, address: Value, size: int) -> Value:
        value = self._fetch(address, size)
        self.on_buses.append((MEMORY_BUS, value))
        self.addresses.append(address)
        return value

    def store(self, address: Value, size: int, value: Value) -> None:
        value = value & ones(8 * size)
        self.overwritten.append((self._fetch(address, size), value))
        self.tape.append(
            MicroOperation(op.STORE | size << 8, self.zero, address, value, self.active)
        )
        self.results.append((value, 8 * size))
        self.on_buses.append((MEMORY_BUS, value))
        self.addresses.append(address)

    def hide(self) -> None:
        """Let nothing that it has done so far leak."""
        for seen in (self.results, self.overwritten, self.on_buses, self.addresses):
            seen.clear()

    def count(self, a: Value, b: Value, how: int = op.COUNT, turn: int = 0) -> None:
        """Add to the sample the bits in which two values differ, counted by that operation."""
        if self.active.known is None:
            a, b = (a ^ b) & self.active, self.zero
        self.tape.append(MicroOperation(how, self.zero, a, b, self.constant(turn)))

    def commit(self) -> list[MicroOperation]:
        """Return the micro-operations, without those whose result nothing needs."""
        written, copies = dict(self.written), []
        if (target := written.pop(PC, None)) is not None:
            target = self.constant(self.instruction.following).blend(target & ~1, self.active)
            if target.known is None:
                self.tape.append(MicroOperation(op.GUARD, self.zero, target, target, target))
        for slot, value in written.items():
            value = self.state(slot).blend(value, self.active)
            if value.slot in written:
                value = value.apply(op.COPY, 0)
            copies.append(MicroOperation(op.COPY, self.state(slot), value, value, value))
        kept, needed = [], set()
        for operation in reversed(self.tape + copies):
            is_temporary = operation.d.slot is None and operation.d.known is None
            if not is_temporary or operation.d in needed:
                kept.append(operation)
                needed.update(operation[2:])
        return kept[::-1]

    def _fetch(self, address: Value, size: int) -> Value:
        value = Value(self.tape, possible=ones(8 * size))
        self.tape.append(MicroOperation(op.LOAD | size << 8, value, address, address, self.active))
        return value

    def _condition(self) -> Value:
        if self.instruction.condition is None:
            return self.constant(ONES)
        n, z, c, v = map(self.state, (N, Z, C, V))
        pair, negated = divmod(CONDITIONS.index(self.instruction.condition), 2)
        holds = (z, c, n, v, c & (z ^ 1), n ^ v ^ 1, ((n ^ v) | z) ^ 1)[pair]
        return holds - 1 if negated else -holds


Lowering = Callable[[Effects, tuple[str, ...]], None]


def _core_slot(name: str) -> int:
    if not re.fullmatch("r[0-9]+", name):
        raise UnsupportedError
    return int(name[1:])


def _vector_slots(name: str) -> range:
    if not re.fullmatch("[dq][0-9]+", name):
        raise UnsupportedError
    width = 2 if name[0] == "q" else 1
    first = D0 + width * int(name[1:])
    return range(first, first + width)


def _lane(name: str, bits: int) -> tuple[str, int]:
    if match := re.fullmatch(r"(d[0-9]+)(?:\[([0-9])\])?", name):
        return match[1], int(match[2] or 0) * bits
    if not re.fullmatch("s[0-9]+", name):
        raise UnsupportedError
    return f"d{int(name[1:]) // 2}", int(name[1:]) % 2 * 32
