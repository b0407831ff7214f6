"""What a reader finds in a file, and what its user can tell it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import Notice
from ..traceset import Scale
from .lazy import LazyArray


@dataclass(frozen=True)
class ReadOptions:
    """The flags that settle what a file leaves open."""

    dataset: str | None = None
    channel: int | None = None
    transpose: bool = False


@dataclass(frozen=True)
class Contents:
    """The named arrays of one file. Names that hold a `/` lie in groups.

    `traces` names the samples where the format does. `whole_rows` is set where the file is cut
    short. `unreadable` says, by name, why an array was left out.
    """

    path: Path
    arrays: Mapping[str, LazyArray]
    traces: str | None = None
    scale: Scale = field(default_factory=Scale)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    whole_rows: int | None = None
    unreadable: Mapping[str, str] = field(default_factory=dict)
