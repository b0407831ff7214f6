"""The report: one self-contained page, with its figures, data and record beside it.

They are written all together, or not at all.
"""

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ...analysis.figures import as_png
from ...errors import InputError
from ...runtime.keys import without_keys
from ...runtime.output import require_free, staged_folder
from ...traces import TraceSet
from ...traces.traceset import USUAL_GROUPS
from ..findings import RESULTS, Findings
from .record import ReportRecord, Rerun, facts_of, files_in

# All that a report can hold: one that replaces it leaves none of these behind.
FIGURES = (
    *(*RESULTS, "alignment", "means", "convergence", "measurements", "exact-information"),
    *("exact-measurements", "ttest-kept", "ttest-curve", "cpa-ranks", "cpa-experiments"),
    *("attack-ranks", "attack-experiments", "bracket-templates", "ttest-halves"),
)
FILES = (
    *("report.html", "results.json", "repeat.toml", "listing.txt", "record.json", "inputs.sha256"),
    *(f"{name}.h5" for name in RESULTS if name != "bound"),
    *(f"figures/{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")),
)


def require_room(folder: Path, sets: Iterable[TraceSet | None], *, overwrite: bool) -> None:
    """Refuse a folder that holds a report already, before the work is done."""
    if folder.suffix.lower() in (".pdf", ".html", ".htm") and not folder.is_dir():
        raise InputError(
            f"{folder} names a file, but a report is a folder. Use -o {folder.with_suffix('')}, "
            "which will hold report.html. For a PDF, print that from a browser."
        )
    inputs = [path for traces in sets if traces for path in traces.origin.files]
    require_free([folder / name for name in FILES], overwrite=overwrite, inputs=inputs)


def write_report(
    findings: Findings,
    folder: Path,
    rerun: Rerun,
    *,
    source: dict[str, Any] | None = None,
    overwrite: bool = False,
    **stated: Any,
) -> None:
    """`stated` are the keys of a config's `[record]`, and `source` a command's `[input]`."""
    recorded = ReportRecord.of(findings, named=[*rerun.files, *files_in(source)], **stated)
    found = {"headline": findings.headline, "place": findings.summary.place}
    for_viewer = {"input": source, "n_traces": findings.traces and len(findings.traces), **found}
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
            "report.html": _page(findings, images, recorded, rerun),
            "results.json": json.dumps(findings.to_json(), indent=2, allow_nan=False) + "\n",
            "record.json": json.dumps(asdict(recorded) | without_keys(for_viewer), indent=2) + "\n",
            "repeat.toml": rerun.config,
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


def _page(findings: Findings, images: dict[str, str], record: ReportRecord, rerun: Rerun) -> str:
    """Each template sees `findings`, its fields and results by name, and `figure(name, text)`."""

    def figure(name: str, text: str) -> Markup:
        return Markup('<img src="data:image/png;base64,{}" alt="{}">').format(images[name], text)

    return _page_template().render(
        vars(findings) | {name: getattr(findings, name) for name in (*RESULTS, "assessment")},
        figures=list(images),
        findings=findings,
        figure=figure,
        summary=findings.summary,
        sets={role: facts_of(traces) for role, traces in findings.sets.items()},
        record=record,
        rerun=rerun,
    )


@cache
def _page_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_keep_numbers_whole,
    )
    environment.filters |= {"count": "{:,}".format, "powers": _raise_powers}
    environment.globals |= {"usual_groups": USUAL_GROUPS}
    return environment.get_template("report.html")


def _keep_numbers_whole(value: Any) -> Any:
    """A browser would end a line inside 1e-05."""
    if type(value) is not str:
        return value
    return _marked(r"-?\b\d[\d.]*e-\d+\b", r'<span class="whole">\g<0></span>', value)


def _raise_powers(text: str) -> Markup:
    return _marked(r"\b2\^(\d+(?:\.\d+)?)", r"2<sup>\1</sup>", _keep_numbers_whole(text))


def _marked(pattern: str, markup: str, text: str) -> Markup:
    return Markup(re.sub(pattern, markup, str(escape(text))))
