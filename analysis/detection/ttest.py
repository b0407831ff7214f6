"""The univariate t-test at orders 1 to 6, in one pass."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...traces import Batch, Scale, TraceSet, open_traces
from ...traces.arrays import ArrayTraces, in_memory
from ...traces.batches import MOST_ROWS, feed
from ...traces.inputs.columns import ColumnSource, with_columns
from ...traces.inputs.groups import as_two_groups, count_groups, group_labels
from ...traces.inputs.opening import TraceSource
from ...traces.traceset import Origin, SampleAxis
from ..runner import run
from ..statistic import Curves, MomentStatistic, Subject, frozen, require_signal
from ..thresholds import require_alpha, t_threshold
from .result import TTestResult

HIGHEST_ORDER = 6
DEFAULT_ALPHA = 1e-5


def ttest(
    traces: TraceSource,
    groups: ColumnSource | None = None,
    *,
    against: TraceSource | None = None,
    max_order: int = 4,
    orders: Iterable[int] | None = None,
    alpha: float = DEFAULT_ALPHA,
) -> TTestResult:
    """Test whether two groups of traces differ at any sample, at each order up to `max_order`.

    `groups` is an array, a file or a column, and by default the column `group`. With `against`,
    `traces` is group 0 and `against` is group 1. `orders` picks orders in place of `max_order`.
    `alpha` is each order's chance of a false alarm, over all samples together.

    The test sees one sample at a time: shares that leak at different samples escape it.

    >>> rng = np.random.default_rng(1)
    >>> groups = rng.integers(0, 2, 5_000)
    >>> samples = rng.normal(size=(5_000, 10))
    >>> samples[groups == 1, 7] *= 1.5
    >>> result = ttest(samples, groups)
    >>> result.leak_order, result.orders[1].sample, result.t.shape
    (2, 7, (4, 10))
    """
    test = TTest(max_order, orders=orders, alpha=alpha)
    if against is None:
        return run(open_traces(traces, groups=groups), [test])[0]
    if groups is not None:
        raise InputError("--groups and --against both say what the groups are. Give one of them.")
    return run(as_two_groups(open_traces(traces), open_traces(against)), [test])[0]


class TTest(MomentStatistic[TTestResult]):
    """The t-test for users with a loop of their own. The arguments are those of `ttest`.

    t is group 0 minus group 1. Order 1 is Welch's. Higher orders are Schneider and Moradi's
    ("Leakage assessment methodology", CHES 2015): order 2 compares the variances, and order d the
    standardised moments m_d, whose variance is m_2d - m_d ** 2.

    >>> test = TTest(max_order=1)
    >>> test.update([[1], [2], [5]], [0, 0, 1])
    >>> test.update([[6]], [1])
    >>> test.result().t.round(2)
    array([[-5.66]])
    """

    def __init__(
        self,
        max_order: int = 4,
        *,
        orders: Iterable[int] | None = None,
        alpha: float = DEFAULT_ALPHA,
    ) -> None:
        self._orders = checked_orders(range(1, max_order + 1) if orders is None else orders)
        require_alpha(alpha)
        self._alpha = alpha
        super().__init__(2, 2 * self._orders[-1])

    def update(self, samples: ArrayLike, groups: ArrayLike) -> None:
        """Add traces (traces x samples) with their labels. A refused batch changes nothing."""
        values = in_memory(samples, "this batch")
        if values.ndim == 1 and np.size(groups) == 1:
            values = values[np.newaxis]
        traces = ArrayTraces(Origin("this batch"), values, {}, Scale())
        if not len(traces) and not np.size(groups):
            return
        if not traces.n_samples:
            raise InputError("this batch has no samples. Check the window that was cut from it.")
        traces = with_columns(traces, {"group": in_memory(groups, "the labels")})
        count_groups(traces)
        if len(traces) <= MOST_ROWS:
            self.add(traces.read())
            return
        # In pieces, the bookkeeping for millions of short traces stays in the cache.
        part = self.fresh()
        feed(traces, part.add)
        self.merge(part)

    def result(self) -> TTestResult:
        """Return the result so far. More traces may be added afterwards."""
        curves = self.measure()
        axis = SampleAxis(0, curves["t"].shape[1])
        return self.conclude(curves, Subject("the batches", axis, Scale()))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",)

    def check(self, traces: TraceSet) -> None:
        source = traces.require_column("group").source
        _require_groups(count_groups(traces), traces.name + (f" with {source}" if source else ""))

    def _classes(self, batch: Batch) -> np.ndarray:
        return group_labels(batch.columns["group"])

    def measure(self) -> Curves:
        moments = self._seen()
        counts, levels = moments.counts, moments.n_levels()
        _require_groups(counts.tolist(), "the batches")
        t, means = np.zeros((len(self._orders), len(levels))), np.empty((2, len(levels)))
        for window, part in moments.windows():
            central = [part.moments(group) for group in (0, 1)]
            means[:, window] = [each[0] for each in central]
            for row, order in enumerate(self._orders):
                if order == 1:
                    variance = sum(cm[1] / (n - 1) for cm, n in zip(central, counts, strict=True))
                    t[row, window] = _ratio(part.mean_differences(0, 1), variance)
                else:
                    t[row, window] = _higher_order(order, central, counts)
        # Two values are described by their mean alone, and their higher orders alarm falsely.
        t[np.ix_(np.greater(self._orders, 1), levels <= 2)] = 0
        return {"t": t, "means": means, "varies": levels > 1, "counts": counts[:, np.newaxis]}

    def conclude(self, curves: Curves, subject: Subject) -> TTestResult:
        require_signal(curves["varies"], subject)
        n0, n1 = curves["counts"][:, 0].tolist()
        t = frozen(curves["t"])
        threshold = t_threshold(self._alpha, t.shape[1], degrees=min(n0, n1) - 1)
        means = frozen(curves["means"])
        return TTestResult(t, self._orders, threshold, self._alpha, (n0, n1), means, subject)


def _higher_order(order: int, central: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
    values, variance = [], 0.0
    defined = (central[0][1] > 0) & (central[1][1] > 0) | (order == 2)
    for moments, count in zip(central, counts, strict=True):
        spread = np.where(moments[1] > 0, moments[1], 1) ** (order / 2) if order > 2 else 1
        value, second = moments[order - 1] / spread, moments[2 * order - 1] / spread**2
        values.append(value)
        # The floor is the rounding error of the difference: rounding alone is no leak.
        variance += np.maximum(second - value**2, 1e-15 * second) / count
    return np.where(defined, _ratio(values[0] - values[1], variance), 0)


def _ratio(difference: np.ndarray, variance: ArrayLike) -> np.ndarray:
    """No difference gives 0, and a difference without any noise is infinitely significant."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0, difference / np.sqrt(variance))


def _require_groups(counts: Iterable[int], name: str) -> None:
    for group, count in enumerate(counts):
        if count < 2:
            size = "has only one trace" if count else "is empty"
            raise InputError(
                f"group {group} ({('fixed', 'random')[group]}) of {name} {size}. A t-test needs "
                "at least two traces in each group; check the labels and the range of traces."
            )


def checked_orders(orders: Iterable[int]) -> tuple[int, ...]:
    orders = tuple(sorted(set(orders)))
    if not orders or any(order not in range(1, HIGHEST_ORDER + 1) for order in orders):
        raise InputError(f"the orders must lie between 1 and {HIGHEST_ORDER}. Give some like 1-4.")
    return tuple(map(int, orders))


def parse_orders(text: str) -> tuple[int, ...]:
    """Read orders as users write them.

    >>> parse_orders("1-3"), parse_orders("4, 2")
    ((1, 2, 3), (2, 4))
    """
    orders: list[int] = []
    for piece in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?", piece)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise InputError(f"'{text}' is not a list of orders. Write it like 1-4, 2 or 1,3.")
        orders += span
    return checked_orders(orders)
