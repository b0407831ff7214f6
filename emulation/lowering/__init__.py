"""ARM, Thumb-2 and NEON integer instructions, as micro-operations with their leakage."""

from collections.abc import Iterable

from .decoding import Instruction, UnsupportedError, number
from .effects import Effects, Lowering
from .families import arithmetic, branches, fields, multiplies, neon_bits, neon_lanes, transfers
from .leakage import MODELS
from .values import Operation

LOWERINGS: dict[str, Lowering] = {
    name: lowering
    for family in (arithmetic, multiplies, fields, branches, transfers, neon_bits, neon_lanes)
    for name, lowering in family.LOWERINGS.items()
}
# What the recording puts in the place of a random function. The operand is the bytes taken.
STAND_INS = RETURNS_RANDOM, FILLS_RANDOM = "(returns random)", "(fills random)"


def lower(instruction: Instruction, models: Iterable[str]) -> list[Operation]:
    """Raises UnsupportedError for anything whose effect is not known in full."""
    effects = Effects(instruction)
    if instruction.name in STAND_INS:
        size = number(instruction.operands[0])
        branches.stand_in(effects, size, fills=instruction.name == FILLS_RANDOM)
    elif instruction.name in LOWERINGS:
        LOWERINGS[instruction.name](effects, instruction.operands)
    else:
        raise UnsupportedError
    for model in models:
        MODELS[model](effects)
    return effects.commit()
