"""Names each instruction: its function, its source line, and the gate that it belongs to."""

import io
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from .elf import Image
from .recording import Recording

ASSEMBLY = (".s", ".sx", ".asm")
_COMMENT = re.compile(r"\s*(?:@|//|/\*)\s*(.*?)\s*(?:\*/)?$")


@dataclass(frozen=True)
class Entry:
    """`source` is FILE:LINE, and `code` what stands there. `gate` is an assembly line's comment."""

    address: int
    instruction: str
    function: str | None
    source: str | None
    code: str | None
    gate: str | None

    @property
    def place(self) -> str:
        """Where a person would look it up."""
        where = self.source or self.function or "no source line"
        return f"{where}: {self.gate or self.code}" if self.gate or self.code else where

    def __str__(self) -> str:
        return f"{self.address:#x} '{self.instruction}' ({self.place})"


class Listing:
    """An entry for each step. Source files are taken from `texts`, or sought in `folders`."""

    def __init__(
        self,
        image: Image,
        recording: Recording,
        *,
        texts: Mapping[str, str] | None = None,
        folders: Sequence[Path] = (),
    ) -> None:
        self._path, self._folders = recording.path, folders
        self._texts = {name: text.split("\n") for name, text in (texts or {}).items()}
        self._image, self._rows = image, _line_table(image)
        self._entries = [self._entry(each.address, each.text) for each in recording.instructions]

    def __getitem__(self, step: int) -> Entry:
        return self._entries[self._path[step]]

    def _entry(self, address: int, text: str) -> Entry:
        function = self._image.function_at(address)
        row = bisect_right(self._rows, address, key=lambda each: each[0])
        _, file, line = self._rows[row - 1] if row else (0, "", 0)
        if not file:
            return Entry(address, text, function, None, None, None)
        lines, path = self._lines(file), PurePosixPath(file)
        code, gate = " ".join("".join(lines[line - 1 : line]).split()), None
        if path.suffix.lower() in ASSEMBLY and (comment := _COMMENT.search(code)):
            code, gate = code[: comment.start()], comment[1]
        return Entry(address, text, function, f"{path.name}:{line}", code or None, gate)

    def _lines(self, file: str) -> list[str]:
        if file not in self._texts:
            name = PurePosixPath(file).name
            places = [folder / each for each in (file, name) for folder in self._folders]
            self._texts[file] = self._texts.get(name) or _first_readable(places)
        return self._texts[file]


def _first_readable(paths: Sequence[Path]) -> list[str]:
    for path in paths:
        with suppress(OSError, ValueError):
            if path.is_file():
                return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    return []


def _line_table(image: Image) -> list[tuple[int, str, int]]:
    """Return from which address each file and line holds. Where none does, the file is empty."""
    from elftools.elf.elffile import ELFFile

    rows: dict[int, tuple[str, int]] = {}
    ends = {address + size for address, size, _ in image.labels}
    starts_at_zero = any(address == 0 for address, _, _ in image.labels)
    # Line numbers are a help, so a table that cannot be read must not stop the test.
    with suppress(Exception):
        dwarf = ELFFile(io.BytesIO(image.content)).get_dwarf_info()
        for unit in dwarf.iter_CUs():
            program: Any = dwarf.line_program_for_CU(unit)
            sequence = {}
            for state in (entry.state for entry in program.get_entries() if entry.state):
                if not state.end_sequence:
                    if state.line:
                        sequence[state.address] = _file_name(unit, program, state.file), state.line
                    continue
                # A linker moves the lines of the functions that it discards to address 0.
                if 0 not in sequence or (starts_at_zero and state.address in ends):
                    rows.update(sequence)
                    rows.setdefault(state.address, ("", 0))
                sequence = {}
    return [(address, *rows[address]) for address in sorted(rows)]


def _file_name(unit: Any, program: Any, number: int) -> str:
    # DWARF 5 counts files and folders from 0, and earlier versions from 1.
    first = int(program["version"] < 5)
    entry = program["file_entry"][number - first]
    home = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    folder = program["include_directory"][entry.dir_index - first] if entry.dir_index else b""
    parts = (home.value if home else b"", folder, entry.name)
    return str(PurePosixPath(*(part.decode(errors="replace").replace("\\", "/") for part in parts)))
