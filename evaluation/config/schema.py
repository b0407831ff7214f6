"""The whole config: a bench or files to read, and the analyses to run. See docs/config.md."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from ...acquisition import CaptureConfig
from ...analysis.bounds.bound import BoundSettings
from ...analysis.bounds.masking import MOST_SHARES
from ...analysis.certification.cross_validation import CertifySettings
from ...analysis.declaration import AnalysisSettings, analysis_named
from ...analysis.detection.ttest.rules import TTestSettings
from ...analysis.registry import ANALYSES
from ...analysis.thresholds import DEFAULT_ALPHA, require_alpha
from ...analysis.variables import Variable
from ...errors import InputError
from ...runtime.sections import Section, section_of, settings_in
from ...traces import TraceSet
from ..inputs import GroupSettings, SummedReadSettings
from .processing import Process


class HighOrderConfig(Section):
    """An evaluation of the 32-share Cortex-M4 firmware in the emulator, with no bench."""

    cipher: Literal["aes", "fantomas"] = Field(default="aes", description="aes or fantomas.")
    verified_shares: list[Annotated[int, Field(ge=2, le=32)]] = Field(
        default=[2, 4, 8, 32], min_length=1, description="The share counts to verify gadgets at."
    )
    reduced_shares: list[Literal[2, 4]] = Field(
        default=[2, 4], min_length=1, description="The versions with fewer shares to test."
    )
    random_bits: list[Literal[2, 4]] = Field(
        default=[2, 4], description="The 32-share versions with fewer random bits to test."
    )
    leakage: list[str] = Field(
        default=["weight", "coupling"], min_length=1, description="A model for each test."
    )
    traces: int = Field(default=20_000, ge=100, description="For each test and fixed input.")
    alpha: float = Field(default=DEFAULT_ALPHA, description="Each order's false-alarm rate.")
    profile_traces: int = Field(default=200_000, ge=100, description="Traces for the regression.")
    profile_noise: float = Field(
        default=12.65, ge=0.01, le=1e6, description="Their noise, in units of one bit's weight."
    )
    seed: int = Field(default=0, ge=0, description="The same seed gives the same traces.")

    @field_validator("leakage")
    @classmethod
    def _are_models(cls, leakage: list[str]) -> list[str]:
        from ...emulation.arch.arm.leakage import parse_models  # Only this section needs it.

        return [",".join(parse_models(each)) for each in leakage]

    @field_validator("alpha")
    @classmethod
    def _is_a_rate(cls, alpha: float) -> float:
        require_alpha(alpha)
        return alpha

    @property
    def firmware(self) -> str:
        return f"m4-{self.cipher}-32"


# The bound builds on these two. Any other analysis runs by itself, if its section is there.
FURTHER = tuple(name for name in ANALYSES if name not in ("ttest", "certify"))


class FilesConfig(section_of(SummedReadSettings)):
    """Traces that exist already. The keys are the flags of the commands that read traces."""

    traces: str | list[str] = Field(
        default="", description="Files, a folder or a glob.", json_schema_extra={"names": "path"}
    )

    def open(self, section: str, grouping: GroupSettings | None = None) -> TraceSet:
        if not self.traces:
            raise InputError(f"{section}.traces is empty. Name your files, a folder or a glob.")
        reading = settings_in(self, SummedReadSettings)
        return grouping.open(self.traces, reading) if grouping else reading.open(self.traces)


class InputConfig(FilesConfig, section_of(GroupSettings)):
    """The traces to test, and their groups."""

    def open_groups(self) -> TraceSet:
        return self.open("input", settings_in(self, GroupSettings))


class TTestConfig(section_of(TTestSettings)):
    """The leakage test."""


class _Classes(Section):
    """A section that sorts traces into classes."""

    variable: str = Field(default="sbox:0", description="sbox:B, last-round:B or COLUMN:B.")
    model: str = Field(default="bit:0", description="value, weight or bit:N.")

    @field_validator("variable")
    @classmethod
    def _is_a_variable(cls, variable: str) -> str:
        Variable.parse(variable, "value")
        return variable

    @field_validator("model")
    @classmethod
    def _is_a_model(cls, model: str) -> str:
        return Variable.parse("sbox:0", model).model

    def parsed(self) -> Variable:
        return Variable.parse(self.variable, self.model)


class ProfileConfig(_Classes):
    """The SNR of an unmasked variable, from which the bound follows."""

    traces: int = Field(default=50_000, ge=1, description="Traces to capture with the masks off.")
    input: FilesConfig | None = Field(default=None, description="A masks-off set to read instead.")


class CertifyConfig(
    _Classes, section_of(CertifySettings, without=("variable", "model", "family", "alpha"))
):
    """Leakage certification of the tested traces, at the sample with the highest |t|."""

    variable: str = Field(default="group:0", description="By default, fixed against random.")
    families: list[Literal["gaussian", "pearson"]] = Field(
        default=["gaussian", "pearson"], min_length=1, description="The models to certify."
    )


class BoundConfig(section_of(BoundSettings, without=("shares", "method"))):
    """The masking whose measurement bound is wanted."""

    shares: int | None = Field(
        default=None, ge=1, le=MOST_SHARES, description="The tested count if known, and else 8."
    )
    tested_shares: int | None = Field(
        default=None, ge=1, le=MOST_SHARES, description="Those of the tested code; the target's."
    )

    @model_validator(mode="after")
    def _can_be_bounded(self) -> Self:
        # The order is checked once the shares are known.
        settings_in(self, BoundSettings, shares=2, security_order=None, order_reduction=None)
        return self


class RecordConfig(Section):
    """What the report puts on record beside the results."""

    device: str | None = Field(default=None, description="The device under test, in your words.")
    operator: str | None = Field(default=None, description="Who answers for the evaluation.")
    hashes: bool = Field(default=True, description="Read each input file again, for its SHA-256.")


def _further_sections() -> Any:
    sections: dict[str, Any] = {
        name: (
            section_of(analysis_named(name).settings) | None,
            Field(default=None, description=ANALYSES[name][1]),
        )
        for name in FURTHER
    }
    return create_model("Analyses", __base__=Section, **sections)


class Config(CaptureConfig, _further_sections()):
    """A whole evaluation. With `input`, nothing is captured."""

    input: InputConfig | None = Field(default=None, description="Traces that exist already.")
    process: list[Process] = Field(default=[], description="Filters and alignment, in order.")
    ttest: TTestConfig = Field(default=TTestConfig(), description="The leakage test.")
    certify: CertifyConfig | None = Field(default=None, description="The test of leakage models.")
    profile: ProfileConfig | None = Field(default=None, description="The SNR, HI and bound.")
    bound: BoundConfig = Field(default=BoundConfig(), description="The masking to bound.")
    record: RecordConfig = Field(
        default=RecordConfig(), description="What the report puts on record."
    )
    high_order: HighOrderConfig | None = Field(default=None, description="The emulated 32 shares.")

    @model_validator(mode="after")
    def _high_order_stands_alone(self) -> Self:
        if self.high_order and (others := sorted(self.model_fields_set - {"high_order", "record"})):
            raise ValueError(f"[high_order] would ignore [{others[0]}]. Leave out one of the two.")
        return self

    @model_validator(mode="after")
    def _has_one_snr(self) -> Self:
        if self.profile and (twins := sorted({"snr", "regress"} & set(self.further))):
            raise ValueError(
                f"[profile] gives the result of [{twins[0]}] itself, for the bound. Leave out one "
                "of the two."
            )
        return self

    @property
    def further(self) -> dict[str, AnalysisSettings]:
        """The settings of each analysis that has a section here, beside the t-test's chain."""
        return {
            name: settings_in(section, analysis_named(name).settings)
            for name in FURTHER
            if (section := getattr(self, name))
        }
