"""A 4 GB `.trs`, and a folder of 100,000 one-trace files: time and peak memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import noise, print_table, run_command, save_store

N_FILES = 100_000


def rows(folder: Path) -> Iterator[list[str]]:
    store = save_store(folder / "large.h5", *noise(8_000, 25_000, "int16"), copies=10)
    trs, files = folder / "large.trs", folder / "files"
    files.mkdir()
    samples, groups = noise(N_FILES, 500, "int16")
    for number, trace in enumerate(samples):
        np.save(files / f"trace{number}.npy", trace)
    np.save(files / "groups.npy", groups)
    for name, *words in [
        ("`convert` a 4 GB store to `.trs`", "convert", store, "-o", trs),
        ("`convert` that `.trs` to a store", "convert", trs, "-o", store, "--force"),
        ("`ttest` on that `.trs`", "ttest", trs),
        (f"`ttest` on {N_FILES:,} one-trace `.npy` files", "ttest", files),
    ]:
        yield [name, *(f"{figure:.0f}" for figure in run_command(*words))]


def main(folder: Path) -> None:
    print_table("Large inputs", ["command", "seconds", "peak MB"], rows(folder))
