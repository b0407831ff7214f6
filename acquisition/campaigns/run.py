"""One run of a campaign, be it the first or a resumed one: the trial, then the long run."""

import shutil
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...ciphers import Cipher
from ...errors import BenchError, Notice, notices
from ...traces.progress import progress
from ...traces.store import CampaignWriter
from ...traces.target import TargetRecord
from ...traces.traceset import Batch
from ..config import CaptureConfig
from . import resuming
from .folder import Sealed
from .halt import Halt
from .handover import Handover, Progress
from .plan import Plan
from .retries import Patience, Tally
from .taking.acquirer import FIRST_ATTEMPTS, Acquirer
from .taking.averaging import Averager, mean_type
from .taking.connection import Connection
from .taking.layout import Layout
from .taking.quality import RangeWatch, adjusted_settings, lost_resolution
from .taking.trial import Trial, short_of_space, take_trial

# What casts doubt on the stored traces is recorded with them, and outlives the run that saw it.
LASTING = {
    *(notices.clipped.code, notices.flat_traces.code, notices.labels_at_risk.code),
    *(notices.masks_averaged.code, notices.uneven_retries.code),
}


class Run:
    """Call `prepare`, then `record`. Either raises StoppedError once `stop` is set."""

    _connection: Connection
    _plan: Plan
    _acquirer: Acquirer
    _layout: Layout

    def __init__(
        self,
        config: CaptureConfig,
        folder: Path,
        sealed: Sealed | None,
        wanted: int,
        stop: threading.Event | None,
    ) -> None:
        self._config, self._folder, self._sealed, self._wanted = config, folder, sealed, wanted
        self._halt = Halt(stop)
        recorded = sealed.provenance if sealed else {}
        self.stored, self.has_begun = sealed.n_traces if sealed else 0, False
        self.tally = Tally(recorded.get("retries"), self.stored)
        target = TargetRecord.read(recorded.get("target"))
        self.modelled = target.modelled if sealed else config.virtual is not None
        self._range = RangeWatch(config.scope.driver)
        self._notices: list[Notice] = []
        self._earlier = [Notice(**each) for each in recorded.get("warnings", ())]

    def prepare(
        self,
        connection: Connection,
        cipher: Cipher,
        on_trial: Callable[[Trial], object] | None,
        *,
        profiling: bool,
    ) -> None:
        """Connect, take the trial, and refuse a bench that the folder's traces are not from."""
        self._connect(connection)
        self._connection, self.modelled = connection, connection.described.modelled
        plan = self._plan = Plan.of(self._config, cipher, connection.target, profiling=profiling)
        if self._sealed:
            resuming.require_same_bench(connection, plan, self._sealed, self._folder)
        acquirer = self._acquirer = Acquirer(connection, plan, self.tally, self._halt)
        single, taken = take_trial(acquirer)
        if notices.labels_at_risk.among(self._earlier):
            acquirer.distrust_batches()
        raw = Layout.of(taken[0])
        self._layout = replace(raw, dtype=mean_type(raw.dtype, plan.campaign.repeats))
        if self._sealed:
            resuming.require_same_layout(self._layout, self._sealed, self._folder)

        self._notices += [
            *plan.notices(),
            *adjusted_settings(self._config.scope, connection.applied),
            *lost_resolution(single, taken[0]),
        ]
        trial = self._trial(np.concatenate([part.samples for part in taken]), taken[0].limits)
        if on_trial:
            on_trial(trial)

    def record(self, watch: Callable[[Progress], bool] | None, *, overwrite: bool) -> None:
        plan, scale = self._plan, self._layout.scale
        averager = Averager(plan.campaign.repeats)
        writer = CampaignWriter(
            self._folder,
            scale=scale,
            provenance=self._provenance() | {"processing": averager.provenance()},
            seal_seconds=self._config.store.seal_seconds,
            overwrite=overwrite,
            after=(self._sealed.n_files, self.stored) if self._sealed else None,
            expected_traces=self._wanted,
        )
        taken, self.has_begun = self.stored, True
        shots = range(taken * plan.campaign.repeats, self._wanted * plan.campaign.repeats)
        task = "Profiling capture" if plan.masks_off else "Capture"
        handover, before = Handover(writer, watch, self._halt.event), self.tally.record()
        try:
            with progress(task, self._wanted - taken) as advance, handover:
                while shots:
                    segments, columns = self._acquirer.take(shots)
                    shots = shots[len(segments.samples) :]
                    self._range.update(segments.samples, segments.limits)
                    samples, columns = averager.add(segments.samples, columns)
                    if not len(samples):
                        continue
                    self.tally.settle(len(samples), columns.get("group"))
                    indices, taken = np.arange(taken, taken + len(samples)), taken + len(samples)
                    batch = Batch(samples, columns | plan.intermediates(columns), indices)
                    warnings, retries = self.notices(), self.tally.record()
                    lasting = [asdict(notice) for notice in warnings if notice.code in LASTING]
                    stamped = self._acquirer.taker.has_stamps
                    counts = taken, self._wanted, self.tally.total
                    handover.put(
                        Progress(batch, scale, *counts, warnings, self.modelled),
                        {"retries": retries, "warnings": lasting, "time_stamps_checked": stamped},
                    )
                    advance(len(samples))
        finally:
            self.stored = writer.n_sealed
            # Batches that were taken and then dropped count no more than a resumed run would.
            self.tally = Tally(handover.last_provenance.get("retries", before), self.stored)

    def notices(self) -> tuple[Notice, ...]:
        of_batches = self._acquirer.notices() if self.has_begun else ()
        now = (*self._notices, *of_batches, *self._range.notices(), *self.tally.notices())
        # The tally goes on from run to run, so it has the last word on the retries.
        replaced = {notices.uneven_retries.code, *(notice.code for notice in now)}
        return (*now, *(notice for notice in self._earlier if notice.code not in replaced))

    def _connect(self, connection: Connection) -> None:
        """A resumed campaign waits for its bench, which may be starting up after a power cut."""
        patience = Patience(self._halt, FIRST_ATTEMPTS, self._config.campaign.retry_timeout)
        while not connection.is_open:
            self._halt.check()
            try:
                connection.open()
            except BenchError as error:
                if not (self._sealed or connection.is_awaited):
                    raise
                patience.fail(error, back_off=True, endless=connection.is_awaited)

    def _trial(self, samples: np.ndarray, limits: tuple[float, float]) -> Trial:
        watch = RangeWatch(self._config.scope.driver)
        watch.update(samples, limits)
        columns, hello = self._plan.inputs.columns(0, 1), self._connection.target.hello
        columns |= self._plan.intermediates(columns)
        row = sum(values.nbytes for values in columns.values())
        row += hello.output_bytes or hello.block_bytes
        row += self._layout.n_samples * self._layout.dtype.itemsize
        needed, free = row * (self._wanted - self.stored), shutil.disk_usage(self._folder).free
        self._notices += short_of_space(needed, free, self._folder)
        warnings = (*self._notices, *self._acquirer.notices(), *watch.notices())
        return Trial(samples, self._layout.scale, limits, needed, free, warnings)

    def _provenance(self) -> dict[str, Any]:
        return {
            "config": self._config.model_dump(mode="json"),
            "instrument": self._connection.applied,
            "target": self._connection.described.to_json(),
            "masks": "off" if self._plan.masks_off else "on",
            "wanted": self._wanted,
            "output_checked": self._plan.checked_by is not None,
        }
