"""Which tests and orders make a verdict, and the thresholds that follow."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from scipy import special

from ....errors import InputError
from ....errors.wording import listed
from ....runtime.limits import TEST_ORDER
from ....runtime.settings import Option, Settings
from ...thresholds import DEFAULT_ALPHA, Alpha, false_alarm_rate, require_alpha, t_threshold
from ..columns import Exclude, Widths, parse_widths
from ..groups import TwoGroupSettings
from ..verdicts import LEAST_TRACES

TESTS = ("samples", "sums", "trimmed", "pairs")
DEFAULT_POWER = 0.9
MOST_TRACES = 10**18
# Below this order, the two statistics are one.
FIRST_CALIBRATED = 3

Kind = Literal["standard", "calibrated"]


@dataclass(frozen=True)
class VerdictRules:
    """The arguments of `ttest` with these names. `counts` are always the two groups' sizes.

    In a battery of tests, `among` counts the chances of them all, which then share one threshold.
    """

    alpha: float = DEFAULT_ALPHA
    statistic: str = "standard"
    threshold: float | None = None
    min_effect: float | None = None
    power: float = DEFAULT_POWER
    tests: tuple[str, ...] = TESTS[:1]
    two_sets: bool = False
    among: int = 0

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

    def t_limit(self, n_tested: int, counts: Sequence[float]) -> float:
        """Return the literature's threshold on |t|, which gives each order all of alpha."""
        return self.threshold or t_threshold(self.alpha, n_tested, degrees=min(counts) - 1)

    def limit(self, chances: int) -> float:
        """Return the threshold of a test that gives noise so many `chances` to cross."""
        return self.threshold or t_threshold(self.alpha, self._all(max(1, chances)))

    def p_value(self, value: float, chances: int, counts: Sequence[float]) -> float:
        """Return the alpha at which such a test would just find `value`."""
        if self.threshold:
            return false_alarm_rate(value, chances, degrees=min(counts) - 1)
        return false_alarm_rate(value, self._all(chances))

    def _all(self, chances: int) -> int:
        """Each test has an equal share of alpha. So has each half, as it can fail a pass too."""
        return self.among or chances * len(self.tests) * (3 if self.two_sets else 1)

    def false_alarm_rate(self, n_tested: int, counts: Sequence[float]) -> float:
        return self.p_value(self.threshold, n_tested, counts) if self.threshold else self.alpha

    def traces_for(self, effect: float, limit: Callable[[Sequence[float]], float]) -> int:
        """Return the fewest traces, in equal groups, in which `effect` crosses `limit(counts)`."""

        def suffice(each: int) -> bool:
            return self.effect_over(limit((each, each)), (each, each)) <= effect

        return 2 * bisect_left(range(MOST_TRACES), True, LEAST_TRACES, key=suffice)

    def effect_over(self, limit: float, counts: Sequence[float]) -> float:
        """An effect e gives a z of e / sqrt(1/n0 + 1/n1), give or take 1."""
        return (limit + float(special.ndtri(self.power))) * math.sqrt(1 / counts[0] + 1 / counts[1])


def require_effect(effect: float) -> None:
    if not 1e-6 <= effect <= 1e6:
        raise InputError(
            f"the effect cannot be {effect}. It is a difference in standard deviations: give one "
            "such as 0.01."
        )


def chosen_tests(
    tests: str | Iterable[str] | None, threshold: float | None = None
) -> tuple[str, ...]:
    """Read tests as users write them. None is all, or what a fixed threshold can judge.

    >>> chosen_tests("pairs, samples"), chosen_tests(None, threshold=4.5)
    (('samples', 'pairs'), ('samples',))
    """
    if tests is None:
        return TESTS if threshold is None else TESTS[:1]
    names = {str(each).strip() for each in (tests.split(",") if isinstance(tests, str) else tests)}
    if not names or names - set(TESTS):
        wrong = min(names - set(TESTS), default="")
        raise InputError(f"there is no test '{wrong}'. Choose among {', '.join(TESTS)}.")
    if threshold is not None and names != {"samples"}:
        raise InputError(
            "a fixed threshold is a rule for single samples, and judges no other test. "
            "Leave out --threshold, or --tests."
        )
    return tuple(test for test in TESTS if test in names)


def parse_orders(orders: str | Iterable[int]) -> tuple[int, ...]:
    """Read orders as users write them.

    >>> parse_orders("1-3"), parse_orders("4, 2"), parse_orders([2, 1])
    ((1, 2, 3), (2, 4), (1, 2))
    """
    if isinstance(orders, str):
        orders = [order for piece in orders.split(",") for order in _span(piece, orders)]
    elif not isinstance(orders, Iterable):  # A lone 2 could mean order 2, or all orders up to it.
        raise InputError(f"the orders cannot be {orders!r}. Give a list of numbers, like [1, 2].")
    chosen = sorted(set(orders))
    if not chosen or any(order not in range(1, TEST_ORDER + 1) for order in chosen):
        raise InputError(f"the orders must lie between 1 and {TEST_ORDER}. Give some like 1-4.")
    return tuple(map(int, chosen))


def _span(piece: str, text: str) -> range:
    match = re.fullmatch(r"\s*([0-9]{1,99})\s*(?:-\s*([0-9]{1,99})\s*)?", piece)
    if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise InputError(f"'{text}' is not a list of orders. Write it like 1-4, 2 or 1,3.")
    return span[: TEST_ORDER + 1]  # Enough of a long range to be refused.


def _rule(name: str) -> Callable[[Any], object]:
    return lambda value: VerdictRules(**{name: value})


Tests = Annotated[
    str | Iterable[str] | None,
    Option(
        f"The tests to make, among {listed(TESTS)}. By default all; fewer save time.",
        "LIST",
        chosen_tests,
        written=str | None,
    ),
]
Orders = Annotated[
    str | Iterable[int] | None,
    Option("The orders to test, from 1 to 6.", "A-B", parse_orders, written=str, default="1-4"),
]
WhichT = Annotated[
    str,
    Option(
        "Which t to show, and to hold to a fixed threshold: standard or calibrated.",
        "NAME",
        _rule("statistic"),
    ),
]
Threshold = Annotated[
    float | None,
    Option(
        "A fixed threshold that a standard demands, such as 4.5. The literature's t then decides "
        "alone, with no other test.",
        "T",
        _rule("threshold"),
    ),
]
TwoSets = Annotated[bool, Option("A leak must show in two disjoint halves of the traces.")]
Power = Annotated[
    float,
    Option("The probability with which a leak of the stated effect is found.", "P", _rule("power")),
]


@dataclass(frozen=True, kw_only=True)
class SampleTestSettings(Settings):
    """What `ttest` shares with `TTest`. `orders` picks orders in place of `max_order`."""

    max_order: int = 4
    orders: Orders = None
    alpha: Alpha = DEFAULT_ALPHA
    statistic: WhichT = "standard"
    threshold: Threshold = None
    two_sets: TwoSets = False
    min_effect: Annotated[
        float | None,
        Option(
            "Call a pass inconclusive unless the traces would have shown an effect this small, in "
            "standard deviations.",
            "E",
            require_effect,
        ),
    ] = None
    power: Power = DEFAULT_POWER
    sum: Annotated[
        Widths,
        Option(
            "Take t of sums of N adjacent samples; 1,10,50 gives three widths. The sums start at "
            "the window's first sample, and do not overlap.",
            "N[,N]",
            parse_widths,
            written=str,
            default="1",
        ),
    ] = 1
    exclude: Exclude = ()

    @property
    def tested_orders(self) -> tuple[int, ...]:
        return parse_orders(range(1, self.max_order + 1) if self.orders is None else self.orders)

    @property
    def rules(self) -> VerdictRules:
        judging = self.alpha, self.statistic, self.threshold, self.min_effect, self.power
        return VerdictRules(*judging, two_sets=self.two_sets)


@dataclass(frozen=True, kw_only=True)
class TTestSettings(SampleTestSettings, TwoGroupSettings):
    tests: Tests = None

    def __post_init__(self) -> None:
        super().__post_init__()
        chosen_tests(self.tests, self.threshold)
