"""Step 2: t-tests on versions that are weak enough to leak, and the order that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...analysis import TTestResult
from ...analysis.information.bounds.orders import HALVING, divided_order
from ...errors import Notice
from ...errors.notices import caveats_of
from ..emulating.culprits import Culprit
from ..emulating.workflow import emulate
from .config import HighOrderConfig

SHARES = 32


@dataclass(frozen=True)
class Detection:
    """One S-box under one leakage model. `live_shares` is the order at which it should leak."""

    shares: int
    random_bits: int | None
    leakage: str
    ttest: TTestResult
    culprit: Culprit | None
    warnings: tuple[Notice, ...]

    @property
    def caveats(self) -> tuple[str, ...]:
        return caveats_of(self.warnings)

    @property
    def live_shares(self) -> int:
        return self.random_bits or self.shares

    @property
    def version(self) -> str:
        return f"{self.shares} shares" + f", {self.random_bits} random bits" * bool(
            self.random_bits
        )

    @property
    def name(self) -> str:
        return f"{self.version}, under {self.leakage}"

    @property
    def factor(self) -> float | None:
        """How many times too early it leaks. None if it does not even leak where it must."""
        order = self.ttest.leak_order
        return self.live_shares / order if order and order <= self.live_shares else None

    @property
    def drops(self) -> bool:
        return (self.factor or 1) > 1

    @property
    def is_settled(self) -> bool:
        """Whether it leaks where it must, and every order below that could pass."""
        below = (each for each in self.ttest.orders if each.order < (self.ttest.leak_order or 0))
        return bool(self.factor) and not any(each.reason for each in below)

    def to_json(self) -> dict[str, Any]:
        return self.ttest.to_json() | {
            "shares": self.shares,
            "random_bits": self.random_bits,
            "leakage": self.leakage,
            "expected_order": self.live_shares,
            "order_reduction": self.factor,
            "culprit": self.culprit and self.culprit.to_json(),
        }


def detect(config: HighOrderConfig) -> tuple[Detection, ...]:
    versions: list[tuple[int, int | None]] = [(each, None) for each in config.reduced_shares]
    versions += [(SHARES, each) for each in config.random_bits]
    return tuple(
        _detect(config, shares, random_bits, leakage)
        for leakage in dict.fromkeys(config.leakage)
        for shares, random_bits in dict.fromkeys(versions)
    )


def _detect(
    config: HighOrderConfig, shares: int, random_bits: int | None, leakage: str
) -> Detection:
    found = emulate(
        config.firmware,
        part="sbox",
        shares=shares,
        random_bits=random_bits,
        leakage=leakage,
        count=config.traces,
        alpha=config.alpha,
        seed=config.seed,
        together=False,
    )
    if found.branch or not found.ttest:
        raise RuntimeError(f"{found.subject.name} branches on its data")
    culprit = next(iter(found.culprits), None)
    return Detection(shares, random_bits, leakage, found.ttest, culprit, found.warnings)


def worst(detections: Sequence[Detection]) -> Detection:
    """Return the test whose order fell furthest: of equals, the one with the most live shares."""
    return max(detections, key=lambda each: (each.factor or 0, each.live_shares))


def reduced_order(detections: Sequence[Detection]) -> tuple[int, str]:
    """Return the security order that the tests leave 32 shares, and the reason."""
    lowest = worst(detections)
    if not lowest.drops:
        order = divided_order(SHARES, HALVING)
        return order, (
            f"No test shows a lower order. The paper's margin, a factor of {HALVING}, leaves "
            f"{SHARES} shares with security order {order}."
        )
    # Order 1 is the floor. There a test cannot tell a factor from a flaw that no masking survives,
    # unless more shares do better under the same model.
    for floor in (each for each in detections if each.ttest.leak_order == 1):
        same = (each for each in detections if each.leakage == floor.leakage and each.factor)
        if all(each.live_shares <= floor.live_shares for each in same):
            return 0, (
                f"{_finding(floor)}. No version shows that more shares help there, so {SHARES} "
                "shares are credited with security order 0."
            )
    assert lowest.factor
    factor = max(lowest.factor, HALVING)
    order = divided_order(SHARES, factor)
    margin = f" The paper's margin of {HALVING} takes its place." * (factor > lowest.factor)
    return order, (
        f"{_finding(lowest)}: an order-reduction factor of {lowest.factor:.3g}.{margin} That "
        f"leaves {SHARES} shares with security order {order}."
    )


def _finding(test: Detection) -> str:
    order = test.ttest.leak_order
    return f"With {test.name}, the S-box leaks at order {order}, not {test.live_shares}"
