"""What the results of all tests of two groups have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import listed
from ..results import Subject

Verdict = Literal["leak", "not_detected", "inconclusive"]
Explanation = Literal["drift_explains", "duplicates_explain"]

# With fewer traces in a group, finding nothing means nothing.
LEAST_TRACES = 100


@dataclass(frozen=True)
class Faults:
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
            factors["duplicates_explain"] = factors.get("drift_explains", 1) * math.sqrt(
                self.copies
            )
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
class Detection:
    n_traces: tuple[int, int] = field(kw_only=True)
    subject: Subject = field(repr=False, kw_only=True)
    faults: Faults = field(default=Faults(), repr=False, kw_only=True)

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
    def is_unfinished(self) -> bool:
        return bool(notices.unfinished_campaign.among(self.subject.warnings))

    def warned(self, notices: Iterable[Notice]) -> Self:
        """Return this result with further warnings of its traces."""
        return replace(self, subject=self.subject.warned(notices))


@dataclass(frozen=True, eq=False)
class SingleTest(Detection, ABC):
    """A test with one threshold. `drift` is how many times that could enlarge each sample's t."""

    excluded: tuple[range, ...] = field(default=(), kw_only=True)
    drift: np.ndarray | None = field(default=None, repr=False, kw_only=True)

    @abstractmethod
    def _crosses(self, factors: np.ndarray | float) -> bool:
        """Whether anything crosses, after each sample's t is divided by its factor."""

    @cached_property
    def reason(self) -> str | None:
        """Why the verdict is inconclusive."""
        if self._crosses(1):
            factors = self.faults.factors(self.drift).items()
            return next((reason for reason, factor in factors if not self._crosses(factor)), None)
        if self.is_unfinished:
            return notices.unfinished_campaign.code
        return notices.few_traces.code if min(self.n_traces) < LEAST_TRACES else None

    @property
    def leak(self) -> bool:
        return self._crosses(1) and not self.reason

    @property
    def verdict(self) -> Verdict:
        return "leak" if self.leak else "inconclusive" if self.reason else "not_detected"

    def _remedies(self) -> Iterable[Notice]:
        return self.faults.remedies([self.reason], differ_in_mean=self.leak)

    @abstractmethod
    def _answer(self) -> list[str]: ...

    def sentences(self) -> list[str]:
        return [*self._answer(), *exclusions(self.excluded)]

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def exclusions(excluded: Iterable[range]) -> list[str]:
    spans = listed(f"{span.start}:{span.stop}" for span in excluded)
    return [f"Samples {spans} were excluded. Nothing is known of them."] * bool(spans)
