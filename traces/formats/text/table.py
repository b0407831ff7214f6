"""Splits a text file into header rows and rows of values, whatever its separators and locale."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

from ....errors import InputError
from ...names import GROUP_WORDS
from .decoding import reading_text

SAMPLE_LINES = 400
SAMPLE_CHARACTERS = 1 << 20
LAST_LINES = 20
# What spreadsheets, word processors and joined files leave behind.
TIDY = str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\ufeff": None, "\x1a": None})
NUMBER = re.compile(r"[+-]?((\d[\d.,']*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
HEX = re.compile(r"0x[0-9a-f]+|[0-9a-f]{2}([ :-]?[0-9a-f]{2})*|[0-9a-f]{15,}", re.IGNORECASE)
INDEX = re.compile(r"|#|index|id|nr|no\.?|trace|row|unnamed.*", re.I)
COMMA_DECIMAL = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", re.IGNORECASE)
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?") for mark in ".,"}

Row = tuple[int, list[str]]


def is_value(cell: str) -> bool:
    is_label = any(cell.lower() in words for words in GROUP_WORDS)
    return is_label or bool(NUMBER.fullmatch(cell) or HEX.fullmatch(cell))


@dataclass(frozen=True)
class Table:
    """`filled` lists the cells that rows of values have, and `sample` is the first such rows.

    `delimiter` is " " for any white space, and "\\n" where a line is one cell.
    """

    path: Path
    delimiter: str
    decimal: str = "."
    header: tuple[list[str], ...] = ()
    filled: tuple[int, ...] = ()
    sample: tuple[list[str], ...] = ()

    @classmethod
    def of(cls, path: Path) -> Self:
        table = cls(path, _delimiter(path))
        rows = _first(table._all_rows(), lambda row: 8 * len(row[1]))
        cells = [row for _, row in rows]
        # The last rows show what values look like, however long the header is.
        shapes = Counter(_value_cells(row) for row in reversed(cells[-LAST_LINES:]))
        values = max(shapes, key=lambda shape: (bool(shape), shapes[shape], len(shape)), default=())
        start = _first_row_of_values(cells, values)
        last = cells[start:][-LAST_LINES:]
        counts = Counter(at for row in last for at, cell in enumerate(row) if cell)
        filled = tuple(sorted(at for at in counts if at in values or counts[at] == len(last)))
        table = replace(
            table, header=tuple(cells[:start]), filled=filled, sample=tuple(cells[start:])
        )
        return replace(table, decimal=table._decimal_mark())

    def rows(self) -> Iterator[Row]:
        """Yield each row of values with its line number. Blank lines are passed over."""
        return islice(self._all_rows(), len(self.header), None)

    def titles(self, at: int) -> list[str]:
        """Return what the header rows say above a column, the nearest first."""
        return [row[at] for row in reversed(self.header) if at < len(row) and row[at]]

    def name(self, at: int) -> str:
        """Return a column's name, if the last header row is wide enough to be one of names."""
        row = self.header[-1] if self.header else []
        return row[at].lstrip("# ") if len(row) > self.filled[-1] else ""

    def number(self, cell: str) -> float:
        """Parse a number in this file's locale, or raise ValueError."""
        grouping = "," if self.decimal == "." else "."
        if grouping in cell:
            if not GROUPED[grouping].fullmatch(cell):
                raise ValueError(cell)
            cell = cell.replace(grouping, "")
        if "_" in cell:
            raise ValueError(cell)
        return float(cell.replace(",", ".").replace("'", ""))

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}. Mend or remove that line.")

    def _all_rows(self) -> Iterator[Row]:
        with reading_text(self.path) as file:
            for number, line in enumerate(file, 1):
                line = _tidy(line)
                if self.delimiter == "\n":
                    cells = [line.strip().strip('"')]
                elif '"' in line:
                    cells = self._quoted_cells(number, line)
                else:
                    cells = line.split(None if self.delimiter == " " else self.delimiter)
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not _is_comment(number, cells[0]):
                    yield number, cells

    def _quoted_cells(self, number: int, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise self.error(number, str(error)) from error

    def _decimal_mark(self) -> str:
        cells = [row[at] for row in self.sample for at in self.filled if at < len(row)]
        commas = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
        if not commas:
            return "."
        if any("." in cell and cell.rfind(".") > cell.rfind(",") for cell in commas):
            return "."
        if not all(GROUPED[","].fullmatch(cell) for cell in commas) or any(
            len(re.sub(r"\D", "", cell)) > 3 and NUMBER.fullmatch(cell) and cell.isdigit()
            for cell in cells
        ):
            return ","
        if any(cell.count(",") > 1 for cell in commas) or any("." in cell for cell in cells):
            return "."
        raise InputError(
            f"{self.path}: the comma in {commas[0]} may mark decimals or thousands. "
            "Save the file with decimal points, and without separators of thousands."
        )


def _tidy(line: str) -> str:
    line = (line if line.isascii() and "\x1a" not in line else line.translate(TIDY)).rstrip("\n")
    bare = line.strip()
    return bare.strip("[], ") if bare.startswith("[") and bare.endswith(("]", "],")) else line


def _is_comment(line: int, cell: str) -> bool:
    """Near the top, a comment may be the header, as NumPy writes it."""
    return cell.startswith("sep=") or (cell.startswith("#") and line > 1 and cell[1:2] in " #")


def _first(items: Iterator[Any], size: Callable[[Any], int]) -> list[Any]:
    kept, total = [], 0
    for item in islice(items, SAMPLE_LINES):
        kept.append(item)
        total += size(item)
        if total > SAMPLE_CHARACTERS and len(kept) >= 6:
            break
    return kept


def _delimiter(path: Path) -> str:
    with reading_text(path) as file:
        lines = _first((_tidy(line) for line in file if line.strip()), len)
    last = lines[-LAST_LINES:]
    last = [line for line in last if re.search(r"\d", line) and line[:1] != "#"] or last
    # What is quoted holds no separator, and a comma beside a quote is no decimal mark.
    last = [re.sub(r'"[^"]*"', "quoted", line).strip(" ") for line in last]
    found = [mark for mark in "\t;|," if 2 * sum(mark in line for line in last) > len(last)]
    if found != [","]:
        spaced = 2 * sum(" " in line for line in last) > len(last)
        return found[0] if found else " " if spaced else "\n"
    numeric = [line.split() for line in last if not re.search(r"[a-df-zA-DF-Z]", line)]
    decimals = all(COMMA_DECIMAL.fullmatch(word) for words in numeric for word in words)
    if 2 * len(numeric) <= len(last) or not decimals:
        return ","
    if any(len(words) > 1 for words in numeric):
        return " "
    return _one_comma_a_line(lines, [words[0] for words in numeric])


def _one_comma_a_line(lines: list[str], pairs: list[str]) -> str:
    """`3,25` is one number, or two."""
    titles = [line for line in lines if not COMMA_DECIMAL.fullmatch(line.strip())]
    wholes, _, fractions = zip(*(pair.partition(",") for pair in pairs), strict=True)
    if any(re.match(r"0\d|\d+[eE]|$", each) for each in fractions) or "-0" in wholes:
        return "\n"
    if len(pairs) > 2 and counts_up(wholes):
        return ","
    one_title = titles and titles[-1].count(",") != 1
    return "\n" if one_title or set(fractions) == {"0"} else ","


def counts_up(cells: Sequence[str]) -> bool:
    """Are these consecutive whole numbers, as in an index?"""
    if not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells):
        return False
    return all(int(later) == int(cell) + 1 for cell, later in pairwise(cells))


def _value_cells(row: list[str]) -> tuple[int, ...]:
    return tuple(at for at, cell in enumerate(row) if is_value(cell))


def _first_row_of_values(rows: list[list[str]], values: tuple[int, ...]) -> int:
    if not values:  # Labels that are words: those come again, and a header does not.
        seen = Counter(row[-1] for row in rows)
        return next((at for at, row in enumerate(rows) if seen[row[-1]] > 1), len(rows))
    for at, row in enumerate(rows):
        cells = [row[column] if column < len(row) else "" for column in values]
        found = [cell for cell in cells if is_value(cell)]
        # Spreadsheets and pandas number their columns, and Keysight its channels.
        numbered = len(found) > 3 and found[0] in "01" and counts_up(found) and at + 1 < len(rows)
        if numbered and not counts_up(rows[at + 1][-len(found) :]):
            continue
        channels = not is_value(cells[0]) and all(re.fullmatch("[0-8]", cell) for cell in found)
        # A row of values with a fault in it must be refused later, not skipped as a header.
        most = len(found) >= max(2, len(cells) / 2)
        under_names = at > 0 and not _value_cells(rows[at - 1]) and len(rows[at - 1]) >= len(cells)
        over_values = at + 1 < len(rows) and _value_cells(rows[at + 1]) == values
        faulty = most or (over_values and (under_names or not cells[0]) and len(row) <= len(cells))
        if len(found) == len(cells) or (found and faulty and not channels):
            return at
    return len(rows)
