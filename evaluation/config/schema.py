"""The whole config: a bench or files to read, and the analyses to run."""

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
from ...analysis.variables.models import require_model
from ...errors import InputError
from ...runtime.sections import Section, checked_by, config_key, section_of, settings_in
from ...traces import TraceSet
from ..inputs import GroupSettings, SummedReadSettings
from .processing import Process

# The bound builds on these two. Any other analysis runs by itself, if its section is there.
FURTHER = tuple(name for name in ANALYSES if name not in ("ttest", "certify"))
# The traces that papers report for the security levels of ISO/IEC 17825:2016.
LEVEL_TRACES = {3: 10_000, 4: 100_000}
VariableKey = Annotated[str, checked_by(lambda variable: Variable.parse(variable, "value"))]
ModelKey = Annotated[str, checked_by(require_model)]


class HighOrderConfig(Section):
    """The JSON's `ttest` is the test whose order fell furthest, and `bound` the exact estimate at
    the order that is left. Its `high_order` has `firmware`, `verdict`, `assumptions` and these:

    gadgets: For each `gadget`, count of `shares` and `notion`: whether the design relies on it
        (`claimed`), whether it is `secure` (null if undecided), a `witness` and the `detail`.
    detections: Each test's keys of `ttest`, with `shares`, `random_bits`, `leakage`,
        `expected_order`, `order_reduction` and `culprit`.
    order_reduction: The largest factor found, which leaves 32 shares with `security_order`. That is
        null after an insecure gadget or a test that is too weak, and there are then no bounds.
    operations: The `repeats`, `linear` and `nonlinear` counts of this `code` and of the `paper`.
    fano: The bound, with the keys of the command `bound`.
    bounds: The estimates, each with its `security_order`, `counts` and `log2_traces`.
    """

    cipher: Literal["aes", "fantomas"] = config_key("aes", "The cipher: aes or fantomas.")
    verified_shares: list[Annotated[int, Field(ge=2, le=32)]] = config_key(
        [2, 4, 8, 32], "Step 1 verifies the gadgets with each of these share counts.", min_length=1
    )
    reduced_shares: list[Literal[2, 4]] = config_key(
        [2, 4], "Step 2 tests one S-box with these share counts, of 2 and 4.", min_length=1
    )
    random_bits: list[Literal[2, 4]] = config_key(
        [2, 4], "It also tests 32 shares with only so many random bits in a word, 2 or 4."
    )
    leakage: list[str] = config_key(
        ["weight", "coupling"],
        'Each version is tested under each of these models. "weight,distance" is a sum of two.',
        min_length=1,
    )
    traces: int = config_key(20_000, "The traces for each test and fixed input.", ge=100)
    alpha: Annotated[float, checked_by(require_alpha)] = config_key(
        DEFAULT_ALPHA, "The chance of a false alarm in each test, and in the regression."
    )
    profile_traces: int = config_key(200_000, "The traces for the regression of step 3.", ge=100)
    profile_noise: float = config_key(
        12.65,
        "Their noise, in units of one bit's weight. A word's SNR is 8 over its square.",
        ge=0.01,
        le=1e6,
    )
    seed: int = config_key(0, "The same seed gives the same traces.", ge=0)

    @field_validator("leakage")
    @classmethod
    def _are_models(cls, leakage: list[str]) -> list[str]:
        from ...emulation.arch.leakage import parse_models  # Only this section needs it.

        return [",".join(parse_models(each)) for each in leakage]

    @property
    def firmware(self) -> str:
        return f"m4-{self.cipher}-32"


# Here and below, the keys of the last base come first in the reference and in a saved config.
class NamedFiles(Section):
    traces: str | list[str] = config_key(
        "", "A file, a folder or a glob, or a list of them.", names="path"
    )


class FilesConfig(section_of(SummedReadSettings), NamedFiles):
    def open(self, section: str) -> TraceSet:
        if not self.traces:
            raise InputError(f"{section}.traces is empty. Name your files, a folder or a glob.")
        reading = settings_in(self, SummedReadSettings)
        return settings_in(self, GroupSettings).open(self.traces, reading)


class InputConfig(section_of(GroupSettings), FilesConfig):
    """The keys are the flags of the commands that read traces, and `range` is `--traces`."""


class TTestConfig(section_of(TTestSettings)):
    """It runs on any traces that have two groups. Its `alpha` also serves the SNR and [certify]."""


class VariableSection(Section):
    variable: VariableKey = config_key(
        "sbox:0", "The value whose leak is measured: an intermediate or a column."
    )
    model: ModelKey = config_key("bit:0", "What leaks of it: value, weight or bit:N.")

    def parsed(self) -> Variable:
        return Variable.parse(self.variable, self.model)


class ProfileConfig(VariableSection):
    """The profiled traces are those of `[profile.input]`, or else those of `[input]`, or else a set
    that is captured with the masks off. The variable must not be masked in them, unless `masks`
    names its masks. The JSON gains `snr`, `profile_certification`, `bound`, `attack` and `bracket`,
    and `regression` for a model of more than one bit.
    """

    traces: int = config_key(50_000, "How many traces to capture with the masks off.", ge=1)
    input: FilesConfig | None = config_key(None, "Read the profiled traces from these files.")
    masks: list[str] = config_key(
        [],
        'The known masks of a masked set, one for each further share, such as ["masks:0"]. A mask '
        "in step with the variable stands for its run: with sbox:2, masks:18 means masks:16-31, "
        "unless more parts leak under masks:18 itself. Any other mask serves all parts.",
    )
    attack: bool = config_key(True, "Also run a profiled attack on the tested traces.")


class CertifyConfig(
    section_of(CertifySettings, without=("variable", "model", "family", "alpha")), VariableSection
):
    """The JSON gains `certification` for the Gaussian model, `pearson`, and with a profile its PI
    and HI under `information`.
    """

    variable: VariableKey = config_key("group:0", "The classes: by default, the two groups.")
    families: list[Literal["gaussian", "pearson"]] = config_key(
        ["gaussian", "pearson"], "The models to certify, of gaussian and pearson.", min_length=1
    )


class BoundConfig(section_of(BoundSettings, without=("shares", "method"))):
    """Every operation of one S-box counts: by default those of leakgauge's own firmware, if the
    target runs it. On the bench's plain model, each sharing counts once.

    The JSON's `bound` has the keys of the command `bound` at the lowest order, and these:

    lowest: The `method`, `adversary` and `log2_traces` of the figure that is printed.
    power: The keys of `bound --method power` at the same order, and likewise `exact`.
    cases: For each view of the order, its `name`, its `security_order`, and the log2 of the traces
        by `fano`, `power` and `exact`. The first is `measured`, or `ideal` if nothing leaked or
        nothing was masked. The second is `halved` or `configured`. A third, `skewed`, stands for a
        leak at order 3 that only [certify] points to.
    model_rejected: Whether certification rejects Gaussian noise in the profile, or a moment of the
        tested traces below 4 and below their number of shares.
    """

    shares: int | None = config_key(
        None,
        "The number of shares to bound. Default: that of the tested code if known, and else 8.",
        ge=1,
        le=MOST_SHARES,
    )
    tested_shares: int | None = config_key(
        None,
        "The number of shares in the tested code. Default: what the target said of itself.",
        ge=1,
        le=MOST_SHARES,
    )

    @model_validator(mode="after")
    def _can_be_bounded(self) -> Self:
        # The order is checked once the shares are known.
        settings_in(self, BoundSettings, shares=2, security_order=None, order_reduction=None)
        return self


class TvlaConfig(Section):
    """`[campaign]` or `[input]` gives its fixed-against-random set."""

    round: int = config_key(5, "The round of the semi-fixed and the specific tests.", ge=1, le=10)
    level: int | None = config_key(
        None, "Take the traces of ISO/IEC 17825's level 3 or 4 for each set.", ge=3, le=4
    )
    semi_fixed: InputConfig | None = config_key(None, "Beside [input], the stored semi-fixed set.")
    random: FilesConfig | None = config_key(
        None, "Beside [input], a stored set of random inputs. Default: its random group."
    )

    @property
    def level_traces(self) -> int | None:
        return self.level and LEVEL_TRACES[self.level]


class RecordConfig(Section):
    device: str | None = config_key(None, "The device under test, in your words.")
    operator: str | None = config_key(None, "Who answers for the evaluation.")
    probe: str | None = config_key(None, "Notes on the probe: its kind, place and amplifier.")
    hashes: bool = config_key(True, "Read each input file again, for its SHA-256.")


def _further_sections() -> Any:
    sections: dict[str, Any] = {
        name: (
            section_of(analysis_named(name).settings) | None,
            config_key(None, ANALYSES[name][1]),
        )
        for name in FURTHER
    }
    return create_model("Analyses", __base__=Section, **sections)


class MainSections(CaptureConfig):
    input: InputConfig | None = config_key(
        None, "Test traces that exist already. With this section, nothing is captured."
    )
    process: list[Process] = config_key(
        [],
        "Each table is one filter or alignment, done in order as the traces are read. The stored "
        "traces stay raw. A profiled set passes the same steps, with a reference of its own.",
    )
    ttest: TTestConfig = config_key(TTestConfig(), "Test the two groups for leakage.")
    certify: CertifyConfig | None = config_key(
        None, "Certify leakage models of the tested traces, at the sample with the highest |t|."
    )
    profile: ProfileConfig | None = config_key(
        None, "Measure one share's leak, bound any attack by it, and run an attack beside that."
    )
    bound: BoundConfig = config_key(BoundConfig(), "What the bound of a [profile] assumes.")
    record: RecordConfig = config_key(RecordConfig(), "What the report says of who tested what.")
    tvla: TvlaConfig | None = config_key(
        None, "Run the TVLA battery for AES, in place of the one t-test."
    )
    high_order: HighOrderConfig | None = config_key(
        None,
        "Evaluate the 32-share Cortex-M4 firmware in the emulator, in the three steps of Journault "
        "and Standaert. Only [record] may stand beside this section.",
    )


class Config(_further_sections(), MainSections):
    """A whole evaluation."""

    @model_validator(mode="after")
    def _battery_has_one_threshold(self) -> Self:
        beside = [f"[{name}]" for name in ("profile", "certify", *FURTHER) if getattr(self, name)]
        beside += [f"ttest.{key}" for key in ("threshold", "two_sets") if getattr(self.ttest, key)]
        if self.tvla and beside:
            raise ValueError(
                f"[tvla] judges all of its tests by one threshold, and has no place for "
                f"{beside[0]}. Leave out one of the two."
            )
        return self

    @model_validator(mode="after")
    def _battery_can_be_captured(self) -> Self:
        tvla, campaign = self.tvla, self.campaign
        if not tvla or self.input:
            return self
        if tvla.semi_fixed or tvla.random:
            raise ValueError(
                "[tvla] names stored traces, but its fixed-against-random set would be captured. "
                "Name that in input.traces too."
            )
        if campaign.kind != "fixed-vs-random":
            raise ValueError("[tvla] chooses the kind of each campaign. Remove campaign.kind.")
        if tvla.level and "traces" in campaign.given_keys():
            raise ValueError("tvla.level and campaign.traces both count the traces. Keep one.")
        shown = self.virtual.round if self.virtual else 1 if campaign.first_round_only else None
        if shown and shown != tvla.round:
            raise ValueError(
                f"the traces would show round {shown} alone, so the tests of round {tvla.round} "
                f"could find nothing. Set tvla.round to {shown}, or change what the bench shows."
            )
        return self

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

    @model_validator(mode="after")
    def _knows_its_masks(self) -> Self:
        if self.profile and self.profile.masks and not (self.input or self.profile.input):
            raise ValueError(
                "profile.masks names columns of a masked set, but the profile would be captured "
                "with the masks off. Name the set in profile.input.traces, or leave them out."
            )
        return self

    @property
    def bound_of_profile(self) -> BoundConfig:
        """A profile's masks tell how many shares the tested code has."""
        if self.bound.tested_shares or not (self.profile and self.profile.masks):
            return self.bound
        return self.bound.model_copy(update={"tested_shares": len(self.profile.masks) + 1})

    @property
    def further(self) -> dict[str, AnalysisSettings]:
        """The settings of each analysis that has a section here, beside the t-test's chain."""
        return {
            name: settings_in(section, analysis_named(name).settings)
            for name in FURTHER
            if (section := getattr(self, name))
        }
