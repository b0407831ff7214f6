from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Option

from ..flags import (
    Alpha,
    FailOnLeak,
    GroupFlags,
    InputFlags,
    Orders,
    Power,
    ReportFlags,
    RunFlags,
    Statistic,
    Threshold,
    Traces,
)


@dataclass(frozen=True)
class TTestFlags:
    """Each is the argument of `TTest` that has its name."""

    alpha: Alpha = 1e-5
    statistic: Statistic = "standard"
    threshold: Threshold = None
    two_sets: Annotated[
        bool, Option("--two-sets", help="A leak must show in two disjoint halves of the traces.")
    ] = False
    min_effect: Annotated[
        float | None,
        Option(metavar="E", help="Inconclusive unless the traces would show an effect this small."),
    ] = None
    power: Power = 0.9
    sum: Annotated[
        str,
        Option(metavar="N[,N]", help="Add each N adjacent samples; 1,10,50 tests three widths."),
    ] = "1"
    exclude: Annotated[
        list[str] | None,
        Option(metavar="A:B", help="Leave out samples A to B - 1. May be repeated."),
    ] = None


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
    from ...analysis.detection.judging.orders import parse_orders
    from ...analysis.detection.two_groups import run_checked
    from ...analysis.detection.univariate import TTest
    from ...evaluation.findings import Findings

    arguments: dict[str, Any] = asdict(settings) | {"exclude": settings.exclude or ()}
    test = TTest(orders=parse_orders(orders), **arguments)
    opened = grouping.open(traces, flags)
    report.require_room(opened)
    with running.applied():
        result = run_checked(opened, test)
    findings = Findings(ttest=result, traces=opened)
    report.deliver(findings, result.to_json(), fail_on_leak=fail_on_leak)
