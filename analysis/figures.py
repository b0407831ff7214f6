"""What all plots share: colours, the sample axis, and an envelope that loses no peak."""

import io
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..traces import Scale
from ..traces.traceset import SampleAxis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Plot
else:
    Axes = Plot = Any  # matplotlib takes half a second to import, so only drawing imports it.

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, VERMILION, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#555555"
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9")
# The line of a threshold or a limit.
DASHED: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
ENVELOPE_POINTS = 2_000
WIDTH_INCHES = 9.0


def blank_plot(inches_high: float) -> Plot:
    """Return a figure that needs no window and no pyplot, and shows itself in a notebook."""
    from matplotlib.figure import Figure

    plot = Figure(figsize=(WIDTH_INCHES, inches_high), layout="constrained")
    vars(plot)["_repr_png_"] = partial(as_png, plot)
    return plot


def as_png(plot: Plot) -> bytes:
    buffer = io.BytesIO()
    plot.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def new_plot(
    rows: int = 1, *, row_inches: float = 3.6, sharex: bool = True
) -> tuple[Plot, list[Axes]]:
    plot = blank_plot(0.6 + rows * row_inches)
    panels = list(plot.subplots(rows, 1, sharex=sharex, squeeze=False)[:, 0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.5)
    return plot, panels


def envelope(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin a long curve to the lowest and the highest point of each stretch."""
    if len(y) <= 2 * ENVELOPE_POINTS:
        return x, y
    width = -(-len(y) // ENVELOPE_POINTS)
    stretches = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    extremes = np.sort([stretches.argmin(axis=1), stretches.argmax(axis=1)], axis=0)
    kept = (extremes + width * np.arange(len(stretches))).T.reshape(-1)
    return x[kept], y[kept]


def draw_samples(panel: Axes, axis: SampleAxis, values: np.ndarray, **style: Any) -> None:
    """Draw one value a sample, at the positions that the samples have in the input."""
    style = {"linewidth": 0.9, "marker": "o" if len(values) < 20 else ""} | style
    panel.plot(*envelope(np.arange(axis.start, axis.stop, axis.step), values), **style)
    panel.margins(x=0.01)
    if len(values) < 5:
        panel.set_xticks(axis.positions())
    elif axis.stop - axis.start < 30:
        panel.locator_params(axis="x", integer=True)


def draw_groups(panel: Axes, axis: SampleAxis, curves: np.ndarray, counts: Sequence[int]) -> None:
    """Draw a curve for each group. The dashes keep both in sight where they coincide."""
    for group, (curve, count) in enumerate(zip(curves, counts, strict=True)):
        label = f"group {group}, {count:,} traces" if len(counts) > 1 else f"all {count:,} traces"
        line = "--" if group else "-"
        draw_samples(panel, axis, curve, color=COLOURS[group], linestyle=line, label=label)


def sample_label(axis: SampleAxis, scale: Scale) -> str:
    notes = [f"sums of {axis.step}"] if axis.step > 1 else []
    if scale.sample_interval:
        notes.append(f"{with_prefix(scale.sample_interval / axis.step)}s a sample")
    return f"sample ({', '.join(notes)})" if notes else "sample"


def amplitude_unit(scale: Scale) -> str:
    return "as stored" if (scale.gain, scale.offset) == (1, 0) else "V"


def with_prefix(value: float) -> str:
    """Write a number for a unit to follow.

    >>> with_prefix(4e-10) + "s"
    '400 ps'
    """
    thousands = int(np.clip(np.floor(np.log10(value) / 3 + 1e-4), -4, 3))
    prefix = ("p", "n", "µ", "m", "", "k", "M", "G")[thousands + 4]
    return f"{value / 1000.0**thousands:.4g} {prefix}"


def legend_above(panel: Axes, columns: int = 4) -> None:
    """Outside the panel, a legend cannot hide a peak."""
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize=9)
