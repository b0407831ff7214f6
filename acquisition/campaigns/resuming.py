"""Refuses to add traces to a campaign that they would not belong to."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from ...errors import InputError
from ...traces.target import TargetRecord
from ..config import CaptureConfig
from .folder import Sealed
from .plan import Plan
from .taking.connection import Connection, differences
from .taking.layout import Layout

# Where the bench is, how long to wait, and how the work is cut up say nothing about the traces.
FREE_KEYS = {
    "scope.address",
    "scope.timeout",
    "target.address",
    "target.port",
    "target.timeout",
    "store.seal_seconds",
    "campaign.batch",  # If it changes the sample rate, the layout shows that.
    "campaign.retry_timeout",
    "campaign.traces",  # It may only grow.
}
ELSEWHERE = "or capture into another folder"


def recorded_seed(sealed: Sealed) -> int:
    return sealed.provenance["config"]["campaign"]["seed"]


def require_same_config(
    config: CaptureConfig, sealed: Sealed, folder: Path, *, wanted: int, profiling: bool
) -> None:
    recorded = sealed.provenance
    if (recorded["masks"] == "off") != profiling:
        held = "a campaign, not a profiling set" if profiling else "a profiling set, not a campaign"
        raise InputError(f"{folder} holds {held}. Capture into another folder.")
    for key, was, now in _changes(config, recorded["config"]):
        section, _, name = key.partition(".")
        # Writing down what the scope applied anyway is the way to have it back after a reboot.
        pins = section == "scope" and was is None and recorded["instrument"].get(name) == now
        if key not in FREE_KEYS and not pins:
            raise InputError(
                f"{key} is {_shown(now)}, but {folder} was captured with it {_shown(was)}. "
                f"Set it back to resume, {ELSEWHERE}."
            )
    if wanted < (before := recorded.get("wanted", sealed.n_traces)):
        key = "the profiling set's size" if profiling else "campaign.traces"
        raise InputError(
            f"{key} is {wanted:,}, but {folder} was to have {before:,}. A resumed campaign can "
            f"grow, and not shrink. Set it back, {ELSEWHERE}."
        )


def require_same_bench(connection: Connection, plan: Plan, sealed: Sealed, folder: Path) -> None:
    for key, (was, now) in differences(sealed.provenance["instrument"], connection.applied).items():
        raise InputError(
            f"{connection.scope.name} now has {key} {now}, but {folder} was captured with {was}. "
            f"Set it back to resume, on the scope or in the config, {ELSEWHERE}."
        )
    recorded = TargetRecord.read(sealed.provenance["target"])
    for key, (was, now) in differences(vars(recorded), vars(connection.described)).items():
        raise InputError(
            f"{connection.target.name} now gives its {key} as '{now}', but {folder} was captured "
            f"with '{was}'. Start the same program on it to resume, {ELSEWHERE}."
        )
    last = plan.inputs.columns(sealed.n_traces - 1, 1)
    if not np.array_equal(last["plaintext"], sealed.last_row["plaintext"]):
        raise InputError(
            f"the last trace of {folder} does not have the input that its seed gives, so the "
            f"sequence cannot go on. Check that the cipher is the same, {ELSEWHERE}."
        )
    for name, values in plan.intermediates(last).items():
        if name not in sealed.last_row or not np.array_equal(values, sealed.last_row[name]):
            raise InputError(
                f"the cipher's intermediate '{name}' is not what {folder} holds under that name. "
                f"Set it back to resume, {ELSEWHERE}."
            )


def require_same_layout(layout: Layout, sealed: Sealed, folder: Path) -> None:
    if change := layout.change(sealed.layout):
        raise InputError(
            f"the scope has changed its {change} since {folder} was captured. "
            f"Set it back to resume, {ELSEWHERE}."
        )


def _changes(config: CaptureConfig, recorded: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The analyses of a whole evaluation may change freely, and are not compared."""
    for name in CaptureConfig.model_fields:
        section: BaseModel | None = getattr(config, name)
        before = recorded.get(name)
        if section is None or before is None:
            if section is not before:
                yield f"[{name}]", None if before is None else ..., None if section is None else ...
            continue
        for key, now in section.model_dump(mode="json").items():
            # A key that is newer than the campaign counts as having had its default.
            field = type(section).model_fields[key]
            was = before.get(key, field.default)
            # A file's path depends on the folder that the command is run from.
            is_file = field.json_schema_extra and isinstance(was, str) and isinstance(now, str)
            if Path(was).name != Path(now).name if is_file else was != now:
                yield f"{name}.{key}", was, now


def _shown(value: Any) -> str:
    return {None: "left out", ...: "given"}[value] if value in (None, ...) else repr(value)
