"""Finds a missed and an extra trigger, which cancel in the count, by the scope's time stamps.

Three rules look for them. Each request's segments must lie between its sending and its reply, which
catches a shift that spans two requests, however irregular the target is. Within a request, a gap
that is too short shows an extra trigger, and one that is off the beat shows a missed one. Those two
rules need a target with a rhythm, so without one a pair within a single request goes unseen. So
does an extra trigger in the very place of the missed one, but that shifts no label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# How far the scope's clock and this computer's may disagree: in rate, and at any moment.
CLOCK_DRIFT = 1e-3
CLOCK_SLACK = 50e-6

# A smaller batch is judged together with the gaps before it.
RECENT_GAPS = 128
FEWEST_GAPS = 16
# Gaps have a floor if the 5th percentile is this close to the 25th.
SHARP_FLOOR = 0.8
# An extra trigger leaves at most half of the gap that it falls in.
TOO_SHORT = 0.7
# A gap is on the beat within so many median deviations, or this share of the median gap.
BEAT_DEVIATIONS, LEAST_BEAT_SHARE, MOST_BEAT_SHARE = 12, 0.03, 0.25
# What shows in this share of recent batches is the target's habit, and no sign of a fault.
HABIT, HABIT_MEMORY = 0.25, 0.8


@dataclass(frozen=True)
class TriggerWindow:
    """A request of `count` inputs. All its triggers came between these times of the host."""

    count: int
    sent: float
    answered: float


class StampCheck:
    """Learns the target's rhythm from batch to batch; `is_irregular` says that there is none."""

    def __init__(self) -> None:
        self.is_irregular = False
        self._recent = np.empty(0)
        self._habits: dict[str, float] = {}

    def fault(self, times: np.ndarray, windows: Sequence[TriggerWindow]) -> str | None:
        """Say what is wrong with the stamps of a batch whose count is right, if anything."""
        gaps = np.diff(times)
        if not (np.isfinite(times).all() and (gaps > 0).all()):
            return "they do not rise from one segment to the next"
        ends = np.cumsum([window.count for window in windows])
        if (segment := _first_outside(times, windows, ends)) is not None:
            return f"segment {segment:,} was not triggered while its input was at the target"
        # The gaps between requests are the host's doing.
        places = np.delete(np.arange(len(gaps)), ends[:-1] - 1)
        return self._out_of_rhythm(gaps[places], places + 1) if len(places) else None

    def _out_of_rhythm(self, gaps: np.ndarray, segments: np.ndarray) -> str | None:
        known = np.concatenate([self._recent, gaps])[-max(RECENT_GAPS, len(gaps)) :]
        self._recent = known[-RECENT_GAPS:]
        if len(known) < FEWEST_GAPS:
            return None
        floor, low, usual = np.quantile(known, [0.05, 0.25, 0.5])

        def first(found: np.ndarray) -> str:
            at = int(np.argmax(found))
            return (
                f"segment {segments[at]:,} came {gaps[at]:.3g} s after the one before, "
                f"where {usual:.3g} s is usual"
            )

        self.is_irregular = bool(floor < SHARP_FLOOR * low)
        if self.is_irregular:
            return None
        # An interrupt can only lengthen a gap.
        if (short := gaps < TOO_SHORT * floor).any():
            return first(short)
        spread = max(BEAT_DEVIATIONS * np.median(np.abs(known - usual)), LEAST_BEAT_SHARE * usual)
        if spread > MOST_BEAT_SHARE * usual:
            return None
        signs = {
            "a beat left out": np.abs(gaps - 2 * usual) <= spread,
            "off the beat": np.abs(gaps - usual) > spread,
        }
        rare = [found for sign, found in signs.items() if self._is_rare(sign, bool(found.any()))]
        return first(rare[0]) if rare else None

    def _is_rare(self, sign: str, seen: bool) -> bool:
        share = self._habits.get(sign, 0.0)
        self._habits[sign] = HABIT_MEMORY * share + (1 - HABIT_MEMORY) * seen
        return seen and share < HABIT


def _first_outside(
    times: np.ndarray, windows: Sequence[TriggerWindow], ends: np.ndarray
) -> int | None:
    """Return the first segment for which no offset between the two clocks fits any longer.

    This holds however irregular the target is. The host pauses between requests, so stamps that
    are one place out cannot all lie within their own requests.
    """
    lowest, highest, before = -np.inf, np.inf, windows[0].sent
    for window, end in zip(windows, ends.tolist(), strict=True):
        start = end - window.count
        drift = CLOCK_DRIFT * (window.answered - before)
        lowest = max(lowest - drift, window.sent - times[start])
        highest = min(highest + drift, window.answered - times[end - 1])
        if lowest > highest + drift + CLOCK_SLACK:
            return start
        before = window.answered
    return None
