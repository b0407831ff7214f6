"""A lower limit on the traces of any attack, from Fano's inequality.

To guess a key bit with a chance P, an attack must have learnt 1 - h(P) bits of it, where h is the
binary entropy. A trace tells at most I, so N ≥ (1 - h(P)) / I (de Chérisey, Guilley, Rioul and
Piantanida, "Best Information is Most Successful").
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from ...errors import InputError, Notice, notices
from ...errors.wording import counted
from .. import figures
from ..figures import GREEN, GREY, Plot
from ..metrics.models import Templates
from ..results import json_number
from . import sharing
from . import sharing as best_attack
from . import sharing as encoding
from .conversion import LOWEST_SNR
from .masking import MOST_SHARES, Operations
from .plots import (
    STYLES,
    draw_curve,
    draw_target,
    finish_panel,
    plot_information,
    snr_sweep,
)
from .profile.passes import ShareProfile
from .result import BoundResult, readable

DEFAULT_SUCCESS, DEFAULT_LAYOUT = 0.9, "parallel"
# A profile is too small if its uncertainty alone lowers the bound by this many powers of 2.
COSTLY_DOUBT = 2


def require_attack(success: float, layout: str) -> None:
    if not 0.5 < success < 1:
        raise InputError(
            f"the chance of success cannot be {success:g}: a blind guess of a bit has 0.5. Give "
            "one above 0.5 and below 1, such as 0.9."
        )
    if layout not in sharing.LAYOUTS:
        raise InputError(f"'{layout}' is not a layout. Write {' or '.join(sharing.LAYOUTS)}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class FanoBound(BoundResult):
    """`lead` is the key of `log2_traces` to quote. `profile` is None where the SNR was given."""

    method = "fano"
    most_shares = MOST_SHARES

    success: float
    layout: str
    lead: str
    operations: Operations = field(repr=False)
    profile: ShareProfile | None = field(default=None, repr=False)

    @property
    def aim(self) -> str:
        return "by the bound"

    @property
    def hi(self) -> float | None:
        return (
            None if self.obstacle else 2 ** encoding.log2_encoding_information(1, 0.25 / self.snr)
        )

    @property
    def lead_order(self) -> int:
        return self.shares - 1 if self.lead == "ideal" else self.security_order

    @property
    def log2_lead(self) -> float | None:
        return self.log2_traces[self.lead] if self.log2_traces else None

    def effective_snr(self, snr: float, order: int) -> float:
        """Return the SNR of each of the `order` + 1 shares that are left, as one in the mean.

        Shares that recombine lose none of their signal, so the word keeps its SNR.
        """
        snr, found = snr * self.shares / (order + 1), self.profile
        if found and self.layout == "parallel" and math.isfinite(found.snr):
            left = min(order + 1, encoding.MOST_INTEGRATED)
            parts = found.in_variance / found.snr, found.peak / found.snr
            snr *= sharing.variance_gain(left, *parts)
        return snr

    def log2_information(self, snr: float) -> dict[str, float]:
        def one(snr: float, order: int) -> float:
            return sharing.log2_information(self.layout, order + 1, self.effective_snr(snr, order))

        ideal, order = one(snr, self.shares - 1), self.security_order
        reduced = max(ideal, one(snr, order))
        each = [
            math.log2(count) + one(repeats * snr, order)
            for repeats, count in self.operations.handled(self.shares).items()
        ]
        horizontal = max(reduced, float(np.logaddexp2.reduce(each)))
        # No trace tells more of a bit than the bit.
        return {"ideal": ideal, "reduced": reduced, "horizontal": min(0.0, horizontal)}

    def log2_traces_at(self, snr: float) -> dict[str, float]:
        # 1 - h(P), in a form that keeps its digits near P = 0.5.
        needed = special.rel_entr([self.success, 1 - self.success], 0.5).sum() / math.log(2)
        log2_needed = math.log2(max(needed, 1e-300))
        return {
            key: max(0.0, log2_needed - bits) for key, bits in self.log2_information(snr).items()
        }

    @property
    def adversaries(self) -> dict[str, str]:
        order = f"order {self.security_order}"
        return {
            "ideal": f"one sharing, at the full order {self.shares - 1}",
            "reduced": f"one sharing, at {order}",
            "horizontal": f"every operation of {self.operations.name}, at {order}",
        }

    @staticmethod
    def written(bits: float) -> str:
        return readable(bits)

    def headline(self) -> str:
        if self.log2_lead is None:
            return f"No bound on an attack: {self.obstacle}."
        count, shares = readable(self.log2_lead), counted(self.shares, "share")
        goal = f"find a key bit {self.success * 100:.10g}% of the time"
        if count == "1":
            return f"Nothing is guaranteed for {shares}: the bound is 1 trace."
        return f"Any attack on {shares} needs at least {count} traces to {goal}."

    def premise(self) -> str:
        """The assumptions of the leading figure, in a sentence. Without noise, none matters."""
        if math.isinf(self.snr):
            return self.snr_source
        uses = "one sharing of the bit in each trace"
        if self.lead == "horizontal":
            uses = f"every operation of {self.operations.name}"
        masking = f"{sharing.LAYOUTS[self.layout]}, security order {self.lead_order}, "
        return (
            f"That assumes an SNR of at most {self.snr:.3g} for each share, "
            f"{masking * (self.shares > 1)}and an attack that uses {uses}."
        )

    def sentence(self) -> str:
        return self.headline() if self.obstacle else f"{self.headline()} {self.premise()}"

    def __str__(self) -> str:
        if self.log2_traces is None:
            return self.headline()
        lines, figures = [self.headline(), self.premise()], self.log2_traces
        lines += [self.snr_source] if self.profile and math.isfinite(self.snr) else []
        shown = readable(figures[self.lead])
        also = "also " * (self.security_order < self.lead_order)
        conditions = {
            "reduced": f"If the order falls to {self.security_order}",
            "horizontal": f"If an attack {also}uses every operation of {self.operations.name}",
        }
        for name, condition in conditions.items():
            if figures[name] < figures[self.lead] and readable(figures[name]) != shown:
                shown = readable(figures[name])
                lines.append(f"  {condition}, the bound is {shown}.")
        return "\n".join([*lines, *(["", str(self.needs)] if self.needs else [])])

    @property
    def assumptions(self) -> tuple[str, ...]:
        if self.obstacle:
            return ()
        measured = (
            "Each share leaks at most as the strongest bit of the profile does, in the samples "
            "that were profiled. A better probe or alignment, or knowledge of what else the "
            "device does, removes noise that is credited here. Bits leak alone, joined within a "
            "byte, or as the XOR of two bytes; other mixes of bytes count as noise. Under a fixed "
            "key, a leak of the text XOR the key passes for the text's, and is not counted. A leak "
            "in the variance that is too weak to be seen counts as one in the mean. Shares that "
            "are seen to leak there raise it, each by the same amount or factor."
        )
        return (
            "The masks are uniform and fresh. Up to the security order the shares leak "
            f"independently, {sharing.LAYOUTS[self.layout]}. A reduced order counts as fewer "
            "shares with the same word SNR.",
            measured
            if self.profile
            else "The SNR is that of all of a share's samples together, and the noise is Gaussian.",
            f"The horizontal figure adds up the sharings of {self.operations.name} as if they were "
            "independent. One that is handled k times has k times the SNR, and a multiplication "
            "handles its operands once for each share.",
        )

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings, found = list(dict.fromkeys(self.inherited)), self.profile
        if self.log2_lead is None:
            return tuple(warnings)
        if self.shares > 1 and not self.lead_order:
            warnings = list(super().warnings)
        if found and found.too_small:
            warnings.append(notices.profile_too_small(needed=found.least_traces))
        elif found and math.isfinite(found.snr) and not found.joins_bits:
            reached = max(found.held_out / found.credited, LOWEST_SNR)
            if self.log2_traces_at(reached)[self.lead] > self.log2_lead + COSTLY_DOUBT:
                warnings.append(notices.profile_too_small(snr_between=(reached, found.snr)))
        return tuple(warnings)

    def facts(self) -> dict[str, Any]:
        bits = self.log2_lead
        return super().facts() | {
            "success": self.success,
            "layout": self.layout,
            "lead": self.lead,
            "traces": None if bits is None else json_number(2 ** min(bits, 1_023.9)),
            "profile": self.profile and self.profile.to_json(),
        }

    def plots(self, name: str) -> dict[str, Plot]:
        if self.obstacle:
            return {}
        return {"information": plot_sharing_information(self), "measurements": self.plot()}

    def plot(self) -> Plot:
        """Return a figure of the bound, the papers' estimate and the best attack, against SNR."""
        return plot_bound(self)


def plot_bound(result: FanoBound) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, at = snr_sweep(result)
    points, digits = [result.log2_traces_at(snr) for snr in snrs], math.log10(2)
    others = iter(STYLES[1:])
    for name, text in _distinct(result).items():
        bits = np.array([point[name] for point in points])
        leads = text == _adversary(result, result.lead)
        label = f"the bound ({text})" if leads else f"bound for {text}"
        if at is not None:
            count = re.sub(r"2\^(\d+)", r"$2^{\1}$", readable(bits[at]))
            label += f": {count} trace{'s' * (count != '1')}"
        style = STYLES[0] if leads else next(others)
        draw_curve(panel, snrs, bits * digits, at, style, label, width=2.6 if leads else 1.1)

    order = result.lead_order
    power = [-order * math.log10(_one_share_hi(snr)) for snr in snrs]
    label = f"papers' estimate (power method at order {order})"
    panel.plot(snrs, power, "-.", color=GREY, linewidth=1.1, label=label)
    attacks = [
        (result.layout, order + 1, result.effective_snr(snr, order), result.success) for snr in snrs
    ]
    normal = np.array([best_attack.log2_approximated(*each) for each in attacks]) * digits
    counts = np.array([best_attack.simulated(*each) for each in attacks], float)
    # The approximation is drawn where simulation takes too long.
    normal[np.isfinite(counts)] = np.nan
    label = f"best attack (one sharing at order {order})"
    panel.plot(snrs, np.log10(counts), "x", color=GREEN, markersize=5, label=f"{label}, simulated")
    panel.plot(snrs, normal, color=GREEN, linewidth=1.1, label=f"{label}, approximated")
    draw_target(panel, result, digits)
    panel.locator_params(axis="y", integer=True)
    panel.yaxis.set_major_formatter("$10^{{{x:.0f}}}$")
    finish_panel(panel, result, f"traces for {result.success * 100:.10g}% success")
    return plot


def plot_sharing_information(result: FanoBound) -> Plot:
    snrs, at = snr_sweep(result)
    points = [result.log2_information(snr) for snr in snrs]
    curves = {text: [each[name] for each in points] for name, text in _distinct(result).items()}
    return plot_information(result, snrs, at, curves)


def _adversary(result: FanoBound, name: str) -> str:
    order = result.shares - 1 if name == "ideal" else result.security_order
    repeats = name == "horizontal" and result.operations.handled(result.shares) != {1: 1}
    return f"{'all operations' if repeats else 'one sharing'} at order {order}"


def _distinct(result: FanoBound) -> dict[str, str]:
    """Return the adversaries whose curves differ. An order above the leading one is no bound."""
    names = [name for name in result.adversaries if name != "ideal" or result.lead == "ideal"]
    return {name: text for text, name in {_adversary(result, n): n for n in names}.items()}


def _one_share_hi(snr: float) -> float:
    return min(1.0, Templates.of_one_bit(snr).hypothetical_information())
