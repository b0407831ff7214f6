"""A verdict in words, which say what was shown and no more. The answer comes first."""

import math
from collections.abc import Callable, Iterator, Sequence

from ....errors import Notice, notices
from ....errors.notices import follow_up, qualified, why_inconclusive
from ....errors.wording import listed, named_orders, plural
from ..verdicts import exclusions
from .pairs import screened_distance
from .verdict import Evidence, OrderResult, TTestVerdict

# Gives the instruction behind a sample, where that is known.
Instructions = Callable[[int], str | None]

UNSURE_ALIGNMENT = {notices.poor_alignment.code, notices.ambiguous_alignment.code}
TEST_NAMES = {
    "samples": "single samples",
    "sums": "sums",
    "trimmed": "trimmed values",
    "pairs": "pairs",
}


def headline(result: TTestVerdict) -> str:
    if result.leak_order:
        return f"Leakage found at order {result.leak_order}"
    if doubted := [each for each in result.orders if each.reason]:
        first = min(doubted, key=lambda each: not each.alarm)
        return f"Inconclusive: {why_inconclusive(first.reason)}"
    outside = " outside the excluded samples" * bool(result.excluded)
    return qualified(
        f"No leakage detected at {_orders(_examined(result, result.orders))}{outside}",
        result.caveats,
    )


def sentences(result: TTestVerdict, instructions: Instructions | None) -> Iterator[str]:
    below = _below_leak(result)
    if leaks := [each for each in result.orders if each.leak]:
        assert leaks[0].alarm
        text = f"Leak at order {leaks[0].order}: {_found(result, leaks[0].alarm, instructions)}"
        text += " Both halves confirm it." * result.two_sets
        yield text + (f" It also shows at {_orders(leaks[1:])}." if leaks[1:] else "")
        if UNSURE_ALIGNMENT & set(result.caveats):
            yield "The alignment was unsure, and that can show a leak below its own order."
    yield from _doubts(result, below, instructions)
    for each in result.unasked:
        found = _found(result, each, instructions)
        yield f"Order {each.order} was not asked for, but crosses: {found}"
    if passed := [each for each in _examined(result, below) if each.verdict == "not_detected"]:
        text = f"No leakage detected at {_orders(passed)} in {sum(result.n_traces):,} traces"
        yield f"{qualified(text, result.caveats)}."
        if result.verdict == "not_detected":
            yield from follow_up(result.caveats)
            yield coverage(result)
            yield f"{_power(result, passed)} A pass is not proof of security."
            yield from _literature(passed if "samples" in result.rules.tests else [])
    if result.rules.threshold:
        yield (
            f"The threshold is fixed at {result.threshold:g}. Over {result.n_tested:,} independent "
            f"samples, noise crosses it with probability {result.false_alarm_rate:.2g} at an order."
        )
    yield from exclusions(result.excluded)


def _below_leak(result: TTestVerdict) -> list[OrderResult]:
    """Above the first order that leaks, nothing changes the answer, so little is said of it."""
    return [each for each in result.orders if each.order < (result.leak_order or math.inf)]


def _examined(result: TTestVerdict, outcomes: Sequence[OrderResult]) -> list[OrderResult]:
    """Pairs alone say nothing of any order but 2."""
    return [each for each in outcomes if each.order == 2 or result.rules.tests != ("pairs",)]


def remedies(result: TTestVerdict) -> Iterator[Notice]:
    """Yield what to do about each doubt. What was found is for the `sentences` to say."""
    reasons = {each.reason for each in _below_leak(result)}
    if "unconfirmed" in reasons:
        yield notices.unconfirmed()
    if "underpowered" in reasons:
        yield notices.underpowered((result.traces_needed or 0) // 2)
    yield from result.faults.remedies(reasons, differ_in_mean=result.leak_order == 1)
    yield from (notices.lower_order_leak(each.order) for each in result.unasked)


def how_found(found: Evidence) -> str:
    """Name the test that found something."""
    if found.denoised:
        return f"{'pairs' if found.test == 'pairs' else 'values'} without drift or common noise"
    return TEST_NAMES["sums" if found.test == "samples" and found.width > 1 else found.test]


def place(found: Evidence, instructions: Instructions | None) -> str:
    codes = (
        [instructions(each) for each in found.samples] if instructions and found.width == 1 else []
    )
    return found.place + (f", {' with '.join(map(str, codes))}" if codes and all(codes) else "")


def _found(result: TTestVerdict, found: Evidence, instructions: Instructions | None) -> str:
    name = "t" if result.rules.threshold else "z"
    return (
        f"{place(found, instructions)}. |{name}| = {found.z:.1f}, threshold {found.threshold:.1f}, "
        f"in the test of {how_found(found)}."
    )


def _doubts(
    result: TTestVerdict, outcomes: Sequence[OrderResult], instructions: Instructions | None
) -> Iterator[str]:
    """Yield one sentence for each reason to be inconclusive."""
    for reason in dict.fromkeys(each.reason for each in outcomes if each.reason):
        first, *_ = own = [each for each in outcomes if each.reason == reason]
        text = f"{why_inconclusive(reason)}."
        if first.alarm:
            text = f"{why_inconclusive(reason)} at {_found(result, first.alarm, instructions)}"
        elif reason == "few_traces":
            text = "groups of {:,} and {:,} traces are too few.".format(*result.n_traces)
        elif reason == "underpowered":
            text = (
                f"{sum(result.n_traces):,} traces rule out an effect of "
                f"{first.detectable_effect:.3g}, but not one of {result.rules.min_effect:g}."
            )
        yield f"Inconclusive at {_orders(own)}: {text}"


def coverage(result: TTestVerdict) -> str:
    """Say what the tests looked at, and which of them were not made."""
    parts, axis = [], result.columns.axis
    for each in result.coverage:
        if each.test == "pairs":
            parts.append(_pairs(result))
        elif each.test == "trimmed":
            noise = ", drift or common noise" * any(scores.stage for scores in result.scores)
            parts.append(f"{'the same' if parts else 'samples'} without outlying values{noise}")
        else:
            low, high = (min(each.widths[at], axis.stop - axis.start) for at in (0, -1))
            span = f" of {low:,}" + f" to {high:,}" * (high > low)
            kind = plural("sum" if high > 1 else "single sample", each.places) + span * (high > 1)
            parts.append(f"{each.places:,} {kind}")
    first = result.scores[0].axis
    if first.stop < axis.stop:
        parts.append(
            f"all within windows of {first.stop - first.start:,} samples, for lack of memory"
        )
    made = {each.test for each in result.coverage}
    left_out = [name for test, name in TEST_NAMES.items() if test not in made]
    text = f"Tested: {'; '.join(parts)}." + f" Not tested: {listed(left_out)}." * bool(left_out)
    return text + f" {result.n_constant:,} of the samples never change." * bool(result.n_constant)


def _pairs(result: TTestVerdict) -> str:
    """Name the narrowest pairs that were screened, and the narrowest of which all were."""
    axes = [each.axis for each in result.scores if each.test == "pairs"]
    parts, first = [], min(axes, key=lambda axis: axis.step)
    for axis in sorted(axes, key=lambda axis: axis.step):
        name, size = f"sums of {axis.step:,}" if axis.step > 1 else "samples", len(axis.positions())
        distance = screened_distance(size, axis.step // result.columns.axis.step)
        if distance == size - 1:
            parts.append(f"all pairs of {name}")
            break
        if axis == first and not parts:
            parts.append(f"pairs of {name} up to {distance * axis.step:,} apart")
    return ", and ".join(parts)


def _power(result: TTestVerdict, passed: Sequence[OrderResult]) -> str:
    differences = [
        as_difference(each.order, each.detectable_difference)
        for each in passed[:2]
        if each.detectable_difference
    ]
    first, *others = result.coverage
    typical = {"sums": " in a sum", "pairs": " in a pair"}.get(first.test, " at a typical sample")
    if differences and first.test in ("samples", "trimmed"):
        typical += f" ({listed(differences, 'or')})"
    of_pairs = [
        f", and of {each.detectable_effect:.2g} in a pair"
        for each in others
        if each.test == "pairs"
    ]
    return (
        f"With probability {as_percent(result.rules.power)}, these traces would have shown an "
        f"effect of {first.detectable_effect:.2g}{typical}{''.join(of_pairs)}."
    )


def _literature(passed: Sequence[OrderResult]) -> Iterator[str]:
    if over := [each for each in passed if each.max_abs_t > each.threshold]:
        yield (
            f"The literature's t crosses its threshold at {_orders(over)}. That threshold allows "
            "neither for this noise's shape nor for the other tests."
        )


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
    return named_orders([each.order for each in outcomes])
