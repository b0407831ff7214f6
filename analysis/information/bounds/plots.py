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
# Those of Figure 2 of Journault and Standaert.
REDUCTIONS_DRAWN = (1, 2, 4)


def plot_bound(result: FanoBound) -> Plot:
    plot, (panel,) = figures.new_plot()
    snrs, at = _sweep(result)
    points, digits = [result.log2_traces_at(snr) for snr in snrs], math.log10(2)
    others = iter(STYLES[1:])
    for name, text in _distinct(result).items():
        bits = np.array([point[name] for point in points])
        leads = text == _adversary(result, result.lead)
        label = f"the bound ({text})" if leads else f"bound for {text}"
        if at is not None:
            count = re.sub(r"2\^(\d+)", r"$2^{\1}$", readable(bits[at]))
            label += f": {count} trace{'s' * (count != '1')}"
        style = STYLES[0] if leads else next(others)
        _draw(panel, snrs, bits * digits, at, style, label, width=2.6 if leads else 1.1)

    order = result.lead_order
    power = [-order * math.log10(_one_share_hi(snr)) for snr in snrs]
    label = f"papers' estimate (power method at order {order})"
    panel.plot(snrs, power, "-.", color=GREY, linewidth=1.1, label=label)
    attacks = [
        (result.layout, order + 1, result.effective_snr(snr, order), result.success) for snr in snrs
    ]
    normal = np.array([best_attack.log2_approximated(*each) for each in attacks]) * digits
    counts = np.array([best_attack.simulated(*each) for each in attacks], float)
    # The approximation is drawn where simulation takes too long.
    normal[np.isfinite(counts)] = np.nan
    label = f"best attack (one sharing at order {order})"
    panel.plot(snrs, np.log10(counts), "x", color=GREEN, markersize=5, label=f"{label}, simulated")
    panel.plot(snrs, normal, color=GREEN, linewidth=1.1, label=f"{label}, approximated")
    _draw_target(panel, result, digits)
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_formatter("$10^{{{x:.0f}}}$")
    _finish(panel, result, f"traces for {result.success * 100:.10g}% success")
    return plot


def plot_sharing_information(result: FanoBound) -> Plot:
    snrs, at = _sweep(result)
    points = [result.log2_information(snr) for snr in snrs]
    curves = {text: [each[name] for each in points] for name, text in _distinct(result).items()}
    return _plot_information(result, snrs, at, curves)


def _adversary(result: FanoBound, name: str) -> str:
    order = result.shares - 1 if name == "ideal" else result.security_order
    repeats = name == "horizontal" and result.operations.handled(result.shares) != {1: 1}
    return f"{'all operations' if repeats else 'one sharing'} at order {order}"


def _distinct(result: FanoBound) -> dict[str, str]:
    """Return the adversaries whose curves differ. An order above the leading one is no bound."""
    names = [name for name in result.adversaries if name != "ideal" or result.lead == "ideal"]
    return {name: text for text, name in {_adversary(result, n): n for n in names}.items()}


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
        if at is not None:
            text += f": $2^{{{bits[at]:.1f}}}$" if round(bits[at], 1) else ": 1 trace"
        _draw(panel, snrs, bits, at, style, text)
    _draw_target(panel, result, 1)
    _finish(panel, result, f"log2 of the traces, {result.aim}")
    return plot


def _draw_target(panel: Axes, result: BoundResult, per_bit: float) -> None:
    if result.needs:
        target = result.needs.target_bits
        label = f"target: $2^{{{target:g}}}$"
        panel.axhline(target * per_bit, color=figures.COLOURS[4], linewidth=1.1, label=label)


def _plot_information(
    result: BoundResult, snrs: np.ndarray, at: int | None, curves: dict[str, list[float]]
) -> Plot:
    plot, (panel,) = figures.new_plot()
    for (text, bits), style in zip(curves.items(), STYLES, strict=False):
        digits = np.array(bits) * math.log10(2)
        if at is not None:
            text += f": $10^{{{digits[at]:.2f}}}$ bits" if round(digits[at], 2) else ": 1 bit"
        _draw(panel, snrs, digits, at, style, text)
    _finish(panel, result, "log10 of the information in bits")
    return plot


def _sweep(result: BoundResult) -> tuple[np.ndarray, int | None]:
    """Return one share's SNRs around the result's, and where its own is, if it is finite."""
    if result.obstacle:
        raise InputError(f"there is no bound to plot: {result.obstacle}.")
    if math.isinf(own := result.snr):
        return np.geomspace(1e-4, 10, CURVE_POINTS), None
    others = np.geomspace(min(1e-4, own / 10), max(10, own * 3), CURVE_POINTS)
    at = int(np.searchsorted(others, own))
    return np.insert(others, at, own), at


def _draw(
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


def _finish(panel: Axes, result: BoundResult, ylabel: str) -> None:
    if math.isfinite(result.snr):
        panel.axvline(result.snr, color=GREY, linewidth=0.9, label=f"this SNR: {result.snr:.3g}")
    else:
        panel.plot([], [], " ", label="no noise is credited, so no SNR is marked")
    word = f" (the word's is {result.shares} times as much)" * isinstance(result, ExactBound)
    panel.set(xlabel=f"SNR of one share{word}", ylabel=ylabel)
    panel.margins(x=0)
    figures.legend_above(panel, 2)
