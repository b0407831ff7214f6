"""The core's multiplications and divisions."""

from collections.abc import Callable
from functools import partial
from itertools import product

from ..effects import Effects, Lowering
from ..values import Value
from .arithmetic import Operands, set_sign_and_zero

Formula = Callable[[Value, Value, Value], Value]  # Of both factors, and the accumulator or 0.


def _short(formula: Formula, effects: Effects, operands: Operands, *, flags: bool = False) -> None:
    a, b, *rest = map(effects.read, operands[1:])
    result = formula(a, b, rest[0] if rest else effects.zero)
    effects.write(operands[0], result)
    if flags:
        set_sign_and_zero(effects, result)


def _long(
    formula: Formula, adds: bool, effects: Effects, operands: Operands, *, flags: bool = False
) -> None:
    low, high, a, b = operands
    factors = effects.read(a), effects.read(b)
    before = effects.read(low) | effects.read(high) << 32 if adds else effects.zero
    result = formula(*factors, before)
    effects.write(low, result)
    effects.write(high, result >> 32)
    if flags:
        set_sign_and_zero(effects, result, 64)


def _word(value: Value) -> Value:
    return value.field(0, 32, signed=True)


def _half(value: Value, which: str) -> Value:
    return value.field(16 * (which == "t"), 16, signed=True)


def _unsigned(a: Value, b: Value, c: Value) -> Value:
    return a * b + c


def _signed(a: Value, b: Value, c: Value) -> Value:
    return _word(a) * _word(b) + c


def _halves(x: str, y: str, a: Value, b: Value, c: Value) -> Value:
    return _half(a, x) * _half(b, y) + c


def _word_by_half(y: str, a: Value, b: Value, c: Value) -> Value:
    return (_word(a) * _half(b, y) >> 16) + c


def _dual(sign: int, crossed: str, a: Value, b: Value, c: Value) -> Value:
    first, second = "tb" if crossed else "bt"
    return _halves("b", first, a, b, c) + _half(a, "t") * _half(b, second) * sign


def _top(sign: int, rounded: str, a: Value, b: Value, c: Value) -> Value:
    return (c << 32) + _word(a) * _word(b) * sign + (1 << 31 if rounded else 0) >> 32


def _table() -> dict[str, Lowering]:
    table: dict[str, Lowering] = {
        "mls": partial(_short, lambda a, b, c: c - a * b),
        "udiv": partial(_short, lambda a, b, _: a.divided(b)),
        "sdiv": partial(_short, lambda a, b, _: _word(a).divided(_word(b))),
        "umaal": partial(_long, lambda a, b, c: a * b + c.field(0, 32) + (c >> 32), True),
    }
    for s in ("", "s"):
        for name in ("mul", "mla"):
            table[name + s] = partial(_short, _unsigned, flags=bool(s))
        for (kind, formula), name in product((("u", _unsigned), ("s", _signed)), ("mull", "mlal")):
            table[kind + name + s] = partial(_long, formula, name == "mlal", flags=bool(s))
    for x, y in product("bt", repeat=2):
        table[f"smul{x}{y}"] = table[f"smla{x}{y}"] = partial(_short, partial(_halves, x, y))
        table[f"smlal{x}{y}"] = partial(_long, partial(_halves, x, y), True)
        table[f"smulw{y}"] = table[f"smlaw{y}"] = partial(_short, partial(_word_by_half, y))
    for (name, sign), x in product((("ad", 1), ("sd", -1)), ("", "x")):
        table[f"smu{name}{x}"] = table[f"sml{name}{x}"] = partial(_short, partial(_dual, sign, x))
        table[f"sml{name[0]}ld{x}"] = partial(_long, partial(_dual, sign, x), True)
    for (name, sign), r in product((("smmul", 1), ("smmla", 1), ("smmls", -1)), ("", "r")):
        table[name + r] = partial(_short, partial(_top, sign, r))
    return table


LOWERINGS = _table()
