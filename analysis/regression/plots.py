"""The picture of a regression."""

import numpy as np

from .. import figures
from ..figures import BLUE, GREY, Plot
from .result import RegressionResult


def plot_regression(result: RegressionResult) -> Plot:
    plot, (above, below) = figures.new_plot(2, row_inches=2.5, sharex=False)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_snr(above, axis, result.curve, result.threshold)
    above.set(xlabel=figures.sample_label(axis, scale), ylabel=f"SNR of {result.n_bits} bits")

    used = np.isfinite(result.standard_errors)
    weights, errors = result.coefficients[used], result.standard_errors[used]
    below.axhline(0, color=GREY, linewidth=0.9)
    style = {"fmt": "o", "markersize": 4, "color": BLUE}
    label = f"at {axis.describe(result.best)}, ± 2 standard errors"
    bars = 2 * abs(scale.gain) * errors
    below.errorbar(np.flatnonzero(used), scale.gain * weights, bars, label=label, **style)
    if not used.all():
        unused = np.flatnonzero(~used)
        below.plot(unused, 0 * unused, "x", color=GREY, label="constant or collinear")
    below.set(xlabel=f"bit of {result.variable}".replace("$", r"\$"))
    below.set(ylabel=f"weight ({figures.amplitude_unit(scale)})")
    below.locator_params(axis="x", integer=True)
    figures.legend_above(below)
    return plot
