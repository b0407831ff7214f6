"""Runs any test of two groups together with the checks for faults of the capture."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ...traces import TraceSet
from ..health import HealthChecks
from ..runner import run
from ..statistic import Statistic
from .drift import Schedule
from .ttest.family import Family, FamilyScores
from .unfilled import UnfilledRuns
from .verdicts import Detection, Faults, SingleTest

Result = TypeVar("Result", bound=Detection)
Single = TypeVar("Single", bound=SingleTest)


def run_checked(
    traces: TraceSet, test: Statistic[Result], family: Family | None
) -> tuple[Result, FamilyScores | None]:
    """Run a test and the health checks on one read, with the `family` if it has anything to add.

    What they find can call for another read: without traces that were never filled in, or against
    a drift that the family's pilot was too short to show.
    """

    def run_once(traces: TraceSet, *, extra: bool) -> list[Any]:
        test.check(traces)
        if family:
            family.check(traces)
        further = [family] if family and family.adds_something else []
        found = run(traces, [test, HealthChecks(), UnfilledRuns(), *further], extra=extra)
        return found if further else [*found, None]

    result, health, unfilled, scores = run_once(traces, extra=False)
    notices = list(unfilled.notices(traces.name))
    if notices:
        traces = unfilled.removed_from(traces)
        result, health, _, scores = run_once(traces, extra=True)
    if family and scores and scores.can_be_steadied and "drift" in health.faults:
        (scores,) = run(traces, [family.against_drift()], extra=True)
    interleaved = family.is_interleaved if family else Schedule.of(traces) is None
    faults = Faults(interleaved, health.copies, blanks_left_out=bool(notices))
    return replace(result.warned([*notices, *health.warnings]), faults=faults), scores


def run_single(traces: TraceSet, test: Statistic[Single], excluded: tuple[range, ...]) -> Single:
    """Run `chi2` or `bivariate`, with the allowance for drift that `ttest` makes."""
    result, found = run_checked(traces, test, Family(excluded=excluded))
    if not found or all(each.drift is None for each in found.scores):
        return result
    windows = (
        np.ones(each.z.shape[1]) if each.drift is None else each.drift for each in found.scores
    )
    return replace(result, drift=np.concatenate(list(windows)))
