"""The results of one run, together: what is printed, saved and reported."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..analysis import BoundResult, SnrResult, TTestResult
from ..errors import Notice
from ..traces import TraceSet

MODELLED = "These traces are modelled: they were not measured on hardware."


@dataclass(frozen=True)
class Findings:
    """`ttest` was run on `traces`, and `snr` on `profile_traces`. What was not run is None."""

    ttest: TTestResult | None = None
    snr: SnrResult | None = None
    bound: BoundResult | None = None
    traces: TraceSet | None = None
    profile_traces: TraceSet | None = None
    folder: Path | None = None
    notices: tuple[Notice, ...] = field(default=(), repr=False)

    @property
    def modelled(self) -> bool:
        sets = (self.traces, self.profile_traces)
        return any(traces.origin.target.get("modelled") for traces in sets if traces)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        results = (result for result in (self.ttest, self.snr, self.bound) if result)
        inherited = (notice for result in results for notice in result.warnings)
        return tuple(dict.fromkeys((*self.notices, *inherited)))

    def __str__(self) -> str:
        parts = [self.ttest, self.snr, self.bound, self.modelled and MODELLED]
        return "\n\n".join(str(part) for part in parts if part)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge evaluate --json` prints, and `results.json` holds."""
        results = {"ttest": self.ttest, "snr": self.snr, "bound": self.bound}
        return {name: result and result.to_json() for name, result in results.items()} | {
            "modelled": self.modelled,
            "warnings": [asdict(notice) for notice in self.warnings],
        }
