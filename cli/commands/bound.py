from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from ... import analysis
from ...analysis.information.bounds.estimate import BoundSettings
from ...analysis.information.variables import Variable
from ...analysis.thresholds import DEFAULT_ALPHA
from ...errors import InputError
from ...evaluation.bounds.profiling import profile_findings
from ...evaluation.findings import Findings
from ...evaluation.inputs import SummedReadSettings
from ..flags import ReportFlags, RunFlags


def bound(
    traces: Annotated[
        list[str] | None, Argument(metavar="[TRACES]...", help="Unmasked traces to profile.")
    ] = None,
    *,
    settings: BoundSettings,
    snr: Annotated[
        float | None, Option(metavar="X", help="One share's SNR, in place of traces.")
    ] = None,
    word_snr: Annotated[
        float | None, Option(metavar="X", help="The SNR of D one-bit shares in one word.")
    ] = None,
    variable: Annotated[str | None, Option(metavar="V", help="With TRACES: as for snr.")] = None,
    model: Annotated[str | None, Option(metavar="M", help="With TRACES: as for snr.")] = None,
    reading: SummedReadSettings,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    snrs = [each for each in (snr, word_snr and word_snr / settings.shares) if each is not None]
    if len(snrs) + bool(traces) != 1 or bool(traces) != bool(variable):
        raise InputError(
            "a bound needs exactly one source for its SNR. "
            "Give --snr, or --word-snr, or TRACES with --variable."
        )
    if not traces and (model is not None or reading != SummedReadSettings()):
        raise InputError(
            "--model and the flags that read traces would be ignored, since the SNR is given. "
            "Leave them out, or give TRACES with --variable in place of the SNR."
        )
    if not traces and running != RunFlags():
        raise InputError(
            "--checkpoint and --scheduler are for a pass over traces, and a bound from a given SNR "
            "has none. Leave them out."
        )
    opened = reading.open(traces) if traces else None
    report.require_room(opened)
    found = Findings()
    with running.applied():
        if opened and variable:
            parsed = Variable.parse(variable, "value" if model is None else model)
            found = profile_findings(parsed.usable(opened), parsed, DEFAULT_ALPHA)
        source = found.snr or snrs[0]
        given = vars(settings) | {"regression": found.regression, "information": found.information}
        result = analysis.bound(source, **given)
        if settings.method != "fano" and report.output:  # An estimate never leads a report.
            limit = analysis.bound(source, **given | {"method": "fano", "target_bits": None})
            found = replace(found, limit=limit)
    report.deliver(found.with_results(bound=result), result.to_json())
