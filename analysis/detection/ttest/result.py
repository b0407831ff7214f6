"""What `ttest` returns: the verdict's numbers, with their words, plots and files.

The words say what was shown and no more. The answer comes first.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any, Self

import numpy as np

from ....errors import Notice, notices
from ....errors.notices import follow_up, qualified, why_inconclusive
from ....errors.wording import listed, named_orders, plural
from ...figures import Plot
from ...results import frozen, json_of
from ..columns import as_pairs
from ..verdicts import exclusions
from .family import FurtherScores
from .pairs import screened_distance
from .planning import as_difference, as_percent
from .plots import plot_curve, plot_halves, plot_means, plot_t
from .scores import ZScores, furthest
from .verdict import TEST_NAMES, Evidence, OrderResult, TTestVerdict

ROWS_AN_ORDER = 5
UNSURE_ALIGNMENT = {notices.poor_alignment.code, notices.ambiguous_alignment.code}


@dataclass(frozen=True, eq=False)
class TTestResult(TTestVerdict):
    """The verdict of `ttest`. Printing it gives the command's text.

    These are attributes, and also keys of `to_json()`:

    verdict: "leak", "not_detected" or "inconclusive".
    leak_order: The lowest order that leaks, or None.
    caveats: The codes of those `warnings` that put a pass in doubt.
    evidence: What crossed its threshold, strongest first, and at most 20 for each order.
    orders: An `OrderResult` for each order.
    coverage: For each `test`, the number of `places` that it looked at, their `widths`, its
      `threshold` on z, and its `detectable_effect`.
    curve: Each order's `max_abs_t` as the traces came in, with `n_traces`, `counts` and
      `thresholds` for each point. `first_crossings` is where each order crosses for good. If one
      group followed the other, `equivalent` is true, and `n_traces` is that of an interleaved
      campaign of the same power.
    n_traces: The sizes of the two groups.
    n_samples: The samples and sums that have a t. `n_tested` leaves out the `excluded` ones.
    false_alarm_rate: `alpha`; or with a fixed threshold, the chance that noise crosses it at one
      order.
    traces_needed: The traces, in equal groups, that would rule out `min_effect`.

    The JSON also has the settings `tests`, `statistic`, `two_sets`, `min_effect`, `power` and
    `widths`. Each piece of evidence has:

    test: The test that found it, at its `order`.
    samples: One sample, the first and last of a sum, or the start of each side of a pair. `width`
      is the number of samples in each sum.
    z: Its absolute z, which exceeds its `threshold`.
    p: The alpha at which it would just cross. This allows for everything that was tested.
    denoised: Whether it shows only in cleaned traces. Its place is then less sure.
    lower_order: A lower order that crosses at the same place, and may be the cause.

    `t` is the literature's t, orders x samples, and `threshold` is its own threshold. With several
    widths, the sums of each follow those of the last. `means` has each group's mean trace. `plot()`
    and `plot_curve()` draw it, and `save(path)` writes the `arrays()` as HDF5.
    """

    title = "The leakage verdict"

    # Gives the instruction behind a sample, where that is known, for the text to name.
    instructions: Callable[[int], str | None] | None = field(default=None, repr=False)

    def headline(self) -> str:
        """The verdict in a few words."""
        if self.leak_order:
            return f"Leakage found at order {self.leak_order}"
        if doubted := [each for each in self.orders if each.reason]:
            first = min(doubted, key=lambda each: not each.alarm)
            return f"Inconclusive: {why_inconclusive(first.reason)}"
        outside = " outside the excluded samples" * bool(self.excluded)
        return qualified(
            f"No leakage detected at {_orders(self._examined(self.orders))}{outside}",
            self.caveats,
        )

    def sentences(self) -> list[str]:
        """The answer in a few lines: the leak, or else what the pass covers."""
        return list(self._sentences())

    def place(self) -> str | None:
        """That of the strongest crossing at the lowest order, a sure one before any in doubt."""
        alarms = [each.alarm for each in self.orders if each.alarm]
        first = min(alarms, key=lambda each: bool(each.doubt), default=None)
        return first and self.place_of(first)

    def largest_z(self, test: str | None = None, half: int | None = None) -> np.ndarray:
        """Return the largest |z| of one test or all, in all traces or a half: orders x samples.

        A sum counts at its first sample, and a pair at both.
        """
        positions = np.array(self.columns.axis.positions())
        largest = np.zeros((len(positions), self.tested[-1]))
        for scores in (each for each in self.scores if test in (None, each.test)):
            z = np.abs(scores.z if half is None or scores.halves is None else scores.halves[half])
            if scores.stage and self.leak_order:
                z[self.leak_order :] = 0  # Cleaning can spread a leak, and so has no say above one.
            starts = np.searchsorted(positions, np.array(scores.axis.positions()))
            for side in [starts] if scores.pairs is None else starts[scores.pairs]:
                np.fmax.at(largest, side, z.T)
        return largest.T[np.subtract(self.tested, 1)]

    def evidence_rows(self) -> list[tuple[Evidence, str, str]]:
        """The few strongest crossings of each order, with their places and tests in words."""
        found = sorted(self.evidence, key=lambda each: each.order)
        return [
            (each, self.place_of(each), each.how)
            for _, own in groupby(found, lambda each: each.order)
            for each in islice(own, ROWS_AN_ORDER)
        ]

    def scope(self) -> str:
        """What the tests looked at, and which of them were not made."""
        parts, axis = [], self.columns.axis
        for each in self.coverage:
            if each.test == "pairs":
                parts.append(self._pairs())
            elif each.test == "trimmed":
                noise = ", drift or common noise" * any(scores.stage for scores in self.scores)
                parts.append(f"{'the same' if parts else 'samples'} without outlying values{noise}")
            else:
                low, high = (min(each.widths[at], len(axis.covered)) for at in (0, -1))
                kind = plural("sum" if high > 1 else "single sample", each.places)
                span = f" of {low:,}" + f" to {high:,}" * (high > low) + " samples"
                parts.append(f"{each.places:,} {kind}" + span * (high > 1))
        first = self.scores[0].axis
        if first.stop < axis.stop:
            parts.append(
                f"all within windows of {len(first.covered):,} samples, for lack of memory"
            )
        text = f"Tested: {'; '.join(parts)}."
        text += f" Not tested: {listed(self.left_out)}." * bool(self.left_out)
        return text + f" {self.n_constant:,} of the samples never change." * bool(self.n_constant)

    @property
    def left_out(self) -> list[str]:
        """The tests that were not made, in words."""
        made = {each.test for each in self.coverage}
        return [name for test, name in TEST_NAMES.items() if test not in made]

    def limits(self) -> str:
        return (
            f"{self.scope()} What lies outside that can escape, as can three shares at three "
            f"times, an order that was not tested, and a leak too small for {sum(self.n_traces):,} "
            "traces."
        )

    def judged_by(self, family: FurtherScores) -> Self:
        """Return the verdict of a whole family of tests, in place of that of single samples."""
        rules = replace(self.rules, tests=family.tests)
        return replace(self, rules=rules, scores=family.scores, n_pilot=family.n_pilot)

    def joined(self, other: "TTestResult") -> Self:
        """Join a like test of like traces: at each place, what lies furthest from zero."""
        return replace(
            self,
            t=frozen(furthest([self.t, other.t])),
            t_calibrated=frozen(furthest([self.t_calibrated, other.t_calibrated])),
            n_constant=min(self.n_constant, other.n_constant),
            spreads=np.fmax(self.spreads, other.spreads),
            curve=self.curve.joined(other.curve),
            scores=tuple(map(_joined, self.scores, other.scores)),
        )

    def facts(self) -> dict[str, Any]:
        sizes = json_of(self, "n_traces", "n_samples", "n_tested", "widths", "traces_needed")
        rules = json_of(self.rules, "statistic", "power", "min_effect", "tests")
        rules |= json_of(self, "alpha", "false_alarm_rate", "two_sets")
        found = json_of(self, "verdict", "leak_order", "evidence", "caveats", "orders", "curve")
        coverage = [json_of(each, *each._fields) for each in self.coverage]
        return sizes | rules | found | {"coverage": coverage, "excluded": as_pairs(self.excluded)}

    def arrays(self) -> dict[str, Any]:
        """Return the datasets of `ttest.h5`.

        They are `t`, `t_calibrated`, `means`, `excluded`, the `orders` with their
        `detectable_effect`, and the group `curve`. `samples`, `widths` and `tested` give each
        column's first sample, its width, and whether it counts. With two sets, `t_halves` has the t
        of each.
        """
        axes = [axis for axis, _ in self.columns.parts]
        arrays = {
            "t": self.t,
            "t_calibrated": self.t_calibrated,
            "orders": self.tested,
            "samples": np.concatenate([np.array(axis.positions()) for axis in axes]),
            "widths": np.repeat(self.widths, [len(axis.positions()) for axis in axes]),
            "tested": self.columns.tested,
            "excluded": np.array(as_pairs(self.excluded), np.int64).reshape(-1, 2),
            "means": self.means,
            "detectable_effect": [outcome.detectable_effect for outcome in self.orders],
        }
        for name in ("n_traces", "counts", "max_abs_t", "thresholds"):
            arrays[f"curve/{name}"] = getattr(self.curve, name)
        if self.t_halves is not None:
            arrays["t_halves"] = self.t_halves
        return arrays

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {
            "threshold": self.threshold,
            "tests": ",".join(self.rules.tests),
            "evidence": json.dumps([each.to_json() for each in self.evidence]),
        }

    def plots(self, name: str) -> dict[str, Plot]:
        plots = {"means": plot_means(self), f"{name}-curve": self.plot_curve(), name: self.plot()}
        return plots | ({f"{name}-halves": plot_halves(self)} if self.two_sets else {})

    def plot(self) -> Plot:
        """Return a matplotlib figure of t at each order, with the threshold."""
        return plot_t(self)

    def plot_curve(self) -> Plot:
        """Return a matplotlib figure of each order's largest |t| against the number of traces."""
        return plot_curve(self)

    def _sentences(self) -> Iterator[str]:
        below = self._below_leak()
        if leaks := [each for each in self.orders if each.leak]:
            assert leaks[0].alarm
            text = f"Leak at order {leaks[0].order}: {self._found(leaks[0].alarm)}"
            text += " Both halves confirm it." * self.two_sets
            yield text + (f" It also shows at {_orders(leaks[1:])}." if leaks[1:] else "")
            if UNSURE_ALIGNMENT & set(self.caveats):
                yield "The alignment was unsure, and that can show a leak below its own order."
        yield from self._doubts(below)
        for each in self.unasked:
            found = self._found(each)
            yield f"Order {each.order} was not asked for, but crosses: {found}"
        if passed := [each for each in self._examined(below) if each.verdict == "not_detected"]:
            text = f"No leakage detected at {_orders(passed)} in {sum(self.n_traces):,} traces"
            yield f"{qualified(text, self.caveats)}."
            if self.verdict == "not_detected":
                yield from follow_up(self.caveats)
                yield self.scope()
                yield f"{self._power(passed)} A pass is not proof of security."
                yield from _literature(passed if "samples" in self.rules.tests else [])
        if self.rules.threshold:
            yield (
                f"The threshold is fixed at {self.threshold:g}. Over {self.n_tested:,} independent "
                "samples, noise crosses it with probability "
                f"{self.false_alarm_rate:.2g} at an order."
            )
        yield from exclusions(self.excluded)

    def _below_leak(self) -> list[OrderResult]:
        """Above the first order that leaks, nothing changes the answer, so little is said of it."""
        return [each for each in self.orders if each.order < (self.leak_order or math.inf)]

    def _examined(self, outcomes: Sequence[OrderResult]) -> list[OrderResult]:
        """Pairs alone say nothing of any order but 2."""
        return [each for each in outcomes if each.order == 2 or self.rules.tests != ("pairs",)]

    def _remedies(self) -> Iterator[Notice]:
        """Yield what to do about each doubt. What was found is for the `sentences` to say."""
        reasons = {each.reason for each in self._below_leak()}
        if "unconfirmed" in reasons:
            yield notices.unconfirmed()
        if "underpowered" in reasons:
            yield notices.underpowered((self.traces_needed or 0) // 2)
        yield from self.faults.remedies(reasons, differ_in_mean=self.leak_order == 1)
        yield from (notices.lower_order_leak(each.order) for each in self.unasked)

    def place_of(self, found: Evidence) -> str:
        code_at = self.instructions
        codes = [code_at(each) for each in found.samples] if code_at and found.width == 1 else []
        return found.place + (f", {' with '.join(map(str, codes))}" if codes and all(codes) else "")

    def _found(self, found: Evidence) -> str:
        name = "t" if self.rules.threshold else "z"
        return (
            f"{self.place_of(found)}. |{name}| = {found.z:.1f}, threshold {found.threshold:.1f}, "
            f"in the test of {found.how}."
        )

    def _doubts(self, outcomes: Sequence[OrderResult]) -> Iterator[str]:
        """Yield one sentence for each reason to be inconclusive."""
        for reason in dict.fromkeys(each.reason for each in outcomes if each.reason):
            first, *_ = own = [each for each in outcomes if each.reason == reason]
            text = f"{why_inconclusive(reason)}."
            if first.alarm:
                text = f"{why_inconclusive(reason)} at {self._found(first.alarm)}"
            elif reason == "few_traces":
                text = "groups of {:,} and {:,} traces are too few.".format(*self.n_traces)
            elif reason == "underpowered":
                text = (
                    f"{sum(self.n_traces):,} traces rule out an effect of "
                    f"{first.detectable_effect:.3g}, but not one of {self.rules.min_effect:g}."
                )
            yield f"Inconclusive at {_orders(own)}: {text}"

    def _pairs(self) -> str:
        """Name the narrowest pairs that were screened, and the narrowest of which all were."""
        parts, axes = [], [each.axis for each in self.scores if each.test == "pairs"]
        for axis in sorted(axes, key=lambda axis: axis.step):
            name = f"sums of {axis.step:,}" if axis.step > 1 else "samples"
            size = len(axis.positions())
            distance = screened_distance(size, axis.step // self.columns.axis.step)
            if distance == size - 1:
                parts.append(f"all pairs of {name}")
                break
            if not parts:
                parts.append(f"pairs of {name} up to {distance * axis.step:,} apart")
        return ", and ".join(parts)

    def _power(self, passed: Sequence[OrderResult]) -> str:
        differences = [
            as_difference(each.order, each.detectable_difference)
            for each in passed[:2]
            if each.detectable_difference
        ]
        first, *others = self.coverage
        places = {"sums": " in a sum", "pairs": " in a pair"}
        typical = places.get(first.test, " at a typical sample")
        if differences and first.test in ("samples", "trimmed"):
            typical += f" ({listed(differences, 'or')})"
        of_pairs = [
            f", and of {each.detectable_effect:.2g} in a pair"
            for each in others
            if each.test == "pairs"
        ]
        return (
            f"With probability {as_percent(self.rules.power)}, these traces would have shown an "
            f"effect of {first.detectable_effect:.2g}{typical}{''.join(of_pairs)}."
        )


def _literature(passed: Sequence[OrderResult]) -> Iterator[str]:
    if over := [each for each in passed if each.max_abs_t > each.threshold]:
        yield (
            f"The literature's t crosses its threshold at {_orders(over)}. That threshold allows "
            "neither for this noise's shape nor for the other tests."
        )


def _orders(outcomes: Sequence[OrderResult]) -> str:
    return named_orders([each.order for each in outcomes])


def _joined(ours: ZScores, theirs: ZScores) -> ZScores:
    assert ours.halves is None and ours.pairs is None, "only the bare test's results are joined"
    return replace(ours, z=furthest([ours.z, theirs.z]))
