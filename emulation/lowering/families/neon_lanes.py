"""NEON integer arithmetic. Each lane is widened to 64 bits, computed by itself, and put back."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from ..decoding import UnsupportedError, number
from ..effects import Effects, Lowering
from ..values import Value, join, split
from .arithmetic import Operands
from .neon_bits import lane_bits, shift_bits


@dataclass(frozen=True)
class Type:
    """The lanes' type as the mnemonic gives it: s, u, i or p, and the bits."""

    kind: str
    bits: int

    def less(self, a: Value, b: Value) -> Value:
        return a.less(b) if self.kind == "s" else a.below(b)

    def down(self, a: Value, by: Value | int) -> Value:
        return a.shifted_down(by) if self.kind == "s" else a >> by

    def rounded_down(self, a: Value, by: Value) -> Value:
        return self.down(a, by) + (self.down(a, by - 1) & 1)

    def shifted(self, a: Value, by: Value) -> Value:
        """Shift left by a signed byte."""
        by = by.field(0, 8, signed=True)
        return by.less(0).choose(self.down(a, -by), a << by)

    def times(self, a: Value, b: Value) -> Value:
        if self.kind != "p":
            return a * b
        return reduce(operator.xor, (a * (b & 1 << bit) for bit in range(self.bits)))

    def apart(self, a: Value, b: Value) -> Value:
        return self.less(a, b).choose(b - a, a - b)

    def clamped(self, a: Value, bits: int = 0, *, signed: bool = True) -> Value:
        if self.bits == 64 and (not bits or self.kind == "u"):
            raise UnsupportedError  # The exact value needs more than 64 signed bits.
        return a.saturated(bits or self.bits, signed=signed and self.kind == "s")


Formula = Callable[..., Value]  # Of the type, and one lane of each source.


def _lanewise(
    formula: Formula,
    effects: Effects,
    operands: Operands,
    *,
    scale: float = 1,
    adds: int = 0,
    pairs: bool = False,
    wide_first: bool = False,
) -> None:
    """`scale` is a result lane's width over a source's. `adds` accumulates, with its sign."""
    lanes = Type(effects.instruction.types[0][0], lane_bits(effects))
    if lanes.kind == "f" or (lanes.kind, lanes.bits) == ("p", 64):
        raise UnsupportedError
    target, out, signed = operands[0], int(lanes.bits * scale), lanes.kind == "s"
    count = (128 if target[0] == "q" else 64) // out

    def source(operand: str, bits: int) -> list[Value]:
        if operand[0] == "#":
            return [effects.constant(number(operand))] * count
        if operand.endswith("]"):
            return [effects.read_lane(operand, bits).field(0, bits, signed=signed)] * count
        return split(effects.read_vector(operand), bits, signed=signed)

    widths = (out if wide_first else lanes.bits, lanes.bits)
    sources = list(map(source, operands[1:], widths))
    if pairs:
        together = [lane for each in sources for lane in each]
        sources = [together[::2], together[1::2]]
    results = [formula(lanes, *values) for values in zip(*sources, strict=True)]
    if adds:
        before = split(effects.read_vector(target), out)
        results = list(map(operator.add if adds > 0 else operator.sub, before, results))
    effects.write_vector(target, join(results, out))


def _shift_left(effects: Effects, operands: Operands) -> None:
    if operands[2][0] == "#":
        shift_bits(True, False, effects, operands)
    else:
        _lanewise(Type.shifted, effects, operands)


def _shift_right(effects: Effects, operands: Operands) -> None:
    if effects.instruction.types[0][0] == "u":
        shift_bits(False, False, effects, operands)
    else:
        _lanewise(Type.down, effects, operands)


def _sum(_: Type, a: Value, b: Value) -> Value:
    return a + b


def _difference(_: Type, a: Value, b: Value) -> Value:
    return a - b


def _larger(lanes: Type, a: Value, b: Value) -> Value:
    return lanes.less(a, b).choose(b, a)


def _smaller(lanes: Type, a: Value, b: Value) -> Value:
    return lanes.less(a, b).choose(a, b)


def _ones_in_byte(_: Type, a: Value) -> Value:
    return reduce(operator.add, (a.field(bit, 1) for bit in range(8)))


def _doubled_high(rounds: int, lanes: Type, a: Value, b: Value) -> Value:
    return lanes.clamped((a * b + (rounds << lanes.bits - 2)).shifted_down(lanes.bits - 1))


def _of(formula: Formula, **form: float) -> Lowering:
    return partial(_lanewise, formula, **form)  # pyright: ignore[reportArgumentType]


LOWERINGS: dict[str, Lowering] = {
    "vadd": _of(_sum),
    "vaddl": _of(_sum, scale=2),
    "vaddw": _of(_sum, scale=2, wide_first=True),
    "vaddhn": _of(lambda t, a, b: a + b >> t.bits // 2, scale=0.5),
    "vpadd": _of(_sum, pairs=True),
    "vpaddl": _of(_sum, scale=2, pairs=True),
    "vpadal": _of(_sum, scale=2, pairs=True, adds=1),
    "vhadd": _of(lambda t, a, b: a + b >> 1),
    "vrhadd": _of(lambda t, a, b: a + b + 1 >> 1),
    "vqadd": _of(lambda t, a, b: t.clamped(a + b)),
    "vsub": _of(_difference),
    "vsubl": _of(_difference, scale=2),
    "vsubw": _of(_difference, scale=2, wide_first=True),
    "vsubhn": _of(lambda t, a, b: a - b >> t.bits // 2, scale=0.5),
    "vhsub": _of(lambda t, a, b: a - b >> 1),
    "vqsub": _of(lambda t, a, b: t.clamped(a - b)),
    "vabd": _of(Type.apart),
    "vabdl": _of(Type.apart, scale=2),
    "vaba": _of(Type.apart, adds=1),
    "vabal": _of(Type.apart, scale=2, adds=1),
    "vabs": _of(lambda t, a: t.apart(a, a.constant(0))),
    "vneg": _of(lambda t, a: -a),
    "vmax": _of(_larger),
    "vmin": _of(_smaller),
    "vpmax": _of(_larger, pairs=True),
    "vpmin": _of(_smaller, pairs=True),
    "vmul": _of(Type.times),
    "vmla": _of(Type.times, adds=1),
    "vmls": _of(Type.times, adds=-1),
    "vmull": _of(Type.times, scale=2),
    "vmlal": _of(Type.times, scale=2, adds=1),
    "vmlsl": _of(Type.times, scale=2, adds=-1),
    "vqdmulh": _of(partial(_doubled_high, 0)),
    "vqrdmulh": _of(partial(_doubled_high, 1)),
    "vceq": _of(lambda t, a, b: -(a ^ b).below(1)),
    "vtst": _of(lambda t, a, b: (a & b).below(1) - 1),
    "vcgt": _of(lambda t, a, b: -t.less(b, a)),
    "vclt": _of(lambda t, a, b: -t.less(a, b)),
    "vcge": _of(lambda t, a, b: t.less(a, b) - 1),
    "vcle": _of(lambda t, a, b: t.less(b, a) - 1),
    "vcnt": _of(_ones_in_byte),
    "vclz": _of(lambda t, a: a.leading_zeros(t.bits)),
    "vshl": _shift_left,
    "vshr": _shift_right,
    "vshll": _of(lambda t, a, by: a << by, scale=2),
    "vshrn": _of(Type.down, scale=0.5),
    "vsra": _of(Type.down, adds=1),
    "vrshr": _of(Type.rounded_down),
    "vrshrn": _of(Type.rounded_down, scale=0.5),
    "vrsra": _of(Type.rounded_down, adds=1),
    "vmovl": _of(lambda t, a: a, scale=2),
    "vmovn": _of(lambda t, a: a, scale=0.5),
    "vqmovn": _of(lambda t, a: t.clamped(a, t.bits // 2), scale=0.5),
    "vqmovun": _of(lambda t, a: t.clamped(a, t.bits // 2, signed=False), scale=0.5),
}
