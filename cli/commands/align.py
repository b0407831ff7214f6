from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from ...analysis.alignment.filters import guide_filters
from ...analysis.alignment.saving import save_aligned
from ...analysis.alignment.steps import Elastic, Static
from ...errors import InputError
from ...evaluation.inputs import Groups, SummedReadSettings
from ...traces.views import parse_range
from ..flags import Force, Json, Traces
from ..output import show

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
