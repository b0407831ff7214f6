"""The one loop over traces: it feeds any number of statistics from one read."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.memory import available_memory
from ...runtime.progress import progress
from ...traces import TraceSet
from ...traces.views import Selection
from ...traces.views.unfilled import unfilled_ends
from ..results import TraceSummary
from ..statistic import Curves, Statistic
from .checkpoint_file import CheckpointFile
from .checksums import Fingerprint
from .cluster import Cluster, PassJob, connected
from .resuming import SavedPass, ends, in_turns
from .tally import PassState

# A merge, or the result, can take about as much room as the state again.
WORKING_COPIES = 2

_checkpoint: ContextVar[CheckpointFile | None] = ContextVar("checkpoint", default=None)
_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def running(
    *, checkpoint: str | Path | None = None, scheduler: str | None = None
) -> Iterator[None]:
    """Keep the analyses inside this block in a `checkpoint` file, or run them on a Dask cluster.

    Run the same block again, and it goes on where it stopped, even if traces were added since. One
    file holds all analyses of the block, in their order. A checkpoint of other traces or options is
    refused.

    `scheduler` is the address of a Dask scheduler, whose workers must see the traces' files under
    the same paths. Arrays in memory are sent to every worker, so over 256 MB of them are refused.
    An inner block keeps what it does not set itself.
    """
    with ExitStack() as stack:
        if checkpoint is not None:
            file = CheckpointFile(Path(checkpoint).expanduser())
            stack.callback(_checkpoint.reset, _checkpoint.set(file))
        if scheduler is not None:
            stack.callback(_cluster.reset, _cluster.set(stack.enter_context(connected(scheduler))))
        yield


def run(
    traces: TraceSet,
    statistics: Sequence[Statistic[Any]],
    *,
    memory: int | None = None,
    extra: bool = False,
) -> list[Any]:
    """Return each statistic's result on `traces`. The statistics given serve as settings only.

    If their state would not fit in `memory` bytes (half of what is available), the samples are
    done in windows, one pass each. A statistic of pairs of samples is refused instead.
    An `extra` pass is one that depends on what others found. It takes no number in a checkpoint.
    """
    for statistic in statistics:
        statistic.check(traces)
    cluster, saved, ordered = _cluster.get(), None, traces
    memory = memory or available_memory() // 2
    memory = min(memory, (cluster and cluster.memory()) or memory)
    width = min(_window_width(traces, statistics, memory), traces.n_samples)
    if file := _checkpoint.get():
        saved = SavedPass(file, file.next_pass(extra=extra), traces, statistics, width)
        width, ordered = saved.width, in_turns(traces, saved.turns)
        # Milestones must follow the order of reading, or windows begun apart would differ in them.
        for statistic in statistics if ordered is not traces else ():
            statistic.check(ordered)
    lefts, windows = range(0, traces.n_samples, width), []
    for number, left in enumerate(lefts):
        window = Selection(ordered, samples=slice(left, min(left + width, traces.n_samples)))
        task = statistics[0].task + f" in window {number + 1} of {len(lefts)}" * (len(lefts) > 1)
        windows.append(_one_pass(window, statistics, task, saved, number))
    subject = TraceSummary.of(traces).warned(
        [*unfilled_ends(traces), *(saved.notices if saved else ())]
    )
    return [
        statistic.conclude(_join(parts), subject)
        for statistic, *parts in zip(statistics, *windows, strict=True)
    ]


def _window_width(traces: TraceSet, statistics: Sequence[Statistic[Any]], memory: int) -> int:
    per_sample = WORKING_COPIES * sum(statistic.bytes_per_sample for statistic in statistics)

    def needed(n_samples: int) -> int:
        return n_samples * per_sample + sum(each.bytes_for_pairs(n_samples) for each in statistics)

    width = traces.n_samples
    if needed(width) > max(memory, width * per_sample):
        most, step = max(1, bisect_right(range(width), memory, key=needed) - 1), traces.axis.step
        raise InputError(
            f"the {width:,} samples of {traces.name}, which this test must see together, need "
            f"{needed(width) / 1e6:,.0f} MB of memory, and {memory / 1e6:,.0f} MB can be spared. "
            "Choose a window of at most "
            f"{most * step:,} samples with --samples A:B, or add neighbours with "
            f"--sum {-(-width // most) * step}."
        )
    return max(1, memory // per_sample)


def _one_pass(
    traces: TraceSet,
    statistics: Sequence[Statistic[Any]],
    task: str,
    saved: SavedPass | None,
    window: int,
) -> list[Curves]:
    milestones = [sorted(set(each.milestones(len(traces))) - {0}) for each in statistics]
    tally = PassState(statistics, milestones, fingerprinted=bool(saved))
    lacking = saved.resume(window, traces, tally, partial(_reread, traces)) if saved else []
    for statistic in tally.statistics:
        statistic.prepare(traces)
    if lacking:
        behind = PassState([tally.statistics[at] for at in lacking], fingerprinted=False)
        _advance(traces, behind, [tally.done], "Catching up", lambda: None)
        for at, statistic in zip(lacking, behind.statistics, strict=True):
            tally.statistics[at] = statistic
    stops = [stop for stop in (ends(saved.turns) if saved else [len(traces)]) if stop > tally.done]
    with saved.keeping(window, tally) if saved else nullcontext(lambda: None) as save_if_due:
        _advance(traces, tally, stops, task, save_if_due)
    return tally.measure()


def _advance(
    traces: TraceSet, tally: PassState, stops: list[int], task: str, after_step: Callable[[], None]
) -> None:
    """Bring `tally` to the last of the `stops`. No range that is read reaches over one."""
    if not stops:
        return
    with progress(task, stops[-1] - tally.done) as advance:
        shown = tally.done

        def moved_on() -> None:
            nonlocal shown
            advance(tally.done - shown)
            shown = tally.done
            after_step()

        if cluster := _cluster.get():
            job = PassJob(traces, [each.fresh() for each in tally.statistics], tally.fingerprinted)
            ranges = cluster.ranges(job, tally.done, sorted(set(stops).union(*tally.milestones)))
            with closing(cluster.parts(job, ranges)) as parts:
                for part in parts:
                    tally.merge(part)
                    moved_on()
        else:
            for stop in stops:
                tally.read(traces, stop, moved_on)


def _reread(traces: TraceSet, ranges: list[slice]) -> Iterator[Fingerprint]:
    cluster, job = _cluster.get(), PassJob(traces, [], fingerprinted=True)
    for part in cluster.parts(job, ranges) if cluster else map(job.part, ranges):
        yield from part.segments


def _join(parts: list[Curves]) -> Curves:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
