"""`build` and `compare`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...errors import InputError, Notice, notices
from ..flags import Force, Json
from ..output import show

SBOX = "sbox"
RandomCycles = Annotated[
    int | None,
    Option(
        metavar="N",
        help="What making a random word costs: by default 10 on the Cortex-M4, and 0 on arm7.",
    ),
]
Compiler = Annotated[
    str, Option(metavar="zig|gnu", help="The one that pip installs, or the GNU cross-compiler.")
]


def build(
    firmware: Annotated[
        str,
        Argument(
            metavar="FIRMWARE",
            help="NEON: neon-aes-4, neon-aes-4x2, neon-aes-8. With 32 shares: m4-aes-32, "
            "m4-fantomas-32. With 2 to 10: rp-aes, khl-aes, fg-present, bitsliced-aes, "
            "bitsliced-present, or sbox for a table of your own. First order: sp-aes, ascad-aes, "
            "rsm1-aes, rsm2-aes.",
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    *,
    shares: Annotated[
        int | None,
        Option(
            metavar="D",
            help="2 to 10 where the firmware takes any, and then 2 by default. 2, 4, 8 or 16 give "
            "a 32-share firmware's reduced versions.",
        ),
    ] = None,
    random_bits: Annotated[
        int | None,
        Option(metavar="2|4", help="Reduce 32 shares to so many random bits a random word."),
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            metavar="P",
            help="NEON and bitsliced: lean, the default, refreshes only where it must, and paper "
            "before each AND. NEON also has hardened: lean with no overwrite that combines shares. "
            "rp-aes, khl-aes and sbox: the field multiplication, one of binary-v1, binary-v2, "
            "exp-log-v1, exp-log-v2, karatsuba, half-table and full-table. First order: "
            "algorithm-4, the default, original, algorithm-3 or efficient.",
        ),
    ] = None,
    board: Annotated[
        str | None,
        Option(
            metavar="B",
            help="For the Cortex-M4: stm32f4, sam4c or qemu. Firmware with 2 to 10 shares is by "
            "default for arm7: ARM state, in the emulator alone.",
        ),
    ] = None,
    random_cycles: RandomCycles = None,
    compiler: Compiler = "zig",
    table: Annotated[
        Path | None,
        Option(metavar="FILE", help="sbox: the outputs for the inputs 0, 1, 2 and so on, as text."),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="M",
            help="sbox: crv, crv-cprr or algebraic. By default crv for 4 bits, else algebraic.",
        ),
    ] = None,
    packed: Annotated[
        bool | None,
        Option("--packed", help="sbox: one call does 8 S-boxes of 4 bits, or 4 wider ones."),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="sbox: the search's seed; 0 by default.")
    ] = None,
    base: Annotated[
        int | None,
        Option(metavar="2|10|16", help="sbox: the table's base, where that is in doubt."),
    ] = None,
    order: Annotated[
        str | None,
        Option(metavar="plain|des", help="sbox: with des, an input's outer bits choose the row."),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The program is checked and measured in an emulator. The folder builds without Python."""
    from ... import evaluation

    common = _given(shares=shares, profile=profile, board=board, random_cycles=random_cycles)
    common |= {"compiler": compiler, "overwrite": force}
    own = _given(table=table, method=method, packed=packed, seed=seed, base=base, order=order)
    if firmware == SBOX:
        if table is None:
            raise InputError("sbox needs its table. Give --table FILE.")
        if random_bits is not None:
            raise InputError("sbox has no version with fewer random bits. Leave out --random-bits.")
        result = evaluation.build_sbox(folder=output, **own, **common)
        warnings = result.warnings
    elif own:
        raise InputError(f"--{next(iter(own))} is for `build sbox`, not {firmware}. Leave it out.")
    else:
        result = evaluation.build(firmware, output, random_bits=random_bits, **common)
        warnings = [Notice(notices.teaching_example.code, result.flaw)] if result.flaw else []
    show(str(result), result.to_json(), warnings, as_json=as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def compare(
    firmware: Annotated[
        list[str],
        Argument(
            metavar="FIRMWARE...",
            help="Ciphers that `build` knows, each as NAME or NAME:PROFILE.",
        ),
    ],
    *,
    shares: Annotated[
        str | None,
        Option(metavar="LIST", help="Such as 2-5,10. By default, all that each firmware can have."),
    ] = None,
    board: Annotated[
        str | None,
        Option(metavar="B", help="For those that have it. stm32f4 gives the Cortex-M4's cycles."),
    ] = None,
    random_cycles: RandomCycles = None,
    compiler: Compiler = "zig",
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Write compare.csv, .png and .pdf here."),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Each is built, checked and measured in an emulator. Nothing is timed on a board."""
    from ... import evaluation

    result = evaluation.compare(
        firmware,
        output,
        shares=None if shares is None else _counts(shares),
        board=board,
        random_cycles=random_cycles,
        compiler=compiler,
        overwrite=force,
    )
    text, data = str(result), result.to_json()
    if output:
        data["plot"] = str(output / "compare.png")
        text += f"\n\nPlot: {data['plot']}"
    show(text, data, result.warnings, as_json=as_json)


def _counts(text: str) -> list[int]:
    counts: list[int] = []
    for piece in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,2})\s*(?:-\s*([0-9]{1,2})\s*)?", piece)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"'{text}' is not a list of share counts. Write it like 2-5,10.")
        counts += span
    return counts
