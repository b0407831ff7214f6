"""How near the t-test is to what this machine can do, and what histograms would give instead."""

from collections.abc import Iterator
from ctypes import CFUNCTYPE, c_int64
from pathlib import Path

import numpy as np
from measuring import median_seconds, noise, print_table
from numba import njit
from scalib.metrics import Ttest

from leakgauge.analysis import TTest
from leakgauge.analysis.accumulators import vector_loop as loops
from leakgauge.runtime.threads import in_threads, thread_count

N_TRACES, N_SAMPLES, HIGHEST = 8_000, 25_000, 8
# Counters for so many samples fit the first-level cache.
COUNTED_SAMPLES = 32


def arithmetic_alone(samples: np.ndarray, count: int) -> None:
    """Run the t-test's own loop over `count` samples, all from one row in the cache."""
    address = loops.vector_loop(samples.dtype, np.dtype("f4"), HIGHEST)
    n_rows = count // loops.TILE_SAMPLES
    rows = np.zeros(n_rows + loops.ROWS_AHEAD, np.int64)
    room = np.zeros(2 * (HIGHEST + 1) * loops.BLOCK_WIDTH + 8)
    block = room.ctypes.data + -room.ctypes.data % 64
    work = block + 8 * (HIGHEST + 1) * loops.BLOCK_WIDTH
    loop = CFUNCTYPE(None, *[c_int64] * 7)(address)
    loop(samples.ctypes.data, 0, rows.ctypes.data, n_rows, loops.TILE_SAMPLES, block, work)


@njit(nogil=True)
def counting_alone(codes: np.ndarray, count: int) -> np.ndarray:
    """Count `count` bytes from the cache into the cache: the best case of a histogram."""
    bins = np.zeros((COUNTED_SAMPLES, 256), np.uint16)
    for _ in range(count // codes.size):
        for row in range(len(codes)):
            for sample in range(COUNTED_SAMPLES):
                bins[sample, codes[row, sample]] += 1
    return bins


def row(dtype: str) -> Iterator[str]:
    samples, groups = noise(N_TRACES, N_SAMPLES, dtype)
    widened, labels = samples.astype(np.int16, copy=False), groups.astype(np.uint16)
    codes = samples[:128, :COUNTED_SAMPLES].astype(np.uint8)
    threads = range(thread_count())
    share, words = samples.size // len(threads), np.array_split(samples.view("u8"), len(threads))

    def whole() -> None:
        test = TTest(HIGHEST // 2)
        test.update(samples, groups)
        test.result()

    seconds = median_seconds(
        {
            "peer": lambda: Ttest(HIGHEST // 2).fit_u(widened, labels),
            "reading": lambda: in_threads(np.max, words),
            "counting": lambda: in_threads(lambda _: counting_alone(codes, share), threads),
            "arithmetic": lambda: in_threads(lambda _: arithmetic_alone(samples, share), threads),
            "whole": whole,
        }
    )
    yield dtype
    for name, each in seconds.items():
        yield "-" if (name, dtype) == ("counting", "int16") else f"{samples.size / each / 1e6:,.0f}"
    yield f"{seconds['arithmetic'] / seconds['whole']:.0%}"
    yield f"{seconds['peer'] / seconds['arithmetic']:.1f}"


def main(folder: Path) -> None:
    heads = ["samples", "SCALib", "reading alone", "histograms alone", "arithmetic alone"]
    heads += ["t-test", "share of the limit", "the limit, times SCALib"]
    title = "The t-test's limit at orders 1 to 4, in millions of samples a second"
    print_table(title, heads, (list(row(dtype)) for dtype in ("int16", "int8")))
