"""Samples that lie back to back: LeCroy's `.trc`, and raw files."""

from pathlib import Path

import numpy as np

from ...errors import InputError, notices
from . import wavedesc
from .contents import Contents, ReadOptions
from .lazy import ByteSource, FileArray, LazyArray, reading


def read_trc(path: Path, _: ReadOptions) -> Contents:
    with reading(path) as file:
        wave = wavedesc.parse_descriptor(file.read(wavedesc.HEAD_BYTES), str(path))
    source, warnings = ByteSource(path), ()
    samples = FileArray(source, wave.dtype, (wave.n_segments, wave.n_samples), wave.data_offset)
    arrays: dict[str, LazyArray] = {"traces": samples}
    if wave.trigtime_offset is not None:
        dtype, stride = np.dtype(f"{wave.byte_order}f8"), wavedesc.TRIGTIME_BYTES
        for at, name in enumerate(("metadata/trigger_time", "metadata/trigger_offset")):
            start = wave.trigtime_offset + at * dtype.itemsize
            arrays[name] = FileArray(source, dtype, (wave.n_segments,), start, stride)
    if wave.n_segments < wave.nominal_segments:
        warnings = (notices.sequence_aborted(path, wave.n_segments, wave.nominal_segments),)
    held = samples.whole_rows(path.stat().st_size)
    whole_rows = held if held < wave.n_segments else None
    return Contents(path, arrays, "traces", wave.scale, notices=warnings, whole_rows=whole_rows)


def read_raw(path: Path, options: ReadOptions) -> Contents:
    try:
        dtype = np.dtype(options.dtype or "V0")
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype("V0")
    if dtype.kind not in "iuf" or not options.length or options.length < 1:
        raise InputError(
            f"{path} as a raw file needs the type of its samples and their number in a trace. "
            "Give both, like --dtype int16 --length 5000; '>i2' is big-endian."
        )
    if options.dtype and options.dtype[0] not in "<>":
        dtype = dtype.newbyteorder("<")
    with reading(path):
        held, rest = divmod(path.stat().st_size, options.length * dtype.itemsize)
    samples = FileArray(ByteSource(path), dtype, (held + bool(rest), options.length), 0)
    doubt = f" (or --length is wrong: {rest:,} bytes are left over)"
    return Contents(
        path, {"traces": samples}, "traces", whole_rows=held if rest else None, doubt=doubt
    )
