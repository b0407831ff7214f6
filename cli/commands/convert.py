from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ... import traces as library
from ...evaluation.inputs import Groups, SummedReadSettings
from ..flags import Force, Json, Traces
from .info import show_traces


def convert(
    traces: Traces,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="OUT.h5 (a store), OUT.npy or OUT.trs.")
    ],
    reading: SummedReadSettings,
    groups: Groups = None,
    force: Force = False,
    as_json: Json = False,
) -> None:

    source = reading.open(traces, groups)
    lost = library.convert(source, output, overwrite=force)
    written = library.open_traces(output)
    written.origin = replace(written.origin, notices=(*source.warnings, *lost))
    show_traces(written, as_json=as_json)
