"""The power method of Grégoire et al.: one share's information, to the power of the order."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

from ...figures import Plot
from ...models.templates import Templates
from .orders import MOST_SHARES
from .plots import plot_information, plot_measurements, snr_sweep
from .result import SHARED_ASSUMPTIONS, BoundResult

ASSUMPTIONS = (
    "The power method takes one share's HI to the power of the security order. That is an "
    "estimate, and an attack can need hundreds of times fewer measurements.",
    "The power method needs a model that fits the leak. A byte's weight, where each bit leaks in a "
    "sample of its own, can overstate the measurements hundreds of times.",
    "A horizontal attack on a multiplication of d shares gains 1.72 d + 2.72 times the "
    "information (Prouff and Rivain), with d one more than the reduced order.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class PowerBound(BoundResult):
    """`templates` are one share's."""

    method = "power"
    most_shares = MOST_SHARES

    templates: Templates = field(repr=False)

    @property
    def hi(self) -> float | None:
        return None if self.obstacle else self.hi_at(self.snr)

    def hi_at(self, snr: float) -> float:
        return _hi(self.templates, None if snr == self.snr else snr)

    def log2_information(self, snr: float) -> dict[str, float]:
        # Above one bit, a power would make each further share leak more.
        share = math.log2(min(self.hi_at(snr), 1.0))
        reduced = self.security_order * share
        gain = math.log2(1.72 * (self.security_order + 1) + 2.72)
        return {
            "ideal": (self.shares - 1) * share,
            "reduced": reduced,
            "horizontal": reduced + gain,
        }

    @property
    def adversaries(self) -> dict[str, str]:
        return {
            "ideal": f"ideal masking, order {self.shares - 1}",
            "reduced": f"order reduced to {self.security_order}",
            "horizontal": f"order {self.security_order}, horizontal attack",
        }

    @property
    def assumptions(self) -> tuple[str, ...]:
        return () if self.obstacle else (*SHARED_ASSUMPTIONS, *ASSUMPTIONS)

    def plot(self) -> Plot:
        """Return a figure of the measurements against SNR, with this SNR marked."""
        return plot_measurements(self)

    def plots(self, name: str) -> dict[str, Plot]:
        if self.obstacle:
            return {}
        return {"information": plot_power_information(self), "measurements": self.plot()}


@lru_cache(maxsize=256)
def _hi(templates: Templates, snr: float | None) -> float:
    """Both plots, and each share count that is tried, ask for the same integrals."""
    return (templates if snr is None else templates.at_snr(snr)).hypothetical_information()


def plot_power_information(result: PowerBound) -> Plot:
    snrs, at = snr_sweep(result)
    curves = {
        # Summed over a multiplication, the estimate can pass what there is to know.
        text: [min(0, result.log2_information(snr)[name]) for snr in snrs]
        for name, text in result.adversaries.items()
    }
    curves["one share"] = [math.log2(result.hi_at(snr)) for snr in snrs]
    return plot_information(result, snrs, at, curves)
