from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ..flags import Force, Groups, Json, TraceFlags, Traces
from .info import show_traces


def convert(
    traces: Traces,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="OUT.h5 (a store), OUT.npy or OUT.trs.")
    ],
    flags: TraceFlags,
    groups: Groups = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write traces, with their columns, as a store, a .npy or a .trs."""
    from ... import traces as library

    source = flags.open(traces, groups=groups)
    lost = library.convert(source, output, overwrite=force)
    written = library.open_traces(output)
    written.origin = replace(written.origin, notices=(*source.warnings, *lost))
    show_traces(written, as_json=as_json)
