"""Holds each trace's path to what its randomness alone would make it, and says how much was run."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...analysis.thresholds import t_threshold
from ...emulation.arch.effects import PC
from ...emulation.calling.calls import Values
from ...emulation.leakage_traces import BranchError, EmulatedTraces, Fixed, tasks
from ...emulation.listing import Listing
from ...emulation.lowering.flow import Flow
from ...emulation.random_paths import RandomPaths, in_waves
from ...emulation.recorder.recording import Recording
from ...emulation.unrolled_loops import later_turns
from ...errors import Notice, notices
from .claim import LEAST_FOR_PAIRS

# The traces that tell what a branch depends on.
BRANCH_TRACES = 8192
# Among n traces, no z exceeds the root of n. With fewer, not even a bare secret would cross.
LEAST_REACH = 50
# Code that handles a share needs more: with these, one bare bit of a secret crosses.
LEAST_FOR_SHARES = 500


@dataclass(frozen=True)
class Branch:
    """`t` compares how often it goes the other way, for a fixed and for a random secret."""

    step: int
    depends_on: Literal["secret", "shares"]
    t: float


@dataclass(frozen=True)
class PathCoverage:
    """How well the code on random paths was tested. Instructions are given by one of their steps.

    `branches` part the traces. The `rarest` instruction was run by `traces` of them, at the step
    where it has most, and a test of it needs `needed`. `sparse` steps have too few for any test,
    and `untaken` branches have code behind them that no trace ran. Branches `on_shares` read a
    share, though it turned none. Jumps through `tables` may have targets that no trace took.
    """

    branches: tuple[int, ...]
    rarest: int
    traces: int
    needed: int
    sparse: int
    untaken: tuple[int, ...]
    on_shares: tuple[int, ...]
    tables: tuple[int, ...]

    def doubts(self, listing: Listing) -> Iterator[Notice]:
        for step in self.on_shares:
            yield notices.branch_on_shares(str(listing[step]))
        for step in self.tables:
            yield notices.jump_table(str(listing[step]))
        for step in self.untaken:
            yield notices.rare_path(
                f"the code behind the branch at {listing[step]}", 0, LEAST_REACH
            )
        if self.traces < self.needed:
            yield notices.rare_path(str(listing[self.rarest]), self.traces, self.needed)


def compare_paths(
    paths: RandomPaths, sets: Sequence[EmulatedTraces], window: slice, order: int
) -> tuple[tuple[BranchError, EmulatedTraces] | None, PathCoverage | None]:
    """Run each trace again with the same randomness and other shares: its path must not change.

    Return the earliest step at which one does, or else the coverage. That needs no statistics, so
    one trace is enough to show it. In code that parts no traces, any branch shows by itself.
    """
    recording, flow = paths.replay.recording, paths.replay.program.flow
    path, count, stop, found = recording.path[window], len(sets[0]), window.stop, None
    by_shares, present = paths.noted_by_shares(), np.unique(path)
    noted = {
        number: recording.architecture.effects_of(recording.instructions[number])
        for number in present[(paths.noted | by_shares)[present]].tolist()
    }
    on_shares = [number for number in noted if PC in noted[number].written and by_shares[number]]
    noted = {number: each for number, each in noted.items() if paths.noted[number]}
    jumps = [number for number, each in noted.items() if PC in each.written]
    copies = {at for each in jumps for at in later_turns(recording, recording.instructions[each])}
    untaken = _one_way(recording, jumps, copies)
    tables = [each for each in jumps if _goes_by_table(each, recording, flow)]
    is_doubted = bool(untaken or on_shares or tables)
    if not (flow.diverges or is_doubted or noted.keys() - jumps):
        return None, None
    enough = min(LEAST_FOR_PAIRS if order > 1 else LEAST_FOR_SHARES, count)
    # What a condition on the randomness alone skips has not been run. One on a masked value, as in
    # a reduction's last step, is part of the arithmetic.
    least = (paths.noted & ~by_shares)[recording.path].astype(np.int16)

    def compare(rows: slice) -> tuple[list[tuple[int, int, int]], np.ndarray]:
        usual, differences, ran = paths.taken(rows, stop).samples | 1, [], np.empty(0)
        for number, each in enumerate(sets):
            tracer = paths.tracer.varying(each.fixed or ())
            own = tracer.run(each.secrets(rows), rows, slice(0, stop), masks=each.masks).samples
            if not number:
                ran = (own >= least[:stop]).sum(axis=0, dtype=np.int16)
            if (differs := own | 1 != usual).any():
                step = int(differs.any(axis=0).argmax())
                differences.append((step, rows.start + int(differs[:, step].argmax()), number))
        return differences, ran

    reach, best = np.zeros(len(path), np.int64), np.zeros(len(recording.instructions), np.int64)
    for _, (differences, ran) in in_waves(compare, count, stop):
        if found := min(filter(None, [found, *differences]), default=None):
            stop = found[0]
            continue
        reach += ran[window]
        np.maximum.at(best, path, reach)
        if not flow.diverges and best[path].min() >= enough:
            if not is_doubted:
                return None, None
            break
    if found:
        return (BranchError(*found[:2]), sets[found[2]]), None

    def steps(numbers: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted(window.start + int((path == each).argmax()) for each in numbers))

    forks = flow.codes[np.diff(flow.first) > 1]
    # The copies of an unrolled loop are the late turns of its first.
    best[[each.address in copies for each in recording.instructions]] = count
    needed = np.full(len(best), LEAST_REACH)
    if best[path].min() < enough:
        is_conditional = paths.noted & ~np.isin(np.arange(len(best)), jumps)
        needed[paths.handling_shares(is_conditional)] = enough
    rarest = int(np.lexsort((-reach, best[path], (best >= needed)[path]))[0])
    return None, PathCoverage(
        steps(each for each in jumps if each in forks),
        window.start + rarest,
        int(reach[rarest]),
        int(needed[path[rarest]]),
        int((reach < LEAST_REACH).sum()),
        steps(untaken),
        steps(on_shares),
        steps(tables),
    )


def _goes_by_table(number: int, recording: Recording, flow: Flow) -> bool:
    """Whether a jump that follows from the randomness has targets that its code does not name.

    Returns follow from it too, after a conditional call or return. But `pop` and `bx lr` can also
    go to a case of a switch, so they count as returns only if they went back to behind a call.
    """
    architecture, at = recording.architecture, recording.instructions[number]
    named = architecture.effects_of(at).destination().outcomes()
    if None not in named:
        return False
    if at.name != "pop" and (at.name, at.operands) != ("bx", ("r14",)):
        return True
    behind_calls = {
        each.following
        for each in recording.instructions
        if {PC, architecture.link} <= {*architecture.effects_of(each).written}
    }
    targets = flow.addresses[np.repeat(flow.codes == number, np.diff(flow.first))]
    return not {*targets.tolist()} <= {*named, *behind_calls, recording.end}


def one_way_branches(recording: Recording) -> list[int]:
    """Return the first step of each branch that has code behind it which no trace ran."""
    numbers, steps = np.unique(recording.path, return_index=True)
    return sorted(steps[np.isin(numbers, _one_way(recording, numbers.tolist()))].tolist())


def _one_way(
    recording: Recording, numbers: Iterable[int], excused: Iterable[int] = ()
) -> list[int]:
    """Return the instructions that may jump to an address which is neither run nor `excused`."""
    reached = {None, recording.end, *excused, *(each.address for each in recording.instructions)}
    effects = {at: recording.architecture.effects_of(recording.instructions[at]) for at in numbers}
    return [
        at
        for at, each in effects.items()
        if PC in each.written and not each.destination().outcomes() <= reached
    ]


def explain(
    error: BranchError,
    traces: EmulatedTraces,
    paths: RandomPaths,
    fixed: Iterable[Fixed | None],
    alpha: float,
) -> Branch:
    """Try the `fixed` secrets, the recorded one and the one that strayed, under other masks."""
    replay, window = paths.tracer.varying(traces.fixed or ()), slice(error.step, error.step + 1)
    row = slice(error.row, error.row + 1)
    candidates = [replay.random(slice(0, 1)), traces.secrets(row)]
    candidates += [
        {name: np.frombuffer(value, np.uint8) for name, value in each.items()}
        for each in filter(None, fixed)
    ]
    strayed = replay.run(traces.secrets(row), row, window, masks=traces.masks).samples[0, 0]

    def strays(given: Values) -> np.ndarray:
        """Return for each trace that comes here whether it goes where the one that strayed did."""
        ways = np.empty(BRANCH_TRACES, np.int16)
        for rows in tasks(replay, slice(0, BRANCH_TRACES), slice(0, 0)):
            values = replay.random(rows)
            for name in values.keys() & given.keys():
                values[name][:] = given[name]
            ways[rows] = replay.run(values, rows, window, masks=traces.masks).samples[:, 0]
        return (ways[ways >= 0] if strayed >= 0 else ways) == strayed

    random = strays({})
    t = max((_t(strays(each), random) for each in candidates), key=abs)
    is_secret = abs(t) > t_threshold(alpha, len(candidates))
    return Branch(error.step, "secret" if is_secret else "shares", t)


def _t(a: np.ndarray, b: np.ndarray) -> float:
    """Compare two proportions by their pooled variance, which is safe where events are rare."""
    pooled = (a.sum() + b.sum()) / max(1, len(a) + len(b))
    if not (len(a) and len(b) and 0 < pooled < 1):
        return 0.0
    return float(a.mean() - b.mean()) / math.sqrt(pooled * (1 - pooled) * (1 / len(a) + 1 / len(b)))
