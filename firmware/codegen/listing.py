"""Writes blocks as assembly text, and says what the generator must know of a CPU."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from ...masking.graph import OperationKind
from .allocation import Action, Block, Compute, Load, Move, Store, allocate, schedule

COMMENT_COLUMN = 44


class InstructionSet(Protocol):
    """The instructions of a CPU, on words that hold the shares of a value."""

    def template(self, kind: OperationKind, amount: int = 0) -> str:
        """Return a `Step` template for an operation of a gadget."""
        ...

    def with_rotation(self, kind: OperationKind, amount: int) -> str | None:
        """Return a template that also rotates the second operand, if one instruction can."""
        ...

    def complement(self) -> str:
        """Return a `Step` template for a NOT. Its second operand, if it has one, is `ones`."""
        ...

    def ones(self) -> str:
        """Return a `Step` template that sets every bit of share 0, and clears the other shares."""
        ...

    def zero(self) -> str:
        """Return a `Step` template that clears a register without reading it."""
        ...

    def fill(self, template: str, result: str, operands: Sequence[str]) -> str:
        """Return the instruction that a template gives with these registers."""
        ...

    def move(self, target: str, source: str) -> str: ...

    def store(self, register: str, slot: int) -> list[str]: ...

    def load(self, register: str, slot: int) -> list[str]: ...


class AssemblyText(NamedTuple):
    """Lines of assembly, and how many stack slots they use."""

    lines: list[str]
    slots: int


def line(instruction: str, comment: str = "") -> str:
    """Lay out one instruction.

    >>> line("veor d0, d1, d2")
    '    veor        d0, d1, d2'
    """
    mnemonic, _, operands = instruction.partition(" ")
    code = f"    {mnemonic:<11} {operands}"
    return f"{code:<{COMMENT_COLUMN - 1}} @ {comment}" if comment else code.rstrip()


def paragraphs(groups: Iterable[list[str]]) -> list[str]:
    """Join groups of lines, with an empty line between them."""
    return [text for group in groups for text in ("", *group)][1:]


def write_block(block: Block, registers: Sequence[str], cpu: InstructionSet) -> AssemblyText:
    """Schedule a block, allocate `registers` to it, and write it out."""
    return write_actions(plan_block(block, registers), cpu)


def plan_block(block: Block, registers: Sequence[str]) -> list[Action]:
    return allocate(schedule(block, registers), registers)


def write_actions(actions: Sequence[Action], cpu: InstructionSet) -> AssemblyText:
    # The busiest slots come first, where a CPU reaches them most cheaply.
    traffic = Counter(action.slot for action in actions if isinstance(action, Store | Load))
    rank = {slot: index for index, (slot, _) in enumerate(traffic.most_common())}
    lines = []
    for action in actions:
        match action:
            case Compute(step, result, operands):
                lines.append(line(cpu.fill(step.template, result, operands), step.comment))
            case Move(value, target, source):
                lines.append(line(cpu.move(target, source), f"move {value}"))
            case Store(value, register, slot):
                lines += [line(text, f"spill {value}") for text in cpu.store(register, rank[slot])]
            case Load(value, register, slot):
                lines += [line(text, f"reload {value}") for text in cpu.load(register, rank[slot])]
    return AssemblyText(lines, len(rank))
