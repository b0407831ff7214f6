"""A config's `[[process]]` tables, and the options of `align`. See docs/guides/alignment.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ...analysis.alignment import Elastic, Static, filters, process
from ...analysis.alignment.aligned import alignments
from ...analysis.alignment.filters import BandPass
from ...analysis.alignment.steps import Alignment, Step
from ...errors import InputError
from ...runtime.sections import Section, config_key, section_of, settings_in
from ...runtime.settings import Option, Settings
from ...traces import TraceSet
from ...traces.views import parse_range

EDGE = "in hertz, or under 0.5 in cycles a sample."


@dataclass(frozen=True, kw_only=True)
class AlignSettings(Settings):
    method: Annotated[
        str,
        Option("Shift each trace as a whole, or also warp it if that helps.", "static|elastic"),
    ] = "elastic"
    max_shift: Annotated[
        int | None,
        Option(
            "The most samples that a trace may move. Default: a tenth of its length, or more if it "
            "is short.",
            "N",
            least=1,
        ),
    ] = None
    window: Annotated[
        str | None, Option("Static: the samples of the reference to match.", "A:B")
    ] = None
    metric: Annotated[
        str | None,
        Option("Static: score a match by correlation, the default, or difference.", "NAME"),
    ] = None
    period: Annotated[
        float | None,
        Option("Elastic: samples in a clock cycle. Default: from the spectrum.", "N", least=1),
    ] = None
    reference: Annotated[
        str | None, Option("Align to the mean trace of this file.", "FILE", is_path=True)
    ] = None
    reference_trace: Annotated[
        int | None, Option("Align to this trace of the input.", "N", least=0)
    ] = None
    guide_low: Annotated[
        float | None, Option(f"Find the timing above this frequency, {EDGE}", "F", BandPass)
    ] = None
    guide_high: Annotated[
        float | None, Option(f"Find the timing below this frequency, {EDGE}", "F", BandPass)
    ] = None
    envelope: Annotated[
        int | None, Option("Find the timing on an envelope of N samples.", "N", least=1)
    ] = None
    min_quality: Annotated[
        float | None, Option("Drop traces that correlate less with the reference.", "R")
    ] = None

    def build(self) -> Static | Elastic:
        if self.method not in ("static", "elastic"):
            raise InputError(f"'{self.method}' is not a method. Write static or elastic.")
        unused = ("period",) if self.method == "static" else ("window", "metric")
        for name in (name for name in unused if getattr(self, name) is not None):
            raise InputError(
                f"--{name} does nothing with --method {self.method}. Leave out or change one."
            )
        if self.reference is not None and self.reference_trace is not None:
            raise InputError(
                "--reference and --reference-trace (reference_trace in a config) both give the "
                "reference. Keep one."
            )
        if self.reference == "":
            raise InputError("the reference is empty. Name a file, or leave it out.")
        shared: dict[str, Any] = {
            "max_shift": self.max_shift,
            "reference": self.reference or self.reference_trace,
            "guide": filters.guide_filters(self.guide_low, self.guide_high, self.envelope),
            "min_quality": self.min_quality,
        }
        if self.method == "elastic":
            return Elastic(period=self.period, **shared)
        if self.metric is not None:
            shared["metric"] = self.metric
        window = None if self.window is None else parse_range(self.window, "the window")
        return Static(window=window, **shared)


class StepConfig(Section):
    """A step is built as it is read, so that a bad one shows before any capture."""

    step: Any

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        self.build()
        return self

    def build(self) -> Step:
        """Return an alignment. A filter's table returns its own step."""
        return settings_in(self, AlignSettings, method=self.step).build()


class StaticConfig(section_of(AlignSettings, without=("method", "period")), StepConfig):
    """Shift each trace as a whole."""

    step: Literal["static"] = config_key(..., "The kind of step.")
    metric: str = config_key("correlation", "How a match is scored: correlation or difference.")


class ElasticConfig(section_of(AlignSettings, without=("method", "window", "metric")), StepConfig):
    """Warp each trace onto the reference if that clearly helps, and otherwise only shift it."""

    step: Literal["elastic"] = config_key(..., "The kind of step.")


class BandPassConfig(StepConfig):
    """Keep a band of frequencies."""

    step: Literal["band-pass"] = config_key(..., "The kind of step.")
    low: float | None = config_key(None, f"The lower edge: {EDGE}", gt=0)
    high: float | None = config_key(None, f"The upper edge: {EDGE}", gt=0)

    def build(self) -> Step:
        return BandPass(self.low, self.high)


class MovingAverageConfig(Section):
    """Smooth each trace."""

    step: Literal["moving-average"] = config_key(..., "The kind of step.")
    width: int = config_key(..., "The samples in each mean.", ge=1)

    def build(self) -> Step:
        return filters.MovingAverage(self.width)


class DecimateConfig(Section):
    """Shorten each trace."""

    step: Literal["decimate"] = config_key(..., "The kind of step.")
    factor: int = config_key(..., "The adjacent samples whose mean becomes one sample.", ge=1)

    def build(self) -> Step:
        return filters.Decimate(self.factor)


class PlainFilterConfig(Section):
    """Take each sample's absolute value, or remove each trace's mean."""

    step: Literal["absolute", "remove-mean"] = config_key(..., "The kind of step.")

    def build(self) -> Step:
        return filters.Absolute() if self.step == "absolute" else filters.RemoveMean()


Process = Annotated[
    StaticConfig
    | ElasticConfig
    | BandPassConfig
    | MovingAverageConfig
    | DecimateConfig
    | PlainFilterConfig,
    Field(discriminator="step"),
]


def apply(steps: Sequence[Process], traces: TraceSet) -> TraceSet:
    """Return a lazy view of `traces` after the steps."""
    return process(traces, [step.build() for step in steps]) if steps else traces


def apply_like(steps: Sequence[Process], traces: TraceSet, model: TraceSet) -> TraceSet:
    """Process `traces` onto the time base of `model`, which has passed the same steps."""
    references = iter(alignments(model))

    def built(config: Process) -> Step:
        if not isinstance(step := config.build(), Alignment):
            return step
        # A trace may be late in its own set, and that set late against the model.
        reach = step.max_shift and 2 * step.max_shift
        return replace(step, reference=next(references), max_shift=reach)

    return process(traces, [built(each) for each in steps])
