"""The papers' estimates, which an attack can beat."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ..metrics.models import Templates
from ..results import json_number
from . import sharing
from .masking import divided_order
from .result import BoundResult

SHARED_ASSUMPTIONS = (
    "Up to the security order, the shares leak independently, each with the SNR that is stated.",
    "The noise is Gaussian, and the leak lies in one sample. An attacker who combines samples, "
    "aligns them better or has a better probe needs fewer measurements.",
    "An attack needs the inverse of the information in measurements. That information is a "
    "model's (HI), which can be less than what leaks: the figures are estimates, not proofs.",
)
POWER_ASSUMPTIONS = (
    "The power method takes one share's HI to the power of the security order. That is an "
    "estimate, and an attack can need hundreds of times fewer measurements.",
    "The power method needs a model that fits the leak. A byte's weight, where each bit leaks in a "
    "sample of its own, can overstate the measurements hundreds of times.",
    "A horizontal attack on a multiplication of d shares gains 1.72 d + 2.72 times the "
    "information (Prouff and Rivain), with d one more than the reduced order.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class PowerBound(BoundResult):
    """Grégoire et al.: the information of one share's `templates`, to the power of the order."""

    method = "power"
    aim = "by the power estimate"

    templates: Templates = field(repr=False)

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
        return () if self.obstacle else (*SHARED_ASSUMPTIONS, *POWER_ASSUMPTIONS)

    def _plotted(self, snr: float) -> dict[str, float]:
        # Summed over a multiplication, the estimate can pass what there is to know.
        each = self.log2_information(snr).items()
        curves = {self.adversaries[name]: min(0, bits) for name, bits in each}
        return curves | {"one share": math.log2(self.hi_at(snr))}


@lru_cache(maxsize=256)
def _hi(templates: Templates, snr: float | None) -> float:
    """Both plots, and each share count that is tried, ask for the same integrals."""
    return (templates if snr is None else templates.at_snr(snr)).hypothetical_information()


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactBound(BoundResult):
    """Journault and Standaert: the encoding's own information, and three adversaries.

    Each share is one bit, and all leak in one sample, with the same weight.
    """

    method = "exact"
    most_shares = sharing.MOST_INTEGRATED
    aim = "by the exact estimate"
    plot_prefix = "exact-"

    @property
    def word_snr(self) -> float:
        return self.shares * self.snr

    def log2_encoding(self, snr: float, order: int) -> float:
        """log2 of the information in one tuple of these shares, at a security order.

        A reduced order is that of fewer shares. They keep the whole word's SNR, as shares that
        recombine lose none of their signal; to keep the noise instead would claim more security.
        """
        return sharing.log2_encoding_information(order + 1, (order + 1) / 4 / (self.shares * snr))

    def log2_information(self, snr: float) -> dict[str, float]:
        tuples, order = self.operations.tuples(self.shares), self.security_order
        one = self.log2_encoding(snr, order)
        averaged = [
            math.log2(count) + self.log2_encoding(repeats * snr, order)
            for repeats, count in tuples.items()
        ]
        return {
            "one_tuple": one,
            "all_tuples": one + math.log2(sum(tuples.values())),
            "averaging": float(np.logaddexp2.reduce(averaged)),
        }

    @property
    def adversaries(self) -> dict[str, str]:
        order = f"order {self.security_order}"
        return {
            "one_tuple": f"{order}, one tuple",
            "all_tuples": f"{order}, all tuples",
            "averaging": f"{order}, all tuples with averaging",
        }

    @property
    def assumptions(self) -> tuple[str, ...]:
        if self.obstacle:
            return ()
        tuples = sum(self.operations.tuples(self.shares).values())
        return (
            *SHARED_ASSUMPTIONS,
            "The exact method is exact for its model alone: a bit's shares leak their Hamming "
            "weight in one sample. A reduced order counts as fewer shares with the same word SNR.",
            f"The attack targets {self.operations.name}, with {tuples:,} tuples of shares whose "
            "information adds up. Averaging k repetitions of a tuple multiplies its SNR by k. Code "
            "with more operations or repetitions falls sooner.",
            *self.operations.stand_in,
        )

    def headline(self) -> str:
        if self.obstacle:
            return super().headline()
        return f"{super().headline()[:-1]} (the word's is {self.word_snr:.3g}):"

    def facts(self) -> dict[str, Any]:
        bits = None if self.obstacle else self.log2_encoding(self.snr, self.security_order)
        return super().facts() | {
            "word_snr": json_number(self.word_snr),
            "operations": self.operations.name,
            "noise_variance": None if self.obstacle else 0.25 / self.snr,
            "log10_information": bits and bits * math.log10(2),
            "tuples": {str(k): count for k, count in self.operations.tuples(self.shares).items()},
        }

    def _plotted(self, snr: float) -> dict[str, float]:
        # The reductions are those of Figure 2 of Journault and Standaert.
        orders = {self.security_order, *(divided_order(self.shares, f) for f in (1, 2, 4))}
        falling = sorted(orders, reverse=True)
        return {f"one tuple at order {order}": self.log2_encoding(snr, order) for order in falling}

    @property
    def _snr_label(self) -> str:
        return f"SNR of one share (the word's is {self.shares} times as much)"
