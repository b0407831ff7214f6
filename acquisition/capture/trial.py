"""Checks of a capture's traces: a short trial of the wiring, and watches over the long run."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich import filesize

from ...analysis import figures
from ...errors import Notice, notices
from ...traces.sample_axis import SampleAxis
from ...traces.traceset import Scale
from ..drivers.config import ScopeConfig
from ..instruments import Hello, Segments, Settings
from .acquirer import Acquirer
from .connection import SampleLayout
from .inputs import CampaignPlan

TRIAL_TRACES = 64
PAIRS = 5
TEXT_COLUMNS, TEXT_ROWS = 64, 11
# Below this share of the range, three of the converter's bits go unused.
POOR_RANGE = 1 / 8
# A shape gives the mean trace over this many times the variance that noise alone would.
LEAST_SHAPE = 2
# The keys that set a scope's range, and how to widen and to narrow it with each.
RANGE_KEYS = {
    "volts_per_division": ("Raise scope.volts_per_division", "Lower scope.volts_per_division"),
    "range_volts": ("Raise scope.range_volts", "Lower scope.range_volts"),
    "gain_db": ("Lower scope.gain_db", "Raise scope.gain_db"),
}


@dataclass(frozen=True)
class Trial:
    """The few traces that a capture takes first, to test the wiring. They are not stored.

    `samples` holds their raw codes, `scale` converts those to volts, and `limits` are the codes at
    which they clip. The traces to come need `needed_bytes`, and the disk has `free_bytes`.
    `warnings` are those known so far. `plot()` draws the traces, and `print` draws them as text.
    """

    samples: np.ndarray
    scale: Scale
    limits: tuple[float, float]
    needed_bytes: int
    free_bytes: int
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        """Draw the first trace (#) over the span of all (:), between the edges of the range."""
        bottom, top = self._edges()
        starts = np.unique(np.arange(TEXT_COLUMNS) * self.samples.shape[1] // TEXT_COLUMNS)
        canvas, heights = np.full((TEXT_ROWS, len(starts)), " "), np.arange(TEXT_ROWS)[:, None]
        for mark, traces in ((":", self.samples), ("#", self.samples[:1])):
            lowest, highest = (
                np.rint((codes.astype(float) - bottom) / (top - bottom) * (TEXT_ROWS - 1))
                for codes in (
                    np.minimum.reduceat(traces.min(axis=0), starts),
                    np.maximum.reduceat(traces.max(axis=0), starts),
                )
            )
            canvas[(lowest <= heights) & (heights <= highest)] = mark
        unit = "" if (self.scale.gain, self.scale.offset) == (1, 0) else " V"
        low, high = (f"{value:.3g}{unit}" for value in self.scale.volts(np.array([bottom, top])))
        labels = [high, *[""] * (TEXT_ROWS - 2), low]
        lines = ("".join(row) for row in canvas[::-1])
        rows = (f"{label:>11} |{line}|" for label, line in zip(labels, lines, strict=True))
        n_traces, n_samples = self.samples.shape
        return "\n".join(
            [
                f"Trial: one trace (#) and the span of {n_traces} (:), in the scope's range.",
                *rows,
                f"{'sample':>11}  0{n_samples - 1:>{max(2, len(starts) - 1)},}",
                f"The traces to come need {filesize.decimal(self.needed_bytes)}, "
                f"and {filesize.decimal(self.free_bytes)} is free.",
            ]
        )

    def plot(self) -> figures.Plot:
        plot, (panel,) = figures.new_plot()
        axis, volts = SampleAxis(0, self.samples.shape[1]), self.scale.volts
        extremes = {"color": figures.ORANGE, "linewidth": 0.6}
        label = f"lowest and highest of {len(self.samples)} traces"
        figures.draw_samples(panel, axis, volts(self.samples.min(axis=0)), label=label, **extremes)
        figures.draw_samples(panel, axis, volts(self.samples.max(axis=0)), **extremes)
        figures.draw_samples(
            panel, axis, volts(self.samples[0]), color=figures.BLUE, label="one trace"
        )
        for edge, label in zip(self.limits, ("edges of the range", None), strict=True):
            if np.isfinite(edge):
                height = float(volts(np.array(edge)))
                panel.axhline(height, label=label, **figures.DASHED)
        unit = figures.amplitude_unit(self.scale)
        panel.set(xlabel=figures.sample_label(axis, self.scale), ylabel=f"amplitude ({unit})")
        figures.legend_above(panel)
        return plot

    def _edges(self) -> tuple[float, float]:
        edges = [float(self.samples.min()), float(self.samples.max())]
        edges += [float(limit) for limit in self.limits if np.isfinite(limit)]
        return min(edges), max(edges) if max(edges) > min(edges) else min(edges) + 1


def take_trial(acquirer: Acquirer) -> tuple[Segments, list[Segments]]:
    """Return a single acquisition, and sequences with the layout that the campaign will have.

    A scope may shape a sequence otherwise than a single trace, and any one may be faulty. So
    the layout is the one that several short sequences agree on.
    """
    single, size = acquirer.trial(range(1), whole=True), min(2, acquirer.largest)
    taken, done = [], 1
    for _ in range(PAIRS):
        taken.append(acquirer.trial(range(done, done + size), whole=True))
        done += len(taken[-1].samples)
    votes = Counter(map(SampleLayout.of, taken))
    layout = max(votes, key=lambda each: (votes[each] > 1, each.n_samples, votes[each]))
    taken = [segments for segments in taken if SampleLayout.of(segments) == layout]
    acquirer.settle(layout, 1 if SampleLayout.of(single) == layout else size)
    # Very long traces make do with fewer.
    wanted = TRIAL_TRACES if layout.most_in_batch >= TRIAL_TRACES else done
    while done < wanted:
        taken.append(acquirer.trial(range(done, wanted)))
        done += len(taken[-1].samples)
    return single, taken


def bytes_per_trace(plan: CampaignPlan, hello: Hello, layout: SampleLayout) -> int:
    columns = plan.inputs.columns(0, 1)
    columns |= plan.intermediates(columns)
    labels = sum(values.nbytes for values in columns.values())
    labels += hello.output_bytes or hello.block_bytes
    return labels + layout.n_samples * layout.dtype.itemsize


def is_only_noise(samples: np.ndarray) -> bool:
    """Say whether the traces share no shape, as those of a probe that touches nothing."""
    centred = samples - samples.mean(axis=1, keepdims=True, dtype=np.float32)
    return bool(
        len(samples) * centred.mean(axis=0).var() < LEAST_SHAPE * centred.var(axis=0).mean()
    )


def adjusted_settings(config: ScopeConfig, applied: Settings) -> Iterator[Notice]:
    """Name each setting that the scope replaced by one that it has."""
    for key, asked in config.model_dump(exclude_none=True).items():
        value = applied.get(key, asked)
        if isinstance(value, float) and isinstance(asked, int | float):
            # Scopes answer with three digits.
            differs = not math.isclose(value, asked, rel_tol=5e-3, abs_tol=1e-15)
            asked, value = f"{asked:g}", f"{value:g}"
        else:
            differs = value != asked
        if differs:
            yield notices.setting_adjusted(key, asked, value)


def lost_resolution(single: Segments, batch: Segments) -> Iterator[Notice]:
    """Say where a batch holds less than the scope can resolve, in time or in voltage."""
    alone, in_sequence = single.scale.sample_interval, batch.scale.sample_interval
    if alone and in_sequence and in_sequence > alone:
        yield notices.sample_rate_lowered(1 / alone, 1 / in_sequence)
    if batch.converter_bits > 8 * batch.samples.itemsize:
        yield notices.bits_dropped(batch.converter_bits, 8 * batch.samples.itemsize)


class RangeWatch:
    """Follows how the traces of a campaign use the converter's range."""

    def __init__(self, driver: str) -> None:
        taken = ScopeConfig.keys_by_driver.get(driver, ())
        advice = (words for key, words in RANGE_KEYS.items() if key in taken)
        self._widen, self._narrow = next(advice, ("Widen the range", "Narrow the range"))
        self._n_traces = self._n_clipped = 0
        self._lowest, self._highest, self._range = math.inf, -math.inf, math.inf

    def update(self, samples: np.ndarray, limits: tuple[float, float]) -> None:
        lowest, highest = samples.min(axis=1), samples.max(axis=1)
        self._n_traces += len(samples)
        self._n_clipped += int(np.count_nonzero((lowest <= limits[0]) | (highest >= limits[1])))
        self._lowest = min(self._lowest, float(lowest.min()))
        self._highest = max(self._highest, float(highest.max()))
        self._range = float(limits[1]) - float(limits[0]) or math.inf

    def notices(self) -> Iterator[Notice]:
        used = (self._highest - self._lowest) / self._range
        if self._n_clipped:
            yield notices.clipped(self._n_clipped, self._n_traces, self._widen)
        if self._lowest == self._highest:
            yield notices.flat_traces(self._lowest)
        elif 0 < used < POOR_RANGE and not self._n_clipped:
            yield notices.poor_range(used, self._narrow)
