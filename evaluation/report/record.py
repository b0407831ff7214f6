"""What a report puts on record: the inputs and their hashes, the bench, and how to run it again."""

import hashlib
import os
import platform
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import tomli_w

from ...errors import InputError
from ...runtime.keys import without_keys, words_without_key
from ...runtime.progress import progress
from ...runtime.shell import command_line
from ...runtime.threads import in_threads
from ...traces import TraceSet
from ...traces.views.exclusions import copies, left_out
from ..findings import Findings

# Between two such steps, progress is shown and Ctrl-C is heard.
FILES_AT_A_TIME = 16


@dataclass(frozen=True)
class Rerun:
    """How to repeat a run: by a `config` in TOML, or else by the `words` of a command.

    `settings` are all of the run's, with their defaults. What the page shows has no key.
    """

    config: str | None = None
    words: Sequence[str] = ("leakgauge", "evaluate", "repeat.toml")
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def command(self) -> str:
        return command_line(words_without_key(self.words))

    @property
    def shown_config(self) -> str:
        return tomli_w.dumps(without_keys(tomllib.loads(self.config or "")))

    @property
    def shown_settings(self) -> list[str]:
        return as_pairs(without_keys(self.settings))

    @property
    def files(self) -> list[Path]:
        """The files that the settings name. A config's own are named by whole paths."""
        return [path for path in files_in(self.settings) if path.is_absolute() or not self.config]


def files_in(settings: object) -> list[Path]:
    return [Path(each) for each in texts_in(settings) if os.path.isfile(each)]  # noqa: PTH113


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(each)


@dataclass(frozen=True)
class InputFile:
    path: str
    bytes: int
    sha256: str | None


@dataclass(frozen=True)
class ReportRecord:
    """Who tested what, on exactly which files, and what was left out.

    The paths of the `inputs` count from `directory`, where the run began.
    """

    version: str
    python: str
    date: str
    device: str | None
    operator: str | None
    probe: str | None
    directory: str
    inputs: tuple[InputFile, ...]
    exclusions: tuple[str, ...]

    @classmethod
    def of(
        cls,
        findings: Findings,
        *,
        device: str | None = None,
        operator: str | None = None,
        probe: str | None = None,
        hashes: bool = True,
        named: Sequence[Path] = (),
    ) -> Self:
        """`named` are the files that the settings name, such as templates or a spec."""
        sets = findings.sets
        paths = dict.fromkeys(path for traces in sets.values() for path in traces.origin.files)
        read = {path.resolve() for path in paths} if named else set()
        paths |= dict.fromkeys(path for path in named if path.resolve() not in read)
        exclusions = [
            f"from the {role.lower()} set, {each}"
            for role, traces in sets.items()
            for each in left_out(traces)
        ]
        exclusions += [
            f"samples {each.start}:{each.stop}, in {'the t-test' if test == 'ttest' else test}"
            for test, result in findings.results.items()
            for each in getattr(result, "excluded", ())
        ]
        return cls(
            version("leakgauge"),
            platform.python_version(),
            datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            device,
            operator,
            probe,
            Path.cwd().as_posix(),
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


def facts_of(traces: TraceSet) -> dict[str, Any]:
    """Return what a set is, and what its store tells of the bench that it came from."""
    provenance, axis, used = traces.origin.provenance, traces.axis, traces.input_range()
    instrument, config = (_table(provenance.get(name)) for name in ("instrument", "config"))
    facts = {
        "Source": traces.name,
        "Made from": ", then ".join(str(each["source"]) for each in copies(traces)),
        "Traces": f"{len(traces):,}" + (f" ({used.start}:{used.stop})" if used.start else ""),
        "Samples": str(axis)
        + (f", in sums of {axis.step}" if axis.step > 1 else f", {traces.dtype}"),
        "Target": traces.origin.target.description,
        "Masks": provenance.get("masks"),
        "Scope": instrument.pop("identity", None),
        "Scope's settings": as_pairs(instrument),
        "Target's link": as_pairs(_table(config.get("target"))) * (config.get("virtual") is None),
        "Campaign": _campaign(_table(config.get("campaign")), provenance),
    }
    if not (instrument or config or traces.origin.target.modelled):
        facts["Bench"] = "not recorded in these files"
    return {name: value for name, value in facts.items() if value}


def as_pairs(settings: Mapping[str, Any]) -> list[str]:
    """Write the settings that have a value.

    >>> as_pairs({"seed": 0, "orders": ["1", "3"], "key": None, "skip": ()})
    ['seed = 0', 'orders = 1, 3']
    """
    return [
        f"{name} = {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
        for name, value in settings.items()
        if value not in (None, "", (), [], {})
    ]


def _campaign(keys: dict[str, Any], provenance: Mapping[str, Any]) -> list[str]:
    """Return a store's `[campaign]`, without the settings that its kind had no use for."""
    if not keys:
        return []
    from ...acquisition.config import USED_BY  # Only a capture's traces wait for it.

    if provenance.get("masks") == "off":  # A profiling set keeps its campaign's config.
        keys |= {"kind": "random", "traces": provenance.get("wanted")}
    unused = [key for key, kinds in USED_BY.items() if keys.get("kind") not in kinds]
    return as_pairs({key: each for key, each in without_keys(keys).items() if key not in unused})


def _table(recorded: object) -> dict[str, Any]:
    """Other programs write stores too, and may put anything there."""
    return dict(recorded) if isinstance(recorded, Mapping) else {}
