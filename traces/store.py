"""Writes a store, or a campaign's folder of them. See docs/reference/formats.md."""

import errno
import json
import math
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from ..runtime.output import DeferringFile, require_free, staged_file, uninterrupted
from .traceset import Scale

FORMAT = 1
STORE_SUFFIXES = (".h5", ".hdf5", ".ets")
CAMPAIGN_STORE = re.compile(r"\d{6,}\.h5")
# The attribute that tells a checkpoint from a file of traces.
CHECKPOINT_MARK, TEMPLATES_MARK = "leakgauge_checkpoint", "leakgauge_templates"
# Each chunk read costs a tenth of a millisecond besides its bytes.
CHUNK_BYTES = 1 << 22
COLUMN_CHUNK_BYTES = 1 << 15
SEAL_BYTES = 256_000_000
# More than an open store can have in HDF5's cache, unwritten.
RESERVE_BYTES = 8 * CHUNK_BYTES
# How a file system says that it has no locks. Linux lets its internal 524 out on some.
NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, 524)

Append = Callable[[np.ndarray, Mapping[str, np.ndarray]], None]


@contextmanager
def write_store(
    path: str | Path,
    *,
    scale: Scale | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    expected_traces: int | None = None,
    cached: bool = True,
) -> Iterator[Append]:
    """Write a store batch by batch. In a `with` block, this gives `append(samples, columns)`.

    The file appears when the block ends without an error, with `provenance` as it stands then.
    `expected_traces` saves a small file from being laid out twice. Unless `cached`, what is
    written leaves the system's memory.
    """
    path, scale = Path(path), scale or Scale()
    with staged_file(path, overwrite=overwrite) as staged, new_file(staged) as (file, disk):
        file.attrs["leakgauge_format"] = FORMAT
        file.attrs["sample_interval"] = scale.sample_interval or 0.0
        file.attrs["gain"] = scale.gain
        file.attrs["offset"] = scale.offset
        file.create_group("metadata", track_order=True)
        datasets: dict[str, h5py.Dataset] = {}

        @uninterrupted()
        def append(samples: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
            arrays = _by_dataset(path, samples, columns)
            if not datasets:
                for name, values in arrays.items():
                    datasets[name] = _create(file, name, values, expected_traces)
            _require_same_layout(path, datasets, arrays)
            for name, values in arrays.items():
                dataset = datasets[name]
                count = len(dataset)
                dataset.resize(count + len(values), axis=0)
                dataset[count:] = values
            disk.check()
            if not cached:
                disk.release()

        yield append
        if not datasets or not len(datasets["traces"]):
            raise InputError(f"no traces were given for {path}, so it was not written.")
        with uninterrupted():
            _trim(file, datasets)
        record = {**(provenance or {}), "version": version("leakgauge")}
        # Fixed-length text lies under a checksum; variable-length text would not.
        file.attrs["provenance"] = np.bytes_(json.dumps(record))


def open_hdf5(path: Path) -> h5py.File:
    """Open any HDF5 file to read it. Where there are locks, they keep out a half-written one."""
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    return h5py.File(path, "r", locking=False)


@contextmanager
def new_file(path: Path) -> Iterator[tuple[h5py.File, DeferringFile]]:
    """Yield the file, and the one beneath it, which knows whether a write has failed.

    HDF5 calls back into Python to write, and must not meet Ctrl-C there.
    """
    with DeferringFile(path) as disk:
        # From HDF5 1.10 on, the file's own structure carries checksums too.
        file = h5py.File(disk, "w", libver=("v110", "v110"), rdcc_nbytes=4 * CHUNK_BYTES)
        try:
            yield file, disk
        finally:
            with uninterrupted():
                file.close()
        disk.check()


def _by_dataset(
    path: Path, samples: np.ndarray, columns: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    samples = np.asarray(samples)
    if samples.ndim != 2 or not samples.shape[1] or samples.dtype.kind not in "biuf":
        raise InputError(f"{path}: samples must be real numbers, shaped traces x samples.")
    arrays = {"traces": samples}
    for name, values in columns.items():
        values = np.asarray(values)
        if values.shape[:1] != samples.shape[:1]:
            raise InputError(
                f"{path}: column '{name}' has shape {values.shape}, but the batch has "
                f"{len(samples):,} traces. Each trace needs its own row."
            )
        if values.dtype.kind in "UO":
            values = values.astype(h5py.string_dtype())
        arrays[f"metadata/{name.replace('/', '.')}"] = values
    return arrays


def _create(file: h5py.File, name: str, values: np.ndarray, expected: int | None) -> h5py.Dataset:
    row = values.shape[1:]
    chunk_bytes = CHUNK_BYTES if name == "traces" else COLUMN_CHUNK_BYTES
    rows = max(1, chunk_bytes // (math.prod(row) * values.itemsize))
    return file.create_dataset(
        name,
        shape=(0, *row),
        maxshape=(None, *row),
        chunks=(min(rows, expected or rows), *row),
        dtype=values.dtype,
        fletcher32=values.dtype.kind != "O",  # HDF5 cannot checksum variable-length text.
    )


def _trim(file: h5py.File, datasets: Mapping[str, h5py.Dataset]) -> None:
    """A chunk is stored whole, so a dataset that fills less than one gets a chunk of its size."""
    for name, dataset in datasets.items():
        if dataset.chunks and len(dataset) < dataset.chunks[0]:
            values = dataset[:]
            dataset.resize(0, axis=0)  # The chunk is still in HDF5's cache, and is never written.
            del file[name]
            trimmed = _create(file, name, values, len(values))
            trimmed.resize(len(values), axis=0)
            trimmed[:] = values


def _require_same_layout(
    path: Path, datasets: Mapping[str, h5py.Dataset], arrays: Mapping[str, np.ndarray]
) -> None:
    """HDF5 would cast a wider type without a word, and clip its values."""

    def layout(named: Mapping[str, Any]) -> list[str]:
        return sorted(f"{name} {array.dtype}{array.shape[1:]}" for name, array in named.items())

    if layout(arrays) != layout(datasets):
        raise InputError(
            f"{path}: a batch holds {', '.join(layout(arrays))}, but the first held "
            f"{', '.join(layout(datasets))}. All batches of a store must be alike."
        )


def campaign_files(folder: Path) -> list[Path]:
    """Return the stores that a campaign has sealed in `folder`."""
    return sorted(path for path in folder.glob("*.h5") if CAMPAIGN_STORE.fullmatch(path.name))


class CampaignWriter(AbstractContextManager["CampaignWriter"]):
    """Appends batches to numbered stores in a folder, sealing one every 256 MB or `seal_seconds`.

    Whatever ends the `with` block, Ctrl-C included, the batches appended whole are sealed.
    With `overwrite`, an earlier campaign goes only once this one has traces to put in its place.
    With `after`, its counts of stores and traces, the earlier campaign is continued instead.
    """

    def __init__(
        self,
        folder: Path,
        *,
        scale: Scale,
        provenance: Mapping[str, Any],
        seal_seconds: float,
        overwrite: bool = False,
        after: tuple[int, int] | None = None,
        expected_traces: int | None = None,
    ) -> None:
        self._n_files, self.n_sealed = after or (0, 0)
        self._earlier = [] if after else campaign_files(folder)
        self._folder, self._provenance = folder, dict(provenance)
        self._store = partial(write_store, scale=scale, provenance=self._provenance)
        require_free([*self._earlier, self._next_path()], overwrite=overwrite)
        self._seal_seconds, self._expected = seal_seconds, expected_traces
        self._open = ExitStack()
        self._append: Append | None = None
        self._n_open = self._n_bytes = 0
        self._opened_at = 0.0

    def __exit__(self, *_: object) -> None:
        self._seal()

    def append(
        self,
        samples: np.ndarray,
        columns: Mapping[str, np.ndarray],
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        """`provenance` holds keys whose values change from this batch on."""
        size = samples.nbytes + sum(np.asarray(values).nbytes for values in columns.values())
        with uninterrupted():
            # A store that meets a full disk is lost, so it is sealed while there is still room.
            is_tight = self._folder.is_dir() and (
                shutil.disk_usage(self._folder).free < size + RESERVE_BYTES
            )
            if is_tight:
                self._seal()
            append = self._append or self._start_store(samples)
            try:
                append(samples, columns)
            except BaseException:
                # A half-written batch would pair traces with wrong labels: drop the open store.
                self._append = None
                with self._open:
                    raise
            self._provenance.update(provenance or {})
            self._n_open += len(samples)
            self._n_bytes += samples.nbytes
            self.seal_if_due()

    def seal_if_due(self) -> None:
        if self._n_bytes >= SEAL_BYTES or time.monotonic() - self._opened_at >= self._seal_seconds:
            self._seal()

    def _next_path(self) -> Path:
        return self._folder / f"{self._n_files:06d}.h5"

    def _start_store(self, samples: np.ndarray) -> Append:
        while self._earlier:
            path = self._earlier.pop()
            try:
                path.unlink()
            except OSError as error:
                cause = error.strerror
                raise InputError(f"cannot replace {path}: {cause}. Move it away.") from error
        self._provenance["first_trace"] = self.n_sealed
        # A small campaign stays in memory, for the analysis that follows it.
        cached = (self._expected or 0) * samples[:1].nbytes <= SEAL_BYTES
        store = self._store(self._next_path(), cached=cached)
        self._append = self._open.enter_context(store)
        self._n_open, self._n_bytes, self._opened_at = 0, 0, time.monotonic()
        return self._append

    def _seal(self) -> None:
        with uninterrupted():
            if self._append:
                self._append = None
                self._open.close()
                self._n_files += 1
                self.n_sealed += self._n_open
