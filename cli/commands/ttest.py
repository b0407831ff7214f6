from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Option

from ..flags import (
    Alpha,
    Exclude,
    FailOnLeak,
    GroupFlags,
    InputFlags,
    Orders,
    Power,
    ReportFlags,
    RunFlags,
    Statistic,
    Tests,
    Threshold,
    Traces,
    TwoSets,
)


@dataclass(frozen=True)
class TTestFlags:
    """Each is the argument of `ttest` that has its name."""

    tests: Tests = None
    alpha: Alpha = 1e-5
    statistic: Statistic = "standard"
    threshold: Threshold = None
    two_sets: TwoSets = False
    min_effect: Annotated[
        float | None,
        Option(metavar="E", help="Inconclusive unless the traces would show an effect this small."),
    ] = None
    power: Power = 0.9
    sum: Annotated[
        str,
        Option(
            metavar="N[,N]", help="Take t of sums of N adjacent samples; 1,10,50 is three widths."
        ),
    ] = "1"
    exclude: Exclude = None


def ttest(
    traces: Traces,
    *,
    grouping: GroupFlags,
    orders: Orders = "1-4",
    settings: TTestFlags,
    flags: InputFlags,
    running: RunFlags,
    report: ReportFlags,
    fail_on_leak: FailOnLeak = False,
) -> None:
    """Test two groups of traces for leakage, at orders 1 to 4."""
    from ... import analysis
    from ...analysis.detection.ttest.rules import parse_orders
    from ...evaluation.findings import Findings

    arguments: dict[str, Any] = asdict(settings) | {"exclude": settings.exclude or ()}
    arguments["orders"] = parse_orders(orders)
    opened = grouping.open(traces, flags)
    report.require_room(opened)
    with running.applied():
        result = analysis.ttest(opened, **arguments)
    findings = Findings(ttest=result, traces=opened)
    report.deliver(findings, result.to_json(), fail_on_leak=fail_on_leak)
