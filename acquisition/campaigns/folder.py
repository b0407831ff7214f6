"""A campaign's folder: one writer at a time, and what earlier runs left there."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...traces.store import FORMAT, campaign_files
from ...traces.traceset import Scale
from .taking.layout import Layout

LOCK = ".leakgauge.lock"


@dataclass(frozen=True)
class Sealed:
    """What a folder's stores hold. The provenance and the columns' row are the last ones."""

    n_files: int
    n_traces: int
    layout: Layout
    provenance: dict[str, Any]
    last_row: dict[str, np.ndarray]


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other captures out, by a lock that the system drops when its process dies."""
    from filelock import FileLock, Timeout

    def remove_lock() -> None:
        with suppress(OSError):
            (folder / LOCK).unlink()

    def remove_if_empty(path: Path) -> None:
        with suppress(OSError):
            path.rmdir()

    with ExitStack() as stack:
        try:
            for path in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                stack.callback(remove_if_empty, path)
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
        stack.callback(remove_lock)
        yield


def remove_unfinished(folder: Path) -> None:
    """Remove what a killed run was writing. No other may be writing there."""
    for stage in folder.glob(".leakgauge-*.partial"):
        shutil.rmtree(stage, ignore_errors=True)


def read_sealed(folder: Path) -> Sealed | None:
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


def _read_store(path: Path, number: int, before: int) -> Sealed:
    with h5py.File(path) as store:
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
        layout = Layout(samples.shape[1], samples.dtype, Scale(interval or None, gain, offset))
        last = {name: file["metadata"][name][-1:] for name in {"plaintext", *file["metadata"]}}
        return Sealed(number + 1, before + len(samples), layout, provenance, last)
