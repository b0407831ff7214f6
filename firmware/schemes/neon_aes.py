"""Masked AES-128 for ARMv7-A with NEON, with all shares of a value in one register.

The design is that of Grégoire, Papagiannopoulos, Schwabe and Stoffelen, "Vectorizing higher-order
masking" (2018). Each gadget is the graph that `verify neon-and` or `neon-refresh` checks. The S-box
is from NIST's Circuit Complexity list, and has the refreshes that the check of Belaïd, Goudarzi and
Rivain ("Tight private circuits") asks for. That check needs independently shared inputs, which
independently shared round keys provide.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...masking.circuit import Circuit, GateKind, built_in_circuit
from ...masking.composition import every_second_operand, needed_refreshes, with_refreshes
from ...masking.gadgets import neon_and, neon_refresh
from ...masking.graph import Gadget, OperationKind
from ..codegen.allocation import Action, Block, Step
from ..codegen.circuits import count_operations, fold_complements
from ..codegen.gadgets import circuit_block, gadget_macro
from ..codegen.hardening import HARDENED, BufferArgument, MaskedCode, harden
from ..codegen.listing import line, paragraphs, plan_block, unrolled, write_actions, write_block
from ..generated import CipherInterface, ElementLayout, GeneratedCipher
from ..isa.neon import RANDOM_BROADCASTS, RANDOM_WORDS, Neon
from ..sources import aes_key_schedule, filled

ROUNDS = 10
FILES = ("masked_aes.S", "masked_aes.h", "masked_aes.c")

_LAYOUTS = {
    "neon-aes-4": Neon(shares=4, blocks=1),
    "neon-aes-4x2": Neon(shares=4, blocks=2),
    "neon-aes-8": Neon(shares=8, blocks=1),
}
_CIRCUITS = {HARDENED: "aes-sbox-28", "lean": "aes-sbox-28", "paper": "aes-sbox-32"}
VARIANTS = tuple(_LAYOUTS)
PROFILES = tuple(_CIRCUITS)

# The linear layers of the bitsliced AES. No instruction here crosses a 16-bit lane, so each acts on
# every share by itself.
#
# Register b holds bit b of the 16 bytes, one bit each in a lane. Bit 8h + 2i + e of a lane belongs
# to the cell (row, column) = i (1, 0) + e (1, 1) + h (2, 2), modulo 4.
#
# ShiftRows is never executed ("fixslicing", by Adomnicai and Peyrin). After n rounds the cell below
# another therefore lies (1, n) away, and MixColumns comes in four forms. The order of the bits
# above makes those moves cheap: (1, 0) rotates each byte, (2, 2) swaps the bytes, and (1, 1) takes
# four instructions.

PLANES = range(8)
REDUCTION = 0x1B
LOW_HALVES = {1: 0x55, 2: 0x33, 4: 0x0F}

# For each bit of a lane's low byte, the index of the state's byte that it stands for.
BYTE_AT = [4 * (bit % 2) + (bit // 2 + bit % 2) % 4 for bit in range(8)]


class _Steps:
    """Collects steps. Each method adds one operation, and returns the name of its result."""

    def __init__(self) -> None:
        self.made: dict[str, Step] = {}

    def add(self, template: str, name: str, *operands: str, macro: bool = False) -> str:
        self.made[name] = Step(template, name, operands, name, clobbers_early=macro)
        return name

    def mask(self, distance: int) -> str:
        pattern = f"{LOW_HALVES[distance]:#04x}"
        return self.add(f"vmov.i8 {{out}}, #{pattern}", f"mask {pattern}")

    def swap_bytes(self, name: str, value: str) -> str:
        return self.add("vrev16.8 {out}, {0}", name, value)

    def merge(self, macro: str, name: str, kept: str, shifted: str, distance: int) -> str:
        template = f"{macro} {{out}}, {{0}}, {{1}}, {distance}, {{2}}"
        return self.add(template, name, kept, shifted, self.mask(distance), macro=True)

    def xor(self, name: str, *terms: str) -> str:
        total = terms[0]
        for count, term in enumerate(terms[1:], 2):
            partial = " + ".join(terms[:count])
            label = f"{name} = {partial}" if count == len(terms) else partial
            result = name if count == len(terms) else partial
            self.made[result] = Step("veor {out}, {0}, {1}", result, (total, term), label)
            total = result
        return total

    def fetch(self, name: str, value: str, rows: int, columns: int) -> str:
        """Give each cell the bit of the cell that lies `rows` below and `columns` to the right."""
        e, h = columns % 2, columns // 2 % 2
        if i := (rows - e - 2 * h) % 4:
            rotated = f"{name}, rotated" if e or h else name
            value = self.add(f"rotate_bytes {{out}}, {{0}}, {2 * i}", rotated, value, macro=True)
        if not e:
            return self.swap_bytes(name, value) if h else value
        # Twice (1, 1) is (2, 2): even and odd bits trade places, and one kind changes its byte.
        swapped = self.swap_bytes(f"{name}, swapped", value)
        to_even, to_odd = (swapped, value) if h else (value, swapped)
        even = self.add("vshr.u8 {out}, {0}, #1", f"{name}, even bits", to_even)
        return self.merge("merge_left", name, even, to_odd, 1)

    def transpose(self, words: Sequence[str], name: str) -> list[str]:
        """Exchange bit j of each byte of word k with bit k of that byte of word j."""
        words = list(words)
        for distance in LOW_HALVES:
            label = name if distance == max(LOW_HALVES) else f"pass {distance}, word"
            for low in (index for index in PLANES if not index & distance):
                high = low + distance
                words[low], words[high] = (
                    self.merge("merge_left", f"{label} {low}", words[low], words[high], distance),
                    self.merge("merge_right", f"{label} {high}", words[high], words[low], distance),
                )
        return words

    def block(self, inputs: Sequence[str], outputs: Sequence[str], state: Sequence[str]) -> Block:
        return Block(
            dict(zip(inputs, state, strict=True)),
            tuple(self.made.values()),
            dict(zip(outputs, state, strict=True)),
        )


def slice_bytes(state: Sequence[str]) -> Block:
    """Turn the eight words of a `masked_aes_state`, in the registers `state`, into bit planes."""
    steps, words = _Steps(), [f"word {index}" for index in PLANES]
    planes = steps.transpose([words[byte] for byte in BYTE_AT], "plane")
    return steps.block(words, planes, state)


def unslice_bytes(state: Sequence[str]) -> Block:
    """Turn bit planes back into words, and make up for the ten ShiftRows that were left out."""
    steps, planes = _Steps(), [f"plane {bit}" for bit in PLANES]
    words = {}
    for byte, word in zip(BYTE_AT, steps.transpose(planes, "cells at bit"), strict=True):
        # Odd rows lie two columns off, which is the other half of the word two rows away.
        if byte % 2:
            words[byte ^ 2] = steps.swap_bytes(f"word {byte ^ 2}", word)
        else:
            words[byte] = word
    return steps.block(planes, [words[byte] for byte in PLANES], state)


def mix_columns(state: Sequence[str], skipped: int) -> Block:
    """MixColumns on a state that has missed `skipped` ShiftRows.

    With down(a) the cell below and t = a + down(a), the result is down(a) + down(down(t)) + 2 t.
    """
    steps, planes = _Steps(), [f"a{bit}" for bit in PLANES]
    below = [steps.fetch(f"down({plane})", plane, 1, skipped) for plane in planes]
    pairs = [steps.xor(f"t{bit}", planes[bit], below[bit]) for bit in PLANES]
    mixed = []
    for bit in PLANES:
        opposite = steps.fetch(f"down(down(t{bit}))", pairs[bit], 2, 2 * skipped)
        doubled = [pairs[bit - 1]] if bit else []
        if REDUCTION >> bit & 1:
            doubled.append(pairs[7])
        mixed.append(steps.xor(f"out{bit}", below[bit], opposite, *doubled))
    return steps.block(planes, mixed, state)


def generate(name: str, profile: str = HARDENED) -> GeneratedCipher:
    """Return the sources of one of `VARIANTS`, in one of `PROFILES`.

    `paper` refreshes an operand of every AND; `lean` only those that composition requires.
    `hardened` is `lean` after the hardening pass.

    >>> generate("neon-aes-4", "paper").random_bytes
    5760
    """
    neon = replace(_LAYOUTS[name], hardened=profile == HARDENED)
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
    word_bytes = draws[OperationKind.RANDOM] * neon.word_bytes
    random_bytes = word_bytes + draws[OperationKind.BROADCAST] * neon.share_bytes
    broadcasts_at = word_bytes if draws[OperationKind.BROADCAST] else None

    unreserved = [register for register in neon.registers if register not in neon.scratch]
    sbox = plan_block(circuit_block(circuit, neon.registers[:8], neon), unreserved)

    fields = {
        "name": name,
        "profile": profile,
        "shares": neon.shares,
        "blocks": neon.blocks,
        "other_registers": f"{'q15' if neon.wide else 'd31'}     zero, for the wipes"
        if neon.hardened
        else "r4-r12  the addresses of spill slots, if the S-box needs any",
        "random_bytes": random_bytes,
        "aes_key_schedule": aes_key_schedule(),
        "input_flips": f"{input_flips:#04x}",
        "output_flips": f"{output_flips:#04x}",
        **_assembly(neon, circuit, sbox, gadgets, broadcasts_at),
    }
    files = {file: filled(f"templates/neon/{file}", fields) for file in FILES}
    if neon.hardened:
        files["masked_aes.S"] = harden(files["masked_aes.S"], _masked_code(neon, random_bytes))
    order = tuple(
        16 * block + byte for k in range(8) for block in range(neon.blocks) for byte in (k, k ^ 10)
    )
    layout = ElementLayout(neon.share_bytes)
    interface = CipherInterface("aes", layout, order, "masked_aes", random_function=None)
    # Each iteration of a refresh draws one word.
    iterations = gadgets["refresh"].random_values // neon.shares if places else 1
    operations = count_operations(circuit, sbox, iterations)
    return GeneratedCipher(
        files,
        name,
        profile,
        neon.shares,
        random_bytes,
        interface,
        neon.blocks,
        operations=operations,
    )


def _masked_code(neon: Neon, random_bytes: int) -> MaskedCode:
    state, key = (BufferArgument(len(PLANES) * count, neon.word_bytes) for count in (1, ROUNDS + 1))
    return MaskedCode(
        neon.shares,
        {"masked_aes_encrypt": (state, key, BufferArgument(random=random_bytes))},
        ("masked_and", "masked_refresh"),
        lane_bits=8 * neon.share_bytes,
        # Four rounds have every form of MixColumns.
        shortcuts={"masked_aes_round_4_done": f"masked_aes_round_{ROUNDS - 1}_done"},
    )


def _assembly(
    neon: Neon,
    circuit: Circuit,
    sbox: list[Action],
    gadgets: dict[GateKind, Gadget],
    broadcasts_at: int | None,
) -> dict[str, object]:
    """Return the parts that masked_aes.S leaves open."""
    state = neon.registers[:8]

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
        gadget_macro(gate, gadget, neon.scratch, neon, in_place=neon.hardened)
        for gate, gadget in gadgets.items()
    ]
    macros += [neon.ones_macro()] * (circuit.count("not") > 0)
    # Beside a register for the wipes, there may be no room for a whole key.
    key, parts["add_round_key"] = neon.registers[8 : 16 if len(neon.registers) > 15 else 12], []
    for first in range(0, len(state), len(key)):
        sums = zip(state[first:], key, strict=False)
        parts["add_round_key"] += neon.transfer("ld", "r1!", key)
        parts["add_round_key"] += [line(f"veor {plane}, {plane}, {bits}") for plane, bits in sums]
    middle = (("bl sub_bytes", f"bl mix_columns_{number % 4}") for number in range(2, ROUNDS))
    parts["middle_rounds"] = unrolled(middle, "masked_aes", first=2)
    parts["prologue"], parts["epilogue"] = [], []
    if slots:
        parts["prologue"] += map(line, ["sub sp, sp, #SPILLS", *neon.point_at_slots(slots)])
        parts["epilogue"].append(line("add sp, sp, #SPILLS"))
    if broadcasts_at is not None:
        parts["prologue"] += [
            line(f"movw {RANDOM_BROADCASTS}, #{broadcasts_at}", "skip the random words"),
            line(f"add {RANDOM_BROADCASTS}, {RANDOM_BROADCASTS}, {RANDOM_WORDS}"),
        ]
    if neon.hardened:
        macros.append(neon.clear_macro(slots))
        parts["prologue"].append(line("clear_all", "what the caller left"))
        parts["epilogue"].insert(0, line("clear_all", "the last shares"))
    parts["gadgets"] = paragraphs(macros)
    return {
        **parts,
        "circuit": circuit.name,
        "spill_bytes": str(slots * neon.word_bytes),
        "load_state": neon.transfer("ld", "r0", state),
        "store_state": neon.transfer("st", "r0", state),
        "state_registers": f"{state[0]}-{state[-1]}",
        "lane": "s" if neon.blocks == 1 else f"{neon.blocks}s + b, for block b,",
    }
