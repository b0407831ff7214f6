"""What an attack found, and no more."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import Notice
from ...errors.wording import plural
from .. import figures
from ..figures import BLUE, DASHED, VERMILION, Plot
from ..results import Result, Verdict, json_of
from ..thresholds import t_threshold
from .correlation import TIE, GuessScores
from .experiments import PALE, Experiments, draw_by_traces, draw_rank_axis, holds_from
from .targets import KeyParts, Target

NO_PROOF = "A failed attack is no proof of security."


@dataclass(frozen=True, eq=False)
class CpaResult(Result):
    """Arrays have a row for each attacked byte, or one row for a `Hypothesis`.

    `confirmed` says whether `key` encrypts a plaintext of the set to its ciphertext, and is None
    where that could not be tried.
    """

    title = "Correlation analysis"

    _scores: GuessScores = field(repr=False)
    target: Target
    order: int
    alpha: float
    right: np.ndarray | None = field(repr=False)
    confirmed: bool | None = None
    experiments: Experiments | None = field(default=None, repr=False)
    notices: tuple[Notice, ...] = field(default=(), repr=False)

    @property
    def correlations(self) -> np.ndarray:
        """Bytes x guesses x samples, or at order 2 x pairs, as `numpy.triu_indices` lists them."""
        return self._scores.correlations

    @property
    def scores(self) -> np.ndarray:
        """Each guess's highest |correlation|: bytes x guesses."""
        return self._scores.history[-1]

    @property
    def guesses(self) -> np.ndarray:
        """The best guess for each byte; for the last round, of the last round key."""
        return self._scores.guesses

    @property
    def key(self) -> str | None:
        """The cipher's key by the best guesses, in hex. It takes guesses that hold all of it."""
        key = self.target.cipher_key(self.guesses) if isinstance(self.target, KeyParts) else None
        return None if key is None else key.tobytes().hex()

    @property
    def counts(self) -> np.ndarray:
        """The numbers of traces at which `rank_history` was noted."""
        return self._scores.counts

    @property
    def n_traces(self) -> int:
        return int(self.counts[-1])

    @cached_property
    def rank_history(self) -> np.ndarray:
        """Counts x bytes: the rank of the right guess, or if that is not known, of the best."""
        return self._scores.ranks(self.guesses if self.right is None else self.right)

    @property
    def ranks(self) -> list[int] | None:
        """The rank of each right guess, from 1, if they are known."""
        return None if self.right is None else self.rank_history[-1].tolist()

    @property
    def threshold(self) -> float:
        """The |correlation| that noise gives some guess of a byte with probability `alpha`."""
        degrees = self.n_traces - 2
        t = t_threshold(self.alpha, self.correlations[0].size, degrees=degrees)
        return 1 / math.hypot(1, math.sqrt(degrees) / t)

    @property
    def significant(self) -> np.ndarray:
        return self.scores.max(axis=1) > self.threshold

    @property
    def recovered(self) -> bool | None:
        """Whether all best guesses are right, by a pair or by the known key.

        It is None if neither can tell, or if so few bytes may be right by luck.
        """
        if not self.scores.any(axis=1).all():
            return False  # No guess scored, and the first of them, 00, is a common key byte.
        if self.confirmed or self.ranks is None:
            return self.confirmed
        if max(self.ranks) > 1:
            return False
        lucky = self.target.n_guesses ** -len(self.ranks) > self.alpha
        return None if lucky and not self.significant.any() else True

    def samples_of(self, point: int) -> list[int]:
        """Return the sample or the two behind a point, counted from the start of the input."""
        positions = self._scores.subject.axis.positions()
        if self.order == 1:
            return [positions[point]]
        return [positions[side[point]] for side in np.triu_indices(len(positions))]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each byte's best guess, as the JSON's `bytes` has it."""
        rows, runners_up = [], np.sort(self.scores)[:, -2]
        for at, (byte, guess) in enumerate(zip(self.target.parts, self.guesses, strict=True)):
            curve = self.correlations[at, guess]
            point = int(abs(curve).argmax())
            rows.append({
                "byte": byte,
                "guess": int(guess),
                "correlation": math.copysign(self.scores[at, guess], curve[point]),
                "samples": self.samples_of(point),
                "runner_up": float(runners_up[at]),
                "significant": bool(self.significant[at]),
                "rank": self.ranks and self.ranks[at],
            })  # fmt: skip
        return rows

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return (*self._scores.subject.warnings, *self.notices)

    @property
    def leakage(self) -> Verdict | None:
        """One right byte is a leak, and any significant guess may be."""
        right = np.equal(self.ranks or 0, 1)
        if self.recovered or (self.significant & right).any():
            return "leak"
        return "inconclusive" if self.significant.any() else None

    @property
    def suspect_order(self) -> int | None:
        return self.order if self.leakage else None

    @property
    def assumptions(self) -> list[str]:
        points = "one sample" if self.order == 1 else "one pair of samples in the window"
        return [
            "The traces are aligned, and were taken under one key, with random inputs.",
            f"The attack tries one model, {self.target}, on {points} at a time. Another model, a "
            "higher order, a profile or more traces may succeed where it fails.",
        ]

    def report_title(self) -> str:
        return self.headline()

    def headline(self) -> str:
        """The outcome in a few words."""
        n_parts, whole = len(self.rows), bool(self.key)
        what = "Key" if whole else "Part of the key"
        if self.recovered:
            return f"{what} recovered"
        if self.recovered is None and self.ranks:
            return "The right guess comes first, but perhaps by luck"
        found = self.ranks.count(1) if self.ranks else int(self.significant.sum())
        state = "right" if self.ranks else "significant"
        some = f": {found} of {n_parts} {self.target.unit}s {state}"
        if self.recovered is None and found:
            return f"{what} guessed, but not confirmed" + some * (found < n_parts)
        return "Key not recovered" + some * bool(found)

    def sentences(self) -> list[str]:
        lines = [
            f"Correlation at order {self.order} with {self.target}, in {self.n_traces:,} traces."
        ]
        if self.key:
            lines.append(f"{'Key' if self.recovered else 'Best guess'}: {self.key}. " + {
                True: "It encrypts a plaintext of the set to its ciphertext.",
                False: "It does not encrypt the set's plaintexts to their ciphertexts.",
                None: "The set has no plaintext with its ciphertext to try it on.",
            }[self.confirmed])  # fmt: skip
        if self.ranks:
            lines.append(self._ranks_sentence(self.ranks))
        lines.append(self._significance_sentence())
        lines += self._rivals_sentence()
        if self.experiments:
            lines.append(self.experiments.sentence())
        failed = self.recovered is False or not (self.recovered or self.significant.all())
        return lines + [NO_PROOF] * failed

    def _rivals_sentence(self) -> list[str]:
        if self.right is None or self.confirmed is not None or max(self.ranks or [1]) == 1:
            return []
        behind = self.scores.max(axis=1) - self.scores[np.arange(len(self.right)), self.right] > TIE
        if (self.significant & behind).any():
            return ["A significant guess differs from the given key: check that key."]
        return ["The model cannot tell the right guess from another."] * (not behind.any())

    def _ranks_sentence(self, ranks: list[int]) -> str:
        since = holds_from(self.counts, (self.rank_history == 1).all(axis=1))
        since = f", from {since:,} traces on" if since and len(self.counts) > 1 else ""
        if len(ranks) == 1:
            return f"The right guess has rank {ranks[0]} of {self.target.n_guesses:,}{since}."
        worst = f"; its worst rank is {max(ranks)}" * (max(ranks) > 1)
        first = f"{ranks.count(1)} of {len(ranks)} {self.target.unit}s"
        return f"The known key comes first in {first}{since}{worst}."

    def _significance_sentence(self) -> str:
        limit = f"the |r| of {self.threshold:.3g} that noise could give"
        weak = [str(row["byte"]) for row in self.rows if not row["significant"]]
        if not weak:
            caveat = " A wrong guess can do that too." * (not self.recovered)
            return f"{'Each' if len(self.rows) > 1 else 'The'} best guess exceeds {limit}.{caveat}"
        which = f" for {plural(self.target.unit, len(weak))} {', '.join(weak)}"
        if len(weak) == len(self.rows):
            which = f" for any {self.target.unit}" * (len(weak) > 1)
        right = " It is right all the same." * bool(self.recovered)
        return f"The best guess is not significant{which}: it stays under {limit}.{right}"

    def table(self) -> list[tuple[str, ...]]:
        """Return `rows` as text, under a row of heads."""
        guess = self.target.guess.name if isinstance(self.target, KeyParts) else "guess"
        table = [(self.target.unit, guess, "r", "at", "next best", "significant", "rank")]
        for row in self.rows:
            at, verdict = " x ".join(map(str, row["samples"])), ("no", "yes")[row["significant"]]
            numbers = f"{row['guess']:02x}", f"{row['correlation']:+.4f}", at
            cells = *numbers, f"{row['runner_up']:.4f}", verdict
            table.append((str(row["byte"]), *cells, str(row["rank"])))
        return table if self.ranks else [row[:-1] for row in table]

    def __str__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in table)
        return "\n".join([*lines, "", f"{self.headline()}.", *self.sentences()])

    def facts(self) -> dict[str, Any]:
        names = "key", "ranks", "confirmed", "recovered", "order", "n_traces", "alpha", "threshold"
        return json_of(self, *names, "experiments") | {
            "variable": str(self.target),
            "n_samples": len(self._scores.subject.axis.positions()),
            "bytes": self.rows,
            "rank_history": {"n_traces": self.counts.tolist(), "ranks": self.rank_history.tolist()},
        }

    def arrays(self) -> dict[str, Any]:
        """Return each guess's score, the best guesses' correlations, and the ranks."""
        arrays = {name: getattr(self, name) for name in ("scores", "counts", "rank_history")}
        arrays["best"] = self.correlations[np.arange(len(self.guesses)), self.guesses]
        arrays["samples"] = self._scores.subject.axis.positions()
        if self.experiments:
            arrays["experiments/counts"] = self.experiments.counts
            arrays["experiments/ranks"] = self.experiments.ranks
        return arrays

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"key": self.key or ""}

    def plots(self, name: str) -> dict[str, Plot]:
        plots = {name: self.plot(), f"{name}-ranks": self.plot_ranks()}
        if self.experiments:
            plots[f"{name}-experiments"] = self.experiments.plot()
        return plots

    def plot(self) -> Plot:
        """Return a matplotlib figure of each byte's correlations, the best guess set apart.

        At order 2, each sample shows the strongest pair that it is part of.
        """
        from matplotlib.lines import Line2D

        n_parts, axis = len(self.rows), self._scores.subject.axis
        across = 1 if n_parts < 3 else 2 if n_parts < 9 else 4
        down = -(-n_parts // across)
        plot = figures.blank_plot(1.2 + down * (1.6 if down > 1 else 3))
        panels = plot.subplots(down, across, sharex=True, sharey=True, squeeze=False).reshape(-1)
        for at, (panel, row) in enumerate(zip(panels, self.rows, strict=False)):
            shown = {PALE: np.arange(self.target.n_guesses) != row["guess"]}
            if self.right is not None and self.right[at] != row["guess"]:
                shown[VERMILION] = self.right[at : at + 1]
            for colour, guesses in (shown | {BLUE: [row["guess"]]}).items():
                curve = abs(self.correlations[at, guesses]).max(axis=0)
                curve = curve if self.order == 1 else _by_sample(curve, len(axis.positions()))
                figures.draw_samples(panel, axis, curve, color=colour, linewidth=0.8, markersize=3)
            panel.axhline(self.threshold, **DASHED)
            name = f"{self.target.unit} {row['byte']}" if n_parts > 1 else "best guess"
            rank = f", key's rank {row['rank']}" if (row["rank"] or 1) > 1 else ""
            panel.set_title(f"{name}: {row['guess']:02x}{rank}", fontsize=9)
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize=8)
        panels[0].set_ylim(bottom=0)
        for panel in panels[n_parts:]:
            panel.set_visible(False)
        lines = [
            Line2D([], [], color=BLUE, label="best guess"),
            Line2D([], [], color=PALE, label="highest of the others"),
            Line2D([], [], label=f"what noise could give: {self.threshold:.3g}", **DASHED),
        ]
        if self.right is not None and (self.right != self.guesses).any():
            lines.insert(1, Line2D([], [], color=VERMILION, label="right guess"))
        plot.legend(handles=lines, loc="outside upper left", ncols=4, frameon=False, fontsize=9)
        plot.supxlabel(figures.sample_label(axis, self._scores.subject.scale), fontsize=10)
        pairs = " of the sample's best pair" * (self.order == 2)
        plot.supylabel(f"|correlation|{pairs}", fontsize=10)
        return plot

    def plot_ranks(self) -> Plot:
        """Return a matplotlib figure of `rank_history`."""
        plot, (panel,) = figures.new_plot()
        ranks = self.rank_history
        draw_by_traces(panel, self.counts, ranks, ranks.max(axis=1), "the worst byte")
        whose = "the final best guess" if self.right is None else "the right guess"
        draw_rank_axis(panel, self.target.n_guesses, f"rank of {whose}")
        panel.set_xlabel("traces")
        return plot


def _by_sample(pairs: np.ndarray, n_samples: int) -> np.ndarray:
    square = np.zeros((n_samples, n_samples))
    square[np.triu_indices(n_samples)] = pairs
    return np.maximum(square.max(axis=0), square.max(axis=1))
