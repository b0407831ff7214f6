"""The outcome of any attack, as words, tables, JSON and figures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....errors.wording import aligned
from ...figures import Plot, new_plot
from ...results import json_of
from ...variables.names import OTHER_CIPHERS
from ..ranking.experiments import holds_from
from ..ranking.histograms import ACCURACY, KeyRank
from ..ranking.plots import draw_by_traces, draw_key_rank, draw_rank_axis
from ..targets import KeyParts
from .outcome import KeyOutcome

NO_PROOF = "A failed attack is no proof of security."
MOST_ROWS, PARTS_ACROSS = 64, 16
MOST_SEARCH_BITS = 40


@dataclass(frozen=True, eq=False)
class KeyRecovery(KeyOutcome):
    """A subclass gives `title` and `method`, and extends `row`, `cells`, `facts` and `findings`."""

    def report_title(self) -> str:
        return self.headline()

    def headline(self) -> str:
        """The outcome in a few words."""
        what = "Key" if self.key else "Part of the key"
        if self.recovered:
            return f"{what} recovered" + " by a search" * ((self.found_at or 1) > 1)
        if not self.ranks:
            return self._headline_without_key(what)
        if self.recovered is None:
            return "The right guess comes first, but perhaps by luck"
        if self.beats_chance and self.within_search:
            return f"{what} within reach of a search: rank {self.log2_rank}"
        if self.beats_chance:
            return f"Key not recovered, but it leaks: rank {self.log2_rank} of {self._all_keys}"
        if self._ranks_low:
            return f"Key not recovered, but it may leak: rank {self.log2_rank} of {self._all_keys}"
        found = self.ranks.count(1)
        some = f": {found} of {len(self.ranks)} {self.target.unit}s right"
        return "Key not recovered" + some * bool(found)

    def _headline_without_key(self, what: str) -> str:
        unsure = self.recovered is None
        return f"{what} guessed, but not confirmed" if unsure else "Key not recovered"

    @property
    def _all_keys(self) -> str:
        return f"2^{round(self.log2_keys, 1):g}"

    def method(self) -> str:
        """The first sentence: what was tried, on how many traces."""
        return f"{self.title} on {self.target}, in {self.n_traces:,} traces."

    def findings(self) -> list[str]:
        """A subclass's own sentences, after those on the key and its rank."""
        return []

    def sentences(self) -> list[str]:
        lines = [self.method()]
        if self.key:
            name = "Key" if self.recovered else "Best guess"
            lines.append(f"{name}: {self.key}. {self._search_sentence()}")
        elif part := self.key_part:
            lines.append(self._part_sentence(part))
        if self.tied and not self.confirmed:
            lines.append(
                f"The best guess ties with another in {len(self.tied):,} of {len(self.scores):,} "
                f"{self.target.unit}s. The model cannot tell those apart, so the pick is arbitrary."
            )
        if self._given_is_wrong:
            lines.append("The known key differs from it, and is wrong. The ranks are of that key.")
        if self.ranks and self.log2_rank:
            lines.append(self._ranks_sentence(self.ranks))
            if len(self.ranks) > 1 and self.log2_rank.high:
                lines.append(self._key_rank_sentence(self.log2_rank))
        lines += self.findings()
        if len(self.scores) > MOST_ROWS:
            lines.append(f"The table has the {MOST_ROWS} least certain {self.target.unit}s.")
        if self.experiments:
            lines.append(self.experiments.sentence())
        if self.search and self.search.pair:
            lines.append("To check the key elsewhere: {} encrypts to {}.".format(*self.search.pair))
        failed = self.recovered is False or not (self.recovered or self.significant.mean() > 0.5)
        return lines + [NO_PROOF] * (failed and not self.beats_chance)

    @property
    def _given_is_wrong(self) -> bool:
        found, given = self._found, self.right
        return found is not None and given is not None and found.tolist() != given.tolist()

    @property
    def first_from(self) -> int | None:
        """The noted count of traces from which every right guess stays first, if there is one."""
        if self._followed is None or len(self.counts) == 1:
            return None
        return holds_from(self.counts, (self.rank_history == 1).all(axis=1))

    def _part_sentence(self, part: dict[str, str | None]) -> str:
        text = f"{'Found' if self.recovered else 'Best guess at'} {part['name']}: {part['hex']}."
        if self.search:
            return f"{text} {self._search_sentence()}"
        if part["next"]:
            text += f" For the whole key, go on: --variable {part['next']} --known {part['hex']}"
        return text

    def _search_sentence(self) -> str:
        if self.search is None or not isinstance(self.target, KeyParts):
            return "The set has no input with its output to try it on: add them with --column."
        tried, proof = self.search.tried, self.target.cipher.key_proof
        if self.confirmed:
            place = f" The search found it at place {tried:,}." * (tried > 1)
            return f"It {proof}.{place}"
        others = f", nor does any of the {tried:,} likeliest" * (tried > 1)
        text = f"It does not fit{others}: the right key of {self.target.cipher} {proof}."
        # The first round of a longer key looks just so.
        assumed = self.right is None and "." not in self.target.variable.name
        return text + f" {OTHER_CIPHERS}" * bool(assumed and self.significant.all())

    def _ranks_sentence(self, ranks: list[int]) -> str:
        since = f", from {self.first_from:,} traces on" if self.first_from else ""
        if len(ranks) == 1:
            return f"The right guess has rank {ranks[0]} of {self.target.n_guesses:,}{since}."
        worst = f"; its worst rank is {max(ranks)}" * (max(ranks) > 1)
        first = f"{ranks.count(1)} of {len(ranks)} {self.target.unit}s"
        return f"The known key comes first in {first}{since}{worst}."

    def _key_rank_sentence(self, rank: KeyRank) -> str:
        what = "The whole key has" if self.key else f"Together, these {self.target.unit}s have"
        text = f"{what} rank {rank}, of {self._all_keys}."
        if rank.tied:
            text += " The limits are far apart because many keys tie with it, or all but tie."
        elif rank.high - rank.low > ACCURACY:
            text += " With so many parts, closer limits would take too long."
        if self.beats_chance and not self.confirmed:
            text += " That is far better than chance."
            if self.within_search and self.key and self.search is None:
                text += " An attacker with one plaintext and its ciphertext would find it."
            elif self.search and self.search_bits < rank.high <= MOST_SEARCH_BITS:
                text += f" The search ends at 2^{self.search_bits} keys: raise --search to find it."
        elif self._ranks_low and not self.beats_chance:
            text += (
                f" But its {self.target.unit}s repeat, so a leak of the text alone could do that. "
                "Capture again under a random key."
            )
        return text

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each part's best guess, as the JSON's `bytes` has it."""
        return [self.row(at) for at in range(len(self.guesses))]

    def row(self, at: int) -> dict[str, Any]:
        rank = self.ranks and self.ranks[at]
        return {"byte": self.target.parts[at], "guess": int(self.guesses[at]), "rank": rank}

    def cells(self, row: dict[str, Any]) -> dict[str, str]:
        """A subclass's own columns of `tables`, by their heads."""
        return {}

    def tables(self) -> list[list[tuple[str, ...]]]:
        """Return `rows` as text, under a row of heads. Bare guesses lie side by side instead."""
        guess = self.target.guess.name if isinstance(self.target, KeyParts) else "guess"
        table = [(self.target.unit, guess, *self.cells(self.rows[0]), "rank")]
        for row in (self.rows[at] for at in sorted(self.weakest[:MOST_ROWS])):
            cells = self.cells(row).values()
            table.append((str(row["byte"]), f"{row['guess']:02x}", *cells, str(row["rank"])))
        heads, *rows = table if self.ranks else [row[:-1] for row in table]
        if self.cells(self.rows[0]):
            return [[heads, *rows]]
        groups = (rows[at : at + PARTS_ACROSS] for at in range(0, len(rows), PARTS_ACROSS))
        return [list(zip(heads, *group, strict=True)) for group in groups]

    def __str__(self) -> str:
        answer = [f"{self.headline()}.", *self.sentences()]
        return "\n\n".join("\n".join(lines) for lines in (answer, *map(aligned, self.tables())))

    def facts(self) -> dict[str, Any]:
        names = "key", "ranks", "log2_rank", "log2_keys", "confirmed", "recovered", "found_at"
        history = {"n_traces": self.counts.tolist(), "ranks": self.rank_history.tolist()}
        limits = self.log2_rank_history
        whole = (
            None
            if limits is None
            else {"low": limits[:, 0].tolist(), "high": limits[:, 1].tolist()}
        )
        return json_of(self, *names, "within_search", "n_traces", "alpha", "experiments") | {
            "variable": str(self.target),
            "key_part": self.key_part,
            "tied": self.tied,
            "keys_tried": self.search.tried if self.search else 0,
            "bytes": self.rows,
            "rank_history": history | {"log2_rank": whole},
        }

    def arrays(self) -> dict[str, Any]:
        """Return each guess's score, and the ranks."""
        names = "scores", "counts", "rank_history", "log2_rank_history"
        arrays = {name: each for name in names if (each := getattr(self, name)) is not None}
        for name in ("counts", "ranks", "log2_ranks") if self.experiments else ():
            arrays[f"experiments/{name}"] = getattr(self.experiments, name)
        return arrays

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"key": self.key or ""}

    def plots(self, name: str) -> dict[str, Plot]:
        plots = {f"{name}-ranks": self.plot_ranks()}
        if self.experiments:
            plots[f"{name}-experiments"] = self.experiments.plot()
        return plots

    def plot(self) -> Plot:
        return self.plot_ranks()

    def plot_ranks(self) -> Plot:
        """Return a matplotlib figure of the whole key's rank, if it has one, and each part's."""
        ranks, limits, unit = self.rank_history, self.log2_rank_history, self.target.unit
        if limits is None or ranks.shape[1] == 1:
            plot, panels = new_plot()
        else:
            plot, panels = new_plot(2, row_inches=2.8)
            band = limits.T, "between its limits"
            draw_key_rank(panels[0], self.counts, band, self.log2_keys, self.search_bits)
        worst = ranks.max(axis=1), f"the worst {unit}"
        draw_by_traces(panels[-1], self.counts, (ranks, f"each {unit}"), worst)
        whose = "the final best guess" if limits is None else "the right guess"
        draw_rank_axis(panels[-1], self.target.n_guesses, f"rank of {whose}")
        panels[-1].set_xlabel("traces")
        return plot
