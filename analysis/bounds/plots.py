"""What the methods' pictures share: the information, and the measurements, against SNR."""

import math
from collections.abc import Iterable

import numpy as np

from ...errors import InputError
from .. import figures
from ..figures import BLUE, GREEN, GREY, ORANGE, VERMILION, Axes, Plot
from .result import BoundResult

# The lines differ as in Figure 4 of Grégoire et al., so they need no colour to be told apart.
STYLES = ((BLUE, "-"), (ORANGE, "--"), (VERMILION, ":"), (GREEN, "-."))
CURVE_POINTS = 41


def plot_measurements(result: BoundResult) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, at = snr_sweep(result)
    points = [result.log2_traces_at(snr) for snr in snrs]
    for (name, text), style in zip(result.adversaries.items(), STYLES, strict=False):
        bits = [point[name] for point in points]
        if at is not None:
            text += f": $2^{{{bits[at]:.1f}}}$" if round(bits[at], 1) else ": 1 trace"
        draw_curve(panel, snrs, bits, at, style, text)
    draw_target(panel, result, 1)
    finish_panel(panel, result, f"log2 of the traces, {result.aim}")
    return plot


def draw_target(panel: Axes, result: BoundResult, per_bit: float) -> None:
    if result.needs:
        target = result.needs.target_bits
        label = f"target: $2^{{{target:g}}}$"
        panel.axhline(target * per_bit, color=figures.COLOURS[4], linewidth=1.1, label=label)


def plot_information(
    result: BoundResult, snrs: np.ndarray, at: int | None, curves: dict[str, list[float]]
) -> Plot:
    plot, (panel,) = figures.new_plot()
    for (text, bits), style in zip(curves.items(), STYLES, strict=False):
        digits = np.array(bits) * math.log10(2)
        if at is not None:
            text += f": $10^{{{digits[at]:.2f}}}$ bits" if round(digits[at], 2) else ": 1 bit"
        draw_curve(panel, snrs, digits, at, style, text)
    finish_panel(panel, result, "log10 of the information in bits")
    return plot


def snr_sweep(result: BoundResult) -> tuple[np.ndarray, int | None]:
    """Return one share's SNRs around the result's, and where its own is, if it is finite."""
    if result.obstacle:
        raise InputError(f"there is no bound to plot: {result.obstacle}.")
    if math.isinf(own := result.snr):
        return np.geomspace(1e-4, 10, CURVE_POINTS), None
    others = np.geomspace(min(1e-4, own / 10), max(10, own * 3), CURVE_POINTS)
    at = int(np.searchsorted(others, own))
    return np.insert(others, at, own), at


def draw_curve(
    panel: Axes,
    snrs: np.ndarray,
    values: Iterable[float],
    at: int | None,
    style: tuple[str, str],
    label: str,
    width: float = 1.8,
) -> None:
    (colour, line), values = style, list(values)
    panel.semilogx(snrs, values, line, color=colour, linewidth=width, label=label)
    if at is not None:
        panel.plot(snrs[at], values[at], "o", color=colour)


def finish_panel(panel: Axes, result: BoundResult, ylabel: str) -> None:
    if math.isfinite(result.snr):
        panel.axvline(result.snr, color=GREY, linewidth=0.9, label=f"this SNR: {result.snr:.3g}")
    else:
        panel.plot([], [], " ", label="no noise is credited, so no SNR is marked")
    word = f" (the word's is {result.shares} times as much)" * (result.method == "exact")
    panel.set(xlabel=f"SNR of one share{word}", ylabel=ylabel)
    panel.margins(x=0)
    figures.legend_above(panel, 2)
