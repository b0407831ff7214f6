from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from ...errors import InputError
from ..flags import MODEL, VARIABLE, ReportFlags, RunFlags, TraceFlags


class Method(StrEnum):
    FANO = "fano"
    POWER = "power"
    EXACT = "exact"


class Layout(StrEnum):
    PARALLEL = "parallel"
    SEPARATE = "separate"


def bound(
    traces: Annotated[
        list[str] | None, Argument(metavar="[TRACES]...", help="Unmasked traces to profile.")
    ] = None,
    *,
    shares: Annotated[int, Option(metavar="D", min=1, help="The number of shares to bound.")],
    method: Annotated[
        Method, Option(help="A limit that no attack beats, or one of two papers' estimates.")
    ] = Method.FANO,
    success: Annotated[
        float | None, Option(metavar="P", help="The attack's chance of success. Default: 0.9.")
    ] = None,
    layout: Annotated[
        Layout | None,
        Option(help="All shares leak in one sample (default), or the code handles one at a time."),
    ] = None,
    security_order: Annotated[
        int | None,
        Option(metavar="K", help="The order that is left. Default: D / 2 - 1, or D - 1 if exact."),
    ] = None,
    order_reduction: Annotated[
        float | None, Option(metavar="F", help="Or the factor that reduces it, to D / F - 1.")
    ] = None,
    cipher: Annotated[
        str | None,
        Option(metavar="NAME", help="Whose S-box's operations count: aes (default), fantomas."),
    ] = None,
    operations: Annotated[
        str | None,
        Option(
            metavar="K:L:N,...", help="Or your own: L linear and N non-linear, repeated K times."
        ),
    ] = None,
    target_bits: Annotated[
        float | None,
        Option(metavar="B", help="Also find the shares, or the noise, for 2^B measurements."),
    ] = None,
    snr: Annotated[
        float | None, Option(metavar="X", help="One share's SNR, in place of traces.")
    ] = None,
    word_snr: Annotated[
        float | None, Option(metavar="X", help="The SNR of D one-bit shares in one word.")
    ] = None,
    variable: Annotated[str | None, VARIABLE] = None,
    model: Annotated[str | None, MODEL] = None,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Find the least number of traces that an attack on D shares needs."""
    from ... import analysis
    from ...analysis.information.bounds.estimate import check_settings
    from ...analysis.information.variables import Variable
    from ...analysis.thresholds import DEFAULT_ALPHA
    from ...evaluation.findings import Findings

    given = [value for value in (snr, word_snr and word_snr / shares) if value is not None]
    if len(given) + bool(traces) != 1 or bool(traces) != bool(variable):
        raise InputError(
            "a bound needs exactly one source for its SNR. "
            "Give --snr, or --word-snr, or TRACES with --variable."
        )
    if not traces and (model is not None or flags != TraceFlags()):
        raise InputError(
            "--model and the flags that read traces would be ignored, since the SNR is given. "
            "Leave them out, or give TRACES with --variable in place of the SNR."
        )
    if not traces and running != RunFlags():
        raise InputError(
            "--checkpoint and --scheduler are for a pass over traces, and a bound from a given SNR "
            "has none. Leave them out."
        )
    settings: dict[str, Any] = {
        "shares": shares,
        "method": method.value,
        "success": success,
        "layout": layout and layout.value,
        "security_order": security_order,
        "order_reduction": order_reduction,
        "cipher": cipher,
        "operations": operations,
        "target_bits": target_bits,
    }
    check_settings(**settings)

    def bounded(found: Findings) -> Findings:
        source = found.snr or given[0]
        measured = settings | {"regression": found.regression, "information": found.information}
        found = replace(found, bound=analysis.bound(source, **measured))
        if method == Method.FANO or not report.output:
            return found
        # An estimate never leads a report.
        measured |= {"method": Method.FANO.value, "target_bits": None}
        return replace(found, limit=analysis.bound(source, **measured))

    opened = flags.open(traces) if traces else None
    report.require_room(opened)
    findings = Findings()
    if opened and variable:
        from ...evaluation.bounds.profiling import profile_findings

        parsed = Variable.parse(variable, "value" if model is None else model)
        with running.applied():
            findings = profile_findings(parsed.usable(opened), parsed, DEFAULT_ALPHA)
            findings = bounded(findings)
    else:
        findings = bounded(findings)
    assert findings.bound
    report.deliver(findings, findings.bound.to_json())
