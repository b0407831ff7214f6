"""ARM, Thumb-2 and NEON integer instructions, and what each of them reads and writes."""

from . import arithmetic, neon, transfers
from .decoding import Instruction, UnsupportedError, number
from .effects import Effects, Lowering

LOWERINGS: dict[str, Lowering] = (
    arithmetic.DATA_PROCESSING
    | arithmetic.MULTIPLIES
    | arithmetic.BIT_FIELDS
    | transfers.BRANCHES
    | transfers.TRANSFERS
    | neon.NEON_BITS
    | neon.NEON_LANES
)
# What the recording puts in the place of a random function. The operand is the bytes taken.
STAND_INS = RETURNS_RANDOM, FILLS_RANDOM = "(returns random)", "(fills random)"
# What it puts between two calls.
CALLS_AGAIN = "(calls again)"


def effects_of(instruction: Instruction) -> Effects:
    """Raises UnsupportedError for anything whose effect is not known in full."""
    effects = Effects(instruction)
    if instruction.name in STAND_INS:
        size = number(instruction.operands[0])
        transfers.stand_in(effects, size, fills=instruction.name == FILLS_RANDOM)
    elif instruction.name == CALLS_AGAIN:
        transfers.call_again(effects, instruction.operands)
    elif instruction.name in LOWERINGS:
        LOWERINGS[instruction.name](effects, instruction.operands)
    else:
        raise UnsupportedError
    return effects
