"""The core's data-processing instructions: those with a shifted operand, and flags."""

import operator
from collections.abc import Callable
from functools import partial

from ..decoding import UnsupportedError, number
from ..effects import WORD, C, Effects, Lowering, N, Result, V, Z
from ..values import Value

Operands = tuple[str, ...]
SHIFTS = ("lsl", "lsr", "asr", "ror", "rrx")


def shift(effects: Effects, value: Value, how: str) -> tuple[Value, Value]:
    """Apply `lsl #2`, `ror r3` or `rrx`. Return the result and the carry out."""
    kind, _, text = how.partition(" ")
    carry = effects.state(C)
    if kind == "rrx":
        return value >> 1 | carry << 31, value & 1
    by = effects.constant(number(text)) if text[:1] == "#" else effects.read(text) & 0xFF
    if kind == "lsl":
        result, out = value << by, (value << by).field(32, 1)
    elif kind == "lsr":
        result, out = value >> by, (value << 1) >> by & 1
    elif kind == "asr":
        signed = value.field(0, 32, signed=True)
        result, out = signed.shifted_down(by), (signed << 1).shifted_down(by) & 1
    elif kind == "ror":
        result = (value | value << 32) >> (by & 31)
        out = result.field(31, 1)
    else:
        raise UnsupportedError
    if by.known is None:
        return result & WORD, by.below(1).choose(carry, out)
    return result & WORD, out if by.known else carry


def flexible(effects: Effects, operands: Operands) -> tuple[Value, Value]:
    """Return an immediate or a shifted register, and the carry out."""
    first, *how = operands
    if first[0] == "#":
        value = effects.constant(number(first) & WORD)
        return value, value >> 31 if effects.instruction.rotated else effects.state(C)
    value = effects.read(first)
    return shift(effects, value, how[0]) if how else (value, effects.state(C))


def set_sign_and_zero(effects: Effects, result: Value, bits: int = 32) -> None:
    result = result.field(0, bits)
    effects.written |= {N: result >> bits - 1, Z: result.below(1)}


def _sources(effects: Effects, operands: Operands) -> tuple[Value, Value, Value]:
    """Return both operands and the shifter's carry. With two, the first is also the result."""
    n_plain = sum(not each.startswith(SHIFTS) for each in operands)
    first, *second = operands[n_plain - 2 :]
    value = effects.read(first)
    if first == "r15" and second[0][0] == "#":
        value = value & ~3
    return value, *flexible(effects, tuple(second))


def _finish(effects: Effects, target: str | None, result: Value, flags: bool) -> None:
    if flags and target == "r15":
        raise UnsupportedError  # That returns from an exception.
    if target:
        effects.write(target, result)
    else:
        # No register keeps what a comparison computes, but the arithmetic unit has seen it.
        effects.results.append(Result(result & WORD, 32))
    if flags:
        set_sign_and_zero(effects, result)


def _logical(
    combine: Callable[[Value, Value], Value],
    effects: Effects,
    operands: Operands,
    *,
    flags: bool,
    keep: bool = True,
) -> None:
    a, b, carry = _sources(effects, operands)
    _finish(effects, operands[0] if keep else None, combine(a, b), flags)
    if flags:
        effects.written[C] = carry


def _add(
    form: tuple[int, int, int | None],
    effects: Effects,
    operands: Operands,
    *,
    flags: bool,
    keep: bool = True,
) -> None:
    """`form` is what to flip in each operand, and the carry in: None for the flag."""
    a, b, _ = _sources(effects, operands)
    a, b = a ^ form[0], b ^ form[1]
    total = a + (b + (effects.state(C) if form[2] is None else form[2]))
    _finish(effects, operands[0] if keep else None, total, flags)
    if flags:
        effects.written |= {C: total.field(32, 1), V: ((a ^ total) & (b ^ total)).field(31, 1)}


def _move(flip: int, effects: Effects, operands: Operands, *, flags: bool) -> None:
    value, carry = flexible(effects, operands[1:])
    _finish(effects, operands[0], value ^ flip, flags)
    if flags:
        effects.written[C] = carry


def _shift(kind: str, effects: Effects, operands: Operands, *, flags: bool) -> None:
    source, how = (operands[1], kind) if kind == "rrx" else (operands[-2], f"{kind} {operands[-1]}")
    _move(0, effects, (operands[0], source, how), flags=flags)


def _move_top(effects: Effects, operands: Operands) -> None:
    low = effects.read(operands[0], operand=False) & 0xFFFF
    effects.write(operands[0], low | number(operands[1]) << 16)


def _address(effects: Effects, operands: Operands) -> None:
    effects.write(operands[0], (effects.read("r15") & ~3) + number(operands[1]))


_ADD, _SUBTRACT = (0, 0, 0), (0, WORD, 1)
_MAY_SET_FLAGS = {
    "and": partial(_logical, operator.and_),
    "eor": partial(_logical, operator.xor),
    "orr": partial(_logical, operator.or_),
    "bic": partial(_logical, lambda a, b: a & (b ^ WORD)),
    "orn": partial(_logical, lambda a, b: a | b ^ WORD),
    "add": partial(_add, _ADD),
    "adc": partial(_add, (0, 0, None)),
    "sub": partial(_add, _SUBTRACT),
    "sbc": partial(_add, (0, WORD, None)),
    "rsb": partial(_add, (WORD, 0, 1)),
    "rsc": partial(_add, (WORD, 0, None)),
    "mov": partial(_move, 0),
    "mvn": partial(_move, WORD),
    **{kind: partial(_shift, kind) for kind in SHIFTS},
}
_COMPARISONS = {"tst": "and", "teq": "eor", "cmp": "sub", "cmn": "add"}

LOWERINGS: dict[str, Lowering] = {
    **{name: partial(lower, flags=False) for name, lower in _MAY_SET_FLAGS.items()},
    **{f"{name}s": partial(lower, flags=True) for name, lower in _MAY_SET_FLAGS.items()},
    **{f"{name}w": partial(_MAY_SET_FLAGS[name], flags=False) for name in ("add", "sub", "mov")},
    **{
        name: partial(_MAY_SET_FLAGS[like], flags=True, keep=False)
        for name, like in _COMPARISONS.items()
    },
    "movt": _move_top,
    "adr": _address,
}
