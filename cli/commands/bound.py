from enum import StrEnum
from typing import Annotated

from typer import Argument, Context, Option

from ...errors import InputError
from ..flags import MODEL, VARIABLE, Force, Json, ReportFolder, TraceFlags
from ..output import require_room, save_report, show_findings


class Method(StrEnum):
    POWER = "power"


def bound(
    context: Context,
    traces: Annotated[
        list[str] | None, Argument(metavar="[TRACES]...", help="Unmasked traces to profile.")
    ] = None,
    *,
    shares: Annotated[int, Option(metavar="D", min=1, help="The number of shares to bound.")],
    security_order: Annotated[
        int | None, Option(metavar="K", help="The reduced order. Default: D / 2 - 1.")
    ] = None,
    method: Annotated[Method, Option(help="HI to the power of the order.")] = Method.POWER,
    snr: Annotated[
        float | None, Option(metavar="X", help="One share's SNR, in place of traces.")
    ] = None,
    word_snr: Annotated[
        float | None, Option(metavar="X", help="The SNR of D one-bit shares in one word.")
    ] = None,
    variable: Annotated[str | None, VARIABLE] = None,
    model: Annotated[str, MODEL] = "value",
    flags: TraceFlags,
    output: ReportFolder = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Estimate how many measurements an attack on D shares needs."""
    from ... import analysis
    from ...analysis.information.bounds import reduced_order
    from ...evaluation.findings import Findings

    given = [value for value in (snr, word_snr and word_snr / shares) if value is not None]
    if len(given) + bool(traces) != 1 or bool(traces) != bool(variable):
        raise InputError(
            "a bound needs exactly one source for its SNR. "
            "Give --snr, or --word-snr, or TRACES with --variable."
        )
    order = reduced_order(shares, security_order)
    opened = flags.open(traces) if traces else None
    require_room(output, opened, overwrite=force)
    measured = analysis.snr(opened, variable, model) if opened and variable else None
    result = analysis.bound(measured or given[0], shares=shares, security_order=order)
    findings = Findings(snr=measured, bound=result, profile_traces=opened, folder=output)
    save_report(findings, context, overwrite=force)
    show_findings(findings, result.to_json(), as_json=as_json)
