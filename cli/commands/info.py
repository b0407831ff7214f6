from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Context, Option

from ...analysis import check_health
from ...analysis.health import HealthResult
from ...evaluation.inputs import GroupSettings, SummedReadSettings
from ...traces import TraceSet
from ..flags import Json, RunFlags, Traces
from ..output import show


def info(
    context: Context,
    traces: Traces,
    *,
    check: Annotated[
        bool, Option("--check", help="Read the traces, and look for faults of the capture.")
    ] = False,
    grouping: GroupSettings,
    reading: SummedReadSettings,
    running: RunFlags,
    as_json: Json = False,
) -> None:
    opened = grouping.open(traces, reading)
    health = None
    if check:
        with running.applied():
            health = check_health(opened)
    show_traces(opened, as_json=as_json, health=health, command=context.obj)


def show_traces(
    traces: TraceSet,
    *,
    as_json: bool,
    plot: Path | None = None,
    health: HealthResult | None = None,
    command: Sequence[str] = (),
) -> None:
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
    if description := traces.origin.target.description:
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
    if health:
        lines.append(str(health))
    show("\n".join(lines), data, (health or traces).warnings, as_json=as_json, command=command)


def _type_name(dtype: np.dtype) -> str:
    return "text" if dtype.kind in "OSU" else str(dtype)
