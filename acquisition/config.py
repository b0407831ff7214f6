"""The config sections that describe a capture."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..runtime.sections import SEED_LIMIT, Section
from .drivers.config import ScopeConfig, TargetConfig
from .virtual.config import VirtualConfig

TVLA_KEY = "0123456789abcdef123456789abcdef0"
TVLA_PLAINTEXT = "da39a3ee5e6b4b0d3255bfef95601890"
TVLA_FIXED_KEY = "811e3731b0120a7842781e22b25cddf9"  # Of the test against random keys.
TVLA_FIRST_RANDOM = "bc16355a9f3620d82267a562c361d364"
TVLA_VECTORS = (TVLA_KEY, TVLA_PLAINTEXT, TVLA_FIXED_KEY, TVLA_FIRST_RANDOM)
MOST_TRACES = 10**12  # With the most repeats, the encryptions can still be counted in 64 bits.

Kind = Literal["fixed-vs-random", "fixed-vs-fixed", "fixed-vs-random-key", "semi-fixed", "random"]
# The keys that only some kinds of campaign have a use for.
USED_BY = {
    "fixed_plaintext": ("fixed-vs-random", "fixed-vs-fixed"),
    "second_plaintext": ("fixed-vs-fixed",),
    "semi_fixed_round": ("semi-fixed",),
}


class CampaignConfig(Section):
    """Which inputs are sent, and how many."""

    traces: int = Field(
        default=100_000, ge=1, le=MOST_TRACES, description="Traces to take, over both groups."
    )
    kind: Kind = Field(default="fixed-vs-random", description="What the two groups are.")
    seed: int | None = Field(
        default=None,
        ge=0,
        lt=SEED_LIMIT,
        description="Seed of the inputs and their order. Drawn and recorded if left out.",
    )
    key: str = Field(default=TVLA_KEY, description="The key, in hex; group 0's if keys vary.")
    fixed_plaintext: str = Field(
        default=TVLA_PLAINTEXT, description="The plaintext of the fixed group, in hex."
    )
    second_plaintext: str = Field(
        default=TVLA_FIRST_RANDOM, description="Group 1's plaintext in fixed-vs-fixed, in hex."
    )
    semi_fixed_round: int = Field(
        default=5, ge=1, le=10, description="The AES round whose input is semi-fixed."
    )
    cipher: str | None = Field(
        default=None,
        description="What the target computes, if no built-in cipher, as file.py:Class.",
        json_schema_extra={"names": "code"},
    )
    check_output: bool = Field(default=True, description="Check every output of the target.")
    check_time_stamps: bool = Field(default=True, description="Check the segments' time stamps.")
    record_masks: bool = Field(
        default=False, description="Draw the masks here, send them to the target, and store them."
    )
    repeats: int = Field(
        default=1, ge=1, le=1_000_000, description="Encryptions of each input that are averaged."
    )
    warm_up: int = Field(
        default=0, ge=0, description="Encryptions that are not recorded, after each connection."
    )
    batch: int = Field(
        default=2000, ge=1, le=65_535, description="Most traces in one sequence of the scope."
    )
    first_round_only: bool = Field(
        default=False, description="Have the target lower its trigger after the first round."
    )
    retry_timeout: float = Field(
        default=600.0, ge=0, description="Seconds of unbroken failure after which to give up."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_the_key_of_its_kind(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("kind") == "fixed-vs-random-key":
            return {"key": TVLA_FIXED_KEY, **keys}
        return keys

    @field_validator("key", "fixed_plaintext", "second_plaintext")
    @classmethod
    def _is_hex(cls, text: str) -> str:
        digits = "".join(text.split()).lower()
        if not re.fullmatch("([0-9a-f]{2})*", digits):
            raise ValueError("must be hex digits, two for each byte")
        return digits

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        """A vector that went unused would test something else than its author believes."""
        for key, kinds in USED_BY.items():
            if (
                self.kind not in kinds
                and getattr(self, key) != type(self).model_fields[key].default
            ):
                raise ValueError(
                    f"a {self.kind} campaign has no use for campaign.{key}. Remove that key "
                    f"(--set campaign.{key}=unset), or set campaign.kind to {' or '.join(kinds)}."
                )
        return self


class StoreConfig(Section):
    """How traces are saved."""

    seal_seconds: float = Field(
        default=60.0, ge=0, description="Seconds after which a store is sealed and the next begun."
    )


class CaptureConfig(Section):
    """Everything that a capture needs."""

    campaign: CampaignConfig = Field(default=CampaignConfig(), description="The inputs.")
    scope: ScopeConfig = Field(default=ScopeConfig(), description="The scope.")
    target: TargetConfig = Field(default=TargetConfig(), description="The device under test.")
    store: StoreConfig = Field(default=StoreConfig(), description="How traces are saved.")
    virtual: VirtualConfig | None = Field(
        default=None, description="If present, a modelled bench stands in for the instruments."
    )

    @model_validator(mode="after")
    def _has_one_bench(self) -> Self:
        if self.virtual is not None and (self.scope.address or self.target.address):
            key = "scope.address" if self.scope.address else "target.address"
            raise ValueError(
                f"[virtual] starts a modelled bench, but {key} names a real one. "
                "Remove one of the two."
            )
        for section, modelled in ((self.scope, "lecroy"), (self.target, "tcp")):
            if self.virtual and section.driver != modelled and not section.names_a_class:
                raise ValueError(
                    f"[virtual] models a '{modelled}' {section.section}, but {section.section}"
                    f".driver is '{section.driver}'. Remove one of the two."
                )
        return self
