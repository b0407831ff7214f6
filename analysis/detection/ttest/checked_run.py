"""Runs any test of two groups together with the checks for faults of the capture."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ....traces import TraceSet
from ...health import HealthChecks
from ...runner import run
from ...statistic import Statistic
from ..unfilled import UnfilledRuns
from ..verdicts import Detection, Faults, SingleTest
from .family import Family, FamilyScores

Result = TypeVar("Result", bound=Detection)
Single = TypeVar("Single", bound=SingleTest)


def run_checked(
    traces: TraceSet, test: Statistic[Result], family: Family | None
) -> tuple[Result, FamilyScores | None]:
    """Run a test and the health checks on one read, with the `family` if it has anything to add.

    If some traces turn out never to have been filled in, all is done again without them.
    """

    def run_once(traces: TraceSet, *, extra: bool) -> list[Any]:
        test.check(traces)
        if family:
            family.check(traces)
        further = [family] if family and family.adds_something else []
        found = run(traces, [test, HealthChecks(), UnfilledRuns(), *further], extra=extra)
        return found if further else [*found, None]

    result, health, unfilled, scores = run_once(traces, extra=False)
    if len(unfilled.runs):
        result, health, _, scores = run_once(unfilled.removed_from(traces), extra=True)
    result = result.warned([*unfilled.notices(traces.name), *health.warnings])
    return replace(result, faults=Faults(not scores or scores.interleaved, health.copies)), scores


def run_single(traces: TraceSet, test: Statistic[Single], excluded: tuple[range, ...]) -> Single:
    """Run `chi2` or `bivariate`, with the allowance for drift that `ttest` makes."""
    result, found = run_checked(traces, test, Family(excluded=excluded))
    if not found or all(each.drift is None for each in found.scores):
        return result
    windows = (
        np.ones(each.z.shape[1]) if each.drift is None else each.drift for each in found.scores
    )
    return replace(result, drift=np.concatenate(list(windows)))
