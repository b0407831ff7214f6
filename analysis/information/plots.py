"""Pictures of the SNR, of the information against SNR, and of the measurement bound."""

import math
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes

from ...errors import InputError
from .. import figures
from ..figures import BLUE, GREEN, GREY, ORANGE, VERMILION, Plot
from .bounds import BoundResult
from .snr import SnrResult

# The lines differ as in Figure 4 of Grégoire et al., so they need no colour to be told apart.
STYLES = {"ideal": (BLUE, "-"), "reduced": (ORANGE, "--"), "horizontal": (VERMILION, ":")}
CURVE_POINTS = 41
HIGHEST_SNR_DRAWN = 1e4


def plot_snr(result: SnrResult) -> Plot:
    plot, (panel,) = figures.new_plot(row_inches=2.6)
    axis, curve = result.subject.axis, result.curve
    finite = [value for value in (result.threshold, *curve[np.isfinite(curve)]) if value < math.inf]
    top = 1.15 * max(finite, default=1)
    figures.draw_samples(panel, axis, np.minimum(curve, top), color=BLUE, label="SNR")
    limit = f"what noise could give: {result.threshold:.3g}"
    panel.axhline(
        min(result.threshold, top), color=GREY, linestyle="--", linewidth=0.9, label=limit
    )
    peak = f"highest: {result.snr:.3g} at sample {result.sample}"
    panel.plot(result.sample, min(result.snr, top), "o", color=VERMILION, label=peak, clip_on=False)
    panel.set(ylim=(0, top), ylabel="SNR (ratio of variances)")
    panel.set_xlabel(figures.sample_label(axis, result.subject.scale))
    figures.legend_above(panel)
    return plot


def plot_information(result: BoundResult) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, his, at = _sweep(result)
    _draw(panel, snrs, np.log10(his), at, GREEN, "-.", f"one share: {his[at]:.3g} bits")
    for name, style in STYLES.items():
        # Summed over a multiplication, the estimate can pass what there is to know.
        bits = np.array([min(0, result.log2_information(hi)[name]) for hi in his])
        label = f"{result.adversaries[name]}: {2 ** bits[at]:.3g} bits"
        _draw(panel, snrs, bits * math.log10(2), at, *style, label)
    _finish(panel, result, snrs[at], "log10 of the HI in bits")
    return plot


def plot_measurements(result: BoundResult) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, his, at = _sweep(result)
    for name, style in STYLES.items():
        bits = np.array([max(0, -result.log2_information(hi)[name]) for hi in his])
        _draw(panel, snrs, bits, at, *style, f"{result.adversaries[name]}: $2^{{{bits[at]:.1f}}}$")
    _finish(panel, result, snrs[at], "log2 of the measurements needed")
    return plot


@lru_cache(maxsize=1)
def _sweep(result: BoundResult) -> tuple[np.ndarray, np.ndarray, int]:
    """Return SNRs around the result's, one share's HI at each, and where the result's own is."""
    if result.templates is None:
        raise InputError("there is no bound to plot, since noise alone could give this SNR.")
    own = min(result.snr, HIGHEST_SNR_DRAWN)
    others = np.geomspace(min(1e-4, own / 10), max(10, own * 3), CURVE_POINTS)
    at = int(np.searchsorted(others, own))
    his = [result.templates.at_snr(snr).hypothetical_information() for snr in others]
    return np.insert(others, at, own), np.insert(his, at, result.hi or 0), at


def _draw(
    panel: Axes, snrs: np.ndarray, values: np.ndarray, at: int, colour: str, line: str, label: str
) -> None:
    panel.semilogx(snrs, values, line, color=colour, linewidth=1.8, label=label)
    panel.plot(snrs[at], values[at], "o", color=colour)


def _finish(panel: Axes, result: BoundResult, marked: float, ylabel: str) -> None:
    panel.axvline(marked, color=GREY, linewidth=0.9, label=f"this SNR: {result.snr:.3g}")
    panel.set(xlabel="SNR of one share", ylabel=ylabel)
    panel.margins(x=0)
    figures.legend_above(panel, 2)
