"""A t-test that is watched while it grows, and whose false-alarm rate survives the watching."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

import numpy as np

from ...analysis import TTest
from ...analysis.results import json_number
from ...analysis.statistic import State
from ...analysis.thresholds import t_threshold
from ...errors import InputError
from .records import Verdict

FIRST_LOOK = 1000
POINTS_PER_DOUBLING = 4
DOUBLINGS_BEFORE_FIRST_LOOK = 2
BY_ORDER = ("max_abs_t", "samples")
UNCHECKED = (
    "This test does not look for outliers, misalignment or drift, which can hide a leak: run "
    "`leakgauge ttest` on the traces before relying on it."
)


def look_counts(wanted: int) -> list[int]:
    """Return the counts at which a campaign is judged.

    >>> look_counts(5_000), look_counts(4_000), look_counts(300)
    ([1000, 2000, 4000, 5000], [1000, 2000, 4000], [300])
    """
    doublings = ((wanted - 1) // FIRST_LOOK).bit_length()
    return [*(FIRST_LOOK << doubling for doubling in range(doublings)), wanted]


@dataclass(frozen=True)
class Point:
    """Each order's largest |t| in the first `n_traces`. Only a `look` may be judged."""

    n_traces: int
    max_abs_t: tuple[float, ...]
    samples: tuple[int, ...]
    threshold: float
    look: bool


class LiveTest:
    """Judges at doubling counts, and gives each look an equal part of `alpha`.

    By the union bound, an order's chance of a false alarm at any look is then at most `alpha`.
    The counts are fixed beforehand and batches are cut at them, so neither the size of the batches
    nor a restart changes a look.
    """

    def __init__(self, orders: Sequence[int], alpha: float, wanted: int) -> None:
        self._orders, self._alpha, self._wanted = tuple(orders), alpha, wanted
        self._test = TTest(orders=orders, alpha=alpha)
        self._looks = look_counts(wanted)
        self._marks = self._counts_to_measure()
        self._next = next(self._marks, None)
        self._points: list[Point] = []
        self._leaks: dict[int, Point] = {}
        self._ending: tuple[Verdict, str] | None = None
        self.n_traces = 0

    def add(self, samples: np.ndarray, groups: np.ndarray) -> None:
        while len(samples):
            room = len(samples) if self._next is None else self._next - self.n_traces
            self._test.update(samples[:room], groups[:room])
            self.n_traces += len(samples[:room])
            samples, groups = samples[room:], groups[room:]
            if self.n_traces == self._next:
                self._mark()
                self._next = next(self._marks, None)

    @property
    def leak_order(self) -> int | None:
        """The lowest order that has leaked at any look."""
        return min(self._leaks, default=None)

    @property
    def verdict(self) -> Verdict | None:
        """None until a look finds a leak, or the last look finds none."""
        return "leak" if self._leaks else self._ending[0] if self._ending else None

    def to_json(self) -> dict[str, Any]:
        points = list(self._points)
        if not points or points[-1].n_traces < self.n_traces:
            points += filter(None, [self._measure(look=False)])
        return {
            "n_traces": self.n_traces,
            "orders": self._orders,
            "alpha": self._alpha,
            "looks": self._looks,
            "points": [asdict(point) for point in points],
            "verdict": self.verdict,
            "leak_order": self.leak_order,
            "sentences": self._sentences(),
        }

    def notes(self) -> dict[str, Any]:
        """Return, as JSON values, all that a checkpoint needs beside `state`."""
        return {
            "settings": [list(self._orders), self._alpha, self._wanted],
            "n_traces": self.n_traces,
            "points": [asdict(point) for point in self._points],
        }

    def state(self) -> State:
        return self._test.state()

    def restore(self, notes: dict[str, Any], state: State) -> None:
        self._test.restore(state)
        self.n_traces = notes["n_traces"]
        for each in notes["points"]:
            self._keep(Point(**each | {name: tuple(each[name]) for name in BY_ORDER}))
        while self._next is not None and self._next <= self.n_traces:
            self._next = next(self._marks, None)
        if self.n_traces >= self._wanted:
            self._ending = self._conclude()

    def _counts_to_measure(self) -> Iterator[int]:
        """The looks, and a few counts between them for the curve: some 60 in ten million."""
        for step in count(-DOUBLINGS_BEFORE_FIRST_LOOK * POINTS_PER_DOUBLING):
            mark = round(FIRST_LOOK * 2 ** (step / POINTS_PER_DOUBLING))
            yield min(mark, self._wanted)
            if mark >= self._wanted:
                return

    def _mark(self) -> None:
        if point := self._measure(look=self.n_traces in self._looks):
            self._keep(point)
        if self.n_traces == self._wanted:
            self._ending = self._conclude()

    def _keep(self, point: Point) -> None:
        self._points.append(point)
        for order, peak in zip(self._orders, point.max_abs_t, strict=True):
            if point.look and peak > point.threshold:
                self._leaks.setdefault(order, point)

    def _measure(self, *, look: bool) -> Point | None:
        try:
            result = self._test.result()
        except InputError:  # A group is still empty, or all traces are alike.
            return None
        level, degrees = self._alpha / len(self._looks), min(result.n_traces) - 1
        return Point(
            self.n_traces,
            tuple(json_number(np.nan_to_num(each.max_abs_t, nan=np.inf)) for each in result.orders),
            tuple(each.sample for each in result.orders),
            json_number(t_threshold(level, result.n_samples, degrees=degrees)),
            look,
        )

    def _conclude(self) -> tuple[Verdict, str]:
        """What is left to say of the orders that leaked at no look."""
        try:
            result = self._test.result()
        except InputError as error:
            return "inconclusive", f"Inconclusive: {error}"
        # A look's threshold is the higher one. It must not clear what a single test would flag.
        for each in result.orders:
            if each.leak and each.order not in self._leaks:
                return "inconclusive", (
                    f"Inconclusive at order {each.order}: |t| = {each.max_abs_t:.2f} is under the "
                    f"threshold of the looks, but over that of a single test, "
                    f"{each.threshold:.2f}. Take more traces."
                )
        if any(each.reason for each in result.orders):
            doubts = (line for line in result.sentences() if line.startswith("Inconclusive"))
            return "inconclusive", " ".join(doubts)
        return "not_detected", "" if self._leaks else " ".join([*result.sentences(), UNCHECKED])

    def _sentences(self) -> list[str]:
        lines = []
        for order, point in sorted(self._leaks.items()):
            row = self._orders.index(order)
            peak = point.max_abs_t[row]
            lines.append(
                f"Order {order} leaks: |t| = {peak:.{'2f' if peak < 1e6 else '2g'}} at sample "
                f"{point.samples[row]} in the first {point.n_traces:,} traces, "
                f"threshold {point.threshold:.2f}."
            )
        if self.leak_order not in (None, self._orders[0]):
            lines.append("A lower order may leak too, with more traces.")
        if self._ending:
            lines += filter(None, [self._ending[1]])
        elif not self._leaks:
            taken = sum(look <= self.n_traces for look in self._looks)
            lines.append(
                f"No verdict yet: {taken} of {len(self._looks)} looks taken, and the next is at "
                f"{self._looks[taken]:,} traces."
            )
        return lines
