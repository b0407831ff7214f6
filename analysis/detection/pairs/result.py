"""What the test over pairs of samples showed, and no more."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....errors.wording import counted
from ... import figures
from ...figures import VERMILION, Plot
from ...results import json_number
from ..columns import Columns
from ..verdicts import SingleTest

PAIRS_LISTED = 20
PAIRS_PRINTED = 5
# Each cell then covers at least two pixels, so none is dropped when the map is drawn.
MOST_CELLS = 200


class Pair(NamedTuple):
    """Two samples, i < j, counted from the start of the input as given."""

    i: int
    j: int
    t: float


@dataclass(frozen=True, eq=False)
class BivariateResult(SingleTest):
    """`t` is samples x samples and symmetric. Its diagonal is not tested, and holds 0."""

    title = "t for each pair of samples"
    test_name = "the test of pairs"

    t: np.ndarray = field(repr=False)

    @property
    def n_samples(self) -> int:
        return len(self.t)

    @property
    def n_pairs(self) -> int:
        return math.comb(int(Columns(self.subject.axis, asked=self.excluded).kept.sum()), 2)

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

    def _crosses(self, factors: np.ndarray | float) -> bool:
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
        return [Pair(at[rows[each]], at[columns[each]], float(t[each])) for each in strongest]

    @property
    def suspect_order(self) -> int | None:
        return 2 if self._crosses(1) else None

    def _pair_in_words(self, i: int, j: int, t: float) -> str:
        axis = self.subject.axis
        places = (axis.describe(axis.positions().index(each)) for each in (i, j))
        return f"|t| = {abs(t):.2f} at {' with '.join(places)}"

    def _peak_in_words(self) -> str:
        return self._pair_in_words(*self.samples, self.max_abs_t)

    def _beside_a_leak(self) -> list[str]:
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
        return super().facts() | {
            "n_pairs": self.n_pairs,
            "max_abs_t": json_number(self.max_abs_t),
            "samples": list(self.samples),
            "n_crossing": self.n_crossing,
            "pairs": [{"samples": [i, j], "t": json_number(t)} for i, j, t in self.pairs()],
        }

    def arrays(self) -> dict[str, Any]:
        return {"t": self.t, "samples": self.subject.axis.positions()}

    def plot(self) -> Plot:
        """Return a matplotlib heat map of |t|, with the strongest pair ringed."""
        return plot_pairs(self)


def plot_pairs(result: BivariateResult) -> Plot:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, Normalize
    from matplotlib.ticker import MaxNLocator

    plot, (panel,) = figures.new_plot(row_inches=6.4)
    axis, threshold = result.subject.axis, result.threshold
    cells, width = peak_cells(result.t)
    # Pale blues lie under the threshold, and all that crosses it has one strong colour.
    colours = ListedColormap(colormaps["Blues"](np.linspace(0, 0.6, 128)))
    low = axis.start - 0.5
    high, last = low + len(cells) * width * axis.step, low + result.n_samples * axis.step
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
    ticks = [tick for tick in MaxNLocator(6).tick_values(0, threshold) if tick < 0.93 * threshold]
    names = [*(f"{tick:g}" for tick in ticks), f"threshold {threshold:.2f}"]
    bar.set_ticks([*ticks, threshold], labels=names)

    i, j = result.samples
    centre = (axis.step - 1) / 2
    peak = f"max |t| = {result.max_abs_t:.2f} at samples {i} and {j}"
    ring = {"markersize": 13, "fillstyle": "none", "color": "black", "clip_on": False}
    panel.plot(j + centre, i + centre, "o", **ring)
    panel.set_title(f"{result.headline()}\nringed: {peak}", loc="left", fontsize=10)
    label = figures.sample_label(axis, result.subject.scale)
    panel.set(xlabel=label, ylabel=label, xlim=(low, last), ylim=(low, last))
    panel.locator_params(integer=True)
    panel.grid(False)
    return plot


def peak_cells(t: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the largest |t| in each square of pairs, and the side of a square."""
    width = -(-len(t) // MOST_CELLS)
    edges = np.arange(0, len(t), width)
    rows = np.array([np.abs(t[top : top + width]).max(axis=0) for top in edges])
    return np.maximum.reduceat(rows, edges, axis=1), width
