"""Masked AES-128 and Fantomas* for the Cortex-M4, with the 32 shares of a bit in one word.

The design is that of Journault and Standaert, "Very high order masking: efficient implementation
and security evaluation" (2017). `verify` shows the multiplication NI and the refresh SNI only up to
8 shares, and the multiplication is not SNI from 4 on. So that they compose is a conjecture.

No test reaches order 32, hence the reduced versions. With d shares, a word holds them 32 / d times
over, so the barrel shifter still rotates them, and a share's signal is that many times as large.
With k random bits, a fresh sharing has k live shares, and one behind a gadget has k + 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...ciphers import aes, fantomas
from ...errors import InputError
from ...masking.circuit import built_in_circuit, linear_circuit
from ...masking.composition import every_second_operand, with_refreshes
from ...masking.gadgets import parallel_and, parallel_refresh
from ...masking.graph import Gadget, OperationKind
from ..codegen.allocation import Step
from ..codegen.circuits import count_operations, split_xnors
from ..codegen.gadgets import circuit_block, gadget_macro
from ..codegen.hardening import HARDENED, BufferArgument, MaskedCode, harden
from ..codegen.listing import (
    AssemblyText,
    line,
    paragraphs,
    plan_block,
    unrolled,
    write_actions,
    write_in_order,
)
from ..generated import BitLayout, CipherInterface, GeneratedCipher
from ..isa.arm import WORD_BITS, WORD_BYTES, stack_bytes
from ..isa.thumb2 import RANDOM_WORDS, REGISTERS, SCRATCH, Thumb, transfer
from ..sources import cipher_header, cipher_source, filled, refresh_key_source

STATE_WORDS, SBOX_WORDS = 128, 8
OUTPUT, INPUT, KEY = REGISTERS[:3]


@dataclass(frozen=True)
class Network:
    """A round is 16 S-boxes, a linear map on each group of words, and a round key.

    Word w holds bit `order[w]` of the block, and `word_of_bit` is the inverse in C. S-box i reads
    the 8 words from 8 `sources[i]` on, and writes those from 8 i on. A group begins at each of
    `groups`, and has a word every `stride`. The map takes bit i to `columns[i]`. In the last
    round, the instruction `last_linear` follows the S-boxes.
    """

    algorithm: str
    title: str
    order: tuple[int, ...]
    word_of_bit: str
    sbox: str
    sources: tuple[int, ...]
    linear: str
    columns: tuple[int, ...]
    groups: range
    stride: int
    last_linear: str


def _mixed(bit: int) -> int:
    """Return the column that MixColumns makes of one bit."""
    row, once = bit // 8, 1 << bit % 8
    twice = int(aes.DOUBLE[once])
    images = enumerate((twice, once, once, twice ^ once), row)
    return sum(image << 8 * (target % 4) for target, image in images)


NETWORKS = {
    "m4-aes-32": Network(
        algorithm="aes",
        title="AES-128",
        order=tuple(range(STATE_WORDS)),
        word_of_bit="(bit)",
        sbox="aes-sbox-32",
        sources=tuple(map(int, aes.SHIFT_ROWS)),
        linear="MixColumns on one column",
        columns=tuple(map(_mixed, range(32))),
        groups=range(0, STATE_WORDS, 32),
        stride=1,
        last_linear="add_round_key r6",
    ),
    "m4-fantomas-32": Network(
        algorithm="fantomas",
        title="Fantomas*",
        order=tuple(16 * row + column for column in range(16) for row in range(fantomas.ROWS)),
        word_of_bit="((bit) % 16 * 8 + (bit) / 16)",
        sbox="fantomas-sbox",
        sources=tuple(range(16)),
        linear="The L-box on one row",
        columns=fantomas.LBOX_COLUMNS,
        groups=range(fantomas.ROWS),
        stride=fantomas.ROWS,
        last_linear="bl linear_layer",
    ),
}
VARIANTS = tuple(NETWORKS)
PROFILES = (HARDENED, "paper")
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


def sbox_transfers(mnemonic: str, base: str, wires: Sequence[str]) -> list[str]:
    """Move wire i between register i and word i. One word at a time, as a probe would see them."""
    return [
        line(transfer(mnemonic, REGISTERS[word], base, word), wire)
        for word, wire in enumerate(wires)
    ]


def mix_layer(network: Network, cpu: Thumb) -> AssemblyText:
    """Return the linear map on one group of words, with the addition of the round key."""
    circuit = linear_circuit(network.linear, network.columns)
    xor, stores, steps = cpu.template(OperationKind.XOR), [], []
    for bit, (source, sum_) in enumerate(zip(circuit.inputs, circuit.outputs, strict=True)):
        word, key, result = bit * network.stride, f"k{bit}", f"out{bit}"
        stores.append(Step(transfer("str", "{0}", OUTPUT, word), f"{result}!", (result,), result))
        steps += [
            Step(transfer("ldr", "{out}", INPUT, word), source, comment=source),
            Step(transfer("ldr", "{out}", KEY, word), key, comment=key),
            Step(xor, result, (sum_, key), f"{result} = {sum_} ^ {key}"),
        ]
    for gate in circuit.gates:
        steps.append(
            Step(xor, gate.name, gate.operands, f"{gate.name} = {' ^ '.join(gate.operands)}")
        )
    # This layer takes a few cycles in a hundred, so no better order is searched for.
    return write_in_order([*stores, *steps], {}, REGISTERS[3:], cpu)


def firmware_gadgets(shares: int) -> dict[str, Gadget]:
    """Return the gadget for each kind of gate."""
    offsets = [1] * math.ceil((shares - 1) / 3)
    return {"and": parallel_and(shares), "refresh": parallel_refresh(shares, offsets)}


def generate(
    name: str, profile: str = HARDENED, *, shares: int = 32, random_bits: int | None = None
) -> GeneratedCipher:
    """Return the sources of one of `VARIANTS`, in one of `PROFILES`.

    `paper` refreshes an operand of every AND, and `hardened` is that after the hardening pass.
    Fewer `shares`, or only `random_bits` random bits in each random word, give the reduced
    versions, whose leakage a test can still reach.

    >>> generate("m4-fantomas-32", "paper").random_bytes // 4 == 12 * 16 * 11 * (8 + 11) + 13 * 128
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
    sbox, mix = write_actions(actions, cpu), mix_layer(network, cpu)
    layout = BitLayout(random_bits or shares, repeated=not random_bits)
    interface = CipherInterface(
        network.algorithm, layout, network.order, sbox="masked_sbox", parts=PARTS
    )
    rounds, (reduction, version) = interface.rounds, _version(shares, random_bits)
    linear = [*["bl linear_layer"] * (rounds - 1), network.last_linear]
    fields = {
        **vars(network),
        "gadgets": _macros(gadgets, cpu, in_place=profile == HARDENED),
        "rounds_unrolled": unrolled(("bl sbox_layer", each) for each in linear),
        "sbox_calls": [
            line(f"substitute {SBOX_WORDS * number}, {SBOX_WORDS * source}", f"S-box {number}")
            for number, source in enumerate(network.sources)
        ],
        "mix_calls": [line(f"mix_group {word}") for word in network.groups],
        "sbox_inputs": sbox_transfers("ldr", "r8", circuit.inputs),
        "sbox": sbox.lines,
        "sbox_outputs": sbox_transfers("str", "r8", circuit.outputs),
        "mix": mix.lines,
        "heading": f"{name}, profile {profile}: {network.title} encryption in {shares} Boolean "
        "shares, for the Cortex-M4.",
        "version": version,
        "refresh_key": refresh_key_source(rounds),
        "circuit": circuit.name,
        "first_share": f"{cpu.first_share:#x}",
        "sbox_random_bytes": WORD_BYTES * sbox_words,
        "sbox_spill_bytes": stack_bytes(sbox.slots),
        "sbox_draw_bytes": stack_bytes(sbox_words),
        "mix_spill_bytes": stack_bytes(mix.slots),
    }
    words = sbox_words * len(network.sources) * rounds + STATE_WORDS * (rounds + 1)
    files = _files(name, shares, fields)
    if profile == HARDENED:
        files["masked_cipher.S"] = harden(files["masked_cipher.S"], _masked_code(shares, rounds))
    return GeneratedCipher(
        files,
        name,
        profile,
        shares,
        random_bytes=WORD_BYTES * words,
        interface=interface,
        random_bits=random_bits,
        reduction=reduction,
        operations=count_operations(circuit, actions, gadgets["refresh"].random_values // shares),
    )


def _masked_code(shares: int, rounds: int) -> MaskedCode:
    state, byte = BufferArgument(STATE_WORDS), BufferArgument(SBOX_WORDS)
    return MaskedCode(
        shares,
        {
            "masked_encrypt": (state, BufferArgument(STATE_WORDS * 3)),
            "masked_remask": (state,),
            "masked_sbox": (BufferArgument(), byte),
        },
        ("masked_and", "masked_refresh", "masked_refresh_once"),
        lane_bits=1,
        shortcuts={"masked_round_1_done": f"masked_round_{rounds - 1}_done"},
        most_calls={"masked_sbox": 2},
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


def _version(shares: int, random_bits: int | None) -> tuple[str | None, str]:
    """Return how a version is reduced, if it is, and what its sources say of that."""
    reduced = "Reduced, for evaluation only:"
    if random_bits:
        bits = f"{random_bits} random bits"
        return f"{bits} a word", f"{reduced} a random word has just {bits}."
    if shares < WORD_BITS:
        return (
            f"{shares} shares",
            f"{reduced} a word repeats its shares {WORD_BITS // shares} times.",
        )
    return None, "That the gadgets compose securely at 32 shares is a conjecture."


def _macros(gadgets: dict[str, Gadget], cpu: Thumb, *, in_place: bool) -> list[str]:
    macro = partial(gadget_macro, scratch=SCRATCH, in_place=in_place)
    multiply, (head, *body, end) = (
        macro(gate, gadget, cpu=cpu) for gate, gadget in gadgets.items()
    )
    # r + r<1> covers one share more than r. With one bit less, a sharing keeps its live shares.
    narrow = replace(cpu, random_mask=cpu.random_mask and cpu.random_mask - 1)
    note = "@ The labels tell a profiler where each refresh begins and ends."
    refresh = [note, head, "refresh_\\@:", *body, "masked_sbox_\\@:", end]
    once = macro("refresh_once", parallel_refresh(cpu.shares), cpu=narrow)
    return paragraphs([cpu.random_macro(), multiply, refresh, once])


def _files(name: str, shares: int, fields: dict[str, object]) -> dict[str, str]:
    algorithm = NETWORKS[name].algorithm
    header = cipher_header(
        name,
        algorithm,
        shares,
        heading=f"{fields['heading']} {fields['version']}",
        notes=_NOTES,
        state=filled("templates/m4/state.h", fields),
        more=_SBOX + _CONSTANTS * (algorithm == "fantomas"),
    )
    return {
        "masked_cipher.S": filled("templates/m4/masked_cipher.S", fields),
        "masked_cipher.h": header,
        "masked_cipher.c": cipher_source(algorithm, filled("templates/m4/sharing.c", fields)),
    }
