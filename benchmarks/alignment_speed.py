"""Elastic alignment beside dtaidistance's C path at the same band, and its growth with length.

The ratio is of one thread each. Ours is a whole read with the default settings: the path, its
smoothing, the projection and the quality. The set-up is paid once a campaign, and is listed apart.
Both compare every pair of samples in the band, but our path may turn only every fourth sample.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from dtaidistance import dtw
from measuring import median_seconds, print_table

from leakgauge.acquisition.virtual.jitter import Jitter, JitteredPulses
from leakgauge.analysis.alignment.steps import Alignment, Elastic, Static, process
from leakgauge.runtime.threads import thread_count
from leakgauge.traces import open_traces

RADIUS, WIDE_RADIUS = 100, 2_000
TOTAL_SAMPLES, PEER_TRACES, ROUNDS = 2_000_000, 8, 5


def jittered(n_samples: int) -> np.ndarray:
    """Return int8 traces from the virtual bench's clock, which all stay within the band."""
    rng, count = np.random.default_rng(1), TOTAL_SAMPLES // n_samples
    jitter = Jitter(trigger=8, drift=20 / n_samples, interrupts=0.8, samples_per_cycle=8)
    pulses = JitteredPulses(jitter, n_samples // 8, 1, np.random.SeedSequence(1).spawn(2))
    traces = 5 * rng.standard_normal((count, n_samples), np.float32)
    pulses.add(traces, rng.binomial(2, 0.5, (count, n_samples // 8)) - 1, 5, masks_off=False)
    return np.rint(traces).astype(np.int8)


def measure(n_samples: int, step: Alignment, *, with_peer: bool = False) -> list[str]:
    samples = jittered(n_samples)
    process(open_traces(samples[:2]), [step]).read()  # This compiles.
    started = time.perf_counter()
    view = process(open_traces(samples), [step])
    setting_up = time.perf_counter() - started
    reference, *others = samples[: PEER_TRACES + 1].astype(np.float64)

    def one_thread() -> None:
        with mock.patch.dict(os.environ, LEAKGAUGE_THREADS="1"):
            view.read()

    def peer() -> None:
        # Its window counts the diagonal. It finds the path, and neither smooths nor applies it.
        for trace in others:
            dtw.warping_path_fast(reference, trace, window=step.max_shift + 1)

    contenders = {"one": one_thread, "all": view.read} | ({"peer": peer} if with_peer else {})
    seconds = median_seconds(contenders, ROUNDS)
    one, every = len(samples) / seconds["one"], len(samples) / seconds["all"]
    theirs = PEER_TRACES / seconds["peer"] if with_peer else None
    return [
        step.name,
        f"{n_samples:,}",
        f"{step.max_shift:,}",
        f"{theirs:,.0f}" if theirs else "",
        f"{one:,.0f}",
        f"{one / theirs:.1f}" if theirs else "",
        f"{every:,.0f}",
        f"{1e9 / one / n_samples:.0f}",
        f"{setting_up:.1f}",
        f"{np.median(view.column('quality')):.3f}",
    ]


def rows() -> Iterator[list[str]]:
    yield measure(5_000, Elastic(max_shift=RADIUS), with_peer=True)
    yield measure(25_000, Elastic(max_shift=RADIUS), with_peer=True)
    yield measure(100_000, Elastic(max_shift=RADIUS))
    yield measure(25_000, Elastic(max_shift=WIDE_RADIUS))
    yield measure(25_000, Static(max_shift=WIDE_RADIUS))


def main(_folder: Path) -> None:
    heads = ["method", "samples", "radius", "dtaidistance", "one thread", "times dtaidistance"]
    heads += [f"{thread_count()} threads", "ns a sample", "set-up, s", "median quality"]
    print_table("Alignment speed, in traces a second", heads, rows())
