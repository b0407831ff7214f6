"""What the methods' results have in common, and the shares or noise that a target needs."""

import math
from abc import abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, ClassVar

from ...errors import InputError, Notice, notices
from ...errors.wording import counted
from ..figures import Plot
from ..results import Result, json_number, json_of, json_value
from .conversion import HIGHEST_SNR, LOWEST_SNR
from .masking import MOST_SHARES, Operations, OrderRule
from .plots import DIGITS_PER_BIT, STYLES, SnrPlot
from .sharing import log2_encoding_information

# 2^-40 of the range of SNRs, in logarithms.
SNR_BISECTIONS = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundResult(Result):
    """The least number of traces that an attack needs, or a paper's estimate of it.

    The JSON has these under the same names, but for `log2_lead`. It adds `method`, `success`,
    `layout`, and `operations`, which says whose counts were taken.

    log2_traces: Its log2 for each adversary, or None if there is no bound. The keys are `ideal`,
        `reduced` and `horizontal`; for the exact method `one_tuple`, `all_tuples` and `averaging`.
    lead: The key to quote, whose value is `log2_lead`, and as a count `traces`. An estimate has
        none of the three.
    snr: One share's SNR. `snr_source` says how it was found, and `hi` is that share's
        hypothetical information in bits.
    shares: The masking that is bounded, and `security_order` the order that it is taken to keep.
    profile: What the traces showed, or None. `in_mean` and `in_variance` are upper limits for the
        `strongest` bit, and add up to `snr`. `held_out` is the SNR that a fit to half of the
        `n_traces` reached on the other half, and `credited` the fraction of the noise that counts.
    needs: With `target_bits`, `needs.each` has for each adversary the least `shares` that reach
        the target, and the highest `snr` that does, with its `noise_factor`. None means that
        nothing does.

    The JSON of the exact method adds `word_snr`, `noise_variance`, one tuple's `log10_information`
    and the count of `tuples` for each number of repetitions.
    """

    title = "Measurement bound"
    method: ClassVar[str]
    most_shares: ClassVar[int] = MOST_SHARES
    # How its figures are to be taken, to follow a count of traces.
    aim: ClassVar[str]
    # What the names of its plots' files start with.
    plot_prefix: ClassVar = ""

    snr: float
    shares: int
    security_order: int
    snr_source: str = field(repr=False)
    operations: Operations = field(repr=False)
    # Why that SNR cannot carry a bound. There are then no figures.
    obstacle: str | None = field(default=None, repr=False)
    inherited: tuple[Notice, ...] = field(default=(), repr=False)
    needs: "Needs | None" = field(default=None, repr=False)

    @property
    def hi(self) -> float | None:
        """One share's hypothetical information, in bits."""
        return None if self.obstacle else self.hi_at(self.snr)

    def hi_at(self, snr: float) -> float:
        return 2 ** log2_encoding_information(1, 0.25 / snr)

    @property
    @abstractmethod
    def adversaries(self) -> dict[str, str]:
        """Each key of `log2_traces`, in words."""

    @abstractmethod
    def log2_information(self, snr: float) -> dict[str, float]:
        """log2 of what a measurement tells each adversary, were one share's SNR `snr`."""

    def log2_traces_at(self, snr: float) -> dict[str, float]:
        return {name: max(0.0, -bits) for name, bits in self.log2_information(snr).items()}

    @cached_property
    def log2_traces(self) -> dict[str, float] | None:
        """log2 of the measurements that each adversary needs; None for no bound."""
        return None if self.obstacle else self.log2_traces_at(self.snr)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return (*dict.fromkeys(self.inherited), *(() if self.obstacle else self._own_warnings()))

    def _own_warnings(self) -> list[Notice]:
        return [] if self.security_order else [notices.order_zero()]

    def rows(self) -> list[tuple[str, str]]:
        """Each adversary in words, with its figure."""
        figures = (self.log2_traces or {}).items()
        return [(self.adversaries[name], self.written(bits)) for name, bits in figures]

    @staticmethod
    def written(bits: float) -> str:
        return power(bits, 2)

    def headline(self) -> str:
        if self.obstacle:
            return f"No estimate by the {self.method} method: {self.obstacle}."
        return (
            f"The {self.method} method is a paper's estimate, which an attack can beat. Its traces "
            f"for {counted(self.shares, 'share')}, at one share's SNR of {self.snr:.3g}:"
        )

    def sentence(self) -> str:
        figures = (self.log2_traces or {}).items()
        listed = ", ".join(f"{power(bits, 1)} ({self.adversaries[name]})" for name, bits in figures)
        return f"{self.headline()} {listed}." if listed else self.headline()

    def __str__(self) -> str:
        if self.log2_traces is None:
            return self.headline()
        lines = [f"  {figure:<9} {adversary}" for adversary, figure in self.rows()]
        return "\n".join([self.headline(), *lines, self.snr_source, *self._remarks()])

    def _remarks(self) -> list[str]:
        """The lines that end its text."""
        return [*self.operations.stand_in, *(["", str(self.needs)] if self.needs else [])]

    def facts(self) -> dict[str, Any]:
        names = "method", "snr", "snr_source", "hi", "shares", "security_order", "log2_traces"
        return json_of(self, *names, "needs")

    def sentences(self) -> list[str]:
        return [self.sentence()]

    def plots(self, name: str) -> dict[str, Plot]:
        if self.obstacle:
            return {}
        plots = {"information": self._plot_information(), "measurements": self.plot()}
        return {self.plot_prefix + key: plot for key, plot in plots.items()}

    def plot(self) -> Plot:
        """Return a figure of the measurements against SNR, with this SNR marked."""

        def written(bits: float) -> str:
            return f"$2^{{{bits:.1f}}}$" if round(bits, 1) else "1 trace"

        plot = self._new_plot(1)
        curves = plot.sweep(self.log2_traces_at)
        for (name, label), style in zip(self.adversaries.items(), STYLES, strict=False):
            plot.draw(curves[name], style, label, written)
        target = self.needs and self.needs.target_bits
        return plot.finish(self._snr_label, f"log2 of the traces, {self.aim}", target)

    def _plot_information(self) -> Plot:
        def written(bits: float) -> str:
            digits = bits * DIGITS_PER_BIT
            return f"$10^{{{digits:.2f}}}$ bits" if round(digits, 2) else "1 bit"

        plot = self._new_plot(DIGITS_PER_BIT)
        for (label, bits), style in zip(plot.sweep(self._plotted).items(), STYLES, strict=False):
            plot.draw(bits, style, label, written)
        return plot.finish(self._snr_label, "log10 of the information in bits")

    @abstractmethod
    def _plotted(self, snr: float) -> dict[str, float]:
        """log2 of the information on each curve of its plot, by their labels."""

    @property
    def _snr_label(self) -> str:
        return "SNR of one share"

    def _new_plot(self, per_bit: float) -> SnrPlot:
        if self.obstacle:
            raise InputError(f"there is no bound to plot: {self.obstacle}.")
        return SnrPlot(self.snr, per_bit)


def power(bits: float, digits: int) -> str:
    """Write 2 ** `bits` measurements.

    >>> power(59.081, 2), power(0, 2)
    ('2^59.08', '1')
    """
    return f"2^{bits:.{digits}f}" if round(bits, digits) else "1"


def readable(bits: float) -> str:
    """Write a lower limit of 2 ** `bits` traces as a count to say aloud, never as more than it is.

    >>> [readable(math.log2(count)) for count in (1, 83.6, 869, 7_328, 2.58e7, 3.54e14, 2**59.08)]
    ['1', '84', '860', '7,300', '25 million', '350 trillion', '2^59']
    """
    if bits >= math.log2(1e15):
        return f"2^{math.floor(bits)}"
    # No attack takes part of a trace.
    count = math.ceil(2**bits - 1e-6)
    count -= count % 10 ** max(0, len(str(count)) - 2)
    for size, word in ((10**12, "trillion"), (10**9, "billion"), (10**6, "million")):
        if count >= size:
            return f"{count / size:g} {word}"
    return f"{count:,}"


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
        each = {name: json_value(need) for name, need in self.each.items()}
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
