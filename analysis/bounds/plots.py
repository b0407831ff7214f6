"""The bounds' pictures: the information, or the traces, against one share's SNR."""

import math
from collections.abc import Callable

import numpy as np

from .. import figures
from ..figures import BLUE, GREEN, GREY, ORANGE, VERMILION, Plot

# The lines differ as in Figure 4 of Grégoire et al., so they need no colour to be told apart.
STYLES = ((BLUE, "-"), (ORANGE, "--"), (VERMILION, ":"), (GREEN, "-."))
CURVE_POINTS = 41
DIGITS_PER_BIT = math.log10(2)


class SnrPlot:
    """Curves over the SNRs around `own`, which is marked if it is finite.

    They are given as powers of 2, and drawn `per_bit` times as high.
    """

    def __init__(self, own: float, per_bit: float) -> None:
        self.plot, (self.panel,) = figures.new_plot()
        self._own, self._per_bit = own, per_bit
        self.snrs, self._at = np.geomspace(1e-4, 10, CURVE_POINTS), None
        if math.isfinite(own):
            others = np.geomspace(min(1e-4, own / 10), max(10, own * 3), CURVE_POINTS)
            self._at = int(np.searchsorted(others, own))
            self.snrs = np.insert(others, self._at, own)

    def sweep(self, figures_at: Callable[[float], dict[str, float]]) -> dict[str, np.ndarray]:
        points = [figures_at(snr) for snr in self.snrs]
        return {name: np.array([point[name] for point in points]) for name in points[0]}

    def draw(
        self,
        bits: np.ndarray,
        style: tuple[str, str],
        label: str,
        written: Callable[[float], str],
        width: float = 1.8,
    ) -> None:
        """The label gains the curve's value at the own SNR, as `written`."""
        (colour, line), values, at = style, bits * self._per_bit, self._at
        label += "" if at is None else f": {written(bits[at])}"
        self.panel.semilogx(self.snrs, values, line, color=colour, linewidth=width, label=label)
        if at is not None:
            self.panel.plot(self._own, values[at], "o", color=colour)

    def finish(self, xlabel: str, ylabel: str, target_bits: float | None = None) -> Plot:
        panel = self.panel
        if target_bits:
            label, height = f"target: $2^{{{target_bits:g}}}$", target_bits * self._per_bit
            panel.axhline(height, color=figures.COLOURS[4], linewidth=1.1, label=label)
        if self._at is None:
            panel.plot([], [], " ", label="no noise is credited, so no SNR is marked")
        else:
            panel.axvline(self._own, color=GREY, linewidth=0.9, label=f"this SNR: {self._own:.3g}")
        panel.set(xlabel=xlabel, ylabel=ylabel)
        panel.margins(x=0)
        figures.legend_above(panel, 2)
        return self.plot
