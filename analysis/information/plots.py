"""A picture of the SNR."""

from .. import figures
from ..figures import Plot
from .snr_result import SnrResult


def plot_snr(result: SnrResult) -> Plot:
    plot, (panel,) = figures.new_plot(row_inches=2.6)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_snr(panel, axis, result.curve, result.threshold)
    panel.set(xlabel=figures.sample_label(axis, scale), ylabel="SNR (ratio of variances)")
    return plot
