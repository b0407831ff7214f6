"""What every statistic's result is made with: its subject, frozen arrays, its file and its JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from ..errors import InputError, Notice
from ..traces import Scale, TraceSet
from ..traces.deferring import DeferringFile
from ..traces.staging import staged_file, uninterrupted
from ..traces.traceset import USUAL_GROUPS, SampleAxis


@dataclass(frozen=True)
class Subject:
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


class NoSignalError(InputError):
    """No sample varies."""


def require_signal(varies: np.ndarray, subject: Subject) -> None:
    if not varies.any():
        raise NoSignalError(
            f"all traces of {subject.name} are identical, so there is nothing to test. "
            "Check the probe, the scope's channel and range, and the window of samples."
        )


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def save_arrays(
    path: str | Path, arrays: Mapping[str, Any], attributes: Mapping[str, Any], *, overwrite: bool
) -> None:
    """Unlike a store, it keeps to the oldest layout of HDF5, which any program can open."""
    with staged_file(Path(path), overwrite=overwrite) as partial, DeferringFile(partial) as disk:
        with uninterrupted(), h5py.File(disk, "w") as file:
            file.update({name: np.asarray(values) for name, values in arrays.items()})
            file.attrs.update(attributes)
        disk.check()


def json_number(value: float) -> float:
    """Strict JSON has no infinity."""
    return float(np.clip(value, -1e308, 1e308))
