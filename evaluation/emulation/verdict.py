"""What an emulation found, and whether the code holds its claim."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...analysis import TTestResult
from ...analysis.detection.verdicts import LEAST_TRACES
from ...emulation.listing import Listing
from ...emulation.recorder.recording import Recording
from ...errors import notices
from ...errors.wording import named_orders
from ..findings import EMULATED, Findings
from .branches import Branch, PathCoverage
from .causes import Causes
from .claim import Claim
from .culprits import Culprit, by_line
from .specs.allow_list import UsedAllowance
from .subjects import CodeUnderTest
from .together import TupleCoverage


@dataclass(frozen=True, kw_only=True)
class EmulationVerdict(Findings):
    """What `Emulation` describes, without its words."""

    subject: CodeUnderTest
    models: tuple[str, ...]
    listing: Listing
    culprits: tuple[Culprit, ...]
    causes: Causes
    accepted: tuple[UsedAllowance, ...]
    second_call_undoes: bool  # So it was not made; see `second_call.undoes_key`.
    claim: Claim
    together: TupleCoverage
    recording: Recording
    by_input: Mapping[str, TTestResult]
    by_model: Mapping[str, TTestResult]
    branch: Branch | None
    paths: PathCoverage | None
    count: int
    noise: float

    @property
    def leak_order(self) -> int | None:
        """The lowest order that leaks. A timing leak counts as order 1, and a pair as order 2."""
        return self.culprits[0].order if self.culprits else None

    @property
    def verdict(self) -> str:
        if self.culprits:
            return "leak"
        return "not_detected" if self.is_conclusive else "inconclusive"

    @property
    def is_conclusive(self) -> bool:
        """Whether the whole call was tested, on enough traces."""
        if self.branch or not self.ttest:
            return False
        return min(self.ttest.n_traces) >= LEAST_TRACES

    @property
    def failing(self) -> tuple[Culprit, ...]:
        """The culprits that break the claim."""
        return tuple(each for each in self.culprits if each.order <= self.claim.order)

    @property
    def lines(self) -> dict[str, list[Culprit]]:
        """Those culprits by source line, worst first."""
        return by_line(self.failing)

    @property
    def caveats(self) -> tuple[str, ...]:
        own = (each.code for each in self.notices if notices.fails_gate(each.code))
        return tuple(dict.fromkeys((*own, *super().caveats)))

    @property
    def passed(self) -> bool:
        """Whether `--fail-on-leak` ends with status 0."""
        return self.is_conclusive and not (self.failing or self.caveats)

    @property
    def modelled(self) -> bool:
        return True

    @property
    def modelled_note(self) -> str:
        return EMULATED

    @property
    def headline(self) -> str:
        if self.branch and self.branch.depends_on == "secret":
            return "Timing leak found"
        if self.failing:
            return f"Leakage found at order {self.leak_order}"
        if not self.is_conclusive:
            return (
                f"Inconclusive: {'a branch on a masked value' if self.branch else 'too few traces'}"
            )
        if self.caveats:
            return f"No pass: {notices.why_no_pass(self.caveats)}"
        tested = [order for order in self.claim.orders if self.ttest and order in self.ttest.tested]
        apart = ", apart from what is accepted" * any(each.culprits for each in self.accepted)
        return f"No leakage detected at {named_orders(tested)}{apart}"

    @property
    def _tests(self) -> list[Any]:
        return [self.ttest] if self.ttest else []
