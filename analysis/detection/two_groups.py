"""How the tests of two groups get their groups."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...errors import InputError
from ...traces import Batch, TraceSet, open_traces
from ...traces.inputs.columns import ColumnSource
from ...traces.inputs.groups import as_two_groups, count_groups, group_labels
from ...traces.inputs.opening import TraceSource
from ...traces.traceset import USUAL_GROUPS
from ..declaration import AnalysisSettings
from ..histograms import ClassHistograms
from ..statistic import Outcome, State, Statistic, restored, state_of
from ..thresholds import DEFAULT_ALPHA, Alpha
from .columns import Columns, Exclude
from .specific import Split, is_specific

# Every code of an 8-bit scope has a bin of its own.
N_BINS = 256


@dataclass(frozen=True)
class TwoGroupSettings(AnalysisSettings):
    """Those of a test of two groups, whose command also gets `--groups` and `--fail-on-leak`."""

    groups: ColumnSource | None = None
    against: TraceSource | None = field(default=None, kw_only=True)

    def opened(self, source: TraceSource) -> TraceSet:
        return open_grouped(source, self.groups, self.against)


@dataclass(frozen=True, kw_only=True)
class ThresholdSettings(TwoGroupSettings):
    """Those of a test with one threshold."""

    alpha: Alpha = DEFAULT_ALPHA
    exclude: Exclude = ()


def require_one_way(groups: object, against: object) -> None:
    if groups is not None and against is not None:
        raise InputError("`groups` and `against` both say what the groups are. Give one of them.")


def open_grouped(
    source: TraceSource, groups: ColumnSource | None, against: TraceSource | None = None
) -> TraceSet:
    """Open traces `against` others, or with `groups`: those of `open_traces`, or a specific test's.

    >>> opened = open_traces([[0]] * 4, columns={"state": [2, 3, 5, 8]})
    >>> grouped = open_grouped(opened, "state:0/bit:0")
    >>> grouped.column("group").tolist(), grouped.group_names[1]
    ([0, 1, 1, 0], 'bit 0 of state:0 is 1')
    """
    require_one_way(groups, against)
    if against is not None:
        return as_two_groups(open_traces(source), open_traces(against))
    if isinstance(groups, TraceSet) or sum(size > 1 for size in getattr(groups, "shape", ())) > 1:
        raise InputError(
            "`groups` takes one label a trace. If that is a second set, give it as `against=`."
        )
    if not isinstance(groups, str) or not is_specific(groups):
        return open_traces(source, groups=groups)
    opened = open_traces(source)
    if groups.partition("=")[0] in opened.columns:
        return open_traces(opened, groups=groups)
    return Split.parse(groups).applied(opened)


def require_groups(traces: TraceSet, *, halved: bool = False) -> None:
    source = traces.require_column("group").source
    name = traces.name + (f" with {source}" if source else "")
    require_counts(count_groups(traces), name, halved, traces.group_names)


def require_counts(
    counts: Iterable[int], name: str, halved: bool, names: tuple[str, str] = USUAL_GROUPS
) -> None:
    for group, count in enumerate(counts):
        if count < 2 * (1 + halved):
            size = {0: "is empty", 1: "has only one trace"}.get(count, f"has only {count} traces")
            raise InputError(
                f"group {group} ({names[group]}) of {name} {size}. A test needs "
                f"at least two traces in each {'half of a ' * halved}group; check the labels and "
                "the range of traces."
            )


class HistogramTest(Statistic[Outcome]):
    """A statistic whose state is each group's histogram at each sample.

    A subclass adds `measure`, which reads `_seen()`, and `conclude`. In `measure`, `_kept` is
    false at the samples that are excluded.
    """

    def __init__(self, *, alpha: float = DEFAULT_ALPHA, excluded: tuple[range, ...] = ()) -> None:
        self._alpha, self._excluded = alpha, excluded
        self._histograms: ClassHistograms | None = None
        self._kept: np.ndarray | bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",)

    @property
    def bytes_per_sample(self) -> int:
        return ClassHistograms.bytes_per_sample(2, N_BINS)

    @property
    def settings(self) -> dict[str, Any]:
        return {"bins": N_BINS}

    def check(self, traces: TraceSet) -> None:
        require_groups(traces)
        Columns(traces.axis, asked=self._excluded).require_fit(traces.name)

    def prepare(self, window: TraceSet) -> None:
        self._kept = Columns(window.axis, asked=self._excluded).kept

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._histograms = None
        return fresh

    def add(self, batch: Batch) -> None:
        samples, labels = batch.samples, group_labels(batch.columns["group"])
        self._histograms_for(samples.shape[1], samples.dtype.kind != "f").add(samples, labels)

    def merge(self, other: Self) -> None:
        """Add all that another, on the same samples, has seen."""
        if theirs := other._histograms:
            self._histograms_for(theirs.counts.shape[1], theirs.whole).merge(theirs)

    def _histograms_for(self, n_samples: int, whole: bool) -> ClassHistograms:
        if self._histograms is None:
            self._histograms = ClassHistograms.empty(2, n_samples, N_BINS, whole=whole)
        return self._histograms

    def state(self) -> State:
        return state_of("histograms", self._histograms)

    def restore(self, state: State) -> None:
        self._histograms = restored(ClassHistograms, "histograms", state)

    def _seen(self) -> ClassHistograms:
        if self._histograms is None:
            raise InputError("there is no result before any traces.")
        return self._histograms
