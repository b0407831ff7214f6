"""The commands that drive a bench: `capture`, `bench` and `daemon`."""

import logging
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..flags import ConfigFlags, Force, Json
from ..output import show

if TYPE_CHECKING:
    from ...acquisition import Trial

# Readers of a folder of traces pass over notes.
TRIAL_PICTURE = "notes-trial.png"


def capture(
    config: ConfigFlags,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The campaign's folder.")],
    resume: Annotated[
        bool, Option("--resume", help="Go on with the campaign in DIR, or start it.")
    ] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    from ... import acquisition
    from ...evaluation.findings import MODELLED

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


def show_trial(trial: "Trial", folder: Path) -> None:
    """Show the trial while there is still time to stop."""
    from ...analysis.figures import as_png
    from ...runtime.output import staged_file

    with staged_file(folder / TRIAL_PICTURE, overwrite=True) as partial:
        partial.write_bytes(as_png(trial.plot()))
    print(f"{trial}\nPicture: {folder / TRIAL_PICTURE}", file=sys.stderr)
    for notice in trial.warnings:
        print(f"trial warning: {notice.message}", file=sys.stderr, flush=True)


def bench(config: ConfigFlags, as_json: Json = False) -> None:
    from ...acquisition import VirtualBench

    loaded = config.load()
    # With the campaign's seed, a bench that is started again would repeat its masks and noise.
    unseeded = loaded.campaign.model_copy(update={"seed": None})
    with VirtualBench(loaded.model_copy(update={"campaign": unseeded})) as served:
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
        Path, Option(metavar="DIR", help="The folder for the queue, the traces and the token.")
    ] = Path("leakgauge-data"),
    host: Annotated[str, Option(metavar="IP", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", min=0, max=65_535, help="The port; 0 takes a free one.")
    ] = 8750,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Read the token here, and make none.")
    ] = None,
    tls: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate and key (PEM).")
    ] = None,
    as_json: Json = False,
) -> None:
    from ...acquisition.daemon.serving import serving
    from ...evaluation.config.submissions import OperatorsBench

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
