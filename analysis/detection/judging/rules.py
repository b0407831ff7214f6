"""The settings that turn values of t into a verdict. None of them shapes what is accumulated."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from scipy import special

from ....errors import InputError
from ...thresholds import DEFAULT_ALPHA, false_alarm_rate, require_alpha, t_threshold

DEFAULT_POWER = 0.9
# With fewer traces in a group, finding nothing means nothing.
LEAST_TRACES = 100
MOST_TRACES = 10**18
# Below this order, the two statistics are one.
FIRST_CALIBRATED = 3

Kind = Literal["standard", "calibrated"]


@dataclass(frozen=True)
class Rules:
    """The arguments of `ttest` with these names. `counts` are always the two groups' sizes."""

    alpha: float = DEFAULT_ALPHA
    statistic: str = "standard"
    threshold: float | None = None
    min_effect: float | None = None
    power: float = DEFAULT_POWER

    def __post_init__(self) -> None:
        require_alpha(self.alpha)
        if self.statistic not in get_args(Kind):
            raise InputError(
                f"there is no statistic '{self.statistic}'. Choose standard or calibrated."
            )
        if self.threshold is not None and not 0 < self.threshold <= 100:
            raise InputError(f"the threshold cannot be {self.threshold}. Give one such as 4.5.")
        if self.min_effect is not None:
            require_effect(self.min_effect)
        if not 0.5 <= self.power < 1:
            raise InputError(
                f"the power cannot be {self.power}. It is the chance of finding a leak: give one "
                "from 0.5 to below 1, such as 0.9."
            )

    def limit(self, n_tested: int, counts: Sequence[float]) -> float:
        """Return the threshold on |t|."""
        return self.threshold or t_threshold(self.alpha, n_tested, degrees=min(counts) - 1)

    def limit_of_a_pass(self, order: int, n_tested: int, counts: Sequence[float]) -> float:
        """Return the calibrated |t| above which this order cannot pass.

        Where it only checks the standard t, it keeps to alpha however low a threshold was fixed.
        """
        limit = self.limit(n_tested, counts)
        if order < FIRST_CALIBRATED or self.statistic == "calibrated":
            return limit
        return max(limit, t_threshold(self.alpha, n_tested, degrees=min(counts) - 1))

    def false_alarm_rate(self, n_tested: int, counts: Sequence[float]) -> float:
        if self.threshold is None:
            return self.alpha
        return false_alarm_rate(self.threshold, n_tested, degrees=min(counts) - 1)

    def detectable_effect(self, order: int, n_tested: int, counts: Sequence[float]) -> float:
        """Return the least effect that fails to pass, with probability `power`."""
        return self.effect_over(self.limit_of_a_pass(order, n_tested, counts), counts)

    def traces_to_rule_out(self, effect: float, order: int, n_tested: int) -> int:
        return self.traces_for(effect, lambda counts: self.limit_of_a_pass(order, n_tested, counts))

    def traces_for(self, effect: float, limit: Callable[[Sequence[float]], float]) -> int:
        """Return the fewest traces, in equal groups, in which `effect` crosses `limit(counts)`."""

        def suffice(each: int) -> bool:
            return self.effect_over(limit((each, each)), (each, each)) <= effect

        return 2 * bisect_left(range(MOST_TRACES), True, LEAST_TRACES, key=suffice)

    def effect_over(self, limit: float, counts: Sequence[float]) -> float:
        """An effect e gives a t of e / sqrt(1/n0 + 1/n1), give or take 1."""
        return (limit + float(special.ndtri(self.power))) * math.sqrt(1 / counts[0] + 1 / counts[1])


def require_effect(effect: float) -> None:
    if not 1e-6 <= effect <= 1e6:
        raise InputError(
            f"the effect cannot be {effect}. It is a difference in standard deviations: give one "
            "such as 0.01."
        )
