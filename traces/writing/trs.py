"""Writes Riscure's `.trs`, version 2, with each column as a trace parameter."""

import struct
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from ...errors import InputError, Notice, notices
from ..formats import trs
from ..inputs.groups import as_text, column_pieces
from ..traceset import Batch, TraceSet

USUAL_NAMES = {"plaintext": "INPUT", "ciphertext": "OUTPUT", "key": "KEY"}
LARGEST_DATA_FIELD = 0xFFFF


def start_trs(file: BinaryIO, traces: TraceSet, warnings: list[Notice]) -> Callable[[Batch], None]:
    """Write the header, and return what writes each batch."""
    coding = _narrowest(traces.dtype, trs.CODINGS, 0x14 if traces.dtype.kind == "f" else 0x04)
    samples = np.dtype(trs.CODINGS[coding])
    parameters = {name: _parameter(traces, name) for name in traces.columns}
    layout = [(f"f{at}", dtype) for at, (_, dtype) in enumerate(parameters.values())]
    if np.dtype(layout).itemsize > LARGEST_DATA_FIELD:
        raise InputError(
            f"the columns of {traces.name} take {np.dtype(layout).itemsize:,} bytes a trace, and a "
            f".trs has room for {LARGEST_DATA_FIELD:,}. Write a store, OUT.h5, instead."
        )
    file.write(_header(traces, coding, parameters))
    record = np.dtype([*layout, ("samples", samples, (traces.n_samples,))])
    rounded = notices.samples_rounded()

    def write(batch: Batch) -> None:
        records = np.zeros(len(batch.samples), record)
        for (field, _), values in zip(layout, batch.columns.values(), strict=True):
            values = values if values.dtype.kind in "biuf" else _encoded(values)
            records[field] = values.reshape(records[field].shape)
        with np.errstate(over="ignore"):
            records["samples"] = batch.samples
        written = records["samples"]
        if not np.can_cast(traces.dtype, samples) and not np.array_equal(written, batch.samples):
            if samples.kind != "f" or not np.isfinite(written).all():
                raise InputError(
                    f"{traces.name} has samples beyond {samples}, the widest that a .trs can hold. "
                    "Write a store, OUT.h5, or OUT.npy instead."
                )
            warnings.extend([rounded] * (rounded not in warnings))
        file.write(records.data)

    return write


def _narrowest(dtype: np.dtype, kinds: dict[int, str], otherwise: int) -> int:
    fitting = (code for code, kind in kinds.items() if np.can_cast(dtype, kind))
    return next((code for code in fitting if np.dtype(kinds[code]).kind != "S"), otherwise)


def _encoded(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "S" else np.char.encode(as_text(values), "utf-8")


def _parameter(traces: TraceSet, name: str) -> tuple[int, np.dtype]:
    """Return a column's TRS type, and its place in a record."""
    column = traces.columns[name]
    count = int(np.prod(column.shape))
    pieces = (values for _, values in column_pieces(traces, name))
    if column.dtype.kind not in "biuf":
        if count > 1:
            raise InputError(f"a .trs cannot hold the several texts of '{name}'. Write OUT.h5.")
        return 0x20, np.dtype(f"S{max(1, *(_encoded(values).itemsize for values in pieces))}")
    dtype = column.dtype
    # Other tools expect bytes here, however widely the file that we read had stored them.
    if name in USUAL_NAMES and all(np.isin(values, np.arange(256)).all() for values in pieces):
        dtype = np.dtype(np.uint8)
    kinds = {code: kind for code, kind in trs.TYPES.items() if ("f" in kind) == (dtype.kind == "f")}
    code = _narrowest(dtype, kinds, 0x18 if dtype.kind == "f" else 0x08)
    return code, np.dtype((trs.TYPES[code], (count,)))


def _header(traces: TraceSet, coding: int, parameters: dict[str, tuple[int, np.dtype]]) -> bytes:
    definitions, offset = [], 0
    for name, (code, dtype) in parameters.items():
        count = dtype.itemsize // np.dtype(trs.TYPES[code]).itemsize
        usual = USUAL_NAMES.get(name, name)
        definitions.append(
            _entry(name if usual in parameters else usual, code, count, "<H", offset)
        )
        offset += dtype.itemsize
    scale = traces.scale
    tags = {
        trs.N_TRACES: struct.pack("<I", len(traces)),
        trs.N_SAMPLES: struct.pack("<I", traces.n_samples),
        trs.CODING: bytes([coding]),
        trs.DATA_BYTES: struct.pack("<H", offset),
        trs.TITLE_BYTES: b"\0",
        trs.X_SCALE: struct.pack("<f", scale.sample_interval or 1),
        trs.Y_SCALE: struct.pack("<f", scale.gain),
        trs.VERSION: b"\2",
        trs.SET_PARAMETERS: b"\1\0" + _entry(trs.OFFSET_PARAMETER, 0x18, 1, "<d", scale.offset),
        trs.TRACE_PARAMETERS: struct.pack("<H", len(definitions)) + b"".join(definitions),
        trs.END: b"",
    }
    return b"".join(bytes([tag]) + _length(len(value)) + value for tag, value in tags.items())


def _entry(name: str, code: int, count: int, kind: str, value: float) -> bytes:
    text = name.encode()
    return (
        struct.pack("<H", len(text))
        + text
        + struct.pack("<BH", code, count)
        + struct.pack(kind, value)
    )


def _length(size: int) -> bytes:
    return bytes([size]) if size < 0x80 else b"\x84" + struct.pack("<I", size)
