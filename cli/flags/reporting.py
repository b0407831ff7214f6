"""The flags that say where an analysis's findings go, and what its report puts on record."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from ..output import show_findings
from .options import Force, Json

if TYPE_CHECKING:
    from ...evaluation import Findings
    from ...traces import TraceSet


@dataclass(frozen=True)
class ReportFlags:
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
            from ...evaluation import report

            report.require_room(self.output, sets, overwrite=self.force)

    def deliver(
        self, findings: "Findings", data: Mapping[str, Any], *, fail_on_leak: bool = False
    ) -> None:
        """Write the report if one is wanted, and print the findings, or `data` as JSON."""
        command = self.context.obj
        if self.output:
            from ...evaluation import report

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
