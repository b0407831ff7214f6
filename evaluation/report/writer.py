"""Writes the page, the figures and the results into a folder, all of them or none."""

import base64
import json
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from ...analysis.information.bounds import ASSUMPTIONS
from ...traces import TraceSet
from ...traces.staging import require_free, staged_folder
from ..findings import MODELLED, Findings

if TYPE_CHECKING:
    from ...analysis.figures import Plot

FIGURES = ("means", "ttest", "snr", "information", "measurements")
FILES = (
    *("report.html", "results.json", "repeat.toml", "ttest.h5", "snr.h5"),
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
    overwrite: bool = False,
) -> None:
    """`config` (TOML) or `command` (its words) says how to repeat the run."""
    with staged_folder(folder, overwrite=overwrite) as stage:
        (stage / "figures").mkdir()
        images = {}
        for name, plot in _plots(findings).items():
            png = plot.png()
            (stage / "figures" / f"{name}.png").write_bytes(png)
            plot.savefig(stage / "figures" / f"{name}.pdf")
            images[name] = base64.b64encode(png).decode()
        if findings.ttest:
            findings.ttest.save(stage / "ttest.h5")
        if findings.snr:
            findings.snr.save(stage / "snr.h5")
        texts = {
            "report.html": _page(findings, images, config, command),
            "results.json": json.dumps(findings.to_json(), indent=2, allow_nan=False) + "\n",
            "repeat.toml": config,
        }
        for name, text in texts.items():
            if text is not None:
                (stage / name).write_text(text, encoding="utf-8", errors="replace")
        outdated = [name for name in FILES if not (stage / name).exists()]
    # An earlier report's figure must not pass for one of this run.
    remove_report(folder, outdated if overwrite else ())


def remove_report(folder: Path, names: Iterable[str] = FILES) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _plots(findings: Findings) -> dict[str, "Plot"]:
    # matplotlib takes a while to import.
    from ...analysis.detection.plots import plot_means
    from ...analysis.information.plots import plot_information

    plots = {}
    if findings.ttest:
        plots |= {"means": plot_means(findings.ttest), "ttest": findings.ttest.plot()}
    if findings.snr:
        plots["snr"] = findings.snr.plot()
    if findings.bound and findings.bound.log2_traces:
        plots["information"] = plot_information(findings.bound)
        plots["measurements"] = findings.bound.plot()
    return plots


def _page(
    findings: Findings, images: dict[str, str], config: str | None, command: Sequence[str]
) -> str:
    files = resources.files("leakgauge.evaluation.report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["count"] = "{:,}".format
    template = environment.from_string((files / "report.html").read_text(encoding="utf-8"))
    sets = {"Tested": findings.traces, "Profiled": findings.profile_traces}
    return template.render(
        **vars(findings),
        sets={role: _facts(traces) for role, traces in sets.items() if traces},
        warnings=findings.warnings,
        modelled=findings.modelled and MODELLED,
        assumptions=ASSUMPTIONS,
        images=images,
        config=config,
        command=subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command),
        style=(files / "report.css").read_text(encoding="utf-8"),
        version=version("leakgauge"),
        date=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )


def _facts(traces: TraceSet) -> dict[str, Any]:
    provenance, target, axis = traces.origin.provenance, traces.origin.target, traces.axis
    instrument = provenance.get("instrument")
    used = traces.input_range()
    facts = {
        "Source": traces.name,
        "Traces": f"{len(traces):,}" + (f" ({used.start}:{used.stop})" if used.start else ""),
        "Samples": f"{axis.start}:{axis.stop}"
        + (f", in sums of {axis.step}" if axis.step > 1 else f", {traces.dtype}"),
        "Target": target.get("description"),
        "Masks": provenance.get("masks"),
        "Scope": instrument.get("identity") if isinstance(instrument, dict) else None,
    }
    return {name: value for name, value in facts.items() if value}
