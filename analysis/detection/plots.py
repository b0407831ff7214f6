"""Pictures of a t-test."""

import numpy as np

from .. import figures
from ..figures import BLUE, GREY, VERMILION, Plot
from .result import LEAST_TRACES, TTestResult


def plot_t(result: TTestResult) -> Plot:
    plot, panels = figures.new_plot(len(result.t), row_inches=1.7 if len(result.t) > 1 else 3)
    axis, threshold = result.subject.axis, result.threshold
    quiet = "inconclusive" if min(result.n_traces) < LEAST_TRACES else "none detected"
    for panel, t, outcome in zip(panels, result.t, result.orders, strict=True):
        reach = 1.2 * max(threshold, np.abs(t[np.isfinite(t)]).max(initial=0))
        # An infinite t runs to the edge of the panel.
        colour = VERMILION if outcome.leak else BLUE
        figures.draw_samples(panel, axis, np.clip(t, -reach, reach), color=colour)
        for level in (threshold, -threshold):
            panel.axhline(level, color=GREY, linestyle="--", linewidth=0.9)
        panel.set(ylim=(-reach, reach), ylabel="t")
        finding = "leaks" if outcome.leak else quiet
        title = f"Order {outcome.order}: {finding}, max |t| = {outcome.max_abs_t:.2f}"
        panel.set_title(title, loc="left", fontsize=10)
    panels[0].set_title(f"dashed: threshold ±{threshold:.2f}", loc="right", fontsize=9, color=GREY)
    panels[-1].set_xlabel(figures.sample_label(axis, result.subject.scale))
    return plot


def plot_means(result: TTestResult) -> Plot:
    plot, (panel,) = figures.new_plot(row_inches=2.4)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_groups(panel, axis, scale.volts(result.means), result.n_traces)
    panel.set_xlabel(figures.sample_label(axis, scale))
    panel.set_ylabel(f"mean ({figures.amplitude_unit(scale)})")
    figures.legend_above(panel)
    return plot
