"""Waits for a scope's last trigger, and says what to check if that never comes."""

import time

from ...errors import BenchError
from ..instruments import Scope

LONGEST_PAUSE = 0.02


def missed_trigger(scope_name: str, waited: float) -> str:
    return (
        f"{scope_name} missed a trigger: {waited:.3g} s after the last encryption of a batch, it "
        "was still waiting. Check the trigger wire, scope.trigger_source, any scope.trigger_level, "
        "and that the target pauses between encryptions for longer than a trace lasts."
    )


def wait_for_last_trigger(scope: Scope, timeout: float) -> None:
    started = time.monotonic()
    while not scope.has_finished():
        if (waited := time.monotonic() - started) >= timeout:
            raise BenchError(missed_trigger(scope.name, timeout))
        time.sleep(min(waited / 4, LONGEST_PAUSE))
