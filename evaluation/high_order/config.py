"""The section `[high_order]`. See docs/high-order.md."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from ...acquisition.section import Section
from ...analysis.thresholds import DEFAULT_ALPHA, require_alpha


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
        from ...emulation.lowering.leakage import parse_models  # Only this section needs it.

        return [",".join(parse_models(each)) for each in leakage]

    @field_validator("alpha")
    @classmethod
    def _is_a_rate(cls, alpha: float) -> float:
        require_alpha(alpha)
        return alpha

    @property
    def firmware(self) -> str:
        return f"m4-{self.cipher}-32"
