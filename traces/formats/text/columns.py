"""Columns in text: labels, numbers, and bytes in hex, alone in a file or among other columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from ....errors import InputError
from ...names import BYTE_COLUMNS, names_a_column, natural_order, unnumbered, usual_column
from ..contents import Contents
from ..lazy import FileArray, LazyArray
from ..unpacking import Unpacked
from .table import INDEX, Table, counts_up

ROWS_AT_A_TIME = 1 << 12
FILE_NAME = re.compile(r".*\d.*\.[A-Za-z][A-Za-z0-9]{1,3}")
HEX_DIGITS = re.compile(r"[0-9a-f]+")
# A number of this many digits cannot be held exactly, so it must be hex.
LONGEST_NUMBER = 15
# Fewer cells than this on a row are columns of their own, and not the bytes of one value.
LEAST_BYTES = 8
UNEVEN = "its hex is not as many whole bytes as that of the other rows"


def read_text_column(path: Path, name: str) -> Contents:
    """Return the column `name` if the file says which it is, and otherwise all candidates."""
    table = Table.of(path)
    if not table.sample or not table.filled:
        raise InputError(f"{path} holds no rows of values. Is it the right file?")
    cells = list(table.filled)
    _require_in_order(table)
    for wanted in (
        lambda title: title.lower() == name.lower(),
        lambda title: usual_column(unnumbered(title)) == name,
        lambda title: name == "group" and names_a_column(title) and not usual_column(title),
    ):
        if named := [at for at in cells if wanted(table.name(at))]:
            alone = len(named) == 1 and len(table.header[-1]) < len(cells)
            return Contents(path, {name: column_of(table, cells if alone else named, name)})
    first = [row[cells[0]] for row in table.sample]
    numbered = len(cells) > 1 and len(first) > 2 and first[0] in "01" and counts_up(first)
    # Sixteen cells are a block, even if it is a counter.
    if numbered and (len(cells) != 16 or (table.header and not table.name(cells[0]))):
        cells = cells[1:]
    if len(cells) == 1 or len(cells) >= LEAST_BYTES or len(table.sample) == 1:
        return Contents(path, {name: column_of(table, cells, name)})
    lengths = {len(row[at]) for row in table.sample for at in cells if at < len(row)}
    if (name in BYTE_COLUMNS or (name != "group" and not table.header)) and max(
        lengths
    ) <= LONGEST_NUMBER:
        return Contents(path, {name: column_of(table, cells, name)})
    titled = {table.name(at) or f"column {at + 1}": column_of(table, [at]) for at in cells}
    return Contents(path, titled)


def _require_in_order(table: Table) -> None:
    """Rows go to traces by position. A column of file names or trace numbers must agree."""
    for at in table.filled if len(table.filled) > 1 else ():
        first = table.sample[0][at] if at < len(table.sample[0]) else ""
        numbers = INDEX.fullmatch(table.name(at)) and table.name(at) and first.isdigit()
        if not numbers and not FILE_NAME.fullmatch(first):
            continue
        for (_, above), (line, row) in pairwise(_picked(table, [at])):
            if natural_order(row[0]) < natural_order(above[0]):
                raise InputError(
                    f"{table.path}, line {line}: {row[0]} comes after {above[0]}, but traces are "
                    "read in natural order (2 before 10). Sort the rows so, or drop that column."
                )


@dataclass
class _Survey:
    """What all the cells of a column have in common, which settles how to read each."""

    rows: int = 0
    shortest: int = 2**62
    longest: int = 0
    numbers: bool = True
    bytes: bool = True
    hex: bool = True
    prefixed: bool = False
    zero_padded: bool = False
    misfit: tuple[int, str] | None = None
    odd_length: int = 0
    text_length: int = 1


def column_of(table: Table, cells: list[int], name: str = "") -> LazyArray:
    name = name or usual_column(unnumbered(table.name(cells[0]))) or ""
    survey = _survey(table, cells)
    # Digits alone are hex where no decimal writer would have padded them so.
    padded = survey.shortest == survey.longest and survey.longest % 2 == 0
    digits_are_hex = survey.longest > LONGEST_NUMBER or (
        padded and survey.zero_padded and (len(cells) > 1 or name in BYTE_COLUMNS)
    )
    width = len(cells)
    if survey.hex and (
        survey.prefixed or digits_are_hex or (not survey.numbers and (padded or width > 1))
    ):
        if survey.odd_length and not survey.prefixed and survey.longest > 2:
            raise table.error(survey.odd_length, UNEVEN)
        kind, dtype, width = "hex", np.dtype(np.uint8), width * -(-survey.longest // 2)
    elif survey.numbers:
        if padded and survey.longest == 2 and width >= LEAST_BYTES and name in BYTE_COLUMNS:
            raise InputError(
                f"{table.path} has only two-digit values, which may be decimal or hex. "
                "Write hex with 0x, or without spaces."
            )
        kind, dtype = "number", np.dtype(np.uint8 if survey.bytes else np.float64)
    elif name in BYTE_COLUMNS:
        if survey.misfit:
            raise table.error(survey.misfit[0], f"{survey.misfit[1][:40]!r} is not hex or a number")
        raise table.error(survey.odd_length or 1, UNEVEN)
    else:
        kind, dtype = "text", np.dtype(f"U{survey.text_length}")
    pieces = partial(_pieces, replace(table, sample=()), cells, kind, dtype, width)
    size = survey.rows * width * dtype.itemsize
    source = Unpacked(table.path, f"its {kind} in column {cells[0] + 1}", size, pieces)
    return FileArray(source, dtype, (survey.rows, width) if width > 1 else (survey.rows,), 0)


def _digits(cell: str) -> str:
    return (
        cell.lower()
        if cell.isalnum() and cell[1:2] not in "xX"
        else re.sub(r"0x|[\s:,\[\]']|(?<=\w\w)-", "", cell.lower())
    )


def _picked(table: Table, cells: list[int]) -> Iterator[tuple[int, list[str]]]:
    width = table.filled[-1] + 1
    for line, row in table.rows():
        picked = [row[at] for at in cells if at < len(row) and row[at]]
        if len(picked) < len(cells) or (len(row) > width and cells[-1] == width - 1):
            raise table.error(line, f"it does not have the {len(table.filled)} cells of the others")
        yield line, picked


def _survey(table: Table, cells: list[int]) -> _Survey:
    survey, seen = _Survey(), set()
    for line, row in _picked(table, cells):
        survey.rows += 1
        for cell in set(row) - seen:
            if len(seen) < 1 << 16:  # Labels and bytes repeat, and need one look each.
                seen.add(cell)
            digits = _digits(cell)
            if survey.longest and len(digits) != survey.longest:
                survey.odd_length = survey.odd_length or line
            survey.shortest = min(survey.shortest, len(digits))
            survey.longest = max(survey.longest, len(digits))
            survey.text_length = max(survey.text_length, len(cell))
            survey.prefixed |= "0x" in cell.lower()
            survey.zero_padded |= digits.startswith("0") and len(digits) > 1
            is_hex = bool(HEX_DIGITS.fullmatch(digits)) and not re.fullmatch(r"\d+,\d+", cell)
            survey.hex &= is_hex
            try:
                value = table.number(cell)
                survey.bytes &= 0 <= value <= 255 and value == int(value)
            except ValueError:
                survey.numbers = False
                survey.misfit = survey.misfit or (None if is_hex else (line, cell))
    return survey


def _pieces(
    table: Table, cells: list[int], kind: str, dtype: np.dtype, width: int
) -> Iterator[bytes]:
    rows = _picked(table, cells)
    while some := [cell for _, row in islice(rows, ROWS_AT_A_TIME) for cell in row]:
        if kind == "hex":
            yield bytes.fromhex(
                "".join(_digits(cell).zfill(2 * width // len(cells)) for cell in some)
            )
        else:
            yield np.array(
                list(map(table.number, some)) if kind == "number" else some, dtype
            ).tobytes()
