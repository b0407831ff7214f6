"""The univariate t-test at orders 1 to 6, in one pass."""

from collections.abc import Iterable

from ...traces.inputs.columns import ColumnSource
from ...traces.inputs.opening import TraceSource
from ..thresholds import DEFAULT_ALPHA
from .judging.rules import DEFAULT_POWER
from .measuring.columns import Exclusion, Widths
from .result import TTestResult
from .two_groups import open_grouped, run_checked
from .univariate import TTest


def ttest(
    traces: TraceSource,
    groups: ColumnSource | None = None,
    *,
    against: TraceSource | None = None,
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
    """Test whether two groups of traces differ at any sample, at each order up to `max_order`.

    `groups` is an array, a file, a column (by default `group`) or a specific test such as
    "sbox:3/bit:0". With `against`, `traces` is group 0 and `against` is group 1. `orders` picks
    orders in place of `max_order`.
    `alpha` is each order's chance of a false alarm, over all samples together; a fixed `threshold`
    takes its place. `statistic` is "standard" or "calibrated".

    With `two_sets`, a leak must show in two disjoint halves. With `min_effect`, the traces must
    suffice to show that effect with probability `power`. What falls short is inconclusive.

    `sum` is one width or several, of adjacent samples to add up. `exclude` is ranges of samples to
    leave out, each a `range`, a `slice` or "A:B". The health checks run on the same read.

    The test sees one sample or sum at a time: shares that leak further apart escape it.

    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> groups = rng.integers(0, 2, 5_000)
    >>> samples = rng.normal(size=(5_000, 10))
    >>> samples[groups == 1, 7] *= 1.5
    >>> result = ttest(samples, groups)
    >>> result.leak_order, result.orders[1].sample, result.t.shape
    (2, 7, (4, 10))
    >>> ttest(samples, groups, sum=[1, 5], exclude="7:8").verdict
    'not_detected'
    """
    test = TTest(
        max_order,
        orders=orders,
        alpha=alpha,
        statistic=statistic,
        threshold=threshold,
        two_sets=two_sets,
        min_effect=min_effect,
        power=power,
        sum=sum,
        exclude=exclude,
    )
    return run_checked(open_grouped(traces, groups, against), test)
