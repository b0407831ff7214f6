"""The columns that a test looks at: the sums of each width in turn, less the excluded samples."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from numbers import Integral
from typing import Annotated

import numpy as np

from ...errors import InputError, Notice, notices
from ...runtime import threads
from ...runtime.settings import Option
from ...runtime.threads import in_threads, thread_count
from ...traces.sample_axis import SampleAxis
from ...traces.views import parse_range
from ...traces.views.sums import require_width, short_sum, sum_type

Widths = int | str | Iterable[int]
Exclusion = str | slice | range
# Where an exclusion without an end stops.
END = 1 << 62
VALUES_A_TASK = 1 << 18


@dataclass(frozen=True)
class TestedColumns:
    """`axis` is that of the traces, and `asked` counts from the start of the input as given."""

    axis: SampleAxis
    widths: tuple[int, ...] = (1,)
    asked: tuple[range, ...] = ()

    def require_fit(self, name: str) -> None:
        require_width(self.widths[-1], len(self.kept), name)
        for width in self.widths:
            self.axis.require_unbroken(f"--sum {width}", width)
        if not self.kept.any():
            raise InputError(
                f"--exclude leaves none of the samples {self.axis} of {name}. "
                "Exclude less, or widen --samples."
            )

    @cached_property
    def excluded(self) -> tuple[range, ...]:
        """The samples of the input that count for nothing, in order."""
        edges = np.flatnonzero(np.diff(self.kept, prepend=True, append=True))
        spans = (self.axis.behind(*ends) for ends in edges.reshape(-1, 2).tolist())
        return tuple(range(each[0], each[-1] + 1) for each in spans)

    @cached_property
    def parts(self) -> list[tuple[SampleAxis, slice]]:
        """Each width's own axis, and its columns."""
        axes = [replace(self.axis, step=self.axis.step * width) for width in self.widths]
        edges = pairwise(accumulate((len(axis.positions()) for axis in axes), initial=0))
        return [(axis, slice(*span)) for axis, span in zip(axes, edges, strict=True)]

    @cached_property
    def tested(self) -> np.ndarray:
        """Whether each column has a sample that is not excluded."""
        if not self.excluded:
            return np.ones(self.parts[-1][1].stop, bool)
        starts = (np.arange(0, len(self.kept), width) for width in self.widths)
        return np.concatenate([np.logical_or.reduceat(self.kept, each) for each in starts])

    def locate(self, column: int) -> tuple[int, int]:
        """Return a column's first sample, and its width in samples of the input."""
        axis, span = next(part for part in self.parts if column < part[1].stop)
        return axis.positions()[column - span.start], axis.step

    def sums(self, samples: np.ndarray) -> list[np.ndarray]:
        """Return a batch at each width. Width 1 is the batch itself, excluded samples and all."""
        made = {1: samples}
        for width in self._recipes:
            shape = len(samples), -(-samples.shape[1] // width)
            made[width] = threads.empty(shape, sum_type(samples.dtype, width))

        def add_rows(first: int) -> None:
            from ...traces.views.sum_loop import add_up
            from ..accumulators.sums_of_four import add_fours

            part = {width: each[first : first + step] for width, each in made.items()}
            for are_fours, widths in groupby(self._recipes, self._is_four_of_another):
                if are_fours:
                    add_fours([(part[width // 4], part[width]) for width in widths])
                    continue
                for width in widths:
                    source, runs = self._recipes[width]
                    add_up(part[source], runs, part[width])

        if self._recipes:
            step = max(1, VALUES_A_TASK // samples.shape[1], -(-len(samples) // thread_count()))
            in_threads(add_rows, range(0, len(samples), step))
        return [made[width] for width in self.widths]

    @property
    def warnings(self) -> list[Notice]:
        warnings = [each for width in self.widths for each in short_sum(self.axis, width)]
        window = range(self.axis.start, self.axis.stop)
        for span in self.asked:
            if not self._within(span):
                stop = span.stop if span.stop < END else None
                warnings.append(notices.exclusion_unused(span.start, stop, window))
        return warnings

    @cached_property
    def kept(self) -> np.ndarray:
        """A sample that is itself a sum goes if any part of it is excluded."""
        kept, step = np.ones(len(self.axis.positions()), bool), self.axis.step
        for places in filter(None, map(self._within, self.asked)):
            kept[places[0] // step : places[-1] // step + 1] = 0
        return kept

    def _within(self, span: range) -> range:
        """Return the places, among the covered samples, of those in `span`."""
        return range(*(bisect_left(self.axis.covered, end) for end in (span.start, span.stop)))

    @cached_property
    def _recipes(self) -> dict[int, tuple[int, np.ndarray]]:
        """Each width is added up from the widest before it that divides it."""
        recipes: dict[int, tuple[int, np.ndarray]] = {}
        for width in (each for each in self.widths if each > 1):
            from ...traces.views.sum_loop import runs_of

            source = max((each for each in recipes if width % each == 0), default=1)
            kept = self.kept if source == 1 else np.ones(-(-len(self.kept) // source), bool)
            recipes[width] = source, runs_of(kept, width // source)
        return recipes

    def _is_four_of_another(self, width: int) -> bool:
        source = self._recipes[width][0]
        return width == 4 * source and (source > 1 or not self.excluded)


def parse_widths(widths: Widths) -> tuple[int, ...]:
    """Read widths as users write them.

    >>> parse_widths("50, 1,10"), parse_widths(4)
    ((1, 10, 50), (4,))
    """
    given = list(widths) if isinstance(widths, Iterable) else [widths]
    if isinstance(widths, str):
        pieces = widths.split(",")
        given = [int(each) if re.fullmatch(r"\s*[0-9]{1,12}\s*", each) else 0 for each in pieces]
    if not given or not all(isinstance(each, Integral) and int(each) > 0 for each in given):
        raise InputError(
            f"--sum is '{widths}', which is no list of widths. Write it like 10 or 1,10,50."
        )
    return tuple(sorted(set(map(int, given))))


def parse_exclusions(exclusions: Exclusion | Iterable[Exclusion]) -> tuple[range, ...]:
    """Read ranges of samples, whose ends are not included.

    >>> parse_exclusions(["20:30", slice(5)])
    (range(0, 5), range(20, 30))
    """
    spans = set()
    for each in [exclusions] if isinstance(exclusions, Exclusion) else exclusions:
        span = parse_range(each, "--exclude") if isinstance(each, str) else each
        if isinstance(span, slice | range) and span.step in (None, 1):
            start, stop = span.start or 0, END if span.stop is None else min(span.stop, END)
            if 0 <= start < stop:
                spans.add((int(start), int(stop)))
                continue
        raise InputError(
            f"--exclude {each} names no samples. Write A:B for samples A to B - 1, counted from "
            "0 at the start of the input."
        )
    return tuple(range(*span) for span in sorted(spans))


def as_pairs(spans: Iterable[range]) -> list[list[int]]:
    return [[span.start, span.stop] for span in spans]


Exclude = Annotated[
    Exclusion | Iterable[Exclusion],
    Option(
        "Leave samples A to B - 1 out of every test. They count from the start of the input, "
        "whatever the window.",
        "A:B",
        parse_exclusions,
        written=list[str],
    ),
]
