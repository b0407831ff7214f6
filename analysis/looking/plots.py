"""The picture of a trace set."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullFormatter

from .. import figures
from ..figures import BLUE, Plot
from .overview import Overview


def plot_overview(result: Overview) -> Plot:
    plot, (examples, means, spreads, spectrum) = figures.new_plot(4, row_inches=2.2, sharex=False)
    axis, scale = result.subject.axis, result.subject.scale
    unit, shown = figures.amplitude_unit(scale), result.examples
    for index, samples, colour in zip(shown.indices, shown.samples, figures.COLOURS, strict=False):
        style = {"color": colour, "linewidth": 0.6, "alpha": 0.8, "label": f"trace {index}"}
        figures.draw_samples(examples, axis, scale.volts(samples), **style)
    figures.draw_groups(means, axis, scale.volts(result.means), result.counts)
    figures.draw_groups(spreads, axis, abs(scale.gain) * result.spreads, result.counts)
    for panel, what in ((examples, "amplitude"), (means, "mean"), (spreads, "standard deviation")):
        panel.set(xlabel=figures.sample_label(axis, scale), ylabel=f"{what}\n({unit})")
    spreads.set_ylim(bottom=0)
    figures.legend_above(examples, len(shown.indices))
    figures.legend_above(means)
    _draw_spectrum(spectrum, result)
    spectrum.set_ylabel(f"spectrum\n({unit})")
    return plot


def _draw_spectrum(panel: Axes, result: Overview) -> None:
    scale = result.subject.scale
    frequencies = np.fft.rfftfreq(result.means.shape[1], scale.sample_interval or 1)[1:]
    amplitudes = abs(scale.gain) * result.spectrum[1:]
    panel.plot(*figures.envelope(frequencies, amplitudes), color=BLUE, linewidth=0.9)
    if top := amplitudes.max(initial=0):
        panel.set_yscale("log")
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.set_ylim(bottom=np.clip(amplitudes.min() / 2, top * 1e-6, top / 20))
    if scale.sample_interval:
        panel.xaxis.set_major_formatter(EngFormatter())
    panel.set_xlabel(f"frequency ({'Hz' if scale.sample_interval else 'cycles a sample'})")
    panel.margins(x=0.01)
