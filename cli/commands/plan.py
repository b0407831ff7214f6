from typing import Annotated

from typer import Option

from ..flags import Alpha, Json, Orders, Power, Tests, Threshold, TwoSets
from ..output import show


def plan(
    *,
    samples: Annotated[
        int, Option(metavar="N", help="The samples of a trace that are to be tested.")
    ],
    effect: Annotated[
        float | None,
        Option(metavar="E", help="Find the traces for this effect, in standard deviations."),
    ] = None,
    traces: Annotated[
        int | None, Option(metavar="N", help="Find the effect for this many traces in all.")
    ] = None,
    orders: Orders = "1-4",
    alpha: Alpha = 1e-5,
    power: Power = 0.9,
    threshold: Threshold = None,
    tests: Tests = None,
    two_sets: TwoSets = False,
    as_json: Json = False,
) -> None:
    """Say how many traces a t-test needs for an effect, or which effect it would show."""
    from ...analysis.detection.ttest import planning
    from ...analysis.detection.ttest.rules import parse_orders

    result = planning.plan(
        samples,
        effect=effect,
        n_traces=traces,
        orders=parse_orders(orders),
        alpha=alpha,
        power=power,
        threshold=threshold,
        tests=tests,
        two_sets=two_sets,
    )
    show(str(result), result.to_json(), (), as_json=as_json)
