"""The results of one run, together: what is printed, saved and reported."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..analysis.figures import Plot
from ..analysis.registry import ANALYSES, result_name
from ..analysis.results import Result
from ..errors import Notice, notices
from ..traces import TraceSet
from ..traces.traceset import USUAL_GROUPS
from ..traces.views.history import records
from .summary import (
    NO_ESTIMATE,
    NO_PLACE,
    NOT_TESTED,
    Summary,
    caveat_lines,
    not_run,
    order_answer,
    size_of,
    untested_orders,
)

if TYPE_CHECKING:
    from ..analysis import AttackResult, BoundResult, SnrResult, TTestResult

MODELLED = "These traces are modelled: they were not measured on hardware."
EMULATED = "These traces are emulated: they were not measured on hardware."
# What an evaluation finds on its way to the bound, in the order of the report.
CHAIN = (
    *("ttest", "certification", "pearson", "snr", "regression"),
    *("profile_certification", "information", "bound", "bracket"),
)
BESIDE_CHAIN = tuple(each for each in map(result_name, ANALYSES) if each not in CHAIN)
RESULTS = ("ttest", *BESIDE_CHAIN, *CHAIN[1:], "tvla")
# The profile's results at one sample, and their warnings that nothing leaks there.
OF_ONE_SAMPLE = (
    *("snr", "regression", "profile_certification", "information"),
    *(notices.snr_not_significant.code, notices.regression_not_significant.code),
)
WORST_FIRST = "leak", "inconclusive", "not_detected"
# The tests of two groups, by the names of their results.
LEAKAGE_TESTS = {
    "ttest": "the t-test",
    "bivariate": "the exhaustive test of pairs",
    "chi2": "the chi-squared test",
}


@dataclass(frozen=True)
class Findings:
    """The results of one evaluation. Printing it gives the text of `leakgauge evaluate`.

    verdict: The worst of all tests: `leak`, `inconclusive` or `not_detected`. None if none ran.
    caveats: The codes of the warnings that put a pass in doubt. `--fail-on-leak` passes only
        `not_detected` without caveats.
    ttest: The t-test's result, or None if it did not run. So it is with `snr`, `bound`, `attack`
        and every other analysis, under its key in the JSON of `to_json`.
    bracket: The bound beside the attack, with `at_least`, `enough` and `beaten_at`; or None.
    folder: Where the report is.
    modelled: Whether the traces come from a model or an emulator, and not from hardware.
    warnings: Those of all results.
    """

    # The report asks this class for all that it shows, so a subclass can add to any part. The
    # results are of `traces`, but a profile's are of `profile_traces`. Where `bound` is a paper's
    # estimate, `limit` is the bound that leads its report.
    results: Mapping[str, Any] = field(default_factory=dict)
    traces: TraceSet | None = None
    profile_traces: TraceSet | None = None
    folder: Path | None = None
    notices: tuple[Notice, ...] = field(default=(), repr=False)
    limit: "BoundResult | None" = None

    def __getattr__(self, name: str) -> Any:
        if name not in RESULTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.results.get(name)

    def with_results(self, **results: Result | None) -> Self:
        given = {**self.results, **results}
        return replace(self, results={name: given[name] for name in RESULTS if given.get(name)})

    @property
    def ttest(self) -> "TTestResult | None":
        return self.results.get("ttest")

    @property
    def snr(self) -> "SnrResult | None":
        return self.results.get("snr")

    @property
    def bound(self) -> "BoundResult | None":
        return getattr(self.results.get("bound"), "bound", self.results.get("bound"))

    @property
    def attack(self) -> "AttackResult | None":
        """That of `[attack]`, or the one that `bracket` sets beside the bound."""
        return self.results.get("attack") or getattr(self.bracket, "attack", None)

    @property
    def assessment(self) -> Result | None:
        return None if self.bound is self.results.get("bound") else self.results["bound"]

    @property
    def _superseded(self) -> tuple[str, ...]:
        """What goes unsaid beside a bound, whose SNR takes in all samples, bits and bytes."""
        bounded = self.bound and self.bound.method == "fano" and self.bound.log2_traces
        return OF_ONE_SAMPLE if bounded else ()

    @property
    def _printed(self) -> list[Result]:
        """The result that gives the verdict comes first."""
        kept = (each for name, each in self.results.items() if name not in self._superseded)
        return sorted(kept, key=lambda each: not (each.leakage and each is self._lead))

    @property
    def sets(self) -> dict[str, TraceSet]:
        """The traces that the results are of, by their role."""
        sets = {"Tested": self.traces, "Profiled": self.profile_traces}
        return {role: traces for role, traces in sets.items() if traces}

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
        from ..analysis.alignment.aligned import alignments  # Most runs do without its kernels.

        return bool(alignments(self.traces))

    @property
    def modelled(self) -> bool:
        return any(traces.origin.target.modelled for traces in self.sets.values())

    @property
    def modelled_note(self) -> str | None:
        """The sentence for traces that no hardware gave."""
        if any(traces.origin.target.emulated for traces in self.sets.values()):
            return EMULATED
        return MODELLED if self.modelled else None

    @property
    def _lead(self) -> Result | None:
        """A beaten bound; or the worst verdict, first with caveats; or the bound; or the first."""
        if self.bracket and self.bracket.beaten_at:
            return self.bracket
        results = sorted(self.results.values(), key=lambda each: not each.caveats)
        judged = (each for verdict in WORST_FIRST for each in results if each.leakage == verdict)
        return next(judged, self.results.get("bound") or next(iter(results), None))

    @property
    def verdict(self) -> str | None:
        """The worst of `leak`, `inconclusive` and `not_detected`; None if nothing was tested."""
        return self._lead and self._lead.leakage

    @property
    def caveats(self) -> tuple[str, ...]:
        """The codes of the tests' warnings that put a pass in doubt. A profile has none."""
        return tuple(dict.fromkeys(code for test in self._tests for code in test.caveats))

    @property
    def _tests(self) -> list[Any]:
        """The results that the verdict rests on."""
        return list(self.results.values())

    @property
    def headline(self) -> str:
        return self._lead.report_title() if self._lead else "Findings"

    @property
    def tone(self) -> str:
        """The colour of the report's verdict."""
        return "doubted" if self.verdict == "not_detected" and self.caveats else self.verdict or ""

    @property
    def sentences(self) -> list[str]:
        """What stands under the headline."""
        first, *others = [each for each in self._printed if each is not self.profile_certification]
        lines = [*first.sentences(), *(" ".join(each.sentences()) for each in others)]
        return [self.limit.sentence(), *lines] if self.limit else lines

    @property
    def summary(self) -> Summary:
        """The answers of the report's first page."""
        traces = self.traces or self.profile_traces
        return Summary(
            target=traces.origin.target.description if traces else None,
            traces=". ".join(f"{role}: {size_of(each)}" for role, each in self.sets.items()),
            order=self._order(),
            place=self._place(),
            attack=self._attack_cost(),
            gaps=(*self._gaps(), *caveat_lines(self.caveats)),
        )

    def _order(self) -> str:
        leaking = [each for each in self.results.values() if each.leakage == "leak"]
        known = [each.leak_order if each is self.ttest else each.suspect_order for each in leaking]
        lowest = min(filter(None, known), default=None)
        found = {each.order: each.verdict for each in self.ttest.orders} if self.ttest else {}
        if self.ttest and self.ttest.rules.tests == ("pairs",):
            found = {2: found[2]}
        elif self.bivariate and found.get(2, "not_detected") == "not_detected":
            found[2] = self.bivariate.verdict
        doubted, clear = (sorted(at for at in found if found[at] == to) for to in WORST_FIRST[1:])
        unknown = "A leak was found, by a test that does not tell its order. "
        answer = unknown * bool(leaking and not lowest) + order_answer(lowest, doubted, clear)
        return answer.strip() or ("No order was established." if self.verdict else NOT_TESTED)

    def _place(self) -> str:
        """That of the result which gives the verdict. Without a verdict, any result's."""
        own = (each for each in self.results.values() if each.leakage == self.verdict)
        if place := next(filter(None, (each.place() for each in own)), None):
            return f"At {place}." if place.startswith("sample") else f"{place}."
        if self.verdict == "leak":
            return "Not located by the test that found it."
        return self._place_of_caveat() if self.verdict else NOT_TESTED

    def _place_of_caveat(self) -> str:
        """A leak that the verdict leaves out must not read as "none found"."""
        shown = (code for code in self.caveats if "shows" in notices.CATALOGUE[code].doubt)
        said = (each.message for code in shown for each in self.warnings if each.code == code)
        return next(said, NO_PLACE)

    def _attack_cost(self) -> str:
        if self.bracket and self.bracket.attack:
            return self.bracket.headline()
        limit, attacks = self.limit or self.bound, [*filter(None, (self.cpa, self.attack))]
        if not (limit or attacks):
            return NO_ESTIMATE
        tried = []
        for each in attacks:
            tried.append(f"{each.title} on {each.n_traces:,} traces: {each.headline()}.")
            if each.recovered and each.first_from:
                tried.append(f"In this one run, it came first from {each.first_from:,} traces on.")
        lower = limit.headline() if limit else "No lower limit was worked out."
        return " ".join([lower, *(tried or ["No attack was run."])])

    def _gaps(self) -> Iterator[str]:
        tests = [self.results[name] for name in LEAKAGE_TESTS if name in self.results]
        if not tests:
            yield "Leakage in general: no test of two groups was run."
            return
        missing = [words for name, words in LEAKAGE_TESTS.items() if name not in self.results]
        if ttest := self.ttest:
            yield untested_orders(ttest.tested)
            effect = ttest.coverage[0].detectable_effect
            yield (
                f"Fainter leaks than {effect:.2g} standard deviations, the size that these traces "
                f"show with probability {ttest.rules.power:g}."
            )
            missing = [f"the t-test of {name}" for name in ttest.left_out] + missing
        yield from not_run(missing)
        has_pairs = self.bivariate or (ttest and "pairs" not in ttest.left_out)
        yield f"Shares that leak at {'three' if has_pairs else 'two'} or more different times."
        first, second = tests[0].subject.group_names
        if (first, second) == USUAL_GROUPS:
            yield "Leaks that only other inputs, or another split of the traces, would show."
        else:
            yield f"Other splits of the traces than this one: {first}, against {second}."

    @property
    def code_sha256(self) -> str | None:
        """The hash of the machine code under test, if that is known."""
        return None

    @property
    def sections(self) -> list[str]:
        """The parts that follow the verdict. A result with no template gets the common one."""
        processing = ["processing"] * bool(self.processing)
        return ["warnings", *processing, *self.results, "assumptions"]

    @property
    def assumptions(self) -> list[str]:
        lines = (line for each in self.results.values() for line in each.assumptions)
        return list(dict.fromkeys(lines))

    @property
    def warnings(self) -> tuple[Notice, ...]:
        inherited = (notice for result in self.results.values() for notice in result.warnings)
        every = dict.fromkeys((*self.notices, *inherited))
        return tuple(notice for notice in every if notice.code not in self._superseded)

    def __str__(self) -> str:
        return "\n\n".join(str(part) for part in (*self._printed, self.modelled_note) if part)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge evaluate --json` prints, and `results.json` holds."""
        results = {name: result.to_json() for name, result in self.results.items()}
        return (dict.fromkeys(RESULTS) | results) | {
            "attack": self.attack and self.attack.to_json(),
            "verdict": self.verdict,
            "caveats": list(self.caveats),
            "processing": self.processing,
            "modelled": self.modelled,
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def plots(self) -> dict[str, Plot]:
        """Return the report's figures, by name."""
        plots = {}
        if self.traces and self.aligned:
            from ..analysis.alignment.saving import plot_alignment

            plots["alignment"] = plot_alignment(self.traces)
        for name, result in self.results.items():
            if name != "profile_certification":
                plots |= result.plots(name)
        return plots

    def save(self, folder: Path) -> None:
        """Write the results' own files into a folder that holds none of them."""
        for name, result in self.results.items():
            if name != "bound":
                result.save(folder / f"{name}.h5")
