"""`view`, which serves the viewer until Ctrl-C."""

import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

from ...analysis.variables import ModelName
from ...errors import InputError
from ...evaluation.inputs import GroupSettings, SummedReadSettings
from ...evaluation.viewer.opening import open_viewer
from ...evaluation.viewer.source import TraceFiles
from ...runtime.output import uninterrupted
from ...runtime.settings import Option
from ...runtime.threads import thread_count
from ...runtime.web.server import http_server, listen, new_token, require_web
from ..output import Json, show

# Each thread has room of its own, and more of them would also take larger batches.
MOST_THREADS = 4


def view(
    traces: Annotated[
        list[str],
        Argument(metavar="TRACES|RESULTS", help="Traces, a campaign, or the folder of a report."),
    ],
    *,
    results: Annotated[
        Path | None, Option("Show this report's curves over the traces that it is of.", "DIR")
    ] = None,
    variable: Annotated[
        str | None, Option("Show the SNR of this variable, as `snr` takes it.", "NAME:B")
    ] = None,
    model: ModelName = "value",
    port: Annotated[int, Option("The port; 0 takes a free one.", "N", least=0, most=65_535)] = 0,
    grouping: GroupSettings,
    reading: SummedReadSettings,
    as_json: Json = False,
) -> None:
    """It writes no file, and its page loads nothing from elsewhere. Means, t and SNR are measured
    on traces of up to 4,194,304 samples; longer ones are only drawn. An emulation's folder has
    traces to show only after `emulate --save`.

    The JSON has `url` and `token`.
    """
    require_web("viewer")
    from ...evaluation.viewer.api import build_api

    source, token = TraceFiles(traces, grouping, reading), new_token()
    with (
        listen("127.0.0.1", port) as listener,
        closing(open_viewer(source, results, (variable, model) if variable else None)) as viewer,
        http_server(build_api(viewer), listener, token.encode()) as (url, server),
    ):
        os.environ["LEAKGAUGE_THREADS"] = str(min(thread_count(), MOST_THREADS))
        # A browser sends this as the password of HTTP Basic, and never as part of the address.
        link = url.replace("//", f"//viewer:{token}@")
        text = f"Open {link}\nThe link holds this run's token. Ctrl-C stops the viewer."
        warnings = viewer.traces.warnings if viewer.traces else ()
        show(text, {"url": url, "token": token}, warnings, as_json=as_json)
        # The first read loads a kernel, which can happen while the browser loads its charts.
        # LLVM's callbacks would swallow a Ctrl-C. An error is for the page to show.
        with suppress(InputError), uninterrupted():
            if viewer.traces:
                viewer.traces.read(slice(1), slice(1), columns=())
        while server.is_alive():
            time.sleep(0.1)
        raise RuntimeError("the viewer's server has died")
