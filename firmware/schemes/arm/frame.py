"""What all the ciphers have in common: the rounds, the key, sharing, and the C interface.

A scheme adds its layer of S-boxes, and what its linear layer does to one share.

Round keys are refreshed with d - 1 random words, and not by ISW's refresh. That suffices against
d - 1 probes in all, but not against as many in each of many runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....ciphers import CIPHERS
from ....errors import InputError
from ...codegen.hardening import HARDENED, BufferArgument, MaskedCode, harden
from ...codegen.listing import line, paragraphs, unrolled
from ...generated import CipherInterface, ElementLayout, GeneratedCipher
from ...isa.arm import WORD_BITS, WORD_BYTES, constant, source_file, stack_bytes
from ...sources import cipher_header, cipher_source, filled, refresh_key_source

SHARES = range(2, 11)

# The first match counts, so any label of a scheme's own belongs to the S-boxes.
PARTS = {
    **dict.fromkeys(("masked_encrypt", "masked_round", "linear_"), "linear"),
    **dict.fromkeys(("masked_random", "masked_refresh", "masked_remask", "refresh"), "randomness"),
    "": "sbox",
}

_NOTES = (
    "Compile masked_cipher.c and masked_cipher.S, for ARM state (ARMv4T) or for Thumb-2. A scheme "
    "with tables looks them up at single shares, so it is for cores without a data cache."
)
_STATE = """\
/* Each word of the state is the XOR of its shares. masked_cipher.c has the order of the bits. */
typedef struct masked_state {
    uint32_t words[MASKED_CIPHER_BLOCK_BYTES / 4][MASKED_CIPHER_SHARES];
} masked_state;
"""
_SBOX = """\
/* The 16 S-boxes by themselves, in place. */
void masked_sbox_layer(masked_state *state);
"""


@dataclass(frozen=True)
class SchemeCode:
    """A scheme's own code, at one number of shares.

    Bit b of the state's word w is bit `order[32 * w + b]` of a block, where bit n is bit n % 8 of
    byte n // 8. Share s of word w lies at byte 4 * (shares * w + s).

    `sbox` defines the function `sbox_layer`, with all that it calls and reads. That substitutes
    the state at r0 in place, and may change r0 to r12. It loads each of its `random_words` once,
    from r12 upwards. `gadgets` names the functions there that move data between shares. `linear`
    maps one share's words in place, in r0 and up, and may change r0 to r9. `last_linear` takes its
    place in the last round, if that differs.
    """

    order: tuple[int, ...]
    sbox: list[str]
    gadgets: tuple[str, ...]
    random_words: int
    linear: Sequence[str]
    last_linear: Sequence[str] | None = None


@dataclass(frozen=True)
class ArmScheme:
    """A masked cipher. `layers` takes the shares and one of `profiles`, by default the first."""

    name: str
    algorithm: str
    profiles: tuple[str, ...]
    layers: Callable[[int, str], SchemeCode]

    def generate(self, name: str, profile: str, shares: int = SHARES[0]) -> GeneratedCipher:
        require_shares(name, shares)
        layers, rounds = self.layers(shares, profile), CIPHERS[self.algorithm].rounds
        # The plaintext is shared, and each round key refreshed.
        remasking = (1 + rounds + 1) * len(layers.order) // WORD_BITS * (shares - 1)
        interface = CipherInterface(
            self.algorithm,
            ElementLayout(WORD_BYTES),
            layers.order,
            sbox="masked_sbox_layer",
            parts=PARTS,
            counts_sharing=True,
            shares_apart=True,
        )
        return GeneratedCipher(
            self._files(layers, profile, shares),
            name,
            profile,
            shares,
            random_bytes=WORD_BYTES * (rounds * layers.random_words + remasking),
            interface=interface,
            reduction=f"{shares} shares",
        )

    def _files(self, layers: SchemeCode, profile: str, shares: int) -> dict[str, str]:
        algorithm, words = CIPHERS[self.algorithm], len(layers.order) // WORD_BITS
        heading = f"{self.name}, profile {profile}: {algorithm.title} in {shares} Boolean shares."
        linear = {
            "linear_add_key": (),
            "linear_layer": layers.linear,
            "linear_last": layers.last_linear,
        }
        calls = ["bl linear_layer"] * algorithm.rounds
        if layers.last_linear is not None:
            calls[-1] = "bl linear_last"
        fields = {
            "rounds_unrolled": unrolled(("ldr r0, [sp]", "bl sbox_round", each) for each in calls),
            "draw_bytes": constant("r1", WORD_BYTES * layers.random_words),
            "linear_layers": paragraphs(
                _share_by_share(name, body, words)
                for name, body in linear.items()
                if body is not None
            ),
            "sbox": layers.sbox,
            "shares": shares,
            "words": words,
            "draw_room": stack_bytes(layers.random_words),
            "remask_room": stack_bytes(words * (shares - 1)),
            "refresh_key": refresh_key_source(algorithm.rounds),
        }
        frame = filled("templates/arm/frame.S", fields)
        sharing = filled("templates/arm/sharing.c", _places(layers.order))
        texts = {"heading": heading, "notes": _NOTES, "state": _STATE, "more": _SBOX}
        source = source_file(f"{heading} See masked_cipher.h.", [frame])
        if profile == HARDENED:
            source = harden(source, _masked_code(shares, words, algorithm.rounds, layers.gadgets))
        return {
            "masked_cipher.S": source,
            "masked_cipher.h": cipher_header(self.name, self.algorithm, shares, **texts),
            "masked_cipher.c": cipher_source(self.algorithm, sharing),
        }


def _masked_code(shares: int, words: int, rounds: int, gadgets: Sequence[str]) -> MaskedCode:
    """The first round and the last show all that one round leaves to another."""
    state, key = BufferArgument(words), BufferArgument(words * (rounds + 1))
    return MaskedCode(
        shares,
        {"masked_encrypt": (state, key), "masked_refresh_key": (key,), "masked_remask": (state,)},
        ("masked_remask", *gadgets),
        shortcuts={"masked_round_1_done": f"masked_round_{rounds - 1}_done"},
        most_calls={"masked_remask": 2},
    )


def require_shares(name: str, shares: int) -> None:
    if shares not in SHARES:
        raise InputError(f"{name} cannot have {shares} shares. Give {SHARES[0]} to {SHARES[-1]}.")


def _share_by_share(name: str, body: Sequence[str], words: int) -> list[str]:
    loads, stores = [], []
    for word in range(words):
        offset = f"#{word} * SHARING_BYTES"
        loads.append(line(f"ldr r{word}, [r10, {offset}]", f"word {word} of the state"))
        stores += [
            line(f"ldr r9, [r11, {offset}]", f"word {word} of the round key"),
            line(f"eor r{word}, r{word}, r9", "their sum"),
            line(f"str r{word}, [r10, {offset}]", "their sum"),
        ]
    return [
        line(f"function {name}"),
        line("ldm sp, {r10, r11}"),
        line("add r12, r11, #STATE_BYTES"),
        line("str r12, [sp, #4]"),
        line("add r12, r10, #SHARING_BYTES"),
        "1:",
        *loads,
        *body,
        *stores,
        line("add r10, r10, #4", "the next share"),
        line("add r11, r11, #4"),
        line("cmp r10, r12"),
        line("bne 1b"),
        line("bx lr"),
    ]


def _places(order: Sequence[int]) -> dict[str, object]:
    """Return the C table of the order, by bytes or nibbles if it keeps those together."""
    step = next(
        size
        for size in (8, 4, 1)
        if all(at == order[bit & -size] // size * size + bit % size for bit, at in enumerate(order))
    )
    rows = (order[first : first + WORD_BITS : step] for first in range(0, len(order), WORD_BITS))
    places = [f"    {{{', '.join(map(str, row))}}}," for row in rows]
    return {"piece_bits": step, "places": places}
