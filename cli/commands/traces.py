"""The commands that look at traces, or write them again: `info`, `plot` and `convert`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Context

from ... import traces as library
from ...analysis import check_health, overview
from ...analysis.health import HealthResult
from ...errors import InputError
from ...evaluation.inputs import Groups, GroupSettings, SummedReadSettings
from ...runtime.output import numbered, require_free, staged_file
from ...runtime.settings import Option
from ...traces import TraceSet
from ..flags import RunFlags, Traces
from ..output import Force, Json, show

PICTURES = (".png", ".pdf", ".svg")


def info(
    context: Context,
    traces: Traces,
    *,
    check: Annotated[bool, Option("Read the traces, and look for faults of the capture.")] = False,
    grouping: GroupSettings,
    reading: SummedReadSettings,
    running: RunFlags,
    as_json: Json = False,
) -> None:
    opened = grouping.open(traces, reading)
    health = None
    if check:
        with running.applied():
            health = check_health(opened)
    show_traces(opened, as_json=as_json, health=health, command=context.obj)


def show_traces(
    traces: TraceSet,
    *,
    as_json: bool,
    plot: Path | None = None,
    health: HealthResult | None = None,
    command: Sequence[str] = (),
) -> None:
    scale = traces.scale
    columns = [
        f"{name} ({' x '.join([*map(str, column.shape), _type_name(column.dtype)])})"
        for name, column in traces.columns.items()
    ]
    lines = [
        f"{traces.name}: {len(traces):,} traces of {traces.n_samples:,} {traces.dtype} samples",
        f"columns: {', '.join(columns) or 'none'}",
    ]
    if scale.sample_interval:
        lines.append(f"sample interval: {scale.sample_interval:g} s")
    if (scale.gain, scale.offset) != (1, 0):
        lines.append(f"volts = {scale.gain:g} x code {0 - scale.offset:+g}")
    if description := traces.origin.target.description:
        lines.append(f"target: {description}")
    data = {
        "n_traces": len(traces),
        "n_samples": traces.n_samples,
        "dtype": str(traces.dtype),
        "columns": list(traces.columns),
        **vars(scale),
        "provenance": traces.origin.provenance,
    }
    if plot:
        lines.append(f"Plot: {plot}")
        data["plot"] = str(plot)
    if health:
        lines.append(str(health))
    show("\n".join(lines), data, (health or traces).warnings, as_json=as_json, command=command)


def _type_name(dtype: np.dtype) -> str:
    return "text" if dtype.kind in "OSU" else str(dtype)


def plot(
    traces: Traces,
    reading: SummedReadSettings,
    groups: Groups = None,
    output: Annotated[
        Path | None, Option("A .png, .pdf or .svg. Default: plot-NNN.png.", "FILE")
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


def convert(
    traces: Traces,
    output: Annotated[Path, Option("OUT.h5 (a store), OUT.npy or OUT.trs.", "FILE")],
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
