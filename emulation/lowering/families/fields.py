"""The core's instructions on parts of a register: bit fields, extension, reversal and packing."""

from collections.abc import Callable
from functools import partial
from itertools import product

from ..decoding import number
from ..effects import GE, Effects, Lowering
from ..values import Value, join, ones, split
from .arithmetic import SHIFTS, Operands, flexible


def _unary(formula: Callable[[Value], Value], effects: Effects, operands: Operands) -> None:
    effects.write(operands[0], formula(effects.read(operands[1])))


def _extract(signed: bool, effects: Effects, operands: Operands) -> None:
    target, source, low, bits = operands
    effects.write(target, effects.read(source).field(number(low), number(bits), signed=signed))


def _insert(effects: Effects, operands: Operands) -> None:
    target, *source, low, bits = operands
    before, new = effects.read(target), effects.read(source[0]) if source else effects.zero
    effects.write(target, before.blend(new << number(low), ones(number(bits)) << number(low)))


def _extend(signed: bool, bits: int, lane: int, effects: Effects, operands: Operands) -> None:
    """Widen the low `bits` of each lane of the last operand, and add them to the one before."""
    n_plain = sum(not each.startswith(SHIFTS) for each in operands)
    addend = effects.read(operands[1]) if n_plain == 3 else effects.zero
    source, _ = flexible(effects, operands[n_plain - 1 :])
    sums = [source.field(at, bits, signed=signed) + (addend >> at) for at in range(0, 32, lane)]
    effects.write(operands[0], join(sums, lane)[0])


def _pack(kept: int, effects: Effects, operands: Operands) -> None:
    first = effects.read(operands[1])
    effects.write(operands[0], flexible(effects, operands[2:])[0].blend(first, kept))


def _saturate(signed: bool, effects: Effects, operands: Operands) -> None:
    value = flexible(effects, operands[2:])[0].field(0, 32, signed=True)
    effects.write(operands[0], value.saturated(number(operands[1]), signed=signed))


def _parallel(signed: bool, adds: bool, bits: int, effects: Effects, operands: Operands) -> None:
    a, b = (split([effects.read(each)], bits, signed=signed)[: 32 // bits] for each in operands[1:])
    lanes = [x + y if adds else x - y for x, y in zip(a, b, strict=True)]
    effects.write(operands[0], join(lanes, bits)[0])
    least = 1 << bits if adds and not signed else 0
    effects.written[GE] = join([lane.less(least) - 1 for lane in lanes], bits)[0]


def _select(effects: Effects, operands: Operands) -> None:
    a, b = map(effects.read, operands[1:])
    effects.write(operands[0], b.blend(a, effects.state(GE)))


_SIGNS = (("s", True), ("u", False))
LOWERINGS: dict[str, Lowering] = {
    "clz": partial(_unary, lambda x: x.leading_zeros(32)),
    "rbit": partial(_unary, lambda x: x.reversed_within(32, 1)),
    "rev": partial(_unary, lambda x: x.reversed_within(32, 8)),
    "rev16": partial(_unary, lambda x: x.reversed_within(16, 8)),
    "revsh": partial(_unary, lambda x: x.reversed_within(16, 8).field(0, 16, signed=True)),
    "bfi": _insert,
    "bfc": _insert,
    "pkhbt": partial(_pack, 0x0000_FFFF),
    "pkhtb": partial(_pack, 0xFFFF_0000),
    "sel": _select,
    **{f"{sign}bfx": partial(_extract, signed) for sign, signed in _SIGNS},
    **{f"{sign}sat": partial(_saturate, signed) for sign, signed in _SIGNS},
    **{
        f"{sign}xt{add}{name}": partial(_extend, signed, bits, lane)
        for (sign, signed), add in product(_SIGNS, ("", "a"))
        for name, bits, lane in (("b", 8, 32), ("h", 16, 32), ("b16", 8, 16))
    },
    **{
        f"{sign}{name}{bits}": partial(_parallel, signed, name == "add", bits)
        for (sign, signed), name, bits in product(_SIGNS, ("add", "sub"), (8, 16))
    },
}
