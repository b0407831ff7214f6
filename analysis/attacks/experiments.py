"""Success rate and guessing entropy, from attacks on disjoint ranges of traces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..figures import BLUE, DASHED, Axes, Plot, legend_above, new_plot
from ..results import json_of

RELIABLE = 0.9
PALE = "#BBBBBB"


@dataclass(frozen=True, eq=False)
class Experiments:
    """`ranks[e, m, b]` is the rank of the right guess for byte b, after `counts[m]` traces."""

    counts: np.ndarray
    ranks: np.ndarray
    n_guesses: int

    @property
    def guessing_entropy(self) -> np.ndarray:
        """The mean rank, as counts x bytes: 1 at best, and 128.5 for a blind guess of a byte."""
        return self.ranks.mean(axis=0)

    @property
    def success_rate(self) -> np.ndarray:
        """The share of experiments with rank 1, as counts x bytes."""
        return (self.ranks == 1).mean(axis=0)

    @property
    def key_success_rate(self) -> np.ndarray:
        """The share of experiments in which all attacked bytes have rank 1, for each count."""
        return (self.ranks == 1).all(axis=2).mean(axis=0)

    def sentence(self) -> str:
        n_experiments, _, n_parts = self.ranks.shape
        rate, what = self.key_success_rate, "every byte" if n_parts > 1 else "the right guess"
        reliable = holds_from(self.counts, rate >= RELIABLE)
        return (
            f"In {n_experiments:,} disjoint experiments of {self.counts[-1]:,} traces, {what} "
            f"comes first in {rate[-1]:.0%}"
            + (f", and in {RELIABLE:.0%} or more from {reliable:,} traces on" if reliable else "")
            + f". The guessing entropy ends at {self.guessing_entropy[-1].mean():.1f}, where a "
            f"blind guess has {(self.n_guesses + 1) / 2:g}."
        )

    def to_json(self) -> dict[str, Any]:
        curves = json_of(self, "guessing_entropy", "success_rate", "key_success_rate")
        return {"n_experiments": len(self.ranks), "n_traces": self.counts.tolist(), **curves}

    def plot(self) -> Plot:
        """Return a matplotlib figure of both against the number of traces."""
        plot, (upper, lower) = new_plot(2, row_inches=2.8)
        counts, entropy = self.counts, self.guessing_entropy
        draw_by_traces(upper, counts, entropy, entropy.mean(axis=1), "mean of the bytes")
        draw_rank_axis(upper, self.n_guesses, "guessing entropy (mean rank)")
        rates = self.success_rate, self.key_success_rate
        draw_by_traces(lower, counts, *rates, "all bytes at once")
        if entropy.shape[1] > 1:
            legend_above(lower)
        lower.set(ylim=(-0.03, 1.03), ylabel="success rate")
        lower.set_xlabel(f"traces in each of {len(self.ranks):,} disjoint experiments")
        return plot


def holds_from(counts: np.ndarray, holds: np.ndarray) -> int | None:
    """Return the count from which something holds to the end, or None."""
    lasting = np.logical_and.accumulate(holds[::-1])[::-1]
    return int(counts[lasting.argmax()]) if lasting[-1] else None


def draw_by_traces(
    panel: Axes, counts: np.ndarray, each: np.ndarray, together: np.ndarray, label: str
) -> None:
    several = each.shape[1] > 1
    if several:
        panel.plot(counts, each, color=PALE, linewidth=0.8)[0].set_label("each byte")
    panel.plot(counts, together, "o-", color=BLUE, markersize=3, label=label if several else None)
    panel.set_xscale("log")
    panel.xaxis.set_major_formatter("{x:,.0f}")
    narrow = counts[-1] < 10 * counts[0]
    panel.xaxis.set_minor_formatter("{x:,.0f}" if narrow else "")


def draw_rank_axis(panel: Axes, n_guesses: int, label: str) -> None:
    panel.axhline((n_guesses + 1) / 2, label="a blind guess", **DASHED)
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.set(ylim=(0.85, 1.15 * n_guesses), ylabel=label)
    legend_above(panel)
