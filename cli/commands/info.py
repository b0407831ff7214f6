from pathlib import Path
from typing import TYPE_CHECKING

from ..flags import Json, TraceFlags, Traces
from ..output import show

if TYPE_CHECKING:
    import numpy as np

    from ...traces import TraceSet


def info(traces: Traces, flags: TraceFlags, as_json: Json = False) -> None:
    """Say what a trace set holds."""
    show_traces(flags.open(traces), as_json=as_json)


def show_traces(traces: "TraceSet", *, as_json: bool, plot: Path | None = None) -> None:
    scale = traces.scale
    columns = [
        f"{name} ({' x '.join([*map(str, column.shape), _type_name(column.dtype)])})"
        for name, column in traces.columns.items()
    ]
    lines = [
        f"{traces.name}: {len(traces):,} traces of {traces.n_samples:,} {traces.dtype} samples",
        f"columns: {', '.join(columns) or 'none'}",
    ]
    if scale.sample_interval:
        lines.append(f"sample interval: {scale.sample_interval:g} s")
    if (scale.gain, scale.offset) != (1, 0):
        lines.append(f"volts = {scale.gain:g} x code {0 - scale.offset:+g}")
    if description := traces.origin.target.get("description"):
        lines.append(f"target: {description}")
    data = {
        "n_traces": len(traces),
        "n_samples": traces.n_samples,
        "dtype": str(traces.dtype),
        "columns": list(traces.columns),
        **vars(scale),
        "provenance": traces.origin.provenance,
    }
    if plot:
        lines.append(f"Plot: {plot}")
        data["plot"] = str(plot)
    show("\n".join(lines), data, traces.warnings, as_json=as_json)


def _type_name(dtype: "np.dtype") -> str:
    return "text" if dtype.kind in "OSU" else str(dtype)
