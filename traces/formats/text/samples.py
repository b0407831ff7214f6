"""Traces in text: a scope's export, with time running down it, or a table with a trace a row."""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from operator import itemgetter
from pathlib import Path

import numpy as np

from ....errors import InputError, Notice
from ...names import names_a_column, unnumbered
from ...traceset import Scale
from ..contents import Contents, ReadOptions, choose_channel
from ..lazy import FileArray, LazyArray, corrupted
from ..unpacking import Unpacked
from .columns import column_of
from .table import INDEX, NUMBER, Table, counts_up

FLOAT = np.dtype(np.float64)
CELLS_AT_A_TIME = 1 << 16
MOST_CHANNELS = 16
TIME = re.compile(
    r"(x|x-axis|t|time|zeit|temps|tiempo|tempo|tijd|seconds?|sequence)\b|\(.?s\)", re.I
)
CHANNEL = re.compile(r"(ch|c|channel |kanal )[1-8a-h]\b|ampl|volt", re.I)
PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9, "p": 1e-12}


def holds_numbers(path: Path) -> bool:
    try:
        table = Table.of(path)
    except InputError:
        return True  # Opening it will say what is wrong.
    return (
        len(table.sample) > len(table.header) / 8
        and 2 * len(_numeric(table)) >= len(table.filled) > 0
    )


def read_text(path: Path, options: ReadOptions) -> Contents:
    table = Table.of(path)
    named = [at for at in table.filled if names_a_column(unnumbered(table.name(at)))]
    numeric = [at for at in _numeric(table) if at not in named]
    if not numeric:
        raise InputError(f"{path} is text, but holds no rows of numbers. Is it the right file?")
    few = len(numeric) <= MOST_CHANNELS + 1 and not named
    if few and len(numeric) > 1 and _is_time(table, numeric):
        return _scope_export(table, numeric[0], numeric[1:], options)
    if few and (len(numeric) == 1 or any(CHANNEL.match(table.name(at)) for at in numeric)):
        return _scope_export(table, None, numeric, options)
    return _trace_a_row(table, numeric, named)


def _numeric(table: Table) -> list[int]:
    """The columns that hold numbers, in most of the last rows sampled."""
    rows = table.sample[-3:]
    return [
        at
        for at in table.filled
        if 2 * sum(at < len(row) and bool(NUMBER.fullmatch(row[at])) for row in rows) >= len(rows)
    ]


def _is_time(table: Table, numeric: list[int]) -> bool:
    times = _sampled(table, numeric[0])
    steps = np.diff(times)
    if any(TIME.match(title.lstrip("# ")) for title in table.titles(numeric[0])[:3]):
        # A faulty time does not spoil the samples beside it.
        return not len(times) or (times[-1] > times[0] and bool((steps >= 0).all()))
    # A whole-numbered column beside several others numbers the traces of a table.
    fractional = len(numeric) == 2 or (times != np.round(times)).any()
    return len(steps) >= 7 and fractional and bool(steps.min() > 0.8 * steps.max() > 0)


def _sampled(table: Table, at: int) -> np.ndarray:
    try:
        values = np.array([table.number(row[at]) for row in table.sample])
    except (ValueError, IndexError):
        values = np.zeros(0)
    return values if np.isfinite(values).all() else np.zeros(0)


def _scope_export(
    table: Table, time: int | None, columns: list[int], options: ReadOptions
) -> Contents:
    if time is not None:  # Tektronix repeats the time beside each channel.
        others = [
            at for at in columns if _sampled(table, at).tolist() != _sampled(table, time).tolist()
        ]
        columns = others or columns
    names = [_channel_name(table, at, number) for number, at in enumerate(columns, 1)]
    number, notices = choose_channel(table.path, names, options)
    count, (last_line, last) = _count(table)
    segments, size = _setting(table, "Segments") or 1, _setting(table, "SegmentSize")
    announced = size and segments * size
    if announced and count != announced:
        raise corrupted(table.path, f"it announces {announced:,.0f} samples, and has {count:,}")
    if count < (recorded := _setting(table, "Record Length") or 0):
        message = (
            f"{table.path} has {count:,} samples of a record of {recorded:,.0f}. Is it cut short?"
        )
        notices += (Notice("short_record", message),)
    shape = (int(segments), count // int(segments)) if announced and segments >= 1 else (1, count)
    interval = _setting(table, "Sample Interval") or _below(table, "Increment")
    if time is not None and not interval and not counts_up([row[time] for row in table.sample]):
        times = _sampled(table, time)[: shape[1]]
        span, steps = np.ptp(times) if len(times) else 0, len(times) - 1
        if shape[0] == 1 and len(times):
            span, steps = _numbers(table, [time], [(last_line, last)])[0] - times[0], count - 1
        interval = float(span) / max(steps, 1) * _unit(table, time, "s")
    scale = Scale(
        interval if interval and 0 < interval < np.inf else None, _unit(table, columns[number], "V")
    )
    samples = _array(table, [columns[number]], shape)
    return Contents(
        table.path, {"traces": samples}, "traces", scale, notices=notices, channels=len(names)
    )


def _trace_a_row(table: Table, numeric: list[int], named: list[int]) -> Contents:
    notices, first = [], numeric[0]
    numbered = counts_up([row[first] for row in table.sample if first < len(row)])
    least = 2 if table.header and INDEX.fullmatch(table.name(first)) else 8
    if len(numeric) > 1 and numbered and len(table.sample) >= least:
        numeric = numeric[1:]
        message = f"The first column of {table.path} counts its rows, and is left out."
        notices.append(Notice("index_column", message))
    elif len(numeric) > 1 and TIME.match(table.name(first)) and _is_time(table, numeric):
        numeric = numeric[1:]
        message = (
            f"The first column of {table.path} is time, and is left out. Each row is a trace, "
            "unless --transpose makes each column one."
        )
        notices.append(Notice("time_column", message))
    if table.header and sum(cell.isdigit() for cell in table.header[-1]) > 3:
        message = f"The first row of {table.path} numbers its columns, and is left out."
        notices.append(Notice("numbered_header", message))
    count, (_, last) = _count(table)
    cut = len(last) <= numeric[-1]
    arrays: dict[str, LazyArray] = {
        "traces": _array(table, numeric, (count, len(numeric)), count - cut)
    }
    others: dict[str, list[int]] = {}
    for at in sorted(set(table.filled) - set(numeric) - {first}) if not cut else ():
        title = unnumbered(table.name(at)) if at in named else table.name(at)
        others.setdefault(title or f"column{at + 1}", []).append(at)
    arrays |= {f"metadata/{title}": column_of(table, cells) for title, cells in others.items()}
    whole_rows = count - 1 if cut else None
    return Contents(table.path, arrays, "traces", notices=tuple(notices), whole_rows=whole_rows)


def _channel_name(table: Table, at: int, number: int) -> str:
    titles = [
        title for title in table.titles(at)[:2] if not re.fullmatch(r"\(?.?V(olt)?\)?", title)
    ]
    return titles[0] if titles else str(number)


def _count(table: Table) -> tuple[int, tuple[int, list[str]]]:
    """Return the number of rows, and the last."""
    return deque(enumerate(table.rows(), 1), maxlen=1)[0]


def _setting(table: Table, name: str) -> float | None:
    """The number that follows `name` in the header, or beside the first values."""
    for row in (*table.header, *table.sample[:20]):
        # Above one column of values, the header's lines are not split.
        row = re.split("[,;\t]", row[0]) if len(row) == 1 else row
        if name in row[:-1]:
            with suppress(ValueError):
                value = table.number(row[row.index(name) + 1])
                return value if math.isfinite(value) else None
    return None


def _below(table: Table, name: str) -> float | None:
    for above, row in pairwise(table.header):
        if name in above[: len(row)]:
            with suppress(ValueError):
                return table.number(row[above.index(name)])
    return None


def _unit(table: Table, at: int, unit: str) -> float:
    for title in table.titles(at)[:2]:
        if match := re.search(rf"(?:^|[(\[])([muµμnp]?){unit}[)\]]?$", title):
            return float(PREFIXES[match[1]])
    return 1.0


def _array(
    table: Table, columns: list[int], shape: tuple[int, int], rows: int | None = None
) -> FileArray:
    """The text is parsed once, when it is first read, into temporary room."""
    size = (shape[0] if rows is None else rows) * shape[1]
    # The samples are not needed again, and a folder may have 100,000 of these.
    pieces = partial(_pieces, replace(table, sample=()), columns, size // len(columns))
    source = Unpacked(table.path, f"its column {columns[0] + 1}", size * FLOAT.itemsize, pieces)
    return FileArray(source, FLOAT, shape, 0)


def _pieces(table: Table, columns: list[int], count: int) -> Iterator[bytes]:
    rows = islice(table.rows(), count)
    while some := list(islice(rows, 1 + CELLS_AT_A_TIME // len(table.filled))):
        yield _numbers(table, columns, some).tobytes()


def _numbers(table: Table, columns: list[int], rows: list[tuple[int, list[str]]]) -> np.ndarray:
    width, pick = table.filled[-1] + 1, itemgetter(*columns)
    if table.decimal == "." and all(len(cells) == width for _, cells in rows):
        with suppress(ValueError):
            return np.array([pick(cells) for _, cells in rows], FLOAT).reshape(-1)
    values = []
    for line, cells in rows:
        # One channel's export may have notes to its right, but a longer trace is a fault.
        if len(cells) < width or (len(cells) > width and NUMBER.fullmatch(cells[width])):
            cause = f"it has {len(cells):,} cells where the other rows have {width:,}"
            raise table.error(line, cause)
        for at in columns:
            try:
                values.append(table.number(cells[at]))
            except ValueError:
                raise table.error(
                    line, f"cell {at + 1}, {cells[at][:40]!r}, is no number"
                ) from None
    return np.array(values, FLOAT)
