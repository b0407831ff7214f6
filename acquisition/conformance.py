"""Holds a scope's driver to the interface that a campaign relies on, by using it as one does."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ..errors import BenchError
from .capture.batches import SHORT_PAUSE
from .capture.connection import Connection, SampleLayout, connection_to
from .capture.time_stamps import StampCheck, TriggerWindow
from .config import CaptureConfig
from .drivers.own_driver import broken_rule
from .instruments import Ability, Request, Segments, wait_for_last_trigger

SEGMENTS = 8
# The two inputs are told apart by so many samples, which are chosen on so many traces.
TELLING_SAMPLES, LEARNT_TRACES = 32, 24
# A driver that has lost the order guesses each of these right with a chance of one half.
TESTED_TRACES = 24


class ConformanceError(BenchError):
    """A scope's driver broke a rule. `check` names the rule, by which the driver must:

    acquisition: be ready when armed, say when it has finished, and return a trace for each trigger.
    order: return this acquisition, in the order of its triggers.
    unarmed: ignore triggers that come before it is armed.
    unread: drop an unread acquisition when it is armed again.
    unfinished: do the same with an unfinished one.
    missed_trigger: raise an error or return fewer traces, and then work again.
    count: follow a change in the number of segments.
    reconnection: work, with the same settings, after it was closed in mid-acquisition.
    """

    def __init__(self, check: str, message: str) -> None:
        super().__init__(f"the scope fails the check '{check}': {message}")
        self.check = check


def check_scope(config: CaptureConfig) -> None:
    """Raise ConformanceError at the first rule that the driver of `config.scope` breaks.

    The config's target, real or modelled, supplies the triggers. It encrypts two inputs in an
    irregular order, and each trace must show which was its own. So it must leak them clearly:
    its masks are turned off if it can do that, and otherwise it must have none.
    """
    with connection_to(config) as connection:
        connection.open()
        bench = _ScopeExercise(connection, config.scope.timeout)
        with _checking("acquisition"):
            learnt = bench.take_many(LEARNT_TRACES)
        with _checking("order"):
            bench.recognise = _learn(*learnt)
            bench.take_many(TESTED_TRACES)
        for check, upset in {
            "unarmed": bench.trigger_unarmed,
            "unread": bench.leave_unread,
            "unfinished": bench.leave_unfinished,
            "missed_trigger": bench.miss_a_trigger,
            "count": bench.take_a_single_trace,
            "reconnection": bench.connect_again,
        }.items():
            with _checking(check):
                upset()
                bench.take()


@contextmanager
def _checking(check: str) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise ConformanceError(check, str(error)) from error


def _learn(samples: np.ndarray, inputs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives each trace the input whose mean trace is nearer."""
    first, second = samples[inputs == 0], samples[inputs == 1]
    gap = second.mean(axis=0) - first.mean(axis=0)
    middle = first.mean(axis=0) + gap / 2
    noise = first.var(axis=0) + second.var(axis=0)
    noise += noise.mean() or 1  # Or a sample that was quiet by chance would outweigh all others.
    best = np.argsort(gap**2 / noise)[-TELLING_SAMPLES:]
    return lambda traces: (traces[:, best] - middle[best]) @ (gap / noise)[best] > 0


class _ScopeExercise:
    """Takes acquisitions of input 0 (all bits clear) and input 1 (all set), and checks each."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        self.recognise: Callable[[np.ndarray], np.ndarray] | None = None
        self._random = np.random.default_rng(0)
        self._layout: SampleLayout | None = None
        self._before: tuple[np.ndarray, np.ndarray] | None = None
        # What `take` sends next. Whatever is to be dropped gets the other input in each place.
        self._next = self._draw()

    def take_many(self, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        taken = []
        while sum(len(inputs) for _, inputs in taken) < wanted:
            taken.append(self.take())
        samples, inputs = map(np.concatenate, zip(*taken, strict=True))
        return samples, inputs

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples and the inputs of one sound acquisition."""
        inputs, self._next = self._arm(SEGMENTS), self._draw()
        segments = self._complete(inputs)
        layout = SampleLayout.of(segments)
        if change := layout.change(self._layout or layout):
            raise BenchError(f"it changed its {change}, though nothing was set.")
        self._layout = layout
        if self.recognise and (wrong := np.sum(self.recognise(segments.samples) != inputs)):
            raise BenchError(
                f"{wrong} of {len(inputs)} segments do not show their own input. read must return "
                "this acquisition, in the order of its triggers. If it does, the target leaks "
                "too little for this test: use one without masks."
            )
        return segments.samples.astype(float), inputs

    def trigger_unarmed(self) -> None:
        self._send(1 - self._next)

    def leave_unread(self) -> None:
        self._send(1 - self._arm(SEGMENTS))
        time.sleep(min(self._timeout, 0.05))  # Asking would clear the flag that arm must clear.

    def leave_unfinished(self) -> None:
        self._send(1 - self._arm(SEGMENTS)[:-1])

    def miss_a_trigger(self) -> None:
        inputs = self._arm(SEGMENTS)
        self._send(1 - inputs[:-1])
        try:
            segments = self._connection.scope.read()
        except BenchError:
            return
        if len(segments.samples) >= len(inputs):
            raise BenchError(
                f"read returned {len(segments.samples)} segments after {len(inputs) - 1} triggers. "
                "It must raise an error, and never return an earlier acquisition."
            )

    def take_a_single_trace(self) -> None:
        """A scope may shape it otherwise than a sequence, so its samples are not judged."""
        self._complete(1 - self._arm(1))

    def connect_again(self) -> None:
        self.leave_unfinished()
        self._connection.close()
        self._connection.open()

    def _draw(self) -> np.ndarray:
        return self._random.integers(0, 2, SEGMENTS)

    def _arm(self, count: int) -> np.ndarray:
        """Return the inputs that would fill the acquisition."""
        granted = self._connection.set_segments(count)
        if not 1 <= granted <= count:
            raise BenchError(f"set_segments({count}) must return 1 to {count}, not {granted}.")
        self._connection.scope.arm()
        return self._next[:granted]

    def _send(self, inputs: np.ndarray) -> list[TriggerWindow]:
        target, windows = self._connection.target, []
        key = np.zeros(target.hello.key_bytes, np.uint8)
        for each in inputs:
            plaintexts = np.full((1, target.hello.block_bytes), 255 * each, np.uint8)
            sent = time.perf_counter()
            target.encrypt(Request(plaintexts, key, Ability.MASKS_OFF in target.hello.abilities))
            windows.append(TriggerWindow(1, sent, time.perf_counter()))
            time.sleep(SHORT_PAUSE)
        return windows

    def _complete(self, inputs: np.ndarray) -> Segments:
        """Trigger the armed scope, and read it."""
        scope = self._connection.scope
        windows = self._send(inputs[:-1])
        if scope.has_finished():
            raise BenchError("has_finished is true before the last trigger.")
        windows += self._send(inputs[-1:])
        try:
            wait_for_last_trigger(scope, self._timeout)
        except BenchError as error:
            raise BenchError(f"{error} Or arm returns before the scope is ready.") from error
        if not scope.has_finished():
            raise BenchError("has_finished is true only once. Remember a flag that reading clears.")
        segments = scope.read()
        if rule := broken_rule(segments, len(inputs)):
            raise BenchError(f"in the Segments that read returns, {rule}.")
        if len(segments.samples) != len(inputs):
            raise BenchError(f"read gave {len(segments.samples)} segments, not {len(inputs)}.")
        if (times := segments.trigger_times) is not None:
            if np.shape(times) != inputs.shape:
                raise BenchError("its trigger_times must be None, or one for each segment.")
            if why := StampCheck().fault(np.asarray(times, float), windows):
                raise BenchError(f"its trigger_times, in seconds, do not fit the inputs: {why}.")
        # A campaign copies only an array that can be written to.
        if self._before and not np.array_equal(*self._before):
            raise BenchError("read overwrote the read-only samples that it returned before.")
        samples = segments.samples
        self._before = None if samples.flags.writeable else (samples, samples.copy())
        return segments
