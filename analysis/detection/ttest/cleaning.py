"""The stages in which the traces are tested: as they are, and then with less and less noise.

Each stage takes out something that could also be the leak, so none replaces those before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from ...moments.class_moments import in_a_kernel_type
from ...moments.fenced_sums import Fences
from ...statistic import State, restored, state_of
from ..columns import Columns
from .common_noise import LEAST_COLUMNS, CommonNoise, common_noises
from .pilot import Sample, fences_of
from .steadying import is_unsteady, steadied

# A sum or a stage that leaves under this share of its samples' spread has left only rounding.
CANCELLED = 1e-4
# Common noise is worth a stage if that leaves this share of the variance of any sample or sum,
# or the second share for a tenth of them.
LEFT_OF_ONE, LEFT_OF_MANY = 0.25, 0.5


class Stage(NamedTuple):
    """Each width's `fences`, and the variance in their unit under which a column is constant."""

    fences: list[Fences]
    least: list[np.ndarray]


@dataclass
class Cleaning:
    """With a `unit`, the traces are steadied. Each of the `noises` is then taken out by itself."""

    unit: float = 0.0
    noises: list[CommonNoise] = field(default_factory=list)

    @classmethod
    def fitted(
        cls, sample: Sample, columns: Columns, *, wanted: bool, interleaved: bool, drifts: bool
    ) -> tuple[Self, list[Stage]]:
        """Choose the stages that pay on this sample, or only the first if no more are `wanted`."""
        cleaning, values = cls(), sample.values
        sums, singles, stages = _staged(values, columns)
        if not wanted:
            return cleaning, stages
        inside = _inside(values, singles, columns.kept)
        of_sums = (
            _inside(each, fences, columns.tested[span])
            for each, fences, (_, span) in zip(sums, stages[0].fences, columns.parts, strict=True)
            if each is not values
        )
        # Where a block holds one group alone, steadying would take the leak out with the drift.
        if interleaved and (
            drifts or any(is_unsteady(x, sample.groups, sample.starts) for x in (inside, *of_sums))
        ):
            cleaning.unit = _quietest(values, sample.starts, columns.kept) or float(
                singles.inner.min()
            )
            values = steadied(values, sample.starts, columns.kept, cleaning.unit)
            _, singles, more = _staged(values, columns)
            inside, stages = _inside(values, singles, columns.kept), stages + more
        before, unit = stages[-1], 1.0
        for noise in common_noises(
            values, inside, sample.groups, singles, columns.kept, offset=not interleaved
        ):
            _, _, (after,) = _staged(
                noise.removed_from(values), columns, singles.inner / noise.unit
            )
            is_due = not interleaved and not cleaning.noises
            if is_due or _pays(before, after, noise.unit / unit, columns):
                cleaning.noises.append(noise)
                stages.append(after)
                before, unit = after, noise.unit
        return cleaning, stages

    def stages(
        self, samples: np.ndarray, starts: np.ndarray, kept: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield a batch at each stage. `starts` are those of its blocks in time."""
        yield samples
        if self.unit:
            yield (samples := steadied(samples, starts, kept, self.unit))
        for noise in self.noises:
            yield noise.removed_from(samples)

    def state(self) -> State:
        states = (state_of(f"noise-{at}", noise) for at, noise in enumerate(self.noises))
        return {"unit": np.array(self.unit)} | {k: v for each in states for k, v in each.items()}

    @classmethod
    def restored(cls, state: State) -> Self:
        cleaning = cls(float(state["unit"]))
        while noise := restored(CommonNoise, f"noise-{len(cleaning.noises)}", state):
            cleaning.noises.append(noise)
        return cleaning


def _staged(
    values: np.ndarray, columns: Columns, spreads: np.ndarray | None = None
) -> tuple[list[np.ndarray], Fences, list[Stage]]:
    """Return the sums, the single samples' fences, and the stage. `spreads` are those before it."""
    sums = columns.sums(values)
    fences = [fences_of(each) for each in sums]
    singles = fences[0] if columns.widths[0] == 1 else fences_of(values)
    spreads = singles.inner if spreads is None else spreads
    squares = columns.sums((spreads / spreads.max())[np.newaxis] ** 2)
    least = [
        own[0] * (CANCELLED * spreads.max() / each.inner).clip(max=1e100) ** 2
        for own, each in zip(squares, fences, strict=True)
    ]
    return sums, singles, [Stage(fences, least)]


def _inside(values: np.ndarray, fences: Fences, kept: np.ndarray) -> np.ndarray:
    """Return the values in their fences' unit, with 0 for what is not inside, or not kept."""
    inside, scaled = np.empty(values.shape, np.float32), fences.for_kernel()
    scaled[1] *= kept
    _fill_inside(in_a_kernel_type(values), scaled, inside)
    return inside


@njit(nogil=True, cache=True)
def _fill_inside(values: np.ndarray, fences: np.ndarray, inside: np.ndarray) -> None:
    centres, factors = fences[0], fences[1]
    for row in range(len(values)):
        x, to = values[row], inside[row]
        for j in range(len(x)):
            value = (fences.dtype.type(x[j]) - centres[j]) * factors[j]
            to[j] = value if abs(value) <= 1 else fences.dtype.type(0)


def _quietest(values: np.ndarray, starts: np.ndarray, kept: np.ndarray) -> float:
    """Return the mean deviation in the block that has the least, of those that have any."""
    blocks = (each[:, kept] for each in np.split(values, starts[1:-1]))
    deviations = (float(np.abs(each - each.mean(axis=0)).mean()) for each in blocks)
    return min(filter(None, deviations), default=0.0)


def _pays(before: Stage, after: Stage, unit: float, columns: Columns) -> bool:
    shares = (
        ((new.inner * unit / old.inner) ** 2)[columns.tested[span]]
        for old, new, (_, span) in zip(before.fences, after.fences, columns.parts, strict=True)
    )
    return any(
        each.min() < LEFT_OF_ONE or np.quantile(each, 0.1) < LEFT_OF_MANY
        for each in shares
        if len(each) >= LEAST_COLUMNS
    )
