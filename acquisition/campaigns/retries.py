"""How often a campaign had to try again, how long it waits, and when it gives up."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...errors import BenchError, Notice, notices
from .halt import Halt

FIRST_WAIT, LONGEST_WAIT = 0.05, 30.0
# Shorter waits are routine, and go unreported.
REPORTED_WAIT = 0.5
# Retries that ignore the groups reach this many standard deviations in under 1 of 10,000 runs.
UNEVEN_SIGMAS = 4.5

# Unless the program has set logging up, Python prints these warnings on standard error.
log = logging.getLogger("leakgauge.acquisition")


class Tally:
    """Counts failed attempts by cause, and the inputs that they cost by group."""

    def __init__(self, recorded: Mapping[str, Any] | None = None, next_trace: int = 0) -> None:
        recorded = recorded or {}
        self.by_cause = Counter[str](recorded.get("by_cause", {}))
        self.by_group: list[int] = list(recorded.get("by_group", (0, 0)))
        self._squares: int = recorded.get("squares", 0)
        # How often each input from `_next` on has been in a failed attempt.
        self._next, self._pending = next_trace, np.zeros(0, np.int64)

    @property
    def total(self) -> int:
        return self.by_cause.total()

    def fail(self, cause: str, numbers: np.ndarray | None = None) -> None:
        """Count an attempt that failed, and the traces that are to blame or were lost with it."""
        self.by_cause[cause] += 1
        if numbers is not None:
            counts = np.bincount(numbers - self._next, minlength=len(self._pending))
            counts[: len(self._pending)] += self._pending
            self._pending = counts

    def settle(self, count: int, groups: np.ndarray | None) -> None:
        """Book the failures of the next `count` traces, which have now been taken."""
        failures, self._pending = self._pending[:count], self._pending[count:]
        self._next += count
        if groups is not None:
            for group in (0, 1):
                self.by_group[group] += int(failures[groups[: len(failures)] == group].sum())
            self._squares += int(failures @ failures)

    def record(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "by_cause": dict(self.by_cause),
            "by_group": list(self.by_group),
            "squares": self._squares,
        }

    def notices(self) -> Iterator[Notice]:
        # A fair coin gave each input its group. If faults ignore that, the difference is a sum
        # of each input's failures with a random sign, and its variance the sum of their squares.
        first, second = self.by_group
        if abs(first - second) > UNEVEN_SIGMAS * math.sqrt(self._squares):
            yield notices.uneven_retries(first, second)


class Patience:
    """Follows one run of failures. It ends after `attempts`, or with `seconds`, after both."""

    def __init__(self, halt: Halt, attempts: int, seconds: float = 0) -> None:
        self._halt, self._attempts, self._seconds = halt, attempts, seconds
        self.failures, self._wait, self._since = 0, 0.0, 0.0

    def fail(self, error: BenchError, *, back_off: bool, endless: bool = False) -> None:
        """Wait before the next attempt, or give up. An `endless` failure starts the count anew."""
        if endless:
            self.failures = 0
            self._pause(error, math.inf)
            return
        self.failures += 1
        self._since = self._since if self.failures > 1 else time.monotonic()
        elapsed = time.monotonic() - self._since
        if not back_off:
            return
        if self.failures >= self._attempts and elapsed >= self._seconds:
            limit = f" and {elapsed:,.0f} s (campaign.retry_timeout)" if self._seconds else ""
            raise BenchError(f"{error} Gave up after {self.failures:,} attempts{limit}.") from error
        self._pause(error, self._seconds - elapsed if self._seconds else math.inf)

    def _pause(self, error: BenchError, left: float) -> None:
        wait = min(self._wait, max(FIRST_WAIT, left))
        if wait >= REPORTED_WAIT:
            log.warning("warning: %s Trying again in %.2g s.", error, wait)
        self._wait = min(LONGEST_WAIT, max(FIRST_WAIT, 2 * self._wait))
        self._halt.sleep(wait)
