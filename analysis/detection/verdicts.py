"""What the results of all tests of two groups have in common."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import listed
from ...traces.traceset import USUAL_GROUPS
from ..results import Result, TraceSummary, Verdict

Explanation = Literal["drift_explains", "duplicates_explain"]

# With fewer traces in a group, finding nothing means nothing.
LEAST_TRACES = 100


@dataclass(frozen=True)
class CaptureFaults:
    """What is known of a capture that can fake a difference. `copies` is as in `HealthResult`."""

    interleaved: bool = True
    copies: float = 1.0
    blanks_left_out: bool = False

    def factors(self, drift: np.ndarray | None) -> dict[Explanation, np.ndarray | float]:
        """Return how many times each fault could have enlarged a t, with those before it."""
        factors: dict[Explanation, np.ndarray | float] = {}
        if drift is not None:
            factors["drift_explains"] = drift
        if self.copies > 1:
            factors["duplicates_explain"] = (1 if drift is None else drift) * math.sqrt(self.copies)
        return factors

    def remedies(
        self, reasons: Collection[str | None], *, differ_in_mean: bool
    ) -> Iterator[Notice]:
        if "drift_explains" in reasons:
            yield notices.drift_explains()
        elif differ_in_mean and not self.interleaved:
            yield notices.not_interleaved()
        if "duplicates_explain" in reasons:
            yield notices.duplicates_explain()


@dataclass(frozen=True, eq=False)
class DetectionResult(Result):
    """The result of a test of two groups, which have `n_traces` traces."""

    n_traces: tuple[int, int] = field(kw_only=True)
    subject: TraceSummary = field(repr=False, kw_only=True)
    faults: CaptureFaults = field(default=CaptureFaults(), repr=False, kw_only=True)

    @property
    @abstractmethod
    def verdict(self) -> Verdict: ...

    @abstractmethod
    def headline(self) -> str:
        """The verdict in a few words."""

    @abstractmethod
    def limits(self) -> str:
        """What the test cannot see."""

    @property
    def leakage(self) -> Verdict:
        return self.verdict

    def report_title(self) -> str:
        return self.headline()

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    @property
    def assumptions(self) -> list[str]:
        first, second = self.subject.group_names
        return [
            "The traces are aligned and independent, and the groups were taken in random order "
            "under the same conditions.",
            self.limits(),
            "If a group has one fixed input, that input can hide a leak that another would show."
            if (first, second) == USUAL_GROUPS
            else f"This test is specific: it compares the traces where {first} with those where "
            f"{second}. It says nothing of other bits and values, and it takes the key and the "
            "columns to be right.",
        ]

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"n_traces": self.n_traces, "caveats": ",".join(self.caveats)}

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """Those of the traces, and then what to do about each doubt of the test's own."""
        own, said = list(self._remedies()), {notice.code for notice in self.subject.warnings}
        # Even beside a leak, the other orders and places are in doubt.
        if (fewest := min(self.n_traces)) < LEAST_TRACES:
            own.append(notices.few_traces(fewest, LEAST_TRACES))
        return (*self.subject.warnings, *(each for each in own if each.code not in said))

    def _remedies(self) -> Iterable[Notice]:
        return ()

    @property
    def caveats(self) -> tuple[str, ...]:
        """The codes of the warnings that put a pass in doubt."""
        covered = (*self._covered, *[notices.blank_traces.code] * self.faults.blanks_left_out)
        return tuple(code for code in notices.caveats_of(self.warnings) if code not in covered)

    @property
    def _covered(self) -> tuple[str, ...]:
        """The codes of the faults that cannot hide a leak from this test."""
        return ()

    @property
    def _shortfall(self) -> Literal["early_leak", "unfinished_campaign", "few_traces"] | None:
        """Why these traces cannot pass, even where nothing crosses."""
        if notices.early_leak.among(self.subject.warnings):
            return "early_leak"
        if notices.unfinished_campaign.among(self.subject.warnings):
            return "unfinished_campaign"
        return "few_traces" if min(self.n_traces) < LEAST_TRACES else None

    def warned(self, notices: Iterable[Notice]) -> Self:
        """Return this result with further warnings of its traces."""
        return replace(self, subject=self.subject.warned(notices))


def exclusions(excluded: Iterable[range]) -> list[str]:
    spans = listed(f"{span.start}:{span.stop}" for span in excluded)
    return [f"Samples {spans} were excluded. Nothing is known of them."] * bool(spans)
