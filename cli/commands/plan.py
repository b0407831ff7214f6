from typing import Annotated

from typer import Option

from ...analysis.detection.ttest import planning
from ...analysis.detection.ttest.rules import (
    DEFAULT_POWER,
    Orders,
    Power,
    Tests,
    Threshold,
    TwoSets,
)
from ...analysis.thresholds import DEFAULT_ALPHA, Alpha
from ..flags import Json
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
    alpha: Alpha = DEFAULT_ALPHA,
    power: Power = DEFAULT_POWER,
    threshold: Threshold = None,
    tests: Tests = None,
    two_sets: TwoSets = False,
    as_json: Json = False,
) -> None:
    result = planning.plan(
        samples,
        effect=effect,
        n_traces=traces,
        orders=orders or "",
        alpha=alpha,
        power=power,
        threshold=threshold,
        tests=tests,
        two_sets=two_sets,
    )
    show(str(result), result.to_json(), (), as_json=as_json)
