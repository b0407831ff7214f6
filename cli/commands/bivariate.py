from typing import Annotated

from typer import Option

from ..flags import Exclude, FailOnLeak, GroupFlags, ReportFlags, RunFlags, TraceFlags, Traces


def bivariate(
    traces: Traces,
    *,
    grouping: GroupFlags,
    alpha: Annotated[
        float, Option(metavar="P", help="The chance of a false alarm, over all pairs together.")
    ] = 1e-5,
    exclude: Exclude = None,
    flags: TraceFlags,
    running: RunFlags,
    report: ReportFlags,
    fail_on_leak: FailOnLeak = False,
) -> None:
    """Test all pairs of samples, for two shares that leak at different times."""
    from ... import analysis
    from ...evaluation.lone_findings import PairFindings

    opened = grouping.open(traces, flags)
    report.require_room(opened)
    with running.applied():
        result = analysis.bivariate(opened, alpha=alpha, exclude=exclude or ())
    findings = PairFindings(bivariate=result, traces=opened)
    report.deliver(findings, result.to_json(), fail_on_leak=fail_on_leak)
