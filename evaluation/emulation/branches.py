"""Finds what a branch depends on: the secret, a masked value, or the masks alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ...analysis.thresholds import t_threshold
from ...emulation.calls import Values
from ...emulation.leakage_traces import BranchError, EmulatedTraces, Fixed, tasks
from ...emulation.replay.interpreter import BRANCHED, STAYED

# The traces that tell what a branch depends on, and those on each side of one that strayed.
BRANCH_TRACES, NEIGHBOURS = 8192, 64


@dataclass(frozen=True)
class Branch:
    """`t` compares how often it goes the other way, for a fixed and for a random secret."""

    step: int
    depends_on: Literal["secret", "shares", "masks"]
    t: float


def explain(
    error: BranchError, traces: EmulatedTraces, fixed: Iterable[Fixed | None], alpha: float
) -> Branch:
    """Try the `fixed` secrets, the recorded one and the one that strayed, under other masks."""
    replay, window = traces.replay, slice(error.step, error.step + 1)
    candidates = [replay.random(slice(0, 1)), traces.secrets(slice(error.row, error.row + 1))]
    candidates += [
        {name: np.frombuffer(value, np.uint8) for name, value in each.items()}
        for each in filter(None, fixed)
    ]

    def strays(given: Values) -> np.ndarray:
        """Return 1 for a trace that leaves here, 0 for one that stays, and -1 if it left before."""
        left = np.empty(BRANCH_TRACES, np.int64)
        for rows in tasks(replay, slice(0, BRANCH_TRACES), slice(0, 0)):
            values = replay.random(rows)
            for name in values.keys() & given.keys():
                values[name][:] = given[name]
            left[rows] = replay.run(values, rows, window, masks=traces.masks).left
        return np.where(left == STAYED, 0, np.where(left == 2 * error.step + BRANCHED, 1, -1))

    random, outcomes = strays({}), [strays(each) for each in candidates]
    t = max((_t(each[each >= 0], random[random >= 0]) for each in outcomes), key=abs)
    if abs(t) > t_threshold(alpha, len(candidates)):
        return Branch(error.step, "secret", t)
    changes = any(((each + random) == 1).any() for each in outcomes)
    # Another secret changes the first share alone, so the others are changed by themselves.
    around = slice(max(0, error.row - NEIGHBOURS), error.row + NEIGHBOURS)
    run = partial(replay.run, traces.secrets(around), around, window, masks=traces.masks)
    before, shares = run().left, replay.call.shares()
    changes = changes or any((run(disturbed=each).left != before).any() for each in shares)
    return Branch(error.step, "shares" if changes else "masks", t)


def _t(a: np.ndarray, b: np.ndarray) -> float:
    """Compare two proportions by their pooled variance, which is safe where events are rare."""
    pooled = (a.sum() + b.sum()) / max(1, len(a) + len(b))
    if not (len(a) and len(b) and 0 < pooled < 1):
        return 0.0
    return float(a.mean() - b.mean()) / math.sqrt(pooled * (1 - pooled) * (1 / len(a) + 1 / len(b)))
