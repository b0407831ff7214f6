"""The findings of the commands that have one result: `chi2`, `bivariate` and `cpa`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ..analysis import BivariateResult, Chi2Result, CpaResult
from .findings import Findings
from .groups import groups_caveat

if TYPE_CHECKING:
    from ..analysis.figures import Plot


class _Lone(Findings):
    """The field `name` holds what was run on `traces`, and that result speaks for the report."""

    name: ClassVar[str]

    @property
    def results(self) -> dict[str, Any]:
        return {self.name: getattr(self, self.name)}

    @property
    def _tests(self) -> list[Any]:
        return list(self.results.values())

    @property
    def verdict(self) -> str | None:
        return self.results[self.name].verdict

    @property
    def headline(self) -> str:
        return self.results[self.name].headline()

    @property
    def sentences(self) -> list[str]:
        return self.results[self.name].sentences()


@dataclass(frozen=True, kw_only=True)
class Chi2Findings(_Lone):
    name = "chi2"
    chi2: Chi2Result

    @property
    def assumptions(self) -> list[str]:
        return [
            "The traces are aligned and independent, and the groups were taken in random order.",
            "The chi-squared test compares histograms, one sample at a time. It cannot see shares "
            "that leak at different samples, a difference within one cell, or a leak too small "
            f"for {sum(self.chi2.n_traces):,} traces. In heavy noise the t-test needs fewer.",
            groups_caveat(self.traces),
        ]


@dataclass(frozen=True, kw_only=True)
class PairFindings(_Lone):
    name = "bivariate"
    bivariate: BivariateResult

    @property
    def assumptions(self) -> list[str]:
        return [
            "The traces are aligned, and the groups were taken in random order under the same "
            "conditions.",
            "The test looks at two samples at a time. It cannot see a leak in one sample alone, "
            "one that takes three or more, a pair outside the window, or a leak too small for "
            f"{sum(self.bivariate.n_traces):,} traces.",
            groups_caveat(self.traces),
        ]


@dataclass(frozen=True, kw_only=True)
class AttackFindings(_Lone):
    name = "cpa"
    cpa: CpaResult

    @property
    def verdict(self) -> str | None:
        """A failed attack gives none."""
        return "leak" if self.cpa.recovered else None

    @property
    def assumptions(self) -> list[str]:
        points = "one sample" if self.cpa.order == 1 else "one pair of samples in the window"
        return [
            "The traces are aligned, and were taken under one key, with random inputs.",
            f"The attack tries one model, {self.cpa.target}, on {points} at a time. Another "
            "model, a higher order, a profile or more traces may succeed where it fails.",
        ]

    def plots(self) -> dict[str, "Plot"]:
        plots = super().plots() | {"cpa-ranks": self.cpa.plot_ranks()}
        if self.cpa.experiments:
            plots["cpa-experiments"] = self.cpa.experiments.plot()
        return plots
