"""The default verdict, in one call."""

from collections.abc import Iterable

from ....errors import InputError
from ....traces.inputs.columns import ColumnSource
from ....traces.inputs.opening import TraceSource
from ...thresholds import DEFAULT_ALPHA
from ..checked_run import run_checked
from ..columns import Exclusion, Widths, parse_exclusions, parse_widths
from ..two_groups import open_grouped
from .family import Family
from .result import TTestResult
from .rules import DEFAULT_POWER, Tests, chosen_tests
from .statistic import TTest


def ttest(
    traces: TraceSource,
    groups: ColumnSource | None = None,
    *,
    against: TraceSource | None = None,
    tests: Tests = None,
    max_order: int = 4,
    orders: Iterable[int] | None = None,
    alpha: float = DEFAULT_ALPHA,
    statistic: str = "standard",
    threshold: float | None = None,
    two_sets: bool = False,
    min_effect: float | None = None,
    power: float = DEFAULT_POWER,
    sum: Widths = 1,
    exclude: Exclusion | Iterable[Exclusion] = (),
) -> TTestResult:
    """Test whether two groups of traces differ, at each order up to `max_order`.

    `groups` is an array, a file, a column (by default `group`) or a specific test such as
    "sbox:3/bit:0". With `against`, `traces` is group 0 and `against` is group 1. `orders` picks
    orders in place of `max_order`.

    `tests` is some of "samples", "sums", "trimmed" and "pairs"; by default all. `alpha` is the
    chance of a false alarm, over all tests, orders and samples together. With a fixed `threshold`,
    the literature's t decides alone. `statistic`, "standard" or "calibrated", says which t that is.

    With `two_sets`, a leak must show in two disjoint halves. With `min_effect`, the traces must
    suffice to show that effect with probability `power`. What falls short is inconclusive.

    `sum` is one width or several, of adjacent samples to add up for `t`. `exclude` is ranges of
    samples to leave out, each a `range`, a `slice` or "A:B". Health checks share the read.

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
    tests, widths, excluded = (
        chosen_tests(tests, threshold),
        parse_widths(sum),
        parse_exclusions(exclude),
    )
    test = TTest(
        max_order,
        orders=orders,
        alpha=alpha,
        statistic=statistic,
        threshold=threshold,
        two_sets=two_sets,
        min_effect=min_effect,
        power=power,
        sum=widths,
        exclude=excluded,
    )
    family = Family(tests, test.highest, halved=two_sets, widths=widths, excluded=excluded)
    grouped, is_bare = open_grouped(traces, groups, against), tests == ("samples",)
    result, found = run_checked(
        grouped, test, None if threshold else family, only_for_drift=is_bare
    )
    if found is None:
        return result
    if not any(each.n_places for each in found.scores):
        raise InputError(
            f"--tests {','.join(tests)} finds nothing to test in {result.subject.name}. Sums and "
            "pairs need two samples or more, and pairs need order 2."
        )
    return result.judged_by(found)
