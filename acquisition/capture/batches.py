"""Takes a batch from a scope and a target, and passes it on only if its labels can be trusted."""

import time
from dataclasses import replace

import numpy as np

from ...errors import BenchError
from ..instruments import LinkError, Request, Scope, Segments, Target, missed_trigger
from .handover import StopSignal
from .inputs import CampaignPlan, Columns
from .time_stamps import CLOCK_DRIFT, StampCheck, TriggerWindow

# Pauses between requests, which the time stamps must show at the right segments.
SHORT_PAUSE, LONGEST_PAUSE = 1e-3, 1.0
# Where stamps say nothing within a request, more requests give them more pauses to show.
IRREGULAR_REQUEST = 16
# A scope is given this many times as long to finish as it has needed, and a little more.
PATIENCE, LEAST_PATIENCE, FIRST_PATIENCE = 4, 0.01, 1.0


class BatchError(BenchError):
    """A batch that cannot be stored, on a link that still works.

    `rows` are the inputs that failed, where it is known which.
    """

    def __init__(self, cause: str, message: str, rows: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.cause, self.rows = cause, rows


class BatchTaker:
    """Remembers how long the scope takes to finish, and the rhythm of the target."""

    def __init__(self, plan: CampaignPlan, halt: StopSignal) -> None:
        self._plan, self._halt = plan, halt
        self._stamps = StampCheck() if plan.campaign.check_time_stamps else None
        self._saw_stamps = self.is_unguarded = False
        self._pauses = self._stamps is not None
        self._tells_when_finished = True
        self._usual_wait: float | None = None
        self._last_count, self._n_impatient = 1, 0

    @property
    def has_stamps(self) -> bool:
        """Whether the time stamps of every batch so far were checked."""
        return self._saw_stamps and not self.is_unguarded

    def take(
        self, scope: Scope, target: Target, columns: Columns, numbers: np.ndarray | None
    ) -> tuple[Segments, np.ndarray]:
        """Return a segment and a ciphertext for each input. A trial's have no trace `numbers`."""
        count, place = len(columns["plaintext"]), _place(numbers)
        scope.arm()
        replies, windows = self._send(scope, target, columns, place)
        ciphertexts = np.concatenate(replies)
        if cipher := self._plan.checked_by:
            right = cipher.encrypt(columns["plaintext"], self._plan.key(columns, slice(None)))
            _require_right(target, ciphertexts, right, numbers)
        segments = self._read(scope, count)
        if len(segments.samples) != count:
            raise BatchError(
                "segment_count",
                f"{scope.name} returned {len(segments.samples):,} segments for the {count:,} "
                f"inputs of {place}, so traces cannot be paired with inputs. Check the trigger "
                "wire and level, and turn off the scope's sequence time-out.",
            )
        if count > 1:
            self._check_stamps(scope, segments.trigger_times, windows, place)
        if segments.samples.dtype.kind == "f" and not np.isfinite(segments.samples).all():
            message = f"{scope.name} returned samples that are not finite. Check its range."
            raise BatchError("waveform", message)
        if segments.samples.flags.writeable:
            # The driver may fill its buffer again while this batch waits to be stored.
            segments = replace(segments, samples=segments.samples.copy())
        return segments, ciphertexts

    def encrypt_unseen(self, target: Target, columns: Columns) -> np.ndarray:
        """Run inputs without a word to the scope, and return their outputs."""
        step = target.hello.max_inputs
        pieces = (slice(start, start + step) for start in range(0, len(columns["plaintext"]), step))
        return np.concatenate([target.encrypt(self._request(columns, rows)) for rows in pieces])

    def _request(self, columns: Columns, rows: slice) -> Request:
        self._halt.check()
        return Request(
            columns["plaintext"][rows],
            self._plan.key(columns, rows),
            masks_off=self._plan.masks_off,
            masks=columns["masks"][rows] if "masks" in columns else None,
            first_round=self._plan.campaign.first_round_only,
        )

    def _send(
        self, scope: Scope, target: Target, columns: Columns, place: str
    ) -> tuple[list[np.ndarray], list[TriggerWindow]]:
        last, step = len(columns["plaintext"]) - 1, target.hello.max_inputs
        if self._stamps and self._stamps.is_irregular:
            step = min(step, IRREGULAR_REQUEST)
        replies, windows = [], []

        def send(rows: slice, pause: float) -> None:
            request = self._request(columns, rows)
            if windows and self._pauses:
                # After a long request, the clocks may have drifted apart by more than the pause.
                before = windows[-1]
                pause += 4 * CLOCK_DRIFT * (before.answered - before.sent)
                time.sleep(max(0, before.answered + pause - time.perf_counter()))
            sent = time.perf_counter()
            replies.append(target.encrypt(request))
            windows.append(TriggerWindow(len(request.plaintexts), sent, time.perf_counter()))

        for start in range(0, last, step):
            send(slice(start, min(start + step, last)), SHORT_PAUSE)
        # A stray trigger shifts the labels and leaves the count right. It shows in that the
        # scope is full too early, so the last input waits until that has been ruled out.
        if scope.has_finished():
            raise BatchError(
                "extra_trigger",
                f"{scope.name} ended its acquisition of {place} before the last input was sent, "
                "so traces cannot be paired with inputs. Check scope.trigger_source and "
                "scope.trigger_level, and that the trigger line has one clean edge an encryption.",
            )
        # One pause is unlike all other gaps, or a whole batch could be one place out unseen.
        each = min(((part.answered - part.sent) / part.count for part in windows), default=0)
        send(slice(last, last + 1), min(LONGEST_PAUSE, 2 * (SHORT_PAUSE + each)))
        return replies, windows

    def _read(self, scope: Scope, count: int) -> Segments:
        """A missed trigger would otherwise cost the whole of `scope.timeout` each time."""
        finished = self._tells_when_finished and self._await(scope, count)
        try:
            segments = scope.read()
        except LinkError:
            raise
        except BenchError as error:
            raise BatchError("waveform" if finished else "missed_trigger", str(error)) from error
        self._tells_when_finished = finished or self._usual_wait is not None
        return segments

    def _await(self, scope: Scope, count: int) -> bool:
        patience = FIRST_PATIENCE
        if self._usual_wait is not None:
            expected = self._usual_wait * max(1, count / self._last_count)
            # It doubles with each failure in a row, in case the scope has only become slower.
            patience = (LEAST_PATIENCE + PATIENCE * expected) * 2 ** min(self._n_impatient, 30)
        patience, started = min(patience, self._plan.scope_timeout), time.perf_counter()
        while True:
            waited = time.perf_counter() - started
            if scope.has_finished():
                self._usual_wait = max(waited, 0.9 * (self._usual_wait or 0))
                self._last_count, self._n_impatient = count, 0
                return True
            if waited >= patience:
                break
            self._halt.sleep(min(0.1, SHORT_PAUSE + waited / 8))
        if self._usual_wait is None:
            return False  # Some scopes can only tell by being read.
        self._n_impatient += 1
        raise BatchError("missed_trigger", missed_trigger(scope.name, waited))

    def _check_stamps(
        self, scope: Scope, times: np.ndarray | None, windows: list[TriggerWindow], place: str
    ) -> None:
        self._saw_stamps = self._pauses = self._stamps is not None and times is not None
        if self._stamps is None or times is None:
            self.is_unguarded = True
            return
        times = np.asarray(times, float)
        if times.shape != (sum(window.count for window in windows),):
            why = "there is not one for each segment"
        elif not (why := self._stamps.fault(times, windows)):
            return
        raise BatchError(
            "time_stamps",
            f"the time stamps of {place} from {scope.name} do not fit the inputs: {why}. A missed "
            "and an extra trigger look like this. Check the trigger line; if the stamps "
            "themselves are unsound, set campaign.check_time_stamps = false.",
        )


def _place(numbers: np.ndarray | None) -> str:
    if numbers is None:
        return "the trial"
    first, last = numbers[0], numbers[-1]
    return f"traces {first:,} to {last:,}" if last > first else f"trace {first:,}"


def _require_right(
    target: Target, returned: np.ndarray, right: np.ndarray, numbers: np.ndarray | None
) -> None:
    if returned.shape != right.shape:
        raise BenchError(
            f"{target.name} returns outputs of {returned.shape[1]} bytes, where the cipher has "
            f"{right.shape[1]}. Check campaign.cipher, and the program on the target."
        )
    wrong = np.flatnonzero((returned != right).any(axis=1))
    if wrong.size:
        row = int(wrong[0])
        raise BatchError(
            "wrong_ciphertext",
            f"{target.name} returned a wrong ciphertext for "
            f"{_place(None if numbers is None else numbers[row : row + 1])}: "
            f"{returned[row].tobytes().hex()}, not {right[row].tobytes().hex()} "
            f"({wrong.size:,} of {len(right):,} in the batch are wrong). Check its program, its "
            "supply and its clock. If it runs another cipher, see campaign.cipher.",
            wrong,
        )
