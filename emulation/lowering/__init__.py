"""ARM, Thumb-2 and NEON integer instructions, as micro-operations with their leakage."""

from collections.abc import Sequence

from .decoding import Instruction, UnsupportedError, number
from .effects import Effects, Lowering
from .families import arithmetic, branches, fields, multiplies, neon_bits, neon_lanes, transfers
from .leakage import count
from .values import Operation

LOWERINGS: dict[str, Lowering] = {
    name: lowering
    for family in (arithmetic, multiplies, fields, branches, transfers, neon_bits, neon_lanes)
    for name, lowering in family.LOWERINGS.items()
}
# What the recording puts in the place of a random function. The operand is the bytes taken.
STAND_INS = RETURNS_RANDOM, FILLS_RANDOM = "(returns random)", "(fills random)"
# What it puts between two calls.
CALLS_AGAIN = "(calls again)"


def effects_of(instruction: Instruction) -> Effects:
    """Raises UnsupportedError for anything whose effect is not known in full."""
    effects = Effects(instruction)
    if instruction.name in STAND_INS:
        size = number(instruction.operands[0])
        branches.stand_in(effects, size, fills=instruction.name == FILLS_RANDOM)
    elif instruction.name == CALLS_AGAIN:
        branches.call_again(effects, instruction.operands)
    elif instruction.name in LOWERINGS:
        LOWERINGS[instruction.name](effects, instruction.operands)
    else:
        raise UnsupportedError
    return effects


def lower(
    instruction: Instruction,
    models: Sequence[str],
    beside: Sequence[str] = (),
    only: int | None = None,
) -> list[Operation]:
    """Return its micro-operations, with those of `leakage.count`."""
    effects = effects_of(instruction)
    count(effects, () if instruction.name == CALLS_AGAIN else models, beside, only)
    return effects.commit()
