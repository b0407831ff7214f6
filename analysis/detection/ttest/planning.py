"""How many traces an effect needs, and which effect so many traces would show."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ....errors import InputError
from ....runtime.limits import TEST_ORDER
from ...thresholds import DEFAULT_ALPHA
from ..verdicts import LEAST_TRACES
from .formulas import delta_variance
from .rules import (
    DEFAULT_POWER,
    FIRST_CALIBRATED,
    MOST_TRACES,
    Tests,
    VerdictRules,
    chosen_tests,
    parse_orders,
    require_effect,
)

MOST_SAMPLES = 10**12
GAUSSIAN = np.array([(j + 1) % 2 * math.prod(range(1, j, 2)) for j in range(2 * TEST_ORDER + 1)])


@dataclass(frozen=True)
class PlannedOrder:
    """The effect as a `difference` in this order's standardised moment, on Gaussian noise.

    `calibrated` is the traces in which the verdict finds it, and `standard` those in which the
    literature's t crosses its own threshold.
    """

    order: int
    difference: float
    standard: int
    calibrated: int


@dataclass(frozen=True)
class Plan:
    """In `n_traces`, half of them in each group, a leak of this `effect` is unlikely to pass.

    It is found with the probability `power`. `threshold` and `false_alarm_rate` are those of a test
    of `n_samples` samples. Take a few more traces if a coin picks the groups.

    Each of the `orders` has the `difference` that the effect makes in its moment on Gaussian noise,
    the traces that the verdict needs (`calibrated`), and those that the literature's t needs
    (`standard`). `to_json()` has the same keys.
    """

    effect: float
    n_traces: int
    n_samples: int
    power: float
    threshold: float
    false_alarm_rate: float
    orders: tuple[PlannedOrder, ...]

    def __str__(self) -> str:
        rows = [("order", "on Gaussian noise, a difference of", "the verdict", "standard t")]
        rows += [
            (
                str(each.order),
                as_difference(each.order, each.difference),
                *(f"{count:,}" for count in (each.calibrated, each.standard)),
            )
            for each in self.orders
        ]
        return "\n".join(
            [
                f"{self.n_traces:,} traces, half in each group, show an effect of "
                f"{self.effect:.3g} with probability {as_percent(self.power)}.",
                f"The threshold is {self.threshold:.2f}. Over {self.n_samples:,} samples, the "
                f"chance of a false alarm is {self.false_alarm_rate:.2g}.",
                "\nTraces to show that effect:",
                *("{:>5}  {:<34}  {:>13}  {:>13}".format(*row) for row in rows),
            ]
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def plan(
    n_samples: int,
    *,
    effect: float | None = None,
    n_traces: int | None = None,
    orders: str | Iterable[int] = (1, 2, 3, 4),
    alpha: float = DEFAULT_ALPHA,
    power: float = DEFAULT_POWER,
    threshold: float | None = None,
    tests: Tests = None,
    two_sets: bool = False,
) -> Plan:
    """Plan a t-test of `n_samples` samples, from either the `effect` or the `n_traces` in all.

    An effect is the groups' difference in an order's moment, over the standard deviation that one
    trace gives that moment. At order 1 it is Cohen's d. `power` is the chance of showing it at one
    sample. The other arguments are those of `ttest`.

    >>> plan(25_000, effect=0.01).n_traces, round(plan(25_000, n_traces=2_000_000).effect, 4)
    (2531230, 0.0112)
    """
    tests, tested = chosen_tests(tests, threshold), parse_orders(orders)
    rules = VerdictRules(alpha, threshold=threshold, power=power, tests=tests, two_sets=two_sets)
    if not 1 <= n_samples <= MOST_SAMPLES:
        raise InputError(f"a test cannot have {n_samples:,} samples. Give the length of a trace.")

    limit = rules.limit(n_samples * tested[-1])
    if effect is not None and n_traces is None:
        require_effect(effect)
        n_traces = rules.traces_for(effect, lambda _: limit)
    elif effect is None and n_traces is not None:
        if not 2 * LEAST_TRACES <= n_traces <= MOST_TRACES:
            raise InputError(
                f"there is no plan for {n_traces:,} traces. A pass needs {LEAST_TRACES} in each "
                f"group; give from {2 * LEAST_TRACES} to {MOST_TRACES:.0e}."
            )
        effect = rules.effect_over(limit, [n_traces / 2] * 2)
    else:
        raise InputError("give exactly one of --effect and --traces. The plan finds the other.")
    rows = tuple(_on_gaussian_noise(order, effect, rules, n_samples, limit) for order in tested)
    rate = rules.false_alarm_rate(n_samples, [n_traces / 2] * 2)
    return Plan(effect, n_traces, n_samples, power, limit, rate, rows)


def _on_gaussian_noise(
    order: int, effect: float, rules: VerdictRules, n_samples: int, limit: float
) -> PlannedOrder:
    assumed = float(GAUSSIAN[2 * order] - GAUSSIAN[order] ** 2)
    true = float(delta_variance(GAUSSIAN, order)) if order >= FIRST_CALIBRATED else assumed
    # The standard t is the calibrated one scaled down, as if its threshold were higher.
    scale = math.sqrt(assumed / true)
    standard = rules.traces_for(effect, lambda counts: scale * rules.t_limit(n_samples, counts))
    calibrated = rules.traces_for(effect, lambda _: limit)
    return PlannedOrder(order, effect * math.sqrt(true), standard, calibrated)


def as_difference(order: int, difference: float) -> str:
    """Say what a difference in an order's standardised moment is.

    >>> as_difference(2, 0.031), as_difference(3, 0.25)
    ('3.1% in variance', '0.25 in skewness')
    """
    rounded = float(f"{difference:.2g}")
    if order == 2:
        return f"{as_percent(rounded)} in variance"
    names = {1: "sd in mean", 3: "in skewness", 4: "in kurtosis"}
    return f"{rounded:g} {names.get(order, f'in moment {order}')}"


def as_percent(share: float) -> str:
    return f"{100 * share:.10g}%"
