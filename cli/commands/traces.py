"""The commands that look at traces, or write them again: `info`, `plot` and `convert`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Context

from ... import analysis
from ... import traces as library
from ...evaluation.inputs import Groups, GroupSettings, SummedReadSettings
from ...runtime.output import numbered, require_free
from ...runtime.settings import Option
from ...traces import TraceSet
from ..flags import RunFlags, Traces
from ..output import Force, Json, require_picture, save_picture, show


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
    """The JSON has `n_traces`, `n_samples`, `dtype`, `columns`, `sample_interval`, `gain`,
    `offset` and `provenance`.
    """
    opened = grouping.open(traces, reading)
    health = None
    if check:
        with running.applied():
            health = analysis.check_health(opened)
    text, data = _described(opened)
    text += f"\n{health}" if health else ""
    show(text, data, (health or opened).warnings, as_json=as_json, command=context.obj)


def _described(traces: TraceSet) -> tuple[str, dict[str, Any]]:
    """Return what a set holds, as text and as JSON."""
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
    return "\n".join(lines), {
        "n_traces": len(traces),
        "n_samples": traces.n_samples,
        "dtype": str(traces.dtype),
        "columns": list(traces.columns),
        **vars(scale),
        "provenance": traces.origin.provenance,
    }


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
    """The JSON is that of `info`, with the picture's path as `plot`."""
    path = output or numbered("plot", ".png")
    if path.is_dir() or not path.suffix:
        path /= "plot.png"
    require_picture(path)
    opened = reading.open(traces, groups)
    require_free([path], overwrite=force, inputs=opened.origin.files)
    result = analysis.overview(opened)
    save_picture(result.plot(), path, overwrite=force)
    opened.warn(*result.warnings)
    text, data = _described(opened)
    show(f"{text}\nPlot: {path}", data | {"plot": str(path)}, opened.warnings, as_json=as_json)


def convert(
    traces: Traces,
    output: Annotated[Path, Option("OUT.h5 (a store), OUT.npy or OUT.trs.", "FILE")],
    reading: SummedReadSettings,
    groups: Groups = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """A store keeps everything. A .npy loses the scale, and gets each column beside it as
    OUT.column.npy. A .trs keeps the columns and the scale, but rounds float64 to float32. Only a
    store remembers that its traces were aligned, or that their campaign was unfinished.

    The JSON is that of `info`, for the output.
    """
    source = reading.open(traces, groups)
    lost = library.convert(source, output, overwrite=force)
    text, data = _described(library.open_traces(output))
    show(text, data, (*source.warnings, *lost), as_json=as_json)
