"""`verify`, of a gadget, a circuit, a first-order scheme or machine code."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from ... import evaluation, masking
from ...errors import InputError
from ...evaluation.emulation.subjects import EXAMPLES
from ...evaluation.first_order import verify_layer
from ...firmware.codegen.hardening import HARDENED
from ...firmware.registry import NAMES
from ...firmware.schemes.first_order import VARIANTS
from ...masking.circuit import CIRCUITS, Circuit
from ...masking.gadgets import GADGETS
from ...masking.graph import Gadget
from ...runtime import limits
from ...runtime.settings import Option
from ...traces.formats.text import whole_text
from ..output import LEAK_FOUND, Json, show

DEFAULT_SHARES = 4
MAX_ITERATIONS = 64
ITERATED = ("refresh", "refresh-x-last", "and-refresh")


@dataclass(frozen=True)
class GadgetFlags:
    shares: Annotated[
        int | None,
        Option(f"Shares of a gadget ({DEFAULT_SHARES} by default), or as for `build`.", "D"),
    ] = None
    iterations: Annotated[
        int | None,
        Option("Repeat a gadget's refresh. Default: 1.", "N", least=1, most=MAX_ITERATIONS),
    ] = None
    offsets: Annotated[
        str | None, Option("The rotation in each iteration of the refresh. Default: 1.", "K,K...")
    ] = None
    glitches: Annotated[
        bool, Option("A probe on a gadget reads back to its registers, as in hardware.")
    ] = False
    transitions: Annotated[
        bool, Option("A probe on a gadget also reads the value that was overwritten.")
    ] = False

    def built_in(self, name: str) -> Gadget:
        shares = DEFAULT_SHARES if self.shares is None else self.shares
        offsets = self.offsets_for(name)
        if not offsets:
            return replace(GADGETS[name](shares), name=name)
        detail = f"offsets {self.offsets}" if self.offsets else f"iterations {len(offsets)}"
        return replace(GADGETS[name](shares, offsets=offsets), name=f"{name} ({detail})")

    def offsets_for(self, name: str) -> list[int]:
        if self.iterations is None and self.offsets is None:
            return []
        if name not in ITERATED:
            raise InputError(
                f"{name} takes no --iterations or --offsets. They are for {', '.join(ITERATED)}."
            )
        if self.offsets is None:
            return [1] * (self.iterations or 1)
        if not re.fullmatch(r"\d{1,9}( *, *\d{1,9})*", self.offsets.strip()):
            raise InputError(f"--offsets {self.offsets} is not understood. Write it like 1,2.")
        offsets = [int(offset) for offset in self.offsets.split(",")]
        if self.iterations not in (None, len(offsets)):
            raise InputError(
                f"--offsets {self.offsets} does not fit --iterations {self.iterations}. Give one "
                "offset for each iteration."
            )
        return offsets


@dataclass(frozen=True)
class CodeFlags:
    """The keywords of `evaluation.prove`, but for those that a gadget or a scheme takes too."""

    board: Annotated[str | None, Option("The firmware's board, as for `build`.", "B")] = None
    random_bits: Annotated[
        int | None, Option("The firmware's --random-bits, as for `build`.", "2|4")
    ] = None
    rounds: Annotated[
        int | None,
        Option("Prove only a firmware's first N rounds, not all and its key's refresh.", "N"),
    ] = None
    part: Annotated[str | None, Option("Prove a firmware's S-box, and no round.", "sbox")] = None
    compiler: Annotated[str | None, Option("The compiler, as for `build`.", "zig|gnu")] = None
    elf: Annotated[Path | None, Option("Prove this build of the firmware or spec.", "FILE")] = None
    orders: Annotated[
        str | None, Option("Prove code only up to the highest of these orders, 6 at most.", "A-B")
    ] = None
    single: Annotated[
        bool, Option("Claim only that each instruction is safe by itself, not several together.")
    ] = False
    leakage: Annotated[
        str | None,
        Option("Prove code only under some of weight, distance, bus, address, spread.", "M,M"),
    ] = None

    @property
    def given(self) -> dict[str, Any]:
        unset = vars(CodeFlags())
        return {name: value for name, value in vars(self).items() if value is not unset[name]}


def verify(
    subject: Annotated[
        str,
        Argument(
            metavar="GADGET|FIRMWARE|FILE",
            help="A name from above or from `build`, a gadget or circuit file, or a spec (.toml).",
        ),
    ],
    *,
    notion: Annotated[
        str | None, Option("What to prove. Required for a gadget.", "probing|ni|sni|pini")
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            "A firmware's, as for `build`, or a scheme's layer: algorithm-4, the default, "
            "original, algorithm-3 or efficient.",
            "P",
        ),
    ] = None,
    flags: GadgetFlags,
    code: CodeFlags,
    as_json: Json = False,
) -> None:
    """For a gadget, it proves a --notion or shows the probes that break it. The order is one less
    than the shares, unless a file sets #order. For a circuit, it says which AND inputs need a
    refresh. For a first-order scheme, it names the values of MixColumns that are not masked. For a
    firmware or a spec, it proves the machine code. The status is 0 for secure, 1 for insecure or
    not proved, and 2 for bad input or an undecided gadget.

    For a gadget, --json gives `gadget`, `shares`, `notion`, `order`, `glitches`, `transitions`,
    `secure` and `witness`. A witness has `probes` (each with `name`, `value` and `output`),
    `input`, `shares` and `allowed`. For a circuit, it gives `circuit`, `secure`, `refreshes` and
    `witness` (the exposed `wire`, and the `gates` to probe). For code, it gives the keys of
    `leakgauge.evaluation.Proof`, such as `secure`, `together` and `unproved`. For a scheme, it
    gives `secure`, `witness` and `intermediates`.

    \b
    Gadgets (v<k> is v rotated by k shares):
      refresh         x + r + r<1>; takes --iterations or --offsets
      refresh-x-last  r + r<1> + x; takes --iterations or --offsets
      and             the parallel multiplication
      and-refresh     the same, then a refresh; takes --iterations or --offsets
      and-broadcast   the same, then one random added to every share
      neon-refresh    the refresh of the NEON AES, for 4 or 8 shares
      neon-and        the multiplication of the NEON AES, for 4 or 8 shares
      isw-refresh     ISW's refresh
      isw-and         ISW's multiplication
      dom-and         the domain-oriented multiplication, with its registers
      hpc1-and        the same, after a refresh of b
      hpc2-and        the HPC2 multiplication, with its registers
    Circuits:
      aes-sbox-28     the AES S-box in 28 ANDs
      aes-sbox-32     the AES S-box in 32 ANDs
      fantomas-sbox   the S-box of Fantomas, in 11 ANDs
    First-order schemes; with --profile hardened or --board, their machine code:
      sp-aes, ascad-aes, rsm1-aes, rsm2-aes
    """
    if _is_code(subject, profile, code):
        _verify_code(subject, notion, profile, flags, code, as_json)
        return
    loaded, order = _load(subject, flags)
    if code.given:
        flag = next(iter(code.given)).replace("_", "-")
        raise InputError(f"--{flag} is for a firmware or a spec, not {subject}. Leave it out.")
    if profile is not None and not isinstance(loaded, str):
        raise InputError(f"{subject} is no first-order scheme. Leave out --profile.")
    if isinstance(loaded, str | Circuit) and (notion is not None or flags != GadgetFlags()):
        kind = "a first-order scheme, of which each value is checked by itself"
        if isinstance(loaded, Circuit):
            kind = "a circuit, checked for probing security at every order, not for NI or SNI"
        raise InputError(
            f"{subject} is {kind}. Leave out --notion, --shares, --iterations, --offsets, "
            "--glitches and --transitions."
        )
    if isinstance(loaded, str):
        verdict = verify_layer(loaded) if profile is None else verify_layer(loaded, profile)
        warnings = verdict.warnings
    elif isinstance(loaded, Circuit):
        verdict, warnings = masking.verify_circuit(loaded), ()
    elif notion is None:
        raise InputError(
            f"What should be proved of {subject}? Give --notion probing, ni, sni or pini."
        )
    else:
        effects = {"glitches": flags.glitches, "transitions": flags.transitions}
        verdict = masking.verify(loaded, notion.lower(), order=order, **effects)
        warnings = verdict.warnings
    show(str(verdict), verdict.to_json(), warnings, as_json=as_json)
    if not verdict.secure:
        raise Exit(LEAK_FOUND)


def _is_code(subject: str, profile: str | None, code: CodeFlags) -> bool:
    """By itself, a first-order scheme's name stands for its linear layer."""
    if subject in VARIANTS:
        return profile == HARDENED or bool(code.given)
    return subject in (*NAMES, *EXAMPLES) or subject.lower().endswith(".toml")


def _verify_code(
    subject: str,
    notion: str | None,
    profile: str | None,
    flags: GadgetFlags,
    code: CodeFlags,
    as_json: bool,
) -> None:
    if notion is not None or flags != GadgetFlags(shares=flags.shares):
        raise InputError(
            f"{subject} is machine code. Leave out --notion, --iterations, --offsets, --glitches "
            "and --transitions."
        )
    proof = evaluation.prove(subject, profile=profile, shares=flags.shares, **code.given)
    show(str(proof), proof.to_json(), proof.warnings, as_json=as_json)
    if not proof.secure:
        raise Exit(LEAK_FOUND)


def _load(subject: str, flags: GadgetFlags) -> tuple[Gadget | Circuit | str, int | None]:
    """Return a gadget and its order, a circuit, or the name of a first-order scheme."""
    path, names = Path(subject), [*GADGETS, *CIRCUITS, *VARIANTS]
    if subject in names and os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"{subject} is both a built-in name and a file here. Write ./{subject} for the file, "
            "or run from another folder for the built-in one."
        )
    if subject in GADGETS:
        return flags.built_in(subject), None
    if subject in VARIANTS:
        return subject, None
    if subject in CIRCUITS:
        return masking.built_in_circuit(subject), None
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for too long a name)
        raise InputError(f"{subject} is neither a file, a firmware, nor one of {', '.join(names)}.")

    text = whole_text(path, limits.GADGET_CHARACTERS)
    lines = (line.partition("#")[0] for line in text.splitlines())
    if any(re.search(r"(^|;)\s*inputs\s*=", line, re.IGNORECASE) for line in lines):
        return masking.parse_circuit(subject, text), None
    gadget, order = masking.parse_gadget(subject, text)
    flags.offsets_for(subject)
    if flags.shares not in (None, gadget.shares):
        raise InputError(
            f"{subject} has {gadget.shares} shares, not {flags.shares}. Leave out --shares."
        )
    return gadget, order
