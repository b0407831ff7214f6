"""The checkpoint's file: named records, each some JSON and arrays.

docs/reference/formats.md has the format.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...runtime.output import require_free, staged_file, staged_folder, uninterrupted
from ...traces.store import CHECKPOINT_MARK, new_file, open_hdf5
from ..statistic import State
from .checksums import row_checksums

FORMAT = 1


class CheckpointFile:
    """It is only ever replaced as a whole, and only while it is the one that was first found."""

    def __init__(self, path: Path) -> None:
        self.path, self._names = path, []
        self.seconds_to_write, self._n_passes, self._n_extras = 0.0, 0, 0
        require_free([path], overwrite=True)
        self._identity = self._identify()
        if self._identity:
            self._require_checkpoint()
            with self._reading() as file:
                self._names = list(file)

    def next_pass(self, *, extra: bool) -> tuple[int, int]:
        """Return how many numbered passes came before, and which extra one this is, from 1."""
        before, self._n_extras = self._n_passes, self._n_extras + 1 if extra else 0
        self._n_passes += not extra
        return before, self._n_extras

    def require_writable(self) -> None:
        with staged_folder(self.path.parent):
            pass

    def notes(self, name: str) -> dict[str, Any] | None:
        if name not in self._names:
            return None
        with self._reading() as file:
            return json.loads(_load(file[name]["notes"]).tobytes())

    def state(self, name: str) -> State:
        with self._reading() as file:
            group = file[name]
            keys = json.loads(group.attrs["arrays"])
            return {key: _load(group["state"][key]) for key in keys}

    def write(self, name: str, notes: Mapping[str, Any], state: State) -> None:
        """Add or replace one record, and keep the others."""
        others, started = [each for each in self._names if each != name], time.monotonic()
        # HDF5 calls back into Python to write, and must not meet Ctrl-C there.
        with uninterrupted():
            with staged_file(self.path, overwrite=True) as partial:
                with new_file(partial) as (file, disk):
                    file.attrs[CHECKPOINT_MARK] = FORMAT
                    file.attrs["version"] = np.bytes_(version("leakgauge"))
                    group = file.create_group(name)
                    group.attrs["arrays"] = np.bytes_(json.dumps(list(state)))
                    _store(group, "notes", np.frombuffer(json.dumps(notes).encode(), np.uint8))
                    for key, array in state.items():
                        _store(group, f"state/{key}", np.asarray(array))
                        disk.check()
                    for other in others:
                        with self._reading() as earlier:
                            earlier.copy(other, file)
                        disk.check()
                self._require_unchanged()
            self._names, self._identity = [*others, name], self._identify()
            self.seconds_to_write = time.monotonic() - started

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"the checkpoint {self.path} is damaged: {cause}. Restore it from a copy, or delete it "
            "to start again."
        )

    def _require_checkpoint(self) -> None:
        found = None
        if not os.access(self.path, os.R_OK):
            raise InputError(f"cannot read {self.path}. Check its permissions.")
        if self.path.is_file() and h5py.is_hdf5(self.path):
            with self._reading(unsure=True) as file:
                found = file.attrs.get(CHECKPOINT_MARK)
        if found is None:
            raise InputError(
                f"{self.path} exists, and is not a checkpoint. It is left as it is: "
                "give --checkpoint another name."
            )
        if not np.array_equal(found, FORMAT):
            raise InputError(
                f"{self.path} is a checkpoint of format {found}, and this leakgauge reads format "
                f"{FORMAT}. Upgrade leakgauge, or give --checkpoint another name."
            )

    @contextmanager
    def _reading(self, *, unsure: bool = False) -> Iterator[Any]:
        self._require_unchanged()
        try:
            with open_hdf5(self.path) as file:
                yield file
        except InputError:
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
            if unsure:
                raise InputError(
                    f"{self.path} is a damaged checkpoint, or none: {error}. It is left as it is: "
                    "give --checkpoint another name."
                ) from error
            raise self.damaged(error) from error

    def _identify(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._identify() != self._identity:
            raise InputError(
                f"{self.path} was written or removed by something else during this run. "
                "Give each run a checkpoint of its own."
            )


def _checksum(array: np.ndarray) -> np.uint64:
    return row_checksums(np.atleast_2d(array), 0).sum() if array.size else np.uint64(0)


def _store(group: h5py.Group, name: str, array: np.ndarray) -> None:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the state's array '{name}' holds {array.dtype}, which is no number")
    group.create_dataset(name, data=array).attrs["checksum"] = _checksum(array)


def _load(dataset: h5py.Dataset) -> np.ndarray:
    array = np.asarray(dataset[()])
    if array.dtype.kind not in "biuf" or _checksum(array) != dataset.attrs["checksum"]:
        raise ValueError(f"the checksum of '{dataset.name}' is wrong")
    return array
