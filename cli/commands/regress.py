from typing import Annotated

from ..flags import VARIABLE, Alpha, ReportFlags, RunFlags, TraceFlags, Traces


def regress(
    traces: Traces,
    *,
    variable: Annotated[str, VARIABLE],
    alpha: Alpha = 1e-5,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
) -> None:
    """Fit a weight to each bit of a known variable or of known shares, and give their SNR."""
    from ... import analysis
    from ...evaluation.findings import Findings

    opened = flags.open(traces)
    report.require_room(opened)
    with running.applied():
        result = analysis.regress(opened, variable, alpha=alpha)
    findings = Findings(regression=result, profile_traces=opened)
    report.deliver(findings, result.to_json())
