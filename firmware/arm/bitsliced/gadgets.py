"""A gadget's graph as a function on sharings in memory, one instruction for each operation."""

from collections.abc import Mapping

from ....masking.graph import Gadget, Kind
from ...generator import Step, line
from ..assembly import on_stack, stack_bytes
from .straight import CPU, straight_code

# r0 points at the sharings, and r12 at the random words.
REGISTERS = (*(f"r{number}" for number in range(1, 12)), "lr")


def gadget_function(
    name: str, gadget: Gadget, offsets: Mapping[str, int], stride: int
) -> list[str]:
    """Share s of each input and output lies at r0 + `offsets`[its name] + s * `stride`.

    The sums keep the graph's order and operands. Only the products and the loads move, to just
    before their first use. An output may lie on an input whose shares are each read once.
    """
    places = {
        position: f"[r0, #{offsets[port] + share * stride}]"
        for port, positions in (gadget.inputs | gadget.outputs).items()
        for share, position in enumerate(positions)
    }
    stored = {
        position: f"{port}{share}"
        for port, positions in gadget.outputs.items()
        for share, position in enumerate(positions)
    }
    steps, sources = [], {}
    for position, operation in enumerate(gadget.operations):
        value, operands = str(position), tuple(map(str, operation.operands))
        if operation.kind is Kind.INPUT:
            sources[value] = Step(f"ldr {{out}}, {places[position]}", value, (), operation.name)
        elif operation.kind is Kind.RANDOM:
            steps.append(Step("ldr {out}, [r12], #4", value, (), f"{operation.name}: fresh"))
        elif operation.kind is Kind.AND:
            sources[value] = Step(CPU.template(Kind.AND), value, operands, operation.name)
        else:
            template = CPU.template(operation.kind, operation.amount)
            steps.append(Step(template, value, operands, gadget.formula(position)))
        if position in stored:
            store = f"str {{0}}, {places[position]}"
            steps.append(Step(store, f"{value}!", (value,), stored[position]))
    code = straight_code(steps, sources, REGISTERS)
    return [
        line(f"function {name}"),
        line("push {lr}"),
        *on_stack(stack_bytes(code.slots), code.lines),
        line("pop {pc}"),
    ]
