import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...errors import InputError
from ..flags import Force, Json
from ..output import show
from .build import Compiler, RandomCycles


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
