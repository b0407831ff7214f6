"""What a set holds: a few traces, each group's mean and spread, and the spectrum."""

from dataclasses import dataclass, field

import numpy as np

from ...errors import InputError, Notice, notices
from ...traces import Batch, TraceSet, open_traces
from ...traces.inputs.groups import group_labels, has_two_groups
from ...traces.inputs.opening import TraceSource
from .. import figures
from ..accumulators.class_moments import ClassMoments
from ..figures import BLUE, Axes, Plot
from ..results import TraceSummary, frozen
from ..runner import run
from ..statistic import Curves, MomentStatistic

TRACES_SHOWN = 6
# The spectrum averages this many traces from the start, or as many as hold this many samples.
SPECTRUM_TRACES, SPECTRUM_SAMPLES = 200, 1 << 22


@dataclass(frozen=True, eq=False)
class Overview:
    """What `overview` measured, in the samples' own unit. `plot()` draws it.

    means: A mean trace for each group, or one for a set without groups.
    spreads: The standard deviations, likewise.
    counts: The number of traces in each group.
    spectrum: The mean amplitude of the first traces at `np.fft.rfftfreq(n_samples)`.
    """

    examples: Batch = field(repr=False)
    means: np.ndarray = field(repr=False)
    spreads: np.ndarray = field(repr=False)
    spectrum: np.ndarray = field(repr=False)
    counts: tuple[int, ...]
    warnings: tuple[Notice, ...]
    subject: TraceSummary = field(repr=False)

    def plot(self) -> Plot:
        """Return a matplotlib figure of all four."""
        plot, (examples, means, spreads, spectrum) = figures.new_plot(
            4, row_inches=2.2, sharex=False
        )
        axis, scale = self.subject.axis, self.subject.scale
        unit, shown = figures.amplitude_unit(scale), self.examples
        for index, samples, colour in zip(
            shown.indices, shown.samples, figures.COLOURS, strict=False
        ):
            style = {"color": colour, "linewidth": 0.6, "alpha": 0.8, "label": f"trace {index}"}
            figures.draw_samples(examples, axis, scale.volts(samples), **style)
        figures.draw_groups(means, axis, scale.volts(self.means), self.counts)
        figures.draw_groups(spreads, axis, abs(scale.gain) * self.spreads, self.counts)
        for panel, what in (
            (examples, "amplitude"),
            (means, "mean"),
            (spreads, "standard deviation"),
        ):
            panel.set(xlabel=figures.sample_label(axis, scale), ylabel=f"{what}\n({unit})")
        spreads.set_ylim(bottom=0)
        figures.legend_above(examples, len(shown.indices))
        figures.legend_above(means)
        _draw_spectrum(spectrum, self)
        spectrum.set_ylabel(f"spectrum\n({unit})")
        return plot


def overview(traces: TraceSource) -> Overview:
    """Read a set once, to see where its activity lies and which window to test."""
    traces = open_traces(traces)
    grouped, warnings = False, ()
    try:
        grouped = has_two_groups(traces)
    except InputError as error:
        warnings = (notices.groups_not_shown(error),)
    (curves,) = run(traces, [MeanAndSpread(grouped=grouped)])
    rows = max(1, min(SPECTRUM_TRACES, SPECTRUM_SAMPLES // traces.n_samples))
    return Overview(
        traces.read(slice(TRACES_SHOWN), columns=()),
        frozen(curves["means"]),
        frozen(curves["spreads"]),
        frozen(mean_spectrum(traces.read(slice(rows), columns=()).samples)),
        tuple(curves["counts"][:, 0].tolist()),
        warnings,
        TraceSummary.of(traces),
    )


def mean_spectrum(samples: np.ndarray) -> np.ndarray:
    """A sine of amplitude A shows as a peak of A."""
    window = np.hanning(samples.shape[1] + 2)[1:-1]
    centred = samples - samples.mean(axis=1, keepdims=True, dtype=np.float64)
    power = np.abs(np.fft.rfft(centred * window)) ** 2
    return 2 * np.sqrt(power.mean(axis=0)) / window.sum()


def mean_and_spread(moments: ClassMoments) -> Curves:
    """Return each class's mean and standard deviation at each sample, and its count."""
    classes = range(len(moments.counts))
    means, variances = np.stack([moments.moments(k)[:2] for k in classes], axis=1)
    return {"means": means, "spreads": np.sqrt(variances), "counts": moments.counts[:, np.newaxis]}


class MeanAndSpread(MomentStatistic[Curves]):
    stored_name = "_MeanAndSpread"

    def __init__(self, *, grouped: bool) -> None:
        super().__init__(1 + grouped, 2)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",) if self._n_classes > 1 else ()

    def check(self, traces: TraceSet) -> None:
        """Any traces will do."""

    def _classes(self, batch: Batch) -> np.ndarray:
        if self.columns:
            return group_labels(batch.columns["group"])
        return np.zeros(len(batch.samples), np.uint8)

    def measure(self) -> Curves:
        return mean_and_spread(self._seen())

    def conclude(self, curves: Curves, subject: TraceSummary) -> Curves:
        return curves


def _draw_spectrum(panel: Axes, result: Overview) -> None:
    from matplotlib.ticker import EngFormatter

    scale = result.subject.scale
    frequencies = np.fft.rfftfreq(result.means.shape[1], scale.sample_interval or 1)[1:]
    amplitudes = abs(scale.gain) * result.spectrum[1:]
    panel.plot(*figures.envelope(frequencies, amplitudes), color=BLUE, linewidth=0.9)
    if top := amplitudes.max(initial=0):
        panel.set_yscale("log")
        panel.yaxis.set_minor_formatter("")
        panel.set_ylim(bottom=np.clip(amplitudes.min() / 2, top * 1e-6, top / 20))
    if scale.sample_interval:
        panel.xaxis.set_major_formatter(EngFormatter())
    panel.set_xlabel(f"frequency ({'Hz' if scale.sample_interval else 'cycles a sample'})")
    panel.margins(x=0.01)
