"""`align`: one alignment, saved as a store with its picture beside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...traces import TraceSet, convert, open_traces
from ...traces.staging import require_free, staged_file
from ...traces.views.history import records
from ..figures import as_png
from .aligned import alignments
from .dropping import dropped_traces
from .plots import plot_alignment
from .steps import Alignment

STORES = (".h5", ".hdf5", ".ets")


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
    if store.suffix.lower() not in STORES:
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
        partial.write_bytes(as_png(plot_alignment(aligned)))
        convert(aligned, store, overwrite=overwrite)
    return SavedAlignment(aligned, records(aligned)[len(records(traces))], store, picture)
