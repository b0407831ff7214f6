"""A masked gadget's operations as variables of a factor graph, one for each lane."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count

from ....errors import InputError
from ....errors.wording import listed
from ....masking.graph import Gadget, Operation, OperationKind
from .variables import GraphStructure, GraphVariable, LookupTable

Lanes = list[GraphVariable]
GadgetInput = GraphVariable | Sequence[GraphVariable]


def trace_gadget(
    structure: GraphStructure, gadget: Gadget, inputs: Mapping[str, GadgetInput]
) -> dict[str, GraphVariable]:
    given = _checked_inputs(structure, gadget, inputs)
    size, lanes = next(iter(given.values()))[0].size, gadget.lanes
    traced_before = len(structure.variables)
    times = None
    if field := gadget.field:
        times = LookupTable(field.multiply(field.elements[:, None], field.elements))

    def fresh() -> GraphVariable:
        return GraphVariable(structure, size, per_trace=True)

    def traced(operation: Operation) -> Lanes:
        operands = [words[position] for position in operation.operands]
        match operation.kind:
            case OperationKind.RANDOM | OperationKind.INPUT:
                return [fresh() for _ in range(lanes)]
            case OperationKind.BROADCAST:
                return [fresh()] * lanes
            case OperationKind.XOR:
                return list(map(operator.xor, *operands))
            case OperationKind.AND:
                return list(map(operator.and_, *operands))
            case OperationKind.ROTATE:
                return operands[0][operation.amount :] + operands[0][: operation.amount]
            case OperationKind.MULTIPLY:
                if times is None:
                    raise InputError(f"{gadget.name} multiplies, but its Tracer has no field.")
                return [times[pair] for pair in zip(*operands, strict=True)]
            case OperationKind.LOOK_UP:
                table = LookupTable(operation.table)
                return [table[lane] for lane in operands[0]]
            case OperationKind.NOT:
                return [~lane for lane in operands[0]]
            case OperationKind.REGISTER:
                return operands[0]

    words: dict[int, Lanes] = {}
    named: list[tuple[str, GraphVariable]] = []
    for name, positions in gadget.inputs.items():
        shares = given[name]
        named.append((name, reduce(operator.xor, shares)))
        if len(shares) == 1:
            masks = [fresh() for _ in range(gadget.shares - 1)]
            shares = [reduce(operator.xor, masks, shares[0]), *masks]
        words |= {at: shares[i * lanes : (i + 1) * lanes] for i, at in enumerate(positions)}
    # What is computed twice is one variable, so that its evidence adds up, and makes no loop.
    computed: dict[Operation, Lanes] = {}
    for position, operation in enumerate(gadget.operations):
        if position not in words:
            formula = replace(operation, name="")
            repeated = computed.get(formula) if operation.operands else None
            words[position] = computed[formula] = repeated or traced(operation)
    for name, positions in gadget.outputs.items():
        shares = [lane for position in positions for lane in words[position]]
        named.append((name, reduce(operator.xor, shares)))
        named += [(f"{name}[{i}]" if lanes > 1 else f"{name}{i}", s) for i, s in enumerate(shares)]
    for position, operation in enumerate(gadget.operations):
        for i, lane in enumerate(words[position]):
            named.append((f"{operation.name}[{i}]" if lanes > 1 else operation.name, lane))
    return _by_name(named, set(structure.variables[traced_before:]))


def _checked_inputs(
    structure: GraphStructure, gadget: Gadget, inputs: Mapping[str, GadgetInput]
) -> dict[str, Lanes]:
    if not isinstance(gadget, Gadget):
        raise InputError(f"{gadget!r:.60} is no gadget. Give one such as masking.isw_and(3).")
    if not inputs or set(inputs) != set(gadget.inputs):
        raise InputError(f"{gadget.name} takes {listed(gadget.inputs)}. Give each as a keyword.")
    given = {
        name: [structure.own(share) for share in (each if isinstance(each, Sequence) else [each])]
        for name, each in inputs.items()
    }
    sizes = {share.size for shares in given.values() for share in shares}
    if gadget.field:
        sizes.add(gadget.field.size)
    if len(sizes) != 1 or any(len(each) not in (1, gadget.shares) for each in given.values()):
        values = f"{gadget.field.size} values" if gadget.field else "one size"
        raise InputError(
            f"Each input of {gadget.name} is a variable or a list of {gadget.shares} shares, "
            f"all of {values}."
        )
    return given


def _by_name(
    named: list[tuple[str, GraphVariable]], unnamed: set[GraphVariable]
) -> dict[str, GraphVariable]:
    """A name that is taken by another variable gets a number, as in `r#2`."""
    variables: dict[str, GraphVariable] = {}
    for name, variable in named:
        tries = (f"{name}#{number}" if number > 1 else name for number in count(1))
        free = next(each for each in tries if variables.setdefault(each, variable) is variable)
        if variable in unnamed:
            variable.name = free
            unnamed.remove(variable)
    return variables
