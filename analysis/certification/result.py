"""The verdict of a certification."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import numbered
from .. import figures
from ..figures import VERMILION, Axes, Plot
from ..metrics.pearson import Pearson
from ..results import Result, TraceSummary, json_of
from .moment_tests import LEAST_TRACES

NAMES = ("mean", "variance", "skewness", "kurtosis", "moment 5", "moment 6")
FITTED = {"gaussian": 2, "pearson": 4}
# With fewer of the traces in classes that could be tested, a pass says too little.
LEAST_COVERED = 0.5
# Fewer rows than pixels, so that no sample is lost in the drawing.
MOST_ROWS = 100
UNTESTED = "#BBDDF2"


def corrected(log_p: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return ln p of the lowest among the tests that were made, by Šidák's correction."""
    lowest = np.fmin.reduce(log_p, axis=axis).astype(np.float64)
    tests = np.count_nonzero(~np.isnan(log_p), axis=axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        exact = np.log(-np.expm1(tests * np.log1p(-np.exp(np.minimum(lowest, 0)))))
        return np.where(lowest < -100, lowest + np.log(tests), exact)


@dataclass(frozen=True)
class MomentResult:
    """`p` is corrected for all `tests`. It and its place are None where none could be made."""

    moment: int
    rejected: bool
    p: float | None
    sample: int | None
    label: int | None
    tests: int


@dataclass(frozen=True, eq=False)
class CertifyResult(Result):
    """Whether the traces contradict a leakage model. The JSON has the first five of these.

    verdict: `rejected`, `not_rejected`, or `inconclusive` if a moment could not be tested or under
        half of the traces lie in classes of 50 or more.
    rejected_moments: The numbers of the moments that do not fit.
    moments: For each `moment`: whether it is `rejected`, its `p` after the correction for all its
        `tests`, and the `sample` and class (`label`) that fit worst.
    sample: Where the model fits worst. In the JSON it is `worst_sample`.
    pearson_types: How many classes are of each of Pearson's types there.
    log_p: The natural logarithm of each single p-value, moments x classes x samples, or NaN.

    The JSON adds `family`, `folds`, `alpha`, `n_traces`, and the `untested_classes` of under 50.
    """

    title = "Leakage certification"

    family: str
    variable: str
    folds: int
    alpha: float
    log_p: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    history_traces: tuple[int, ...] = field(repr=False)
    # ln p after each of those counts: moments x counts x samples, corrected over the classes.
    sample_history: np.ndarray = field(repr=False)
    # At `sample`: moments x counts x classes, and each class's first four moments.
    class_history: np.ndarray = field(repr=False)
    class_moments: np.ndarray = field(repr=False)
    subject: TraceSummary = field(repr=False)
    # The value of each class, for a variable of more than 8 bits.
    levels: tuple[int, ...] = field(default=(), repr=False)

    @cached_property
    def moments(self) -> tuple[MomentResult, ...]:
        return tuple(self._judge(*each) for each in enumerate(self.log_p, 1))

    def _judge(self, moment: int, log_p: np.ndarray) -> MomentResult:
        tests = int(np.count_nonzero(~np.isnan(log_p)))
        if not tests:
            return MomentResult(moment, False, None, None, None, 0)
        label, sample = divmod(int(np.nanargmin(log_p)), log_p.shape[1])
        p = math.exp(corrected(log_p, (0, 1)))
        position = self.subject.axis.positions()[sample]
        label = self.levels[label] if self.levels else label
        return MomentResult(moment, p < self.alpha, p, position, label, tests)

    @property
    def rejected_moments(self) -> list[int]:
        return [each.moment for each in self.moments if each.rejected]

    @property
    def verdict(self) -> str:
        if self.rejected_moments:
            return "rejected"
        covered = self.counts[self.counts >= LEAST_TRACES].sum() / self.counts.sum()
        complete = covered >= LEAST_COVERED and all(each.tests for each in self.moments)
        return "not_rejected" if complete else "inconclusive"

    @cached_property
    def sample(self) -> int:
        """Where the model fits worst, counted from the start of the input as given."""
        lowest = np.nan_to_num(np.fmin.reduce(self.log_p, axis=(0, 1)), nan=1)
        return self.subject.axis.positions()[int(lowest.argmin())]

    @property
    def pearson_types(self) -> dict[str, int]:
        """How many of the tested classes are of each type, at `sample`."""
        tested = self.class_moments[self.counts >= LEAST_TRACES].tolist()
        return dict(Counter(Pearson(*moments).type for moments in tested).most_common())

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings, counts = list(self.subject.warnings), self.counts
        if small := int(np.sum(counts < LEAST_TRACES)):
            warnings.append(notices.classes_not_certified(counts.tolist(), LEAST_TRACES))
        shaped = (len(counts) - small) * self.log_p.shape[2]
        if constant := shaped - self.moments[-1].tests:
            warnings.append(notices.constant_classes(constant, shaped))
        if self.moments[0].tests < self.moments[-1].tests:
            warnings.append(notices.class_in_one_fold())
        if any(moment <= FITTED[self.family] for moment in self.rejected_moments):
            warnings.append(notices.drift(self.subject.name, "moment"))
        return tuple(warnings)

    def headline(self) -> str:
        model = f"The {self.family.title()} model of {self.variable}"
        traces, rejected = f"{self.counts.sum():,} traces", self.rejected_moments
        if rejected:
            return f"{model} is rejected at {numbered('moment', rejected)} in {traces}."
        if self.verdict == "inconclusive":
            return f"{model} cannot be certified: too little could be tested in {traces}."
        return f"{model} is not rejected in {traces}. That is not proof that it is right."

    def __str__(self) -> str:
        lines = [self.headline(), *(f"  {self._describe(each)}" for each in self.moments)]
        if self.family == "pearson" and self.pearson_types:
            types = ", ".join(f"{name} ({count})" for name, count in self.pearson_types.items())
            lines.append(f"The classes' Pearson types at sample {self.sample}: {types}.")
        return "\n".join(lines)

    def _describe(self, result: MomentResult) -> str:
        name = f"{NAMES[result.moment - 1]:<9}"
        if result.p is None:
            return f"{name} not tested"
        p = f"p = {result.p:.2g}" if result.p > 1e-300 else "p < 1e-300"
        if not result.rejected:
            return f"{name} passes, {p}"
        return f"{name} rejected, {p} for class {result.label} at sample {result.sample}"

    def facts(self) -> dict[str, Any]:
        names = "family", "verdict", "rejected_moments", "moments", "pearson_types", "folds"
        return json_of(self, *names, "alpha") | {
            "worst_sample": self.sample,
            "n_traces": int(self.counts.sum()),
            "untested_classes": np.flatnonzero(self.counts < LEAST_TRACES).tolist(),
        }

    def arrays(self) -> dict[str, Any]:
        """Return this result's arrays under their names, and `samples`."""
        names = "log_p", "counts", "history_traces", "sample_history", "class_history"
        arrays = {name: getattr(self, name) for name in (*names, "class_moments")}
        return arrays | {"samples": self.subject.axis.positions()}

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | json_of(self, "variable", "sample")

    def plot(self) -> Plot:
        """Return a matplotlib figure of each moment's p-values against the number of traces.

        As in Figure 3 of Grégoire et al., white passes and black is rejected.
        """
        n_moments, axis = len(self.moments), self.subject.axis
        plot = figures.blank_plot(5.6)
        panels = plot.subplots(2, n_moments, sharex=True, sharey="row")
        for panel in panels[:, 0]:
            panel.locator_params(axis="y", nbins=5, integer=True, min_n_ticks=1)
        drawn = figures.without_gaps(axis, panels[1, 0].yaxis)
        rows = (
            (self.class_history, range(len(self.counts)), max(m.tests for m in self.moments)),
            (
                self.sample_history,
                range(drawn.start, drawn.stop, drawn.step),
                len(axis.positions()),
            ),
        )
        for row, (history, places, tests) in zip(panels, rows, strict=True):
            # Black is rejected after the correction for all tests.
            darkest = math.log10(self.alpha / max(1, tests))
            maps = [_draw_map(*each, places, darkest) for each in zip(row, history, strict=True)]
            plot.colorbar(maps[0], ax=row, label="log10 of the p-value", extend="min", pad=0.02)
        for at, moment in enumerate(self.moments):
            state = "rejected" if moment.rejected else "passes" if moment.tests else "not tested"
            colour = VERMILION if moment.rejected else "black"
            panels[0, at].set_title(f"{NAMES[at]}\n{state}", fontsize=10, color=colour)
            ticks = range(len(self.history_traces))
            labels = [f"{count:,}" for count in self.history_traces]
            panels[1, at].set_xticks(ticks, labels, rotation=90, fontsize=8)
        panels[0, 0].set_ylabel(f"class, at sample {self.sample}")
        panels[1, 0].set_ylabel(f"{figures.sample_label(axis, self.subject.scale)},\nall classes")
        plot.supxlabel("traces", fontsize=10)
        title = f"{self.family.title()} model of {self.variable}"
        plot.suptitle(f"{title} (black: rejected; blue: not tested)", fontsize=11)
        return plot


def _draw_map(panel: Axes, log_p: np.ndarray, places: range, darkest: float) -> Any:
    """Draw counts x places. Where places share a row of the picture, the lowest p shows."""
    from matplotlib import colormaps

    width = -(-len(places) // MOST_ROWS)
    starts = np.arange(0, len(places), width)
    rows = np.fmin.reduceat(log_p, starts, axis=1).T / math.log(10)
    edges = places.start + places.step * np.append(starts, len(places)) - 0.5
    shades = colormaps["gray"].with_extremes(bad=UNTESTED)
    columns = np.arange(len(log_p) + 1) - 0.5
    return panel.pcolormesh(columns, edges, rows, cmap=shades, vmin=darkest, vmax=0)
