"""Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252, with any line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..lazy import reading

PEEK_BYTES = 1 << 16


def encoding_of(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    for zeros, others, name in ((head[1::2], head[::2], "le"), (head[::2], head[1::2], "be")):
        if zeros and zeros.count(0) > 0.9 * len(zeros) and 0 not in others:
            return f"utf-16-{name}"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


@contextmanager
def reading_text(path: Path) -> Iterator[TextIO]:
    with reading(path) as file:
        encoding = encoding_of(file.read(PEEK_BYTES))
        file.seek(0)
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            yield text


def is_text(head: bytes) -> bool:
    text = head.decode(encoding_of(head), "replace")
    return bool(text.strip()) and not re.search(r"[\x00-\x08\x0e-\x19\x1b-\x1f]", text)
