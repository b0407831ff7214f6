"""The emulator as a trace set: fixed against random, one sample an instruction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime import threads
from ..runtime.threads import in_threads, thread_count
from ..traces import Scale, TraceSet
from ..traces.traceset import Column, TraceOrigin, length
from .calls import GROUPS, NOISE, Replay
from .program import Replayed
from .replay.draws import add_noise, random_bytes, stream
from .replay.interpreter import FAULTED, LANES, STAYED

# The inputs and the samples of one task should stay in the cache.
TASK_BYTES = 1 << 22
FITTED = 1_024

Fixed = Mapping[str, bytes]


class BranchError(Exception):
    """Trace `row` went another way than the recording at `step`.

    That is a finding and no InputError, of which a cluster's worker would send only the words.
    """

    def __init__(self, step: int, row: int) -> None:
        super().__init__(step, row)
        self.step, self.row = step, row


class EmulatedTraces(TraceSet):
    """Group 0 has the `fixed` secrets, or random ones too if that is None. Nothing is stored."""

    def __init__(
        self,
        replay: Replay,
        count: int,
        fixed: Fixed | None,
        *,
        noise: float = 0.0,
        masks: bool = True,
        constants: Fixed | None = None,
        name: str = "",
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        """`constants` are further columns, the same in every trace."""
        replay = replay.varying(fixed or ())
        self.replay, self.fixed, self._noise, self.masks = replay, fixed, noise, masks
        self._constants = constants or {}
        sizes = {each.name: each.size for each in replay.call.arguments if each.varies}
        sizes |= {column: len(value) for column, value in self._constants.items()}
        columns = {column: Column(np.dtype(np.uint8), (size,)) for column, size in sizes.items()}
        super().__init__(
            TraceOrigin(name or replay.recording.name, provenance=provenance or {}),
            (count, replay.program.n_steps),
            np.dtype(np.float32 if noise else np.int16),
            {"group": Column(np.dtype(np.uint8)), **columns},
            Scale(),
        )
        self._groups, self._noises = stream(replay.seed, GROUPS), stream(replay.seed, NOISE)

    def secrets(self, rows: slice) -> dict[str, np.ndarray]:
        """Return the bytes of each secret that varies."""
        values = self.replay.random(rows)
        in_fixed_group = self._column("group", rows) == 0
        for name, value in (self.fixed or {}).items():
            values[name][in_fixed_group] = np.frombuffer(value, np.uint8)
        return values

    def _column(self, name: str, rows: slice) -> np.ndarray:
        if name == "group":
            return random_bytes(self._groups, rows, 1)[:, 0] & 1
        if name in self._constants:
            return np.tile(np.frombuffer(self._constants[name], np.uint8), (length(rows), 1))
        return np.ascontiguousarray(self.secrets(rows)[name])

    def _replayed(self, rows: slice, window: slice) -> Replayed:
        return self.replay.run(self.secrets(rows), rows, window, masks=self.masks)

    def _samples(self, rows: slice, window: slice) -> np.ndarray:
        samples = threads.empty((length(rows), length(window)), self.dtype)

        def make(part: slice) -> None:
            done = self._replayed(part, window)
            if branch := _first_branch(self.replay, done.left, part.start):
                raise branch
            own = samples[part.start - rows.start : part.stop - rows.start]
            if self._noise:
                add_noise(done.samples, own, self._noise, self._noises, part, window)
            else:
                own[:] = done.samples

        in_threads(make, tasks(self.replay, rows, window))
        return samples


class ResidualTraces(EmulatedTraces):
    """One model's samples, less the whole multiple of another's that explains most of them.

    The `spread` of a narrow value is nearly a multiple of its weight, which is noise to a test of
    how its bits interact: two one-bit shares in one word would pass 100,000 traces.
    """

    def __init__(self, other: Replay, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._other = other.varying(self.fixed or ())
        window, sums = slice(0, self.n_samples), np.zeros((4, self.n_samples))
        for rows in tasks(self.replay, slice(0, FITTED), window):
            y = super()._replayed(rows, window).samples.astype(np.float64)
            x = self._explaining(rows, window).astype(np.float64)
            sums += [each.sum(axis=0) for each in (x, y, x * x, x * y)]
        x, y, xx, xy = sums / FITTED
        self._factors = np.rint((xy - x * y) / np.maximum(xx - x * x, 1e-6)).astype(np.int16)

    def _explaining(self, rows: slice, window: slice) -> np.ndarray:
        return self._other.run(self.secrets(rows), rows, window, masks=self.masks).samples

    def _replayed(self, rows: slice, window: slice) -> Replayed:
        done = super()._replayed(rows, window)
        done.samples[:] -= self._factors[window] * self._explaining(rows, window)
        return done


def tasks(replay: Replay, rows: slice, window: slice) -> list[slice]:
    """Split traces into parts for the threads."""
    row_bytes = 2 * length(window) + sum(
        each.size * each.shares for each in replay.call.arguments if not each.is_raw_random
    )
    most = min(TASK_BYTES // row_bytes, -(-length(rows) // thread_count()))
    step = LANES * max(1, most // LANES)
    return [
        slice(start, min(start + step, rows.stop)) for start in range(rows.start, rows.stop, step)
    ]


def require_same_path(replay: Replay, left: np.ndarray, first_row: int) -> None:
    """Refuse traces that left the recording."""
    if branch := _first_branch(replay, left, first_row):
        instruction = replay.recording.instruction(branch.step)
        raise InputError(
            f"{replay.recording.name} branches on its data at address {instruction.address:#x} "
            f"('{instruction.text}'), so its traces do not line up. Make that branch-free."
        )


def _first_branch(replay: Replay, left: np.ndarray, first_row: int) -> BranchError | None:
    lane = int(left.argmin())
    step, why = divmod(int(left[lane]), 2)
    if left[lane] == STAYED:
        return None
    if why == FAULTED:
        instruction = replay.recording.instruction(step)
        raise InputError(
            f"{replay.recording.name} reaches outside its memory at address "
            f"{instruction.address:#x} ('{instruction.text}') for the inputs of trace "
            f"{first_row + lane:,}. Check the arguments' sizes, and the range of their values."
        )
    return BranchError(step, first_row + lane)
