"""The config sections that describe a capture."""

import re
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from ..runtime import limits
from ..runtime.sections import SEED_LIMIT, Section, config_key
from .drivers.config import ScopeConfig, TargetConfig
from .virtual.config import VirtualConfig

TVLA_KEY = "0123456789abcdef123456789abcdef0"
TVLA_PLAINTEXT = "da39a3ee5e6b4b0d3255bfef95601890"
TVLA_FIXED_KEY = "811e3731b0120a7842781e22b25cddf9"  # Of the test against random keys.
TVLA_FIRST_RANDOM = "bc16355a9f3620d82267a562c361d364"
TVLA_VECTORS = (TVLA_KEY, TVLA_PLAINTEXT, TVLA_FIXED_KEY, TVLA_FIRST_RANDOM)

Kind = Literal["fixed-vs-random", "fixed-vs-fixed", "fixed-vs-random-key", "semi-fixed", "random"]
# The keys that only some kinds of campaign have a use for.
USED_BY = {
    "fixed_plaintext": ("fixed-vs-random", "fixed-vs-fixed"),
    "second_plaintext": ("fixed-vs-fixed",),
    "semi_fixed_round": ("semi-fixed",),
}


class CampaignConfig(Section):
    """Which inputs are sent, and how many."""

    traces: int = config_key(
        100_000, "How many traces to take, over both groups.", ge=1, le=limits.CAMPAIGN_TRACES
    )
    kind: Kind = config_key(
        "fixed-vs-random",
        "The two groups to compare: fixed-vs-random or fixed-vs-fixed plaintexts, "
        "fixed-vs-random-key, or semi-fixed against random middle states. With random, there are "
        "no groups.",
    )
    seed: int | None = config_key(
        None,
        "The seed of the random inputs and their order. If left out, one is drawn and recorded.",
        ge=0,
        lt=SEED_LIMIT,
    )
    key: str = config_key(
        TVLA_KEY,
        "The key, in hex. The default is TVLA's. In fixed-vs-random-key it is group 0's, and "
        "defaults to TVLA's fixed key for that test.",
    )
    fixed_plaintext: str = config_key(
        TVLA_PLAINTEXT, "Group 0's plaintext, in hex. The default is TVLA's."
    )
    second_plaintext: str = config_key(
        TVLA_FIRST_RANDOM,
        "Group 1's plaintext in fixed-vs-fixed, in hex. The default is the first of TVLA's random "
        "set.",
    )
    semi_fixed_round: int = config_key(
        5,
        "In a semi-fixed campaign, the AES round whose S-box inputs are TVLA's semi-fixed state "
        "in group 0, with bytes 0 to 3 random.",
        ge=1,
        le=10,
    )
    cipher: str | None = config_key(
        None,
        "A class that computes the target's cipher, as file.py:Class. AES, PRESENT and Fantomas* "
        "need none.",
        names="code",
    )
    check_output: bool = config_key(
        True, "Compute each output, and retake a batch in which the target's differs."
    )
    check_time_stamps: bool = config_key(
        True,
        "Retake a batch if the scope's time stamps do not fit the inputs. Without this, a missed "
        "and an extra trigger can shift labels unseen.",
    )
    record_masks: bool = config_key(
        False,
        "Draw the masks on this computer, send them with each input, and store them. The target's "
        "own generator is then not tested.",
    )
    repeats: int = config_key(
        1,
        "Encrypt each input this many times, and store the mean trace. That hides leaks above "
        "order 1, unless record_masks keeps the masks the same.",
        ge=1,
        le=1_000_000,
    )
    warm_up: int = config_key(
        0, "How many unrecorded encryptions to run after each connection.", ge=0
    )
    batch: int = config_key(
        2000,
        "The most traces that the scope records before it is read. It is lowered to fit the "
        "scope's memory, and 16 MB.",
        ge=1,
        le=65_535,
    )
    first_round_only: bool = config_key(
        False,
        "Have the target lower its trigger after the first round. It still returns whole "
        "ciphertexts.",
    )
    retry_timeout: float = config_key(
        600.0, "Give up, with status 3, after this many seconds without a sound batch.", ge=0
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
            if self.kind not in kinds and key in self.given_keys():
                raise ValueError(
                    f"a {self.kind} campaign has no use for campaign.{key}. Remove that key "
                    f"(--set campaign.{key}=unset), or set campaign.kind to {' or '.join(kinds)}."
                )
        return self


class StoreConfig(Section):
    """How traces are saved."""

    seal_seconds: float = config_key(
        60.0,
        "Finish the current trace file and begin the next after this many seconds, or at 256 MB. "
        "A crash loses only the unfinished file.",
        ge=0,
    )


class CaptureConfig(Section):
    """The bench and the campaign.

    Its keywords are the config's sections `campaign`, `scope`, `target`, `store` and `virtual`,
    each a dict of that section's keys. It is a pydantic model, so a wrong key raises pydantic's
    `ValidationError`. `leakgauge.evaluation.load_config` reads one from a file.
    """

    campaign: CampaignConfig = config_key(CampaignConfig(), "Which inputs are sent, and how many.")
    scope: ScopeConfig = config_key(ScopeConfig(), "The scope.")
    target: TargetConfig = config_key(TargetConfig(), "The device under test.")
    store: StoreConfig = config_key(StoreConfig(), "How traces are saved.")
    virtual: VirtualConfig | None = config_key(
        None,
        "If this section is present, even empty, a modelled bench stands in for the instruments.",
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
