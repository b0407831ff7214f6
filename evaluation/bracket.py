"""The bound beside an attack: at least so many traces are needed, and so many were enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ..analysis import figures
from ..analysis.attacks.ranking.experiments import holds_from
from ..analysis.attacks.templates.attacking import AttackResult
from ..analysis.attacks.templates.profile_result import ProfileResult
from ..analysis.bounds.fano import FanoBound
from ..analysis.bounds.result import readable
from ..analysis.figures import Plot
from ..analysis.results import Result, Verdict, json_of
from ..errors import Notice, notices
from ..errors.wording import counted

# The chance that an attack which only meets the bound is taken to beat it.
BEATEN_ALPHA = 1e-3


@dataclass(frozen=True)
class Bracket(Result):
    """`bound` is for the tested number of shares. Without an `attack`, `obstacle` says why.

    `profile` has the templates, if the evaluation made them. An attack that succeeds is a leak
    only if it is `gated`, which is to say of an order that the t-test was asked about: masked code
    always gives way at the order of its shares.
    """

    title = "Bound and attack"

    bound: FanoBound
    attack: AttackResult | None = None
    profile: ProfileResult | None = None
    obstacle: str | None = None
    gated: bool = False

    @property
    def at_least(self) -> float | None:
        return self.bound.traces

    @property
    def _reliable(self) -> int | None:
        """The traces with which the key came first as often as the bound supposes."""
        tries = self.attack and self.attack.experiments
        return tries and holds_from(tries.counts, tries.key_success_rate >= self.bound.success)

    @property
    def enough(self) -> int | None:
        """Those of the experiments, or else of the one attack, if it found the key."""
        attack = self.attack
        if self._reliable or not attack or not attack.recovered:
            return self._reliable
        return holds_from(attack.counts, (attack.rank_history == 1).all(axis=1)) or attack.n_traces

    @cached_property
    def beaten_at(self) -> int | None:
        """The traces under the bound with which the key, or a part of it, was found too often."""
        if not self.attack or not self.at_least:
            return None
        counts = [self.enough] if self.enough else []
        if tries := self.attack.experiments:
            (n_tries, _, n_parts), wins = tries.ranks.shape, (tries.ranks == 1).sum(0).max(axis=1)
            bits = self.attack.templates.n_values.bit_length() - 1
            allowed = self.bound.success_within(tries.counts, tries.n_guesses, bits)
            chances = special.bdtrc(wins - 1, n_tries, allowed) * n_parts
            often = wins >= self.bound.success * n_tries
            counts += tries.counts[often & (chances < BEATEN_ALPHA)].tolist()
        return min((count for count in counts if count < self.at_least * (1 - 1e-9)), default=None)

    @property
    def leakage(self) -> Verdict | None:
        if self.beaten_at:
            return "leak"
        return self.attack.leakage if self.attack and self.gated else None

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return (notices.bound_beaten(self.beaten_at, self._limit),) if self.beaten_at else ()

    @property
    def _limit(self) -> str:
        return readable(self.bound.log2_lead or 0)

    def report_title(self) -> str:
        if self.beaten_at:
            return "An attack beat the bound: do not rely on it"
        return self.attack.headline() if self.attack else self.title

    def sentences(self) -> list[str]:
        if not self.attack:
            return [f"No attack was run: {self.obstacle}"]
        return [f"{self.headline()} {self._outcome(self.attack)}"]

    def headline(self) -> str:
        """Both ends of the bracket, where an attack was run."""
        assert self.attack
        if self.beaten_at:
            return (
                f"An attack beat the bound: it found parts of the key in "
                f"{counted(self.beaten_at, 'trace')}, where the bound says at least {self._limit}. "
                "So the device leaks more than the bound assumes."
            )
        enough, tried = self.enough, self.attack.n_traces
        upper = f"{tried:,} were not enough for ours"
        if self.attack.recovered is None:
            upper = f"it is open whether {tried:,} were enough for ours"
        if enough:
            upper = f"{enough:,} {'was' if enough == 1 else 'were'} enough"
        if self.at_least is None:
            return f"No lower limit on the traces of an attack was found; {upper}."
        traces = "trace" if self._limit == "1" else "traces"
        return (
            f"An attack on the tested code needs at least {self._limit} {traces}, "
            f"{'and' if enough else 'but'} {upper}."
        )

    def meaning(self) -> str:
        """What the headline's two figures are, for a reader who sees nothing else."""
        if self.beaten_at or not (self.at_least and self.enough):
            return ""
        return (
            "The first figure is a bound for one key bit, under the assumptions below. The second "
            "is what our attack took, and a better one may take fewer."
        )

    def _outcome(self, attack: AttackResult) -> str:
        how = f"Templates of {attack.templates.variable}"
        what = "the whole key" if attack.key else "their part of the key"
        if self._reliable and (tries := attack.experiments):
            rate = f"{self.bound.success * 100:.10g}% or more of {len(tries.ranks)}"
            found = f"{how} found {what} in {rate} attacks of {counted(self._reliable, 'trace')}."
            fewer = holds_from(tries.counts, tries.search_success_rate >= self.bound.success)
            if attack.key and fewer and fewer < self._reliable:
                search = f"a search of 2^{tries.search_bits} keys"
                found += f" With {search}, it takes only {counted(fewer, 'trace')}."
            return found
        if self.enough:
            tried = attack.found_at or 1
            search = f", after a search of {tried:,} keys" * (tried > 1)
            return f"{how} found {what} in one attack{search}."
        if attack.recovered is None:
            check = "Try more of its parts" if attack.ranks else "Give the key, or the ciphertexts"
            return f"{how} gave a guess at {what} that cannot be confirmed. {check}."
        if n_found := int(np.sum(attack.significant & np.equal(attack.ranks or 0, 1))):
            parts = f"{n_found} of {len(attack.scores)} {attack.target.unit}s"
            return f"{how} found {parts}, and left {what} at rank {attack.log2_rank}."
        rank = f", and left {what} at rank {attack.log2_rank}" if attack.log2_rank else ""
        return f"{how} failed{rank}.{self._weakness()} That is no proof of security."

    def _weakness(self) -> str:
        if not self.profile or self.profile.informative.all():
            return ""
        templates, weak = self.profile.templates, int(np.sum(~self.profile.informative))
        blindly = ", without the masks" * (templates.order > 1)
        return (
            f" They were learnt from {templates.n_traces:,} traces{blindly}, and {weak} of "
            f"{len(templates.shares)} are no better than noise."
        )

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    @property
    def assumptions(self) -> list[str]:
        return self.attack.assumptions if self.attack else []

    def facts(self) -> dict[str, Any]:
        own = json_of(self, "at_least", "enough", "beaten_at", "obstacle", "profile")
        return own | json_of(self.bound, "shares", "success") | {"beaten": bool(self.beaten_at)}

    def arrays(self) -> dict[str, Any]:
        return self.attack.arrays() if self.attack else {}

    def plots(self, name: str) -> dict[str, Plot]:
        plots = {name: self.plot()} if self.attack else {}
        return plots | ({f"{name}-templates": self.profile.plot()} if self.profile else {})

    def plot(self) -> Plot:
        """Return a matplotlib figure of the attack's ranks against traces, with the bound."""
        if not self.attack:
            return self.bound.plot()
        tries = self.attack.experiments
        plot = tries.plot() if tries else self.attack.plot_ranks()
        # A bound far beyond the traces would squeeze them into a corner.
        if self.at_least and self.at_least < 100 * self.attack.n_traces:
            for panel in plot.axes:
                label = f"the bound: {self._limit}" if panel is plot.axes[0] else None
                panel.axvline(self.at_least, color=figures.GREEN, linewidth=1.6, label=label)
            figures.legend_above(plot.axes[0], 3)
        return plot
