"""The flags of `emulate`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

from ...analysis.detection.ttest.rules import WhichT
from ...analysis.thresholds import DEFAULT_ALPHA, Alpha
from ...emulation.arch.leakage import MODELS, parse_models
from ...errors import InputError
from ...runtime import limits
from ...runtime.settings import Option
from .subjects import CodeSettings

LEAST_TRACES = 100
MASKS = {"on": True, "off": False, True: True, False: False}


@dataclass(frozen=True, kw_only=True)
class EmulateSettings(CodeSettings):
    count: Annotated[
        int, Option("Traces for each fixed input, over both groups. Fewer can miss a leak.", "N")
    ] = 100_000
    leakage: Annotated[
        str | Iterable[str] | None,
        Option(
            f"The leakage models, from {', '.join(MODELS)}. By default, all but coupling.",
            "MODEL,...",
            parse_models,
            str | None,
        ),
    ] = None
    noise: Annotated[
        float,
        Option(
            "Add Gaussian noise of this standard deviation, where one bit counts 1. It can hide "
            "a leak.",
            "S",
        ),
    ] = 0.0
    seed: Annotated[
        int, Option("The same seed gives the same traces, on any number of cores.", "N")
    ] = 0
    masks: Annotated[
        bool | str,
        Option(
            "off makes all randomness zero, so that order 1 must leak.",
            "on|off",
            written=str,
            default="on",
        ),
    ] = True
    fixed: Annotated[
        Sequence[str],
        Option(
            "Try this fixed input in place of the defaults: a name, or the plaintext or a spec's "
            "secrets in hex. With `random`, both groups are random, and nothing should leak.",
            "NAME|HEX",
            written=list[str],
        ),
    ] = ()
    orders: Annotated[
        str | Iterable[int] | None,
        Option(
            "Test these orders, and fail the gate on a leak at any of them. By default, orders 1 "
            "to 4 are tested, and those below the number of shares must not leak.",
            "A-B",
            written=str | None,
        ),
    ] = None
    alpha: Alpha = DEFAULT_ALPHA
    statistic: WhichT = "standard"
    bivariate: Annotated[
        bool,
        Option(
            "Also give t for every pair of instructions, and add order 2 to --orders. It is slow, "
            "and the gate tests pairs without it."
        ),
    ] = False
    sum: Annotated[
        int,
        Option(
            "Add up the samples of each N adjacent instructions. A culprit is then the first "
            "instruction of its sum.",
            "N",
            least=1,
        ),
    ] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.masks not in MASKS:
            raise InputError(f"--masks cannot be {self.masks!r}. Write on or off.")
        if not LEAST_TRACES <= self.count <= limits.CAMPAIGN_TRACES:
            raise InputError(
                f"{self.count:,} traces are too {'few' if self.count < LEAST_TRACES else 'many'} "
                f"for a test. Ask for {LEAST_TRACES} to {limits.CAMPAIGN_TRACES:,}."
            )
        if not 0 <= self.noise <= 1e6:
            raise InputError(
                f"the noise cannot be {self.noise}. Give a standard deviation, in bits' weights."
            )
        if self.seed < 0:
            raise InputError(f"the seed cannot be {self.seed}. Give 0 or more.")
