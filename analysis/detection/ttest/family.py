"""The tests beside the literature's: sums of every scale, trimmed values, and pairs."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ....traces import Batch, TraceSet
from ....traces.inputs.groups import count_groups, group_labels
from ....traces.progress import progress
from ....traces.threads import in_threads, one_blas_thread
from ....traces.traceset import SampleAxis
from ...moments.class_moments import WINDOW_SAMPLES
from ...moments.fenced_sums import N_ZONES, Fences, add_fenced
from ...results import Subject
from ...statistic import Curves, State, Statistic, nested, part_of, restored, state_of
from .. import drift
from ..columns import Columns
from . import halves, pairs
from .common_noise import CommonNoise
from .pilot import Pilot, fences_of, pilot_sizes
from .scores import Scores, furthest, z_scores

SCALE = 4
# What is left of its samples' spread in a sum that cancels them, at most, is rounding.
ROUNDING = 1e-4


@dataclass
class Level:
    """What the pilot settled for the sums of one width, of the traces as they are or `denoised`.

    `fences` are a kernel's, and `least` is the variance in their unit below which a column is
    constant. `pairs` are those chosen of `n_screened`.
    """

    width: int
    denoised: bool
    fences: np.ndarray
    least: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.intp))
    n_screened: int = 0


@dataclass(frozen=True)
class FamilyScores:
    """`n_screened` is the pilot's traces."""

    tests: tuple[str, ...]
    scores: tuple[Scores, ...]
    interleaved: bool
    n_screened: int


class Family(Statistic[FamilyScores]):
    """Scores the `tests` at orders 1 to `highest`. `widths` are those of the literature's t.

    Its state is sums about fixed centres, so parts merge by addition.
    """

    catches_up = True

    def __init__(
        self,
        tests: Sequence[str] = ("samples",),
        highest: int = 1,
        *,
        halved: bool = False,
        widths: tuple[int, ...] = (1,),
        excluded: tuple[range, ...] = (),
    ) -> None:
        self._tests = tuple(tests)
        self._highest, self._n_classes = highest, 4 if halved else 2
        self._asked, self._excluded = widths, excluded
        self._sizes, self._schedule, self._checked = [0, 0], None, None
        self._columns = Columns(SampleAxis(0, 0))
        self._levels: list[Level] = []
        self._noise: CommonNoise | None = None
        self._sums: State = {}

    @property
    def columns(self) -> tuple[str, ...]:
        return ("group",)

    @property
    def bytes_per_sample(self) -> int:
        each = self._n_classes * N_ZONES * (2 * self._highest + 1)
        each += int(np.prod(drift.block_shape(1))) * bool(self._schedule)
        return round(8 * each * (sum(1 / width for width in {1, *self._asked}) + 1 / (SCALE - 1)))

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "tests": list(self._tests),
            "exclusions": [[span.start, span.stop] for span in self._excluded],
            "pilot": self._sizes,
            "blocks": self._schedule and [*self._schedule.firsts, *self._schedule.steps],
        }

    def check(self, traces: TraceSet) -> None:
        if traces is not self._checked:
            self._sizes = pilot_sizes(count_groups(traces), traces.n_samples)
            self._schedule = drift.Schedule.of(traces)
            self._checked = traces

    @property
    def adds_something(self) -> bool:
        """Whether, on the traces that were checked, it says more than the bare test."""
        return self._tests != ("samples",) or self._schedule is not None

    def prepare(self, window: TraceSet) -> None:
        self._place(window.axis)
        if self._levels:
            return
        pilot = Pilot(window, self._sizes)
        with one_blas_thread():
            self._fit(*pilot.sample())
            if "pairs" in self._tests and self._highest > 1:
                self._screen(pilot)

    def prepare_stream(self, n_samples: int, first: Sequence[Batch] = ()) -> None:
        """Prepare for traces that are still to come, from the `first` of them, or after `restore`.

        There is no pilot to screen pairs on, and the groups are taken to be interleaved.
        """
        self._place(SampleAxis(0, n_samples))
        if first:
            groups = np.concatenate([group_labels(each.columns["group"]) for each in first])
            self._fit(np.concatenate([each.samples for each in first]), groups)

    def _place(self, axis: SampleAxis) -> None:
        widths, n_samples = set(self._asked), len(axis.positions())
        if "sums" in self._tests:
            widths |= {SCALE**power for power in range(32) if SCALE**power < SCALE * n_samples}
        self._columns = Columns(axis, tuple(sorted(widths)), self._excluded)

    def _fit(self, sample: np.ndarray, groups: np.ndarray) -> None:
        columns = self._columns
        plain = [fences_of(each) for each in columns.sums(sample)]
        singles = plain[0] if columns.widths[0] == 1 else fences_of(sample)
        spreads = np.sqrt(np.hstack(columns.sums((singles.inner**2)[np.newaxis]))[0])
        self._levels = self._levels_of(plain, spreads, denoised=False)
        if "trimmed" not in self._tests:
            return
        # Unless the groups are interleaved, even a faint drift of the level puts a leak in doubt.
        in_turn = self._schedule is not None
        if noise := CommonNoise.of(sample, groups, singles, columns.kept, level=in_turn):
            left = [fences_of(each) for each in columns.sums(noise.removed_from(sample))]
            if in_turn or noise.is_worth_removing(plain, left, columns):
                self._noise = noise
                self._levels += self._levels_of(left, spreads / noise.unit, denoised=True)

    def _levels_of(
        self, fences: list[Fences], spreads: np.ndarray, *, denoised: bool
    ) -> list[Level]:
        parts = zip(self._columns.widths, self._columns.parts, fences, strict=True)
        return [
            Level(width, denoised, each.for_kernel(), (ROUNDING * spreads[span] / each.inner) ** 2)
            for width, (_, span), each in parts
        ]

    def _screen(self, pilot: Pilot) -> None:
        screens = [
            pairs.PairScreen(level.fences, tested & (level.least < 1), distance)
            if (distance := pairs.screened_distance(len(tested), level.width))
            else None
            for level, _, tested in self._placed()
        ]
        with progress("Screening pairs", len(pilot)) as advance:

            def screen_all(samples: np.ndarray, groups: np.ndarray) -> None:
                both = zip(screens, self._values(samples), strict=True)
                tasks = [
                    task
                    for screen, values in both
                    if screen
                    for task in screen.tasks(values, groups)
                ]
                in_threads(lambda task: task(), tasks)
                advance(len(groups))

            pilot.feed(screen_all)
        # Common noise would crowd out the pairs that show without it, so each version has its own.
        step = len(self._columns.widths)
        for first in range(0, len(screens), step):
            chosen = pairs.choose_pairs(screens[first : first + step])
            for level, found in zip(self._levels[first:], chosen, strict=False):
                level.pairs, level.n_screened = found

    def _values(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Yield a batch's columns at each level."""
        yield from self._columns.sums(samples)
        if self._noise:
            yield from self._columns.sums(self._noise.removed_from(samples))

    def _placed(self) -> Iterator[tuple[Level, SampleAxis, np.ndarray]]:
        """Yield each level with its axis, and whether each of its columns is tested."""
        for level in self._levels:
            axis, span = self._columns.parts[self._columns.widths.index(level.width)]
            yield level, axis, self._columns.tested[span]

    def fresh(self) -> Self:
        fresh = copy.copy(self)
        fresh._sums, fresh._checked = {}, None
        return fresh

    def _total(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self._sums:
            self._sums[name] = np.zeros(shape)
        return self._sums[name]

    def add(self, batch: Batch) -> None:
        groups, n_classes = group_labels(batch.columns["group"]), self._n_classes
        counts = self._total("classes/counts", (n_classes,))
        classes = halves.classes_of(groups, counts)
        counts += np.bincount(classes, minlength=n_classes)
        blocks = self._schedule.blocks(groups, batch.indices) if self._schedule else None
        if blocks is not None:
            sizes = self._total("blocks/counts", (2 * drift.N_BLOCKS,))
            sizes += np.bincount(blocks, minlength=len(sizes))
        for at, (level, values) in enumerate(
            zip(self._levels, self._values(batch.samples), strict=True)
        ):
            shape = n_classes, N_ZONES, 2 * self._highest + 1, values.shape[1]
            add_fenced(values, classes, level.fences, self._total(f"classes/powers-{at}", shape))
            if n_pairs := level.pairs.shape[1]:
                sums = self._total(f"classes/pairs-{at}", pairs.pair_shape(n_classes, n_pairs))
                pairs.add_pairs(values, classes, level.fences, level.pairs, sums)
            if blocks is not None:
                sums = self._total(f"blocks/{at}", drift.block_shape(values.shape[1]))
                drift.add_blocks(values, blocks, level.fences, sums)

    def merge(self, other: "Family") -> None:
        order = halves.continuing(self._total("classes/counts", (self._n_classes,)))
        for name, sums in other._sums.items():
            total = self._total(name, sums.shape)
            total += sums[order] if name.startswith("classes/") else sums

    def state(self) -> State:
        state = nested("sums", self._sums) | state_of("noise", self._noise)
        for at, level in enumerate(self._levels):
            state |= state_of(f"level-{at}", level)
        return state

    def restore(self, state: State) -> None:
        self._sums, self._noise = part_of("sums", state), restored(CommonNoise, "noise", state)
        self._levels = []
        while level := restored(Level, f"level-{len(self._levels)}", state):
            self._levels.append(level)

    def measure(self) -> Curves:
        found, factors = [], self._drift_factors()
        for at, (level, axis, tested) in enumerate(self._placed()):
            blank = Scores("", axis, np.empty(0), 0, drift=factors[at], denoised=level.denoised)
            found += self._of_columns(blank, level, tested, self._sums[f"classes/powers-{at}"])
            if level.n_screened:
                found.append(self._of_pairs(blank, level, self._sums.get(f"classes/pairs-{at}")))
        # Each window has its own sums and pairs, so there is nothing to join.
        return {"scores": np.fromiter(found, object)}

    def _of_columns(
        self, blank: Scores, level: Level, tested: np.ndarray, sums: np.ndarray
    ) -> Iterator[Scores]:
        def of_some(columns: slice) -> np.ndarray:
            nested = (
                each.cumsum(axis=1).swapaxes(0, 1)
                for each in halves.whole_and_halves(sums[..., columns])
            )
            return np.array([z_scores(each, level.least[columns]) for each in nested])

        spans = [slice(at, at + WINDOW_SAMPLES) for at in range(0, len(tested), WINDOW_SAMPLES)]
        whole, *apart = np.concatenate(in_threads(of_some, spans), axis=-1) * tested
        is_single = level.width == 1 or (level.width in self._asked and "sums" not in self._tests)
        name = "samples" if is_single else "sums"
        # Without common noise, even the test of all values counts as trimmed.
        zones = (
            {"trimmed": slice(None)} if level.denoised else {name: slice(2, 3), "trimmed": slice(2)}
        )
        for test, own in zones.items():
            if test in self._tests:
                count = len(whole[own]) * self._highest * int(tested.sum())
                both = np.array([furthest(each[own]) for each in apart]) if apart else None
                yield replace(blank, test=test, z=furthest(whole[own]), count=count, halves=both)

    def _of_pairs(self, blank: Scores, level: Level, sums: np.ndarray | None) -> Scores:
        z = np.zeros((1 if self._n_classes == 2 else 3, self._highest, level.pairs.shape[1]))
        if sums is not None:
            z[:, 1] = [pairs.pair_z(each) for each in halves.whole_and_halves(sums)]
        return replace(
            blank,
            test="pairs",
            z=z[0],
            count=N_ZONES * level.n_screened,
            halves=z[1:] if len(z) > 1 else None,
            drift=None if blank.drift is None else blank.drift[level.pairs].max(axis=0),
            pairs=level.pairs,
        )

    def _drift_factors(self) -> list[np.ndarray | None]:
        """Drift that shows at one width is allowed for at all."""
        if not self._schedule:
            return [None] * len(self._levels)
        counts, n_looks = self._sums["blocks/counts"], len(self._levels)
        found = [
            (
                level.denoised,
                drift.scatter(self._schedule, counts, self._sums[f"blocks/{at}"], tested, n_looks),
            )
            for at, (level, _, tested) in enumerate(self._placed())
        ]
        shown = {denoised for denoised, each in found if each.shows}
        return [each.factors if denoised in shown else None for denoised, each in found]

    def conclude(self, curves: Curves, subject: Subject) -> FamilyScores:
        return FamilyScores(
            self._tests, tuple(curves["scores"]), not self._schedule, sum(self._sizes)
        )
