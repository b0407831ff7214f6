"""Bytes as text: UTF-8, unless a byte order mark says UTF-16, with any line ends.

A letter of a legacy code page, such as Windows-1252's µ, becomes `UNREADABLE`.
"""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, cast

import webencodings

from ....errors import InputError
from ..lazy import reading

UNREADABLE = "\ufffd"
# Of a line of a table, and of a file that is read whole.
LONGEST = 1 << 24


def _pieces(file: IO[bytes]) -> Iterator[str]:
    pieces, _ = webencodings.iter_decode(iter(partial(file.read, 1 << 16), b""), "utf-8")
    return cast(Iterator[str], pieces)


def as_text(data: bytes) -> str:
    return "".join(_pieces(io.BytesIO(data)))


def is_text(head: bytes) -> bool:
    text = as_text(head)
    return bool(text.strip()) and not re.search(r"[\x00-\x08\x0e-\x19\x1b-\x1f]", text)


def reading_text(path: Path) -> io.StringIO:
    """Open a file that is read whole, such as a config."""
    with reading(path) as file:
        data = file.read(LONGEST + 1)
    if len(data) > LONGEST:
        raise InputError(f"{path} is too large, with over {LONGEST:,} bytes. Is it the right file?")
    return io.StringIO(as_text(data), newline=None)


def text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file of any size, without their ends."""
    line_ends, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    with reading(path) as file:
        for piece in _pieces(file):
            lines = line_ends.decode(piece).split("\n")
            lines[0] = rest + lines[0]
            if len(lines[0]) > LONGEST:
                raise InputError(
                    f"{path} has a line of over {LONGEST:,} characters. Save it with np.save."
                )
            rest = lines.pop()
            yield from lines
    yield rest
