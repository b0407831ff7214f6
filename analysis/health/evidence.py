"""A finished survey, arranged for the checks."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ...traces.views.skipping import ranges_of
from ..results import Subject
from .scan import KEY, LINE, LOT
from .survey import Survey, groups_of, kept_samples, line_starts

RANGES_NAMED = 8


class Evidence:
    """`first` is where the survey's window starts among the subject's samples.

    `separate` says that each group is a set of its own, and `emulated` that no bench was involved.
    """

    def __init__(
        self, survey: Survey, subject: Subject, first: int, *, separate: bool, emulated: bool
    ) -> None:
        self.survey, self.subject, self.first = survey, subject, first
        self.separate, self.emulated = separate, emulated
        self.n_traces = int(survey.counts.sum())

    @property
    def identical(self) -> bool:
        """Whether nothing that was read tells two traces apart."""
        traces, repeating = self.survey.traces, self.survey.n_repeats == self.n_traces - 1 > 0
        return repeating and bool((traces == traces[0]).all())

    @cached_property
    def drawn(self) -> np.ndarray:
        """The records of traces spread evenly over the set, in their order."""
        records = self.survey.lowest(LOT)[0]
        return records.take(records[:, KEY].argsort(), axis=0)

    @cached_property
    def drawn_groups(self) -> list[np.ndarray]:
        """The same for each group."""
        groups = groups_of(self.drawn)
        return [self.drawn.compress(groups == group, axis=0) for group in (0, 1)]

    @cached_property
    def trace_groups(self) -> list[np.ndarray]:
        """The kept traces of each group, in their order."""
        order = self.survey.kept[:, KEY].argsort()
        groups = groups_of(self.survey.kept)[order]
        return [self.survey.traces[order[groups == group]] for group in (0, 1)]

    @cached_property
    def line_groups(self) -> list[np.ndarray]:
        """Of those traces, the samples that were read of every trace."""
        n_samples = self.survey.n_samples
        read = (line_starts(n_samples)[:, np.newaxis] + np.arange(LINE)).reshape(-1)
        columns = np.flatnonzero(np.isin(kept_samples(n_samples), read, kind="table"))
        return [traces[:, columns].astype(np.float64) for traces in self.trace_groups]

    def place(self, column: int) -> str:
        """Name a column of the kept traces as its user counts it."""
        sample = int(kept_samples(self.survey.n_samples)[column])
        return self.subject.axis.describe(self.first + sample)

    def named(self, keys: np.ndarray) -> str:
        """Name traces as their user counts them."""
        if not self.separate:
            return _listed(keys // 2)
        parts = ((keys[keys % 2 == group] // 2, group) for group in (0, 1))
        return " and ".join(f"{_listed(each)} of group {n}" for each, n in parts if len(each))


def _listed(indices: Iterable[int]) -> str:
    ranges = ranges_of(indices)
    words = [f"{each[0]}-{each[-1]}" if len(each) > 1 else f"{each[0]}" for each in ranges]
    more = sum(map(len, ranges[RANGES_NAMED:]))
    return ", ".join(words[:RANGES_NAMED]) + (f" and {more:,} more" if more else "")
