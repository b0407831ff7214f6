"""The `[[process]]` tables of a config: filters and alignment. See docs/alignment.md."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ...analysis.alignment import filters
from ...runtime.sections import Section
from ...traces import TraceSet
from ...traces.views import parse_range

if TYPE_CHECKING:
    from ...analysis.alignment.steps import Step

EDGE = "in hertz, or under 0.5 in cycles a sample."


class AlignmentConfig(Section):
    """What both methods of alignment take."""

    max_shift: int | None = Field(
        default=None,
        ge=1,
        description="Most samples that a trace moves; by default a tenth or more.",
    )
    reference: str | None = Field(
        default=None,
        min_length=1,
        description="A file whose mean trace is the reference. By default one is worked out.",
        json_schema_extra={"names": "path"},
    )
    reference_trace: int | None = Field(
        default=None, ge=0, description="The index of the trace that is the reference."
    )
    guide_low: float | None = Field(
        default=None, gt=0, description=f"Find the timing above this frequency: {EDGE}"
    )
    guide_high: float | None = Field(
        default=None, gt=0, description=f"Find the timing below this frequency: {EDGE}"
    )
    envelope: int | None = Field(
        default=None, ge=1, description="Find the timing on an envelope over so many samples."
    )
    min_quality: float | None = Field(
        default=None, ge=-1, le=1, description="Drop traces that correlate less with the reference."
    )

    @model_validator(mode="after")
    def _has_one_reference(self) -> Self:
        if self.reference is not None and self.reference_trace is not None:
            raise ValueError("reference and reference_trace both give the reference. Keep one.")
        return self

    def _shared(self) -> dict[str, Any]:
        return {
            "max_shift": self.max_shift,
            "reference": self.reference or self.reference_trace,
            "guide": filters.guide_filters(self.guide_low, self.guide_high, self.envelope),
            "min_quality": self.min_quality,
        }


class StaticConfig(AlignmentConfig):
    """Shift each trace as a whole."""

    step: Literal["static"] = Field(description="The kind of step.")
    window: str | None = Field(default=None, description="The samples to match, as A:B.")
    metric: Literal["correlation", "difference"] = Field(
        default="correlation", description="Normalised cross-correlation, or absolute differences."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        parse_range(self.window, "window")
        return self

    def build(self) -> "Step":
        from ...analysis.alignment.steps import Static

        window = None if self.window is None else parse_range(self.window, "window")
        return Static(window=window, metric=self.metric, **self._shared())


class ElasticConfig(AlignmentConfig):
    """Warp each trace onto the reference if that clearly helps, and otherwise only shift it."""

    step: Literal["elastic"] = Field(description="The kind of step.")
    period: float | None = Field(
        default=None, ge=1, description="Samples in a clock cycle; by default, from the spectrum."
    )

    def build(self) -> "Step":
        from ...analysis.alignment.steps import Elastic

        return Elastic(period=self.period, **self._shared())


class BandPassConfig(Section):
    """Keep a band of frequencies."""

    step: Literal["band-pass"] = Field(description="The kind of step.")
    low: float | None = Field(default=None, gt=0, description=f"The lower edge: {EDGE}")
    high: float | None = Field(default=None, gt=0, description=f"The upper edge: {EDGE}")

    @model_validator(mode="after")
    def _has_an_edge(self) -> Self:
        self.build()
        return self

    def build(self) -> "Step":
        return filters.BandPass(self.low, self.high)


class MovingAverageConfig(Section):
    """Smooth each trace."""

    step: Literal["moving-average"] = Field(description="The kind of step.")
    width: int = Field(ge=1, description="The samples in each mean.")

    def build(self) -> "Step":
        return filters.MovingAverage(self.width)


class DecimateConfig(Section):
    """Shorten each trace."""

    step: Literal["decimate"] = Field(description="The kind of step.")
    factor: int = Field(ge=1, description="The adjacent samples whose mean becomes one sample.")

    def build(self) -> "Step":
        return filters.Decimate(self.factor)


class PlainFilterConfig(Section):
    """Take each sample's absolute value, or remove each trace's mean."""

    step: Literal["absolute", "remove-mean"] = Field(description="The kind of step.")

    def build(self) -> "Step":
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
    if not steps:
        return traces
    from ...analysis.alignment.steps import process

    return process(traces, [step.build() for step in steps])
