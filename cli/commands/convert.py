from pathlib import Path
from typing import Annotated

from typer import Option

from ..flags import Force, Groups, Json, TraceFlags, Traces
from .info import show_traces


def convert(
    traces: Traces,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The store, OUT.h5.")],
    flags: TraceFlags,
    groups: Groups = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write traces, with their columns, as one store."""
    from ... import traces as library

    source = flags.open(traces, groups=groups)
    library.convert(source, output, overwrite=force)
    written = library.open_traces(output)
    written.warn(*source.warnings)
    show_traces(written, as_json=as_json)
