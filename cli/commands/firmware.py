"""`build` and `compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from ...errors import InputError, Notice, notices
from ...evaluation import building, comparison
from ...evaluation.sbox_build import SBoxSettings, build_sbox
from ...runtime.settings import Option
from ..output import Force, Json, show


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
    output: Annotated[Path, Option("The folder to write.", "DIR")],
    *,
    settings: building.BuildSettings,
    table: Annotated[
        Path | None,
        Option("For sbox: a text file with the outputs for the inputs 0, 1, 2 and so on.", "FILE"),
    ] = None,
    sbox: SBoxSettings,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The program is checked and measured in an emulator, and kept only if it gives the right
    answer. The Makefile builds it again with GCC, without Python.

    The JSON's keys are the attributes of `BuildResult`, or for an S-box of `SBoxBuild`, which the
    manual's Python reference describes.
    """
    own = _given(table=table, **vars(sbox))
    if firmware == "sbox":
        if table is None:
            raise InputError("sbox needs its table. Give --table FILE.")
        if settings.random_bits is not None:
            raise InputError("sbox has no version with fewer random bits. Leave out --random-bits.")
        result = build_sbox(folder=output, overwrite=force, **own, **_given(**vars(settings)))
        warnings = result.warnings
    elif own:
        raise InputError(f"--{next(iter(own))} is for `build sbox`, not {firmware}. Leave it out.")
    else:
        result = building.build(firmware, output, overwrite=force, **vars(settings))
        warnings = [Notice(notices.teaching_example.code, result.flaw)] if result.flaw else []
    show(str(result), result.to_json(), warnings, as_json=as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def compare(
    firmware: Annotated[
        list[str],
        Argument(metavar="FIRMWARE...", help="Ciphers of `build`, each as NAME or NAME:PROFILE."),
    ],
    *,
    settings: comparison.CompareSettings,
    output: Annotated[Path | None, Option("Write compare.csv, .png and .pdf here.", "DIR")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Each is built, checked and measured in an emulator. Nothing is timed on a board.

    The JSON has `rows`, as `Comparison` in the manual's Python reference describes them,
    `emulated`, and with -o the path of the `plot`. The CSV has the same rows.
    """
    result = comparison.compare(firmware, output, overwrite=force, **vars(settings))
    text, data = str(result), result.to_json()
    if output:
        data["plot"] = str(output / "compare.png")
        text += f"\n\nPlot: {data['plot']}"
    show(text, data, result.warnings, as_json=as_json)
