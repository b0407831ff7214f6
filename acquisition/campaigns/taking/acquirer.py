"""Takes batches until one is sound: again, smaller, or after connecting anew."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....errors import BenchError, Notice, notices
from ...instruments import Segments
from ..halt import Halt
from ..inputs import Columns, Inputs, Stream
from ..plan import Plan
from ..retries import Patience, Tally
from .batches import BatchError, BatchTaker
from .connection import Connection
from .layout import Layout

# The batch halves at each failure, and doubles after so many successes in a row.
SUCCESSES_TO_GROW = 3
# Failures in a row after which the bench is set up again, whatever their cause.
FAILURES_TO_RECONNECT = 4
# A bench that has never worked is probably miswired, and its user still there.
FIRST_ATTEMPTS, TRIAL_ATTEMPTS = 4, 12
WARM_UP_PIECE = 4096
# Without time stamps: the expected number of batches with shifted labels that is put up with.
MOST_RISK = 0.01


class Acquirer:
    """Counts in shots: shot s encrypts input s // repeats.

    Once `layout` is set, every batch must have it.
    """

    def __init__(self, connection: Connection, plan: Plan, tally: Tally, halt: Halt) -> None:
        self._connection, self._plan, self._tally, self._halt = connection, plan, tally, halt
        self.taker = BatchTaker(plan, halt)
        self.layout: Layout | None = None
        self.smallest, self.largest, self._lowered = 1, plan.campaign.batch, False
        self._size, self._proven, self._successes = self.largest, 0, 0
        self._is_warm = self._is_at_risk = False
        self._attempts = Counter[str]()

    def settle(self, layout: Layout, smallest: int) -> None:
        """Fix the layout, which batches of `smallest` segments have, and so the largest batch."""
        self.layout, self.smallest = layout, smallest
        self.largest = max(smallest, min(self.largest, layout.most_in_batch))

    def distrust_batches(self) -> None:
        """Keep to the smallest batch, which leaves the fewest labels to shift."""
        self.largest, self._is_at_risk = self.smallest, True

    def trial(self, shots: range, *, whole: bool = False) -> Segments:
        """Take the first of `shots` from the trial's own inputs; with `whole`, all in one go."""
        patience = Patience(self._halt, TRIAL_ATTEMPTS if self._proven else FIRST_ATTEMPTS)
        inputs = replace(self._plan.inputs, stream=Stream.TRIAL)
        return self._persist(inputs, shots, patience, whole=whole)[0]

    def take(self, shots: range) -> tuple[Segments, Columns]:
        """Return the first of the campaign's `shots`, as many as make a batch."""
        patience = Patience(self._halt, FIRST_ATTEMPTS, self._plan.campaign.retry_timeout)
        return self._persist(self._plan.inputs, shots, patience, whole=False)

    def notices(self) -> Iterator[Notice]:
        yield from self.taker.notices(self._connection.scope)
        if self._is_at_risk:
            yield notices.labels_at_risk()
        if self._lowered:
            yield notices.batch_lowered(self.largest)

    def _persist(
        self, inputs: Inputs, shots: range, patience: Patience, *, whole: bool
    ) -> tuple[Segments, Columns]:
        counted = inputs.stream is not Stream.TRIAL
        repeats = self._plan.campaign.repeats if counted else 1
        while True:
            self._halt.check()
            asked = max(self.smallest, min(self._size, self.largest, len(shots)))
            asked, size, numbers = len(shots) if whole else asked, None, None
            try:
                self._get_ready()
                size = asked  # The scope may refuse it.
                size = self._connection.set_segments(asked)
                numbers = np.arange(shots.start, shots.start + size) // repeats
                segments, columns = self._attempt(inputs, numbers, counted=counted)
                if self._is_too_large(segments):
                    continue
                self._require_alike(segments)
            except BenchError as error:
                if counted:
                    self._count(error, numbers)
                self._recover(error, patience, None if whole else size)
                continue
            self._succeed(size)
            self._weigh_risk()
            kept = slice(len(shots))  # A scope may take more segments than are left.
            columns = {name: rows[kept] for name, rows in columns.items()}
            return replace(segments, samples=segments.samples[kept]), columns

    def _get_ready(self) -> None:
        if not self._connection.is_open:
            self._is_warm = False
            self._connection.open()
        if not self._is_warm:
            inputs = replace(self._plan.inputs, stream=Stream.WARM_UP)
            wanted = self._plan.campaign.warm_up
            for start in range(0, wanted, WARM_UP_PIECE):
                columns = inputs.columns(start, min(WARM_UP_PIECE, wanted - start))
                self.taker.encrypt_unseen(self._connection.target, columns)
            self._is_warm = True

    def _attempt(
        self, inputs: Inputs, numbers: np.ndarray, *, counted: bool
    ) -> tuple[Segments, Columns]:
        first, last = int(numbers[0]), int(numbers[-1])
        columns = inputs.columns(first, last - first + 1)
        columns = {name: rows[numbers - first] for name, rows in columns.items()}
        segments, ciphertexts = self.taker.take(
            self._connection.scope, self._connection.target, columns, numbers if counted else None
        )
        return segments, {**columns, "ciphertext": ciphertexts}

    def _is_too_large(self, segments: Segments) -> bool:
        """A scope may lower its sample rate to fit more segments in its memory."""
        size = len(segments.samples)
        if self.layout is None or size <= self._proven:
            return False
        if segments.scale.sample_interval == self.layout.scale.sample_interval:
            return False
        before, self.largest = self.largest, max(self._proven, min(size, self.largest) // 2)
        self._lowered = True
        return self.largest < before

    def _require_alike(self, segments: Segments) -> None:
        if self.layout and (change := Layout.of(segments).change(self.layout)):
            raise BatchError(
                "waveform",
                f"{self._connection.scope.name} changed its {change}. Leave its controls alone "
                "during a capture, and turn off its automatic calibration.",
            )

    def _count(self, error: BenchError, numbers: np.ndarray | None) -> None:
        if not isinstance(error, BatchError):
            self._tally.fail("connection", numbers)
        elif numbers is not None:
            self._tally.fail(error.cause, numbers if error.rows is None else numbers[error.rows])

    def _recover(self, error: BenchError, patience: Patience, size: int | None) -> None:
        shrinks = size is not None and min(size, self._size) > self.smallest
        if size is not None:
            self._size, self._successes = max(self.smallest, min(size, self._size) // 2), 0
        link_works = isinstance(error, BatchError)
        self._attempts[error.cause if link_works else "connection"] += 1
        if not link_works or (patience.failures + 1) % FAILURES_TO_RECONNECT == 0:
            # A reply that is still on its way would be taken for the next one.
            self._connection.close()
        endless = self._connection.is_awaited
        patience.fail(error, back_off=not (link_works and shrinks), endless=endless)

    def _weigh_risk(self) -> None:
        """Where nothing would show a missed and an extra trigger together, count on each alone."""
        attempts = self._attempts
        missed = attempts["missed_trigger"] + attempts["segment_count"]
        together = missed * attempts["extra_trigger"] / attempts.total()
        if self.taker.is_unguarded and together > MOST_RISK:
            self.distrust_batches()

    def _succeed(self, size: int) -> None:
        self._attempts["sound"] += 1
        self._proven, self._successes = max(self._proven, size), self._successes + 1
        if self._successes == SUCCESSES_TO_GROW:
            self._size, self._successes = min(self.largest, 2 * self._size), 0
