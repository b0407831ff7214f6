"""The live test's checkpoint, which spares a restart the pass over the stores."""

import copy
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...analysis.passes.checkpoint_file import CheckpointFile
from ...analysis.passes.fingerprints import stamp
from ...analysis.statistic import State
from ...errors import InputError
from ...traces import open_traces
from ...traces.store import campaign_files
from .live import LiveTest

log = logging.getLogger("leakgauge.daemon")

RECORD = "live"
SECONDS_BETWEEN_SAVES = 60.0


class SavedLiveTest:
    """It holds sealed traces only. If it does not fit them, they are simply read again."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder = path, folder
        self._waiting: tuple[dict[str, Any], State] | None = None
        self._looked_at = time.monotonic()
        self._n_saved = 0

    def load(self, fresh: LiveTest) -> LiveTest | None:
        try:
            file = CheckpointFile(self._path)
            notes = file.notes(RECORD)
            if not notes or notes["test"]["settings"] != fresh.notes()["settings"]:
                return None
            if notes["stamps"] != self._stamps()[: len(notes["stamps"])]:
                return None
            fresh.restore(notes["test"], file.state(RECORD))
        except (InputError, OSError) as error:
            log.warning("The stores are read again: %s", error)
            with suppress(OSError):
                self._path.unlink()
            return None
        self._n_saved = fresh.n_traces
        return fresh

    def save(self, live: LiveTest | None) -> None:
        """Save a test that holds sealed traces only, and forget any that was waiting."""
        self._waiting = None
        if live and live.can_be_saved and live.n_traces != self._n_saved:
            self._write(live.notes(), live.state())

    def follow(self, live: LiveTest) -> None:
        """A running test is always ahead of the sealed stores, so a copy waits for them."""
        if time.monotonic() - self._looked_at < SECONDS_BETWEEN_SAVES or not live.can_be_saved:
            return
        if self._waiting and self._waiting[0]["n_traces"] <= self._n_sealed():
            self._write(*self._waiting)
            self._waiting = None
        self._waiting = self._waiting or (live.notes(), copy.deepcopy(live.state()))
        self._looked_at = time.monotonic()

    def _n_sealed(self) -> int:
        if not (files := campaign_files(self._folder)):
            return 0
        last = open_traces(files[-1])
        return last.origin.provenance.get("first_trace", 0) + len(last)

    def _stamps(self) -> list[int]:
        return [stamp(path) for path in campaign_files(self._folder)]

    def _write(self, test: dict[str, Any], state: State) -> None:
        try:
            CheckpointFile(self._path).write(
                RECORD, {"test": test, "stamps": self._stamps()}, state
            )
            self._n_saved = test["n_traces"]
        except (InputError, OSError) as error:
            log.warning("The live test was not saved: %s", error)
