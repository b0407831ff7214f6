"""Why a culprit leaks: the model, the values that met, and the calls that led there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...analysis.results import json_of, json_value
from ...emulation.arch.effects import ADDRESS_BUS, MEMORY_BUS
from ...emulation.arch.leakage import LeakageTerm, narrowed, weighed
from ...emulation.calling.calls import Replay
from ...emulation.leakage_traces import TIME, EmulatedTraces, tasks
from ...emulation.listing import Listing, ListingEntry, ValueOrigins
from ...emulation.random_paths import RandomPaths
from ...emulation.recorder.recording import Recording
from ...runtime.threads import in_threads
from .culprits import Culprit, InputTest
from .together import InstructionProbe

# An instruction has several terms. So many traces tell which of them leaks, or a few if the leak
# has a clear t in those.
TRACES, FEW, CLEAR = 16_384, 1_024, 8
MOST_EXPLAINED = 200
BUSES = {MEMORY_BUS: "the memory bus", ADDRESS_BUS: "the address bus"}
TIMED = ", since the time that its path took tells of the mask"


class ValueSource(NamedTuple):
    """A value, and the instruction that made it. That is None for one that the caller left."""

    value: str
    entry: ListingEntry | None
    in_first_call: bool  # It is left over, and the culprit lies in the second.

    def __str__(self) -> str:
        if not self.entry:
            return f"{self.value}, as it was at the call"
        place = self.entry.source or f"{self.entry.address:#x}"
        call = " in the call before" * self.in_first_call
        return f"{self.value}, from `{self.entry.instruction}` ({place}){call}"


@dataclass(frozen=True)
class Cause:
    """What one instruction of a culprit leaks. `callers` has the innermost first."""

    entry: ListingEntry
    model: str
    where: str
    values: tuple[ValueSource, ...]
    callers: tuple[ListingEntry, ...]

    @property
    def called_from(self) -> str:
        return ", from ".join(
            f"{each.function} ({each.source or hex(each.address)})" for each in self.callers
        )

    def to_json(self) -> dict[str, Any]:
        values = [{"value": each.value, "from": json_value(each.entry)} for each in self.values]
        own = json_of(self, "model", "where", "callers")
        return {"address": self.entry.address, **own, "values": values}


class Causes:
    """Explains the first of some culprits, when first asked: it takes more traces."""

    def __init__(
        self,
        sets: Mapping[InputTest, EmulatedTraces],
        apart: Replay,
        paths: RandomPaths,
        listing: Listing,
        culprits: Sequence[Culprit],
    ) -> None:
        self._sets, self._paths, self._listing, self._apart = sets, paths, listing, apart
        self._replay = next(iter(sets.values())).replay
        self._culprits = [each for each in culprits if each.trial][:MOST_EXPLAINED]
        self._steps = sorted({probe.step for each in self._culprits for probe in each.probes})
        self._read: dict[tuple[InputTest, int | None, int], np.ndarray] = {}
        self._origins: dict[Recording, ValueOrigins] = {}
        self._found: dict[Culprit, tuple[Cause, ...]] = {}

    def of(self, culprit: Culprit) -> tuple[Cause, ...]:
        """Return a cause for each of its instructions."""
        if culprit not in self._found and culprit in self._culprits:
            self._found[culprit] = tuple(self._cause(culprit, each) for each in culprit.probes)
        return self._found.get(culprit, ())

    def _cause(self, culprit: Culprit, probe: InstructionProbe) -> Cause:
        is_unequal = probe.model.startswith("unequal")
        beside = narrowed(probe.model) or self._replay.models
        models = weighed(beside) if is_unequal else _models(probe)
        # Where values come from depends on the path, so one run that passes here is followed.
        run, steps = self._paths.through(probe.step)
        if run not in self._origins:
            self._origins[run] = ValueOrigins(self._replay.along(run))
        origins, own = self._origins[run], int(np.searchsorted(steps, probe.step))
        terms, number = origins.terms(own, models), 0
        if len(terms) > 1:
            number = max(range(len(terms)), key=lambda at: self._strength(culprit, probe, at))
        second = run.second_call
        values = tuple(
            ValueSource(
                value,
                None if step is None else self._listing[steps[step]],
                second is not None and step is not None and step < second < own,
            )
            for term in terms[number : number + 1]
            for value, step in origins.met(own, term)
        )
        return Cause(
            self._listing[probe.step],
            "unequal" if is_unequal or not terms else terms[number].model,
            where_of(terms[number]) + TIMED * probe.model.endswith(TIME) if terms else "",
            values,
            tuple(self._listing[steps[step]] for step in origins.callers(own)),
        )

    def _strength(self, culprit: Culprit, probe: InstructionProbe, term: int) -> float:
        """Return |z| of the culprit's product, with one term in the place of the whole probe."""
        assert culprit.trial
        fixed = culprit.trial.fixed
        others = [*culprit.probes] if culprit.probes[1:] else [probe] * culprit.order
        others.remove(probe)
        count = len(self._sets[culprit.trial])
        count = min(count, FEW if culprit.t**2 * FEW / count > CLEAR**2 else TRACES)
        product = self._centred(fixed, probe, term, count)
        for each in others:
            product = product * self._centred(fixed, each, None, count)
        groups = self._sets[InputTest(fixed, probe.model)].column("group", slice(0, len(product)))
        signs = groups - groups.mean()
        return abs(float(signs @ product)) / (float(product.std()) or 1)

    def _centred(
        self, fixed: str, probe: InstructionProbe, term: int | None, count: int
    ) -> np.ndarray:
        if (key := (InputTest(fixed, probe.model), term, count)) not in self._read:
            traces = self._sets[key[0]]
            replay = self._apart.counting(_models(probe), only=term).varying(traces.fixed or ())
            window, is_timed = slice(0, self._steps[-1] + 1), probe.model.endswith(TIME)

            def read(rows: slice) -> tuple[np.ndarray, list[np.ndarray]]:
                own = replay.run(traces.secrets(rows), rows, window, masks=traces.masks).samples
                times = [(each >= 0).cumsum()[self._steps] for each in own] if is_timed else []
                return own[:, self._steps], times

            parts, times = zip(
                *in_threads(read, tasks(replay, slice(0, count), window)), strict=True
            )
            self._read[key] = _less_mean(np.vstack(parts), ran := np.vstack(parts) >= 0)
            if is_timed:
                self._read[key] *= np.sign(_less_mean(np.vstack(times), ran))
        return self._read[key][:, self._steps.index(probe.step)]


def _less_mean(values: np.ndarray, ran: np.ndarray) -> np.ndarray:
    """Centre each column on the traces that ran its step. The others get 0."""
    means = (values * ran).sum(axis=0) / np.maximum(ran.sum(axis=0), 1)
    return (values - means.astype(np.float32)) * ran


def _models(probe: InstructionProbe) -> list[str]:
    return [each for each in probe.model.split(",") if each != TIME]


def where_of(term: LeakageTerm) -> str:
    if term.old is None:
        return "an address" if term.model == "address" else "a value"
    if term.model == "distance":
        return "an overwrite in memory" if term.slot is None else "an overwrite of a register"
    return BUSES.get(term.slot or 0, "an operand bus")
