"""What an emulation showed: the verdict, and the instructions to blame."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...analysis import TTestResult
from ...analysis.detection.verdicts import LEAST_TRACES
from ...analysis.results import json_number
from ...emulation.listing import Listing
from ...emulation.recording import Recording
from ...errors import Notice, notices
from ...errors.wording import listed
from ..findings import EMULATED, Findings
from . import wording
from .causes import Causes
from .claim import Accepted, Claim
from .culprits import Culprit, by_line
from .panel import Panel
from .subjects import Subject
from .timing import Branch
from .together import Together

if TYPE_CHECKING:
    from ...analysis.figures import Plot


@dataclass(frozen=True, kw_only=True)
class Emulation(Findings):
    """`ttest` and `bivariate` hold, at each place, the largest t over inputs and models.

    `traces` are those of the fixed input that leaked most. If a branch comes before anything can be
    tested, all three are None. `verdict` and `leak_order` say what was found at any order, apart
    from what the spec `accepted`. `passed` says whether the code holds its `claim`.
    """

    subject: Subject
    models: tuple[str, ...]
    listing: Listing
    culprits: tuple[Culprit, ...]
    causes: Causes
    accepted: tuple[Accepted, ...]
    second_call_undoes: bool  # So it was not made; see `controls.undoes_key`.
    claim: Claim
    together: Together
    recording: Recording
    by_input: Mapping[str, TTestResult]
    by_model: Mapping[str, TTestResult]
    branch: Branch | None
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
        return wording.headline(self)

    @property
    def tone(self) -> str:
        """The colour of the report's verdict."""
        if self.failing:
            return "leak"
        return "not_detected" if self.passed else "doubted"

    @property
    def sentences(self) -> list[str]:
        return [*wording.answer(self), *wording.coverage(self)]

    @property
    def warnings(self) -> tuple[Notice, ...]:
        # The t-test beside the pairs has said already what leaks in one sample.
        return notices.univariate_leak.removed_from(super().warnings)

    @property
    def _tests(self) -> list[Any]:
        return [self.ttest] if self.ttest else []

    @property
    def sections(self) -> list[str]:
        return [
            "warnings",
            "emulation",
            *["bivariate"] * bool(self.bivariate),
            "assumptions",
            "repeat",
        ]

    @property
    def assumptions(self) -> list[str]:
        return [
            f"The processor leaks {listed(self.models)}, and nothing else. A real one also "
            "has pipeline registers, caches and glitches, so a pass here does not replace "
            "measurements.",
            "Secrets arrive freshly shared, a key too, in every call. All randomness is uniform, "
            "and registers and stack hold nothing secret before the first call.",
            "Every instruction takes one sample. Time that depends on an address, an operand or "
            "a condition is not modelled; only branches are checked.",
            "A leak too faint for this many traces can escape, as can one that shows only for an "
            "input that was not tried.",
        ]

    def __str__(self) -> str:
        parts = wording.answer(self), wording.culprits(self), wording.coverage(self)
        return "\n\n".join(filter(None, [*map("\n".join, parts), self.modelled_note]))

    def _described(self, culprit: Culprit) -> dict[str, Any]:
        return culprit.to_json() | {"causes": [each.to_json() for each in self.causes.of(culprit)]}

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge emulate --json` prints."""
        untested = {"n_traces": [0, 0], "n_samples": 0, "orders": []}
        branch = self.branch and asdict(self.listing[self.branch.step]) | {
            "sample": self.branch.step,
            "depends_on": self.branch.depends_on,
            "t": json_number(self.branch.t),
            "message": self.sentences[0],
        }
        return (self.ttest.to_json() if self.ttest else untested) | {
            "verdict": self.verdict,
            "leak_order": self.leak_order,
            "leakage": list(self.models),
            "fixed_inputs": _summaries(self.by_input),
            "models": _summaries(self.by_model),
            "bivariate": self.bivariate and self.bivariate.to_json(),
            "branch": branch,
            "culprits": [self._described(each) for each in self.culprits],
            "lines": [
                {"source": source, "addresses": [each.entry.address for each in own]}
                for source, own in self.lines.items()
            ],
            "accepted": [
                each.allowance.model_dump(exclude_defaults=True)
                | {"culprits": [self._described(culprit) for culprit in each.culprits]}
                for each in self.accepted
            ],
            "caveats": list(self.caveats),
            "gate": {
                "passed": self.passed,
                "shares": self.claim.shares,
                "orders": list(self.claim.orders),
                "packed": self.subject.is_packed,
                "calls": 1 + (self.recording.second_call is not None),
                "together": self.together.to_json(),
                "covered": list(wording.coverage(self)),
            },
            "emulated": True,
            "modelled": True,
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    @property
    def panel(self) -> Panel | None:
        """The listing beside its scores."""
        return self.ttest and Panel(self.listing, self.ttest, self.culprits)

    def plots(self) -> dict[str, "Plot"]:
        return {name: result.plot() for name, result in self.results.items()}

    def save(self, folder: Path) -> None:
        super().save(folder)
        if panel := self.panel:
            with (folder / "listing.txt").open("w", encoding="utf-8") as file:
                file.writelines(panel.lines())


def _summaries(results: Mapping[str, TTestResult]) -> list[dict[str, Any]]:
    return [
        {"name": name, "leak_order": result.leak_order, "orders": result.to_json()["orders"]}
        for name, result in results.items()
    ]
