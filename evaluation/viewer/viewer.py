"""One set of traces, or one result, and all that the page may ask about it."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any

from ...analysis import figures
from ...analysis.variables import Variable
from ...errors import InputError, notices
from ...errors.wording import counted
from ...traces import TraceSet
from ...traces.inputs.groups import group_labels, has_two_groups, is_two_sets
from ..findings import EMULATED, MODELLED
from . import measuring, panels
from .background import BackgroundPass
from .panels import Panel
from .result_folder import ResultFolder
from .source import TraceFiles

# Each curve of a pass is held whole.
MOST_SAMPLES_FOR_PASSES = 1 << 22
# Two pages may each wait for a place.
PLACES_KEPT = 2


class Viewer:
    """It has `traces`, `results` or both. With a `variable`, it measures that one's SNR."""

    def __init__(
        self,
        source: TraceFiles,
        traces: TraceSet | None,
        results: ResultFolder | None = None,
        variable: tuple[str, str] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.source, self.traces, self.results = source, traces, results
        self.notes, self._variable = list(notes), variable
        self._saved = [*results.scores, *results.means * (not traces)] if results else []
        self._places: dict[range, BackgroundPass[dict[str, Any]]] = {}
        self._passes: list[BackgroundPass[list[Panel]]] | None = None
        self._lock, self.grouped = threading.Lock(), False
        if traces:
            try:
                self.grouped = has_two_groups(traces)
            except InputError as error:
                traces.warn(notices.groups_not_shown(error))
            if variable:
                Variable.parse_run(*variable, traces).usable(traces)

    def close(self) -> None:
        with self._lock:
            for each in (*(self._passes or ()), *self._places.values()):
                each.stop()

    def overview(self) -> dict[str, Any]:
        traces, results = self.traces, self.results
        saved = results.results if results else {}
        warnings = [each.message for each in traces.warnings] if traces else []
        warnings += [each["message"] for each in saved.get("warnings", ())]
        facts = {
            "name": str(results.path) if results else self._opened().name,
            "notes": [*self.notes, *self._limits()],
            "warnings": list(dict.fromkeys(warnings)),
            "verdict": results and results.verdict,
            "is_leak": saved.get("verdict") == "leak",
            "evidence": results.evidence if results else [],
        }
        if not traces:
            start = min(int(each.positions[0]) for each in self._saved)
            stop = max(int(each.positions[-1]) for each in self._saved) + 1
            return facts | {"start": start, "stop": stop, "label": "sample", "traces": None}
        return facts | {
            "start": traces.axis.start,
            "stop": traces.axis.stop,
            "label": figures.sample_label(traces.axis, traces.scale),
            "traces": {
                "size": f"{counted(len(traces), 'trace')} of {traces.n_samples:,} samples",
                "first": 0 if is_two_sets(traces) else traces.input_range().start,
            },
        }

    def _limits(self) -> list[str]:
        traces, saved = self.traces, self.results.results if self.results else {}
        target, notes = traces.origin.target if traces else None, []
        if "emulated" in saved or (target and target.emulated):
            notes.append(EMULATED)
        elif saved.get("modelled") or (target and target.modelled):
            notes.append(MODELLED)
        if traces and len(traces) > 1 and traces.n_samples > MOST_SAMPLES_FOR_PASSES:
            notes.append(
                f"Means, t and SNR are measured on up to {MOST_SAMPLES_FOR_PASSES:,} samples. "
                "Choose those with --samples or --sum."
            )
        elif traces and len(traces) > 1 and not self.grouped and not self.results:
            notes.append("There is no t, since the traces are not in two groups; see --groups.")
        return notes

    def progress(self) -> dict[str, Any]:
        """Start the passes when first asked, which the page does after its first picture."""
        with self._lock:
            if self._passes is None:
                self._passes = [BackgroundPass(self._opened(), each) for each in self._measures()]
        running = any(each.is_running for each in self._passes)
        return {
            "running": running,
            "done": [each.n_done for each in self._passes],
            "errors": [each.error for each in self._passes if each.error],
        }

    def _measures(self) -> list[Callable[[TraceSet], list[Panel]]]:
        traces = self.traces
        if not traces or len(traces) < 2 or traces.n_samples > MOST_SAMPLES_FOR_PASSES:
            return []
        with_t = self.grouped and not (self.results and self.results.means)
        groups = partial(
            measuring.measure_groups, total=len(traces), grouped=self.grouped, with_t=with_t
        )
        if not self._variable:
            return [groups]
        name, model = self._variable
        return [
            partial(measuring.measure_snr, total=len(traces), variable=name, model=model),
            groups,
        ]

    def _panels(self) -> list[Panel]:
        measured = (each.latest or () for each in self._passes or ())
        return [*self._saved, *chain(*measured)]

    def curves(self, window: range, points: int, numbers: Sequence[int]) -> list[dict[str, Any]]:
        shown = [each.shown(window, points) for each in self._panels()]
        if not (traces := self.traces):
            return shown
        rows = {number: self._row(number) for number in numbers}
        curves = [
            panels.trace_curve(traces, row, f"trace {number}{self._group_of(row)}", window, points)
            for number, row in rows.items()
        ]
        label = f"signal ({figures.amplitude_unit(traces.scale)})"
        gaps = measuring.gaps_of(traces.axis)
        chosen = Panel("Traces", label, "", (), {}, untested=gaps).shown(window, points)
        shown.insert(0, chosen | {"curves": curves})
        return [each | {"width": max(each["width"], traces.axis.step)} for each in shown]

    def spectrogram(self, window: range, number: int) -> dict[str, Any]:
        return panels.spectrogram(self._opened(), self._row(number), window)

    def place(self, sample: int, width: int = 1) -> dict[str, Any]:
        """Return what is known of a sample, and start the pass for its distributions.

        Those are of the sum of `width` samples from there on.
        """
        if not (traces := self.traces) or len(traces) < 2:
            return self._known_at(sample) | {"running": False, "distributions": None, "error": None}
        positions = traces.axis.positions()
        column = bisect_right(positions, sample) - 1
        if column < 0 or sample not in traces.axis.behind(column, column + 1):
            raise InputError(f"sample {sample} is not among those in use, {traces.axis}.")
        columns = range(column, max(column + 1, bisect_left(positions, positions[column] + width)))
        with self._lock:
            if columns not in self._places:
                if len(self._places) == PLACES_KEPT:
                    self._places.pop(next(iter(self._places))).stop()
                measure = partial(
                    measuring.measure_distributions,
                    total=len(traces),
                    grouped=self.grouped,
                    columns=columns,
                )
                self._places[columns] = BackgroundPass(traces, measure)
            found = self._places[columns]
        name = measuring.summed(traces, columns).axis.describe(0)
        facts = self._known_at(positions[column]) | {"name": name, "running": found.is_running}
        if len(columns) > 1:
            facts["instruction"] = None
        return facts | {"distributions": found.latest, "error": found.error}

    def _known_at(self, sample: int) -> dict[str, Any]:
        # Scores share a label, and their titles tell them apart.
        values = [
            (each.title if each.thresholds else each.label, each.values_at(sample))
            for each in self._panels()
        ]
        return {
            "name": f"sample {sample}",
            "instruction": self._instruction_at(sample),
            "values": [{"label": label, "values": own} for label, own in values if own],
        }

    def _instruction_at(self, sample: int) -> str | None:
        return (self.results and self.results.instruction_at(sample)) or self._namer(sample)

    @cached_property
    def _namer(self) -> Callable[[int], str | None]:
        if self.traces and self.traces.origin.target.modelled:
            from ..instructions import instruction_namer  # It loads the virtual bench.

            with suppress(InputError):  # The emulator is an extra, and all else works without it.
                return instruction_namer(self.traces)
        return lambda _: None

    def _opened(self) -> TraceSet:
        if not self.traces:
            raise InputError("these results came without their traces.")
        return self.traces

    def _row(self, number: int) -> int:
        """Traces count as in the input. Two sets count on from the first through the second."""
        traces = self._opened()
        if is_two_sets(traces):
            if 0 <= number < len(traces):
                return number
        elif (row := traces.row_from(number)) < traces.row_from(number + 1):
            return row
        raise InputError(f"trace {number} is not among those in use. Choose another.")

    def _group_of(self, row: int) -> str:
        if not self.grouped:
            return ""
        traces = self._opened()
        one = traces.read(slice(row, row + 1), slice(0), columns=("group",))
        own = f", its trace {one.indices[0]}" * is_two_sets(traces)
        return f" (group {group_labels(one.columns['group'])[0]}{own})"
