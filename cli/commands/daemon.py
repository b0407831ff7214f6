import logging
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..flags import ConfigFlags, Json
from ..output import show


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
    from ...evaluation.configuring.submissions import OperatorsBench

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
