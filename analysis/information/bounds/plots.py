"""Pictures of the information, and of the measurements, against SNR."""

import math
import re
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ....errors import InputError
from ... import figures
from ...figures import BLUE, GREEN, GREY, ORANGE, VERMILION, Plot
from ...models.templates import Templates
from . import best_attack
from .exact import ExactBound
from .fano import FanoBound
from .orders import divided_order
from .power import PowerBound
from .result import BoundResult, readable

# The lines differ as in Figure 4 of Grégoire et al., so they need no colour to be told apart.
STYLES = ((BLUE, "-"), (ORANGE, "--"), (VERMILION, ":"), (GREEN, "-."))
CURVE_POINTS = 41
HIGHEST_SNR_DRAWN = 1e4
# Those of Figure 2 of Journault and Standaert.
REDUCTIONS_DRAWN = (1, 2, 4)


def plot_bound(result: FanoBound) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, at = _sweep(result)
    points, digits = [result.log2_traces_at(snr) for snr in snrs], math.log10(2)
    for (name, text), style in zip(_distinct(result).items(), STYLES, strict=False):
        bits = np.array([point[name] for point in points])
        label = f"bound, {text}: {readable(bits[at])}"
        _draw(panel, snrs, bits * digits, at, style, re.sub(r"2\^(\d+)", r"$2^{\1}$", label))

    order = result.lead_order
    power = [-order * math.log10(_one_share_hi(snr)) for snr in snrs]
    label = f"papers' estimate (power method), order {order}"
    panel.plot(snrs, power, "-.", color=GREY, linewidth=1.1, label=label)
    attacks = [
        (result.layout, order + 1, result.effective_snr(snr, order), result.success) for snr in snrs
    ]
    normal = np.array([best_attack.log2_approximated(*each) for each in attacks]) * digits
    counts = np.array([best_attack.simulated(*each) for each in attacks], float)
    # The approximation is drawn where simulation takes too long.
    normal[np.isfinite(counts)] = np.nan
    label = f"best attack, one sharing, order {order}"
    panel.plot(snrs, np.log10(counts), "x", color=GREEN, markersize=5, label=f"{label}: simulated")
    panel.plot(snrs, normal, color=GREEN, linewidth=1.1, label=f"{label}: approximated")
    _draw_target(panel, result, digits)
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_formatter("$10^{{{x:.0f}}}$")
    _finish(panel, result, snrs[at], f"traces for {result.success * 100:.10g}% success")
    return plot


def plot_sharing_information(result: FanoBound) -> Plot:
    snrs, at = _sweep(result)
    points = [result.log2_information(snr) for snr in snrs]
    curves = {text: [each[name] for each in points] for name, text in _distinct(result).items()}
    return _plot_information(result, snrs, at, curves)


def _distinct(result: FanoBound) -> dict[str, str]:
    """Return short names for the adversaries whose curves differ."""
    order, names = result.security_order, {"ideal": f"one sharing, order {result.shares - 1}"}
    if order < result.shares - 1:
        names["reduced"] = f"one sharing, order {order}"
    if result.operations.handled(result.shares) != {1: 1}:
        names["horizontal"] = f"all operations, order {order}"
    return names


def _one_share_hi(snr: float) -> float:
    return min(1.0, Templates.of_one_bit(snr).hypothetical_information())


def plot_power_information(result: PowerBound) -> Plot:
    snrs, at = _sweep(result)
    curves = {
        # Summed over a multiplication, the estimate can pass what there is to know.
        text: [min(0, result.log2_information(snr)[name]) for snr in snrs]
        for name, text in result.adversaries.items()
    }
    curves["one share"] = [math.log2(result.hi_at(snr)) for snr in snrs]
    return _plot_information(result, snrs, at, curves)


def plot_exact_information(result: ExactBound) -> Plot:
    snrs, at = _sweep(result)
    orders = {result.security_order, *(divided_order(result.shares, f) for f in REDUCTIONS_DRAWN)}
    curves = {
        f"one tuple at order {order}": [result.log2_encoding(snr, order) for snr in snrs]
        for order in sorted(orders, reverse=True)
    }
    return _plot_information(result, snrs, at, curves)


def plot_measurements(result: BoundResult) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, at = _sweep(result)
    points = [result.log2_traces_at(snr) for snr in snrs]
    for (name, text), style in zip(result.adversaries.items(), STYLES, strict=False):
        bits = [point[name] for point in points]
        count = f"$2^{{{bits[at]:.1f}}}$" if round(bits[at], 1) else "1"
        _draw(panel, snrs, bits, at, style, f"{text}: {count}")
    _draw_target(panel, result, 1)
    _finish(panel, result, snrs[at], f"log2 of the traces, {result.aim}")
    return plot


def _draw_target(panel: Axes, result: BoundResult, per_bit: float) -> None:
    if result.needs:
        target = result.needs.target_bits
        label = f"target: $2^{{{target:g}}}$"
        panel.axhline(target * per_bit, color=figures.COLOURS[4], linewidth=1.1, label=label)


def _plot_information(
    result: BoundResult, snrs: np.ndarray, at: int, curves: dict[str, list[float]]
) -> Plot:
    plot, (panel,) = figures.new_plot()
    for (text, bits), style in zip(curves.items(), STYLES, strict=False):
        digits = np.array(bits) * math.log10(2)
        size = f"$10^{{{digits[at]:.2f}}}$ bits" if round(digits[at], 2) else "1 bit"
        _draw(panel, snrs, digits, at, style, f"{text}: {size}")
    _finish(panel, result, snrs[at], "log10 of the information in bits")
    return plot


def _sweep(result: BoundResult) -> tuple[np.ndarray, int]:
    """Return one share's SNRs around the result's, and where the result's own is."""
    if result.obstacle:
        raise InputError(f"there is no bound to plot: {result.obstacle}.")
    own = min(result.snr, HIGHEST_SNR_DRAWN)
    others = np.geomspace(min(1e-4, own / 10), max(10, own * 3), CURVE_POINTS)
    at = int(np.searchsorted(others, own))
    return np.insert(others, at, own), at


def _draw(
    panel: Axes,
    snrs: np.ndarray,
    values: Iterable[float],
    at: int,
    style: tuple[str, str],
    label: str,
) -> None:
    (colour, line), values = style, list(values)
    panel.semilogx(snrs, values, line, color=colour, linewidth=1.8, label=label)
    panel.plot(snrs[at], values[at], "o", color=colour)


def _finish(panel: Axes, result: BoundResult, marked: float, ylabel: str) -> None:
    own = f"{result.snr:.3g}" if math.isfinite(result.snr) else "without limit"
    panel.axvline(marked, color=GREY, linewidth=0.9, label=f"this SNR: {own}")
    word = f" (the word's is {result.shares} times as much)" * isinstance(result, ExactBound)
    panel.set(xlabel=f"SNR of one share{word}", ylabel=ylabel)
    panel.margins(x=0)
    figures.legend_above(panel, 2)
