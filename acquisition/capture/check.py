"""The bench check, and its result. See docs/guides/first-hour.md."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import Notice
from ..config import CaptureConfig
from .bug_report import bug_report
from .check_steps import STEPS, BenchChecker, CheckStep
from .trial import Trial


@dataclass(frozen=True)
class BenchCheck:
    """The `steps` of a bench check, in order, with any `warnings`.

    `failed` is the step that failed, or None. `trial` holds the traces, if the check got that far.
    `modelled` says that the target called itself a model.
    """

    steps: tuple[CheckStep, ...]
    trial: Trial | None
    modelled: bool
    warnings: tuple[Notice, ...]

    @property
    def failed(self) -> CheckStep | None:
        return next((step for step in self.steps if step.status == "failed"), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.failed is None,
            "failed": self.failed and self.failed.name,
            "steps": [vars(step) for step in self.steps],
            "modelled": self.modelled,
        }


def check_bench(
    config: CaptureConfig,
    *,
    profiling: bool = False,
    save: str | Path | None = None,
    overwrite: bool = False,
    on_step: Callable[[CheckStep], object] | None = None,
) -> BenchCheck:
    """Try each step of a capture until one fails. `on_step` gets each as it ends.

    With `profiling`, the bench must also be fit for a set with the masks off. `save` names a file
    for the exchange with the instruments, which is written however the check ends. The target
    gets a public test key and inputs of the check's own, and never the campaign's.
    """
    steps: list[CheckStep] = []
    with bug_report(config, save, overwrite=overwrite) as note, ExitStack() as stack:
        checker = BenchChecker(config, stack, profiling=profiling)
        for name in STEPS:
            is_reached = all(step.status == "ok" for step in steps)
            steps.append(checker.run(name) if is_reached else CheckStep(name, "skipped"))
            note(f"== {steps[-1]}")
            if on_step:
                on_step(steps[-1])
        for notice in checker.warnings:
            note(f"warning: {notice.message}")
    return BenchCheck(tuple(steps), checker.trial, checker.modelled, tuple(checker.warnings))
