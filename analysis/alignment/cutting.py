"""`cut`: a trace for each match of a pattern in long recordings, for captures without a trigger.

One missed or extra match would give every later trace the wrong label, and a t-test of such traces
finds nothing. So the matches must stand clear of all else, be as many as expected, and be evenly
spaced. The last is what shows a missed match and an extra one together.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, notices
from ...runtime.settings import Option, Settings, documented
from ...traces import TraceSet, open_traces
from ...traces.batching import pieces_of
from ...traces.inputs.columns import ColumnSource
from ...traces.inputs.opening import TraceSource
from ...traces.spans import length
from ...traces.traceset import Column
from ...traces.views import parse_range
from ...traces.views.history import add_record
from .aligned import QUALITY
from .matching import Matches, choose_level, find_peaks
from .steps import trace_row

RECORDING, START = "recording", "start"
SHORTEST_PATTERN = 16
# A missed match doubles a spacing, and an extra one leaves half of one at most.
MOST_UNEVEN = 1.5

Span = str | slice


@dataclass(frozen=True, kw_only=True)
class CutSettings(Settings):
    pattern: Annotated[
        Span,
        Option(
            "The samples of one operation, or of a part that occurs once in it. At least 16.",
            "A:B",
            written=str,
        ),
    ]
    pattern_trace: Annotated[
        int | None,
        Option("The recording that holds the pattern. Default: the first.", "N", least=0),
    ] = None
    keep: Annotated[
        Span | None,
        Option(
            "The samples of that same operation that make a trace. Default: the pattern.",
            "A:B",
            written=str | None,
        ),
    ] = None
    count: Annotated[
        int | None, Option("The operations in each recording. Labels need it.", "N", least=1)
    ] = None
    spacing: Annotated[
        Span | None,
        Option(
            "The range of samples from one operation's start to the next, if that varies much.",
            "A:B",
            written=str | None,
        ),
    ] = None
    min_quality: Annotated[
        float | None,
        Option(
            "A match's least correlation. By default it must reach 0.5, and beat every other "
            "place by 0.05.",
            "R",
            least=0,
            most=1,
        ),
    ] = None


class CutTraces(TraceSet):
    """Each trace begins `offset` samples after its match. It has its recording's `inherited`."""

    def __init__(
        self, recordings: TraceSet, matches: Matches, offset: int, width: int, inherited: list[str]
    ) -> None:
        self._recordings, self._rows = recordings, matches.rows
        self._starts = matches.starts + offset
        indices = recordings.read(samples=slice(0), columns=()).indices
        self._made = {
            RECORDING: indices[matches.rows],
            START: self._starts + recordings.axis.start,
            QUALITY: matches.quality,
        }
        columns = {name: Column(values.dtype) for name, values in self._made.items()}
        columns |= {name: recordings.columns[name] for name in inherited if name not in columns}
        shape = len(matches), width
        super().__init__(recordings.origin, shape, recordings.dtype, columns, recordings.scale)

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        """Neighbours share one read, since a store reads a whole recording for any part of it."""
        source, width = self._recordings, length(window)
        owners, starts = self._rows[rows], self._starts[rows] + window.start
        edges = [piece.start for piece in pieces_of(source, slice(0, source.n_samples))]
        breaks = np.diff(owners) | np.diff(np.searchsorted(edges, starts, "right"))
        values = np.empty((length(rows), width), self.dtype)
        for some in np.split(np.arange(length(rows)), np.flatnonzero(breaks) + 1):
            row, first, last = int(owners[some[0]]), int(starts[some[0]]), int(starts[some[-1]])
            read = source.read(slice(row, row + 1), slice(first, last + width), columns=())
            places = np.lib.stride_tricks.sliding_window_view(read.samples[0], width)
            values[some] = places[starts[some] - first]
        return values

    def _column(self, name: str, rows: slice) -> np.ndarray:
        if name in self._made:
            return self._made[name][rows]
        owners = self._rows[rows]
        return self._recordings.column(name, slice(owners[0], owners[-1] + 1))[owners - owners[0]]


@documented(CutSettings)
def cut(
    recordings: TraceSource,
    *,
    columns: Mapping[str, ColumnSource] | None = None,
    groups: ColumnSource | None = None,
    key: str | bytes | ArrayLike | None = None,
    **keywords: Any,
) -> TraceSet:
    """Return a lazy set with a trace for each match of `pattern`, in the order of time.

    `columns`, `groups` and `key` are as in `open_traces`, with a row for each operation. A column
    of the recordings is passed on only if they name it.

    >>> rng = np.random.default_rng(1)
    >>> recording = np.tile(rng.normal(size=100), 5) + rng.normal(scale=0.2, size=500)
    >>> traces = cut([recording], pattern=slice(10, 90), count=5, groups=[0, 1, 1, 0, 1])
    >>> traces.n_samples, traces.column("start").tolist()
    (80, [10, 110, 210, 310, 410])
    """
    settings, source = CutSettings(**keywords), open_traces(recordings)
    labels = [*(columns or {}).values(), *([] if groups is None else [groups])]
    if labels and settings.count is None:
        raise InputError(
            "labels go to the matches in turn, so the number of matches must be checked. Say how "
            "many operations each recording has with --count."
        )
    source.axis.require_unbroken("a cut")
    if source.axis.step > 1:
        raise InputError(f"{source.name} is summed or decimated. Cut it first.")
    place = _span(settings.pattern, "--pattern")
    kept = _span(settings.keep or settings.pattern, "--keep")
    peaks = find_peaks(
        source, _pattern(source, place, settings.pattern_trace), settings.min_quality
    )
    level = settings.min_quality
    if level is None:
        level = choose_level(peaks, settings.count and settings.count * len(source), source.name)
    matches, offset = peaks.from_quality(level), kept.start - place.start
    _require_count(source, matches, settings.count)
    _require_spacing(source, matches, settings.spacing, len(kept))
    _require_inside(source, matches, offset, kept)

    named = {each.partition("=")[0] for each in labels if isinstance(each, str)}
    inherited = [name for name in source.columns if name in named]
    traces = CutTraces(source, matches, offset, len(kept), inherited)
    spacings = matches.spacings()[1]
    record = {
        "step": "cut",
        "pattern": f"{place.start}:{place.stop}",
        "keep": f"{kept.start}:{kept.stop}",
        "min_quality": level,
        "lowest_quality": round(float(matches.quality.min()), 3),
        "spacing": [int(spacings.min()), int(spacings.max())] if len(spacings) else None,
    }
    add_record(traces, record)
    labelled = open_traces(traces, columns=columns, groups=groups, key=key)
    if lost := [name for name in source.columns if name not in {*labelled.columns, *named}]:
        labelled.warn(notices.columns_not_cut(source.name, lost))
    return labelled


def _span(given: Span, flag: str) -> range:
    span = parse_range(given, flag) if isinstance(given, str) else given
    if not isinstance(span, slice) or None in (span.start, span.stop) or span.start >= span.stop:
        raise InputError(f"{flag} needs a start and a later end. Write it like 1200:1900.")
    return range(span.start, span.stop)


def _pattern(source: TraceSet, place: range, index: int | None) -> np.ndarray:
    axis, row = source.axis, 0 if index is None else trace_row(source, index, "the pattern's")
    if place.start < axis.start or place.stop > axis.stop or len(place) < SHORTEST_PATTERN:
        raise InputError(
            f"the pattern {place.start}:{place.stop} does not fit {source.name}. Give one within "
            f"{axis}, of {SHORTEST_PATTERN} samples or more."
        )
    window = slice(place.start - axis.start, place.stop - axis.start)
    pattern = source.read(slice(row, row + 1), window, columns=()).samples[0]
    if pattern.min() == pattern.max():
        raise InputError(f"the pattern in {source.locate(row)} is flat. Select an operation.")
    return pattern


def _place(source: TraceSet, matches: Matches, at: int) -> str:
    sample = matches.starts[at] + source.axis.start
    return f"sample {sample} of {source.locate(int(matches.rows[at]))}"


def _require_count(source: TraceSet, matches: Matches, count: int | None) -> None:
    found = np.bincount(matches.rows, minlength=len(source))
    if not len(matches):
        raise InputError(f"nothing in {source.name} matches so well. Lower --min-quality.")
    for row in np.flatnonzero(found != count)[:1].tolist() if count else ():
        raise InputError(
            f"{source.locate(row)} has {found[row]:,} matches, and not the {count:,} of --count. "
            "Check the count and the pattern. Cut recordings of different counts apart."
        )


def _require_spacing(source: TraceSet, matches: Matches, allowed: Span | None, width: int) -> None:
    followed, spacings = matches.spacings()
    if not len(spacings):
        return

    def between(at: np.intp) -> str:
        return f"{spacings[at]:,} samples after the one at {_place(source, matches, followed[at])}"

    low, high = spacings.argmin(), spacings.argmax()
    if allowed is not None:
        span = _span(allowed, "--spacing")
        for at in (each for each in (low, high) if int(spacings[each]) not in span):
            raise InputError(
                f"a match comes {between(at)}, which is outside --spacing. Look there with "
                "`leakgauge view` for an operation that is missed or extra."
            )
    elif spacings[high] > MOST_UNEVEN * spacings[low]:
        raise InputError(
            f"one match comes {between(low)}, and another {between(high)}, so an operation may be "
            "missed or extra. Look there with `leakgauge view`. If the target really pauses so "
            "unevenly, give its range with --spacing A:B."
        )
    if spacings[low] < width:
        raise InputError(
            f"traces of {width:,} samples would overlap, since a match comes {between(low)}. "
            "Keep fewer with --keep, or select a pattern that occurs once in each operation."
        )


def _require_inside(source: TraceSet, matches: Matches, offset: int, kept: range) -> None:
    starts = matches.starts + offset
    for at in np.flatnonzero((starts < 0) | (starts + len(kept) > source.n_samples))[:1].tolist():
        raise InputError(
            f"--keep {kept.start}:{kept.stop} reaches outside the recording for the match at "
            f"{_place(source, matches, at)}. Keep fewer samples, or leave that operation out "
            "with --samples, and its label with it."
        )
