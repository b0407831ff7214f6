from ..flags import (
    Alpha,
    Exclude,
    FailOnLeak,
    GroupFlags,
    ReportFlags,
    RunFlags,
    TraceFlags,
    Traces,
)


def chi2(
    traces: Traces,
    *,
    grouping: GroupFlags,
    alpha: Alpha = 1e-5,
    exclude: Exclude = None,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
    fail_on_leak: FailOnLeak = False,
) -> None:
    """Compare two groups' whole distributions, for a leak of any order."""
    from ... import analysis
    from ...evaluation.lone_findings import Chi2Findings

    opened = grouping.open(traces, flags)
    report.require_room(opened)
    with running.applied():
        result = analysis.chi2(opened, alpha=alpha, exclude=exclude or ())
    findings = Chi2Findings(chi2=result, traces=opened)
    report.deliver(findings, result.to_json(), fail_on_leak=fail_on_leak)
