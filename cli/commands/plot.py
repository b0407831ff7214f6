from pathlib import Path
from typing import Annotated

from typer import Option

from ...analysis import overview
from ...errors import InputError
from ...evaluation.inputs import Groups, SummedReadSettings
from ...traces.staging import numbered, require_free, staged_file
from ..flags import Force, Json, Traces
from .info import show_traces

PICTURES = (".png", ".pdf", ".svg")


def plot(
    traces: Traces,
    reading: SummedReadSettings,
    groups: Groups = None,
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="FILE", help="A .png, .pdf or .svg. Default: plot-NNN.png."
        ),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:

    path = output or numbered("plot", ".png")
    if path.is_dir() or not path.suffix:
        path /= "plot.png"
    if path.suffix.lower() not in PICTURES:
        raise InputError(
            f"cannot tell which picture {path} is to be. End it in .png, .pdf or .svg."
        )
    opened = reading.open(traces, groups)
    require_free([path], overwrite=force, inputs=opened.origin.files)
    result = overview(opened)
    with staged_file(path, overwrite=force) as partial:
        result.plot().savefig(partial, format=path.suffix.lower()[1:], dpi=130)
    opened.warn(*result.warnings)
    show_traces(opened, as_json=as_json, plot=path)
