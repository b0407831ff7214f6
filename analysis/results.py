"""What the results of all analyses have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import h5py
import numpy as np

from ..errors import InputError, Notice
from ..runtime.output import DeferringFile, staged_file, uninterrupted
from ..traces import Scale, TraceSet
from ..traces.sample_axis import SampleAxis
from ..traces.traceset import USUAL_GROUPS
from .figures import Plot

Verdict = Literal["leak", "not_detected", "inconclusive"]


@dataclass(frozen=True)
class TraceSummary:
    """What a result needs to know of its traces, without holding on to them."""

    name: str
    axis: SampleAxis
    scale: Scale
    warnings: tuple[Notice, ...] = ()
    group_names: tuple[str, str] = USUAL_GROUPS

    @classmethod
    def of(cls, traces: TraceSet) -> Self:
        return cls(traces.name, traces.axis, traces.scale, traces.warnings, traces.group_names)

    def warned(self, notices: Iterable[Notice]) -> Self:
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *notices))))


class Result(ABC):
    """The numbers of an analysis. That is all that its command, files and report part need.

    Subclass it as a frozen dataclass. `title` heads its part of the report.
    """

    title: ClassVar[str]

    @abstractmethod
    def __str__(self) -> str:
        """What the command prints. The answer comes first."""

    @property
    @abstractmethod
    def warnings(self) -> tuple[Notice, ...]:
        """Those of the traces, and then its own."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Return its keys in the JSON, with plain values, as `json_of` gives them."""

    def arrays(self) -> dict[str, Any]:
        """Return the datasets that `save` writes."""
        return {}

    @abstractmethod
    def plot(self) -> Plot:
        """Return its main figure."""

    @property
    def leakage(self) -> Verdict | None:
        """What it adds to the verdict of an evaluation."""
        return None

    @property
    def suspect_order(self) -> int | None:
        """The lowest order at which it saw a leak, or may have. No bound credits that order."""
        return None

    def place(self) -> str | None:
        """Where in the traces it saw a leak, or may have, in words."""
        return None

    @property
    def caveats(self) -> tuple[str, ...]:
        """The codes of the warnings that put a pass in doubt."""
        return ()

    def report_title(self) -> str:
        """The top line of a report that it leads."""
        return self.title

    def sentences(self) -> list[str]:
        """What stands under that line."""
        return str(self).splitlines()[:1]

    def explanation(self) -> str:
        """For the report: what the analysis does, and how to read its figures."""
        return ""

    @property
    def assumptions(self) -> Sequence[str]:
        """For the report: what it takes for granted, and what it cannot see."""
        return ()

    def plots(self, name: str) -> dict[str, Plot]:
        """Return the report's figures, by their files' names. `name` is the result's own."""
        return {name: self.plot()}

    def to_json(self) -> dict[str, Any]:
        """Return what its command prints with `--json`."""
        return self.facts() | {"warnings": [asdict(notice) for notice in self.warnings]}

    def attributes(self) -> dict[str, Any]:
        """Return the attributes that `save` writes: the facts that are one number or word."""
        facts = self.facts().items()
        return {name: each for name, each in facts if isinstance(each, int | float | str)}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the result's arrays to an HDF5 file."""
        with staged_file(Path(path), overwrite=overwrite) as to, DeferringFile(to) as disk:
            with uninterrupted(), h5py.File(disk, "w") as file:
                file.update({name: np.asarray(each) for name, each in self.arrays().items()})
                file.attrs.update(self.attributes())
            disk.check()


class NoSignalError(InputError):
    """No sample varies."""


def require_signal(varies: np.ndarray, subject: TraceSummary) -> None:
    if not varies.any():
        raise NoSignalError(
            f"all traces of {subject.name} are identical, so there is nothing to test. "
            "Check the probe, the scope's channel and range, and the window of samples."
        )


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def json_number(value: float) -> float:
    """Strict JSON has no infinity."""
    return float(np.clip(value, -1e308, 1e308))


def json_of(source: object, *names: str) -> dict[str, Any]:
    """Return these attributes, each under its name, as values of strict JSON."""
    return {name: json_value(getattr(source, name)) for name in names}


def json_value(value: Any) -> Any:
    """An object gives its `to_json`, if it has one, and a dataclass its fields."""
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value):
        return json_of(value, *(each.name for each in fields(value)))
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    return json_number(value) if isinstance(value, float) else value
