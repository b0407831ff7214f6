"""Writes any field circuit as masked assembly: calls of gadgets, with share-wise loops between."""

from collections.abc import Mapping
from dataclasses import dataclass

from ....masking.fields import FieldCircuit, with_needed_refreshes
from ....masking.gadgets import cprr, isw_multiply, isw_refresh
from ...generator import line, paragraphs
from ...sources import filled
from ..assembly import WORD_BYTES, constant, immediates, source_file, stack_bytes
from ..frame import require_shares
from .code import OPERANDS, RANDOM, RESULT, SCRATCH, TABLE, Code, Lanes, byte_table
from .gadgets import looped_gadget, pooled_gadget
from .multiplications import multiplication_named
from .sharewise import POINTERS, Affine, Place, affine_forms, sharewise_loop

# The stack's first words keep the routine's two pointers.
_SAVED = {"out": 0, "in": WORD_BYTES}
# A literal must lie within 4 KB of its load, so a pool follows any loop that ends so many lines on.
_POOL_EVERY = 400


@dataclass(frozen=True)
class MaskedCircuit:
    """A circuit at `shares` shares, as the routine `name`_circuit with all that it calls and reads.

    A word holds one share of one S-box, or if `packed` of 8 (in nibbles) or 4 (in bytes). The
    routine takes the inputs' sharings in a row at r1, and puts the outputs' at r0, which may be the
    same. It moves r12 past its `random_words`, and may change r0 to r11. `circuit` has had the
    refreshes put in that it needed.
    """

    name: str
    circuit: FieldCircuit
    shares: int
    lanes: Lanes
    lines: list[str]
    random_words: int

    def sources(self) -> dict[str, str]:
        """Return `name`.S and `name`.h, with a function `name` for C to call."""
        name, circuit = self.name, self.circuit
        heading = f"{circuit.name} in {self.shares} Boolean shares."
        entry = [
            line(f".global {name}"),
            line(f"function {name}"),
            line("push {r3-r11, lr}"),
            line(f"mov {RANDOM}, r2"),
            line(f"bl {name}_circuit"),
            line("pop {r3-r11, pc}"),
        ]
        size = [line(f".size {name}, . - {name}")]
        fields = {
            "heading": heading,
            "name": name,
            "NAME": name.upper(),
            "shares": self.shares,
            "bits": self.lanes.bits,
            "lanes": len(self.lanes.shifts),
            "lane_bits": self.lanes.width,
            "inputs": circuit.count("input"),
            "outputs": len(circuit.outputs),
            "random_words": self.random_words,
        }
        body = paragraphs([entry, self.lines, size])
        return {
            f"{name}.S": source_file(f"{heading} See {name}.h.", body),
            f"{name}.h": filled("arm/polynomial/templates/circuit.h", fields),
        }


def masked_circuit(
    circuit: FieldCircuit, shares: int, multiplication: str, *, packed: bool, name: str
) -> MaskedCircuit:
    """Write `circuit` with one of `MULTIPLICATIONS`. Every symbol begins with `name`."""
    require_shares(circuit.name, shares)
    circuit, lanes = with_needed_refreshes(circuit), Lanes(circuit.field.bits, packed)
    field, (multiply, products) = circuit.field, multiplication_named(multiplication)
    writer = _Writer(circuit, shares, lanes, name)
    routines, random_words = {"circuit": writer.routine()}, 0

    if calls := circuit.count("multiply"):
        context = writer.label(products(field).tolist()) if products else hex(field.modulus)
        setup = line(f"ldr {TABLE}, ={context}", f"for the {multiplication} multiplication")
        body = looped_gadget(
            isw_multiply(2, field),
            shares,
            lanes,
            lambda code, a, b: multiply(code, field, a, b),
            [setup],
        )
        routines["multiply"] = [*body, line(".ltorg")]
        random_words += calls * isw_multiply(shares, field).random_values
    if calls := circuit.count("quadratic"):
        # The table comes with each call, so any will do for the graph.
        cube = field.power_table(3).tolist()
        routines["quadratic"] = looped_gadget(cprr(2, cube), shares, lanes, Code.look_up)
        random_words += calls * cprr(shares, cube).random_values
    if calls := circuit.count("refresh"):
        routines["refresh"] = pooled_gadget(isw_refresh(shares))
        random_words += calls * isw_refresh(shares).random_values

    lines = paragraphs(
        [
            *([line(f"function {name}_{kind}"), *body] for kind, body in routines.items()),
            *(byte_table(label, table) for table, label in writer.tables.items()),
            [line(".balign 4")],
        ]
    )
    return MaskedCircuit(name, circuit, shares, lanes, lines, random_words)


class _Writer:
    """Stores the results of gadgets, and of the other steps only what a gadget or caller reads."""

    def __init__(self, circuit: FieldCircuit, shares: int, lanes: Lanes, name: str) -> None:
        self.circuit, self.shares, self.lanes, self.name = circuit, shares, lanes, name
        self.places = {k: self._place("in", k) for k in range(circuit.count("input"))}
        self.tables: dict[tuple[int, ...], str] = {}
        self.lines: list[str] = []
        self.stack_words, self.last_pool = len(_SAVED), 0

    def routine(self) -> list[str]:
        steps, outputs = self.circuit.steps, self.circuit.outputs
        for position, step in enumerate(steps):
            if step.kind in ("multiply", "quadratic", "refresh"):
                self._store_operands(step.operands)
                self._call(position)
        if self.places.get(outputs[0]) != Place("out", 0):
            forms = affine_forms(self.circuit, self.places)
            self.lines.append("    @ the outputs")
            self._store({self._place("out", k): forms[y] for k, y in enumerate(outputs)})
        room = stack_bytes(self.stack_words)
        return [
            line("push {lr}"),
            line(f"sub sp, sp, #{room}"),
            line(f"stm sp, {{{RESULT}, {OPERANDS[0]}}}", "where the outputs and the inputs lie"),
            *self.lines,
            line(f"add sp, sp, #{room}"),
            line("pop {pc}"),
            line(".ltorg"),
        ]

    def label(self, table: list[int]) -> str:
        return self.tables.setdefault(tuple(table), f"{self.name}_table_{len(self.tables)}")

    def _call(self, position: int) -> None:
        step = self.circuit.steps[position]
        operands = [self.places[operand] for operand in step.operands]
        # A gadget cannot work in place, and the outputs may be the inputs.
        is_output = self.circuit.outputs == (position,) and all(p.area != "in" for p in operands)
        result = self.places[position] = Place("out", 0) if is_output else self._on_stack()
        named = ", ".join(f"step {operand}" for operand in step.operands)
        self.lines.append(f"    @ step {position} = {step.kind}({named})")
        for register, place in zip((RESULT, *OPERANDS), (result, *operands), strict=False):
            self._point(register, place)
        if step.table:
            self._load_table([entry ^ step.table[0] for entry in step.table])
        self.lines.append(line(f"bl {self.name}_{step.kind}"))
        if step.table:
            self._add_constant(result, step.table[0])

    def _store_operands(self, operands: tuple[int, ...]) -> None:
        forms = affine_forms(self.circuit, self.places)
        if new := {each: self._on_stack() for each in sorted({*operands} - self.places.keys())}:
            self.lines.append("    @ " + " and ".join(f"step {each}" for each in new))
            self._store({place: forms[each] for each, place in new.items()})
            self.places |= new

    def _store(self, targets: Mapping[Place, Affine]) -> None:
        loop, table = sharewise_loop(targets, self.places, self.lanes, self.shares)
        sources = (self.places[source] for form in targets.values() for source in form.terms)
        for area in sorted({place.area for place in (*targets, *sources)}):
            self._point(POINTERS[area], Place(area, 0))
        if table:
            self._load_table(table)
        self.lines += loop
        for place, form in targets.items():
            self._add_constant(place, form.constant)
        if len(self.lines) - self.last_pool > _POOL_EVERY:
            self.lines += [line("b 2f"), line(".ltorg"), "2:"]
            self.last_pool = len(self.lines)

    def _add_constant(self, place: Place, element: int) -> None:
        if element:
            pointer, share, addend = SCRATCH[:3]
            self._point(pointer, place)
            self.lines += [
                *constant(addend, self.lanes.repeated(element), "a constant goes to share 0 alone"),
                line(f"ldr {share}, [{pointer}]"),
                line(f"eor {share}, {share}, {addend}"),
                line(f"str {share}, [{pointer}]"),
            ]

    def _load_table(self, table: list[int]) -> None:
        self.lines.append(line(f"ldr {TABLE}, ={self.label(table)}"))

    def _point(self, register: str, place: Place) -> None:
        base, parts = "sp", immediates(place.offset)
        if place.area in _SAVED:
            self.lines.append(line(f"ldr {register}, [sp, #{_SAVED[place.area]}]"))
            base = register
        elif not parts:
            self.lines.append(line(f"mov {register}, sp"))
        for part in parts:
            self.lines.append(line(f"add {register}, {base}, #{part}"))
            base = register

    def _place(self, area: str, index: int) -> Place:
        return Place(area, WORD_BYTES * self.shares * index)

    def _on_stack(self) -> Place:
        self.stack_words += self.shares
        return Place("stack", WORD_BYTES * (self.stack_words - self.shares))
