"""A capture from start to end: the folder, the bench, the trial and the long run."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import BenchError, InputError, Notice
from ..traces.staging import require_free
from ..traces.store import campaign_files
from .campaigns import resuming
from .campaigns.cipher import load_cipher
from .campaigns.folder import held, read_sealed, remove_unfinished
from .campaigns.halt import StoppedError
from .campaigns.handover import Progress
from .campaigns.inputs import require_vectors
from .campaigns.run import Run
from .campaigns.taking.connection import Connection
from .campaigns.taking.trial import Trial
from .config import CaptureConfig
from .virtual.bench import VirtualBench

SEED_BITS = 48  # Any JSON reader keeps this many.


@dataclass(frozen=True)
class CaptureResult:
    """What a folder holds now. `modelled` says that the target called itself a model."""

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
        return {
            "n_traces": self.n_traces,
            "complete": self.complete,
            "retries": self.retries,
            "retries_by_cause": self.retries_by_cause,
            "retries_by_group": list(self.retries_by_group),
            "seed": self.seed,
            "folder": str(self.folder),
            "modelled": self.modelled,
        }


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
    """Capture a campaign into `folder`, or with `resume`, the rest of the one that is there.

    With `profiling_traces`, take that many traces of random inputs with the masks off instead.
    `on_trial` is called before the long run. `watch` gets each stored batch in order, in another
    thread. If it returns False, or `stop` is set, the capture ends with `complete` false.
    With `on_outage`, a bench that cannot be reached is waited for without end: it gets the cause
    at each attempt, and None once the bench is back.
    However it ends, the batches taken until then stay, sealed.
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
            seed = resuming.recorded_seed(sealed) if sealed else secrets.randbits(SEED_BITS)
        campaign = config.campaign.model_copy(update={"seed": seed})
        config = config.model_copy(update={"campaign": campaign})
        if sealed:
            resuming.require_same_config(config, sealed, folder, wanted=wanted, profiling=profiling)
        if campaign.check_output and not (config.virtual and config.virtual.firmware):
            # A vector of the wrong length is reported before the bench is touched.
            require_vectors(campaign, cipher)
        remove_unfinished(folder)
        run = Run(config, folder, sealed, wanted, stop)
        if run.stored < wanted:
            with (
                _saying_what_is_kept(run, folder),
                suppress(StoppedError),
                _connection(config, run.stored, on_outage) as connection,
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
def _connection(
    config: CaptureConfig, stored: int, on_outage: Callable[[str | None], object] | None
) -> Iterator[Connection]:
    scope, target = config.scope, config.target
    with ExitStack() as stack:
        if config.virtual is not None:
            bench = stack.enter_context(VirtualBench(config, first_trace=stored))
            scope = scope.model_copy(update={"address": bench.scope_address})
            target = target.model_copy(update={"address": bench.target_address})
        connection = Connection(scope, target, on_outage)
        stack.callback(connection.close)
        yield connection


@contextmanager
def _saying_what_is_kept(run: Run, folder: Path) -> Iterator[None]:
    try:
        yield
    except (BenchError, InputError) as error:
        if isinstance(error, InputError) and not run.has_begun:
            raise
        kept = (
            f"The {run.stored:,} traces before that are sealed in {folder}; "
            "go on from there with `capture --resume`."
        )
        kind = BenchError if isinstance(error, BenchError) else InputError
        raise kind(f"{error} {kept if run.stored else 'No traces were stored.'}") from error
