"""Branches, the instructions that change no data, and the stand-in for a random function."""

from functools import partial

from ..decoding import number
from ..effects import BUSES, LR, PC, POOL, WORD, Effects, Lowering
from .arithmetic import Operands
from .transfers import addressed


def _branch(links: bool, effects: Effects, operands: Operands) -> None:
    at, (target,) = effects.instruction, operands
    direct = target[0] == "#"
    effects.write("r15", effects.constant(number(target)) if direct else effects.read(target))
    if links:
        effects.write("r14", effects.constant(at.following + at.thumb))


def _branch_on_zero(negated: int, effects: Effects, operands: Operands) -> None:
    taken = effects.read(operands[0]).below(1) ^ negated
    effects.write("r15", taken.choose(number(operands[1]), effects.instruction.following))


def _table_branch(size: int, effects: Effects, operands: Operands) -> None:
    entry = effects.load(addressed(effects, operands, aligned_pc=False), size)
    effects.write("r15", (entry << 1) + effects.instruction.following)


def _nothing(effects: Effects, operands: Operands) -> None:
    pass


def stand_in(effects: Effects, size: int, *, fills: bool) -> None:
    """Take `size` bytes from the pool: into r0 and r1, or into the buffer that r0 points to.

    A fill leaks nothing. One sample for a whole buffer would say less of each word than the load
    that fetches it later, and a uniform word hides whatever it overwrites.
    """
    pool, target = effects.state(POOL), effects.state(LR)
    if fills:
        for at in range(0, size, 8):
            width = min(size - at, 8)
            effects.store(effects.state(0) + at & WORD, width, effects.load(pool + at, width))
        effects.hide()
        # A trace that asks for another length has left the recording.
        target = (effects.state(1) ^ size).below(1).choose(target, 0)
        effects.write("r0", effects.zero)
    else:
        for at in range(0, size, 4):
            effects.write(f"r{at // 4}", effects.load(pool + at, min(size, 4)))
    effects.written |= {POOL: pool + size, PC: target}


def call_again(effects: Effects, operands: Operands) -> None:
    """Pass new arguments, and let the buses fall idle. Nothing of that leaks.

    Each operand is `TO FROM SIZE`: a register or an address gets the bytes at another address.
    """
    for operand in operands:
        target, source, size = operand.split()
        for at in range(0, int(size), 8):
            width = min(int(size) - at, 8)
            value = effects.load(effects.constant(int(source) + at), width)
            if target[0] == "r":
                effects.write(target, value)
            else:
                effects.store(effects.constant(int(target) + at), width, value)
    effects.hide()
    effects.written |= dict.fromkeys(BUSES, effects.zero)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("b", "bx"), partial(_branch, False)),
    **dict.fromkeys(("bl", "blx"), partial(_branch, True)),
    "cbz": partial(_branch_on_zero, 0),
    "cbnz": partial(_branch_on_zero, 1),
    "tbb": partial(_table_branch, 1),
    "tbh": partial(_table_branch, 2),
    **dict.fromkeys(("it", "nop", "dmb", "dsb", "isb", "pld", "pldw", "pli"), _nothing),
}
