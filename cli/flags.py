"""Flags that several commands share. `app` spreads each dataclass into its fields."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from .output import show_findings

if TYPE_CHECKING:
    from ..evaluation import Findings
    from ..evaluation.config.schema import Config
    from ..traces import TraceSet

Traces = Annotated[
    list[str],
    Argument(metavar="TRACES...", help="Files, a folder or a glob, read in natural order as one."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace an earlier output.")]
FailOnLeak = Annotated[
    bool,
    Option("--fail-on-leak", help="Exit with status 1 unless the test passes without a caveat."),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask scheduler, whose workers read the files."),
]


@dataclass(frozen=True)
class ConfigFlags:
    """The flags that name a config, and change it."""

    source: Annotated[
        str, Argument(metavar="CONFIG", help="A TOML file, or a name from `leakgauge configs`.")
    ]
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="SECTION.KEY=VALUE", help="Override a value. May be repeated."),
    ] = None

    def load(self) -> "Config":
        from ..evaluation import load_config

        return load_config(self.source, self.overrides or ())


@dataclass(frozen=True)
class RunFlags:
    """Where a pass runs, and where it keeps its progress."""

    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the pass here, and go on from here if the file exists."),
    ] = None
    scheduler: Scheduler = None

    def applied(self) -> AbstractContextManager[None]:
        from ..analysis.runner import running

        return running(checkpoint=self.checkpoint, scheduler=self.scheduler)


@dataclass(frozen=True)
class ReportFlags:
    """Where the findings go, and what their report puts on record."""

    context: Context
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Write a report into this folder."),
    ] = None
    device: Annotated[
        str | None, Option(metavar="TEXT", help="For the report: the device under test.")
    ] = None
    operator: Annotated[
        str | None, Option(metavar="TEXT", help="For the report: who answers for it.")
    ] = None
    no_hashes: Annotated[
        bool,
        Option("--no-hashes", help="For the report: do not read the inputs again to hash them."),
    ] = False
    force: Force = False
    as_json: Json = False

    def require_room(self, *sets: "TraceSet | None") -> None:
        """Refuse a taken folder before the work."""
        if self.output:
            from ..evaluation import report

            report.require_room(self.output, sets, overwrite=self.force)

    def deliver(
        self, findings: "Findings", data: Mapping[str, Any], *, fail_on_leak: bool = False
    ) -> None:
        """Write the report if one is wanted, and print the findings, or `data` as JSON."""
        command = self.context.obj
        if self.output:
            from ..evaluation import report

            findings = replace(findings, folder=self.output)
            report.write_report(
                findings,
                self.output,
                command=command,
                device=self.device,
                operator=self.operator,
                hashes=not self.no_hashes,
                overwrite=self.force,
            )
        show_findings(
            findings, data, as_json=self.as_json, fail_on_leak=fail_on_leak, command=command
        )
