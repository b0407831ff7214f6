"""The commands that look at traces, or write them again: `info`, `plot`, `convert` and `align`."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Context, Option

from ... import traces as library
from ...analysis import check_health, overview
from ...analysis.alignment.filters import guide_filters
from ...analysis.alignment.saving import save_aligned
from ...analysis.alignment.steps import Elastic, Static
from ...analysis.health import HealthResult
from ...errors import InputError
from ...evaluation.inputs import Groups, GroupSettings, SummedReadSettings
from ...runtime.output import numbered, require_free, staged_file
from ...traces import TraceSet
from ...traces.views import parse_range
from ..flags import Force, Json, RunFlags, Traces
from ..output import show


def info(
    context: Context,
    traces: Traces,
    *,
    check: Annotated[
        bool, Option("--check", help="Read the traces, and look for faults of the capture.")
    ] = False,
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


EDGE = "in hertz, or under 0.5 in cycles a sample."


class Method(StrEnum):
    STATIC = "static"
    ELASTIC = "elastic"


class Metric(StrEnum):
    CORRELATION = "correlation"
    DIFFERENCE = "difference"


def align(
    traces: Traces,
    *,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="OUT.h5", help="The store. Its picture is OUT.png."),
    ],
    method: Annotated[
        Method, Option(help="Shift each trace as a whole, or also warp it if that clearly helps.")
    ] = Method.ELASTIC,
    max_shift: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="Most samples that a trace moves. Default: a tenth or more."
        ),
    ] = None,
    window: Annotated[
        str | None, Option(metavar="A:B", help="Static: the samples of the reference to match.")
    ] = None,
    metric: Annotated[
        Metric | None, Option(help="Static: how a fit is measured. Default: correlation.")
    ] = None,
    period: Annotated[
        float | None,
        Option(metavar="N", help="Elastic: samples in a clock cycle. Default: from the spectrum."),
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="FILE", help="Align to the mean trace of this file.")
    ] = None,
    reference_trace: Annotated[
        int | None, Option(metavar="N", min=0, help="Align to this trace of the input.")
    ] = None,
    guide_low: Annotated[
        float | None, Option(metavar="F", help=f"Find the timing above this frequency, {EDGE}")
    ] = None,
    guide_high: Annotated[
        float | None, Option(metavar="F", help=f"Find the timing below this frequency, {EDGE}")
    ] = None,
    envelope: Annotated[
        int | None, Option(metavar="N", min=1, help="Find the timing on an envelope of N samples.")
    ] = None,
    min_quality: Annotated[
        float | None,
        Option(metavar="R", help="Drop traces that correlate less with the reference."),
    ] = None,
    groups: Groups = None,
    reading: SummedReadSettings,
    force: Force = False,
    as_json: Json = False,
) -> None:

    static = method is Method.STATIC
    unused = {"--period": period} if static else {"--window": window, "--metric": metric}
    for flag in (flag for flag, value in unused.items() if value is not None):
        raise InputError(f"{flag} does nothing with --method {method}. Leave out or change one.")
    if reference is not None and reference_trace is not None:
        raise InputError("--reference and --reference-trace both give the reference. Keep one.")
    shared = {
        "max_shift": max_shift,
        "reference": reference_trace if reference is None else reference,
        "guide": guide_filters(guide_low, guide_high, envelope),
        "min_quality": min_quality,
    }
    if static:
        span = None if window is None else parse_range(window, "--window")
        step = Static(window=span, metric=(metric or Metric.CORRELATION).value, **shared)
    else:
        step = Elastic(period=period, **shared)
    saved = save_aligned(reading.open(traces, groups), step, output, overwrite=force)
    show(str(saved), saved.to_json(), saved.traces.warnings, as_json=as_json)
