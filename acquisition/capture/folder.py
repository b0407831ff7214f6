"""A campaign's folder: one writer at a time, and no traces added that would not belong."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from ...errors import InputError
from ...traces.conditions import differences
from ...traces.store import FORMAT, campaign_files, open_hdf5
from ...traces.target import TargetRecord
from ...traces.traceset import Scale
from ..config import CaptureConfig
from .connection import Connection, SampleLayout
from .inputs import CampaignPlan

LOCK = ".leakgauge.lock"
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


@dataclass(frozen=True)
class SealedStores:
    """What a folder's stores hold. The provenance and the columns' row are the last ones."""

    n_files: int
    n_traces: int
    layout: SampleLayout
    provenance: dict[str, Any]
    last_row: dict[str, np.ndarray]

    @property
    def seed(self) -> int:
        return self.provenance["config"]["campaign"]["seed"]


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other captures out, by a lock that the system drops when its process dies."""

    def quietly(remove: Callable[[], None]) -> None:
        with suppress(OSError):
            remove()

    with ExitStack() as stack:
        try:
            for path in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                stack.callback(quietly, path.rmdir)  # It stays if anything is in it.
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout as error:
            raise InputError(
                f"another capture is writing to {folder}. Wait for it, or choose another output."
            ) from error
        except OSError as error:
            raise InputError(
                f"cannot write to {folder}: {error.strerror or error}. "
                "Check the free space and the permissions."
            ) from error
        # Only the holder may remove the file. Windows refuses that, and filelock does it there.
        stack.callback(quietly, (folder / LOCK).unlink)
        yield


def remove_unfinished(folder: Path) -> None:
    """Remove what a killed run was writing. No other may be writing there."""
    for stage in folder.glob(".leakgauge-*.partial"):
        shutil.rmtree(stage, ignore_errors=True)


def read_sealed(folder: Path) -> SealedStores | None:
    """Check that the stores follow each other without a gap, and describe them."""
    sealed = None
    for number, path in enumerate(sorted(campaign_files(folder), key=lambda file: int(file.stem))):
        before = sealed.n_traces if sealed else 0
        if int(path.stem) != number:
            raise InputError(
                f"{folder / f'{number:06d}.h5'} is missing, so the campaign cannot be resumed. Put "
                "it back, or move the later stores away to have their traces taken again."
            )
        try:
            sealed = _read_store(path, number, before)
        except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is not the store that a capture wrote there, so the "
                "campaign cannot be resumed. Move it and the later stores away, to have their "
                "traces taken again."
            ) from error
    return sealed


def _read_store(path: Path, number: int, before: int) -> SealedStores:
    with open_hdf5(path) as store:
        file: Any = store
        attributes, samples = file.attrs, file["traces"]
        provenance = json.loads(attributes["provenance"])
        if (attributes["leakgauge_format"], provenance["first_trace"]) != (FORMAT, before):
            raise ValueError("it does not follow the store before it")
        if missing := {"config", "instrument", "target", "masks"} - set(provenance):
            raise KeyError(missing)
        interval, gain, offset = (
            float(attributes[name]) for name in ("sample_interval", "gain", "offset")
        )
        layout = SampleLayout(
            samples.shape[1], samples.dtype, Scale(interval or None, gain, offset)
        )
        last = {name: file["metadata"][name][-1:] for name in {"plaintext", *file["metadata"]}}
        return SealedStores(number + 1, before + len(samples), layout, provenance, last)


def require_same_config(
    config: CaptureConfig, sealed: SealedStores, folder: Path, *, wanted: int, profiling: bool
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
            f"grow, and not shrink. Set it back to {before}, {ELSEWHERE}."
        )


def require_same_bench(
    connection: Connection, plan: CampaignPlan, sealed: SealedStores, folder: Path
) -> None:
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


def require_same_layout(layout: SampleLayout, sealed: SealedStores, folder: Path) -> None:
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
