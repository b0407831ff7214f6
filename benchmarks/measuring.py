"""What the benchmarks share: fair timing, peak memory, test data and Markdown tables."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil

from leakgauge.traces import write_store

ROUNDS = 7


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], rounds: int = ROUNDS
) -> dict[str, float]:
    """Time the contenders in turns, so that a change in the machine's speed meets them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - started)
    # The first round compiles, and fills the page cache.
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def run_command(*words: object) -> tuple[float, float]:
    """Run leakgauge as a user would, and return its seconds and its peak memory in MB."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "leakgauge.cli", *map(str, words)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, peak_bytes(process))
            time.sleep(0.01)
        if process.returncode:
            raise RuntimeError(process.stderr.read().decode())
    return time.perf_counter() - started, peak / 1e6


def peak_bytes(process: psutil.Process) -> int:
    """Linux keeps the peak itself. Elsewhere it is sampled, and a brief one can be missed."""
    try:
        if sys.platform != "linux":
            return process.memory_info().rss
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    except (psutil.Error, OSError, IndexError):
        return 0


def noise(n_traces: int, n_samples: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian traces that use a good part of their type's range, and random groups."""
    rng = np.random.default_rng(1)
    spread = {"int8": 20, "int16": 2_000}.get(dtype, 0.01)
    samples = np.empty((n_traces, n_samples), dtype)
    step = max(1, 2**22 // n_samples)
    for first in range(0, n_traces, step):
        part = samples[first : first + step]
        part[:] = (spread * rng.standard_normal(part.shape, np.float32)).clip(
            -6 * spread, 6 * spread
        )
    return samples, rng.integers(0, 2, n_traces, dtype=np.uint8)


def save_store(path: Path, samples: np.ndarray, groups: np.ndarray, copies: int = 1) -> Path:
    with write_store(path, overwrite=True) as append:
        for _ in range(copies):
            append(samples, {"group": groups})
    return path


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (heads, ["---"] * len(heads)):
        print("| " + " | ".join(row) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
