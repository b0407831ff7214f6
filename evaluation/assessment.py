"""The bound of a whole evaluation, at the order that its tests left standing."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..analysis import BoundResult, TTestResult, bound
from ..analysis.bounds.bound import aimed
from ..analysis.bounds.estimates import ExactBound
from ..analysis.bounds.fano import FanoBound
from ..analysis.bounds.masking import (
    HALVING,
    Operations,
    OrderRule,
    divided_order,
    order_rule,
    scaled_order,
)
from ..analysis.figures import Plot
from ..analysis.results import Result
from ..errors import Notice, notices
from ..errors.wording import counted
from ..firmware import registry
from ..traces import TraceSet
from ..traces.target import TargetRecord
from .config.schema import BoundConfig
from .findings import Findings

# The number of shares that Grégoire et al. bound.
DEFAULT_SHARES = 8
BoundOf = Callable[..., BoundResult]  # `bound`, with the profile and the shares filled in.


@dataclass(frozen=True)
class OrderCase:
    """One view of the security order, its reason, and the bound and the papers' estimates there."""

    name: str
    reason: str
    bound: FanoBound
    estimates: dict[str, BoundResult]

    @property
    def security_order(self) -> int:
        return self.bound.security_order

    @property
    def bounds(self) -> dict[str, BoundResult]:
        return {self.bound.method: self.bound, **self.estimates}


@dataclass(frozen=True)
class Assessment(Result):
    """`governing` is the case with the lowest order. `doubts` are what certification found.

    `of_tested` is the bound for the `tested_shares`, if they are known, and else the governing one.
    """

    title = "Measurement bound"

    cases: tuple[OrderCase, ...]
    governing: OrderCase
    notices: tuple[Notice, ...]
    doubts: tuple[Notice, ...]
    tested_shares: int | None
    of_tested: FanoBound

    @property
    def bound(self) -> FanoBound:
        return self.governing.bound

    def rows(self, method: str) -> list[tuple[str, list[str]]]:
        """A method's adversaries, with their traces in each case."""
        results = [case.bounds[method] for case in self.cases]
        return [
            (name.replace("_", " "), [each.rows()[at][1] for each in results])
            for at, name in enumerate(results[0].log2_traces or ())
        ]

    def _lines(self) -> list[str]:
        if self.bound.obstacle:
            return [self.bound.headline()]
        lines = [self.bound.headline(), self.bound.premise()]
        if self.bound.shares == 1 or math.isinf(self.bound.snr):
            return lines
        tested, reason = self.cases[0], self.governing.reason
        if tested.name == "measured" and tested.security_order > self.bound.security_order:
            reason = f"the t-test leaves security order {tested.security_order}, but {reason}"
        return [*lines, reason[0].upper() + reason[1:]]

    def sentences(self) -> list[str]:
        return [" ".join(self._lines())]

    def __str__(self) -> str:
        lines = self._lines()
        if needs := self.bound.needs:
            shares, noise = needs.rows()[self.bound.lead]
            lines.append(f"{needs.headline()} {shares}, or {noise}.")
        return "\n".join(lines)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*(f"In doubt: {doubt.message}" for doubt in self.doubts), *self.bound.assumptions)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(dict.fromkeys((*self.doubts, *self.notices, *self.bound.warnings)))

    def facts(self) -> dict[str, Any]:
        """The bound's keys, as `bound` prints them, and the rest beside them."""
        bits, none = self.bound.log2_lead, {"exact": None}
        lowest = {"method": self.bound.method, "adversary": self.bound.lead, "log2_traces": bits}
        estimates = {method: each.to_json() for method, each in self.governing.estimates.items()}
        cases = [
            {"name": case.name, "security_order": case.security_order}
            | none
            | {method: each.log2_traces for method, each in case.bounds.items()}
            for case in self.cases
        ]
        return self.bound.facts() | {
            "lowest": None if bits is None else lowest,
            **(none | estimates),
            "cases": cases,
            "model_rejected": bool(self.doubts),
        }

    def plot(self) -> Plot:
        return self.bound.plot()

    def plots(self, name: str) -> dict[str, Plot]:
        return self.bound.plots(name)


def shares_to_bound(settings: BoundConfig, tested_shares: int | None) -> int:
    return settings.shares or settings.tested_shares or tested_shares or DEFAULT_SHARES


def assumed_order(settings: BoundConfig, shares: int) -> OrderRule:
    """Return the order that the config assumes, or refuse it."""
    order, factor = settings.security_order, settings.order_reduction
    return order_rule(shares, order, factor, default_factor=HALVING)


def assess(settings: BoundConfig, found: Findings) -> Assessment:
    """Bound the attack at the order that was measured and at the one assumed. The lower governs."""
    assert found.ttest and found.snr and found.traces
    recorded = found.traces.origin.target.shares
    shares = shares_to_bound(settings, recorded)
    known_shares = tested_shares = settings.tested_shares or recorded
    warnings = []
    leak_order, certain = _lowest_leak(found.ttest, found.results.values())
    if leak_order and not tested_shares:
        tested_shares = shares
        warnings.append(notices.tested_shares_unknown(shares, leak_order, certain=certain))
    if leak_order and tested_shares and leak_order < tested_shares:
        warnings.append(notices.order_reduced(tested_shares, order=leak_order, certain=certain))

    views = [_measured(leak_order, certain, tested_shares, shares), _assumed(settings, shares)]
    rejected = _unexpected_moments(found, tested_shares)
    if tested_shares and 3 in rejected and not (leak_order and leak_order <= 3):
        reason = "certification finds a skew, which a leak at order 3 would cause."
        views.append(("skewed", reason, _same_fraction(tested_shares, 2)))
    profile = {"regression": found.regression, "information": found.information}
    bound_of = partial(bound, found.snr, shares=shares, **profile)
    limit = _limit(bound_of, settings, found.traces)
    cases = [
        _case(name, reason, replace(limit, security_order=rule(shares)), bound_of, settings)
        for name, reason, rule in views
    ]

    def lowest_order(count: int) -> int:
        return min(rule(count) for _, _, rule in views)

    governing = min(cases, key=lambda case: case.security_order)
    aim = partial(aimed, order_of=lowest_order, target_bits=settings.target_bits)
    estimates = {method: aim(each) for method, each in governing.estimates.items()}
    governing = replace(governing, bound=aim(governing.bound), estimates=estimates)
    doubts = [*notices.model_rejected.among(found.notices)]
    doubts += [notices.model_rejected(rejected, in_profile=False)] if rejected else []
    own = known_shares or shares
    of_tested = replace(limit, shares=own, security_order=lowest_order(own))
    return Assessment(
        tuple(cases), governing, tuple(warnings), tuple(doubts), known_shares, of_tested
    )


def _same_fraction(known: int, kept: int) -> OrderRule:
    """Return the order of any number of shares, if `known` of them keep order `kept`."""
    # The second is the lower only for fewer shares than were tested.
    return lambda count: min(
        scaled_order(count, known, kept), divided_order(count, known / (kept + 1))
    )


def _lowest_leak(ttest: TTestResult, results: Iterable[Result]) -> tuple[int | None, bool]:
    """Return the lowest order that any test saw, and whether that is certain.

    A crossing that is inconclusive earns no credit for its order either. A leak whose order is
    not known counts at the lowest one that the t-test of single samples did not clear.
    """
    seen = [(ttest.suspect_order, ttest.suspect_order == ttest.leak_order)]
    uncleared = ttest.tested[-1] + 1 if "samples" in ttest.rules.tests else 1
    for each in (each for each in results if each is not ttest):
        seen.append((each.suspect_order, each.leakage == "leak"))
        has_no_order = each.leakage == "leak" and not each.suspect_order
        if has_no_order or notices.univariate_leak.among(each.warnings):
            seen.append((uncleared, False))
    lowest = min((order for order, _ in seen if order), default=None)
    return lowest, (lowest, True) in seen


def _measured(
    order: int | None, certain: bool, known: int | None, shares: int
) -> tuple[str, str, OrderRule]:
    if not order or not known or known == 1:
        cause = "the tested code has no masks" if known == 1 else "the t-test found no leak"
        reason = f"{cause}, so the full order {shares - 1} is assumed, and not shown."
        return "ideal", reason, partial(divided_order, factor=1)
    kept = min(order, known) - 1
    same_fraction = _same_fraction(known, kept)
    leak, it_is = ("leak", "is") if certain else ("may leak", "is taken to be")
    reason = (
        f"{known} shares {leak} at order {order}, so their security order {it_is} at most {kept}"
        f"{f', and not {known - 1}' * (kept < known - 1)}."
    )
    if shares != known:
        reason += (
            f" The same fraction leaves {counted(shares, 'share')} with {same_fraction(shares)}."
        )
    return "measured", reason, same_fraction


def _assumed(settings: BoundConfig, shares: int) -> tuple[str, str, OrderRule]:
    rule = assumed_order(settings, shares)
    if settings.security_order is None and settings.order_reduction is None:
        reason = f"transitions can halve the order, to {rule(shares)}, as Grégoire et al. assume."
        return "halved", reason, rule
    return "configured", f"the config assumes order {rule(shares)}.", rule


def _limit(bound_of: BoundOf, settings: BoundConfig, tested: TraceSet) -> FanoBound:
    """The profile is read once. An evaluation is of a whole cipher, so every operation counts."""
    limit = bound_of(
        success=settings.success,
        layout=settings.layout,
        cipher=settings.cipher,
        operations=settings.operations,
    )
    assert isinstance(limit, FanoBound)
    if settings.cipher or settings.operations:
        return limit
    bench = tested.origin.provenance.get("config", {}).get("virtual")
    if bench is not None and not bench.get("firmware"):
        # The bench's plain model has no S-box code: it leaks each bit's sharing once.
        return replace(limit, lead="reduced", operations=Operations("the model", ((1, 1, 0),)))
    counts = _own_counts(tested.origin.target)
    return replace(limit, lead="horizontal", operations=counts or limit.operations)


def _own_counts(target: TargetRecord) -> Operations | None:
    """Return the counts of the firmware of ours that a target says it runs, if it has any."""
    name = target.firmware
    if name is None or name not in registry.NAMES:
        return None
    profile = target.profile if target.profile in registry.family_of(name).profiles else None
    counts = registry.program(name, profile).cipher.operations
    return replace(Operations.parse(None, counts), name=f"one S-box of {name}") if counts else None


def _case(
    name: str, reason: str, limit: FanoBound, bound_of: BoundOf, settings: BoundConfig
) -> OrderCase:
    estimate = partial(bound_of, security_order=limit.security_order)
    estimates = {"power": estimate(method="power")}
    if limit.shares <= ExactBound.most_shares:
        estimates["exact"] = estimate(
            method="exact", cipher=settings.cipher, operations=settings.operations
        )
    return OrderCase(name, reason, limit, estimates)


def _unexpected_moments(found: Findings, tested_shares: int | None) -> list[int]:
    # Independent shares under Gaussian noise do not skew a sample below their own number. They do
    # flatten it, so a rejected kurtosis says nothing against them.
    rejected = found.certification.rejected_moments if found.certification else []
    return [moment for moment in rejected if moment < min(4, tested_shares or 4)]
