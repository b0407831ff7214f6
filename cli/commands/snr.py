from typing import Annotated

from ..flags import MODEL, VARIABLE, Alpha, ReportFlags, RunFlags, TraceFlags, Traces


def snr(
    traces: Traces,
    *,
    variable: Annotated[str, VARIABLE],
    model: Annotated[str, MODEL] = "value",
    alpha: Alpha = 1e-5,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Measure the signal-to-noise ratio of an unmasked variable, and its HI."""
    from ... import analysis
    from ...evaluation.findings import Findings

    opened = flags.open(traces)
    report.require_room(opened)
    with running.applied():
        result = analysis.snr(opened, variable, model, alpha=alpha)
    findings = Findings(snr=result, profile_traces=opened)
    report.deliver(findings, result.to_json())
