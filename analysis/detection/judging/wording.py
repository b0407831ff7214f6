"""A t-test's verdict in words, which say what was shown and no more."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ....errors import Notice
from ..caveats import advice, listed, qualified
from .outcomes import OrderResult, unasked_crossings
from .rules import LEAST_TRACES

if TYPE_CHECKING:
    from ..result import TTestResult

# In the order in which they take the headline.
DOUBTS = {
    "calibrated_leak": "the calibrated t crosses at {}",
    "unconfirmed": "the two halves do not confirm the crossing at {}",
    "heavy_tails": "the crossing at {} may be the noise's doing",
    "few_traces": "too few traces",
    "underpowered": "too few traces for the effect asked",
}
REMEDIES = {
    "calibrated_leak": "The standard t understates leaks from order 3 on, so the crossing at "
    "{orders} is probably a leak. Use the calibrated statistic, or take more traces.",
    "unconfirmed": "The two halves leave {orders} undecided. Take more traces.",
    "heavy_tails": "Noise can explain the crossing at {orders}. Take more traces, in equal groups.",
    "underpowered": "To rule out the effect asked at {orders}, take {needed:,} traces a group.",
}


def headline(result: "TTestResult") -> str:
    if result.leak_order:
        return f"Leakage found at order {result.leak_order}"
    for reason, text in DOUBTS.items():
        if doubted := [each for each in result.orders if each.reason == reason]:
            return f"Inconclusive: {text.format(_orders(doubted))}"
    outside = " outside the excluded samples" * bool(result.excluded)
    return qualified(f"No leakage detected at {_orders(result.orders)}{outside}", result.caveats)


def sentences(result: "TTestResult") -> Iterator[str]:
    crossings = result.curve.first_crossings
    for outcome, crossing in zip(result.orders, crossings, strict=True):
        if outcome.leak:
            yield _leak(result, outcome, crossing)
    yield from _doubts(result)
    for order, peak in unasked_crossings(result).items():
        found = f"|t| = {peak.abs_t:.2f} at {peak.place}"
        yield f"Order {order} was not asked for, but crosses: {found}."
    if passed := [each for each in result.orders if each.verdict == "not_detected"]:
        text = f"No leakage detected at {_orders(passed)} in {sum(result.n_traces):,} traces"
        yield (
            f"{qualified(text, result.caveats)}. That is not proof of security. "
            f"{_power(result, passed)}{_blindness(result, passed)}"
        )
        yield from advice(result.caveats)
    yield from _scope(result)


def remedies(result: "TTestResult") -> Iterator[Notice]:
    """Yield what to do about each doubt. What was found is for the `sentences` to say."""
    for reason, text in REMEDIES.items():
        if doubted := [each for each in result.orders if each.reason == reason]:
            needed = (result.traces_needed or 0) // 2
            yield Notice(reason, text.format(orders=_orders(doubted), needed=needed))
    # Even beside a leak, the other orders are in doubt.
    if (fewest := min(result.n_traces)) < LEAST_TRACES:
        message = (
            f"One group has only {fewest} traces. Take at least {LEAST_TRACES} of each, and many "
            "thousands for higher orders."
        )
        yield Notice("few_traces", message)
    for order in unasked_crossings(result):
        message = f"The verdict leaves out a crossing at order {order}. Test that order too."
        yield Notice("lower_order_leak", message)


def _doubts(result: "TTestResult") -> Iterator[str]:
    """Yield why each inconclusive order is so."""
    for each in result.orders:
        if each.reason and each.alarm:
            found = f"|t| = {each.alarm.abs_t:.2f} at {each.alarm.place}"
            text = _doubted_crossing(result, each, found) + _mark(each)
            yield f"Inconclusive at order {each.order}: {text}"
    if few := [each for each in result.orders if each.reason == "few_traces"]:
        yield (
            f"Inconclusive at {_orders(few)}: groups of {result.n_traces[0]:,} and "
            f"{result.n_traces[1]:,} traces are too few."
        )
    if weak := [each for each in result.orders if each.reason == "underpowered"]:
        yield (
            f"Inconclusive at {_orders(weak)}: {sum(result.n_traces):,} traces rule out an effect "
            f"of {weak[-1].detectable_effect:.3g}, but not one of {result.rules.min_effect:g}."
        )


def _leak(result: "TTestResult", outcome: OrderResult, crossing: int | None) -> str:
    assert outcome.alarm
    text = (
        f"Order {outcome.order} leaks: |t| = {outcome.alarm.abs_t:.2f} at {outcome.alarm.place}, "
        f"threshold {outcome.threshold:.2f}."
    )
    if crossing and crossing < sum(result.n_traces):
        count = f"the equivalent of {crossing:,}" if result.curve.equivalent else f"{crossing:,}"
        text += f" It has crossed by {count} traces."
    if outcome.calibrated.abs_t <= outcome.threshold:
        text += (
            f" The calibrated t reaches only {outcome.calibrated.abs_t:.2f}; on noise of few "
            "values, the standard one can alarm falsely."
        )
    return text + " Both halves confirm it." * result.two_sets + _mark(outcome)


def _mark(outcome: OrderResult) -> str:
    if not outcome.lower_order:
        return ""
    text = f" Order {outcome.lower_order} crosses there too, which can cause this alarm"
    if alone := outcome.alone:
        return f"{text}; at {alone.place} no lower order does, and |t| = {alone.abs_t:.2f}."
    return f"{text}."


def _doubted_crossing(result: "TTestResult", outcome: OrderResult, found: str) -> str:
    if outcome.reason == "calibrated_leak":
        return (
            f"the standard t stays under its threshold, but the calibrated one has {found}, over "
            f"{result.evidence.limits[outcome.order - 1]:.2f}. It is probably a leak."
        )
    if outcome.reason == "heavy_tails":
        return (
            f"the calibrated {found} crosses {outcome.threshold:.2f}, but not once a few far-off "
            "traces or nearly two-valued noise are allowed for."
        )
    where = "in one half" if outcome.max_abs_t <= outcome.threshold else "in all the traces"
    return (
        f"{found} crosses the threshold {where}, but no sample does so in both halves with the "
        "same sign."
    )


def _power(result: "TTestResult", passed: Sequence[OrderResult]) -> str:
    text = (
        f"With probability {as_percent(result.rules.power)} they would have shown an effect of "
        f"{max(each.detectable_effect for each in passed):.2g}"
    )
    differences = [
        as_difference(each.order, each.detectable_difference)
        for each in passed
        if each.detectable_difference
    ]
    typical = f": at a typical sample, a difference of {listed(differences, 'or')}"
    return f"{text}{typical * bool(differences)}."


def _blindness(result: "TTestResult", passed: Sequence[OrderResult]) -> str:
    """Only a pass above order 1, and below any leak, says something of the masking."""
    matters = any(1 < each.order < (result.leak_order or math.inf) for each in passed)
    return " Shares that leak at different samples escape it: try --sum and `bivariate`." * matters


def _scope(result: "TTestResult") -> Iterator[str]:
    if result.rules.statistic == "calibrated":
        yield "The statistic is the calibrated t."
    if result.rules.threshold:
        yield (
            f"The threshold is fixed at {result.threshold:g}. Over {result.n_tested:,} independent "
            f"samples, noise crosses it with probability {result.false_alarm_rate:.2g} at an order."
        )
    if len(result.widths) > 1:
        yield (
            f"Sums of {listed(map(str, result.widths))} samples were tested, and the threshold "
            f"counts all {result.n_tested:,} of them."
        )
    if result.excluded:
        spans = listed(f"{span.start}:{span.stop}" for span in result.excluded)
        yield f"Samples {spans} were excluded. Nothing is known of them."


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


def _orders(outcomes: Sequence[OrderResult]) -> str:
    orders = [each.order for each in outcomes]
    if len(orders) > 2 and orders[-1] - orders[0] == len(orders) - 1:
        return f"orders {orders[0]} to {orders[-1]}"
    return f"order{'s' * (len(orders) > 1)} {listed(map(str, orders))}"
