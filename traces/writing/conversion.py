"""`convert`: any trace set as a store, a `.npy` or a `.trs`, a batch at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ...errors import InputError, Notice, notices
from ..batches import feed
from ..inputs.groups import as_text, column_pieces
from ..inputs.opening import TraceSource, open_traces
from ..names import OTHER_COLUMNS, USUAL_COLUMNS
from ..progress import progress
from ..staging import require_free, staged_file, staged_folder
from ..store import STORE_SUFFIXES, write_store
from ..traceset import Batch, Scale, TraceSet
from ..views.exclusions import left_out
from .trs import start_trs

Writer = Iterator[Callable[[Batch], None]]


def convert(
    traces: TraceSource, path: str | Path, *, overwrite: bool = False
) -> tuple[Notice, ...]:
    """Write `traces` in the format that the suffix names, and return warnings of what it lost.

    A store (`.h5`) keeps everything. Beside `OUT.npy`, each column becomes `OUT.column.npy`.
    """
    path, traces = Path(path), open_traces(traces)
    require_output(path, overwrite=overwrite, inputs=traces.origin.files)
    notices: list[Notice] = []
    with (
        _WRITERS[path.suffix.lower()](traces, path, overwrite, notices) as write,
        progress("Converting", len(traces)) as advance,
    ):
        feed(traces, lambda batch: (write(batch), advance(len(batch.samples))))
    return tuple(notices)


def require_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a name that `convert` would refuse, which is best done before any long work."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"cannot tell which format {path} is to have. End it in .h5, .npy or .trs."
        )
    require_free([path], overwrite=overwrite, inputs=inputs)


@contextmanager
def _store(traces: TraceSet, path: Path, overwrite: bool, _: list[Notice]) -> Writer:
    used, axis = traces.input_range(), traces.axis
    step = {
        "source": traces.name,
        "traces": [used.start, used.stop],
        "samples": [axis.start, axis.stop],
        "sum": axis.step,
        # Not among the lasting warnings, which a later choice of traces could not take away.
        "unfinished": [each.message for each in notices.unfinished_campaign.among(traces.warnings)],
    }
    if omitted := list(left_out(traces)):
        step["left_out"] = omitted
    provenance = dict(traces.origin.provenance)
    provenance["processing"] = [*provenance.get("processing", []), step]
    with write_store(
        path,
        scale=traces.scale,
        provenance=provenance,
        overwrite=overwrite,
        expected_traces=len(traces),
    ) as append:
        yield lambda batch: append(batch.samples, batch.columns)


@contextmanager
def _trs(traces: TraceSet, path: Path, overwrite: bool, notices: list[Notice]) -> Writer:
    with staged_file(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        yield start_trs(file, traces, notices)


@contextmanager
def _npy(traces: TraceSet, path: Path, overwrite: bool, warnings: list[Notice]) -> Writer:
    safe = {name: re.sub(r"[^\w-]", "_", name) for name in traces.columns}
    paths = {name: path.with_suffix(f".{each}.npy") for name, each in safe.items()}
    # An earlier output's groups would be taken for those of the new traces.
    labels = (*USUAL_COLUMNS, *OTHER_COLUMNS)
    outdated = {path.with_suffix(f".{name}.npy") for name in labels} - set(paths.values())
    require_free([*paths.values(), *outdated], overwrite=overwrite, inputs=traces.origin.files)
    if (scale := traces.scale) != Scale():
        warnings.append(notices.scale_lost(scale.gain, scale.offset, scale.sample_interval))

    with staged_folder(path.parent, overwrite=overwrite) as stage, ExitStack() as files:

        def start(
            name: str, dtype: np.dtype, row: tuple[int, ...]
        ) -> Callable[[np.ndarray], object]:
            file = files.enter_context((stage / name).open("xb"))
            header = {"descr": dtype.str, "fortran_order": False, "shape": (len(traces), *row)}
            np.lib.format.write_array_header_1_0(file, header)
            return lambda values: file.write(
                np.ascontiguousarray(values, dtype).view(np.uint8).data
            )

        write_samples = start(path.name, traces.dtype, (traces.n_samples,))
        columns = {
            name: start(paths[name].name, _without_objects(traces, name), column.shape)
            for name, column in traces.columns.items()
        }

        def write(batch: Batch) -> None:
            write_samples(batch.samples)
            for name, values in batch.columns.items():
                columns[name](values)

        yield write
    for file in outdated:
        file.unlink(missing_ok=True)


def _without_objects(traces: TraceSet, name: str) -> np.dtype:
    """NumPy would pickle text of varying length."""
    if traces.columns[name].dtype.kind != "O":
        return traces.columns[name].dtype
    return max(as_text(values).dtype for _, values in column_pieces(traces, name))


_WRITERS = {**dict.fromkeys(STORE_SUFFIXES, _store), ".npy": _npy, ".trs": _trs}
