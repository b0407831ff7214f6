"""`ttest`, and its test of single samples with the literature's t."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ....errors import InputError
from ....runtime.output import uninterrupted
from ....runtime.settings import signature_of
from ....runtime.threads import in_threads
from ....traces import Batch, Scale, TraceSet
from ....traces.arrays import ArrayTraces, in_memory
from ....traces.batching import MOST_ROWS, feed
from ....traces.inputs.columns import with_columns
from ....traces.inputs.groups import count_groups, group_labels
from ....traces.sample_axis import SampleAxis
from ....traces.traceset import TraceOrigin
from ....traces.views.sums import summed_scale
from ...accumulators import require_length
from ...accumulators.class_moments import LEAST_TASK, ClassMoments
from ...declaration import analysis
from ...results import TraceSummary, frozen, require_signal
from ...statistic import NO_TRACES, Curves, State, Statistic, each_restored, state_of_each
from ..columns import TestedColumns, as_pairs, parse_exclusions, parse_widths
from ..groups import require_counts, require_groups
from . import accumulation
from .accumulation import KINDS, LEAST_FOR_A_POINT
from .checked_run import run_checked
from .family import FurtherTests
from .result import TTestResult
from .rules import TESTS, SampleTestSettings, TTestSettings, chosen_tests
from .scores import ZScores


class TTest(Statistic[TTestResult]):
    """The t-test for a loop of your own: `ttest`'s test of single samples alone.

    Call `update` with each batch, and `result` at any time. `merge` joins two tests, which can be
    pickled to come from other processes. `reached` adds a point to the result's curve.

    It makes no other test and no health check, so a leak that is spread out, split over two samples
    or hidden by outliers can pass it.

    >>> test = TTest(max_order=1)
    >>> test.update([[1], [2], [5]], [0, 0, 1])
    >>> test.update([[6]], [1])
    >>> test.result().t.round(2)
    array([[-5.66]])
    """

    stored_name = "TTest"
    task = "Testing"
    __signature__ = signature_of(SampleTestSettings, positional="max_order")

    def __init__(self, max_order: int = 4, **keywords: Any) -> None:
        """The keywords are those of `ttest`, but for the groups and `tests`."""
        chosen = SampleTestSettings(max_order=max_order, **keywords)
        self._orders, self._rules = chosen.tested_orders, chosen.rules
        self._widths, self._excluded = parse_widths(chosen.sum), parse_exclusions(chosen.exclude)
        self.highest, self._n_classes = self._orders[-1], 4 if chosen.two_sets else 2
        self._is_placed = self._widths != (1,) or bool(self._excluded)
        # The moments of each width, and the counts and the peaks at each point of the curve.
        self._moments: list[ClassMoments] = []
        self._points: list[tuple[np.ndarray, np.ndarray]] = []
        self._columns: TestedColumns | None = None
        self._n_samples = self._head_start = 0

    def update(self, samples: ArrayLike, groups: ArrayLike) -> None:
        """Add traces (traces x samples) with their labels. A refused batch changes nothing."""
        values = in_memory(samples, "this batch")
        if values.ndim == 1 and np.size(groups) == 1:
            values = values[np.newaxis]
        traces = ArrayTraces(TraceOrigin("this batch"), values, {}, Scale())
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
        return self.conclude(
            self.measure(), TraceSummary("the batches", self._layout().axis, Scale())
        )

    @property
    def bytes_per_sample(self) -> int:
        each = ClassMoments.bytes_per_sample(self._n_classes, 2 * self.highest)
        return round(each * sum(1 / width for width in self._widths))

    def bytes_for_pairs(self, n_samples: int) -> int:
        """Sums and exclusions go by a sample's place in the trace, which a window does not know."""
        return n_samples * self._is_placed

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "highest order": self.highest,
            "two sets": self._rules.two_sets,
            "widths": list(self._widths),
            "exclusions": as_pairs(self._excluded),
        }

    def state(self) -> State:
        placed = self._columns if self._is_placed and self._moments else None
        axis = {"axis": np.array(astuple(placed.axis)[:3])} if placed else {}
        if placed and placed.axis.runs:
            axis["listed"] = np.array(placed.axis.covered)
        return self._noted() | state_of_each("moments", self._moments) | axis

    def restore(self, state: State) -> None:
        self._moments = each_restored(ClassMoments, "moments", state)
        self._points = list(zip(state["curve/counts"], state["curve/peaks"], strict=True))
        if "axis" in state:
            axis = SampleAxis(*state["axis"].tolist())
            if "listed" in state:
                axis = SampleAxis.of(state["listed"].tolist(), axis.step)
            self._place(axis, "the saved traces")

    def check(self, traces: TraceSet) -> None:
        require_groups(traces, halved=self._rules.two_sets)
        self._n_samples, self._head_start = traces.n_samples, accumulation.head_start(traces)
        if self._is_placed:
            self._place(traces.axis, traces.name)

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._moments, fresh._points = [], []
        return fresh

    def add(self, batch: Batch) -> None:
        sums = [batch.samples]
        if self._is_placed:
            sums = self._placed_for(batch.samples.shape[1]).sums(batch.samples)
        groups = group_labels(batch.columns["group"])
        by_width = self._moments_for([each.shape[1] for each in sums])
        classes = accumulation.classes_of(groups, by_width[0].counts)
        with uninterrupted():
            for moments, samples in zip(by_width, sums, strict=True):
                moments.add(samples, classes)

    def merge(self, other: "TTest") -> None:
        """Add all that another, with the same settings and samples, has seen."""
        self._require_alike(other)
        if other._columns and other._moments:
            self._columns = self._columns or other._columns
            self._placed_for(len(other._columns.axis.positions()))
        if not self._moments:
            self._points = list(other._points)
        by_width = self._moments_for([each.pivots.shape[1] for each in other._moments])
        for ours, theirs in zip(by_width, other._moments, strict=False):
            order = accumulation.continuing(ours.counts) if self._rules.two_sets else slice(None)
            arrays = {name: getattr(theirs, name)[order] for name in ("counts", "pivots", "sums")}
            ours.merge(replace(theirs, **arrays))

    def milestones(self, n_traces: int) -> Iterable[int]:
        return accumulation.milestones(n_traces, self._n_samples, self._head_start)

    def reached(self) -> None:
        """Add a point to the result's `curve`, for the traces so far."""
        tested = self._layout().tested
        if (counts := self._counts()).min() >= LEAST_FOR_A_POINT:
            self._points.append((counts, accumulation.peaks_of(self._moments, tested)))

    def measure(self) -> Curves:
        counts, tested = self._counts(), self._layout().tested
        require_counts(counts.tolist(), "the batches", self._rules.two_sets)
        curves = accumulation.t_and_z(self._moments, tested, self.highest, self._rules.statistic)
        whole = self._noted() | {"counts": counts}
        return curves | {name: each[..., np.newaxis] for name, each in whole.items()}

    def conclude(self, curves: Curves, subject: TraceSummary) -> TTestResult:
        require_signal(curves["varies"], subject)
        columns, rules = TestedColumns(subject.axis, self._widths, self._excluded), self._rules
        n0, n1 = curves["counts"][:, 0].tolist()
        # A slice makes no copy.
        rows = slice(None) if len(self._orders) == self.highest else np.subtract(self._orders, 1)
        t = frozen(curves[rules.statistic][rows])
        peaks, spreads = np.transpose(
            _summaries(curves[rules.statistic], curves["spreads"], curves["varies"])
        )
        grown = self._curve(curves, peaks[rows], int(columns.tested.sum()))
        return TTestResult(
            t=t,
            tested=self._orders,
            threshold=float(grown.thresholds[-1]),
            alpha=rules.alpha,
            n_traces=(n0, n1),
            t_calibrated=frozen(curves["calibrated"][rows]),
            t_halves=frozen(curves["t_halves"][:, rows]) if rules.two_sets else None,
            means=frozen(curves["means"]),
            spreads=spreads,
            curve=grown,
            columns=columns,
            rules=rules,
            scores=tuple(self._scores(curves, columns)),
            n_constant=int((columns.tested & ~curves["varies"])[columns.parts[0][1]].sum()),
            subject=replace(
                subject,
                axis=columns.parts[0][0],
                scale=summed_scale(subject.scale, columns.widths[0]),
                warnings=(*subject.warnings, *columns.warnings),
            ),
        )

    def _scores(self, curves: Curves, columns: TestedColumns) -> Iterator[ZScores]:
        """A fixed threshold is a rule for the literature's t, and for each order by itself."""
        is_fixed = self._rules.threshold is not None
        z = curves[self._rules.statistic if is_fixed else "z"]
        halves = curves.get("t_halves" if is_fixed else "z_halves")
        for axis, span in columns.parts:
            n_places, looks = int(columns.tested[span].sum()), 1 if is_fixed else self.highest
            own = None if halves is None else halves[..., span]
            yield ZScores("samples", axis, z[:, span], n_places, looks, own)

    def _curve(
        self, curves: Curves, last_peaks: np.ndarray, n_tested: int
    ) -> accumulation.MaxTCurve:
        earlier, counts = curves["curve/counts"][..., 0], curves["counts"][:, 0]
        noted = curves["curve/peaks"].max(axis=-1)[:, KINDS.index(self._rules.statistic)]
        before_end = earlier.sum(axis=1) < counts.sum()
        points = np.vstack([earlier[before_end], counts])
        peaks = np.vstack([noted[before_end][:, np.subtract(self._orders, 1)], last_peaks])
        thresholds = [self._rules.t_limit(n_tested, each) for each in points.tolist()]
        return accumulation.MaxTCurve.of(points, peaks.T, np.array(thresholds))

    def _moments_for(self, lengths: list[int]) -> list[ClassMoments]:
        self._moments = self._moments or [
            ClassMoments.empty(self._n_classes, length, 2 * self.highest) for length in lengths
        ]
        return self._moments

    def _seen(self) -> ClassMoments:
        if not self._moments:
            raise InputError(NO_TRACES)
        return self._moments[0]

    def _counts(self) -> np.ndarray:
        return self._seen().counts.reshape(-1, 2).sum(axis=0)

    def _noted(self) -> State:
        counts, peaks = ([point[at] for point in self._points] for at in (0, 1))
        return {
            "curve/counts": np.array(counts, np.int64).reshape(-1, 2),
            "curve/peaks": np.array(peaks).reshape(-1, len(KINDS), self.highest),
        }

    def _layout(self) -> TestedColumns:
        n_samples = self._seen().pivots.shape[1]
        return self._columns or TestedColumns(SampleAxis(0, n_samples))

    def _place(self, axis: SampleAxis, name: str) -> TestedColumns:
        columns = TestedColumns(axis, self._widths, self._excluded)
        columns.require_fit(name)
        self._columns = columns
        return columns

    def _placed_for(self, n_samples: int) -> TestedColumns:
        columns = self._columns or self._place(SampleAxis(0, n_samples), "this batch")
        require_length(n_samples, len(columns.axis.positions()))
        return columns


def _summaries(t: np.ndarray, spreads: np.ndarray, varies: np.ndarray) -> list[list[float]]:
    """Return each order's largest |t| and its median spread."""

    def of_order(row: int) -> list[float]:
        return [np.abs([t[row].min(), t[row].max()]).max(), _median(spreads[row], varies)]

    rows = range(len(t))
    return in_threads(of_order, rows) if len(varies) > LEAST_TASK else [*map(of_order, rows)]


def _median(values: np.ndarray, among: np.ndarray) -> float:
    defined = values[among & np.isfinite(values)]
    if not len(defined):
        return np.nan
    # np.median selects three places at once, which takes several times as long as one.
    defined.partition(half := len(defined) // 2)
    return float((defined[: len(defined) - half].max() + defined[half]) / 2)


@analysis(TTestSettings)
def ttest(traces: TraceSet, settings: TTestSettings) -> TTestResult:
    """Test whether two groups of traces differ, at each order up to `max_order`.

    `groups` is an array, a file, a column (by default `group`) or a specific test such as
    "sbox:3/bit:0". With `against`, `traces` is group 0 and `against` is group 1. `orders` picks
    orders in place of `max_order`. Each exclusion is a `range`, a `slice` or "A:B". It returns a
    `TTestResult`, whose warnings include those of the health checks.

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


def statistics_for(
    settings: TTestSettings, among: Sequence[str] = TESTS
) -> tuple[TTest, FurtherTests]:
    """Return the literature's t, and the chosen tests that are `among` these."""
    test = TTest(**{each.name: getattr(settings, each.name) for each in fields(SampleTestSettings)})
    return test, FurtherTests(
        [each for each in chosen_tests(settings.tests, settings.threshold) if each in among],
        test.highest,
        halved=settings.two_sets,
        widths=parse_widths(settings.sum),
        excluded=parse_exclusions(settings.exclude),
    )
