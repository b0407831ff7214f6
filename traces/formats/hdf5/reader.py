"""HDF5 files: the store, eShard's ETS, ASCAD's layouts, MATLAB v7.3, and plain datasets."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ....errors import InputError, Notice, notices
from ...names import usual_column
from ...store import CHECKPOINT_MARK, FORMAT
from ...traceset import Scale
from ..contents import Contents
from ..lazy import Key, LazyArray, Transposed, corrupted
from .checked_chunks import CheckedChunks

MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@contextmanager
def _open(path: Path, where: str = "") -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except (BlockingIOError, PermissionError) as error:
        raise InputError(
            f"cannot read {path}: it is locked or protected. Close the program that writes it, "
            "and check its permissions."
        ) from error
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        raise corrupted(path, f"{where}{error}") from error


@dataclass(frozen=True)
class Hdf5Array:
    """A dataset, or one `field` of a compound one."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    field: str | None = None

    def __getitem__(self, key: Key) -> np.ndarray:
        rows = key[0] if isinstance(key, tuple) else key
        with _open(self.path, f"in rows {rows.start}-{rows.stop - 1} of '{self.name}', ") as file:
            dataset: Any = file[self.name]
            if not dataset.shape:
                return np.asarray(dataset[()]).reshape(1)
            if len(dataset) < rows.stop:
                raise corrupted(self.path, f"'{self.name}' has become shorter since it was opened")
            if self.field:
                values = dataset.fields(self.field)[rows]
                return values[:, key[1]] if isinstance(key, tuple) else values
            return (dataset.asstr(errors="replace") if self.dtype.kind == "O" else dataset)[key]


def read_hdf5(path: Path) -> Contents:
    arrays: dict[str, LazyArray] = {}
    unreadable: dict[str, str] = {}
    beside: list[Path] = []

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None or name.startswith("#"):
            return
        if cause := _why_unreadable(item):
            unreadable[name] = f"'{name}' in {path} {cause}."
        else:
            arrays.update(_arrays_of(path, name, item))
            beside.extend(_files_behind(path, item))

    with _open(path) as file:
        if CHECKPOINT_MARK in file.attrs:
            raise InputError(f"{path} is a checkpoint, not traces. Keep it in another folder.")
        is_store = "leakgauge_format" in file.attrs
        if is_store:
            _require_known_format(path, file.attrs["leakgauge_format"])
        file.visititems(visit)
        if not is_store:
            arrays.update(_set_wide_values(file, arrays))
            notices, others = _left_out(unreadable), tuple(dict.fromkeys(beside))
            return Contents(path, arrays, unreadable=unreadable, notices=notices, beside=others)
        attributes: Any = file.attrs
        interval = float(attributes["sample_interval"]) or None
        scale = Scale(interval, float(attributes["gain"]), float(attributes["offset"]))
        provenance = json.loads(attributes["provenance"])
    if unreadable or "traces" not in arrays:
        raise corrupted(path, "some of its datasets are missing")
    if any(array.shape[0] != arrays["traces"].shape[0] for array in arrays.values()):
        raise corrupted(path, "its columns and its traces differ in length")
    return Contents(path, arrays, traces="traces", scale=scale, provenance=provenance)


def _files_behind(path: Path, dataset: h5py.Dataset) -> list[Path]:
    """Return the files in which a virtual or external dataset really lies."""
    names = [each.file_name for each in dataset.virtual_sources()] if dataset.is_virtual else []
    places = [path.parent / name for name in names]
    places += [Path(name) for name, *_ in dataset.external or ()]
    return [place for place in places if place.is_file()]


def _require_known_format(path: Path, found: Any) -> None:
    if found != FORMAT:
        raise InputError(
            f"{path} is a store of format {found}, and this leakgauge reads format {FORMAT}. "
            "Upgrade leakgauge."
        )


def _why_unreadable(dataset: h5py.Dataset) -> str | None:
    if dataset.dtype.kind == "O" and not h5py.check_string_dtype(dataset.dtype):
        return "has rows of unequal length, or references. Save it as one array of numbers"
    # HDF5 would fill what was never written with zeros, which would pass for traces.
    if dataset.chunks:
        needed = math.prod(-(-n // c) for n, c in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() >= needed
    else:
        written = dataset.is_virtual or dataset.external or dataset.id.get_storage_size()
    if not written and dataset.size:
        return "was not written to its end. Check that the capture finished, and trim the dataset"
    return None


def _left_out(unreadable: dict[str, str]) -> tuple[Notice, ...]:
    columns = filter(usual_column, unreadable)
    return tuple(notices.column_left_out(name, error=unreadable[name]) for name in columns)


def _arrays_of(path: Path, name: str, dataset: h5py.Dataset) -> dict[str, LazyArray]:
    shape, dtype = dataset.shape or (1,), dataset.dtype
    if "MATLAB_class" in dataset.attrs:
        kind = np.bytes_(dataset.attrs["MATLAB_class"]).decode()  # pyright: ignore
        if kind not in MATLAB_NUMBERS or "MATLAB_empty" in dataset.attrs:
            return {}
        array = Hdf5Array(path, name, shape, dtype)
        return {name: Transposed(array) if len(shape) == 2 else array}
    if dtype.names:
        return {
            f"{name}{'/' if name.endswith('metadata') else '.'}{field}": Hdf5Array(
                path, name, shape + kind.shape, kind.base, field
            )
            for field in dtype.names
            if dataset.shape and not (kind := dtype[field]).hasobject
        }
    return {name: CheckedChunks.of(path, name, dataset) or Hdf5Array(path, name, shape, dtype)}


def _set_wide_values(file: h5py.File, arrays: dict[str, LazyArray]) -> dict[str, LazyArray]:
    """ETS keeps a value that all traces share, such as the key, as an attribute."""
    if "metadata" not in file or "traces" not in arrays:
        return {}
    shared = {name: np.asarray(value) for name, value in file["metadata"].attrs.items()}
    return {
        f"metadata/{name}": np.broadcast_to(value, (arrays["traces"].shape[0], *value.shape))
        for name, value in shared.items()
        if value.dtype.kind in "biuf" and f"metadata/{name}" not in arrays
    }
