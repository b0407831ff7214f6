"""Puts a masked cipher together from its network, the gadgets and the templates.

The design is that of Journault and Standaert, "Very high order masking: efficient implementation
and security evaluation" (2017).
"""

import math
from dataclasses import replace

from ...errors import InputError
from ...masking.circuit import built_in_circuit
from ...masking.composition import every_second_operand, with_refreshes
from ...masking.gadgets import parallel_and, parallel_refresh
from ...masking.graph import Gadget
from ..generated import Bits, Generated, Interface
from ..generator import (
    circuit_block,
    count_operations,
    gadget_macro,
    paragraphs,
    plan_block,
    split_xnors,
    write_actions,
)
from ..sources import cipher_header, cipher_source, filled, refresh_key_source
from . import layers
from .instructions import RANDOM_WORDS, REGISTERS, SCRATCH, WORD_BITS, WORD_BYTES, Thumb
from .networks import NETWORKS, SBOX_WORDS, STATE_WORDS

VARIANTS = tuple(NETWORKS)
PROFILES = ("paper",)
SHARES = (2, 4, 8, 16, 32)
RANDOM_BITS = (2, 4)

# The paper counts the refreshes with the randomness.
PARTS = {
    **dict.fromkeys(("masked_sbox", "sbox_layer"), "sbox"),
    **dict.fromkeys(("masked_random", "masked_refresh", "masked_remask", "refresh_"), "randomness"),
}

_NOTES = "Compile masked_cipher.c and masked_cipher.S. No address depends on a secret."
_SBOX = """\
/* One S-box by itself, on the words of bits 0 to 7. */
void masked_sbox(uint32_t output[8], const uint32_t input[8]);
"""
_CONSTANTS = """
/* The round constants lie in the round keys. masked_expand_key takes leakgauge's own choice for
 * Fantomas*, which has no published ones. This takes any others, by round and row. */
void masked_expand_key_with(masked_key *shared, const uint8_t *key,
                            const uint16_t constants[12][8]);
"""


def firmware_gadgets(shares: int) -> dict[str, Gadget]:
    """Return the gadget for each kind of gate."""
    offsets = [1] * _iterations(shares)
    return {"and": parallel_and(shares), "refresh": parallel_refresh(shares, offsets)}


def _iterations(shares: int) -> int:
    return math.ceil((shares - 1) / 3)


def generate(
    name: str, profile: str = "paper", *, shares: int = 32, random_bits: int | None = None
) -> Generated:
    """Return the sources of one of `VARIANTS`, in one of `PROFILES`.

    `paper` refreshes an operand of every AND. Fewer `shares`, or only `random_bits` random bits in
    each random word, give the reduced versions, whose leakage a test can still reach.

    >>> generate("m4-fantomas-32").random_bytes // 4 == 12 * 16 * 11 * (8 + 11) + 13 * 128
    True
    """
    _require_reduction(name, shares, random_bits)
    network, gadgets = NETWORKS[name], firmware_gadgets(shares)
    cpu = Thumb(shares, random_bits and (1 << random_bits) - 1)
    circuit = split_xnors(built_in_circuit(network.sbox))
    circuit = with_refreshes(circuit, every_second_operand(circuit))
    sbox_words = sum(gadgets[g.kind].random_values for g in circuit.gates if g.kind in gadgets)
    sbox_words //= shares

    free = [register for register in REGISTERS if register not in (RANDOM_WORDS, *SCRATCH)]
    actions = plan_block(circuit_block(circuit, REGISTERS[:SBOX_WORDS], cpu), free)
    sbox, mix = write_actions(actions, cpu), layers.mix(network, cpu)
    listings = {
        "gadgets": _macros(gadgets, cpu),
        "rounds_unrolled": layers.rounds(network),
        "sbox_calls": layers.sbox_calls(network),
        "mix_calls": layers.mix_calls(network),
        "sbox_inputs": layers.sbox_transfers("ldr", "r8", circuit.inputs),
        "sbox": sbox.lines,
        "sbox_outputs": layers.sbox_transfers("str", "r8", circuit.outputs),
        "mix": mix.lines,
    }
    fields = {
        **vars(network),
        **{key: "\n".join(lines) for key, lines in listings.items()},
        "heading": f"{name}, profile {profile}: {network.title} encryption in {shares} Boolean "
        "shares, for the Cortex-M4.",
        "version": _version(shares, random_bits),
        "refresh_key": refresh_key_source(network.rounds),
        "circuit": circuit.name,
        "first_share": f"{cpu.first_share:#x}",
        "sbox_random_bytes": WORD_BYTES * sbox_words,
        "sbox_spill_bytes": layers.stack_bytes(sbox.slots),
        "sbox_draw_bytes": layers.stack_bytes(sbox_words),
        "mix_spill_bytes": layers.stack_bytes(mix.slots),
    }
    words = sbox_words * len(network.sources) * network.rounds + STATE_WORDS * (network.rounds + 1)
    interface = Interface(
        network.algorithm,
        "masked",
        network.rounds,
        Bits(random_bits or shares, repeated=not random_bits),
        network.order,
        random_function="masked_random",
        refreshes_key=True,
        sbox="masked_sbox",
        parts=PARTS,
    )
    return Generated(
        _files(name, shares, fields),
        name,
        profile,
        shares,
        blocks=1,
        random_bytes=WORD_BYTES * words,
        interface=interface,
        random_bits=random_bits,
        reduction=_reduction(shares, random_bits),
        operations=count_operations(circuit, actions, _iterations(shares)),
    )


def _require_reduction(name: str, shares: int, random_bits: int | None) -> None:
    if shares not in SHARES:
        raise InputError(
            f"{name} cannot have {shares} shares. Choose from {', '.join(map(str, SHARES))}."
        )
    if random_bits is not None and random_bits not in RANDOM_BITS:
        raise InputError(f"--random-bits cannot be {random_bits}. Give 2 or 4, or leave it out.")
    if random_bits and shares != WORD_BITS:
        raise InputError(f"--random-bits is for 32 shares, not {shares}. Leave out one of the two.")


def _reduction(shares: int, random_bits: int | None) -> str | None:
    if random_bits:
        return f"{random_bits} random bits a word"
    return f"{shares} shares" if shares < WORD_BITS else None


def _version(shares: int, random_bits: int | None) -> str:
    if random_bits:
        return f"Reduced, for evaluation only: a random word has just {random_bits} random bits."
    if shares < WORD_BITS:
        return (
            f"Reduced, for evaluation only: a word repeats its shares {WORD_BITS // shares} times."
        )
    return "That the gadgets compose securely at 32 shares is a conjecture."


def _macros(gadgets: dict[str, Gadget], cpu: Thumb) -> list[str]:
    multiply, (head, *body, end) = (
        gadget_macro(gate, gadget, SCRATCH, cpu) for gate, gadget in gadgets.items()
    )
    # r + r<1> covers one share more than r. With one bit less, a sharing keeps its live shares.
    narrow = replace(cpu, random_mask=cpu.random_mask and cpu.random_mask - 1)
    note = "@ The labels tell a profiler where each refresh begins and ends."
    refresh = [note, head, "refresh_\\@:", *body, "masked_sbox_\\@:", end]
    once = gadget_macro("refresh_once", parallel_refresh(cpu.shares), SCRATCH, narrow)
    return paragraphs([cpu.random_macro(), multiply, refresh, once])


def _files(name: str, shares: int, fields: dict[str, object]) -> dict[str, str]:
    algorithm = NETWORKS[name].algorithm
    header = cipher_header(
        name,
        algorithm,
        shares,
        heading=f"{fields['heading']} {fields['version']}",
        notes=_NOTES,
        state=filled("m4/templates/state.h", fields),
        more=_SBOX + _CONSTANTS * (algorithm == "fantomas"),
    )
    return {
        "masked_cipher.S": filled("m4/templates/masked_cipher.S", fields),
        "masked_cipher.h": header,
        "masked_cipher.c": cipher_source(algorithm, filled("m4/templates/sharing.c", fields)),
    }
