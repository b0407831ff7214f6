"""Writes any trace set as a store."""

from pathlib import Path

from ..errors import InputError
from .batches import feed
from .progress import progress
from .staging import require_free
from .store import write_store
from .traceset import Batch, TraceSet


def convert(traces: TraceSet, path: str | Path, *, overwrite: bool = False) -> None:
    """Write `traces` with their columns and scale to a store, a batch at a time."""
    path = Path(path)
    if path.suffix.lower() not in (".h5", ".hdf5", ".ets"):
        raise InputError(f"cannot tell which format {path} should have. End its name in .h5.")
    require_free([path], overwrite=overwrite, inputs=traces.origin.files)
    used = traces.input_range()
    step = {
        "source": traces.name,
        "traces": [used.start, used.stop],
        "samples": [traces.axis.start, traces.axis.stop],
        "sum": traces.axis.step,
    }
    provenance = dict(traces.origin.provenance)
    provenance["processing"] = [*provenance.get("processing", []), step]
    with (
        write_store(
            path,
            scale=traces.scale,
            provenance=provenance,
            overwrite=overwrite,
            expected_traces=len(traces),
        ) as append,
        progress("Converting", len(traces)) as advance,
    ):

        def write(batch: Batch) -> None:
            append(batch.samples, batch.columns)
            advance(len(batch.samples))

        feed(traces, write)
