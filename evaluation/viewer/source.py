"""Which traces the viewer shows, and the flags and commands that name a part of them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from ...analysis.detection.groups import is_specific
from ...runtime.settings import Settings, options_of
from ...runtime.shell import quoted
from ...traces import TraceSet
from ..inputs import GroupSettings, SummedReadSettings

OUTPUTS = {"align": " -o aligned.h5", "cut": " -o cut.h5"}


@dataclass(frozen=True)
class TraceFiles:
    """Files, the flags that read them, and a config's `[[process]]` steps."""

    files: Sequence[str]
    grouping: GroupSettings = field(default_factory=GroupSettings)
    reading: SummedReadSettings = field(default_factory=SummedReadSettings)
    steps: Sequence[Any] = ()

    def open(self) -> TraceSet:
        traces = self.grouping.open(list(self.files), self.reading)
        if not self.steps:
            return traces
        from ..config.processing import apply  # Its kernels would delay every first picture.

        return apply(self.steps, traces)

    def commands(
        self, window: range, trace: int, max_shift: int | None, *, grouped: bool
    ) -> list[dict[str, Any]]:
        """Return the flags for each use of a selection, and a whole command where one fits."""
        span, groups = f"{window.start}:{window.stop}", self.grouping.groups
        labels = GroupSettings(None if groups and is_specific(groups) else groups)
        # A recording's columns are not those of the operations in it.
        uncut = replace(self.reading, columns={}, key=None)
        align = f"--method static --window {span} --reference-trace {trace}"
        align += f" --max-shift {max_shift}" if max_shift else ""
        pattern = f"--pattern {span} --pattern-trace {trace}"
        whole = replace(self.reading, samples=None)

        def use(name: str, flags: str, *settings: Settings, fits: bool = True) -> dict[str, Any]:
            command = f"leakgauge {name} {self._words(settings)} {flags}{OUTPUTS.get(name, '')}"
            is_whole = fits and self.files and not self.steps
            return {"name": name, "flags": flags, "command": command if is_whole else None}

        test = use("ttest", f"--samples {span}", self.grouping, whole, fits=grouped)
        # A pattern's flags would name other samples of a processed trace, or a trace of either set.
        if not self.files or self.steps or self.grouping.against or self.grouping.against_dataset:
            return [test]
        return [
            test,
            use("align", align, labels, self.reading),
            use("cut", pattern, uncut, fits=self.reading.sum == 1),
        ]

    def _words(self, settings: Sequence[Settings]) -> str:
        files = (os.curdir + os.sep + name if name.startswith("-") else name for name in self.files)
        return " ".join(chain(map(quoted, files), *map(_flags, settings)))


def _flags(settings: Settings) -> Iterator[str]:
    for name, (option, _, default) in options_of(type(settings)).items():
        flag, value = option.flag_for(name), getattr(settings, name)
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        if value is True:
            yield flag
        elif value and value != default:
            for each in value if isinstance(value, list | tuple) else [value]:
                yield f"{flag} {quoted(str(each))}"
