"""The whole config: a bench or files to read, and the analyses to run. See docs/config.md."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...acquisition import CaptureConfig
from ...acquisition.section import Section
from ...analysis import TTestResult, ttest
from ...analysis.detection.columns import parse_exclusions, parse_widths
from ...analysis.detection.ttest.rules import DEFAULT_POWER, Kind, Rules, chosen_tests, parse_orders
from ...analysis.information.bounds.fano import DEFAULT_LAYOUT, DEFAULT_SUCCESS, require_attack
from ...analysis.information.bounds.needs import require_target
from ...analysis.information.bounds.operations import Operations
from ...analysis.information.bounds.orders import MOST_SHARES
from ...analysis.information.variables import Variable
from ...analysis.thresholds import DEFAULT_ALPHA
from ...errors import InputError
from ...traces import TraceSet, open_traces
from ...traces.views import parse_range
from ..groups import open_groups
from ..high_order.config import HighOrderConfig
from .processing import Process

PATH: Any = {"names": "path"}


class FilesConfig(Section):
    """Traces that exist already. The keys are the flags of the commands that read traces."""

    traces: str | list[str] = Field(
        default="", description="Files, a folder or a glob.", json_schema_extra=PATH
    )
    dataset: str | None = Field(default=None, description="The array, where a file has several.")
    channel: int | None = Field(default=None, ge=1, description="The channel, counted from 1.")
    transpose: bool = Field(default=False, description="Each trace is a column of the file.")
    dtype: str | None = Field(default=None, description="For raw files: the sample type.")
    length: int | None = Field(default=None, ge=1, description="For raw files: samples a trace.")
    fields: dict[str, str] = Field(default={}, description="OFFSET:LENGTH for each column to cut.")
    columns: dict[str, str] = Field(
        default={}, description="A file for each further column.", json_schema_extra=PATH
    )
    key: str | None = Field(default=None, description="The key of all traces, in hex.")
    range: str | None = Field(default=None, description="The traces to use, as A:B.")
    skip: str | None = Field(default=None, description="Traces to leave out, as N,A:B.")
    samples: str | None = Field(default=None, description="The samples to use, as A:B.")
    sum: int = Field(default=1, ge=1, description="Add each so many adjacent samples.")

    def open(self, section: str, *, groups: str | None = None) -> TraceSet:
        if not self.traces:
            raise InputError(f"{section}.traces is empty. Name your files, a folder or a glob.")
        # The others go to `open_traces` as they are, under their own names.
        options = self.model_dump(include=set(FilesConfig.model_fields))
        parsed = {
            "traces": parse_range(options.pop("range"), f"{section}.range"),
            "skip": self.skip or "",
            "samples": parse_range(self.samples, f"{section}.samples"),
        }
        return open_traces(self.traces, groups=groups, **(options | parsed))


class InputConfig(FilesConfig):
    """The traces to test, and their groups."""

    groups: str | None = Field(
        default=None,
        description="A column or a file of labels; or, for a specific test, such as sbox:3/bit:0.",
        json_schema_extra=PATH,
    )
    against: str | list[str] | None = Field(
        default=None,
        description="The traces of group 1; `traces` is then group 0.",
        json_schema_extra=PATH,
    )
    against_dataset: str | None = Field(default=None, description="The array of group 1.")

    def open_groups(self) -> TraceSet:
        def open_set(traces: str | list[str], dataset: str | None, groups: str | None) -> TraceSet:
            return self.model_copy(update={"traces": traces, "dataset": dataset}).open(
                "input", groups=groups
            )

        return open_groups(
            open_set,
            (self.traces, self.dataset),
            (self.against, self.against_dataset),
            groups=self.groups,
            names="input.groups and input.against",
        )


class TTestConfig(Section):
    """The leakage test."""

    tests: list[str] | None = Field(
        default=None, description="Some of samples, sums, trimmed and pairs. By default all."
    )
    orders: str = Field(default="1-4", description="The orders to test, from 1 to 6.")
    alpha: float = Field(default=DEFAULT_ALPHA, description="The chance of a false alarm.")
    statistic: Kind = Field(default="standard", description="Which t: standard or calibrated.")
    threshold: float | None = Field(default=None, description="A fixed threshold, such as 4.5.")
    two_sets: bool = Field(default=False, description="A leak must show in two disjoint halves.")
    min_effect: float | None = Field(default=None, description="The effect that a pass rules out.")
    power: float = Field(default=DEFAULT_POWER, description="The chance that it must show with.")
    sum: str = Field(default="1", description="The widths of the sums to test, such as 1,10,50.")
    exclude: list[str] = Field(default=[], description="Samples to leave out, each as A:B.")

    def run(self, traces: TraceSet) -> TTestResult:
        return ttest(
            traces, orders=parse_orders(self.orders), **self.model_dump(exclude={"orders"})
        )

    @field_validator("tests", mode="before")
    @classmethod
    def _are_tests(cls, value: object) -> list[str] | None:
        return None if value is None else list(chosen_tests(_as_text(value)))

    @model_validator(mode="after")
    def _tests_suit_threshold(self) -> Self:
        chosen_tests(self.tests, self.threshold)
        return self

    @field_validator("orders", mode="before")
    @classmethod
    def _are_orders(cls, value: object) -> str:
        parse_orders(text := _as_text(value))
        return text

    @field_validator("sum", mode="before")
    @classmethod
    def _are_widths(cls, value: object) -> str:
        parse_widths(text := _as_text(value), "sum")
        return text

    @field_validator("exclude", mode="before")
    @classmethod
    def _are_ranges(cls, value: object) -> list[str]:
        texts = list(map(str, value)) if isinstance(value, list) else str(value).split(",")
        parse_exclusions(texts, "exclude")
        return texts

    @field_validator("alpha", "threshold", "min_effect", "power")
    @classmethod
    def _makes_a_rule(cls, value: Any, info: ValidationInfo) -> Any:
        Rules(**{str(info.field_name): value})
        return value


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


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


class CertifyConfig(_Classes):
    """Leakage certification of the tested traces, at the sample with the highest |t|."""

    variable: str = Field(default="group:0", description="By default, fixed against random.")
    families: list[Literal["gaussian", "pearson"]] = Field(
        default=["gaussian", "pearson"], min_length=1, description="The models to certify."
    )


class BoundConfig(Section):
    """The masking whose measurement bound is wanted."""

    shares: int | None = Field(
        default=None, ge=1, le=MOST_SHARES, description="The tested count if known, and else 8."
    )
    tested_shares: int | None = Field(
        default=None, ge=1, le=MOST_SHARES, description="Those of the tested code; the target's."
    )
    success: float = Field(default=DEFAULT_SUCCESS, description="The attack's chance of success.")
    layout: str = Field(default=DEFAULT_LAYOUT, description="Of the shares: parallel or separate.")
    security_order: int | None = Field(
        default=None, ge=0, description="The order to assume; by default, shares / 2 - 1."
    )
    order_reduction: float | None = Field(
        default=None, ge=1, description="Or the factor that reduces it, in place of 2."
    )
    cipher: str | None = Field(default=None, description="Whose S-box counts: aes or fantomas.")
    operations: str | None = Field(default=None, description="Or REPEATS:LINEAR:NONLINEAR,...")
    target_bits: float | None = Field(
        default=None, description="Find the shares, or the noise, for 2 to this power."
    )

    @model_validator(mode="after")
    def _can_be_bounded(self) -> Self:
        require_attack(self.success, self.layout)
        Operations.parse(self.cipher, self.operations)
        if self.target_bits is not None:
            require_target(self.target_bits)
        return self


class RecordConfig(Section):
    """What the report puts on record beside the results."""

    device: str | None = Field(default=None, description="The device under test, in your words.")
    operator: str | None = Field(default=None, description="Who answers for the evaluation.")
    hashes: bool = Field(default=True, description="Read each input file again, for its SHA-256.")


class Config(CaptureConfig):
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
