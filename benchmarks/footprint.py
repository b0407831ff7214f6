"""Peak memory against the number of traces, and how long the command takes to start."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import median_seconds, noise, print_table, run_command, save_store


def memory_rows(folder: Path) -> Iterator[list[str]]:
    for n_traces, n_samples, copies in [(8_000, 25_000, (1, 10)), (200, 1_000_000, (1, 10))]:
        samples, groups = noise(n_traces, n_samples, "int16")
        for count in copies:
            store = save_store(folder / "memory.h5", samples, groups, count)
            commands = ["ttest", store], ["convert", store, "-o", folder / "copy.h5", "--force"]
            peaks = [f"{run_command(*words)[1]:.0f}" for words in commands]
            yield [f"{count * n_traces:,} x {n_samples:,} int16", *peaks]


def main(folder: Path) -> None:
    small = save_store(folder / "small.h5", *noise(1_000, 100, "int16"))
    commands = {"`--help`": ["--help"], "`ttest` of 1,000 x 100": ["ttest", small]}
    seconds = median_seconds(
        {name: partial(run_command, *words) for name, words in commands.items()}
    )
    rows = ([name, f"{each:.2f}"] for name, each in seconds.items())
    print_table("Start-up, once compiled", ["command", "seconds"], rows)
    print_table("Peak memory, in MB", ["store", "`ttest`", "`convert`"], memory_rows(folder))
