"""The picture of an alignment, and `align`, which saves it beside the aligned traces."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.output import require_free, staged_file
from ...traces import TraceSet, convert, open_traces
from ...traces.store import STORE_SUFFIXES
from ...traces.views import Subset
from ...traces.views.history import records
from ...traces.views.selection import TraceView
from .. import figures
from .aligned import alignments, read_rows
from .calibration import spread
from .steps import Alignment, dropped_traces

MOST_TRACES, SHOWN_TRACES, SHOWN_SAMPLES = 64, 6, 160


def plot_alignment(aligned: TraceSet) -> figures.Plot:
    """Draw a result of `process`, from before its first alignment to after its last."""
    views = alignments(aligned)
    if not views:
        raise InputError(f"{aligned.name} was not aligned, so there is no alignment to draw.")
    first, last = views[0], views[-1]
    rows = last.sampled[spread(len(last.sampled), MOST_TRACES)]
    after = last.scale.volts(read_rows(last, rows))
    before = first.source.scale.volts(read_rows(first.source, _rows_in(first, last, rows)))

    plot, panels = figures.new_plot(4, row_inches=1.9, sharex=False)
    # The middle of a trace, since its ends may be filled in.
    middle, half = (last.axis.start + last.axis.stop) / 2, SHOWN_SAMPLES * last.axis.step / 2
    stages = ("before", first.source, before, figures.ORANGE), ("after", last, after, figures.BLUE)
    for panel, (name, traces, values, colour) in zip(panels, stages, strict=False):
        positions = np.array(traces.axis.positions())
        near, unit = np.abs(positions - middle) <= half, figures.amplitude_unit(traces.scale)
        for trace, ink in zip(
            values[spread(len(values), SHOWN_TRACES)], figures.COLOURS, strict=False
        ):
            panel.plot(positions[near], trace[near], color=ink, linewidth=0.7, alpha=0.8)
        panel.margins(x=0.01)
        panel.set_ylabel(f"{min(SHOWN_TRACES, len(values))} traces {name}\n({unit})")
        style = {"color": colour, "linewidth": 0.7, "label": f"{name}, {len(values)} traces"}
        figures.draw_samples(panels[2], traces.axis, values.std(axis=0), **style)
    panels[2].set_ylabel(f"standard deviation\n({figures.amplitude_unit(last.scale)})")
    panels[2].set_ylim(bottom=0)
    figures.legend_above(panels[2])
    for panel in panels[:3]:
        panel.set_xlabel(figures.sample_label(last.axis, last.scale))

    quality = last.sample_quality
    bins = np.linspace(min(float(quality.min()), 0.99), 1, 61)
    panels[3].hist(quality, bins.tolist(), color=figures.GREY)
    panels[3].set(xlabel="quality (correlation with the reference)")
    panels[3].set_ylabel(f"traces\n(of {len(quality)} sampled)")
    return plot


def _rows_in(earlier: TraceSet, later: TraceSet, rows: np.ndarray) -> np.ndarray:
    """Follow rows back through any dropping between two views."""
    while later is not earlier and isinstance(later, TraceView):
        if isinstance(later, Subset):
            rows = np.concatenate([later._source_rows(slice(row, row + 1)) for row in rows])
        later = later.source
    return rows


@dataclass(frozen=True)
class SavedAlignment:
    traces: TraceSet
    record: dict[str, Any]
    store: Path
    picture: Path

    @property
    def reason(self) -> str:
        return f"The traces were {alignments(self.traces)[-1].reason}."

    def to_json(self) -> dict[str, Any]:
        return {
            "n_traces": len(self.traces),
            "n_samples": self.traces.n_samples,
            "dropped": dropped_traces(self.traces),
            "columns": list(self.traces.columns),
            "alignment": self.record,
            "reason": self.reason,
            "plot": str(self.picture),
        }

    def __str__(self) -> str:
        record, dropped = self.record, len(dropped_traces(self.traces))
        lines = [
            f"{self.store}: {len(self.traces):,} traces of {self.traces.n_samples:,} samples, "
            f"{dropped:,} dropped",
            self.reason,
            f"{record['step']} alignment within {record['max_shift']:,} samples; "
            f"reference: {record['reference']}",
        ]
        if "period" in record:
            lines.append(f"clock period: {record['period']:g} samples ({record['period_is']})")
        lines.append(f"median quality: {record['median_quality']:.3f}")
        return "\n".join([*lines, f"Plot: {self.picture}"])


def save_aligned(
    traces: TraceSet, step: Alignment, store: Path, *, overwrite: bool = False
) -> SavedAlignment:
    if store.suffix.lower() not in STORE_SUFFIXES:
        raise InputError(
            f"{store} is no store, and only a store records that its traces were aligned. "
            "End it in .h5; `convert` makes other formats from that."
        )
    picture, inputs = store.with_suffix(".png"), traces.origin.files
    if isinstance(step.reference, str | Path):
        inputs += open_traces(step.reference).origin.files
    require_free([store, picture], overwrite=overwrite, inputs=inputs)
    aligned = step.view(traces)
    with staged_file(picture, overwrite=overwrite) as partial:
        partial.write_bytes(figures.as_png(plot_alignment(aligned)))
        convert(aligned, store, overwrite=overwrite)
    return SavedAlignment(aligned, records(aligned)[len(records(traces))], store, picture)
