"""What the commands that analyse traces share. `app` spreads each dataclass into its fields."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit

from .. import analysis
from ..evaluation import report
from ..evaluation.findings import Findings
from ..runtime.settings import Option
from ..traces import TraceSet
from .output import LEAK_FOUND, Force, Json, show

Traces = Annotated[
    list[str],
    Argument(metavar="TRACES", help="Files, a folder or a glob, read in natural order as one."),
]
FailOnLeak = Annotated[bool, Option("Exit with status 1 unless the test passes without a caveat.")]
Scheduler = Annotated[
    str | None, Option("Run on this Dask scheduler, whose workers read the files.", "ADDRESS")
]
# The flags that name what a run writes.
OF_THIS_RUN = "output", "force", "save", "checkpoint"


@dataclass(frozen=True)
class RunFlags:
    """Where a pass runs, and where it keeps its progress."""

    checkpoint: Annotated[
        Path | None,
        Option("Save the progress in this file, and go on from it if it exists.", "FILE"),
    ] = None
    scheduler: Scheduler = None

    def applied(self) -> AbstractContextManager[None]:
        return analysis.running(checkpoint=self.checkpoint, scheduler=self.scheduler)


@dataclass(frozen=True)
class ReportFlags:
    """Where the findings go, and what their report puts on record."""

    context: Context
    output: Annotated[Path | None, Option("Write a report into this folder.", "DIR")] = None
    device: Annotated[str | None, Option("For the report: the device under test.", "TEXT")] = None
    operator: Annotated[str | None, Option("For the report: who answers for it.", "TEXT")] = None
    probe: Annotated[str | None, Option("For the report: notes on the probe.", "TEXT")] = None
    no_hashes: Annotated[
        bool, Option("For the report: do not read the inputs again to hash them.")
    ] = False
    force: Force = False
    as_json: Json = False

    def require_room(self, *sets: TraceSet | None) -> None:
        """Refuse a taken folder before the work."""
        if self.output:
            report.require_room(self.output, sets, overwrite=self.force)

    def _rerun(self) -> report.Rerun:
        """The same command, which writes into a new folder and touches no file of this run."""
        flags = {flag: each for each in self.context.command.params for flag in each.opts}
        program, name, *given = self.context.obj
        words, rest = (
            [program, name, "-o", f"{self.output and self.output.resolve().name}-again"],
            iter(given),
        )
        for word in rest:
            head = word.partition("=")[0] if word.startswith("--") else word[:2]
            flag = flags.get(head) if word.startswith("-") else None
            has_value = flag and word == head and not getattr(flag, "is_flag", False)
            taken = [word, *islice(rest, 1 if has_value else None if word == "--" else 0)]
            words += [] if flag and flag.name in OF_THIS_RUN else taken
        unlisted = (*OF_THIS_RUN, "device", "operator", "probe", "as_json")
        settings = {key: each for key, each in self.context.params.items() if key not in unlisted}
        return report.Rerun(words=words, settings=settings)

    def deliver(
        self,
        findings: Findings,
        data: Mapping[str, Any],
        *,
        fail_on_leak: bool = False,
        source: dict[str, Any] | None = None,
    ) -> None:
        """Write the report if one is wanted, and print the findings, or `data` as JSON.

        `source` has the keys of a config's `[input]`, by which `view` opens the traces again.
        """
        command = self.context.obj
        if self.output:
            findings = replace(findings, folder=self.output)
            report.write_report(
                findings,
                self.output,
                self._rerun(),
                source=source,
                device=self.device,
                operator=self.operator,
                probe=self.probe,
                hashes=not self.no_hashes,
                overwrite=self.force,
            )
        show_findings(
            findings, data, as_json=self.as_json, fail_on_leak=fail_on_leak, command=command
        )


def show_findings(
    findings: Findings,
    data: Mapping[str, Any],
    *,
    as_json: bool,
    fail_on_leak: bool = False,
    command: Sequence[str] = (),
) -> None:
    text, data = str(findings), {**data, "modelled": findings.modelled}
    if findings.folder:
        data["report"] = str(findings.folder / "report.html")
        text += f"\n\nReport: {data['report']}"
    show(text, data, findings.warnings, as_json=as_json, command=command)
    if not fail_on_leak:
        return
    if findings.verdict is None:
        print("--fail-on-leak fails, since nothing was tested for leakage.", file=sys.stderr)
    if findings.verdict != "not_detected":
        raise Exit(LEAK_FOUND)
    if doubts := ", ".join(findings.caveats):
        print(f"--fail-on-leak fails on a pass with caveats: {doubts}.", file=sys.stderr)
        raise Exit(LEAK_FOUND)
