"""Four first-order AES schemes in portable C, each with four linear layers.

They are those of Ming, Zhou, Li and Zhang, "A secure and highly efficient first-order masking
scheme for AES linear operations" (2021).
"""

import textwrap
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ciphers import aes
from ...errors import InputError, Notice, notices
from ..generated import CipherInterface, ElementLayout, GeneratedCipher
from ..sources import cipher_header, comment_lines, expand_key_source, packaged, packaged_folder

# A linear code of length 8 and dual distance 4, as in the DPA contest v4.
RSM_MASKS = tuple(bytes.fromhex("00 0f 36 39 53 5c 65 6a 95 9a a3 ac c6 c9 f0 ff"))


class FirstOrderScheme(NamedTuple):
    """`macro` is its name in C. `masks` are its fixed ones, if it does not draw whole bytes."""

    macro: str
    masks: tuple[int, ...] = ()


SCHEMES = {
    "sp-aes": FirstOrderScheme("SCHEME_SP"),
    "ascad-aes": FirstOrderScheme("SCHEME_ASCAD"),
    "rsm1-aes": FirstOrderScheme("SCHEME_RSM_1", RSM_MASKS),
    "rsm2-aes": FirstOrderScheme("SCHEME_RSM_2", tuple(mask ^ 0x03 for mask in RSM_MASKS)),
}
VARIANTS, PROFILES = tuple(SCHEMES), ("algorithm-4", "original", "algorithm-3", "efficient")
LAYERS = {profile: profile.upper().replace("-", "_") for profile in PROFILES}  # Their names in C.

_FLAWS = {
    ("sp-aes", "original"): "adds bytes under the same mask, which unmasks their sum",
    ("rsm1-aes", "original"): "leaves bit 3 of the sum of two bytes unmasked",
    ("rsm1-aes", "algorithm-3"): "leaves bit 3 of its output unmasked",
}
ROUNDS, SHUFFLE_BYTES = 10, 15
HELPERS = tuple(
    f"masked_{name}"
    for name in ("sbox_prepare", "sbox_layer", "mix_columns", "add_key", "full_round")
)
INTERFACE = CipherInterface(
    "aes",
    "masked",
    ROUNDS,
    ElementLayout(1),
    tuple(range(16)),
    random_function="masked_random",
    shares_apart=True,
    parts={
        "masked_sbox": "sbox",
        **dict.fromkeys(("masked_random", "masked_refresh", "masked_remask"), "randomness"),
    },
)
_SBOX_SOURCES = {False: "recomputed_table.c", True: "rotating_tables.c"}
_NOTES = (
    "Compile doubles.c, linear_layer.c, rounds.c, sharing.c and {}. The S-box is a table, so "
    "masked values form addresses: this is for cores without a data cache."
)
_STATE = """\
/* Each byte of a block is the XOR of a pair. The scheme's masks exist only in masked_encrypt. */
typedef struct masked_state {
    uint8_t bytes[16][2];
} masked_state;
"""


def flaw(name: str, profile: str) -> Notice | None:
    """Return the warning that goes wherever a flawed pair appears."""
    cause = _FLAWS.get((name, profile))
    return notices.teaching_example(name, profile, cause) if cause else None


def caveat(name: str) -> Notice | None:
    """Return what holds for a scheme under any linear layer."""
    return notices.low_entropy_masks(name) if SCHEMES[name].masks else None


def require_choices(name: str, profile: str) -> None:
    if name not in SCHEMES:
        raise InputError(f"there is no scheme '{name}'. Choose from {', '.join(VARIANTS)}.")
    if profile not in LAYERS:
        raise InputError(f"{name} has no profile '{profile}'. Choose from {', '.join(PROFILES)}.")


def generate(name: str, profile: str = "algorithm-4") -> GeneratedCipher:
    """Return the sources of one of `VARIANTS`, with one of `PROFILES` as its linear layer.

    >>> generate("sp-aes", "original").title
    'sp-aes, a flawed teaching example, profile original'
    """
    scheme, warning = SCHEMES[name], flaw(name, profile)
    tables = ("masked_table", "masked_table_masks")[: 1 + bool(scheme.masks)]
    cipher = GeneratedCipher(
        {},
        name,
        profile,
        shares=2,
        blocks=1,
        random_bytes=16 * (ROUNDS + 1) + _encryption_bytes(name, profile),
        interface=replace(INTERFACE, helpers=(*HELPERS, *tables)),
        reduction=warning and "a flawed teaching example",
        flaw=warning,
        caveat=caveat(name),
    )
    files, own = packaged_folder("templates/first_order/c"), _SBOX_SOURCES[bool(scheme.masks)]
    del files[_SBOX_SOURCES[not scheme.masks]]
    heading = f"{cipher.title}: AES-128 encryption under first-order masking, in portable C."
    texts = {"heading": heading, "notes": _NOTES.format(own), "state": _STATE}
    files |= {
        "masked_cipher.h": cipher_header(name, "aes", cipher.shares, **texts),
        "choice.h": _choice(cipher),
        "tables.h": _tables(scheme),
        "expand_key.h": f"/* Part of sharing.c. */\n{expand_key_source('aes')}\n",
        "doubles.c": _doubles(),
    }
    if warning:
        files = {
            file: f"/* {comment_lines(warning.message)} */\n{text}" for file, text in files.items()
        }
    compiled = " ".join(sorted(file for file in files if file.endswith(".c")))
    files["portable.mk"] = packaged("templates/first_order/portable.mk").replace(
        "@SOURCES@", compiled
    )
    if name == "rsm2-aes":
        targets = packaged("templates/first_order/verilog/verilog.mk")
        files["portable.mk"] += targets.replace("@LAYER@", LAYERS[profile])
        files |= _hardware(scheme)
    return replace(cipher, files=files)


def masked_sboxes(masks: tuple[int, ...]) -> np.ndarray:
    """Return RSM's tables. Row k goes from mask k to mask k + 1."""
    column = np.array(masks, np.uint8)[:, np.newaxis]
    return aes.SBOX[np.arange(256) ^ column] ^ np.roll(column, -1)


def _encryption_bytes(name: str, profile: str) -> int:
    """What rounds.h draws, in whole words."""
    masks = 4 if profile == "efficient" else 16
    scheme = {"ascad-aes": masks + 2, "rsm2-aes": masks + 2 * SHUFFLE_BYTES}.get(name, 1)
    return -(-(scheme + (ROUNDS - 1) * (profile != "original")) // 4) * 4


def _choice(cipher: GeneratedCipher) -> str:
    macros = [*(each.macro for each in SCHEMES.values()), *LAYERS.values()]
    lines = [
        "/* Generated by leakgauge. The tables and the list of sources go with this choice. */",
        *(f"#define {macro} {number}" for number, macro in enumerate(macros, 1)),
        "",
        f"#define SCHEME {SCHEMES[cipher.name].macro}",
        f"#define LAYER {LAYERS[cipher.profile]}",
        f'#define CHOICE "{cipher.title}"',
    ]
    return "\n".join([*lines, ""])


def _braced(values: Iterable[int]) -> str:
    text = " ".join(f"{value:#04x}," for value in values)
    return "{\n" + textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ") + "\n}"


def _tables(scheme: FirstOrderScheme) -> str:
    heading = "/* Generated by leakgauge. */\n"
    if not scheme.masks:
        return f"{heading}const uint8_t masked_table[256] IN_ROM = {_braced(aes.SBOX)};\n"
    rows = ", ".join(map(_braced, masked_sboxes(scheme.masks)))
    return (
        f"{heading}const uint8_t masked_table_masks[16] IN_ROM = {_braced(scheme.masks)};\n\n"
        "/* Aligned, since a carry in an address is not linear in the masked byte, and these\n"
        " * masks balance little else. */\n"
        f"const _Alignas(256) uint8_t masked_table[16][256] IN_ROM = {{{rows}}};\n"
    )


def _doubles() -> str:
    return (
        '/* Generated by leakgauge. */\n#include "bytes.h"\n\n#ifdef MASKED_DOUBLING_TABLE\n'
        f"const _Alignas(256) uint8_t masked_doubles[256] IN_ROM = {_braced(aes.DOUBLE)};\n#endif\n"
    )


def _hardware(scheme: FirstOrderScheme) -> dict[str, str]:
    """The Verilog, its tables, and for its test bench rows of round keys, input and output."""
    keys, blocks = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)
    keys[0], blocks[0] = np.arange(16), 0x11 * np.arange(16)  # FIPS 197, Appendix C.1.
    vectors = np.stack([*aes.expand_key(keys), blocks, aes.encrypt(blocks, keys)], axis=1)
    return {
        **packaged_folder("templates/first_order/verilog", (".v",)),
        "rsm_sboxes.hex": "".join(
            f"{bytes(row).hex(' ')}\n" for row in masked_sboxes(scheme.masks)
        ),
        "rsm_vectors.hex": "".join(f"{bytes(row).hex(' ', 16)}\n" for row in vectors),
    }
