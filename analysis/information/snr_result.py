"""What an SNR measurement found."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import Notice, notices
from .. import figures
from ..figures import Plot
from ..models.templates import Templates
from ..results import Result, Subject, json_number

if TYPE_CHECKING:
    from ...traces import TraceSet
    from .variables import Variable

# A variance from fewer traces would make a template far too sharp or too flat.
LEAST_FOR_OWN_VARIANCE = 10


@dataclass(frozen=True, eq=False)
class SnrSource:
    """What was measured. It is pickled as None, so that a result never carries the traces."""

    traces: "TraceSet"
    variable: "Variable"

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True, eq=False)
class SnrResult(Result):
    """`curve` is the SNR at each sample, and `threshold` what noise alone could give at any.

    For a run of bytes this is the best byte's result, and `variables` holds that of each.
    `source` is what was measured, which `bound` reads again for all that one sample does not show.
    """

    title = "Signal-to-noise ratio"

    curve: np.ndarray = field(repr=False)
    threshold: float
    variable: str
    counts: np.ndarray = field(repr=False)
    templates: Templates = field(repr=False)
    subject: Subject = field(repr=False)
    variables: tuple["SnrResult", ...] = field(default=(), repr=False)
    source: SnrSource | None = field(default=None, repr=False)

    @property
    def snr(self) -> float:
        """The highest SNR."""
        return float(self.curve.max())

    @property
    def sample(self) -> int:
        """Where it is, counted from the start of the input as given."""
        return self.subject.axis.positions()[int(self.curve.argmax())]

    @property
    def significant(self) -> bool:
        return self.snr > self.threshold

    def of(self, traces: "TraceSet", variable: "Variable") -> "SnrResult":
        """Return this result, and each byte's, with its `source`."""
        singles = {str(each): each for each in variable.singles()}
        each = tuple(result.of(traces, variable) for result in self.variables)
        return replace(self, variables=each, source=SnrSource(traces, singles[self.variable]))

    @cached_property
    def hi(self) -> float:
        """The hypothetical information of Gaussian templates at that sample, in bits."""
        return self.templates.hypothetical_information()

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings = list(self.subject.warnings)
        if not self.significant:
            warnings.append(notices.snr_not_significant(self.snr))
        if self.counts.min() < LEAST_FOR_OWN_VARIANCE:
            warnings.append(notices.small_classes(self.counts.tolist(), LEAST_FOR_OWN_VARIANCE))
        return tuple(warnings)

    def __str__(self) -> str:
        lines = [
            f"  {each.variable}: {each.snr:.3g} at sample {each.sample}"
            + ("" if each.significant else ", which noise alone could give")
            for each in self.variables
        ]
        heading = [f"It is the best of {len(lines)} bytes:"] if lines else []
        return "\n".join([self._sentences(), *heading, *lines])

    def sentences(self) -> list[str]:
        return self._sentences().splitlines()

    def _sentences(self) -> str:
        place = self.subject.axis.describe(int(self.curve.argmax()))
        found = f"The SNR of {self.variable} is {self.snr:.3g} at {place}"
        if not self.significant:
            return f"{found}, which noise alone could give (threshold {self.threshold:.3g})."
        return (
            f"{found}; noise alone would stay under {self.threshold:.3g}.\n"
            f"Gaussian templates there give a hypothetical information of {self.hi:.3g} bits."
        )

    def facts(self) -> dict[str, Any]:
        return self._peak() | {
            "hi": self.hi,
            "n_traces": int(self.counts.sum()),
            "variables": [each._peak() for each in self.variables or [self]],
        }

    def _peak(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "snr": json_number(self.snr),
            "sample": self.sample,
            "threshold": json_number(self.threshold),
            "significant": self.significant,
        }

    def arrays(self) -> dict[str, Any]:
        """Return the datasets `snr`, `samples` and `counts` (traces in each class).

        A run of bytes adds `all_snr`, with a row for each name in the attribute `variables`.
        """
        arrays = {
            "snr": self.curve,
            "samples": self.subject.axis.positions(),
            "counts": self.counts,
        }
        every = {"all_snr": [each.curve for each in self.variables]} if self.variables else {}
        return arrays | every

    def attributes(self) -> dict[str, Any]:
        names = {"variables": [each.variable for each in self.variables]} if self.variables else {}
        return super().attributes() | names

    @property
    def assumptions(self) -> list[str]:
        return [f"The variable, {self.variable}, was not masked in the profiled traces."]

    def plot(self) -> Plot:
        """Return a matplotlib figure of the SNR at each sample, with the threshold."""
        return plot_snr(self)


def plot_snr(result: SnrResult) -> Plot:
    plot, (panel,) = figures.new_plot(row_inches=2.6)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_snr(panel, axis, result.curve, result.threshold)
    panel.set(xlabel=figures.sample_label(axis, scale), ylabel="SNR (ratio of variances)")
    return plot
