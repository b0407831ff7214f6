"""What `view` is given: traces, a campaign, or a folder of results that leads to its traces."""

import os
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ...runtime.keys import LEFT_OUT
from ...runtime.sections import settings_in
from ...traces import TraceSet
from ...traces.inputs.files import holds_results
from ...traces.store import campaign_files
from ...traces.views.history import records
from ..inputs import GroupSettings, SummedReadSettings
from .listed_inputs import ListedInputs, require_local
from .result_folder import ResultFolder, reading
from .source import TraceFiles
from .viewer import Viewer

CAMPAIGN_FOLDER = "traces"


def open_viewer(
    source: TraceFiles, folder: Path | None = None, variable: tuple[str, str] | None = None
) -> Viewer:
    """`source` names a folder of results, or traces that those in `folder` are of."""
    first, is_alone = Path(source.files[0]), len(source.files) == 1
    if is_alone and not folder and holds_results(first):
        if source != TraceFiles(source.files):
            raise InputError(
                f"{first} holds results, which say how their traces were read. Leave out the "
                f"flags for traces, or name the traces, and add --results {first}."
            )
        return _of_results(ResultFolder.read(first), variable)
    if is_alone and (campaign := _campaign_in(first)):
        source = replace(source, files=campaign.files)
    traces, results = source.open(), folder and ResultFolder.read(folder)
    _require_same_samples(traces, results)
    notes = []
    if results and (difference := _difference(traces, results)):
        notes = [f"The saved curves are not of these traces as they are shown: {difference}"]
    return Viewer(source, traces, results, variable, notes)


def _of_results(results: ResultFolder, variable: tuple[str, str] | None) -> Viewer:
    try:
        source, traces = _traces_behind(results)
        _require_same_samples(traces, results)
    except InputError as error:
        note = (
            f"The traces behind {results.path} are not shown: {error} To see them, run "
            "`leakgauge view TRACES --results DIR` with the flags that read them."
        )
        if variable or not results.scores:
            raise InputError(note) from error
        return Viewer(TraceFiles([]), None, results, notes=[note])
    return Viewer(source, traces, results, variable)


def _campaign_in(folder: Path) -> TraceFiles | None:
    """`evaluate` and the daemon keep a campaign's stores in a folder of its own."""
    inner = folder / CAMPAIGN_FOLDER
    return TraceFiles([str(inner)]) if os.path.isdir(inner) and campaign_files(inner) else None  # noqa: PTH112


def _traces_behind(results: ResultFolder) -> tuple[TraceFiles, TraceSet]:
    """Open the traces that a result is of, as they were tested."""
    # A config's schema loads every analysis, which plain traces need not wait for.
    from ..config.loading import anchor_paths, parsed, validated
    from ..config.schema import Config
    from ..report.record import texts_in

    table, repeat = {"input": results.record.get("input")}, results.path / "repeat.toml"
    if repeat.is_file():
        table |= parsed(repeat.read_text(encoding="utf-8", errors="replace"), repeat)
    # The other sections may name code, which looking at a folder must not run.
    wanted = {key: table[key] for key in ("input", "process") if table.get(key)}
    with reading(results.path / "record.json"):
        directory = Path(results.record.get("directory", ""))
    require_local([str(directory), *texts_in(wanted)])
    anchor_paths(wanted, directory)
    config = validated(Config, wanted, str(results.path), "")
    if given := config.input:
        if given.key == LEFT_OUT:
            given = given.model_copy(update={"key": None})
        files = [given.traces] if isinstance(given.traces, str) else given.traces
        flags = settings_in(given, GroupSettings), settings_in(given, SummedReadSettings)
        source = TraceFiles(files, *flags)
    elif not (source := _campaign_in(results.path)):
        hint = " An emulation keeps them only with --save." * ("emulated" in results.results)
        raise InputError(f"the folder does not say where they are.{hint}")
    source = replace(source, steps=config.process)
    listed, references = (
        ListedInputs(results),
        (getattr(s, "reference", None) for s in source.steps),
    )
    grouping = source.grouping.groups, source.grouping.against
    for name in texts_in([source.files, grouping, source.reading.columns, [*references]]):
        listed.require(name)
    traces = source.open()
    listed.require_unchanged(traces.origin.files)
    if difference := _difference(traces, results):
        raise InputError(difference)
    return source, traces


def _difference(traces: TraceSet, results: ResultFolder) -> str | None:
    if (tested := results.record.get("n_traces") or len(traces)) != len(traces):
        return f"{traces.name} has {len(traces):,} traces, and the test had {tested}."
    if len(results.results.get("processing", records(traces))) != len(records(traces)):
        return "the tested ones were aligned or filtered otherwise."
    return None


def _require_same_samples(traces: TraceSet, results: ResultFolder | None) -> None:
    """A result's curves would lie over the wrong samples of a copy that was cut or summed."""
    for panel in results.scores[:1] if results else ():
        first, last = panel.positions[0], panel.positions[-1]
        if first != traces.axis.start or last >= traces.axis.stop:
            raise InputError(
                f"the results cover samples {first} to {last}, but {traces.name} has "
                f"{traces.axis}. Give the traces and the --samples that were tested."
            )
