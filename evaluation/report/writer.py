"""Writes the page, the figures and the results into a folder, all of them or none."""

import base64
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ...analysis.figures import as_png
from ...traces import TraceSet
from ...traces.staging import require_free, staged_folder
from ...traces.views.exclusions import copies
from ..findings import RESULTS, Findings
from .record import Record

# All that a report can hold: one that replaces it leaves none of these behind.
FIGURES = (
    *(*RESULTS, "alignment", "means", "convergence", "measurements", "exact-information"),
    *("exact-measurements", "ttest-kept", "ttest-curve", "cpa-ranks", "cpa-experiments"),
)
FILES = (
    *("report.html", "results.json", "repeat.toml", "listing.txt", "record.json", "inputs.sha256"),
    *(f"{name}.h5" for name in RESULTS if name != "bound"),
    *(f"figures/{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")),
)


def require_room(folder: Path, sets: Iterable[TraceSet | None], *, overwrite: bool) -> None:
    """Refuse a folder that holds a report already, before the work is done."""
    inputs = [path for traces in sets if traces for path in traces.origin.files]
    require_free([folder / name for name in FILES], overwrite=overwrite, inputs=inputs)


def write_report(
    findings: Findings,
    folder: Path,
    *,
    config: str | None = None,
    command: Sequence[str] = (),
    device: str | None = None,
    operator: str | None = None,
    hashes: bool = True,
    overwrite: bool = False,
) -> None:
    """`config` (TOML) or `command` (its words) says how to repeat the run."""
    excluded = {name: getattr(each, "excluded", ()) for name, each in findings.results.items()}
    recorded = Record.of(_sets(findings), excluded, device=device, operator=operator, hashes=hashes)
    with staged_folder(folder, overwrite=overwrite) as stage:
        (stage / "figures").mkdir()
        images = {}
        for name, plot in findings.plots().items():
            png = as_png(plot)
            (stage / "figures" / f"{name}.png").write_bytes(png)
            plot.set_layout_engine("none")  # The PDF keeps that layout, and saves working it out.
            plot.savefig(stage / "figures" / f"{name}.pdf")
            images[name] = base64.b64encode(png).decode()
        findings.save(stage)
        texts = {
            "report.html": _page(findings, images, recorded, config, command),
            "results.json": json.dumps(findings.to_json(), indent=2, allow_nan=False) + "\n",
            "record.json": json.dumps(recorded.to_json(), indent=2) + "\n",
            "repeat.toml": config,
        }
        for name, text in texts.items():
            if text is not None:
                (stage / name).write_text(text, encoding="utf-8", errors="replace")
        if checksums := recorded.checksums:
            (stage / "inputs.sha256").write_bytes(checksums.encode(errors="surrogateescape"))
        outdated = [name for name in FILES if not (stage / name).exists()]
    # An earlier report's figure must not pass for one of this run.
    remove_report(folder, outdated if overwrite else ())


def remove_report(folder: Path, names: Iterable[str] = FILES) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _sets(findings: Findings) -> dict[str, TraceSet]:
    sets = {"Tested": findings.traces, "Profiled": findings.profile_traces}
    return {role: traces for role, traces in sets.items() if traces}


def _page(
    findings: Findings,
    images: dict[str, str],
    record: Record,
    config: str | None,
    command: Sequence[str],
) -> str:
    """Each template sees `findings`, its fields and results by name, and `figure(name, text)`."""

    def figure(name: str, text: str) -> Markup:
        return Markup('<img src="data:image/png;base64,{}" alt="{}">').format(images[name], text)

    files = resources.files("leakgauge.evaluation.report")

    def template(name: str) -> str | None:
        return (files / name).read_text(encoding="utf-8") if (files / name).is_file() else None

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"count": "{:,}".format, "powers": _raise_powers}
    return environment.get_template("report.html").render(
        vars(findings) | {name: getattr(findings, name) for name in (*RESULTS, "assessment")},
        figures=list(images),
        findings=findings,
        figure=figure,
        sets={role: _facts(traces) for role, traces in _sets(findings).items()},
        record=record,
        config=config,
        command=subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command),
    )


def _raise_powers(text: str) -> Markup:
    return Markup(re.sub(r"\b2\^(\d+(?:\.\d+)?)", r"2<sup>\1</sup>", str(escape(text))))


def _facts(traces: TraceSet) -> dict[str, Any]:
    provenance, target, axis = traces.origin.provenance, traces.origin.target, traces.axis
    instrument = provenance.get("instrument")
    used = traces.input_range()
    facts = {
        "Source": traces.name,
        "Made from": ", then ".join(str(each["source"]) for each in copies(traces)),
        "Traces": f"{len(traces):,}" + (f" ({used.start}:{used.stop})" if used.start else ""),
        "Samples": f"{axis.start}:{axis.stop}"
        + (f", in sums of {axis.step}" if axis.step > 1 else f", {traces.dtype}"),
        "Target": target.description,
        "Masks": provenance.get("masks"),
        "Scope": instrument.get("identity") if isinstance(instrument, dict) else None,
    }
    return {name: value for name, value in facts.items() if value}
