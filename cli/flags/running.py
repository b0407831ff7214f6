"""The flags that say where a pass runs, and where it keeps its progress."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask scheduler, whose workers read the files."),
]


@dataclass(frozen=True)
class RunFlags:
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the pass here, and go on from here if the file exists."),
    ] = None
    scheduler: Scheduler = None

    def applied(self) -> AbstractContextManager[None]:
        from ...analysis.runner import running

        return running(checkpoint=self.checkpoint, scheduler=self.scheduler)
