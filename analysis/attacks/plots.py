"""Correlation against the sample; rank, guessing entropy and success rate against traces."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from ..figures import (
    BLUE,
    GREY,
    VERMILION,
    WIDTH_INCHES,
    Plot,
    draw_samples,
    legend_above,
    new_plot,
    sample_label,
)
from ..results import Subject

if TYPE_CHECKING:
    from .experiments import Experiments
    from .result import CpaResult

PALE = "#BBBBBB"
DASHED = {"color": GREY, "linestyle": "--", "linewidth": 0.8}


def plot_correlations(result: "CpaResult", subject: Subject) -> Plot:
    """At order 2, each sample shows the strongest pair that it is part of."""
    n_parts, axis = len(result.rows), subject.axis
    across = 1 if n_parts < 3 else 2 if n_parts < 9 else 4
    down = -(-n_parts // across)
    plot = Plot(figsize=(WIDTH_INCHES, 1.2 + down * (1.6 if down > 1 else 3)), layout="constrained")
    panels = plot.subplots(down, across, sharex=True, sharey=True, squeeze=False).reshape(-1)
    for at, (panel, row) in enumerate(zip(panels, result.rows, strict=False)):
        shown = {PALE: np.arange(result.target.n_guesses) != row["guess"]}
        if result.right is not None and result.right[at] != row["guess"]:
            shown[VERMILION] = result.right[at : at + 1]
        for colour, guesses in (shown | {BLUE: [row["guess"]]}).items():
            curve = abs(result.correlations[at, guesses]).max(axis=0)
            curve = curve if result.order == 1 else _by_sample(curve, len(axis.positions()))
            draw_samples(panel, axis, curve, color=colour, linewidth=0.8, markersize=3)
        panel.axhline(result.threshold, **DASHED)
        name = f"{result.unit} {row['byte']}" if n_parts > 1 else "best guess"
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
        Line2D([], [], label=f"what noise could give: {result.threshold:.3g}", **DASHED),
    ]
    if result.right is not None and (result.right != result.guesses).any():
        lines.insert(1, Line2D([], [], color=VERMILION, label="right guess"))
    plot.legend(handles=lines, loc="outside upper left", ncols=4, frameon=False, fontsize=9)
    plot.supxlabel(sample_label(axis, subject.scale), fontsize=10)
    pairs = " of the sample's best pair" * (result.order == 2)
    plot.supylabel(f"|correlation|{pairs}", fontsize=10)
    return plot


def _by_sample(pairs: np.ndarray, n_samples: int) -> np.ndarray:
    square = np.zeros((n_samples, n_samples))
    square[np.triu_indices(n_samples)] = pairs
    return np.maximum(square.max(axis=0), square.max(axis=1))


def plot_ranks(result: "CpaResult") -> Plot:
    plot, (panel,) = new_plot()
    ranks = result.rank_history
    _draw_bytes(panel, result.counts, ranks, ranks.max(axis=1), "the worst byte")
    whose = "the final best guess" if result.right is None else "the right guess"
    _rank_axis(panel, result.target.n_guesses, f"rank of {whose}")
    panel.set_xlabel("traces")
    return plot


def plot_experiments(experiments: "Experiments") -> Plot:
    plot, (upper, lower) = new_plot(2, row_inches=2.8)
    counts, entropy = experiments.counts, experiments.guessing_entropy
    _draw_bytes(upper, counts, entropy, entropy.mean(axis=1), "mean of the bytes")
    _rank_axis(upper, experiments.n_guesses, "guessing entropy (mean rank)")
    rates = experiments.success_rate, experiments.key_success_rate
    _draw_bytes(lower, counts, *rates, "all bytes at once")
    if entropy.shape[1] > 1:
        legend_above(lower)
    lower.set(ylim=(-0.03, 1.03), ylabel="success rate")
    lower.set_xlabel(f"traces in each of {len(experiments.ranks):,} disjoint experiments")
    return plot


def _draw_bytes(
    panel: Axes, counts: np.ndarray, each: np.ndarray, together: np.ndarray, label: str
) -> None:
    several = each.shape[1] > 1
    if several:
        panel.plot(counts, each, color=PALE, linewidth=0.8)[0].set_label("each byte")
    panel.plot(counts, together, "o-", color=BLUE, markersize=3, label=label if several else None)
    panel.set_xscale("log")
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    narrow = counts[-1] < 10 * counts[0]
    panel.xaxis.set_minor_formatter(StrMethodFormatter("{x:,.0f}") if narrow else NullFormatter())


def _rank_axis(panel: Axes, n_guesses: int, label: str) -> None:
    panel.axhline((n_guesses + 1) / 2, label="a blind guess", **DASHED)
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.set(ylim=(0.85, 1.15 * n_guesses), ylabel=label)
    legend_above(panel)
