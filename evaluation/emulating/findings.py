"""What an emulation showed: the verdict, and the instructions to blame."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...analysis import TTestResult
from ...analysis.detection.pairs.result import BivariateResult
from ...analysis.results import json_number
from ...emulation.listing import Listing
from ...errors import Notice
from ..findings import EMULATED, Findings
from .culprits import Culprit
from .subjects import Subject
from .timing import Branch

if TYPE_CHECKING:
    from ...analysis.figures import Plot
    from .panel import Panel

CULPRITS_PRINTED = 10
MOVES_SEVERAL = ("ldm", "stm", "push", "pop")
BRANCHES = {
    "secret": "Timing leak: the branch at {} depends on the secret.",
    "shares": "The branch at {} depends on a masked value. How often it is taken depends on the "
    "masks alone, but together with other leaks it can show the secret.",
    "masks": "The branch at {} depends on the masks alone, not on the secret.",
}


@dataclass(frozen=True, kw_only=True)
class Emulation(Findings):
    """`ttest` and `bivariate` hold, at each place, the largest t over inputs and models.

    `traces` are those of the fixed input that leaked most. If a branch comes before anything can be
    tested, all three are None.
    """

    subject: Subject
    models: tuple[str, ...]
    listing: Listing
    culprits: tuple[Culprit, ...]
    by_input: Mapping[str, TTestResult]
    by_model: Mapping[str, TTestResult]
    bivariate: BivariateResult | None
    branch: Branch | None
    count: int

    @property
    def leak_order(self) -> int | None:
        """The lowest order that leaks. A timing leak counts as order 1, and a pair as order 2."""
        return self.culprits[0].order if self.culprits else None

    @property
    def verdict(self) -> str:
        if self.culprits:
            return "leak"
        return self.ttest.verdict if self.ttest and not self.branch else "inconclusive"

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
        if self.culprits:
            return f"Leakage found at order {self.leak_order}"
        return "Inconclusive: a branch on the masks" if self.branch else super().headline

    @property
    def sentences(self) -> list[str]:
        lines = []
        if self.branch:
            lines.append(
                BRANCHES[self.branch.depends_on].format(self.listing[self.branch.step])
                + " Traces do not line up from there, so nothing after it was tested. "
                "Make it branch-free, or pass in what it draws."
            )
        if self.ttest:
            axis = self.ttest.subject.axis
            sums = f", in sums of {axis.step:,}," * (axis.step > 1)
            lines.append(
                f"{self.subject.name}: {axis.stop - axis.start:,} instructions{sums} under "
                f"{' and '.join(self.models)} leakage, {self.count:,} traces for each fixed input "
                f"({', '.join(self.by_input)})."
            )
            first, *rest = self.ttest.sentences()
            # Or a pass of single samples at order 2 would read as the verdict.
            lines += ["Without pairs: " * bool(self.bivariate) + first, *rest]
        if self.bivariate:
            lines.append(self.bivariate.sentences()[0])
        if self._joins_shares:
            lines.append("Its shares lie in separate words, so no instruction should leak alone.")
        elif self.leak_order and (shares := self.subject.shares) > 1:
            lost = f"nothing should leak below order {shares}"
            expected = f"a leak at order {self.leak_order} is expected"
            lines.append(f"With {shares} shares, {lost if self.leak_order < shares else expected}.")
        return lines

    @property
    def _joins_shares(self) -> bool:
        """Whether one instruction shows the secret, at any order, where none should."""
        if not (self.subject.shares_apart and self.ttest and self.ttest.subject.axis.step == 1):
            return False
        # The one sample of a multiple load or store adds up words that pass one after another.
        return any(
            each.order < self.subject.shares or not each.entry.instruction.startswith(MOVES_SEVERAL)
            for each in self.culprits
            if each.trial and not each.partner
        )

    @property
    def warnings(self) -> tuple[Notice, ...]:
        pairs = self.bivariate.warnings if self.bivariate else ()
        # The t-test beside it has said already what leaks in one sample.
        notices = [*super().warnings, *(each for each in pairs if each.code != "univariate_leak")]
        highest = self.ttest.tested[-1] if self.ttest else 0
        if not self.subject.is_packed and highest > (2 if self.bivariate else 1):
            advice = " Add --bivariate for order 2, and for long code --sum 16 too."
            reach, advice = (2, "") if self.bivariate else (1, advice)
            message = (
                "This code handles its shares at different times, where this test is blind "
                f"above order {reach}, unless one instruction joins them.{advice}"
            )
            notices.append(Notice("univariate_blind", message))
        return tuple(dict.fromkeys(notices))

    @property
    def sections(self) -> list[str]:
        tests = ["sections/emulation.html"] + ["sections/bivariate.html"] * bool(self.bivariate)
        return [
            "sections/warnings.html",
            *tests,
            "sections/assumptions.html",
            "sections/repeat.html",
        ]

    @property
    def assumptions(self) -> list[str]:
        return [
            f"The processor leaks {' and '.join(self.models)}, and nothing else. A real one also "
            "has pipeline registers, caches and glitches, so a pass here does not replace "
            "measurements.",
            "Secrets arrive freshly shared, all randomness is uniform, and registers and stack "
            "hold nothing secret before the call.",
            "Every instruction takes one sample. Time that depends on an address, an operand or "
            "a condition is not modelled; only branches are checked.",
            *super().assumptions[1:],
        ]

    def __str__(self) -> str:
        parts = ["\n".join(self.sentences), "\n".join(self._culprit_lines()), self.modelled_note]
        return "\n\n".join(filter(None, parts))

    def _culprit_lines(self) -> Iterator[str]:
        if self.culprits:
            yield f"{'order':>5} {'t':>8}  instruction"
        for each in self.culprits[:CULPRITS_PRINTED]:
            yield f"{each.order:>5} {each.t:>8.2f}  {each.entry}"
            if each.partner:
                yield f"{'with':>14}  {each.partner}"
        if (more := len(self.culprits) - CULPRITS_PRINTED) > 0:
            yield f"... and {more:,} more; -o and --json give all."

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
            "culprits": [each.to_json() for each in self.culprits],
            "emulated": True,
            "modelled": True,
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    @property
    def panel(self) -> "Panel | None":
        """The listing beside its t values."""
        from .panel import Panel

        return self.ttest and Panel(self.listing, self.ttest, self.culprits)

    def plots(self) -> dict[str, "Plot"]:
        results = {"ttest": self.ttest, "bivariate": self.bivariate}
        return {name: result.plot() for name, result in results.items() if result}

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.bivariate:
            self.bivariate.save(folder / "bivariate.h5")
        if panel := self.panel:
            with (folder / "listing.txt").open("w", encoding="utf-8") as file:
                file.writelines(panel.lines())


def _summaries(results: Mapping[str, TTestResult]) -> list[dict[str, Any]]:
    return [
        {"name": name, "leak_order": result.leak_order, "orders": result.to_json()["orders"]}
        for name, result in results.items()
    ]
