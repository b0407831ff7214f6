"""LeCroy's waveform block (template LECROY_2_3): a `.trc` file, or a scope's reply to `WF? ALL`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import InputError
from ..traceset import Scale

MARK = b"WAVEDESC"
TEMPLATE = b"LECROY_2_3"
DESCRIPTOR_BYTES = 346
LONGEST_PREFIX = 166
HEAD_BYTES = LONGEST_PREFIX + DESCRIPTOR_BYTES  # Always enough for `parse_descriptor`.

# Each field's type and offset, counted from the W of WAVEDESC.
_TABLE: Any = {
    "descriptor_name": ("S16", 0),
    "template_name": ("S16", 16),
    "comm_type": ("i2", 32),
    "comm_order": ("i2", 34),
    "descriptor_bytes": ("i4", 36),
    "user_text_bytes": ("i4", 40),
    "reserved_text_bytes": ("i4", 44),
    "trigtime_bytes": ("i4", 48),
    "ris_time_bytes": ("i4", 52),
    "reserved_time_bytes": ("i4", 56),
    "array_1_bytes": ("i4", 60),
    "array_2_bytes": ("i4", 64),
    "instrument_name": ("S16", 76),
    "wave_array_count": ("i4", 116),
    "points_per_screen": ("i4", 120),
    "first_valid_point": ("i4", 124),
    "last_valid_point": ("i4", 128),
    "sparsing_factor": ("i4", 136),
    "subarray_count": ("i4", 144),
    "sweeps_per_acquisition": ("i4", 148),
    "vertical_gain": ("f4", 156),
    "vertical_offset": ("f4", 160),
    "max_value": ("f4", 164),
    "min_value": ("f4", 168),
    "nominal_bits": ("i2", 172),
    "nominal_subarray_count": ("u2", 174),
    "horizontal_interval": ("f4", 176),
    "horizontal_offset": ("f8", 180),
    "vertical_unit": ("S48", 196),
    "horizontal_unit": ("S48", 244),
    "timebase": ("i2", 324),
    "vertical_coupling": ("i2", 326),
    "probe_attenuation": ("f4", 328),
    "wave_source": ("i2", 344),
}
# The blocks of a waveform, in the order in which they follow each other.
_BLOCKS = [name for name in _TABLE if name.endswith("_bytes")]
FIELDS = np.dtype(_TABLE)
TRIGTIME_BYTES = 16  # For each segment.


@dataclass(frozen=True)
class WaveDescriptor:
    """What a waveform holds, and where. Offsets and `size` count from the first byte parsed."""

    n_segments: int  # Those acquired whole: an aborted sequence has fewer than it was set to.
    nominal_segments: int
    n_samples: int  # In each segment.
    dtype: np.dtype
    byte_order: str  # An 8-bit dtype has none, but the trigger times do.
    scale: Scale
    converter_bits: int
    grid: tuple[float, float]  # The codes at the bottom and the top of the screen.
    sweeps: int  # Above 1, the scope has combined several acquisitions.
    trigtime_offset: int | None
    data_offset: int
    size: int


def parse_descriptor(head: bytes, source: str) -> WaveDescriptor:
    """Parse the leading bytes of a waveform. `source` names it in messages."""
    start = head.find(MARK, 0, LONGEST_PREFIX + len(MARK))
    if start < 0:
        raise InputError(f"{source} is not a LeCroy waveform: it does not open with WAVEDESC.")
    if len(head) < start + DESCRIPTOR_BYTES:
        raise _damaged(source, "it ends inside its descriptor")
    order, field = _read_fields(head, start, source)

    offsets, size = {}, start
    for block in _BLOCKS:
        if field[block] < (DESCRIPTOR_BYTES if block == "descriptor_bytes" else 0):
            raise _damaged(source, f"its {block} is {field[block]}")
        offsets[block] = size
        size += field[block]

    dtype = np.dtype(f"{order}i{field['comm_type'] + 1}")
    if field["wave_array_count"] * dtype.itemsize != field["array_1_bytes"]:
        raise _damaged(
            source,
            f"it announces {field['wave_array_count']:,} samples of {8 * dtype.itemsize} bits "
            f"in {field['array_1_bytes']:,} bytes",
        )
    n_segments, n_samples = _valid_shape(field, source)
    if 0 < field["trigtime_bytes"] < n_segments * TRIGTIME_BYTES:
        raise _damaged(source, f"it has fewer trigger times than its {n_segments:,} segments")
    return WaveDescriptor(
        n_segments=n_segments,
        nominal_segments=max(field["nominal_subarray_count"], field["subarray_count"], 1),
        n_samples=n_samples,
        dtype=dtype,
        byte_order=order,
        scale=_scale(field, source),
        converter_bits=field["nominal_bits"],
        grid=(field["min_value"], field["max_value"]),
        sweeps=field["sweeps_per_acquisition"],
        trigtime_offset=offsets["trigtime_bytes"] if field["trigtime_bytes"] else None,
        data_offset=offsets["array_1_bytes"] + field["first_valid_point"] * dtype.itemsize,
        size=size,
    )


def read_segments(block: bytes, descriptor: WaveDescriptor, source: str) -> np.ndarray:
    """Return the raw codes of a whole waveform, segments x samples, in native byte order."""
    _require_whole(block, descriptor, source)
    shape = descriptor.n_segments, descriptor.n_samples
    codes = np.frombuffer(block, descriptor.dtype, math.prod(shape), descriptor.data_offset)
    return codes.reshape(shape).astype(descriptor.dtype.newbyteorder("="), copy=False)


def read_trigger_times(block: bytes, descriptor: WaveDescriptor, source: str) -> np.ndarray | None:
    """Return two times for each segment, or None if the waveform is no sequence.

    They are the seconds since the first trigger, and from the segment's trigger to its sample 0.
    """
    if descriptor.trigtime_offset is None:
        return None
    _require_whole(block, descriptor, source)
    count = 2 * descriptor.n_segments
    times = np.frombuffer(block, f"{descriptor.byte_order}f8", count, descriptor.trigtime_offset)
    return times.reshape(-1, 2).astype(np.float64)


def _read_fields(head: bytes, start: int, source: str) -> tuple[str, dict]:
    flag = start + _TABLE["comm_order"][1]
    order = {b"\0\0": ">", b"\1\0": "<"}.get(head[flag : flag + 2])
    record = np.frombuffer(head, FIELDS.newbyteorder("<" if order == "<" else ">"), 1, start)[0]
    field = dict(zip(_TABLE, record.item(), strict=True))
    if (template := field["template_name"].partition(b"\0")[0]) != TEMPLATE:
        raise InputError(
            f"{source} uses the template {template.decode('ascii', 'replace')!r}, and only "
            f"{TEMPLATE.decode()} can be read. Save the waveform as text or MATLAB instead."
        )
    if order is None or field["comm_type"] not in (0, 1):
        raise _damaged(source, "it names no known byte order or sample width")
    return order, field


def _valid_shape(field: dict, source: str) -> tuple[int, int]:
    """Return the segments and the samples in each, leaving out the padding."""
    total, first = field["wave_array_count"], field["first_valid_point"]
    valid = field["last_valid_point"] + 1
    acquired, nominal = field["subarray_count"], field["nominal_subarray_count"]
    if total == 0 or valid == 0 or (acquired == 0 and nominal > 1):
        raise InputError(f"{source} holds no samples. Check that the scope had triggered.")
    if not 0 <= first < valid <= total or acquired < 0:
        raise _damaged(source, f"it calls points {first:,} to {valid - 1:,} of {total:,} valid")
    if max(acquired, nominal) <= 1:
        return 1, valid - first
    # An aborted sequence may keep room for all the segments that it was set to.
    padded = nominal > acquired and total % nominal == 0 and valid * nominal // total == acquired
    slots = nominal if padded else acquired
    if total % slots or first:
        raise _damaged(source, f"its {total - first:,} samples do not make {slots:,} segments")
    n_samples = total // slots
    if valid < n_samples:
        raise InputError(f"{source} holds no whole segment. Check that the scope had triggered.")
    return valid // n_samples, n_samples


def _scale(field: dict, source: str) -> Scale:
    gain, offset = field["vertical_gain"], field["vertical_offset"]
    interval = field["horizontal_interval"]
    if not (math.isfinite(gain + offset + interval) and gain != 0 and interval > 0):
        raise _damaged(source, f"its gain is {gain}, its offset {offset}, its interval {interval}")
    return Scale(interval, gain, offset)


def _require_whole(block: bytes, descriptor: WaveDescriptor, source: str) -> None:
    if len(block) < descriptor.size:
        raise _damaged(source, f"it announces {descriptor.size:,} bytes and has {len(block):,}")


def _damaged(source: str, cause: str) -> InputError:
    return InputError(f"{source} is damaged or cut short: {cause}. Fetch it from the scope again.")
