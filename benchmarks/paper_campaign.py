"""The paper's campaign, 1M + 1M traces of 25,000 samples, streamed from a generator into `ttest`.

`python benchmarks/paper_campaign.py 20000` tries it on fewer traces a group.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from measuring import peak_bytes, print_table

from leakgauge.analysis import ttest
from leakgauge.emulation.replay.draws import add_noise, random_bytes, stream
from leakgauge.runtime import threads
from leakgauge.traces import Scale, TraceSet
from leakgauge.traces.traceset import Column, TraceOrigin

TRACES_A_GROUP, N_SAMPLES = 1_000_000, 25_000
NOISE = 12
# Two shares of a bit leak here, each with a weight that gives t of 15 to 20 at order 2.
LEAKY_SAMPLE, EXPECTED_T = 12_345, 20
PIECE_ROWS = 16


class Generated(TraceSet):
    """8-bit Gaussian noise, fresh for every sample. Of each two traces, one is fixed."""

    def __init__(self, n_traces: int) -> None:
        columns = {"group": Column(np.dtype(np.uint8))}
        shape, self.seconds = (n_traces, N_SAMPLES), 0.0
        super().__init__(TraceOrigin("the generator"), shape, np.dtype(np.int8), columns, Scale())
        self._groups, self._bits, self._noise = (stream(1, name) for name in range(3))
        # The variances differ by weight² / 2, and their standard error is sqrt(8 / n) NOISE².
        self._weight = round(NOISE * (2 * EXPECTED_T * (8 / n_traces) ** 0.5) ** 0.5)

    def _column(self, name: str, rows: slice) -> np.ndarray:
        pairs = random_bytes(self._groups, slice(rows.start // 2, rows.stop // 2 + 1), 1)[:, 0]
        indices = np.arange(rows.start, rows.stop)
        return ((pairs[indices // 2 - rows.start // 2] ^ indices) & 1).astype(np.uint8)

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        started = time.thread_time()
        samples = threads.empty((rows.stop - rows.start, window.stop - window.start), self.dtype)
        clean = np.zeros((PIECE_ROWS, samples.shape[1]), np.int16)
        noisy = np.empty(clean.shape, np.float32)
        mask, secret = random_bytes(self._bits, rows, 2).T & 1
        leaks = self._weight * (mask + (mask ^ (secret & self._column("group", rows))))
        for first in range(0, len(samples), PIECE_ROWS):
            size = min(PIECE_ROWS, len(samples) - first)
            if window.start <= LEAKY_SAMPLE < window.stop:
                clean[:size, LEAKY_SAMPLE - window.start] = leaks[first : first + size]
            piece = slice(rows.start + first, rows.start + first + size)
            add_noise(clean[:size], noisy[:size], NOISE, self._noise, piece, window)
            np.rint(noisy[:size], out=samples[first : first + size], casting="unsafe")
        self.seconds += time.thread_time() - started
        return samples


def measure(traces_a_group: int) -> dict[str, float]:
    ttest(Generated(2_000), tests="samples")  # It compiles the kernels.
    traces = Generated(2 * traces_a_group)
    started, cpu = time.perf_counter(), time.process_time()
    result = ttest(traces, max_order=4, tests="samples")
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    second = result.orders[1]
    if (result.leak_order, second.sample) != (2, LEAKY_SAMPLE):
        raise RuntimeError(f"the planted leak was not found as it is: {result}")
    assert result.n_traces == (traces_a_group, traces_a_group)
    return {
        "seconds": seconds,
        "cpu": cpu,
        "generator": traces.seconds,
        "peak": peak_bytes(psutil.Process()) / 1e6,
        "t": second.max_abs_t,
        "elsewhere": float(np.abs(np.delete(result.t, LEAKY_SAMPLE, axis=1)).max()),
    }


def main(_folder: Path | None, traces_a_group: int = TRACES_A_GROUP) -> None:
    # In a process of its own, the peak memory is that of this campaign alone.
    command = [sys.executable, __file__, str(traces_a_group), "--measure"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    row = {
        "traces": f"{traces_a_group:,} + {traces_a_group:,}",
        "seconds": f"{found['seconds']:,.0f}",
        "CPU seconds": f"{found['cpu']:,.0f}",
        "of which the generator": f"{found['generator'] / found['cpu']:.0%}",
        "peak MB": f"{found['peak']:,.0f}",
        "t of the planted leak, order 2": f"{found['t']:.1f}",
        "largest t elsewhere": f"{found['elsewhere']:.1f}",
    }
    title = f"The paper's campaign: {N_SAMPLES:,} int8 samples from a generator, orders 1 to 4"
    title += ", single samples"
    print_table(title, list(row), [list(row.values())])


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else TRACES_A_GROUP
    if "--measure" in sys.argv:
        print(json.dumps(measure(count)))
    else:
        main(None, count)
