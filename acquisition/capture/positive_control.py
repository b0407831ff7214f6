"""A leak that must show: a t-test of two inputs on a target that has no masks, or has them off."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError
from ..instruments import Segments
from .inputs import CampaignInputs, CampaignPlan

# The test is made at the first count, and at each doubling until either limit is reached.
FIRST_TRACES, MOST_TRACES, MOST_SECONDS = 64, 16_384, 10.0
ALPHA = 1e-5
# The traces are not aligned, so the means of runs of so many samples are tested too.
RUNS = (1, 16, 256, 4096)


@dataclass(frozen=True)
class ControlResult:
    """The highest |t| after `n_traces`."""

    n_traces: int
    t: float
    leaks: bool


def control_plan(plan: CampaignPlan, *, masks_off: bool) -> CampaignPlan:
    """The inputs are the key and its complement, so that every bit of the first state differs."""
    inputs = plan.inputs
    first = np.resize(np.frombuffer(inputs.key, np.uint8), len(inputs.fixed))
    inputs = replace(
        inputs,
        kind="fixed-vs-fixed",
        fixed=first.tobytes(),
        second=(~first).tobytes(),
        mask_bytes=0 if masks_off else inputs.mask_bytes,
    )
    return replace(plan, inputs=inputs, masks_off=masks_off)


def run_control(inputs: CampaignInputs, take: Callable[[range], Segments]) -> ControlResult:
    """`take` returns the traces of the first of some `inputs`."""
    from ...analysis import TTest  # SciPy and Numba would slow the start of every capture.

    test, done, wanted, seconds = TTest(max_order=1, alpha=ALPHA), 0, FIRST_TRACES, 0.0
    while True:
        while done < wanted:
            started = time.monotonic()
            samples = take(range(done, wanted)).samples
            seconds += time.monotonic() - started  # The bench's time alone, without compiling.
            test.update(_run_means(samples), inputs.columns(done, len(samples))["group"])
            done += len(samples)
        found = ControlResult(done, 0.0, leaks=False)
        with suppress(InputError):  # All traces are alike.
            [order] = test.result().orders
            found = ControlResult(done, order.max_abs_t, order.max_abs_t > order.threshold)
        if found.leaks or done >= MOST_TRACES or seconds >= MOST_SECONDS:
            return found
        wanted *= 2


def _run_means(samples: np.ndarray) -> np.ndarray:
    """A trace's last run may be short, which scales it alike in both groups."""
    starts = {run: np.arange(0, samples.shape[1], run) for run in RUNS}
    return np.hstack([np.add.reduceat(samples, at, 1, float) / run for run, at in starts.items()])
