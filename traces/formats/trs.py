"""Riscure's `.trs`, v1 and v2: a tagged header, then each trace's title, data and samples."""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import notices
from ..traceset import Scale
from .contents import Contents, ReadOptions
from .lazy import ByteSource, FileArray, LazyArray, corrupted, reading

N_TRACES, N_SAMPLES, CODING, DATA_BYTES, TITLE_BYTES = range(0x41, 0x46)
X_SCALE, Y_SCALE, VERSION, END = 0x4B, 0x4C, 0x4F, 0x5F
SET_PARAMETERS, TRACE_PARAMETERS = 0x76, 0x77
# Version 1 can say where these lie in the data field: each has a tag for offset and for length.
PLACES = {"plaintext": (0x6B, 0x6E), "ciphertext": (0x6C, 0x6F), "key": (0x6D, 0x70)}
CODINGS = {0x01: "i1", 0x02: "<i2", 0x04: "<i4", 0x14: "<f4"}
TYPES = CODINGS | {0x01: "u1", 0x08: "<i8", 0x18: "<f8", 0x20: "S1", 0x31: "?"}
# The format has no vertical offset, so ours is a set parameter.
OFFSET_PARAMETER = "Y_OFFSET"
MOST_TAGS = 512
LONGEST_VALUE = 1 << 26


def _header(file: Any, size: int) -> dict[int, bytes] | None:
    """Return the values by tag, and leave the file at the first trace; or None if there is none."""
    tags: dict[int, bytes] = {}
    for _ in range(MOST_TAGS):
        start = file.read(2)
        if len(start) < 2:
            break
        tag, length = start
        if length & 0x80:
            length = int.from_bytes(file.read(length & 0x7F), "little")
        if length > min(size - file.tell(), LONGEST_VALUE):
            break
        tags[tag] = file.read(length)
        if tag == END:
            sound = all(0 < len(tags.get(each, b"")) <= 4 for each in (N_TRACES, N_SAMPLES, CODING))
            return tags if sound else None
    return None


def is_trs(path: Path) -> bool:
    with reading(path) as file:
        return _header(file, path.stat().st_size) is not None


def read_trs(path: Path, options: ReadOptions) -> Contents:
    with reading(path) as file:
        size = path.stat().st_size
        tags, start = _header(file, size), file.tell()
    if tags is None:
        raise corrupted(path, "its TRS header does not give its counts and coding, or has no end")
    numbers = {tag: int.from_bytes(value[:4], "little") for tag, value in tags.items()}
    if numbers[CODING] not in CODINGS or not numbers[N_SAMPLES]:
        raise corrupted(path, f"it has {numbers[N_SAMPLES]} samples of coding {numbers[CODING]:#x}")
    dtype = np.dtype(CODINGS[numbers[CODING]])
    title, data = numbers.get(TITLE_BYTES, 0), numbers.get(DATA_BYTES, 0)
    if max(title, data) > 0xFFFF:
        raise corrupted(path, f"it announces {title:,} bytes of title and {data:,} of data a trace")
    stride = title + data + numbers[N_SAMPLES] * dtype.itemsize
    held, warnings = (size - start) // stride, []
    count = numbers[N_TRACES]
    if held > count:
        # Writers put the count in last, so one that was stopped leaves it too low.
        if count and (size - start) % stride:
            raise corrupted(path, f"its size does not fit the {count:,} traces that it announces")
        warnings.append(notices.more_traces(path, count, held))
        count = held

    shape = count, numbers[N_SAMPLES]
    samples = FileArray(ByteSource(path), dtype, shape, start + title + data, stride)
    field = replace(samples, dtype=np.dtype("u1"), shape=(count, data), offset=start + title)
    try:
        columns = _parameters(tags.get(TRACE_PARAMETERS, b""), field)
        scale = _scale(tags)
    except (struct.error, KeyError, ValueError) as error:
        raise corrupted(path, "its list of parameters cannot be read") from error
    for name, (offset, length) in PLACES.items():
        place = numbers.get(offset, 0), numbers.get(length, 0)
        if not columns.keys() & {"INPUT", "OUTPUT", "KEY"} and place[1] and sum(place) <= data:
            columns[name] = _cut(field, *place)
    if data and not columns:
        columns["data"] = field
        if data == 32 and not options.fields:
            columns |= {"plaintext": _cut(field, 0, 16), "ciphertext": _cut(field, 16, 16)}
            warnings.append(notices.data_field_assumed(path))
    if title:
        columns["title"] = _cut(field, -title, title, "S1")
    arrays = {"traces": samples} | {f"metadata/{name}": each for name, each in columns.items()}
    whole_rows = held if held < count else None
    return Contents(
        path,
        arrays,
        "traces",
        scale,
        notices=tuple(warnings),
        whole_rows=whole_rows,
        data_field=field,
    )


def _cut(field: FileArray, offset: int, count: int, kind: str = "u1") -> FileArray:
    dtype = np.dtype(f"S{count}" if kind == "S1" else kind)
    row = () if count == 1 or kind == "S1" else (count,)
    return replace(field, dtype=dtype, shape=(field.shape[0], *row), offset=field.offset + offset)


def _entries(value: bytes) -> Iterator[tuple[str, str, int, io.BytesIO]]:
    """Yield each parameter's name, type and count, and the stream at what follows them."""
    stream = io.BytesIO(value or b"\0\0")
    for _ in range(*struct.unpack("<H", stream.read(2))):
        name = stream.read(*struct.unpack("<H", stream.read(2))).decode("utf-8", "replace")
        kind, count = struct.unpack("<BH", stream.read(3))
        yield name, TYPES[kind], count, stream


def _parameters(definitions: bytes, field: FileArray) -> dict[str, LazyArray]:
    columns: dict[str, LazyArray] = {}
    for name, kind, count, stream in _entries(definitions):
        (offset,) = struct.unpack("<H", stream.read(2))
        if offset + count * np.dtype(kind).itemsize > field.shape[1]:
            raise ValueError(name)
        # Riscure's name for a data field that was never divided.
        if count and name != "LEGACY_DATA":
            columns[name.replace("/", ".")] = _cut(field, offset, count, kind)
    return columns


def _scale(tags: dict[int, bytes]) -> Scale:
    values: dict[str, float] = {}
    for name, tag in (("X_SCALE", X_SCALE), ("Y_SCALE", Y_SCALE)):
        if len(tags.get(tag, b"")) == 4:
            (values[name],) = struct.unpack("<f", tags[tag])
    for name, kind, count, stream in _entries(tags.get(SET_PARAMETERS, b"")):
        found = np.frombuffer(stream.read(count * np.dtype(kind).itemsize), kind, count)
        # Writers fill both places with 1 where they know nothing.
        if count == 1 and found.dtype.kind == "f" and (found[0] != 1 or name not in values):
            values[name] = float(found.item())
    values = {name: value for name, value in values.items() if value and math.isfinite(value)}
    interval = values.get("X_SCALE", 1)
    return Scale(
        interval if 0 < interval != 1 else None,
        values.get("Y_SCALE", 1.0),
        values.get(OFFSET_PARAMETER, 0.0),
    )
