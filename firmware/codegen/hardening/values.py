"""What ARM's and NEON's operations make of public numbers and of labels."""

import operator
from collections.abc import Callable, Sequence

from .bits import ALL, WORD_BITS, SumOfAtoms
from .labels import Labeller, ShareLabel

# None is public too, but its number is not known.
Value = ShareLabel | int | None

_NUMERIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "eor": operator.xor,
    "and": operator.and_,
    "orr": operator.or_,
    "bic": lambda a, b: a & ~b,
    "mvn": lambda a: ~a,
    "lsl": operator.lshift,
    "lsr": operator.rshift,
}


def operate(labeller: Labeller, name: str, operands: Sequence[Value], width: int = ALL) -> Value:
    """Return the result of an operation, which has no bits but those in `width`."""
    labels = [each for each in operands if isinstance(each, ShareLabel)]
    numbers = [each for each in operands if isinstance(each, int)]
    if not labels:
        is_known = name in _NUMERIC and len(numbers) == len(operands)
        return _NUMERIC[name](*numbers) & ALL if is_known else None
    word, bits = labels[0], [each.bits for each in labels if each.bits]
    if name in ("eor", "mvn"):
        return labeller.xor(*labels) if len(labels) == 2 else word
    if name == "ror" and labeller.packed:
        return labeller.rotated(word, numbers[0])
    algebra, result = labeller.algebra, None
    if algebra:
        result = _linear(name, bits, numbers, is_first=operands[0] is word)
        if result is None:
            bitwise = name in ("and", "orr", "bic")
            if name == "and":
                width = bits[0].occupied & bits[-1].occupied
            result = algebra.function(bits, width, bitwise=bitwise)
    return labeller.function((name, *numbers), labels, result)


def cut(labeller: Labeller, value: Value, first: int, size: int) -> Value:
    """Return `size` bytes of a word, from its byte `first` on."""
    if first:
        value = operate(labeller, "lsr", (value, 8 * first))
    if 8 * (first + size) < WORD_BITS:
        value = operate(labeller, "and", (value, (1 << 8 * size) - 1))
    return value


def _linear(
    name: str, words: Sequence[SumOfAtoms], numbers: Sequence[int], *, is_first: bool
) -> SumOfAtoms | None:
    """Return the result of an operation that only moves or drops bits, and else None."""
    if name == "orr" and len(words) == 2 and not words[0].occupied & words[1].occupied:
        return words[0] ^ words[1]
    if len(words) != 1 or len(numbers) != 1 or not (is_first or name == "and"):
        return None
    [word], [number] = words, numbers
    match name:
        case "and" | "bic":
            return word.moved(0, number if name == "and" else ~number)
        case "lsl" | "lsr":
            return word.moved(number if name == "lsl" else -number, ALL)
        case "ror":
            return word.moved(-number, ALL) ^ word.moved(WORD_BITS - number, ALL)
    return None
