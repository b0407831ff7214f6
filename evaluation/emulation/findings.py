"""What `emulate` returns: its verdict, with the text, the JSON and the report's parts."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...analysis import TTestResult
from ...analysis.figures import Plot
from ...analysis.results import json_of, json_value
from ...errors import Notice, notices
from ...errors.wording import counted, listed, named_orders
from ..summary import NO_ESTIMATE, NO_PLACE, Summary, caveat_lines, order_answer
from .culprits import Culprit, ListingPanel
from .sentences import answer, coverage, culprits, gaps
from .verdict import EmulationVerdict


@dataclass(frozen=True, kw_only=True)
class Emulation(EmulationVerdict):
    """What `emulate` found. Printed, it gives the command's text.

    passed: whether the code holds its claim, as `--fail-on-leak` judges it.
    verdict: with `leak_order`, what was found at any order, even one above the claim.
    caveats: the codes of the warnings that fail the gate.
    culprits: the instructions that leak, worst first. Each has its `order`, its `t`, a pair's
      `partner`, and an `entry` with the `address`, the `instruction` and the `source` line.
    causes: `causes.of(culprit)` tells which values met, and under which model.
    ttest: with `bivariate`, the largest t at each place, over all inputs and models.
    traces: those of the fixed input that leaked most. They are made anew whenever they are read,
      so any analysis runs on them without a file. Like `ttest`, this is None if a branch comes
      before anything can be tested.
    """

    @property
    def tone(self) -> str:
        """The colour of the report's verdict."""
        if self.failing:
            return "leak"
        return "not_detected" if self.passed else "doubted"

    @property
    def sentences(self) -> list[str]:
        return [*answer(self), *coverage(self)]

    @property
    def summary(self) -> Summary:
        place, inputs = NO_PLACE, counted(len(self.by_input), "fixed input")
        if self.culprits:
            first, more = self.culprits[0], len(self.lines) - 1
            place = " with ".join(map(str, (first.entry, *first.partners)))
            place += f", and {counted(more, 'more place')}." if more > 0 else "."
        tested = self.ttest.tested if self.ttest else ()
        doubted, clear = ((), tested) if self.is_conclusive else (tested, ())
        order = order_answer(self.leak_order, doubted, clear)
        return Summary(
            target=f"{self.subject.name}, {counted(self.claim.shares, 'share')}",
            traces=f"{self.count:,} for each of {inputs}" if self.ttest else "",
            order=f"{order} It should not leak at {named_orders(self.claim.orders)}.".strip(),
            place=place,
            attack=NO_ESTIMATE,
            gaps=(*gaps(self), *caveat_lines(self.caveats)),
        )

    @property
    def code_sha256(self) -> str:
        return hashlib.sha256(self.subject.call.image.content).hexdigest()

    @property
    def warnings(self) -> tuple[Notice, ...]:
        # The t-test beside the pairs has said already what leaks in one sample.
        return notices.univariate_leak.removed_from(super().warnings)

    @property
    def sections(self) -> list[str]:
        pairs = ["bivariate"] * bool(self.bivariate)
        return ["warnings", "emulation", *pairs, "assumptions"]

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
        parts = answer(self), culprits(self), coverage(self)
        return "\n\n".join(filter(None, [*map("\n".join, parts), self.modelled_note]))

    def _described(self, culprit: Culprit) -> dict[str, Any]:
        return culprit.to_json() | {"causes": [each.to_json() for each in self.causes.of(culprit)]}

    def _paths(self) -> dict[str, Any] | None:
        if not (paths := self.paths):
            return None
        return {
            "branches": [self.listing[step].address for step in paths.branches],
            "untaken": [self.listing[step].address for step in paths.untaken],
            "rarest": self.listing[paths.rarest].address,
            **json_of(paths, "traces", "sparse"),
        }

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge emulate --json` prints."""
        untested = {"n_traces": [0, 0], "n_samples": 0, "orders": []}
        branch = self.branch and asdict(self.listing[self.branch.step]) | {
            "sample": self.branch.step,
            **json_of(self.branch, "depends_on", "t"),
            "message": self.sentences[0],
        }
        return (self.ttest.to_json() if self.ttest else untested) | {
            **json_of(self, "verdict", "leak_order", "bivariate", "caveats", "warnings"),
            "leakage": list(self.models),
            "fixed_inputs": _summaries(self.by_input),
            "models": _summaries(self.by_model),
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
            "gate": {
                "passed": self.passed,
                **json_of(self.claim, "shares", "orders"),
                "packed": self.subject.is_packed,
                "calls": 1 + (self.recording.second_call is not None),
                "together": json_value(self.together),
                "paths": self._paths(),
                "covered": list(coverage(self)),
            },
            "emulated": True,
            "modelled": True,
        }

    @property
    def panel(self) -> ListingPanel | None:
        """The listing beside its scores."""
        return self.ttest and ListingPanel(self.listing, self.ttest, self.culprits)

    def plots(self) -> dict[str, Plot]:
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
