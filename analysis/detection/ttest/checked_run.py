"""Runs any test of two groups together with the checks for faults of the capture."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ....errors import notices
from ....traces import TraceSet
from ...health import HealthChecks
from ...runner import run
from ...runner.blanks import BlankRunFinder
from ...statistic import Statistic
from ..columns import parse_exclusions
from ..drift import GroupSchedule
from ..groups import ThresholdSettings
from ..verdicts import CaptureFaults, DetectionResult, ThresholdResult
from .family import FurtherScores, FurtherTests

Outcome = TypeVar("Outcome", bound=DetectionResult)
Single = TypeVar("Single", bound=ThresholdResult)


def run_checked(
    traces: TraceSet, test: Statistic[Outcome], family: FurtherTests | None, *, only_for_drift: bool
) -> tuple[Outcome, FurtherScores | None]:
    """Run a test and the health checks on one read, with the `family` if there is one.

    If that is `only_for_drift`, interleaved groups go without it. What the checks find can call for
    another read: without traces that were never filled in, or against a drift that the family's
    pilot was too short to show.
    """

    def run_once(traces: TraceSet, *, extra: bool) -> list[Any]:
        test.check(traces)
        if family:
            family.check(traces)
        further = [family] if family and not (only_for_drift and family.is_interleaved) else []
        found = run(traces, [test, HealthChecks(), BlankRunFinder(), *further], extra=extra)
        return found if further else [*found, None]

    result, health, unfilled, scores = run_once(traces, extra=False)
    warnings = list(unfilled.notices(traces.name))
    if warnings:
        traces = unfilled.removed_from(traces)
        result, health, _, scores = run_once(traces, extra=True)
    if family and scores and scores.can_be_steadied and notices.drift.code in health.faults:
        (scores,) = run(traces, [family.against_drift()], extra=True)
    interleaved = family.is_interleaved if family else GroupSchedule.of(traces) is None
    faults = CaptureFaults(interleaved, health.copies, blanks_left_out=bool(warnings))
    return replace(result.warned([*warnings, *health.warnings]), faults=faults), scores


def run_threshold_test(
    traces: TraceSet, make: Callable[..., Statistic[Single]], settings: ThresholdSettings
) -> Single:
    """Run the test `make(alpha=, excluded=)`, with the allowance for drift that `ttest` makes."""
    excluded = parse_exclusions(settings.exclude)
    test = make(alpha=settings.alpha, excluded=excluded)
    result, found = run_checked(
        traces, test, FurtherTests(("samples", "sums"), 1, excluded=excluded), only_for_drift=True
    )
    # The sums only show the drift, which is then allowed for at each sample.
    windows = (
        [each.drift for each in found.scores if each.test == "samples" and each.drift is not None]
        if found
        else []
    )
    return replace(result, drift=np.concatenate(windows)) if windows else result
