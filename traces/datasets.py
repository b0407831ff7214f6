"""Decides which of a file's arrays are its traces, and which are their columns."""

import math
from collections.abc import Mapping

import numpy as np

from ..errors import InputError
from .arrays import ArrayTraces, as_column
from .formats.contents import Contents, ReadOptions
from .formats.lazy import LazyArray, Reshaped, Transposed, is_vector
from .names import names_traces, usual_column
from .traceset import Gap, Origin, TraceSet

# Byte arrays no wider than this, beside a wider array, are inputs, outputs or masks.
WIDEST_BYTE_COLUMN = 64


def trace_set_of(contents: Contents, options: ReadOptions) -> TraceSet:
    name = _choose(contents, options)
    samples = contents.arrays[name]
    if len(samples.shape) == 1:
        samples = Reshaped(samples, (1, *samples.shape))
    if options.transpose and len(samples.shape) == 2:
        samples = Transposed(samples)
    path = contents.path
    origin = Origin(str(path), (path,), contents.provenance, contents.notices)
    traces = ArrayTraces(origin, samples, _columns(contents, name, samples), contents.scale)
    if contents.whole_rows is not None:
        held = 0 if options.transpose else contents.whole_rows
        cause = (
            f"{path} is truncated: it announces {len(traces):,} traces, and holds {held:,} whole"
        )
        traces.gaps = (Gap(held, len(traces), cause),)
    return traces


def _choose(contents: Contents, options: ReadOptions) -> str:
    if options.channel not in (None, 1):
        raise InputError(f"{contents.path} has one channel. Leave out --channel.")
    if contents.traces and (not options.dataset or len(contents.arrays) == 1):
        return contents.traces
    numeric = {
        name: array
        for name, array in contents.arrays.items()
        if array.dtype.kind in "biuf" and math.prod(array.shape)
    }
    if options.dataset:
        wanted = options.dataset.strip("/")
        if wanted in contents.arrays:
            return wanted
        if wanted in contents.unreadable:
            raise InputError(contents.unreadable[wanted])
        inside = {name: array for name, array in numeric.items() if name.startswith(f"{wanted}/")}
        if not inside:
            raise InputError(
                f"{contents.path} has no dataset '{wanted}'. It holds {listing(contents.arrays)}; "
                "name one with --dataset."
            )
        numeric = inside

    named = [name for name in numeric if names_traces(name)]
    candidates = named or _likely(numeric)
    # An array that cannot be read may well be the traces: then nothing else is taken for them.
    for name, cause in contents.unreadable.items():
        if not named and not usual_column(name):
            raise InputError(f"{cause} If the traces are another array, name it with --dataset.")
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(f"{contents.path} holds no array of real numbers. Is it the right file?")
    raise InputError(
        f"{contents.path} holds several arrays that could be the traces: "
        f"{listing({name: numeric[name] for name in candidates})}. Name one with --dataset."
    )


def _likely(numeric: Mapping[str, LazyArray]) -> list[str]:
    """Narrow the candidates by each rule in turn, unless a rule would leave none."""
    names = list(numeric)
    for could_be_traces in (
        lambda name, array: not usual_column(name),
        lambda name, array: math.prod(array.shape) > 1,
        lambda name, array: not is_vector(array),
        lambda name, array: array.dtype != np.uint8 or array.shape[-1] > WIDEST_BYTE_COLUMN,
    ):
        names = [name for name in names if could_be_traces(name, numeric[name])] or names
    return names


def _columns(contents: Contents, chosen: str, samples: LazyArray) -> dict[str, LazyArray]:
    """Arrays with a row a trace, in the traces' own group or in the `metadata` beside them."""
    group, n_traces = chosen[: chosen.rfind("/") + 1], samples.shape[0]
    columns: dict[str, LazyArray] = {}
    for path, array in contents.arrays.items():
        name = path.removeprefix(group).removeprefix("metadata/")
        other_traces = array.shape == contents.arrays[chosen].shape and not usual_column(name)
        if not path.startswith(group) or "/" in name or array.dtype.kind not in "biufSUO":
            continue
        if path == chosen or (other_traces and not path.startswith(f"{group}metadata/")):
            continue
        usual = usual_column(name)
        # A store's names stay as they were written, and so does a name whose usual one is taken.
        prefix = path.removesuffix(name)
        if usual and not contents.provenance and usual not in columns:
            name = name if prefix + usual in contents.arrays else usual
        if (column := as_column(name, array, n_traces)) is not None and 0 not in column.shape:
            columns[name] = column
    return columns


def listing(arrays: Mapping[str, LazyArray]) -> str:
    shown = [f"{name} ({' x '.join(map(str, array.shape))})" for name, array in arrays.items()]
    return ", ".join(shown[:12] + ["..."] * (len(shown) > 12)) or "no arrays"
