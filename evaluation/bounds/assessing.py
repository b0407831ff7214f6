"""Joins a t-test, a profile and their certifications into one assessment."""

from dataclasses import replace
from functools import partial

from ...analysis import TTestResult, bound
from ...analysis.information.bounds.estimate import aimed
from ...analysis.information.bounds.exact import ExactBound
from ...analysis.information.bounds.orders import (
    HALVING,
    OrderRule,
    divided_order,
    order_rule,
    scaled_order,
)
from ...analysis.information.bounds.result import counted
from ...errors import Notice
from ..configuring.config import BoundConfig
from ..findings import Findings
from .assessment import Assessment, Case
from .profiling import MODEL_REJECTED, moments

# The number of shares that Grégoire et al. bound.
DEFAULT_SHARES = 8


def shares_to_bound(settings: BoundConfig, tested_shares: int | None) -> int:
    return settings.shares or settings.tested_shares or tested_shares or DEFAULT_SHARES


def assumed_order(settings: BoundConfig, shares: int) -> OrderRule:
    """Return the order that the config assumes, or refuse it."""
    order, factor = settings.security_order, settings.order_reduction
    return order_rule(shares, order, factor, default_factor=HALVING)


def assess(settings: BoundConfig, found: Findings) -> Assessment:
    """Bound the attack at the order that was measured and at the one assumed. The lower governs."""
    assert found.ttest and found.traces
    recorded = found.traces.origin.target.get("shares")
    shares = shares_to_bound(settings, recorded)
    tested_shares, notices = settings.tested_shares or recorded, []
    # A crossing that is inconclusive earns no credit for its order either.
    leak_order = found.ttest.suspect_order
    leak = "leak" if leak_order == found.ttest.leak_order else "may leak"
    if leak_order and not tested_shares:
        tested_shares = shares
        message = (
            f"The traces do not say how many shares {leak} at order {leak_order}, so the bound "
            f"takes them to be its own {shares}. If they are fewer, set bound.tested_shares."
        )
        notices.append(Notice("tested_shares_unknown", message))
    if leak_order and tested_shares and leak_order < tested_shares:
        message = (
            f"These {tested_shares} shares {leak} at order {leak_order}, so their security order "
            f"is at most {leak_order - 1}, and the figure for ideal masking does not hold."
        )
        notices.append(Notice("order_reduced", message))

    views = [_measured(found.ttest, tested_shares, shares), _assumed(settings, shares)]
    cases = [
        _case(name, reason, rule(shares), shares, settings, found) for name, reason, rule in views
    ]

    def lowest_order(count: int) -> int:
        return min(rule(count) for _, _, rule in views)

    governing = min(cases, key=lambda case: case.security_order)
    aim = partial(aimed, order_of=lowest_order, target_bits=settings.target_bits)
    governing = replace(governing, bounds={k: aim(each) for k, each in governing.bounds.items()})
    return Assessment(tuple(cases), governing, tuple(notices), _doubts(found, tested_shares))


def _measured(tested: TTestResult, known: int | None, shares: int) -> tuple[str, str, OrderRule]:
    order = tested.suspect_order
    if not order or not known or known == 1:
        cause = "the tested code has no masks" if known == 1 else "the t-test found no leak"
        reason = f"{cause}, so the full order {shares - 1} is assumed, and not shown."
        return "ideal", reason, partial(divided_order, factor=1)
    kept = min(order, known) - 1

    def same_fraction(count: int) -> int:
        # The second is the lower only for fewer shares than were tested.
        return min(scaled_order(count, known, kept), divided_order(count, known / (kept + 1)))

    leak, it_is = ("leak", "is") if order == tested.leak_order else ("may leak", "is taken to be")
    reason = (
        f"{known} shares {leak} at order {order}, so their security order {it_is} at most "
        f"{kept}, of {known - 1}."
    )
    if shares != known:
        reason += f" The same fraction leaves {counted(shares)} with {same_fraction(shares)}."
    return "measured", reason, same_fraction


def _assumed(settings: BoundConfig, shares: int) -> tuple[str, str, OrderRule]:
    rule = assumed_order(settings, shares)
    if settings.security_order is None and settings.order_reduction is None:
        reason = f"transitions can halve the order, to {rule(shares)}, as Grégoire et al. assume."
        return "halved", reason, rule
    return "configured", f"the config assumes order {rule(shares)}.", rule


def _case(
    name: str, reason: str, order: int, shares: int, settings: BoundConfig, found: Findings
) -> Case:
    assert found.snr
    estimate = partial(
        bound,
        found.snr,
        shares=shares,
        security_order=order,
        regression=found.regression,
        information=found.information,
    )
    bounds = {}
    if shares <= ExactBound.most_shares:
        bounds["exact"] = estimate(
            method="exact", cipher=settings.cipher, operations=settings.operations
        )
    return Case(name, reason, bounds | {"power": estimate(method="power")})


def _doubts(found: Findings, tested_shares: int | None) -> tuple[Notice, ...]:
    doubts = [notice for notice in found.notices if notice.code == MODEL_REJECTED]
    # Independent shares under Gaussian noise do not skew a sample below their own number. They do
    # flatten it, so a rejected kurtosis says nothing against them.
    rejected = found.certification.rejected_moments if found.certification else []
    if telling := [moment for moment in rejected if moment < min(4, tested_shares or 4)]:
        message = (
            f"Certification rejects the Gaussian model of the tested traces at {moments(telling)}. "
            "Independent shares under steady Gaussian noise would pass there, so the shares may "
            "recombine, or the noise is not what the bound assumes."
        )
        doubts.append(Notice(MODEL_REJECTED, message))
    return tuple(doubts)
