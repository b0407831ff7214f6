"""A capture from start to end: the folder, the bench, the trial and the long run."""

import secrets
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from rich import filesize

from ...ciphers import Cipher
from ...errors import BenchError, InputError, Notice, notices
from ...runtime.output import require_free
from ...runtime.progress import progress
from ...traces.store import CampaignWriter, campaign_files
from ...traces.target import TargetRecord
from ...traces.traceset import Batch
from ..cipher import load_cipher
from ..config import CaptureConfig
from . import folder as resuming
from .acquirer import FIRST_ATTEMPTS, Acquirer, RetryCounts, RetryLimit
from .averaging import Averager, mean_type
from .connection import Connection, SampleLayout, connection_to
from .folder import SealedStores, held, read_sealed, remove_unfinished
from .handover import BatchHandover, Progress, StoppedError, StopSignal
from .inputs import CampaignPlan, require_vectors
from .trial import (
    RangeWatch,
    Trial,
    adjusted_settings,
    bytes_per_trace,
    lost_resolution,
    take_trial,
)

# What casts doubt on the stored traces is recorded with them, and outlives the run that saw it.
LASTING = {
    *(notices.clipped.code, notices.flat_traces.code, notices.labels_at_risk.code),
    *(notices.masks_averaged.code, notices.uneven_retries.code),
}
SEED_BITS = 48  # Any JSON reader keeps this many.


class CampaignRun:
    """A first or resumed run: `prepare`, then `record`. Each raises StoppedError upon `stop`."""

    _connection: Connection
    _plan: CampaignPlan
    _acquirer: Acquirer
    _layout: SampleLayout

    def __init__(
        self,
        config: CaptureConfig,
        folder: Path,
        sealed: SealedStores | None,
        wanted: int,
        stop: threading.Event | None,
    ) -> None:
        self._config, self._folder, self._sealed, self._wanted = config, folder, sealed, wanted
        self._halt = StopSignal(stop)
        recorded = sealed.provenance if sealed else {}
        self.stored, self.has_begun = sealed.n_traces if sealed else 0, False
        self.tally = RetryCounts(recorded.get("retries"), self.stored)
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
        plan = self._plan = CampaignPlan.of(
            self._config, cipher, connection.target, profiling=profiling
        )
        if self._sealed:
            resuming.require_same_bench(connection, plan, self._sealed, self._folder)
        acquirer = self._acquirer = Acquirer(connection, plan, self.tally, self._halt)
        single, taken = take_trial(acquirer)
        if notices.labels_at_risk.among(self._earlier):
            acquirer.distrust_batches()
        raw = SampleLayout.of(taken[0])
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
            provenance=self._provenance(),
            seal_seconds=self._config.store.seal_seconds,
            overwrite=overwrite,
            after=(self._sealed.n_files, self.stored) if self._sealed else None,
            expected_traces=self._wanted,
        )
        taken, self.has_begun = self.stored, True
        shots = range(taken * plan.campaign.repeats, self._wanted * plan.campaign.repeats)
        task = "Profiling capture" if plan.masks_off else "Capture"
        handover, before = BatchHandover(writer, watch, self._halt.event), self.tally.record()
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
            self.tally = RetryCounts(handover.last_provenance.get("retries", before), self.stored)

    def notices(self) -> tuple[Notice, ...]:
        of_batches = self._acquirer.notices() if self.has_begun else ()
        now = (*self._notices, *of_batches, *self._range.notices(), *self.tally.notices())
        # The tally goes on from run to run, so it has the last word on the retries.
        replaced = {notices.uneven_retries.code, *(notice.code for notice in now)}
        return (*now, *(notice for notice in self._earlier if notice.code not in replaced))

    def _connect(self, connection: Connection) -> None:
        """A resumed campaign waits for its bench, which may be starting up after a power cut."""
        patience = RetryLimit(self._halt, FIRST_ATTEMPTS, self._config.campaign.retry_timeout)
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
        row = bytes_per_trace(self._plan, self._connection.target.hello, self._layout)
        needed, free = row * (self._wanted - self.stored), shutil.disk_usage(self._folder).free
        if needed > free:
            sizes = filesize.decimal(needed), filesize.decimal(free)
            self._notices.append(notices.disk_space(self._folder, *sizes))
        warnings = (*self._notices, *self._acquirer.notices(), *watch.notices())
        return Trial(samples, self._layout.scale, limits, needed, free, warnings)

    def _provenance(self) -> dict[str, Any]:
        repeats, sealed = self._plan.campaign.repeats, self._sealed
        return {
            "config": self._config.model_dump(mode="json"),
            # The first run's, or a setting could creep away by a little at each resume.
            "instrument": sealed.provenance["instrument"] if sealed else self._connection.applied,
            "target": self._connection.described.to_json(),
            "masks": "off" if self._plan.masks_off else "on",
            "wanted": self._wanted,
            "output_checked": self._plan.checked_by is not None,
            "processing": [{"step": "average", "repeats": repeats}] if repeats > 1 else [],
        }


@dataclass(frozen=True)
class CaptureResult:
    """What a campaign's `folder` holds after `capture`. `to_json` gives the command's JSON.

    n_traces: how many traces are stored.
    complete: false if the capture was stopped early. It can then be resumed.
    retries: how many batches were taken again, over all runs.
    retries_by_cause: the same, by the check that failed.
    retries_by_group: how many inputs of each group were taken again.
    seed: the seed of the inputs.
    modelled: whether the target called itself a model or an emulator.
    warnings: what may make the traces misleading.
    """

    n_traces: int
    retries: int
    seed: int
    folder: Path
    modelled: bool
    warnings: tuple[Notice, ...]
    complete: bool = True
    retries_by_cause: dict[str, int] = field(default_factory=dict)
    retries_by_group: tuple[int, ...] = (0, 0)

    def to_json(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name != "warnings"}
        return facts | {"folder": str(self.folder), "retries_by_group": list(self.retries_by_group)}


def capture(
    config: CaptureConfig,
    folder: str | Path,
    *,
    overwrite: bool = False,
    resume: bool = False,
    profiling_traces: int | None = None,
    watch: Callable[[Progress], bool] | None = None,
    stop: threading.Event | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_outage: Callable[[str | None], object] | None = None,
) -> CaptureResult:
    """Capture a campaign into `folder`. However it ends, the batches taken until then are kept.

    overwrite: replace the campaign that is there.
    resume: go on with the campaign that is there.
    profiling_traces: take this many traces of random inputs with the masks off instead.
    on_trial: is given the `Trial` before the long run.
    watch: is given a `Progress` for each stored batch, in order, in another thread. If it returns
        False, that batch is the last.
    stop: an event that ends the capture, even while it waits to retry.
    on_outage: with this, an unreachable bench is waited for without end. It is given the cause at
    each attempt, and None once the bench is back.
    """
    if not isinstance(config, CaptureConfig):
        raise InputError(
            f"{config!r} is no CaptureConfig. Read a config with leakgauge.evaluation.load_config."
        )
    folder, profiling = Path(folder), profiling_traces is not None
    wanted = config.campaign.traces if profiling_traces is None else profiling_traces
    if wanted < 1:
        raise InputError(f"a profiling set needs at least one trace, not {wanted}.")
    if overwrite and resume:
        raise InputError("--force replaces a campaign, and --resume goes on with it. Give one.")
    require_free([folder / "000000.h5"], overwrite=True)
    cipher = load_cipher(config.campaign.cipher)
    with held(folder):
        if not (overwrite or resume) and (earlier := campaign_files(folder)):
            raise InputError(
                f"{earlier[0]} exists. Go on with that campaign with --resume, choose another "
                "output, or replace it with --force."
            )
        sealed = read_sealed(folder) if resume else None
        if (seed := config.campaign.seed) is None:
            seed = sealed.seed if sealed else secrets.randbits(SEED_BITS)
        campaign = config.campaign.model_copy(update={"seed": seed})
        config = config.model_copy(update={"campaign": campaign})
        if sealed:
            resuming.require_same_config(config, sealed, folder, wanted=wanted, profiling=profiling)
        if campaign.check_output and not (config.virtual and config.virtual.firmware):
            # A vector of the wrong length is reported before the bench is touched.
            require_vectors(campaign, cipher)
        remove_unfinished(folder)
        run = CampaignRun(config, folder, sealed, wanted, stop)
        if run.stored < wanted:
            with (
                _saying_what_is_kept(run, folder),
                suppress(StoppedError),
                connection_to(config, run.stored, on_outage) as connection,
            ):
                run.prepare(connection, cipher, on_trial, profiling=profiling)
                run.record(watch, overwrite=overwrite)
    return CaptureResult(
        run.stored,
        run.tally.total,
        seed,
        folder,
        run.modelled,
        run.notices(),
        complete=run.stored == wanted,
        retries_by_cause=dict(run.tally.by_cause),
        retries_by_group=tuple(run.tally.by_group),
    )


@contextmanager
def _saying_what_is_kept(run: CampaignRun, folder: Path) -> Iterator[None]:
    def kept() -> str:
        if not run.stored:
            return "No traces were stored."
        return (
            f"The {run.stored:,} traces before that are sealed in {folder}; "
            "go on from there with `capture --resume`, and the same config and --set flags."
        )

    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(kept())
        raise
    except (BenchError, InputError) as error:
        if isinstance(error, InputError) and not run.has_begun:
            raise
        kind = BenchError if isinstance(error, BenchError) else InputError
        raise kind(f"{error} {kept()}") from error
