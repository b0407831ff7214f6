"""NEON instructions that move bits and do not compute with lanes. Masked code is mostly these."""

import operator
import re
import struct
from collections.abc import Callable
from functools import partial, reduce

from ..decoding import UnsupportedError, listed, number
from ..effects import Effects, Lowering
from ..values import ONES, Value, join, ones, repeated, split
from .arithmetic import Operands


def lane_bits(effects: Effects, default: int = 32) -> int:
    types = effects.instruction.types
    return int(types[0].lstrip("isupf")) if types else default


def _source(effects: Effects, operand: str, n_words: int) -> list[Value]:
    """A register, or an immediate in every lane."""
    if operand[0] != "#":
        return effects.read_vector(operand)
    bits = lane_bits(effects)
    if effects.instruction.types[0][0] == "f":
        packed = struct.pack("<f" if bits == 32 else "<d", float(operand[1:]))
        return [effects.constant(repeated(int.from_bytes(packed, "little"), bits))] * n_words
    # Capstone writes a small 64-bit immediate in hex, padded, and without its prefix.
    value = int(operand[1:], 16) if bits == 64 else number(operand)
    return [effects.constant(repeated(value, bits))] * n_words


def _width(name: str) -> int:
    return 2 if name[0] == "q" else 1


def _logical(formula: Callable[..., Value], effects: Effects, operands: Operands) -> None:
    sources = (_source(effects, each, _width(operands[0])) for each in operands[-2:])
    effects.write_vector(operands[0], list(map(formula, *sources)))


def _insert(formula: Callable[..., Value], effects: Effects, operands: Operands) -> None:
    target, a, b = operands
    sources = map(effects.read_vector, (a, b, target))
    effects.write_vector(target, list(map(formula, *sources)))


def _move(flip: int, effects: Effects, operands: Operands) -> None:
    target, source = operands[:2]
    if len(operands) > 2:
        _move_pair(effects, operands)
    elif re.fullmatch("[dq][0-9]+", target):
        words = _source(effects, source, _width(target))
        effects.write_vector(target, [word ^ flip for word in words])
    elif target[0] == "r":
        bits, signed = lane_bits(effects), "".join(effects.instruction.types).startswith("s")
        effects.write(target, effects.read_lane(source, bits).field(0, bits, signed=signed))
    else:
        read = {"r": effects.read, "#": lambda text: _source(effects, text, 1)[0]}
        value = read.get(source[0], partial(effects.read_lane, bits=32))(source)
        effects.write_lane(target, lane_bits(effects), value)


def _move_pair(effects: Effects, operands: Operands) -> None:
    """Move two core registers to or from a d register, or two s registers."""
    core = [each for each in operands if each[0] == "r"]
    lanes = [each for each in operands if each[0] != "r"]
    if len(lanes) == 1:
        lanes = [f"{lanes[0]}[0]", f"{lanes[0]}[1]"]
    for register, lane in zip(core, lanes, strict=True):
        if operands[0][0] == "r":
            effects.write(register, effects.read_lane(lane, 32))
        else:
            effects.write_lane(lane, 32, effects.read(register))


def _duplicate(effects: Effects, operands: Operands) -> None:
    (target, source), bits = operands, lane_bits(effects)
    value = effects.read(source) if source[0] == "r" else effects.read_lane(source, bits)
    effects.write_vector(target, [value.field(0, bits) * repeated(1, bits)] * _width(target))


def _extract(effects: Effects, operands: Operands) -> None:
    target, a, b, index = operands
    words = effects.read_vector(a) + effects.read_vector(b)
    first, by = divmod(number(index) * lane_bits(effects), 64)
    pairs = zip(words[first:], words[first + 1 :][: _width(target)], strict=False)
    effects.write_vector(target, [low >> by | high << 64 - by for low, high in pairs])


def _reverse(span: int, effects: Effects, operands: Operands) -> None:
    words, bits = effects.read_vector(operands[1]), lane_bits(effects)
    effects.write_vector(operands[0], [word.reversed_within(span, bits) for word in words])


Lanes = list[Value]


def _zipped(a: Lanes, b: Lanes) -> Lanes:
    return [lane for pair in zip(a, b, strict=True) for lane in pair]


def _permute(order: Callable[[Lanes, Lanes], Lanes], effects: Effects, operands: Operands) -> None:
    """`order` gives the lanes of both registers, one after the other."""
    if operands[0] == operands[1]:
        raise UnsupportedError  # The architecture leaves the result open.
    bits = lane_bits(effects, 64)
    words = join(order(*(split(effects.read_vector(each), bits) for each in operands)), bits)
    effects.write_vector(operands[0], words[: len(words) // 2])
    effects.write_vector(operands[1], words[len(words) // 2 :])


def _look_up(keeps: bool, effects: Effects, operands: Operands) -> None:
    target, names, indices = operands
    places = [index << 3 for index in split(effects.read_vector(indices), 8)]
    table = [effects.read_vector(name)[0] for name in listed(names)]
    # An index outside a word shifts it out altogether.
    found = [
        reduce(operator.or_, (word >> place - 64 * at for at, word in enumerate(table)))
        for place in places
    ]
    (result,) = join(found, 8)
    if keeps:
        (inside,) = join([-place.below(64 * len(table)) for place in places], 8)
        result = effects.read_vector(target)[0].blend(result, inside)
    effects.write_vector(target, [result])


def shift_bits(left: bool, inserts: bool, effects: Effects, operands: Operands) -> None:
    """Shift each lane by an immediate, filling with zeros or with what the target held."""
    (target, source, amount), bits = operands, lane_bits(effects)
    by = number(amount)
    mask = repeated(ones(bits) << by if left else ones(bits) >> by, bits)
    moved = [word << by if left else word >> by for word in effects.read_vector(source)]
    before = effects.read_vector(target) if inserts else [effects.zero] * len(moved)
    effects.write_vector(target, [a.blend(b, mask) for a, b in zip(before, moved, strict=True)])


LOWERINGS: dict[str, Lowering] = {
    "veor": partial(_logical, operator.xor),
    "vand": partial(_logical, operator.and_),
    "vorr": partial(_logical, operator.or_),
    "vbic": partial(_logical, lambda a, b: a & ~b),
    "vorn": partial(_logical, lambda a, b: a | ~b),
    "vbit": partial(_insert, lambda a, b, target: target.blend(a, b)),
    "vbif": partial(_insert, lambda a, b, target: a.blend(target, b)),
    "vbsl": partial(_insert, lambda a, b, target: b.blend(a, target)),
    "vmov": partial(_move, 0),
    "vmvn": partial(_move, ONES),
    "vdup": _duplicate,
    "vext": _extract,
    **{f"vrev{span}": partial(_reverse, span) for span in (16, 32, 64)},
    "vswp": partial(_permute, lambda a, b: b + a),
    "vzip": partial(_permute, _zipped),
    "vuzp": partial(_permute, lambda a, b: (a + b)[::2] + (a + b)[1::2]),
    "vtrn": partial(_permute, lambda a, b: _zipped(a[::2], b[::2]) + _zipped(a[1::2], b[1::2])),
    "vtbl": partial(_look_up, False),
    "vtbx": partial(_look_up, True),
    "vsli": partial(shift_bits, True, True),
    "vsri": partial(shift_bits, False, True),
}
