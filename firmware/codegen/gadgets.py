"""Writes each gadget's graph as one macro, and a circuit as a block that calls those macros."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum
from itertools import permutations
from typing import NamedTuple

from ...masking.circuit import Circuit, GateKind
from ...masking.graph import Gadget, OperationKind
from ...masking.probes import expand
from .allocation import Block, Compute, Step, allocate
from .listing import InstructionSet, line, write_actions

ONES = "ones"
_RANDOMS = {
    OperationKind.RANDOM: "fresh, for each share",
    OperationKind.BROADCAST: "fresh, the same in each share",
}
_MACROS: dict[GateKind, tuple[str, str]] = {
    "and": ("masked_and {out}, {0}, {1}", "{0} & {1}"),
    "refresh": ("masked_refresh {out}, {0}", "refresh({0})"),
}

# Places a gadget's words in registers so that no overwrite combines shares.
#
# A write leaks each new bit, and its XOR with the bit that it replaces. With d shares packed in a
# word, any d - 1 such bits of one write are independent of the secrets if
#
# 1. the old or the new word is a constant, or the write is an XOR in place, since each bit is then
#    a value of the verified gadget; or
# 2. the new word is made only of fresh randoms, none of which is in the old one; or
# 3. a lane of the old and the new word together depend on one share of each input at most.
#
# Outside gadgets, lane i holds only share i, so the third rule is always met. Inside, a search
# finds the placement that needs the fewest wipes. It may make a random word early, so that it parts
# two words that must not meet, and leaves every other operation in its place.
#
# Between gadgets, the last scratch register is *blank*: it holds a constant, or a random that the
# last output can spare, being uniformly shared without it. The others may hold anything.


class RegisterWrite(NamedTuple):
    """The word at `position` in the graph goes to `register`. No position means a wipe."""

    position: int | None
    register: str


class _Left(Enum):
    """What a register holds when that is no word of this gadget."""

    BLANK = "a constant or a spare random"
    SHARING = "share i of anything in lane i"
    ANYTHING = "any word of an earlier gadget"


_Content = int | _Left


class _State(NamedTuple):
    made: frozenset[int]
    held: tuple[_Content, ...]


def place_words(gadget: Gadget, output: str, scratch: Sequence[str]) -> list[RegisterWrite]:
    """Return the writes of a gadget on packed shares, which leave its result in `output`.

    Its inputs must be shared independently of each other, and lie in other registers.
    """
    if gadget.lanes != gadget.shares or len(gadget.outputs) != 1:
        raise ValueError(f"{gadget.name} must have packed shares and one output to be hardened")
    rules, registers = _Rules(gadget), [output, *scratch]
    inputs = frozenset(position for [position] in gadget.inputs.values())
    start = _State(inputs, (_Left.SHARING, *[_Left.ANYTHING] * (len(scratch) - 1), _Left.BLANK))

    # Each pass makes one more word, and keeps the shortest way to each state.
    ways: dict[_State, list[RegisterWrite]] = {start: []}
    for _ in range(len(gadget.operations) - len(inputs)):
        longer: dict[_State, list[RegisterWrite]] = {}
        for state, way in ways.items():
            for after, writes in rules.moves(state, registers):
                if after not in longer or len(way) + len(writes) < len(longer[after]):
                    longer[after] = way + writes
        ways = longer

    complete = [
        way if rules.is_spare(state.held[-1]) else [*way, RegisterWrite(None, scratch[-1])]
        for state, way in ways.items()
    ]
    if not complete:
        raise ValueError(f"{gadget.name} needs more than {len(scratch)} scratch registers")
    return min(complete, key=len)


class _Rules:
    def __init__(self, gadget: Gadget) -> None:
        self.operations, self.shares = gadget.operations, gadget.shares
        [[result]] = gadget.outputs.values()
        # The output register holds the running sum, from its first term on, and nothing else.
        self.sums = [result]
        while self.operations[self.sums[-1]].kind is OperationKind.XOR:
            self.sums.append(self.operations[self.sums[-1]].operands[0])
        wires, self.inputs = expand(gadget)
        self.output_randoms = [wire.randoms for wire in wires[-gadget.lanes :]]

        # For each word: the shares in its lane 0, the randoms in any lane, and who reads it.
        self.sees: dict[_Content, frozenset[str]] = {
            _Left.BLANK: frozenset(),
            _Left.SHARING: frozenset(shares[0] for shares in self.inputs.values()),
        }
        self.randoms: list[frozenset[str]] = []
        self.readers: list[set[int]] = [set() for _ in self.operations]
        for position, operation in enumerate(self.operations):
            lanes = wires[position * gadget.lanes : (position + 1) * gadget.lanes]
            self.sees[position] = frozenset[str]().union(*lanes[0].monomials)
            self.randoms.append(frozenset[str]().union(*(lane.randoms for lane in lanes)))
            for operand in operation.operands:
                self.readers[operand].add(position)

    def moves(
        self, state: _State, registers: list[str]
    ) -> Iterator[tuple[_State, list[RegisterWrite]]]:
        """Yield each way to make the next word, or the next one that is only random."""
        waiting = [p for p in range(len(self.operations)) if p not in state.made]
        early = [p for p in waiting if not self.sees[p]]
        for position in dict.fromkeys(waiting[:1] + early[:1]):
            made, operands = state.made | {position}, self.operations[position].operands
            if not state.made.issuperset(operands):
                continue
            for index, old in enumerate(state.held):
                needed = isinstance(old, int) and not self.readers[old] <= made
                if needed or (index == 0) != (position in self.sums):
                    continue
                writes = [RegisterWrite(position, registers[index])]
                if not self.may_overwrite(old, position):
                    if old in operands:
                        continue
                    writes.insert(0, RegisterWrite(None, registers[index]))
                yield (
                    _State(made, (*state.held[:index], position, *state.held[index + 1 :])),
                    writes,
                )

    def may_overwrite(self, old: _Content, new: int) -> bool:
        operation = self.operations[new]
        if operation.kind is OperationKind.XOR and old in operation.operands:
            return True
        shared = isinstance(old, int) and self.randoms[old] & self.randoms[new]
        if not self.sees[new] and not shared:
            return True
        if old is _Left.ANYTHING:
            return False
        seen = self.sees[old] | self.sees[new]
        return all(len(seen.intersection(shares)) <= 1 for shares in self.inputs.values())

    def is_spare(self, content: _Content) -> bool:
        """Whether the output is uniformly shared even for one who knows this word."""
        if isinstance(content, _Left):
            return content is _Left.BLANK
        if self.sees[content]:
            return False
        basis: list[frozenset[str]] = []
        for randoms in self.output_randoms:
            row = randoms - self.randoms[content]
            for other in basis:
                row ^= other if min(other) in row else frozenset()
            basis += [row] if row else []
        return len(basis) == self.shares - 1


def gadget_macro(
    gate: str,
    gadget: Gadget,
    scratch: Sequence[str],
    cpu: InstructionSet,
    *,
    hardened: bool = False,
) -> list[str]:
    """Return the macro that `circuit_block` calls for such a gate: outputs first, then inputs.

    It is the graph, one instruction for each operation, in the graph's order. A barrel shifter
    takes over the rotations. The macro leaves its inputs as they were, and changes only its
    outputs and `scratch`.

    If `hardened`, none of its writes combines shares: it makes some random words early, and wipes
    a register where that is not enough. The code that calls it must then be `fenced`.
    """
    steps = []
    for position, operation in enumerate(gadget.operations):
        if operation.kind is OperationKind.INPUT:
            continue
        comment = gadget.formula(position)
        if operation.kind in _RANDOMS:
            comment += f": {_RANDOMS[operation.kind]}"
        # Positions name the values, since a graph may compute two words of one name.
        operands = tuple(map(str, operation.operands))
        template = cpu.template(operation.kind, operation.amount)
        steps.append(Step(template, str(position), operands, comment))

    if not hardened:
        steps = _through_shifter(gadget, steps, cpu)

    outputs, inputs = _parameters(gadget.outputs), _parameters(gadget.inputs)
    block = Block(inputs, tuple(steps), outputs | inputs)
    if hardened:
        actions = _hardened(gadget, block, scratch, cpu)
    else:
        actions = allocate(block, [*block.outputs.values(), *scratch])
    if not all(isinstance(action, Compute) for action in actions):
        raise ValueError(f"{gadget.name} needs more than {len(scratch)} scratch registers")
    parameters = ", ".join(parameter.lstrip("\\") for parameter in block.outputs.values())
    return [
        line(f".macro masked_{gate} {parameters}"),
        *write_actions(actions, cpu).lines,
        line(".endm"),
    ]


def fenced(lines: Sequence[str], scratch: Sequence[str], cpu: InstructionSet) -> list[str]:
    """Return code that calls hardened gadgets, kept apart from other uses of their `scratch`."""

    def wipe(register: str, comment: str) -> str:
        return line(cpu.fill(cpu.zero, register), comment)

    return [
        wipe(scratch[-1], "wipe: the first gadget needs it blank"),
        *lines,
        *(wipe(register, "wipe what the last gadget left") for register in scratch),
    ]


def _through_shifter(gadget: Gadget, steps: Sequence[Step], cpu: InstructionSet) -> list[Step]:
    """Let each XOR and AND rotate an operand by itself, and drop the rotations left unread."""
    operations, fused = gadget.operations, []
    for step in steps:
        operation = operations[int(step.result)]
        # Both operations commute, so either operand may go second.
        for kept, rotated in permutations(operation.operands, 2):
            rotation = operations[rotated]
            if rotation.kind is OperationKind.ROTATE and (
                template := cpu.with_rotation(operation.kind, rotation.amount)
            ):
                operands = str(kept), str(rotation.operands[0])
                step = replace(step, template=template, operands=operands)
                break
        fused.append(step)
    read = {*_parameters(gadget.outputs), *(value for step in fused for value in step.operands)}
    return [
        step
        for step in fused
        if step.result in read or operations[int(step.result)].kind is not OperationKind.ROTATE
    ]


def _hardened(
    gadget: Gadget, block: Block, scratch: Sequence[str], cpu: InstructionSet
) -> list[Compute]:
    steps, held = {step.result: step for step in block.steps}, dict(block.inputs)
    wipe = Step(cpu.zero, "", comment="wipe")
    actions = []
    for position, register in place_words(gadget, next(iter(block.outputs.values())), scratch):
        step = wipe if position is None else steps[str(position)]
        actions.append(Compute(step, register, tuple(held[value] for value in step.operands)))
        held[step.result] = register
    return actions


def _parameters(sharings: dict[str, tuple[int, ...]]) -> dict[str, str]:
    return {
        str(position): f"\\{name}{index if len(positions) > 1 else ''}"
        for name, positions in sharings.items()
        for index, position in enumerate(positions)
    }


def circuit_block(circuit: Circuit, state: Sequence[str], cpu: InstructionSet) -> Block:
    """Return a circuit on packed shares, with input and output i in the register `state[i]`.

    The circuit must have been through `fold_complements` or `split_xnors`, which leave no XNOR.
    """
    steps, ones = [], (ONES,) if cpu.ones else ()
    if cpu.ones and circuit.count("not"):
        steps.append(Step(cpu.ones, ONES, comment="ones: adding them complements a sharing"))
    for gate in circuit.gates:
        operands = gate.operands
        if gate.kind == "xor":
            template, formula = cpu.template(OperationKind.XOR), "{0} ^ {1}"
        elif gate.kind == "not":
            template, formula, operands = cpu.complement, "~{0}", (*operands, *ones)
        else:
            template, formula = _MACROS[gate.kind]
        comment = f"{gate.name} = {formula.format(*operands)}"
        steps.append(Step(template, gate.name, operands, comment, gate.kind in _MACROS))
    return Block(
        dict(zip(circuit.inputs, state, strict=True)),
        tuple(steps),
        dict(zip(circuit.outputs, state, strict=True)),
    )
