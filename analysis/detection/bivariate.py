"""The second-order t-test over all pairs of samples, in one pass."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...errors import InputError, notices
from ...errors.wording import counted
from ...traces import Batch, TraceSet
from ...traces.inputs.groups import group_labels
from .. import figures
from ..accumulators.cross_products import CrossProducts
from ..declaration import analysis
from ..figures import VERMILION, Plot
from ..results import TraceSummary, frozen, json_number, json_of, require_signal
from ..statistic import AccumulatingStatistic, Curves, State, nested, part_of
from ..thresholds import DEFAULT_ALPHA, t_threshold
from .columns import TestedColumns
from .threshold_test import ThresholdResult, ThresholdSettings, run_threshold_test
from .ttest.statistic import TTest

PAIRS_LISTED = 20
PAIRS_PRINTED = 5
# Each cell then covers at least two pixels, so none is dropped when the map is drawn.
MOST_CELLS = 200
# Three sums for each group, t, and the temporary arrays of a matrix product.
BYTES_PER_CELL = 8 * (2 * 3 + 3)
# One trace in 1e10 that tells two bits apart takes more than this off their correlation.
COPY_TOLERANCE = 1e-11


class Pair(NamedTuple):
    """Two samples, i < j, counted from the start of the input as given."""

    i: int
    j: int
    t: float


@dataclass(frozen=True, eq=False)
class BivariateResult(ThresholdResult):
    """The verdict of `bivariate`, which is about pairs of samples alone.

    Its attributes, and the keys of `to_json()`, are `verdict`, `leak`, `caveats`, `warnings`,
    `n_traces`, `n_samples`, `alpha` and `excluded`, and these:

    samples: The strongest pair, counted from the start of the input.
    max_abs_t: That pair's |t|, to compare with `threshold`.
    n_crossing: How many of the `n_pairs` pairs cross.
    pairs: A method that lists those. The JSON has the 20 strongest, each with `samples` and `t`.

    `t` is samples x samples and symmetric, with 0 on its diagonal. `plot()` draws it, and
    `save(path)` writes `t` and `samples` as HDF5. A sample that leaks by itself gives the caveat
    `univariate_leak`.
    """

    title = "t for each pair of samples"
    test_name = "the test of pairs"

    t: np.ndarray = field(repr=False)

    @property
    def n_pairs(self) -> int:
        return math.comb(int(TestedColumns(self.subject.axis, asked=self.excluded).kept.sum()), 2)

    @cached_property
    def _peak(self) -> tuple[int, int]:
        # In a symmetric matrix the first maximum has i < j, unless all is 0.
        i, j = divmod(int(np.abs(self.t).argmax()), self.n_samples)
        return i, max(j, 1)

    @property
    def max_abs_t(self) -> float:
        return abs(float(self.t[self._peak]))

    @property
    def samples(self) -> tuple[int, int]:
        """The pair with the largest |t|, counted from the start of the input as given."""
        positions = self.subject.axis.positions()
        return positions[self._peak[0]], positions[self._peak[1]]

    def crosses(self, factors: np.ndarray | float) -> bool:
        if isinstance(factors, np.ndarray):
            return not (np.abs(self.t) <= self.threshold * np.maximum.outer(factors, factors)).all()
        return not self.max_abs_t <= self.threshold * factors  # Not even a NaN can pass.

    @cached_property
    def n_crossing(self) -> int:
        """How many pairs cross the threshold."""
        return int(np.count_nonzero(np.abs(self.t) > self.threshold)) // 2

    def pairs(self, limit: int | None = PAIRS_LISTED) -> list[Pair]:
        """Return up to `limit` of the pairs that cross the threshold, strongest first."""
        rows, columns = np.nonzero(np.triu(np.abs(self.t) > self.threshold))
        t, at = self.t[rows, columns], self.subject.axis.positions()
        strongest = np.argsort(-np.abs(t), kind="stable")[:limit]
        found = zip(*(each[strongest].tolist() for each in (rows, columns, t)), strict=True)
        return [Pair(at[row], at[column], size) for row, column, size in found]

    @property
    def suspect_order(self) -> int | None:
        return 2 if self.crosses(1) else None

    def _pair_in_words(self, i: int, j: int, t: float) -> str:
        axis = self.subject.axis
        places = (axis.describe(axis.positions().index(each)) for each in (i, j))
        return f"|t| = {abs(t):.2f} at {' with '.join(places)}"

    def peak_in_words(self) -> str:
        return self._pair_in_words(*self.samples, self.max_abs_t)

    def beside_a_leak(self) -> list[str]:
        others = [f"{self._pair_in_words(*each)}." for each in self.pairs(PAIRS_PRINTED)[1:]]
        return [*others, f"That is {self.n_crossing:,} of {counted(self.n_pairs, 'pair')} in all."]

    def explanation(self) -> str:
        first, second = self.subject.group_names
        return (
            f"t compares the covariance of two samples in group 0 ({first}) with that in group 1 "
            f"({second}). It shows two shares that leak at different times. Noise crosses the "
            f"threshold, at any of the {self.n_pairs:,} pairs, with probability {self.alpha:g}."
        )

    def limits(self) -> str:
        return (
            "The test of pairs looks at two samples at a time. It cannot see a leak in one sample "
            "alone, one that takes three or more, a pair outside the window, or a leak too small "
            f"for {sum(self.n_traces):,} traces."
        )

    def facts(self) -> dict[str, Any]:
        own = json_of(self, "n_pairs", "max_abs_t", "samples", "n_crossing")
        pairs = [{"samples": [i, j], "t": json_number(t)} for i, j, t in self.pairs()]
        return super().facts() | own | {"pairs": pairs}

    def arrays(self) -> dict[str, Any]:
        return {"t": self.t, "samples": self.subject.axis.positions()}

    def plot(self) -> Plot:
        """Return a matplotlib heat map of |t|, with the strongest pair ringed."""
        from matplotlib import colormaps
        from matplotlib.colors import ListedColormap, Normalize
        from matplotlib.ticker import MaxNLocator

        plot, (panel,) = figures.new_plot(row_inches=6.4)
        panel.locator_params(integer=True)
        axis = figures.without_gaps(self.subject.axis, panel.xaxis, panel.yaxis)
        threshold, places = self.threshold, self.subject.axis.positions()
        cells, width = peak_cells(self.t)
        # Pale blues lie under the threshold, and all that crosses it has one strong colour.
        colours = ListedColormap(colormaps["Blues"](np.linspace(0, 0.6, 128)))
        low = axis.start - 0.5
        high, last = low + len(cells) * width * axis.step, low + self.n_samples * axis.step
        image = panel.imshow(
            cells,
            cmap=colours.with_extremes(over=VERMILION),
            norm=Normalize(0, threshold),
            origin="lower",
            extent=(low, high, low, high),
            interpolation="nearest",
        )
        pooled = f", the largest of each {width} x {width} pairs" if width > 1 else ""
        bar = plot.colorbar(image, ax=panel, extend="max", shrink=0.8, label=f"|t|{pooled}")
        ticks = [
            tick for tick in MaxNLocator(6).tick_values(0, threshold) if tick < 0.93 * threshold
        ]
        names = [*(f"{tick:g}" for tick in ticks), f"threshold {threshold:.2f}"]
        bar.set_ticks([*ticks, threshold], labels=names)

        i, j = self.samples
        centre = (axis.step - 1) / 2
        peak = f"max |t| = {self.max_abs_t:.2f} at samples {i} and {j}"
        ring = {"markersize": 13, "fillstyle": "none", "color": "black", "clip_on": False}
        x, y = (axis.positions()[places.index(each)] + centre for each in (j, i))
        panel.plot(x, y, "o", **ring)
        panel.set_title(f"{self.headline()}\nringed: {peak}", loc="left", fontsize=10)
        label = figures.sample_label(self.subject.axis, self.subject.scale)
        panel.set(xlabel=label, ylabel=label, xlim=(low, last), ylim=(low, last))
        panel.grid(False)
        return plot


def peak_cells(t: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the largest |t| in each square of pairs, and the side of a square."""
    width = -(-len(t) // MOST_CELLS)
    edges = np.arange(0, len(t), width)
    rows = np.array([np.abs(t[top : top + width]).max(axis=0) for top in edges])
    return np.maximum.reduceat(rows, edges, axis=1), width


@analysis(ThresholdSettings)
def bivariate(traces: TraceSet, settings: ThresholdSettings) -> BivariateResult:
    """Test whether two groups of traces differ in the covariance of any two samples.

    That finds two shares which leak at different times. `groups`, `against` and `exclude` are as
    for `ttest`, and so is the handling of faults. What leaks in one sample alone is for `ttest`,
    and three shares escape both.

    >>> rng = np.random.default_rng(1)
    >>> groups, mask, secret = rng.integers(0, 2, (3, 5_000))
    >>> samples = rng.normal(scale=0.5, size=(5_000, 10))
    >>> samples[:, 3] += mask
    >>> samples[:, 7] += mask ^ (secret * groups)
    >>> result = bivariate(samples, groups)
    >>> result.leak, result.samples, result.t.shape
    (True, (3, 7), (10, 10))
    """
    return run_threshold_test(traces, Bivariate, settings)


class Bivariate(AccumulatingStatistic[BivariateResult]):
    """Welch's t, group 0 minus group 1, on (x_i - mean_i) (x_j - mean_j) for all i < j.

    Each group is centred on its own means, and its moments are over n.
    """

    stored_name = "Bivariate"
    task = "Testing pairs"
    accumulators: ClassVar = {"group_": CrossProducts}

    def __init__(self, *, alpha: float = DEFAULT_ALPHA, excluded: tuple[range, ...] = ()) -> None:
        super().__init__()
        self._alpha, self._excluded = alpha, excluded
        # It knows which samples take two values only, and which leak by themselves.
        self._singles = TTest(max_order=2)

    @property
    def bytes_per_sample(self) -> int:
        return self._singles.bytes_per_sample

    def bytes_for_pairs(self, n_samples: int) -> int:
        return BYTES_PER_CELL * n_samples**2

    def check(self, traces: TraceSet) -> None:
        self._singles.check(traces)
        if TestedColumns(traces.axis, asked=self._excluded).kept.sum() < 2:
            raise InputError(
                f"{traces.name} has under two samples to test, so there is no pair. "
                "Widen --samples, lower --sum, or exclude less."
            )

    def fresh(self) -> Self:
        return type(self)(alpha=self._alpha, excluded=self._excluded)

    def add(self, batch: Batch) -> None:
        self._singles.add(batch)
        labels, n_samples = group_labels(batch.columns["group"]), batch.samples.shape[1]
        for group in (0, 1):
            products = self._part(f"group_{group}", CrossProducts.of_all_pairs, n_samples)
            products.add(batch.samples[labels == group])

    def merge(self, other: "Bivariate") -> None:
        self._singles.merge(other._singles)
        super().merge(other)

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def state(self) -> State:
        return nested("singles", self._singles.state()) | super().state()

    def restore(self, state: State) -> None:
        self._singles.restore(part_of("singles", state))
        super().restore(state)

    def measure(self) -> Curves:
        singles, groups = self._singles.measure(), [self._parts[f"group_{at}"] for at in (0, 1)]
        two_valued = self._singles._seen().n_levels() == 2
        t = np.zeros((len(two_valued), len(two_valued)))
        for band in groups[0].bands():
            upper = np.triu(_t_of_band(groups, band, two_valued), band.start + 1)
            t[band] += upper
            t[:, band] += upper.T
        kept = {name: singles[name] for name in ("varies", "counts")}
        return {"t": t, "alone": np.abs(singles["z"]).max(axis=0), **kept}

    def conclude(self, curves: Curves, subject: TraceSummary) -> BivariateResult:
        columns = TestedColumns(subject.axis, asked=self._excluded)
        kept, subject = columns.kept, subject.warned(columns.warnings)
        require_signal(curves["varies"] & kept, subject)
        curves["t"][~kept] = curves["t"][:, ~kept] = 0
        n0, n1 = curves["counts"][:, 0].tolist()
        t, alone, degrees = frozen(curves["t"]), curves["alone"] * kept, min(n0, n1) - 1
        if alone.max() > t_threshold(self._alpha, 2 * int(kept.sum())):
            place = subject.axis.describe(int(alone.argmax()))
            subject = subject.warned([notices.univariate_leak(place)])
        threshold = t_threshold(self._alpha, math.comb(int(kept.sum()), 2), degrees=degrees)
        return BivariateResult(
            t,
            threshold=threshold,
            alpha=self._alpha,
            subject=subject,
            n_traces=(n0, n1),
            excluded=columns.excluded,
        )


def _t_of_band(groups: list[CrossProducts], band: slice, two_valued: np.ndarray) -> np.ndarray:
    covariances, error = [group.covariances(band) for group in groups], 0.0
    for group, covariance in zip(groups, covariances, strict=True):
        variances, squared = group.variances(), covariance**2
        # A product can be constant, but the means that centre it are still estimates. The floor
        # is their share in the exact variance of a covariance, and far below any noisy pair's.
        floor = (np.outer(variances[band], variances) + squared) / (group.count - 1)
        error += np.maximum(group.mean_squared_products(band) - squared, floor) / group.count
    # No error means a constant sample in each group, and so no covariance in either.
    t = (covariances[0] - covariances[1]) / np.sqrt(np.where(error > 0, error, np.inf))
    if two_valued[band].any():
        # Two copies of one bit are described by its mean alone, as one such sample is.
        copies = _are_copies(groups, covariances, band)
        t[copies & np.outer(two_valued[band], two_valued)] = 0
    return t


def _are_copies(
    groups: list[CrossProducts], covariances: list[np.ndarray], band: slice
) -> np.ndarray:
    """Return where, over both groups together, one sample is a linear function of the other."""
    share = groups[0].count / (groups[0].count + groups[1].count)
    apart = groups[0].mean_differences(groups[1]) * np.sqrt(share * (1 - share))
    variances = share * groups[0].variances() + (1 - share) * groups[1].variances() + apart**2
    pooled = share * covariances[0] + (1 - share) * covariances[1] + np.outer(apart[band], apart)
    return pooled**2 >= (1 - COPY_TOLERANCE) * np.outer(variances[band], variances)
