"""An S-box from a text file: an array in source code, or rows of numbers.

A wrong reading would give code that is right for the wrong table. So a file that can be read in two
ways is refused, or the likelier reading is taken with a warning.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from ..errors import InputError, Notice, notices
from ..masking.decomposition import SIZES, SBox
from ..runtime import limits
from ..traces.formats.text import whole_text

BASES = {2: "binary", 10: "decimal", 16: "hex"}
# Rewritten in turn, to leave words, punctuation, and numbers as Python writes them.
SPELLINGS = {
    r"/\*[\s\S]*?(\*/|\Z)|(//|#(?!N/A|[A-Z/0]+[!?])|(?<!\S)%|--\s).*": " ",  # Comments.
    r"\.\.\.[ \t]*\n(?=[^][{}]{0,4000}+\])": "\n",  # MATLAB continues a line so.
    r"\((byte|char|u8|uint8_t)\)|\\hline|\bb(?=.\\x)": " ",
    r"(\.byte|\.db|\bdcb|\bdb(?=[ \t]+\w+ *,))\s": " ",  # An assembler's directives.
    r"\bnp\.u?int\d+\((\w+)\)|\b(0x[\da-f]+|\d+)(?:_?u8|ul*|l+)\b|\b\d*'d(\d+)": r"\1\2\3",
    r"(?<!\w)\[ *(\w+) *\] *=(?= *\d)": r"\1:",  # C's designated initialisers.
    r'(?:\\x|\$|&h|\b\d*\'h)([\da-f]+)\b|\bx"(\w+)"|\b([\da-f]+)h\b': r" 0x\1\2\3",
    r"\b\d*'b([01]+)": r"0b\1",
    r"\b[x_]([\da-f])\b|\b([\da-f])[x_]\b": r"\1\2",  # A grid's heads, such as x0 and 1x.
    r'(?<=[;\t"])(\d+),0+\b(?!,)|(?<!,)\b(\d+),0+(?=[;\t]\S)': r"\1\2",  # Decimal commas.
    "\u2212": "-",
}
DIGITS = re.compile(r"[\da-f]+", re.I)
STRING = re.compile(r"[\da-f]{16,}", re.I)
NUMBER = re.compile(r"(?:0x)?[\da-f]+|-?\d+\.?\d*(?:e[+-]\d\d)?", re.I)
ARRAY = re.compile(rf"[\[({{](?:(?:{NUMBER.pattern})(?![\w.])|[\s,;:'\"\[\](){{}}]|=>)*+", re.I)
CELL = re.compile(r"(?:(?<!\w)[-#])?[^\W_][\w.+/]*")
MAPS_TO = re.compile(r"[:=\u2192]|->|[(\[{]\s*\w+\s*,\s*\w+\s*[)\]}]")


@dataclass(frozen=True)
class ReadTable:
    """`notation` says how the values were written, such as "hex"."""

    box: SBox
    notation: str | None
    warnings: tuple[Notice, ...] = ()


def read_table(path: Path, *, base: int | None = None, order: str | None = None) -> ReadTable:
    """`base` is that of numbers without a prefix. `order` is "plain" or "des"."""
    if base not in (None, *BASES):
        raise InputError(f"a table cannot be in base {base}. Give 2, 10 or 16.")
    text = whole_text(path, limits.SBOX_CHARACTERS)
    for pattern, plain in SPELLINGS.items():
        text = re.sub(pattern, plain, text, flags=re.I)
    array, guesses = _array(text, path), []
    lines = list(filter(CELL.search, array.split("\n"))) or _lines_of_values(text, path)
    cells = _outputs(lines, path, guesses, is_code=bool(array))
    if STRING.fullmatch(cells[0]) and all(map(DIGITS.fullmatch, cells)):
        cells, base = list("".join(cells)), base or 16
        pairs = re.findall("..?", "".join(cells))
        if len(cells) // 2 in SIZES and all(int(pair, 16) < len(pairs) for pair in pairs):
            cells = pairs
        elif len(cells) > 16:
            guesses.append(notices.table_guessed(path, "digits", len(cells)))
    SBox.of([0] * len(cells), str(path))
    base = base or _base(cells, path, is_code=bool(array))
    notation = " and ".join(BASES[each] for each in sorted({_own(cell, base) for cell in cells}))
    values = [_value(cell, base) for cell in cells]
    box = SBox.of(values, f"{path}, read as {notation},")
    size, run = len(values), 1 << box.output_bits
    boxes = 16 <= run < size and all(len({*values[at:][:run]}) == run for at in range(0, size, run))
    if boxes and not order and (size, run, len(lines)) == (64, 16, 4):
        raise InputError(
            f"{path} looks like a DES box as it is printed, where an input's outer bits choose "
            "the row. Give --order des for that, or --order plain to read it row by row."
        )
    signs: dict[notices.TableGuess, object] = {
        "counts_up": values == list(range(size)),
        "half_counts_up": values[::2] == list(range(size // 2)),
        "bits": box.output_bits == 1,
        "permuted": boxes and not order,
    }
    guesses += [notices.table_guessed(path, sign, run) for sign, seen in signs.items() if seen]
    return ReadTable(in_order(box, order, str(path)), notation, tuple(guesses))


def in_order(box: SBox, order: str | None, name: str) -> SBox:
    """Return the S-box whose table, written in `order`, is that of `box`."""
    if order not in (None, "plain", "des"):
        raise InputError(f"there is no order '{order}'. Choose plain or des.")
    if order != "des":
        return box
    if len(box.table) != 64:
        raise InputError(f"{name} has {len(box.table)} values, not DES's 64. Leave out --order.")
    return SBox(tuple(box.table[x & 32 | (x & 1) << 4 | x >> 1 & 15] for x in range(64)))


def _array(text: str, path: Path) -> str:
    """Return the one large array of source code, if there is one."""
    arrays = [found for found in ARRAY.finditer(text) if len(CELL.findall(found[0])) >= 16]
    if not arrays:
        return ""
    before, run = text[: arrays[0].start()], arrays[0][0]
    array = run[: max(map(run.rfind, ")]}")) + 1]
    first = re.match(r"\[([^][]*)]\s*\[", array)
    if len(arrays) > 1 or (first and len(CELL.findall(first[1])) >= 16):
        raise InputError(f"{path} holds several arrays. Keep only the S-box's.")
    # C fills a short array with zeros, so half a table would pass for a whole.
    declared = re.search(r"(?<!\])((?:\[ *\d{1,9} *\] *)+)\w*\s*=\s*\Z", before)
    size = declared and math.prod(map(int, re.findall(r"\d+", declared[1])))
    unclosed = text.count("{") + text.count("[") > text.count("}") + text.count("]")
    broken = re.search(r"[\[{]", run[len(array) :]) or re.search(r"[\]}],\s*\Z", before)
    if not array or unclosed or broken or size not in (None, len(CELL.findall(array))):
        raise InputError(
            f"{path}: the array is cut short, or holds what is no number. Write out each value."
        )
    return array


def _lines_of_values(text: str, path: Path) -> list[str]:
    """Return what stands between the titles and the notes. Words may lead a long row."""
    lines, kinds = list(filter(CELL.search, text.split("\n"))), ""
    for line in lines:
        cells = CELL.findall(line)
        shape = "".join("w" if _is_word(cell) else "n" for cell in cells)
        holds = re.fullmatch("w*n+" if STRING.fullmatch(cells[-1]) else "n+|w+n{4,}", shape)
        kinds += "v" if holds else "?" if shape.count("n") > 2 * shape.count("w") else "t"
    if odd := re.search(r"\?|(?<=v)t(?=t*v)", kinds):
        raise _stray(path, lines[odd.start()])
    if "v" not in kinds:
        raise InputError(f"{path} holds no table. Give the outputs for the inputs 0, 1, 2 as text.")
    return lines[kinds.index("v") : kinds.rindex("v") + 1]


def _outputs(lines: list[str], path: Path, guesses: list[Notice], *, is_code: bool) -> list[str]:
    """Return the cells without a grid's heads, or the inputs that stand beside them."""
    named = [_is_word(CELL.findall(line)[0]) for line in lines]
    rows = [list(dropwhile(_is_word, CELL.findall(line))) for line in lines]
    cells = [cell for row in rows for cell in row]
    mapped = 2 * len(MAPS_TO.findall("\n".join(lines))) == len(cells)
    if mapped or is_code:
        rows = [cells[at : at + 2] for at in range(0, len(cells), 2)] if mapped else [cells]
        if is_code:  # Outside a dictionary, a shuffled column may be an S-box beside its inverse.
            rows.sort(key=lambda row: (len(row[0]), row[0].lower()))
    elif rows[1:] and (len(rows[0]) > 2 or len(rows[1]) == 2) and _counts(rows[0]):
        is_head = len(cells) not in SIZES or (len(rows) == 2 and len(rows[0]) in SIZES)
        if len(cells) in SIZES and not (is_head and any(named)):
            guesses.append(
                notices.table_guessed(path, "row_of_inputs" if is_head else "row_of_outputs")
            )
        rows, named = rows[is_head:], named[is_head:]
    heads, width = [row[0] for row in rows], len(rows[0]) - 1
    is_grid = max(len(rows), len(lines)) > 1 and all(len(row) == width + 1 for row in rows[:-1])
    if is_grid and width == 1 and len(rows[-1]) == 2:
        if _counts(heads, start=1):
            guesses.append(notices.table_guessed(path, "column_of_inputs"))
        elif not _counts(heads):
            raise InputError(f"{path} has 2 columns, not inputs and outputs. Keep the outputs.")
        return [row[1] for row in rows]
    has_heads = is_grid and width > 2 and (_counts(heads) or _counts(heads, step=width))
    if has_heads and (width * len(rows) in SIZES or len(rows) < len(lines)):
        return [cell for row in rows for cell in row[1:]]
    if (any(named[1:]) or (named[0] and rows[1:] and len(rows[1]) == width + 2)) and not is_code:
        raise _stray(path, [line for line in lines if _is_word(CELL.findall(line)[0])][-1])
    gaps = [len(re.findall(r"\w *[,;] *[,;]+ *\w", line)) for line in lines]
    if any(gaps) and (len(gaps) == 1 or len(set(gaps)) > 1):  # An empty column is only layout.
        raise InputError(f"{path} has an empty cell. Fill in its value.")
    if 2 * sum(len(row) == 2 for row in rows) > len(rows) > 2:
        raise InputError(f"{path} has lines without one input and one output. Complete them.")
    return [cell for row in rows for cell in row]


def _base(cells: list[str], path: Path, *, is_code: bool) -> int:
    """Return the base of the cells that do not name theirs."""
    bare = [cell for cell in cells if DIGITS.fullmatch(cell) and _own(cell, 10) == 10]
    letters = [cell for cell in bare if not cell.isdecimal()]
    long = [cell for cell in bare if cell.isdecimal() and len(cell.lstrip("0")) > 1]
    padded = is_code and any(cell[0] == "0" for cell in long)
    bases = (2, 10, 16) if len(set(map(len, bare))) == 1 else (10, 16)
    fitting = [base for base in bases if all(_value(c, base) in range(len(cells)) for c in cells)]
    if len(letters) == 1 and long:
        doubt = f"'{letters[0][:20]}' could be hex, or a slip in a decimal table"
    elif letters or not long or (is_code and not padded):
        return 16 if letters else 10
    elif padded and 2 not in fitting and all(c[0] != "0" or max(c) < "8" for c in bare):
        doubt = "its leading zeros make numbers octal in C"
    elif len(fitting) < 2 or len(set(cells)) >= 16:  # So many values in hex would have a letter.
        return fitting[0] if len(fitting) == 1 else 10
    else:
        doubt = f"'{long[0][:20]}' could be {' or '.join(BASES[base] for base in fitting)}"
    raise InputError(f"{path}: {doubt}. Write the values with 0x, or give --base 2, 10 or 16.")


def _stray(path: Path, line: str) -> InputError:
    word = next(filter(_is_word, CELL.findall(line)))
    return InputError(
        f"{path}: '{word[:20]}' stands among the values. Correct it, keep one table in the file, "
        "and put a # before any note."
    )


def _is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell)


def _own(cell: str, base: int) -> int:
    """Return the cell's base. In a table in hex, 0b1 is 177."""
    is_binary = base != 16 and re.fullmatch("0[bB][01]+", cell)
    return 16 if cell[:2].lower() == "0x" else 2 if is_binary else base


def _value(cell: str, base: int) -> int | str:
    """Return the integer, or else the cell, for `SBox.of` to refuse."""
    with suppress(ValueError):
        whole = re.search("[.+]", cell) and float(cell).is_integer()
        return int(float(cell)) if whole else int(cell[:99], _own(cell, base))
    return cell


def _counts(cells: list[str], start: int = 0, step: int = 1) -> bool:
    expected = list(range(start, start + step * len(cells), step))
    return any([_value(cell, base) for cell in cells] == expected for base in BASES)
