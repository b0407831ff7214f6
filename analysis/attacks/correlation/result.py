"""What a correlation analysis adds to the recovery of a key."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....errors.wording import plural
from ... import figures
from ...figures import BLUE, DASHED, VERMILION, Plot
from ...results import json_of
from ...thresholds import t_threshold
from ..ranking.guess_scores import TIE
from ..ranking.plots import PALE
from ..recovery.result import KeyRecovery
from .statistic import CorrelationScores

MOST_PANELS = 16


@dataclass(frozen=True, eq=False)
class CpaResult(KeyRecovery):
    """What `cpa` found. A part is a piece of the key that is guessed alone: for AES, a byte.

    These are attributes, and keys of the JSON:

    key: the cipher's key in hex. It is the one that the search found, or else that of the best
      guesses, right or not. It is None unless the guesses hold all of it.
    key_part: without a `key`, the `name` and `hex` of what the guesses hold, and the `next`
      variable to attack.
    confirmed: whether `key` fits a plaintext and its ciphertext, or None if the set has none.
    recovered: whether `key` is right, by such a pair or by the known key. It is None if neither
      can tell, or if one or two bytes come first without being significant.
    found_at: the confirmed key's place in the search, from 1.
    within_search: whether the search found the key, or surely would.
    ranks: each right guess's rank, from 1, if the key is known. Guesses that tie share the middle
      of their places, so rank 1 is never a tie.
    log2_rank: the known key's `KeyRank`, among the 2^`log2_keys` keys that the parts can make.
    tied: the parts whose best guess ties with another.
    threshold: the |r| that Gaussian noise gives some guess of a part with probability `alpha`, by
      Student's test with Šidák's correction. At order 2 with few traces it is too low.
    rank_history: the ranks after each of `counts` traces, as counts x parts. The JSON has them as
      `n_traces`, `ranks` and `log2_rank`.
    experiments: None, or the repeated attacks. For each of its `counts` it has each part's
      `guessing_entropy` and `success_rate`, and the key's `key_success_rate`,
      `search_success_rate` and `median_log2_rank`. 90% succeed from `traces_to_rank_1` on, or
      with a search from `traces_to_search` on. It also has `ranks`, `log2_ranks` and a figure.

    The JSON also has `variable`, `order`, `n_traces`, `n_samples`, `keys_tried`, and `bytes`. That
    lists each part's `byte`, `guess`, `correlation`, `samples`, `runner_up`, `significant` and
    `rank`.

    Python also has `guesses` and `significant` for each part, `scores` (each guess's highest |r|),
    `beats_chance`, `log2_rank_history`, and `correlations`: parts x guesses x samples, or pairs in
    the order of `numpy.triu_indices`. `save` writes the scores and the ranks, with the best
    guesses' correlations as `best`. `plot` and `plot_ranks` draw them.
    """

    title = "Correlation analysis"

    _scores: CorrelationScores = field(repr=False)
    order: int = field(kw_only=True)

    @property
    def correlations(self) -> np.ndarray:
        """Bytes x guesses x samples, or at order 2 x pairs, as `numpy.triu_indices` lists them."""
        return self._scores.correlations

    @property
    def threshold(self) -> float:
        """The |correlation| that noise gives some guess of a byte with probability `alpha`."""
        degrees = self.n_traces - 2
        t = t_threshold(self.alpha, self.correlations[0].size, degrees=degrees)
        return 1 / math.hypot(1, math.sqrt(degrees) / t)

    @property
    def significant(self) -> np.ndarray:
        return self.scores.max(axis=1) > self.threshold

    def samples_of(self, point: int) -> list[int]:
        """Return the sample or the two behind a point, counted from the start of the input."""
        positions = self._scores.subject.axis.positions()
        if self.order == 1:
            return [positions[point]]
        return [positions[side[point]] for side in np.triu_indices(len(positions))]

    def place(self) -> str | None:
        if not self.significant.any():
            return None
        row = self.row(int(self.scores.max(axis=1).argmax()))
        samples = " with ".join(f"sample {each}" for each in row["samples"])
        return f"{samples}, for {self.target.unit} {row['byte']}"

    def row(self, at: int) -> dict[str, Any]:
        guess = self.guesses[at]
        curve = self.correlations[at, guess]
        point = int(abs(curve).argmax())
        return super().row(at) | {
            "correlation": math.copysign(self.scores[at, guess], curve[point]),
            "samples": self.samples_of(point),
            "runner_up": float(np.sort(self.scores[at])[-2]),
            "significant": bool(self.significant[at]),
        }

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

    def _headline_without_key(self, what: str) -> str:
        found, n_parts = int(self.significant.sum()), len(self.scores)
        some = f": {found} of {n_parts} {self.target.unit}s significant"
        if self.recovered is None and found:
            return f"{what} guessed, but not confirmed" + some * (found < n_parts)
        return "Key not recovered" + some * bool(found)

    def method(self) -> str:
        return f"Correlation at order {self.order} with {self.target}, in {self.n_traces:,} traces."

    def explanation(self) -> str:
        return (
            f"Each guess at a {self.target.unit} of the key predicts the leakage of every trace, "
            "and r is the correlation of that prediction with a sample. A right guess shows a "
            "narrow peak where the device handles the value, well above the next best guess."
        )

    def findings(self) -> list[str]:
        return [self._significance_sentence(), *self._rivals_sentence()]

    def _rivals_sentence(self) -> list[str]:
        if self.right is None or self.confirmed is not None or max(self.ranks or [1]) == 1:
            return []
        behind = self.scores.max(axis=1) - self.scores[np.arange(len(self.right)), self.right] > TIE
        if (self.significant & behind).any():
            return ["A significant guess differs from the given key: check that key."]
        return []

    def _significance_sentence(self) -> str:
        limit = f"the |r| of {self.threshold:.3g} that noise could give"
        weak = [str(row["byte"]) for row in self.rows if not row["significant"]]
        if not weak:
            caveat = " A wrong guess can do that too." * (not self.recovered)
            return f"{'Each' if len(self.rows) > 1 else 'The'} best guess exceeds {limit}.{caveat}"
        which = f" for {plural(self.target.unit, len(weak))} {', '.join(weak[:MOST_PANELS])}"
        which += f" and {len(weak) - MOST_PANELS:,} more" * (len(weak) > MOST_PANELS)
        if len(weak) == len(self.rows):
            which = f" for any {self.target.unit}" * (len(weak) > 1)
        right = " It is right all the same." * bool(
            self.recovered and (self.rank_history[-1] == 1).all()
        )
        return f"The best guess is not significant{which}: it stays under {limit}.{right}"

    def cells(self, row: dict[str, Any]) -> dict[str, str]:
        return {
            "r": f"{row['correlation']:+.4f}",
            "sample" + "s" * (self.order - 1): " x ".join(map(str, row["samples"])),
            "next best": f"{row['runner_up']:.4f}",
            "significant": ("no", "yes")[row["significant"]],
        }

    def facts(self) -> dict[str, Any]:
        n_samples = len(self._scores.subject.axis.positions())
        return super().facts() | json_of(self, "order", "threshold") | {"n_samples": n_samples}

    def arrays(self) -> dict[str, Any]:
        best = self.correlations[np.arange(len(self.guesses)), self.guesses]
        return super().arrays() | {"best": best, "samples": self._scores.subject.axis.positions()}

    def plots(self, name: str) -> dict[str, Plot]:
        return {name: self.plot()} | super().plots(name)

    def plot(self) -> Plot:
        """Return a matplotlib figure of each byte's correlations, the best guess set apart.

        At order 2, each sample shows the strongest pair that it is part of. Of more than 16
        parts, the least certain are drawn.
        """
        from matplotlib.lines import Line2D

        drawn = sorted(self.weakest[:MOST_PANELS])
        n_parts, axis = len(drawn), self._scores.subject.axis
        across = 1 if n_parts < 3 else 2 if n_parts < 9 else 4
        down = -(-n_parts // across)
        plot = figures.blank_plot(1.2 + down * (1.6 if down > 1 else 3))
        panels = plot.subplots(down, across, sharex=True, sharey=True, squeeze=False).reshape(-1)
        for panel, at in zip(panels, drawn, strict=False):
            row = self.rows[at]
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


def _by_sample(pairs: np.ndarray, n_samples: int) -> np.ndarray:
    square = np.zeros((n_samples, n_samples))
    square[np.triu_indices(n_samples)] = pairs
    return np.maximum(square.max(axis=0), square.max(axis=1))
