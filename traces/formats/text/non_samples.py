"""What lies among a table's samples and is none: labels, row numbers, titles and totals.

Taken for samples, they would show as a leak. But to drop a true sample could hide one.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from ....errors import InputError
from ...names import names_a_column, names_traces, unnumbered
from .cells import INDEX, LEAST_INDEX, NUMBER, Line, columns_holding, counts_up
from .table import TextTable

# What tells the titles of one series apart: numbers, with any exponent and unit of time.
NUMBERING = re.compile(r"\de(?=[+.-]?\d)|\d ?.?s$|[\W\d_]")
# Fewer cells of a row, or rows of a column, fit a pattern by chance.
LEAST_CELLS, LEAST_ROWS = 6, 32
# Rows and cells that are enough to tell titles from values.
GLANCE = 20
# A total meets its columns' sums within this share of their scatter.
TOTAL_WITHIN = 0.01
# Inputs and outputs are multiples of BLOCK bytes, among so many first or last columns.
BLOCK, EDGE_COLUMNS = 8, 72
# Random bytes exceed the first in about one block of 2,000, and never come near the second.
MOST_UNEVEN_BYTES, LEAST_UNEVEN_SAMPLES = 1.8, 4.0


def titled_by_numbers(table: TextTable) -> TextTable:
    """A first row that alone rises evenly gives each sample's time."""

    def steps(row: list[str]) -> np.ndarray:
        return np.diff([each for each in map(table.number, row[-GLANCE:]) if each is not None])

    if len(table.sample) < 2 or len(first := steps(table.sample[0])) < LEAST_CELLS - 1:
        return table
    is_alone = not any((steps(row) > 0).all() for row in table.sample[1:GLANCE])
    return table.without_first_row() if first.min() > first.max() / 2 > 0 and is_alone else table


def without_count(table: TextTable) -> TextTable:
    """Leave out a number above one column that counts its values, and is unlike them."""
    if len(table.filled) != 1 or len(values := table.values(table.filled[0])) <= LEAST_INDEX:
        return table
    first, rest = values[0], values[1:]
    is_unlike = (rest % 1).any() or abs(first - rest.mean()) > np.ptp(rest)
    is_count = is_unlike and not first % 1 and first == sum(1 for _ in table.lines()) - 1
    return replace(table, start=table.start + 1, sample=table.sample[1:]) if is_count else table


def require_sound_top(table: TextTable) -> None:
    """Refuse a short first row that passed for a header, and numbers cut at their commas."""
    line, width = table.above[0], table.filled[-1] + 1
    row = table.header[-1] if line and not any(table.names) else []
    is_series = len({NUMBERING.sub("", cell) for cell in row}) == 1 and len(set(row)) > 2
    if is_series and len(row) < width and table.delimiter != " " and not counts_up(row):
        raise table.error(line, f"it has {len(row):,} cells where the others have {width:,}")
    cells = [row[: 2 * GLANCE] for row in table.sample]
    if table.delimiter == "," and width % 2 == 0 and all(len(row) % 2 == 0 for row in cells):
        pairs = [pair for row in cells for pair in zip(row[::2], row[1::2], strict=True)]
        split = (",".join(pair) for pair in pairs if re.match(r"0\d", pair[1]))
        plain = re.compile(r"-?(0|[1-9]\d*),\d+")
        if all(plain.fullmatch(",".join(pair)) for pair in pairs) and (found := next(split, None)):
            raise InputError(
                f"{table.path}: commas seem to mark both decimals and cells, as in {found}. "
                "Save the file with decimal points, or with semicolons between the cells."
            )


def sample_columns(table: TextTable, numeric: list[int], count: int, end: list[str]) -> list[int]:
    """Choose from the columns of numbers, in a table of `count` rows of which `end` is the last."""
    rows = [*table.sample, end] if count > len(table.sample) else table.sample  # For sorted labels.
    table = replace(table, sample=[row for row in rows if len(row) > numeric[-1]] or rows)
    # The samples are the series of titles, such as s0, s1, s2. A missing title is not a number.
    titles = {at: table.names[at] for at in numeric}
    stems = {at: bool(title) and _stem(title) for at, title in titles.items()}
    series = {stem: size for stem, size in Counter(stems.values()).items() if stem and size > 1}
    if 2 * sum(series.values()) <= len(numeric):
        series = {}
    if len(series) > 1:
        one, other, *_ = (next(titles[at] for at in numeric if stems[at] == s) for s in series)
        raise InputError(
            f"{table.path} has two series of columns, from '{one}' and from '{other}', and "
            "either may be the samples. Title all samples alike, and move the rest to a file "
            "for --column."
        )
    if not series and len(numeric) < LEAST_CELLS and any(map(INDEX.fullmatch, titles.values())):
        raise InputError(
            f"{table.path} has the columns {', '.join(titles.values())}, as if each sample had a "
            "row of its own. Save it with a row for each trace."
        )
    samples = numeric
    if series:
        regular = [at for at in numeric if stems[at] in series]
        samples = [
            at for at in numeric if stems[at] in series or _is_sample(table, at, regular, count)
        ]
    if not series or True in series:  # A program numbers the labels' column like any other.
        _require_plain_edges(table, samples, count)
        _require_no_blocks(table, samples)
    return sorted([*samples, *_spoilt(table, numeric, set(series))])


def _stem(title: str) -> str | bool:
    """Return True for a title that is only a number."""
    return NUMBERING.sub("", title) or bool(title)


def _spoilt(table: TextTable, numeric: list[int], stems: set[str | bool]) -> list[int]:
    """Return the samples' columns that have few numbers. Reading them will name the fault."""
    others = sorted(set(range(table.filled[-1] + 1)) - set(numeric))
    untitled = [at for at in others if numeric[0] < at < numeric[-1] and not table.names[at]]
    titled = [
        at
        for at in others
        if _stem(title := table.names[at]) in stems and not names_a_column(unnumbered(title))
        if title != unnumbered(title) and not counts_up(table.top(at))
    ]
    return titled + columns_holding(NUMBER, table.sample[:GLANCE], untitled)


def _require_plain_edges(table: TextTable, samples: list[int], count: int) -> None:
    for edge, middle in ((0, len(samples) // 2), (-1, (len(samples) - 1) // 2)):
        at = samples[edge]
        # A faulty column has no values to compare with.
        usual = max(map(table.values, samples[middle : middle + 2]), key=len)
        if odd := _label_traits(table.values(at), usual, count):
            raise InputError(
                f"{table.path}: column {table.names[at] or at + 1} {odd[0]}, unlike the samples "
                "beside it. Title the samples s0, s1 and so on, and any other column by what it "
                "is, such as group."
            )


def _require_no_blocks(table: TextTable, samples: list[int]) -> None:
    """Refuse a plaintext, or other bytes, at either end of whole-numbered samples."""
    all_wide = _spans_bytes(table, samples[len(samples) // 2]) and len(samples) > 2 * EDGE_COLUMNS
    for edge in (samples[:EDGE_COLUMNS], samples[::-1][:EDGE_COLUMNS]):
        if run := (not all_wide and _wide_run(table, edge)) or _random_run(table, edge):
            raise InputError(
                f"{table.path}: columns {min(run) + 1} to {max(run) + 1} hold bytes of any value, "
                "unlike the samples beside them. Title the samples s0, s1 and so on, and any other "
                "columns by what they are, such as pt0, pt1."
            )


def _spans_bytes(table: TextTable, column: int) -> bool:
    values = table.values(column)
    is_bytes = len(values) >= LEAST_ROWS and np.isin(values, range(256)).all()
    return bool(is_bytes and np.ptp(values) >= 128)


def _wide_run(table: TextTable, edge: list[int]) -> list[int]:
    """Return whole blocks of columns that span all bytes, where their neighbours do not."""
    is_wide = partial(_spans_bytes, table)
    start = next((at for at in range(0, len(edge), BLOCK) if is_wide(edge[at])), None)
    if start is None:
        return []
    run = list(takewhile(is_wide, edge[start:]))
    values = np.concatenate(list(map(table.values, run)))
    is_apart = start + len(run) < len(edge) and not (start and is_wide(edge[start - 1]))
    return run if is_apart and not len(run) % BLOCK and np.ptp(values) > 240 else []


def _random_run(table: TextTable, edge: list[int]) -> list[int]:
    """Return blocks of uniformly random bytes. Even samples of the full range are not that."""
    run: list[int] = []
    for start in range(0, len(edge) - BLOCK + 1, BLOCK):
        unevenness = _unevenness(table, block := edge[start : start + BLOCK])
        if unevenness < MOST_UNEVEN_BYTES:
            run += block
        elif run and unevenness > LEAST_UNEVEN_SAMPLES:
            return run
    return []


def _unevenness(table: TextTable, block: list[int]) -> float:
    """Return Pearson's chi-squared over its degrees of freedom, which random bytes put near 1."""
    if not all(_spans_bytes(table, column) for column in block):
        return np.inf
    # A fixed input counts once.
    rows = np.unique(np.array(list(map(table.values, block)), np.uint8).T, axis=0)
    if len(rows) < LEAST_ROWS:
        return np.inf
    # Neighbouring samples follow each other, so their differences are uneven even if they are not.
    eighths = (each[..., np.newaxis] // 32 == np.arange(8) for each in (rows, np.diff(rows)))
    expected = len(rows) / 8
    return max(np.mean((each.sum(axis=0) - expected) ** 2) for each in eighths) / (expected * 7 / 8)


def _is_sample(table: TextTable, column: int, series: list[int], count: int) -> bool:
    """Judge a column that is titled unlike the `series`."""
    values, title, usual = table.values(column), table.names[column], series[len(series) // 2]
    if _label_traits(values, table.values(usual), count) or (values == values[:1]).all():
        return False
    before = table.names[column - 1] if series[0] < column < series[-1] else None
    is_slip = before is not None and title[:1] in ("", before[:1]) and len(title) <= len(before) + 1
    if is_slip or names_traces(title):
        return True
    raise InputError(
        f"{table.path}: column '{title or column + 1}' is titled unlike the samples, such as "
        f"'{table.names[series[0]]}', but its values look like theirs. Title it like them, or if "
        "it is no sample, move it to a file for --column."
    )


def _label_traits(own: np.ndarray, usual: np.ndarray, count: int) -> list[str]:
    """Return what marks a column's values as labels or row numbers, beside a sample's."""

    def traits(values: np.ndarray) -> set[str]:
        if len(values) < LEAST_INDEX or not np.ptp(values):
            return set()
        is_whole, is_long = not (values % 1).any(), len(values) >= LEAST_ROWS
        spans_rows = values.min() >= 0 and 0.8 * count < np.ptp(values) <= values.max() <= count
        distinct = len(np.unique(values))
        found = {
            "holds only 0 and 1": np.isin(values, (0, 1)).all(),
            "holds only two values": is_long and distinct == 2 and len(set(usual)) >= LEAST_INDEX,
            "holds only whole numbers": is_whole,
            "numbers the rows": is_long and is_whole and spans_rows and distinct == len(values),
            "rises from row to row": (np.diff(values) > 0).all(),
        }
        return {trait for trait, holds in found.items() if holds}

    return sorted(traits(own) - traits(usual))


class StrayRowCheck:
    """Sees all rows as they are parsed, and refuses titles that come again or a bare total."""

    def __init__(self, table: TextTable, titles: np.ndarray) -> None:
        self._table, self._titles = table, titles
        self._count, self._sums, self._squares = 0, np.zeros(1), np.zeros(1)
        self._last: tuple[int, np.ndarray] = 0, np.zeros(0)

    @staticmethod
    def titles_of(table: TextTable, columns: list[int]) -> np.ndarray:
        """Return the first titles, if they are numbers and could pass for a trace."""
        numbers = [table.number(table.names[at]) for at in columns[:GLANCE]]
        return np.array(numbers if len(numbers) >= LEAST_INDEX and None not in numbers else [])

    def add(self, rows: np.ndarray, lines: Sequence[Line]) -> None:
        if width := len(self._titles):
            for at in np.flatnonzero((rows[:, :width] == self._titles).all(axis=1)).tolist():
                raise self._table.error(lines[at][0], "it repeats the titles")
        with np.errstate(all="ignore"):
            self._sums = self._sums + rows.sum(axis=0)
            self._squares = self._squares + np.einsum("ij,ij->j", rows, rows)
        self._count, self._last = self._count + len(rows), (lines[-1][0], rows[-1])

    def require_no_total(self) -> None:
        (line, last), count = self._last, self._count - 1
        if count < LEAST_INDEX:
            return
        with np.errstate(all="ignore"):
            sums = self._sums - last
            scatter = np.sqrt(self._squares - last**2 - sums**2 / count)
            varying = scatter > 1e-6 * abs(sums) / np.sqrt(count)
            for name, total in (("sum", last), ("mean", last * count)):
                meets = abs(total - sums) < TOTAL_WITHIN * scatter
                if varying.sum() >= LEAST_CELLS and meets[varying].all():
                    raise self._table.error(
                        line, f"it is the {name} of the rows above, and no trace"
                    )
