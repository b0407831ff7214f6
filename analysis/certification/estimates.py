"""The PI and HI of one model, and how they settle as the profiling traces grow."""

import math
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import counted
from .. import figures
from ..figures import BLUE, GREY, ORANGE, VERMILION, Plot
from ..metrics.models import ClassModel
from ..metrics.pearson import PearsonTemplates
from ..metrics.snr import LEAST_FOR_OWN_VARIANCE
from ..results import Result, TraceSummary, json_of, json_value
from .choice import ChosenSample
from .moment_tests import LEAST_TRACES

CONFIDENCE = 0.95
FAMILY_NAMES = {
    "gaussian": "Gaussian templates",
    "pearson": "Pearson templates",
    "histogram": "Histograms",
    "mixture": "Gaussian mixtures",
}


@dataclass(frozen=True, eq=False)
class InformationEstimate:
    """One step of the convergence. `InformationResult` describes the fields."""

    profiling_traces: int
    pi: float
    pi_interval: tuple[float, float]
    hi: float
    hi_interval: tuple[float, float]
    outside: int
    pi_inside: float
    at_least: float


@dataclass(frozen=True, eq=False)
class InformationResult(InformationEstimate, Result):
    """What a model extracts from one sample, in bits. The JSON has the same names.

    pi: The perceived information, for models from `profiling_traces` traces. Its 95% interval,
        `pi_interval`, assumes independent traces.
    hi: The hypothetical information. Its `hi_interval` is a jackknife over the folds, and keeps
        the upward bias that the HI has on few traces.
    outside: How many held-out traces their model calls impossible. One makes the PI minus
        infinity, which is -1e308 in JSON. `pi_inside` leaves them out, and is no bound.
    at_least: The PI's lower limit. It stays finite, as that of a model which answers with the
        classes' frequencies as often as traces fall outside.
    convergence: All of the above for up to eight doubling counts of traces.
    sample: Where the figures hold.

    The JSON adds `pi_family`, the `choosing_traces` that chose the sample, and the `sample_moment`
    in which the classes differ there, or null.
    """

    title = "Perceived and hypothetical information"

    family: str
    variable: str
    convergence: tuple[InformationEstimate, ...] = field(repr=False)
    choice: ChosenSample | None = field(repr=False)
    counts: np.ndarray = field(repr=False)
    fitted: ClassModel = field(repr=False)
    subject: TraceSummary = field(repr=False)

    @property
    def sample(self) -> int:
        """Where the figures hold, counted from the start of the input as given."""
        return self.subject.axis.start

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings, counts = list(self.subject.warnings), self.counts
        if self.choice and self.choice.moment is None:
            warnings.append(notices.no_sample_stands_out(self.sample, self.choice.n_traces))
        elif self.choice and self.choice.unseen:
            warnings.append(notices.family_is_blind(*self.choice.unseen))
        if self.outside:
            warnings.append(notices.outside_support(self.outside, counts.sum(), self.pi_inside))
        elif self.pi_interval[1] < self.hi_interval[0]:
            warnings.append(notices.not_converged())
        least = LEAST_TRACES if self.family == "pearson" else LEAST_FOR_OWN_VARIANCE
        if counts.min() < least:
            warnings.append(notices.small_profiling_classes(counts.tolist(), least, self.family))
        return tuple(warnings)

    def headline(self) -> str:
        pi = "minus infinity" if self.outside else f"{self.pi:.3g} bits"
        return (
            f"{FAMILY_NAMES[self.family]} of {self.variable} at {self.subject.axis.describe(0)} "
            f"give a PI of {pi} and an HI of {self.hi:.3g} bits."
        )

    def __str__(self) -> str:
        pi = _interval(self.pi_interval)
        if self.outside:
            pi = f"the fitted support leaves out {counted(self.outside, 'held-out trace')}"
        elif self.pi_interval[0] <= 0:
            pi += "; the model is not shown to extract anything, but another may"
        hi = f"{_interval(self.hi_interval)}; it holds only if the model is right"
        chosen = f"; {self.choice.n_traces:,} others chose the sample" if self.choice else ""
        rows = {"PI": pi, "HI": hi, "traces": f"{self.counts.sum():,}{chosen}"}
        if isinstance(self.fitted, PearsonTemplates):
            types = Counter(each.type for each in self.fitted.classes).most_common()
            rows["types"] = ", ".join(f"{name} ({count})" for name, count in types)
        return "\n".join([self.headline(), *(f"  {name:<9} {row}" for name, row in rows.items())])

    def facts(self) -> dict[str, Any]:
        return json_value(self.convergence[-1]) | {
            "pi_family": self.family,
            "sample": self.sample,
            "sample_moment": self.choice and self.choice.moment,
            "choosing_traces": self.choice.n_traces if self.choice else 0,
            "convergence": json_value(self.convergence),
        }

    def arrays(self) -> dict[str, Any]:
        """Return `counts`, and a dataset for each field of the `convergence`."""
        names = (each.name for each in fields(InformationEstimate))
        arrays = {name: [getattr(each, name) for each in self.convergence] for name in names}
        return arrays | {"counts": self.counts}

    def attributes(self) -> dict[str, Any]:
        return json_of(self, "family", "variable", "sample")

    def plots(self, name: str) -> dict[str, Plot]:
        return {"convergence": self.plot()}

    def plot(self) -> Plot:
        """Return a matplotlib figure of the PI and HI against the number of profiling traces."""
        plot, (panel,) = figures.new_plot()
        steps = self.convergence
        traces = np.array([each.profiling_traces for each in steps])
        curves = {
            "HI": (ORANGE, "s--", np.array([(each.hi, *each.hi_interval) for each in steps])),
            "PI": (BLUE, "o-", np.array([(each.pi, *each.pi_interval) for each in steps])),
        }
        for name, (colour, line, rows) in curves.items():
            value, low, high = np.where(np.isfinite(rows), rows, np.nan).T
            label = f"{name}, with its 95% interval"
            errors = value - low, high - value
            panel.errorbar(traces, value, errors, fmt=line, color=colour, capsize=3, label=label)
        if lost := [each.profiling_traces for each in steps if each.outside]:
            style = {"color": VERMILION, "transform": panel.get_xaxis_transform(), "clip_on": False}
            panel.plot(lost, [0] * len(lost), "v", label="PI is minus infinity", **style)
        panel.axhline(0, color=GREY, linewidth=0.9)
        # The first steps can be off by far more than there is to measure.
        linear = max(self.hi_interval[1], abs(self.pi_inside))
        if linear and np.abs(panel.get_ylim()).max() > 5 * linear:
            panel.set_yscale("symlog", linthresh=10.0 ** math.ceil(math.log10(linear / 2)))
            panel.autoscale_view()
        panel.set(xscale="log", xlabel="profiling traces", ylabel=f"bits, at sample {self.sample}")
        figures.legend_above(panel)
        return plot


def _interval(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.3g} to {ends[1]:.3g} at {CONFIDENCE:.0%}"
