"""Results go to standard output, as text or as one JSON object. Warnings go to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from ..errors import Notice
from .suggesting import with_command

if TYPE_CHECKING:
    from ..evaluation import Findings

LEAK_FOUND = 1


def show(
    text: str,
    data: Mapping[str, Any],
    warnings: Iterable[Notice],
    *,
    as_json: bool,
    command: Sequence[str] = (),
) -> None:
    """With the words of the `command`, a warning ends in the command that applies its remedy."""
    warnings = [with_command(notice, command) for notice in warnings]
    for notice in warnings:
        print(f"warning: {notice.message}", file=sys.stderr)
    if as_json:
        data = {**data, "warnings": [asdict(notice) for notice in warnings]}
        text = json.dumps(data, indent=2, allow_nan=False)
    print(text, flush=True)


def show_findings(
    findings: "Findings",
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
    if fail_on_leak:
        _require_pass(findings)


def _require_pass(findings: "Findings") -> None:
    if findings.verdict is None:
        print("--fail-on-leak fails, since nothing was tested for leakage.", file=sys.stderr)
    if findings.verdict != "not_detected":
        raise typer.Exit(LEAK_FOUND)
    if doubts := ", ".join(findings.caveats):
        print(f"--fail-on-leak fails on a pass with caveats: {doubts}.", file=sys.stderr)
        raise typer.Exit(LEAK_FOUND)
