"""From the tests' scores to one verdict, and the evidence that it rests on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from ....errors import notices
from ...results import Verdict, json_of
from ..columns import TestedColumns
from ..verdicts import DetectionResult
from .accumulation import MaxTCurve
from .pairs import N_CHOSEN
from .rules import VerdictRules
from .scores import ZScores

LISTED = 20
# What crosses without trimming is listed again only if trimming makes it so many times stronger.
NEWS = 1.2
TEST_NAMES = {
    "samples": "single samples",
    "sums": "sums",
    "trimmed": "trimmed values",
    "pairs": "pairs",
}

# Why an order is inconclusive. Each is also the code of a warning. The first three are crossings.
Reason = Literal[
    "unconfirmed", "drift_explains", "duplicates_explain",
    "early_leak", "unfinished_campaign", "few_traces", "underpowered",
]  # fmt: skip


@dataclass(frozen=True)
class Evidence:
    """One crossing. `p` is the alpha at which it would just cross, so it allows for all tests.

    `samples` has one sample, the first and the last of a sum, or the start of each side of a pair.
    They count from the start of the input as given. `width` is how many each sum covers.
    `lower_order` crosses at the same place, and can be the cause. With a `doubt`, it is no leak.
    `halves` has each half's own z there, if the traces were split.
    """

    test: str
    order: int
    samples: tuple[int, ...]
    p: float
    z: float
    threshold: float
    width: int
    denoised: bool
    lower_order: int | None
    place: str = field(repr=False)
    doubt: Reason | None = field(repr=False)
    halves: tuple[float, ...] = field(repr=False)

    @property
    def how(self) -> str:
        """The test that found it, in words."""
        if self.denoised:
            return f"{'pairs' if self.test == 'pairs' else 'values'} without drift or common noise"
        return TEST_NAMES["sums" if self.test == "samples" and self.width > 1 else self.test]

    def to_json(self) -> dict[str, Any]:
        return _shown(self)


@dataclass(frozen=True)
class OrderResult:
    """What `ttest` found at one `order`.

    verdict: That of all tests together. `leak` says whether it is "leak".
    reason: If it is inconclusive, the code of the warning that says why.
    alarm: The strongest crossing, or None. The JSON has its first sample, as `alarm_sample`.
    lower_order: A lower order that crosses at the same place, and may be the cause.
    detectable_effect: The smallest effect at one sample that would probably not have passed.
    detectable_difference: That effect as a difference in this order's standardised moment, at a
      typical sample. Heavy tails make it larger.
    max_abs_t: The literature's largest |t|, with its `sample`, `width` and `threshold`.
    max_abs_calibrated_t: The largest |t| of the calibrated kind.
    """

    order: int
    threshold: float
    max_abs_t: float
    sample: int
    leak: bool
    width: int
    verdict: Verdict
    reason: Reason | None
    lower_order: int | None
    detectable_effect: float
    detectable_difference: float | None
    max_abs_calibrated_t: float
    alarm: Evidence | None = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return _shown(self) | {"alarm_sample": self.alarm and self.alarm.samples[0]}


def _shown(record: Any) -> dict[str, Any]:
    return json_of(record, *(each.name for each in fields(record) if each.repr))


class Coverage(NamedTuple):
    """What one test looked at: so many samples, sums or pairs, of these widths."""

    test: str
    places: int
    widths: tuple[int, ...]
    threshold: float
    detectable_effect: float


@dataclass(frozen=True, eq=False)
class TTestVerdict(DetectionResult):
    """The numbers of a `TTestResult`.

    `t` is the literature's, orders x samples. With several `widths`, the sums of each follow those
    of the one before, and `subject` describes the first. An excluded sample has a t of 0.
    `means` is each group's mean trace. `spreads` is the standard deviation that one trace gives
    each order's moment, at the median sample. Pairs were screened on `n_pilot` traces.
    `n_constant` counts the samples that never change.
    """

    t: np.ndarray = field(repr=False)
    tested: tuple[int, ...]
    threshold: float
    alpha: float
    t_calibrated: np.ndarray = field(repr=False)
    t_halves: np.ndarray | None = field(repr=False)
    means: np.ndarray = field(repr=False)
    spreads: np.ndarray = field(repr=False)
    curve: MaxTCurve = field(repr=False)
    columns: TestedColumns = field(repr=False)
    rules: VerdictRules = field(repr=False)
    scores: tuple[ZScores, ...] = field(repr=False)
    n_constant: int = field(repr=False)
    n_pilot: int = field(default=0, repr=False)

    @property
    def n_samples(self) -> int:
        return self.t.shape[1]

    @property
    def n_tested(self) -> int:
        """The samples and sums that `threshold` counts."""
        return int(np.count_nonzero(self.columns.tested))

    @property
    def widths(self) -> tuple[int, ...]:
        """How many samples of the input each kind of column of `t` covers."""
        return tuple(axis.step for axis, _ in self.columns.parts)

    @property
    def excluded(self) -> tuple[range, ...]:
        """The samples that were left out, counted from the start of the input as given."""
        return self.columns.excluded

    @property
    def two_sets(self) -> bool:
        return self.rules.two_sets

    @property
    def false_alarm_rate(self) -> float:
        """`alpha`, for the whole verdict; or with a fixed threshold, each order's rate."""
        return self.rules.false_alarm_rate(self.n_tested, self.n_traces)

    @property
    def traces_needed(self) -> int | None:
        """The traces, in equal groups, that rule out `min_effect` if it was given."""
        effect = self.rules.min_effect
        return self.rules.traces_for(effect, lambda _: self._sample_limit) if effect else None

    @cached_property
    def evidence(self) -> tuple[Evidence, ...]:
        """The strongest crossings of each order that leaks, strongest first."""
        found = [each for order in self.tested for each in self._crossings[order][:LISTED]]
        return tuple(sorted((each for each in found if not each.doubt), key=_rank))

    @cached_property
    def orders(self) -> tuple[OrderResult, ...]:
        """The outcome of each order, in the order of the rows of `t`."""
        return tuple(self._outcome(row, order) for row, order in enumerate(self.tested))

    @property
    def leak_order(self) -> int | None:
        """The lowest order that leaks."""
        return min((each.order for each in self.evidence), default=None)

    @property
    def unasked(self) -> list[Evidence]:
        """The strongest crossing of each order that was computed only for a higher one."""
        return [
            own[0] for order, own in self._crossings.items() if own and order not in self.tested
        ]

    @property
    def suspect_order(self) -> int | None:
        """The lowest order with any crossing, even if inconclusive or not asked for."""
        return next((order for order, own in self._crossings.items() if own), None)

    @property
    def verdict(self) -> Verdict:
        if self.leak_order:
            return "leak"
        return "inconclusive" if any(each.reason for each in self.orders) else "not_detected"

    @property
    def coverage(self) -> list[Coverage]:
        """What each test looked at, and the least effect that it would have seen there."""
        return [self._coverage(test) for test, count in self._chances.items() if count]

    @property
    def crossed(self) -> np.ndarray:
        """Where, among the columns of `t`, each order has a crossing that nothing puts in doubt."""
        crossed = np.zeros((self.tested[-1], self.n_samples), bool)
        for axis, span in self.columns.parts:
            for scores in self.scores:
                if scores.axis == axis and scores.pairs is None and not scores.stage:
                    crossed[:, span] |= self._judged(scores)[None]
        return crossed[np.subtract(self.tested, 1)]

    @property
    def n_chances(self) -> int:
        """How often noise may cross, over all tests, orders and places."""
        return self._chances.total()

    @property
    def _covered(self) -> tuple[str, ...]:
        return (notices.outliers.code,) * ("trimmed" in self.rules.tests)

    @cached_property
    def _chances(self) -> Counter[str]:
        chances = Counter(dict.fromkeys(self.rules.tests, 0))
        for scores in self.scores:
            chances[scores.test] += scores.n_places * scores.looks
        return chances

    @property
    def _sample_limit(self) -> float:
        """The threshold that a leak at one sample must cross: that of the first test made."""
        return self.rules.limit(next(filter(None, self._chances.values()), 1))

    def _coverage(self, test: str) -> Coverage:
        own = [each for each in self.scores if each.test == test and not each.stage]
        places, limit = sum(each.n_places for each in own), self.rules.limit(self._chances[test])
        effect = self.rules.effect_over(limit, self.n_traces)
        if test == "pairs":
            # A pair must first be among the best of the screen, which has fewer traces.
            among_best = -float(special.ndtri(min(0.5, N_CHOSEN / max(1, places) / 2)))
            screened = np.multiply(self.n_traces, self.n_pilot / sum(self.n_traces)).tolist()
            effect = max(effect, self.rules.effect_over(among_best, screened))
        widths = tuple(sorted({each.axis.step for each in own}))
        return Coverage(test, places, widths, limit, effect)

    def _judged(self, scores: ZScores) -> dict[Reason | None, np.ndarray]:
        """Return where z crosses, by what keeps that from being a leak."""
        limit = self.rules.limit(self._chances[scores.test])
        left, doubted = _over(scores.z, limit), {}
        if scores.halves is not None:
            over = _over(scores.halves, limit)
            confirmed = left & over.all(axis=0) & (scores.halves.prod(axis=0) > 0)
            doubted["unconfirmed"], left = (left | over.any(axis=0)) & ~confirmed, confirmed
        if left.any() and not self.rules.threshold:
            # z levels off at the root of the count, and the t that it stands for does not.
            with np.errstate(divide="ignore"):
                t = scores.z / np.sqrt(np.maximum(1 - scores.z**2 / sum(self.n_traces), 0))
            for reason, factor in self.faults.factors(scores.drift).items():
                doubted[reason] = left & ~_over(t / factor, limit)
                left = left & ~doubted[reason]
        return doubted | {None: left}

    @cached_property
    def _crossings(self) -> dict[int, list[Evidence]]:
        """Each order's strongest crossings, those beyond doubt first."""
        found: list[Evidence] = []
        for stage in sorted({scores.stage for scores in self.scores}):
            # Cleaning can spread a leak over other samples, so a stage speaks only where it must.
            firm = [each.order for each in found if not each.doubt and each.order in self.tested]
            own = (each for s in self.scores if s.stage == stage for each in self._found_in(s))
            found += [each for each in own if each.order < min(firm, default=np.inf)]
        found.sort(key=_rank)
        orders = range(1, self.tested[-1] + 1)
        return {order: [each for each in found if each.order == order] for order in orders}

    def _found_in(self, scores: ZScores) -> Iterator[Evidence]:
        beside = [each for each in self.scores if each.has_places_of(scores)]
        crossed = np.any([self._judged(each)[None] for each in beside], axis=0)
        is_news = np.ones(scores.z.shape, bool)
        if scores.test == "trimmed":
            for plain in (each for each in beside if each.test != "trimmed"):
                is_news = ~self._judged(plain)[None] | (abs(scores.z) > NEWS * abs(plain.z))
        for doubt, among in self._judged(scores).items():
            yield from self._listed(scores, among & is_news, crossed, doubt)

    def _listed(
        self, scores: ZScores, among: np.ndarray, crossed: np.ndarray, doubt: Reason | None
    ) -> Iterator[Evidence]:
        axis, chances = scores.axis, self._chances[scores.test]
        for row in np.flatnonzero(among.any(axis=1)).tolist():
            places, sizes = np.flatnonzero(among[row]), np.abs(scores.z[row])
            if scores.halves is not None and doubt:
                sizes = np.maximum(sizes, np.abs(scores.halves[:, row]).max(axis=0))
            for at in places[np.argsort(-sizes[places], kind="stable")[:LISTED]].tolist():
                columns = [at] if scores.pairs is None else scores.pairs[:, at].tolist()
                samples = [axis.positions()[column] for column in columns]
                last = axis.behind(columns[0], columns[0] + 1)[-1]
                samples += [last] * (scores.pairs is None and last > samples[0])
                lower, z = np.flatnonzero(crossed[:row, at]), float(sizes[at])
                yield Evidence(
                    test=scores.test,
                    order=row + 1,
                    samples=tuple(samples),
                    p=self.rules.p_value(z, chances, self.n_traces),
                    z=z,
                    threshold=self.rules.limit(chances),
                    width=axis.step,
                    denoised=scores.stage > 0,
                    lower_order=int(lower[0]) + 1 if len(lower) else None,
                    place=" with ".join(map(axis.describe, columns)),
                    doubt=doubt,
                    halves=() if scores.halves is None else tuple(scores.halves[:, row, at]),
                )

    def _outcome(self, row: int, order: int) -> OrderResult:
        alarm = next(iter(self._crossings[order]), None)
        effect = self.rules.effect_over(self._sample_limit, self.n_traces)
        reason = alarm.doubt if alarm else self._shortfall
        if not (alarm or reason) and self.rules.min_effect and effect > self.rules.min_effect:
            reason = "underpowered"
        verdict = "inconclusive" if reason else "leak" if alarm else "not_detected"
        column = int(np.where(self.columns.tested, np.abs(self.t[row]), -1).argmax())
        (sample, width), spread = self.columns.locate(column), float(self.spreads[order - 1])
        return OrderResult(
            order=order,
            threshold=self.threshold,
            max_abs_t=abs(float(self.t[row, column])),
            sample=sample,
            leak=verdict == "leak",
            width=width,
            verdict=verdict,
            reason=reason,
            lower_order=alarm and alarm.lower_order,
            detectable_effect=effect,
            detectable_difference=None if np.isnan(spread) else effect * spread,
            max_abs_calibrated_t=float(np.abs(self.t_calibrated[row]).max()),
            alarm=alarm,
        )


def _over(z: np.ndarray, threshold: float) -> np.ndarray:
    return ~(np.abs(z) <= threshold)  # A NaN of the literature's t must not pass.


def _rank(each: Evidence) -> tuple[bool, float]:
    """It follows log p, which keeps its order where p itself is too small for a number."""
    return each.doubt is not None, each.threshold**2 - each.z**2
