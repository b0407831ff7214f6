"""The commands that use a bench: check, capture, bench and daemon."""

import logging
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

from ... import acquisition
from ...errors import BenchError, InputError
from ...evaluation.findings import MODELLED
from ...runtime.output import require_free
from ...runtime.settings import Option
from ..output import Force, Json, show
from .configs import ConfigFlags, show_trial


def check(
    config: ConfigFlags,
    save: Annotated[
        Path | None, Option("Save the exchange with the instruments, for a bug report.", "FILE")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The target gets a public test key, and never campaign.key. No traces are stored. The status
    is 2 if the config is at fault, and 3 if the bench is.

    The JSON has `passed`, `failed` (a step's name, or null), `modelled`, `saved`, `warnings` and
    `steps`, each with `name`, `status`, `message` and `cause`. Any step can fail with the cause
    no_answer or config. The other causes are, by step:

    \b
    settings: refused_setting
    ciphertext: wrong_program, unsteady_output, not_encrypting, wrong_key, byte_order, wrong_cipher
    arm: not_armed, stray_trigger
    trigger: missed_trigger, waveform
    batches: any cause of a retry in `capture`
    clipping: clipped
    signal: flat_traces, equal_traces, only_noise
    leak: no_leak, clipped, or a cause of a retry
    """
    loaded = config.load()
    if save and save.is_file():
        require_free([save], overwrite=force, inputs=[Path(config.source)])
    result = acquisition.check_bench(
        loaded,
        profiling=bool(loaded.profile and not (loaded.profile.input or loaded.input)),
        save=save,
        overwrite=force,
        on_step=lambda step: print(step, file=sys.stderr if as_json else sys.stdout, flush=True),
    )
    if result.trial:
        print(result.trial, file=sys.stderr)
    failed = result.failed
    tried = " that could be tried" * any(step.status == "skipped" for step in result.steps)
    text = "The bench is not ready." if failed else f"The bench passed every step{tried}."
    text += "\nIt is modelled: nothing was measured on hardware." * result.modelled
    text += f"\nThe exchange is saved in {save}." if save else ""
    show(text, result.to_json() | {"saved": save and str(save)}, result.warnings, as_json=as_json)
    if failed:
        kind = InputError if failed.cause == "config" else BenchError
        report = (
            "" if save else " If the fault seems to be leakgauge's, --save FILE makes a report."
        )
        raise kind(f"the step '{failed.name}' failed; its line says what to try.{report}")


def capture(
    config: ConfigFlags,
    output: Annotated[Path, Option("The campaign's folder.", "DIR")],
    resume: Annotated[bool, Option("Go on with the campaign in DIR, or start it.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The JSON has `n_traces`, `complete`, `seed`, `folder`, `modelled`, `warnings`, `retries`,
    `retries_by_group` and `retries_by_cause`. The causes of a retry are:

    \b
    extra_trigger: the scope had finished before the last input was sent.
    missed_trigger: it did not finish after the last input.
    segment_count: it did not return one trace for each input.
    time_stamps: the traces' times did not fit the inputs.
    wrong_ciphertext: an output was wrong.
    waveform: the traces' length, type or scale had changed.
    connection: an instrument did not answer in time, or in its protocol.
    """
    result = acquisition.capture(
        config.load(),
        output,
        overwrite=force,
        resume=resume,
        on_trial=lambda trial: show_trial(trial, output),
    )
    text = f"Captured {result.n_traces:,} traces into {output}, with seed {result.seed}."
    if result.retries:
        causes = (f"{cause} {count:,}" for cause, count in result.retries_by_cause.items())
        text += f"\nRetries: {result.retries:,} ({', '.join(causes).replace('_', ' ')})."
    if any(result.retries_by_group):
        first, second = result.retries_by_group
        text += f"\nInputs taken again: {first:,} in group 0, and {second:,} in group 1."
    text += f"\n{MODELLED}" if result.modelled else ""
    show(text, result.to_json(), result.warnings, as_json=as_json)


def bench(config: ConfigFlags, as_json: Json = False) -> None:
    """The JSON has the addresses, as `scope` and `target`. Each start draws other masks and noise,
    unless virtual.seed is given.
    """
    loaded = config.load()
    # With the campaign's seed, a bench that is started again would repeat its masks and noise.
    unseeded = loaded.campaign.model_copy(update={"seed": None})
    with acquisition.VirtualBench(loaded.model_copy(update={"campaign": unseeded})) as served:
        text = (
            "A modelled bench is listening; Ctrl-C stops it. To use it, put this in a config "
            "that has no [virtual] section:\n\n"
            f'scope.address = "{served.scope_address}"\n'
            f'target.address = "{served.target_address}"'
        )
        addresses = {"scope": served.scope_address, "target": served.target_address}
        show(text, addresses, (), as_json=as_json)
        while True:
            time.sleep(1)


@dataclass(frozen=True)
class BenchFlags(ConfigFlags):
    source: Annotated[
        str, Argument(metavar="CONFIG", help="The bench, and the defaults of each campaign.")
    ] = "demo"


def daemon(
    config: BenchFlags,
    data: Annotated[
        Path, Option("The folder for the queue, the traces and the token.", "DIR")
    ] = Path("leakgauge-data"),
    host: Annotated[str, Option("The address to listen on.", "IP")] = "127.0.0.1",
    port: Annotated[int, Option("The port; 0 takes a free one.", "N", least=0, most=65_535)] = 8750,
    token_file: Annotated[
        Path | None,
        Option("Read the token from this file: one line of 16 to 512 characters.", "FILE"),
    ] = None,
    tls: Annotated[
        Path | None, Option("Serve HTTPS. This PEM file holds the certificate and its key.", "FILE")
    ] = None,
    as_json: Json = False,
) -> None:
    """The JSON has `url`, `token_file`, `modelled` and `warnings`. SIGTERM stores the traces taken
    so far, and ends with status 0.

    The API describes a campaign by its `name`, `note`, `stop_on_leak`, `submitted` (UTC), `state`,
    `error`, `warnings`, `modelled`, `n_traces`, `wanted`, `retries`, `verdict`, `leak_order`, and:

    \b
    caveats: the codes of the warnings that put a pass in doubt.
    waiting: why the bench cannot be reached, or null.
    rate: traces per second lately; null unless it has the bench.
    catching_up: how many stored traces were read again after a restart, or null.
    folder: where its traces are, within the data folder.

    Asked for one campaign, it adds:

    \b
    path: the whole path of that folder, once it exists.
    config: its settings as TOML, without the key and the fixed plaintexts.
    report: null before a verdict; then `state` (pending, ready or failed), `path` and `error`.
    trace: the latest one's `index`, `n_samples`, `unit`, and the `low` and `high` of each `step`.
    live: the t-test, or null without two groups.

    `live` has `n_traces`, `orders`, `alpha`, `looks`, `verdict`, `leak_order` and `sentences`, and
    once `final` is true, `evidence` and `caveats`. Each of its `points` has `n_traces`,
    `threshold`, `look`, and each order's `max_abs_t` and `samples`. Its `t` has a thinned curve for
    each order, with `order`, `width`, `samples` and `t`.

    The data folder holds `token` and `daemon.lock`, and in campaigns/NAME/: the state and settings
    in campaign.json (`format` 1), the curves in live.json, a checkpoint that may be deleted in
    live.h5, the traces in traces/, and the report of N traces in report-N/.
    """
    from ...acquisition.daemon.serving import serving
    from ...evaluation.submissions import OperatorsBench

    bench = OperatorsBench(config.load())
    log, handler = logging.getLogger("leakgauge.daemon"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    ended: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: ended.append(number))
    try:
        with serving(bench, data, host=host, port=port, token_file=token_file, tls=tls) as served:
            text = (
                f"The daemon is at {served.url}, with its data in {data}; Ctrl-C stops it.\n"
                f"A browser asks for a password: give the token in {served.token_file}, "
                "with any user name."
            )
            text += "\nIts bench is modelled: no trace is measured on hardware." * bench.modelled
            facts = {"url": served.url, "token_file": str(served.token_file)}
            show(text, facts | {"modelled": bench.modelled}, served.warnings, as_json=as_json)
            while not ended:
                if not served.alive:
                    raise RuntimeError("a thread of the daemon has died")
                time.sleep(0.1)
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.removeHandler(handler)
