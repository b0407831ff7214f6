"""Tests instructions together: two for order 2, three for order 3.

Each model gives each instruction a sample of its own here, a probe, so that what one instruction
leaks on a bus is also tried with what another leaks in a register.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...analysis.detection import tuples
from ...analysis.detection.tuples import NO_SAMPLE, SampleStandards, TupleScreen, TupleTest
from ...analysis.runner import run
from ...analysis.thresholds import t_threshold
from ...emulation.arch.leakage import PLAIN
from ...traces import Batch, TraceSet
from ...traces.batching import feed
from ...traces.views import Selection
from .side_by_side import SideBySide

# Time grows with the cube of the first number. The second bounds the memory for near pairs.
MOST_FOR_TRIPLES, MOST_FOR_PAIRS = 512, 40_000
MOST_STEPS, PILOT = 20_000, 4_096
# One in so many traces goes to the screen, for pairs and for triples.
SCREENED = {2: 4, 3: 10}


class InstructionProbe(NamedTuple):
    step: int
    model: str


Crossings = dict[tuple[InstructionProbe, ...], float]  # The z of each tuple that leaks.


@dataclass(frozen=True)
class TupleCoverage:
    """What was tested of instructions together, for one input or for all.

    `order` is the highest at which all tuples were screened. With `near`, pairs were screened only
    up to so many instructions apart. `max_abs_z` is the largest |z| at each order.
    """

    order: int = 1
    near: int | None = None
    threshold: float | None = None
    max_abs_z: tuple[float, ...] = ()

    @staticmethod
    def joined(parts: Sequence["TupleCoverage"]) -> "TupleCoverage":
        """What holds for all inputs."""
        order = min(each.order for each in parts)
        nears = [each.near for each in parts if each.order == 1]
        n_orders = max(len(each.max_abs_z) for each in parts)
        return TupleCoverage(
            order,
            None if None in nears else min(filter(None, nears), default=None),
            max(filter(None, (each.threshold for each in parts)), default=None),
            tuple(
                max(z for each in parts for z in each.max_abs_z[at : at + 1])
                for at in range(n_orders)
            ),
        )


def examine(
    sets: SideBySide,
    models: Sequence[str],
    order: int,
    alpha: float,
    is_allowed: Callable[[InstructionProbe], bool],
) -> tuple[TupleCoverage, Crossings]:
    """Test one input's traces under each model, up to `order` if the code is short enough."""
    if len(sets.steps) > MOST_STEPS:
        return TupleCoverage(), {}
    every = [InstructionProbe(step, model) for model in models for step in sets.steps]
    columns, found = {each: at for at, each in enumerate(every)}, _distinct(sets, every, is_allowed)
    if len(found) > MOST_FOR_PAIRS:
        return TupleCoverage(), {}
    probes, chosen = sorted(found), {2: sorted(found)}
    # The other models show little more of a value at order 3, and would cost five times as much.
    plain = [each for each in probes if each.model in PLAIN] or probes
    if order > 2 and len(plain) <= MOST_FOR_TRIPLES:
        chosen[3] = probes if len(probes) <= MOST_FOR_TRIPLES // 2 else plain
    if len(probes) < 2:
        return TupleCoverage(max(chosen)), {}

    def standard(own: Sequence[InstructionProbe]) -> SampleStandards:
        return SampleStandards(*np.array([found[each] for each in own]).T.copy())

    def traces(own: Sequence[InstructionProbe], rows: slice) -> TraceSet:
        return Selection(sets.picking([columns[each] for each in own]), rows)

    picked: list[tuple[InstructionProbe, ...]] = []
    for size, own in chosen.items():
        screen = TupleScreen(standard(own), size, np.array([*map(is_allowed, own)]))
        early = traces(own, slice(0, len(sets) // SCREENED[size]))
        picked += [tuple(own[at] for at in row[:size]) for row in run(early, [screen])[0].tolist()]
    covered, near = max(chosen), None
    if len(probes) > tuples.MOST_FOR_ALL:
        steps = np.array([each.step for each in probes])
        covered, near = 1, int((steps[tuples.NEAR :] - steps[: -tuples.NEAR]).min()) - 1
    if not picked:
        return TupleCoverage(covered, near), {}

    used = sorted({probe for each in picked for probe in each})
    numbers = {probe: at for at, probe in enumerate(used)}
    rows = np.array([[*map(numbers.get, each), NO_SAMPLE][:3] for each in picked])
    late = traces(used, slice(len(sets) // SCREENED[2], None))
    [z] = run(late, [TupleTest(standard(used), rows)])
    threshold, sizes = t_threshold(alpha, len(picked)), np.array([*map(len, picked)])
    max_abs_z = tuple(float(np.abs(z[sizes == size]).max(initial=0)) for size in chosen)
    scores = zip(picked, z.tolist(), strict=True)
    crossings = {each: score for each, score in scores if abs(score) > threshold}
    return TupleCoverage(covered, near, threshold, max_abs_z), crossings


def _distinct(
    traces: TraceSet,
    probes: Sequence[InstructionProbe],
    is_allowed: Callable[[InstructionProbe], bool],
) -> dict[InstructionProbe, tuple[float, float]]:
    """Return each probe's mean and spread, less those that are constant or copy another."""
    found: dict[object, tuple[InstructionProbe, tuple[float, float]]] = {}
    for at, mean, spread, mark in _surveyed(traces):
        found.setdefault((mark, is_allowed(probes[at])), (probes[at], (mean, spread)))
    return dict(found.values())


def _surveyed(traces: TraceSet) -> Iterator[tuple[int, float, float, tuple[float, ...]]]:
    """Samples with the same mark, which is three random projections, differ in scale at most."""
    count = min(PILOT, len(traces))
    weights = np.random.default_rng(0).normal(size=(4, count))
    weights -= weights.mean(axis=1, keepdims=True)
    weights[0] = 1
    sums, squares = np.zeros((4, traces.n_samples)), np.zeros(traces.n_samples)

    def add(batch: Batch) -> None:
        values = batch.samples.astype(np.float64)
        sums[:] += weights[:, batch.indices] @ values
        squares[:] += np.einsum("ij,ij->j", values, values)

    feed(Selection(traces, slice(0, count)), add, ())
    means = sums[0] / count
    spreads = np.sqrt(np.maximum(squares / count - means**2, 0))
    for at in np.flatnonzero(spreads > 1e-3).tolist():
        mark = np.abs(sums[1:, at] / spreads[at]).round(5)
        yield at, float(means[at]), float(spreads[at]), tuple(mark)
