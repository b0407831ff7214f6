"""Keeps one pass in a checkpoint, and takes it up again if it is of the same traces and options.

Two sets, one for each group, may both have grown. The old traces of both must come before any new
one, so the sets are read in turns.
"""

import json
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import accumulate
from textwrap import shorten
from typing import Any

from ...errors import InputError, Notice, notices
from ...runtime.progress import progress, say
from ...traces import TraceSet
from ...traces.inputs.groups import LABELS_AT_A_TIME, TwoSets
from ...traces.views import Selection
from ...traces.views.history import steps
from ...traces.views.selection import TraceView
from ..statistic import Statistic, nested, part_of
from .checkpoint_file import CheckpointFile
from .checksums import Fingerprint, probe, row_checksums, stamps
from .tally import PassState, RangeStates, columns_of

# The number of a set, and a range of its traces.
Turn = tuple[int, int, int]

# The wait between saves doubles from the first to the second, so a short pass loses little too.
FIRST_SECONDS, MOST_SECONDS = 2.0, 60.0
# A large state is saved less often, so that saving takes at most a tenth of the time.
WAIT_PER_SECOND_SAVING = 10
SEGMENTS_PROBED = 8
LONGEST_SHOWN = 200
# What a processing step notes of its outcome, which grows with the set.
OUTCOMES = ("warnings", "dropped", "n_dropped")

# Reads some ranges of the set again, and gives the segment of each.
Reread = Callable[[list[slice]], Iterable[Fingerprint]]


def _set_sizes(traces: TraceSet) -> tuple[int, ...]:
    """Return the sizes of the two sets that lie one after the other in `traces`, or its own."""
    inner = traces
    while isinstance(inner, TraceView) and len(inner.source) == len(traces):
        inner = inner.source
    return inner.sizes if isinstance(inner, TwoSets) else (len(traces),)


def _reach(turns: list[Turn], number: int) -> int:
    return max((stop for each, _, stop in turns if each == number), default=0)


def _extended(turns: list[Turn], sizes: tuple[int, ...]) -> list[Turn]:
    """Return these turns, and then those that take each set to its end."""
    turns = list(turns)
    for number, size in enumerate(sizes):
        if (start := _reach(turns, number)) < size:
            goes_on = turns and turns[-1][0] == number
            turns.append((number, turns.pop()[1] if goes_on else start, size))
    return turns


def ends(turns: list[Turn]) -> list[int]:
    return list(accumulate(stop - start for _, start, stop in turns))


def in_turns(traces: TraceSet, turns: list[Turn]) -> TraceSet:
    sizes = _set_sizes(traces)
    if len(turns) == len(sizes):
        return traces
    spans = (slice(start + n * sizes[0], stop + n * sizes[0]) for n, start, stop in turns)
    # Its traces keep the indices that they have in their own sets.
    return TwoSets(traces.name, [Selection(traces, span) for span in spans])


class SavedPass:
    """One pass of a command. Each of its windows of samples is a record in the file.

    `numbers` are how many numbered passes came before, and which extra pass since then this is, or
    0. An extra pass follows from others, so where its record does not fit, it starts anew.
    """

    def __init__(
        self,
        file: CheckpointFile,
        numbers: tuple[int, int],
        traces: TraceSet,
        statistics: Sequence[Statistic[Any]],
        width: int,
    ) -> None:
        self._file, (self._number, self._extra), self._traces = file, numbers, traces
        # Those that catch up come last, and only the others must be as they were saved.
        self._n_fixed = sum(not each.catches_up for each in statistics)
        self._columns, self.width = columns_of(statistics), width
        self._options, self._stamps = _options(traces, statistics), stamps(traces)
        self._grows = all(statistic.can_grow for statistic in statistics)
        self._started = time.monotonic()
        self._wait, self._due = FIRST_SECONDS, self._started + max(FIRST_SECONDS, self._least_wait)
        self._saved: tuple[int, int] | None = None
        self._failure: InputError | None = None
        turns = []
        self._anew = False  # Until the record has been looked at.
        self._anew = bool(self._extra) and not self._still_fits()
        if first := self._notes(0):
            turns = [tuple(each) for each in first["turns"]]
            self._require_same_options(first)
            # The width follows the free memory, of which only half is ever planned for.
            if first["width"] > 2 * width:
                raise self._refusal("was made with more memory than is free now", "Free some")
            self.width = first["width"]
        self.turns = _extended(turns, _set_sizes(traces))

    @property
    def notices(self) -> list[Notice]:
        return [notices.checkpoint_not_saved(self._failure)] if self._failure else []

    def resume(self, window: int, traces: TraceSet, tally: PassState, reread: Reread) -> list[int]:
        """Put what is saved of a window into its fresh tally. `traces` is in the order of turns.

        Return the numbers of the statistics that it lacks, of those traces that it holds.
        """
        self._saved, lacking = (window, 0), []
        if notes := self._notes(window):
            segments = [Fingerprint(**each) for each in notes["segments"]]
            self._require_same_probes(traces, segments)
            self._require_same_columns(traces, segments)
            saved, ours = _described(notes["options"]), _described(self._options)
            lacking = [at for at, each in enumerate(ours) if saved[at : at + 1] != [each]]
            if not notes["stamps"] or not set(notes["stamps"]) <= set(self._stamps):
                self._require_same_samples(traces, segments, reread)
            elif not lacking:
                self._saved = window, segments[-1].stop
            state = self._file.state(self._name(window))
            states = [{} if at in lacking else part_of(str(at), state) for at in range(len(ours))]
            try:
                tally.restore(RangeStates(segments[-1].stop, states, segments))
            except InputError:
                raise
            except (KeyError, TypeError, ValueError) as error:
                raise self._file.damaged(f"its state does not fit ({error})") from error
            say(f"{self._file.path} holds {tally.done:,} of the {len(traces):,} traces.")
            if lacking:
                say("It lacks some of the tests, for which those traces are read again.")
        if self._saved != (window, len(traces)):
            self._file.require_writable()
        return lacking

    @contextmanager
    def keeping(self, window: int, tally: PassState) -> Iterator[Callable[[], None]]:
        """Save the tally when the block ends or fails. Yield what to call after each step."""

        def save_if_due() -> None:
            if time.monotonic() >= self._due:
                self._save(window, tally)

        try:
            yield save_if_due
        except BaseException:
            if self._save(window, tally):
                say(f"{self._file.path} holds {tally.done:,} traces. Run the same again to go on.")
            raise
        # Each save copies all earlier passes, so a short one that cannot grow is not worth it.
        if self._grows or not self._number or time.monotonic() - self._started >= self._least_wait:
            self._save(window, tally)

    def _save(self, window: int, tally: PassState) -> bool:
        """Return whether the file holds the tally. A full disk must not cost the pass itself."""
        if not tally.whole or not tally.done:
            return False
        if self._saved == (window, tally.done):
            return True
        part, state = tally.part(), {}
        for at, each in enumerate(part.states):
            state |= nested(str(at), each)
        notes = {
            "options": self._options,
            "width": self.width,
            "turns": self.turns,
            "stamps": self._stamps,
            "segments": [asdict(segment) for segment in part.segments],
        }
        try:
            self._file.write(self._name(window), notes, state)
            self._saved, self._failure = (window, tally.done), None
        except InputError as error:
            if not self._failure:
                say(f"The pass goes on without its checkpoint: {error}")
            self._failure = error
        self._wait = min(2 * self._wait, MOST_SECONDS)
        self._due = time.monotonic() + max(self._wait, self._least_wait)
        return not self._failure

    @property
    def _least_wait(self) -> float:
        return WAIT_PER_SECOND_SAVING * self._file.seconds_to_write

    def _name(self, window: int) -> str:
        extra = f"extra-{self._extra}-before-" * bool(self._extra)
        return f"{extra}pass-{self._number}-window-{window}"

    def _still_fits(self) -> bool:
        if notes := self._notes(0):
            try:
                self._require_same_options(notes)
                segments = [Fingerprint(**each) for each in notes["segments"]]
                self._require_same_columns(self._traces, segments)
            except InputError:
                return False
        return True

    def _notes(self, window: int) -> dict[str, Any] | None:
        notes = None if self._anew else self._file.notes(self._name(window))
        if notes is None or self._grows or ends(notes["turns"])[-1] == len(self._traces):
            return notes
        if self._number or self._extra:
            return None  # It follows from an earlier pass, which has vouched for the grown set.
        self._require_same_kind(notes["options"])
        raise self._refusal(
            f"is of {ends(notes['turns'])[-1]:,} traces, and {self._traces.name} has "
            f"{len(self._traces):,}. The folds of this analysis depend on that count",
            "Use the same traces",
        )

    def _require_same_kind(self, saved: dict[str, Any]) -> None:
        kinds, count = saved["statistics"], self._n_fixed
        if kinds[:count] != self._options["statistics"][:count]:
            raise self._refusal(f"is of another analysis ({', '.join(kinds)})", "Run that")

    def _require_same_options(self, notes: dict[str, Any]) -> None:
        saved, sizes = notes["options"], _set_sizes(self._traces)
        self._require_same_kind(saved)
        count = self._n_fixed
        pairs = zip(saved["settings"][:count], self._options["settings"], strict=False)
        for then, now in ((saved["traces"], self._options["traces"]), *pairs):
            for name in then | now:
                if then.get(name) != now.get(name):
                    was, is_now = (_shown(each.get(name)) for each in (then, now))
                    raise self._refusal(f"was made with {name}: {was}, not {is_now}")
        for number, size in enumerate(sizes):
            if size < (before := _reach(notes["turns"], number)):
                group = f" in group {number}" if len(sizes) > 1 else ""
                raise self._refusal(
                    f"is of {before:,} traces{group}, and {self._traces.name} has only {size:,}"
                )

    def _require_same_probes(self, traces: TraceSet, segments: list[Fingerprint]) -> None:
        """Another channel, array or range shows in any trace, and a new file in all after it."""
        step, stops = -(-len(segments) // SEGMENTS_PROBED), set(ends(self.turns))
        for at, segment in enumerate(reversed(segments)):
            probed = at % step == 0 or segment.stop in stops
            for position, checksum in segment.probes[: None if probed else -1]:
                if probe(traces, position) != checksum:
                    if self._fits_the_other_set(position, checksum):
                        raise self._refusal("has the two sets the other way round", "Swap them")
                    raise self._refusal(f"is of other samples: {traces.locate(position)} differs")

    def _fits_the_other_set(self, position: int, checksum: int) -> bool:
        sizes, turn = _set_sizes(self._traces), bisect_right(ends(self.turns), position)
        number, _, stop = self.turns[turn]
        row, other = stop - (ends(self.turns)[turn] - position), 1 - number
        if len(sizes) < 2 or row >= sizes[other]:
            return False
        at = other * sizes[0] + row
        samples = self._traces.read(slice(at, at + 1), columns=()).samples
        return int(row_checksums(samples, position)[0]) == checksum

    def _require_same_columns(self, traces: TraceSet, segments: list[Fingerprint]) -> None:
        for saved in segments:
            found = Fingerprint(saved.start, saved.start)
            while found.stop < saved.stop:
                rows = slice(found.stop, min(found.stop + LABELS_AT_A_TIME, saved.stop))
                found.add(traces.read(rows, slice(0), columns=self._columns))
            if found.indices != saved.indices:
                raise self._refusal(f"is of another choice of {_span(traces, saved)}")
            for name, checksum in saved.columns.items():
                if checksum != found.columns.get(name):
                    raise self._refusal(f"has other values of '{name}' in {_span(traces, saved)}")

    def _require_same_samples(
        self, traces: TraceSet, segments: list[Fingerprint], reread: Reread
    ) -> None:
        if self._stamps:
            say(f"Files were copied or written since {self._file.path} was, so they are compared.")
        with progress("Comparing", segments[-1].stop) as advance:
            again = reread([each.rows for each in segments])
            for saved, found in zip(segments, again, strict=True):
                if found.samples != saved.samples:
                    raise self._refusal(f"is of other samples in {_span(traces, saved)}")
                advance(saved.stop - saved.start)

    def _refusal(self, cause: str, fix: str = "Use the same traces and options") -> InputError:
        return InputError(
            f"the checkpoint {self._file.path} {cause}. {fix}, or give --checkpoint another name."
        )


def _options(traces: TraceSet, statistics: Sequence[Statistic[Any]]) -> dict[str, Any]:
    """All that can be compared without reading, as it comes back from JSON."""
    of_traces = {
        "sets (2 with --against)": len(_set_sizes(traces)),
        "samples": str(traces.axis),
        "sum": traces.axis.step,
        "type": traces.dtype.name,
        "gain and offset": [traces.scale.gain, traces.scale.offset],
        "processing": [
            {key: value for key, value in step.items() if key not in OUTCOMES}
            for step in steps(traces)
        ],
        "columns": columns_of(statistics),
    }
    options = {
        "statistics": [each.stored_name for each in statistics],
        "settings": [each.settings for each in statistics],
        "traces": of_traces,
    }
    return json.loads(json.dumps(options))


def _described(options: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return list(zip(options["statistics"], options["settings"], strict=True))


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return "none" if value in (None, []) else shorten(text, LONGEST_SHOWN, placeholder=" ...")


def _span(traces: TraceSet, segment: Fingerprint) -> str:
    first, last = (
        traces.read(slice(row, row + 1), slice(0), columns=()).indices[0]
        for row in (segment.start, segment.stop - 1)
    )
    return f"traces {first:,} to {last:,} of {traces.name}"
