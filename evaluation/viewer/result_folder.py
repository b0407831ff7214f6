"""Reads what `ttest -o`, `snr -o`, `evaluate` and `emulate -o` left in a folder."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from ...errors import InputError
from ...traces.inputs.files import holds_results
from ...traces.traceset import ALL
from .measuring import snr_panel, t_panel
from .panels import Panel

MOST_EVIDENCE = 4
# The sample, its t at each order, and then the address, the instruction and its source.
LISTING_LINE = re.compile(r" *\d+ .*? (0x[0-9a-f]+  .*)")


@dataclass(frozen=True)
class ResultFolder:
    """`results` and `record` are its two JSON files. `means` serves where the traces are gone."""

    path: Path
    results: dict[str, Any]
    record: dict[str, Any]
    scores: list[Panel]
    means: list[Panel]
    evidence: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not holds_results(path):
            raise InputError(
                f"{path} holds no results.json. Name a folder that `evaluate` wrote, or that "
                "`ttest`, `snr` or `emulate` wrote with -o."
            )
        results, record = (_json(path / name) for name in ("results.json", "record.json"))
        scores, means, evidence = [], [], []
        if (path / "ttest.h5").exists():
            with _own_hdf5(path / "ttest.h5") as file:
                scores, means = _t_and_means(file, is_emulated="emulated" in results)
                evidence = _strongest(json.loads(str(file.attrs.get("evidence", "[]"))))
        if (path / "tvla.h5").exists():
            with _own_hdf5(path / "tvla.h5") as file:
                parts, crossings = _battery(file, results["tvla"], results["ttest"]["excluded"])
                scores, evidence = scores + parts, evidence + crossings
        if (path / "snr.h5").exists():
            with _own_hdf5(path / "snr.h5") as file:
                scores.append(_snr(file))
        return cls(path, results, record, scores, means, evidence)

    @property
    def verdict(self) -> str | None:
        """The saved verdict, as its report words it. An older record has the bare word alone."""
        if not (verdict := self.results.get("verdict")):
            return None
        text = self.record.get("headline", verdict)
        if caveats := self.results.get("caveats"):
            text += f" (caveats: {', '.join(caveats)})"
        place = f"Place: {self.record['place']} " if "place" in self.record else ""
        return f"The saved verdict: {text}. {place}{self.path / 'report.html'} says what it covers."

    def instruction_at(self, sample: int) -> str | None:
        if not (listing := self.path / "listing.txt").is_file():
            return None
        with reading(listing), listing.open(encoding="utf-8", errors="replace") as lines:
            own = (line for line in lines if line.lstrip().startswith(f"{sample} "))
            match = LISTING_LINE.match(next(own, ""))
        return match and re.sub(" {2,}", "  ", match[1])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, IndexError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot read {path}: {error}. Copy the folder again, or repeat its command."
        ) from error


def _require_file(path: Path) -> None:
    if not path.is_file():  # A pipe or a device would be read for ever.
        raise OSError("there is no such file")


def _json(path: Path) -> dict[str, Any]:
    with reading(path):
        _require_file(path)
        return dict(json.loads(path.read_bytes()))


@contextmanager
def _own_hdf5(path: Path) -> Iterator[Any]:
    """HDF5 can lead to any other file, and no result of leakgauge does."""

    def require_own(group: Any) -> None:
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise ValueError("it links to other data")
            if isinstance(inner := group[name], h5py.Dataset):
                if inner.external or inner.is_virtual:
                    raise ValueError("it lies in other files")
            elif group.name == "/":
                require_own(inner)

    with reading(path):
        _require_file(path)
        with h5py.File(path) as file:
            require_own(file)
            yield file


def _t_and_means(file: Any, *, is_emulated: bool) -> tuple[list[Panel], list[Panel]]:
    """Return t for each width of sums, and the means for the narrowest."""
    widths, orders, scores, means = file["widths"][:], file["orders"][:].tolist(), [], []
    caption = f"Saved, from {int(np.sum(file.attrs['n_traces'])):,} traces."
    largest = " At each instruction, the largest over all inputs and models." * is_emulated
    threshold = float(file.attrs["threshold"])
    for width in np.unique(widths).tolist():
        own = slice(*np.searchsorted(widths, [width, width + 1]))
        positions, t = file["samples"][own], file["t"].astype(np.float32)[:, own]
        untested = _untested(positions, width, file["tested"][own])
        scores.append(t_panel(positions, t, orders, threshold, caption + largest, untested, width))
        if not means:
            rows = {f"group {group}": row for group, row in enumerate(file["means"][:, own])}
            means = [
                Panel("Mean", "mean (as stored)", caption, positions, rows, (), untested, width)
            ]
    return scores, means


def _strongest(evidence: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a few crossings. The lowest order's come first, since they give the verdict."""
    places = []
    for each in sorted(evidence, key=lambda each: each["order"])[:MOST_EVIDENCE]:
        test, samples = each["test"], each["samples"]
        where = (" and " if test == "pairs" else " to ").join(map(str, samples))
        label = f"order {each['order']} at {where}" + f" ({test})" * (test != "samples")
        places.append({"label": label, "sample": samples[0], "width": each["width"]})
    return places


def _battery(
    file: Any, battery: dict[str, Any], excluded: list[tuple[int, int]]
) -> tuple[list[Panel], list[dict[str, Any]]]:
    """Return a panel for each part of the TVLA battery, and the peak of each part that crosses."""
    threshold, panels, peaks = float(battery["threshold"]), [], []
    for name in dict.fromkeys(row["test"] for row in battery["rows"]):
        rows = [row for row in battery["rows"] if row["test"] == name]
        positions, z = file[name]["samples"][:], file[name]["z"].astype(np.float32)[:]
        caption = f"Saved, from {rows[0]['n_traces']:,} traces. A sum counts at its first sample."
        row = next((row for row in rows if row["z"] > threshold), None)
        if row and panels:  # The first part is of the traces shown, and has the t-test's evidence.
            sample = int(positions[z[row["order"] - 1].argmax()])
            label = f"order {row['order']} at {sample} ({name})"
            peaks.append({"label": label, "sample": sample, "width": 1})
            groups = f", with --groups {row['groups']}" * bool(row["groups"])
            caption += f" For the distributions behind it, view this part's own traces{groups}."
        curves = {f"order {order}": own for order, own in enumerate(z, 1)}
        untested = [*_untested(positions), *excluded]
        panels.append(
            Panel(
                f"TVLA: {name}", "largest |z|", caption, positions, curves, (threshold,), untested
            )
        )
    return panels, peaks


def _snr(file: Any) -> Panel:
    curves = {str(file.attrs["variable"]): file["snr"][:]}
    if "all_snr" in file:
        rows = file["all_snr"].astype(np.float32)[:]
        curves = dict(zip(map(str, file.attrs["variables"]), rows, strict=True))
    caption = f"Saved, from {int(file.attrs['n_traces']):,} profiled traces."
    positions, threshold = file["samples"][:], float(file.attrs["threshold"])
    return snr_panel(positions, curves, threshold, caption, _untested(positions))


def _untested(
    positions: np.ndarray, step: int | None = None, tested: np.ndarray | slice = ALL
) -> list[tuple[int, int]]:
    """Return the ranges that were excluded, and those between listed samples."""
    step = step or (np.diff(positions).min() if len(positions) > 1 else 1)
    starts = np.append(positions[0], positions[tested] + step)
    stops = np.append(positions[tested], positions[-1] + step)
    return list(zip(starts[starts < stops].tolist(), stops[starts < stops].tolist(), strict=True))
