"""The results of one run, together: what is printed, saved and reported."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis import BoundResult, SnrResult, TTestResult
from ..errors import Notice
from ..traces import TraceSet
from ..traces.views.history import records
from .groups import groups_caveat

if TYPE_CHECKING:
    from ..analysis.certification import CertifyResult, InformationResult
    from ..analysis.figures import Plot
    from ..analysis.regression.result import RegressionResult
    from .bounds.assessment import Assessment

MODELLED = "These traces are modelled: they were not measured on hardware."
EMULATED = "These traces are emulated: they were not measured on hardware."
# In the order of the report. Each has a section of its name, and all but the bound a file.
RESULTS = (
    *("ttest", "certification", "pearson", "snr", "regression"),
    *("profile_certification", "information", "bound"),
)
# The profile's results at one sample, and their warnings that nothing leaks there.
OF_ONE_SAMPLE = (
    *("snr", "regression", "profile_certification", "information"),
    *("snr_not_significant", "regression_not_significant"),
)
TITLES = {
    "bound": "Measurement bound",
    "certification": "Leakage certification",
    "information": "Perceived and hypothetical information",
    "regression": "Linear regression",
    "snr": "Signal-to-noise ratio",
}


@dataclass(frozen=True)
class Findings:
    """`ttest` was run on `traces`, and `snr` on `profile_traces`. What was not run is None.

    In an evaluation, `certification` (Gaussian) and `pearson` are of `traces`. `assessment` has
    the `bound` and the papers' estimates. Where `bound` is an estimate, `limit` leads its report.

    The report asks this class for all that it shows, so a subclass can add to any part.
    """

    ttest: TTestResult | None = None
    snr: SnrResult | None = None
    bound: BoundResult | None = None
    traces: TraceSet | None = None
    profile_traces: TraceSet | None = None
    folder: Path | None = None
    notices: tuple[Notice, ...] = field(default=(), repr=False)
    regression: "RegressionResult | None" = None
    certification: "CertifyResult | None" = None
    information: "InformationResult | None" = None
    pearson: "CertifyResult | None" = None
    profile_certification: "CertifyResult | None" = None
    assessment: "Assessment | None" = None
    limit: BoundResult | None = None

    @property
    def results(self) -> dict[str, Any]:
        """What was run, by name."""
        results = {name: getattr(self, name) for name in RESULTS} | {"bound": self._bound}
        return {name: result for name, result in results.items() if result is not None}

    @property
    def _bound(self) -> "Assessment | BoundResult | None":
        return self.assessment or self.bound

    @property
    def _replaced(self) -> tuple[str, ...]:
        """What goes unsaid beside a bound, whose SNR takes in all samples, bits and bytes."""
        bounded = self.bound and self.bound.method == "fano" and self.bound.log2_traces
        return OF_ONE_SAMPLE if bounded else ()

    @property
    def _told(self) -> dict[str, Any]:
        return {name: each for name, each in self.results.items() if name not in self._replaced}

    @property
    def processing(self) -> list[Any]:
        """The record of each filter and alignment that the traces passed, earliest first."""
        traces = self.traces or self.profile_traces
        return records(traces) if traces else []

    @property
    def aligned(self) -> bool:
        """Whether this run aligned them, so that they can be drawn before and after."""
        if not self.processing or not self.traces:
            return False
        from ..analysis.alignment.aligned import alignments

        return bool(alignments(self.traces))

    @property
    def modelled(self) -> bool:
        sets = (self.traces, self.profile_traces)
        return any(traces.origin.target.get("modelled") for traces in sets if traces)

    @property
    def modelled_note(self) -> str | None:
        """The sentence for traces that no hardware gave."""
        sets = (traces for traces in (self.traces, self.profile_traces) if traces)
        if any(str(each.origin.target.get("description")).startswith("emulated") for each in sets):
            return EMULATED
        return MODELLED if self.modelled else None

    @property
    def verdict(self) -> str | None:
        """`leak`, `not_detected` or `inconclusive`; None if nothing was tested for leakage."""
        return self.ttest.verdict if self.ttest else None

    @property
    def caveats(self) -> tuple[str, ...]:
        """The codes of the tests' warnings that put a pass in doubt. A profile has none."""
        return tuple(dict.fromkeys(code for test in self._tests for code in test.caveats))

    @property
    def _tests(self) -> list[Any]:
        """The results that the verdict rests on."""
        return [self.ttest] if self.ttest else []

    @property
    def headline(self) -> str:
        if self.ttest:
            return self.ttest.headline()
        return next((title for name, title in TITLES.items() if name in self.results), "Findings")

    @property
    def sentences(self) -> list[str]:
        """What stands under the headline."""
        lines = self.ttest.sentences() if self.ttest else []
        lines += [self.limit.sentence()] if self.limit else []
        others = map(self._told.get, ("certification", "pearson", "information", "regression"))
        lines += [str(result).partition("\n")[0] for result in others if result is not None]
        if self._bound:
            lines.append(self._bound.sentence())
        elif self.snr:
            lines.append(str(self.snr))
        return lines

    @property
    def sections(self) -> list[str]:
        """The templates that follow the verdict, as paths within `evaluation/report`."""
        processing = ["processing"] * bool(self.processing)
        names = ("warnings", *processing, *self.results, "assumptions", "repeat")
        return [f"sections/{name}.html" for name in names]

    @property
    def assumptions(self) -> list[str]:
        lines = []
        if self.ttest:
            lines += [
                "The traces are aligned, and the groups were taken in random order under the same "
                "conditions.",
                f"{self.ttest.scope()} What lies outside that can escape, as can three shares at "
                "three times, an order that was not tested, and a leak too small for "
                f"{sum(self.ttest.n_traces):,} traces.",
                groups_caveat(self.traces),
            ]
        if self.snr:
            lines.append(
                f"The variable, {self.snr.variable}, was not masked in the profiled traces."
            )
        return lines + list(self._bound.assumptions if self._bound else ())

    @property
    def warnings(self) -> tuple[Notice, ...]:
        inherited = (notice for result in self.results.values() for notice in result.warnings)
        notices = dict.fromkeys((*self.notices, *inherited))
        return tuple(notice for notice in notices if notice.code not in self._replaced)

    def __str__(self) -> str:
        parts = [*self._told.values(), self.modelled_note]
        return "\n\n".join(str(part) for part in parts if part is not None)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge evaluate --json` prints, and `results.json` holds."""
        results = {name: result.to_json() for name, result in self.results.items()}
        return (dict.fromkeys(RESULTS) | results) | {
            "processing": self.processing,
            "modelled": self.modelled,
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def plots(self) -> dict[str, "Plot"]:
        """Return the report's figures, by name."""
        # matplotlib takes a while to import.
        from ..analysis.detection.ttest.plots import plot_means

        plots = {}
        if self.ttest:
            plots |= {"means": plot_means(self.ttest), "ttest-curve": self.ttest.plot_curve()}
        if self.traces and self.aligned:
            from ..analysis.alignment.plots import plot_alignment

            plots["alignment"] = plot_alignment(self.traces)
        for name, result in self.results.items():
            if name not in ("bound", "profile_certification"):
                plots["convergence" if name == "information" else name] = result.plot()
        return plots | (self._bound.plots() if self._bound else {})

    def save(self, folder: Path) -> None:
        """Write the results' own files into a folder that holds none of them."""
        for name, result in self.results.items():
            if name != "bound":
                result.save(folder / f"{name}.h5")
