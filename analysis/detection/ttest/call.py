"""The default verdict, in one call."""

from collections.abc import Sequence
from dataclasses import fields

from ....errors import InputError
from ....traces import TraceSet
from ...declaration import analysis
from ..checked_run import run_checked
from ..columns import parse_exclusions, parse_widths
from .family import Family
from .result import TTestResult
from .rules import TESTS, SampleTestSettings, TTestSettings, chosen_tests
from .statistic import TTest


@analysis(TTestSettings)
def ttest(traces: TraceSet, settings: TTestSettings) -> TTestResult:
    """Test whether two groups of traces differ, at each order up to `max_order`.

    `groups` is an array, a file, a column (by default `group`) or a specific test such as
    "sbox:3/bit:0". With `against`, `traces` is group 0 and `against` is group 1. `orders` picks
    orders in place of `max_order`. Each exclusion is a `range`, a `slice` or "A:B".
    Health checks share the read.

    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> groups = rng.integers(0, 2, 5_000)
    >>> samples = rng.normal(size=(5_000, 10))
    >>> samples[groups == 1, 7] *= 1.5
    >>> result = ttest(samples, groups)
    >>> result.leak_order, result.evidence[0].samples, result.t.shape
    (2, (7,), (4, 10))
    >>> ttest(samples, groups, exclude="7:8").verdict
    'not_detected'
    """
    tests = chosen_tests(settings.tests, settings.threshold)
    test, family = statistics_for(settings)
    result, found = run_checked(
        traces, test, None if settings.threshold else family, only_for_drift=tests == ("samples",)
    )
    if found is None:
        return result
    if not any(each.n_places for each in found.scores):
        raise InputError(
            f"--tests {','.join(tests)} finds nothing to test in {result.subject.name}. Sums and "
            "pairs need two samples or more, and pairs need order 2."
        )
    return result.judged_by(found)


def statistics_for(settings: TTestSettings, among: Sequence[str] = TESTS) -> tuple[TTest, Family]:
    """Return the literature's t, and the chosen tests that are `among` these."""
    test = TTest(**{each.name: getattr(settings, each.name) for each in fields(SampleTestSettings)})
    return test, Family(
        [each for each in chosen_tests(settings.tests, settings.threshold) if each in among],
        test.highest,
        halved=settings.two_sets,
        widths=parse_widths(settings.sum),
        excluded=parse_exclusions(settings.exclude),
    )
