"""The tests beside the literature's: sums of every scale, trimmed values, and pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ....runtime.progress import progress
from ....runtime.threads import one_blas_thread
from ....traces import Batch, TraceSet
from ....traces.inputs.groups import count_groups, group_labels
from ....traces.sample_axis import SampleAxis
from ...accumulators.additions import Additions
from ...accumulators.fenced_sums import N_ZONES, add_fenced
from ...results import TraceSummary
from ...statistic import (
    AccumulatingStatistic,
    Curves,
    State,
    each_restored,
    nested,
    part_of,
    state_of_each,
)
from .. import drift
from ..columns import TestedColumns, as_pairs
from . import accumulation, pairs
from .cleaning import Cleaning, CommonNoise
from .pilot import LEAST_SAMPLED, Pilot, PilotTraces, pilot_sizes
from .scores import ZScores, furthest, zone_z
from .steadying import BLOCK_TRACES, block_starts

SCALE = 4
# Of the nested zones, the last has all values, and each of the others is a trimmed test.
WHOLE, FENCED = slice(-1, None), slice(-1)
NO_FENCES = np.array([[0.0], [1.0], [1.0]])


@dataclass
class SumLayer:
    """What the pilot settled for the sums of one width, at one stage of cleaning.

    `fences` are a kernel's, and `least` is the variance in their unit below which a column is
    constant. `pairs` are those chosen of `n_screened`.
    """

    width: int
    stage: int
    fences: np.ndarray
    least: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.intp))
    n_screened: int = 0


@dataclass(frozen=True)
class FurtherScores:
    """The scores of all `tests`, whose pilot had `n_pilot` traces.

    `can_be_steadied` says that they were not, though a drift would call for it.
    """

    tests: tuple[str, ...]
    scores: tuple[ZScores, ...]
    n_pilot: int
    can_be_steadied: bool


class FurtherTests(AccumulatingStatistic[FurtherScores]):
    """Scores the `tests` at orders 1 to `highest`. `widths` are those of the literature's t.

    Its state is sums about fixed centres, so parts merge by addition.
    """

    stored_name = "FurtherTests"
    task = "Testing against drift"
    catches_up = True

    def __init__(
        self,
        tests: Sequence[str],
        highest: int,
        *,
        halved: bool = False,
        widths: tuple[int, ...] = (1,),
        excluded: tuple[range, ...] = (),
    ) -> None:
        super().__init__()
        self._tests = tuple(tests)
        self._highest, self._n_classes = highest, 4 if halved else 2
        self._asked, self._excluded = widths, excluded
        self._sizes, self._schedule, self._checked = [0, 0], None, None
        self._columns = TestedColumns(SampleAxis(0, 0))
        self._layers: list[SumLayer] = []
        self._cleaning, self._drifts, self._block_step = Cleaning(), False, BLOCK_TRACES

    @property
    def bytes_per_sample(self) -> int:
        each = self._n_classes * N_ZONES * (2 * self._highest + 1)
        each += int(np.prod(drift.block_shape(1))) * bool(self._schedule)
        sums = round(8 * each * (sum(1 / width for width in {1, *self._asked}) + 1 / (SCALE - 1)))
        # Cleaning holds about two float32 copies of the pilot's sample, or of a batch.
        return sums + 2 * 4 * LEAST_SAMPLED

    @property
    def depends_on_batches(self) -> bool:
        return bool(self._cleaning.unit)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "tests": list(self._tests),
            "exclusions": as_pairs(self._excluded),
            "pilot": self._sizes,
            "steadying": [self._drifts, self._block_step],
            "blocks": self._schedule and [*self._schedule.firsts, *self._schedule.steps],
        }

    def check(self, traces: TraceSet) -> None:
        if traces is not self._checked:
            self._sizes = pilot_sizes(count_groups(traces), traces.n_samples, whole=self._drifts)
            self._schedule = drift.GroupSchedule.of(traces)
            # A specific test may keep only one trace in many.
            sparseness = 1 if self._schedule else round(len(traces.input_range()) / len(traces))
            self._checked, self._block_step = traces, BLOCK_TRACES * max(1, sparseness)

    def against_drift(self) -> Self:
        """Return one that steadies the traces whatever its pilot shows, and has a longer pilot."""
        steadying = self.fresh()
        steadying._drifts = True
        return steadying

    @property
    def is_interleaved(self) -> bool:
        return self._schedule is None

    def prepare(self, window: TraceSet) -> None:
        self._place(window.axis)
        if self._layers:
            return
        pilot = Pilot(window, self._sizes)
        with one_blas_thread():
            self._fit(pilot.sample())
        if "pairs" in self._tests and self._highest > 1:
            self._screen(pilot)

    def prepare_stream(self, n_samples: int, first: Sequence[Batch] = ()) -> None:
        """Prepare for traces that are still to come, from the `first` of them, or after `restore`.

        There is no pilot to screen pairs on, and the groups are taken to be interleaved.
        """
        self._place(SampleAxis(0, n_samples))
        if first:
            groups = np.concatenate([group_labels(each.columns["group"]) for each in first])
            starts = block_starts(np.arange(len(groups)), BLOCK_TRACES)
            self._fit(PilotTraces(np.concatenate([each.samples for each in first]), groups, starts))

    def _place(self, axis: SampleAxis) -> None:
        widths, n_samples = set(self._asked), len(axis.positions())
        if "sums" in self._tests:
            widths |= {SCALE**power for power in range(32) if SCALE**power < SCALE * n_samples}
        self._columns = TestedColumns(axis, tuple(sorted(widths)), self._excluded)

    def _fit(self, sample: PilotTraces) -> None:
        self._cleaning, stages = Cleaning.fitted(
            sample,
            self._columns,
            wanted="trimmed" in self._tests,
            interleaved=self.is_interleaved,
            drifts=self._drifts,
        )
        self._layers = [
            SumLayer(width, stage, fences.for_kernel(), least)
            for stage, each in enumerate(stages)
            for width, fences, least in zip(self._columns.widths, *each, strict=True)
        ]

    def _screen(self, pilot: Pilot) -> None:
        screens = [
            pairs.PairScreen(layer.fences, tested, distance)
            if (distance := pairs.screened_distance(len(tested), layer.width))
            else None
            for layer, _, tested in self._placed()
        ]
        with progress("Screening pairs", len(pilot)) as advance:

            def screen_all(batch: Batch) -> None:
                for layers in self._stages(batch):
                    work = Additions()
                    for at, values in layers:
                        if screen := screens[at]:
                            screen.add(values, batch.columns["group"], work)
                    work.run()
                advance(len(batch.samples))

            pilot.feed(screen_all)
        # Noise would crowd out the pairs that show without it, so each stage has its own.
        step = len(self._columns.widths)
        for first in range(0, len(screens), step):
            chosen = pairs.choose_pairs(screens[first : first + step])
            for layer, found in zip(self._layers[first:], chosen, strict=False):
                layer.pairs, layer.n_screened = found

    def _stages(self, batch: Batch) -> Iterator[Iterator[tuple[int, np.ndarray]]]:
        """Yield a batch stage by stage: the number of each layer, and its columns."""
        stages = self._cleaning.stages(batch, self._block_step, self._columns.kept)
        for stage, samples in enumerate(stages):
            yield enumerate(self._columns.sums(samples), stage * len(self._columns.widths))

    def _placed(self) -> Iterator[tuple[SumLayer, SampleAxis, np.ndarray]]:
        """Yield each layer with its axis, and the columns that count."""
        for layer in self._layers:
            axis, span = self._columns.parts[self._columns.widths.index(layer.width)]
            yield layer, axis, self._columns.tested[span] & (layer.least < 1)

    def fresh(self) -> Self:
        fresh = super().fresh()
        fresh._checked = None
        return fresh

    def add(self, batch: Batch) -> None:
        groups, n_classes = group_labels(batch.columns["group"]), self._n_classes
        counts = self._total("classes/counts", (n_classes,))
        classes = accumulation.classes_of(groups, counts)
        counts += np.bincount(classes, minlength=n_classes)
        blocks = self._schedule.blocks(groups, batch.indices) if self._schedule else None
        if blocks is not None:
            sizes = self._total("blocks/counts", (2 * drift.N_BLOCKS,))
            sizes += np.bincount(blocks, minlength=len(sizes))
        for layers in self._stages(batch):
            work = Additions()
            for at, values in layers:
                self._add_layer(at, values, classes, work)
                if blocks is not None:
                    self._add_blocks(at, values, blocks)
            work.run()

    def _add_layer(self, at: int, values: np.ndarray, classes: np.ndarray, work: Additions) -> None:
        layer, shape = self._layers[at], (self._n_classes, N_ZONES, 2 * self._highest + 1)
        sums = self._total(f"classes/powers-{at}", (*shape, values.shape[1]))
        add_fenced(values, classes, layer.fences, sums, work)
        if n_pairs := layer.pairs.shape[1]:
            sums = self._total(f"classes/pairs-{at}", pairs.pair_shape(self._n_classes, n_pairs))
            pairs.add_pairs(values, classes, layer.fences, layer.pairs, sums, work)

    def _add_blocks(self, at: int, values: np.ndarray, blocks: np.ndarray) -> None:
        layer = self._layers[at]
        sums = self._total(f"blocks/columns-{at}", drift.block_shape(values.shape[1]))
        drift.add_blocks(values, blocks, layer.fences, sums)
        if n_pairs := layer.pairs.shape[1]:
            sums = self._total(f"blocks/pairs-{at}", drift.block_shape(n_pairs))
            products = pairs.products_of(values, layer.fences, layer.pairs)
            drift.add_blocks(products, blocks, NO_FENCES.repeat(n_pairs, axis=1), sums)

    def merge(self, other: "FurtherTests") -> None:
        order = accumulation.continuing(self._total("classes/counts", (self._n_classes,)))
        for name, sums in other._parts.items():
            total = self._total(name, sums.shape)
            total += sums[order] if name.startswith("classes/") else sums

    def state(self) -> State:
        state = nested("sums", self._parts) | {"cleaning/unit": np.array(self._cleaning.unit)}
        state |= state_of_each("cleaning/noise", self._cleaning.noises)
        return state | state_of_each("layer", self._layers)

    def restore(self, state: State) -> None:
        self._parts, self._layers = part_of("sums", state), each_restored(SumLayer, "layer", state)
        noises = each_restored(CommonNoise, "cleaning/noise", state)
        self._cleaning = Cleaning(float(state["cleaning/unit"]), noises)

    def measure(self) -> Curves:
        found, factors = [], self._drift_factors()
        for at, (layer, axis, tested) in enumerate(self._placed()):
            of_columns, of_pairs = (factors.get(f"{kind}-{at}") for kind in ("columns", "pairs"))
            blank = ZScores("", axis, np.empty(0), 0, 0, drift=of_columns, stage=layer.stage)
            found += self._of_columns(blank, layer, tested, self._parts[f"classes/powers-{at}"])
            if layer.n_screened:
                if of_columns is not None and of_pairs is not None:
                    of_pairs = np.maximum(of_pairs, of_columns[layer.pairs].max(axis=0))
                sums = self._parts.get(f"classes/pairs-{at}")
                found.append(self._of_pairs(replace(blank, drift=of_pairs), layer, sums))
        # Each window has its own sums and pairs, so there is nothing to join.
        return {
            "scores": np.fromiter(found, object),
            "steadied": np.array([self._cleaning.unit > 0]),
        }

    def _of_columns(
        self, blank: ZScores, layer: SumLayer, tested: np.ndarray, sums: np.ndarray
    ) -> Iterator[ZScores]:
        # Each test has at least the sums of four, and its threshold counts them at every order.
        among = int(self._columns.kept.sum()) // max(SCALE, *self._asked) * self._highest
        whole, *apart = (
            zone_z(each, layer.least, among) * tested
            for each in accumulation.whole_and_halves(sums)
        )
        is_single = layer.width == 1 or (layer.width in self._asked and "sums" not in self._tests)
        plain = {"samples" if is_single else "sums": WHOLE, "trimmed": FENCED}
        # Once the traces are cleaned, even the test of all values counts as trimmed.
        for test, own in ({"trimmed": slice(None)} if layer.stage else plain).items():
            if test in self._tests:
                yield replace(
                    blank,
                    test=test,
                    z=furthest(whole[own]),
                    n_places=int(tested.sum()),
                    looks=len(whole[own]) * self._highest,
                    halves=np.array([furthest(each[own]) for each in apart]) if apart else None,
                )

    def _of_pairs(self, blank: ZScores, layer: SumLayer, sums: np.ndarray | None) -> ZScores:
        z = np.zeros((1 if self._n_classes == 2 else 3, self._highest, layer.pairs.shape[1]))
        if sums is not None:
            z[:, 1] = [
                pairs.pair_z(each, layer.n_screened) for each in accumulation.whole_and_halves(sums)
            ]
        return replace(
            blank,
            test="pairs",
            z=z[0],
            n_places=layer.n_screened,
            looks=N_ZONES,
            halves=z[1:] if len(z) > 1 else None,
            pairs=layer.pairs,
        )

    def _drift_factors(self) -> dict[str, np.ndarray]:
        """Drift that shows in one layer is allowed for in all of its stage."""
        if not self._schedule:
            return {}
        counts, found = self._parts["blocks/counts"], {}
        for at, (layer, _, tested) in enumerate(self._placed()):
            every_pair = np.ones(layer.pairs.shape[1], bool)
            for kind, among in (("columns", tested), ("pairs", every_pair)):
                if (sums := self._parts.get(f"blocks/{kind}-{at}")) is not None:
                    seen = drift.scatter(self._schedule, counts, sums, among, len(self._layers))
                    found[f"{kind}-{at}"] = layer.stage, seen
        # The pairs were picked for what they did in the pilot, which itself looks like a drift.
        shown = {
            stage for name, (stage, seen) in found.items() if seen.shows and "pairs" not in name
        }
        return {
            name: np.where(seen.sloped | (stage in shown), seen.factors, 1)
            for name, (stage, seen) in found.items()
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> FurtherScores:
        could = "trimmed" in self._tests and self.is_interleaved and not curves["steadied"].all()
        return FurtherScores(self._tests, tuple(curves["scores"]), sum(self._sizes), could)
