"""Puts the masked AES together from an S-box circuit, the gadgets and the linear layers.

The design is that of Grégoire, Papagiannopoulos, Schwabe and Stoffelen, "Vectorizing higher-order
masking" (2018).
"""

from collections import Counter

from ...masking.circuit import Circuit, GateKind, built_in_circuit
from ...masking.composition import every_second_operand, needed_refreshes, with_refreshes
from ...masking.gadgets import neon_and, neon_refresh
from ...masking.graph import Gadget, Kind
from ..generated import Elements, Generated, Interface
from ..generator import (
    circuit_block,
    count_operations,
    fenced,
    fold_complements,
    gadget_macro,
    line,
    paragraphs,
    plan_block,
    write_actions,
    write_block,
)
from ..generator.allocation import Action
from ..sources import aes_key_schedule, filled
from .instructions import RANDOM_BROADCASTS, RANDOM_WORDS, Neon
from .linear import mix_columns, slice_bytes, unslice_bytes

ROUNDS = 10
FILES = ("masked_aes.S", "masked_aes.h", "masked_aes.c")

_LAYOUTS = {
    "neon-aes-4": Neon(shares=4, blocks=1),
    "neon-aes-4x2": Neon(shares=4, blocks=2),
    "neon-aes-8": Neon(shares=8, blocks=1),
}
_CIRCUITS = {"lean": "aes-sbox-28", "paper": "aes-sbox-32", "hardened": "aes-sbox-28"}
VARIANTS = tuple(_LAYOUTS)
PROFILES = tuple(_CIRCUITS)


def generate(name: str, profile: str = "lean") -> Generated:
    """Return the sources of one of `VARIANTS`, in one of `PROFILES`.

    `paper` refreshes an operand of every AND; `lean` only those that composition requires.
    `hardened` is `lean` with no write that combines shares.

    >>> generate("neon-aes-4", "paper").random_bytes
    5760
    """
    neon = _LAYOUTS[name]
    circuit, input_flips, output_flips = fold_complements(built_in_circuit(_CIRCUITS[profile]))
    places = every_second_operand(circuit) if profile == "paper" else needed_refreshes(circuit)
    circuit = with_refreshes(circuit, places)

    gadgets: dict[GateKind, Gadget] = {"and": neon_and(neon.shares)}
    if places:
        gadgets["refresh"] = neon_refresh(neon.shares)
    draws = Counter(
        operation.kind
        for gate in circuit.gates * ROUNDS
        if gate.kind in gadgets
        for operation in gadgets[gate.kind].operations
    )
    # Whole words come first in the random buffer, so that each is aligned.
    word_bytes = draws[Kind.RANDOM] * neon.word_bytes
    random_bytes = word_bytes + draws[Kind.BROADCAST] * neon.share_bytes
    broadcasts_at = word_bytes if draws[Kind.BROADCAST] else None

    unreserved = [register for register in neon.registers if register not in neon.scratch]
    sbox = plan_block(circuit_block(circuit, neon.registers[:8], neon), unreserved)

    fields = {
        "name": name,
        "profile": profile,
        "shares": neon.shares,
        "blocks": neon.blocks,
        "random_bytes": random_bytes,
        "aes_key_schedule": aes_key_schedule(),
        "input_flips": f"{input_flips:#04x}",
        "output_flips": f"{output_flips:#04x}",
        **_assembly(neon, circuit, sbox, gadgets, broadcasts_at, hardened=profile == "hardened"),
    }
    files = {file: filled(f"neon/templates/{file}", fields) for file in FILES}
    order = tuple(
        16 * block + byte for k in range(8) for block in range(neon.blocks) for byte in (k, k ^ 10)
    )
    interface = Interface("aes", "masked_aes", ROUNDS, Elements(neon.share_bytes), order)
    # Each iteration of a refresh draws one word.
    iterations = gadgets["refresh"].random_values // neon.shares if places else 1
    operations = count_operations(circuit, sbox, iterations)
    return Generated(
        files,
        name,
        profile,
        neon.shares,
        neon.blocks,
        random_bytes,
        interface,
        operations=operations,
    )


def _assembly(
    neon: Neon,
    circuit: Circuit,
    sbox: list[Action],
    gadgets: dict[GateKind, Gadget],
    broadcasts_at: int | None,
    *,
    hardened: bool,
) -> dict[str, str]:
    """Return the parts that masked_aes.S leaves open."""
    state, key = neon.registers[:8], neon.registers[8:16]

    layers = {
        "sub_bytes": write_actions(sbox, neon),
        "slice_bytes": write_block(slice_bytes(state), neon.registers, neon),
        "unslice_bytes": write_block(unslice_bytes(state), neon.registers, neon),
    }
    mixes = [write_block(mix_columns(state, n), neon.registers, neon) for n in range(4)]
    slots = max(listing.slots for listing in (*layers.values(), *mixes))

    parts = {name: listing.lines for name, listing in layers.items()}
    parts["mix_columns"] = paragraphs(
        [f"mix_columns_{n}:", *listing.lines, line("add_round_key"), line("bx lr")]
        for n, listing in enumerate(mixes)
    )
    macros = [
        gadget_macro(gate, gadget, neon.scratch, neon, hardened=hardened)
        for gate, gadget in gadgets.items()
    ]
    macros += [neon.ones_macro()] * (circuit.count("not") > 0)
    parts["add_round_key"] = [
        line(f"vldmia r1!, {neon.span(key)}"),
        *(line(f"veor {plane}, {plane}, {bits}") for plane, bits in zip(state, key, strict=True)),
    ]
    parts["middle_rounds"] = [
        text
        for number in range(2, ROUNDS)
        for text in (
            line("bl sub_bytes", f"round {number}"),
            line(f"bl mix_columns_{number % 4}"),
            f"masked_aes_round_{number}_done:",
        )
    ]
    parts["prologue"], parts["epilogue"] = [], []
    if slots:
        parts["prologue"] += map(line, ["sub sp, sp, #SPILLS", *neon.point_at_slots(slots)])
        parts["epilogue"].append(line("add sp, sp, #SPILLS"))
    if broadcasts_at is not None:
        parts["prologue"] += [
            line(f"movw {RANDOM_BROADCASTS}, #{broadcasts_at}", "skip the random words"),
            line(f"add {RANDOM_BROADCASTS}, {RANDOM_BROADCASTS}, {RANDOM_WORDS}"),
        ]
    if hardened:
        macros = [_hardening_note(neon), *macros, neon.wipe_macro(slots)]
        parts["sub_bytes"] = fenced(parts["sub_bytes"], neon.scratch, neon)
        parts["prologue"].append(line("wipe_all", "wipe what the caller left"))
        parts["epilogue"].insert(0, line("wipe_all", "wipe the last shares"))
    parts["gadgets"] = paragraphs(macros)
    return {
        **{name: "\n".join(lines) for name, lines in parts.items()},
        "circuit": circuit.name,
        "spill_bytes": str(slots * neon.word_bytes),
        "state": neon.span(state),
        "state_registers": f"{state[0]}-{state[-1]}",
        "lane": "s" if neon.blocks == 1 else f"{neon.blocks}s + b, for block b,",
    }


def _hardening_note(neon: Neon) -> list[str]:
    return [
        "@ Their order and registers matter too: they keep any overwrite from combining shares.",
        f"@ Between gadgets, {neon.scratch[-1]} must hold a constant, or a spare random.",
    ]
