"""The inverse question: how many shares, or how much noise, a target needs."""

import math
from bisect import bisect_left
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from ....errors import InputError
from ....errors.wording import counted
from ...results import json_number
from .conversion import HIGHEST_SNR, LOWEST_SNR
from .orders import OrderRule
from .result import BoundResult

# 2^-40 of the range of SNRs, in logarithms.
SNR_BISECTIONS = 40


@dataclass(frozen=True)
class Need:
    """Two ways to hold off one adversary. None stands for a way that cannot.

    `shares` is the least count at the present SNR. `snr` is one share's highest at the present
    count, which takes `noise_factor` times the present noise variance.
    """

    shares: int | None
    snr: float | None
    noise_factor: float | None


@dataclass(frozen=True)
class Needs:
    """What 2^`target_bits` measurements take, against each adversary of `bound`."""

    target_bits: float
    each: dict[str, Need]
    bound: BoundResult

    def headline(self) -> str:
        return f"What 2^{self.target_bits:g} traces take, {self.bound.aim}:"

    def rows(self) -> dict[str, tuple[str, str]]:
        """Each adversary's answer in shares, and its answer in noise."""
        rows, kept = {}, counted(self.bound.shares, "share")
        for name, need in self.each.items():
            shares = f"no count up to {self.bound.most_shares} shares"
            noise = f"no SNR down to {LOWEST_SNR:g} with {kept}"
            if need.snr is not None:
                noise = f"{kept} at one share's SNR of {need.snr:.3g}"
                if math.isfinite(self.bound.snr):
                    noise += f" ({need.noise_factor:.3g} times the noise variance)"
            shares = counted(need.shares, "share") if need.shares else shares
            rows[name] = f"{shares} at this SNR", noise
        return rows

    def __str__(self) -> str:
        lines = [
            f"  {name.replace('_', ' ') + ':':<12}{shares}, or {noise}"
            for name, (shares, noise) in self.rows().items()
        ]
        return "\n".join([self.headline(), *lines])

    def to_json(self) -> dict[str, Any]:
        each = {name: asdict(need) for name, need in self.each.items()}
        return {"target_bits": self.target_bits, **each}


def require_target(bits: float) -> None:
    if not 0 < bits <= 1_024:
        raise InputError(
            f"the target cannot be 2^{bits:g} measurements. Give its exponent, up to 1024: "
            "64 for 2^64."
        )


def needs(bound: BoundResult, order_of: OrderRule, bits: float) -> Needs:
    """`order_of` gives the security order of each share count that is tried."""
    each = {}
    for name in bound.adversaries:
        rule = (lambda shares: shares - 1) if name == "ideal" else order_of
        snr = _highest_snr(bound, name, bits)
        factor = snr and json_number(bound.snr / snr)
        each[name] = Need(_least_shares(bound, name, rule, bits), snr, factor)
    return Needs(bits, each, bound)


def _least_shares(bound: BoundResult, name: str, order_of: OrderRule, bits: float) -> int | None:
    # A share that adds no order only adds leaks.
    counts = sorted({order_of(count): count for count in range(bound.most_shares, 0, -1)}.values())

    @cache
    def bits_at(place: int) -> float:
        tried = replace(bound, shares=counts[place], security_order=order_of(counts[place]))
        return tried.log2_traces_at(bound.snr)[name]

    # Large counts are slow to compute, so the search doubles its way up before it halves.
    places = sorted(
        {min(2**power, len(counts)) - 1 for power in range(len(counts).bit_length() + 1)}
    )
    high = next((place for place in places if bits_at(place) >= bits), None)
    if high is None:
        # Where each share also adds handlings, the traces peak, maybe between two of those.
        best = max(places, key=bits_at)
        around = range(best // 2, min(2 * best + 1, len(counts) - 1))
        high = around.start + bisect_left(
            around, True, key=lambda at: bits_at(at + 1) <= bits_at(at)
        )
    if bits_at(high) < bits:
        return None
    return counts[bisect_left(range(high), bits, key=bits_at)]


def _highest_snr(bound: BoundResult, name: str, bits: float) -> float | None:
    """Halving keeps an SNR that does reach the target, where a root finder may stop past it."""
    good, bad = LOWEST_SNR, HIGHEST_SNR
    if bound.log2_traces_at(good)[name] < bits:
        return None
    for _ in range(SNR_BISECTIONS):
        middle = math.sqrt(good * bad)
        good, bad = (middle, bad) if bound.log2_traces_at(middle)[name] >= bits else (good, middle)
    return good
