"""What makes a report a record: who tested what, on exactly which files, and what was left out."""

import hashlib
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from ...errors import InputError
from ...traces import TraceSet
from ...traces.progress import progress
from ...traces.threads import in_threads
from ...traces.views.exclusions import left_out

# Between two such steps, progress is shown and Ctrl-C is heard.
FILES_AT_A_TIME = 16


@dataclass(frozen=True)
class InputFile:
    path: str
    bytes: int
    sha256: str | None


@dataclass(frozen=True)
class Record:
    version: str
    python: str
    date: str
    device: str | None
    operator: str | None
    inputs: tuple[InputFile, ...]
    exclusions: tuple[str, ...]

    @classmethod
    def of(
        cls,
        sets: Mapping[str, TraceSet],
        excluded: Mapping[str, Iterable[range]] | None = None,
        *,
        device: str | None = None,
        operator: str | None = None,
        hashes: bool = True,
    ) -> Self:
        """`sets` are named by their role. `excluded` are the samples that each test skipped."""
        paths = dict.fromkeys(path for traces in sets.values() for path in traces.origin.files)
        exclusions = [
            f"{role} set: {each}" for role, traces in sets.items() for each in left_out(traces)
        ]
        exclusions += [
            f"samples {each.start}:{each.stop}, in {'the t-test' if test == 'ttest' else test}"
            for test, spans in (excluded or {}).items()
            for each in spans
        ]
        return cls(
            version("leakgauge"),
            platform.python_version(),
            datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            device,
            operator,
            _described(list(paths), hashes=hashes),
            tuple(exclusions),
        )

    @property
    def checksums(self) -> str | None:
        """The hashes as `sha256sum --check` reads them."""
        lines = []
        for each in (each for each in self.inputs if each.sha256):
            name = each.path.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
            lines.append("\\" * (name != each.path) + f"{each.sha256}  {name}\n")
        return "".join(lines) or None

    @property
    def digest(self) -> str | None:
        """One hash that stands for all inputs: that of the list."""
        listed = self.checksums
        return listed and hashlib.sha256(listed.encode(errors="surrogateescape")).hexdigest()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _described(paths: list[Path], *, hashes: bool) -> tuple[InputFile, ...]:
    def describe(path: Path) -> InputFile:
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest() if hashes else None
            return InputFile(path.as_posix(), path.stat().st_size, digest)
        except OSError as error:
            raise InputError(
                f"{path} could not be read again for the report's record: {error.strerror}. "
                "Leave the inputs in place until the report is written."
            ) from error

    described: list[InputFile] = []
    with progress("Hashing", len(paths), "files") as advance:
        for first in range(0, len(paths), FILES_AT_A_TIME):
            some = paths[first : first + FILES_AT_A_TIME]
            described += in_threads(describe, some)
            advance(len(some))
    return tuple(described)
