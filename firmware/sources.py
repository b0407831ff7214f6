"""The sources that travel in the package, and the C that the masked ciphers have in common."""

import textwrap
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template

from ..ciphers import CIPHERS, fantomas

COMPILED, INCLUDED = (".c", ".S"), (".h", ".ld")


def packaged(path: str) -> str:
    """Return the text of a file, given its path within this folder."""
    return (resources.files("leakgauge.firmware") / path).read_text("utf-8")


def packaged_folder(path: str, endings: tuple[str, ...] = COMPILED + INCLUDED) -> dict[str, str]:
    """Return, by name, the sources that lie in a folder."""
    entries = (resources.files("leakgauge.firmware") / path).iterdir()
    return {each.name: each.read_text("utf-8") for each in entries if each.name.endswith(endings)}


def filled(path: str, fields: Mapping[str, object]) -> str:
    """Return a template with its ${fields} filled in. A list is one of lines."""
    joined = {key: "\n".join(each) for key, each in fields.items() if isinstance(each, list)}
    return Template(packaged(path)).substitute({**fields, **joined})


def cipher_header(
    name: str, algorithm: str, shares: int, *, heading: str, notes: str, state: str, more: str = ""
) -> str:
    """Return masked_cipher.h, the interface of every cipher that calls `masked_random`.

    `state` defines `masked_state`, and `more` declares what only this cipher has.
    """
    fields = {
        **vars(CIPHERS[algorithm]),
        "name": name,
        "shares": shares,
        "heading": comment_lines(heading),
        "notes": comment_lines(notes),
        "state": state.rstrip(),
        "more": more and f"\n{more.rstrip()}\n",
    }
    return filled("templates/masked_cipher.h", fields)


def cipher_source(algorithm: str, sharing: str) -> str:
    """Return masked_cipher.c for a cipher in assembly, given its `masked_share` and its inverse."""
    fields = {"sharing": sharing.rstrip(), "expand_key": expand_key_source(algorithm)}
    return filled("templates/masked_cipher.c", fields)


def refresh_key_source(rounds: int) -> str:
    """Return `masked_refresh_key` in assembly, for a file that defines `masked_remask`."""
    return filled("templates/refresh_key.S", {"rounds": rounds}).rstrip()


def aes_key_schedule() -> str:
    """Return `next_round_key` and `times_two` in C, for a file that defines `opaque`."""
    return packaged("templates/aes_key_schedule.c").rstrip()


def expand_key_source(algorithm: str) -> str:
    """Return `masked_expand_key` in C, for a file that defines `opaque` and `wipe`."""
    rows = (", ".join(f"{row:#06x}" for row in constant) for constant in fantomas.STARRED)
    constants = [f"    {{{row}}}," for row in rows]
    fields = {"aes_key_schedule": aes_key_schedule(), "constants": constants}
    return filled(f"templates/{algorithm}_expand_key.c", fields).rstrip()


def braced_bytes(values: Iterable[int]) -> str:
    """Return the initialiser of a C table, with 16 bytes to a line."""
    text = " ".join(f"{value:#04x}," for value in values)
    return "{\n" + textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ") + "\n}"


def comment_lines(text: str) -> str:
    """Wrap a text for the inside of a C comment."""
    return "\n * ".join(textwrap.wrap(text, 94))
