"""What a reader finds in a file, and what its user can tell it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import InputError, Notice, notices
from ..traceset import Scale
from .lazy import LazyArray


@dataclass(frozen=True)
class ReadOptions:
    """The flags that settle what a file leaves open."""

    dataset: str | None = None
    channel: int | None = None
    transpose: bool = False
    fields: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    dtype: str | None = None
    length: int | None = None
    # Only this many samples are wanted, so files may differ in what follows.
    samples_wanted: int | None = None


@dataclass(frozen=True)
class Contents:
    """The named arrays of one file. Names that hold a `/` lie in groups.

    `traces` names the samples where the format does. `whole_rows` is set where the file is cut
    short, and `doubt` says what else could explain missing rows. `unreadable` says, by name, why an
    array was left out. `data_field` is the bytes that `--field` cuts. `channels` counts those that
    `traces` was chosen from. `beside` are the other files that the arrays are read from.
    """

    path: Path
    arrays: Mapping[str, LazyArray]
    traces: str | None = None
    scale: Scale = field(default_factory=Scale)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    whole_rows: int | None = None
    doubt: str = ""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    data_field: LazyArray | None = None
    channels: int = 0
    beside: tuple[Path, ...] = ()


def choose_channel(
    source: object, names: Sequence[str], options: ReadOptions
) -> tuple[int, tuple[Notice, ...]]:
    """Return the position of the channel asked for. A guess might test the trigger line."""
    wanted = options.channel or (1 if len(names) == 1 else 0)
    own = [re.sub(r"\D", "", name) for name in names]
    if wanted > len(names) and str(wanted) in own:
        return own.index(str(wanted)), ()
    if not 1 <= wanted <= len(names):
        choices = ", ".join(f"{number} for '{name}'" for number, name in enumerate(names, 1))
        raise InputError(f"{source} has {len(names)} channel(s). Give --channel: {choices}.")
    if len(names) > 1 and own[wanted - 1] not in ("", str(wanted)):
        return wanted - 1, (notices.channel_by_position(source, wanted, names[wanted - 1]),)
    return wanted - 1, ()
