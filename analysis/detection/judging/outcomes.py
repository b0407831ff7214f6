"""The verdict at each order, and the evidence that it rests on."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...results import json_number
from ..verdicts import Verdict
from .rules import FIRST_CALIBRATED, LEAST_TRACES

if TYPE_CHECKING:
    from ..result import TTestResult

# Why an order is inconclusive. Each is also the code of a warning. The first three are crossings.
Reason = Literal["unconfirmed", "heavy_tails", "calibrated_leak", "few_traces", "underpowered"]


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each t has a row for every order from 1 to the highest tested. `halves` has two of them.

    `spreads` is the standard deviation that one trace gives each moment, at the median sample.
    `limits` is the calibrated |t| above which each order cannot pass.
    """

    standard: np.ndarray
    calibrated: np.ndarray
    cautious: np.ndarray
    halves: np.ndarray | None
    half_threshold: float | None
    spreads: np.ndarray
    limits: tuple[float, ...]


@dataclass(frozen=True)
class Peak:
    """The largest |t| of some columns, with the first sample, the width and the name of its own."""

    abs_t: float
    sample: int
    width: int
    place: str


@dataclass(frozen=True)
class OrderResult:
    """One order's largest |t|. `sample` counts from the start of the input as given.

    `reason` says why the `verdict` is inconclusive. `lower_order` marks an alarm on a sample that
    crosses at a lower order too. `detectable_effect` is what would not have passed, and
    `detectable_difference` is that effect in this order's standardised moment, at a typical sample.

    The peaks are the strongest `alarm`, the strongest that no lower order explains (`alone`), and
    the `calibrated` t's.
    """

    order: int
    threshold: float
    max_abs_t: float
    sample: int
    leak: bool
    width: int
    verdict: Verdict
    reason: Reason | None
    lower_order: int | None
    detectable_effect: float
    detectable_difference: float | None
    alarm: Peak | None = field(repr=False)
    alone: Peak | None = field(repr=False)
    calibrated: Peak = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr} | {
            "max_abs_t": json_number(self.max_abs_t),
            "alarm_sample": self.alarm and self.alarm.sample,
            "max_abs_calibrated_t": json_number(self.calibrated.abs_t),
        }


def judge(result: "TTestResult", order: int) -> OrderResult:
    evidence, rules, row = result.evidence, result.rules, order - 1
    t = result.t[result.tested.index(order)]

    def peak(values: np.ndarray, among: np.ndarray) -> Peak:
        column = _strongest(values, among)
        return Peak(abs(float(values[column])), *result.columns.locate(column))

    effect = rules.effect_over(evidence.limits[row], result.n_traces)
    reason, values, alarms = _crossing(result, order, t)
    alarm = alone = lower_order = None
    if alarms.any():
        lower = _over(getattr(evidence, rules.statistic)[:row], result.threshold)
        crossed = np.flatnonzero(lower[:, _strongest(values, alarms)])
        lower_order = int(crossed[0]) + 1 if len(crossed) else None
        alarm, unexplained = peak(values, alarms), alarms & ~lower.any(axis=0)
        alone = peak(values, unexplained) if unexplained.any() else None
    elif min(result.n_traces) < LEAST_TRACES:
        reason = "few_traces"
    elif rules.min_effect and effect > rules.min_effect:
        reason = "underpowered"
    verdict = "inconclusive" if reason else "leak" if alarm else "not_detected"
    top, spread = peak(t, result.columns.tested), float(evidence.spreads[row])
    return OrderResult(
        order=order,
        threshold=result.threshold,
        max_abs_t=top.abs_t,
        sample=top.sample,
        leak=verdict == "leak",
        width=top.width,
        verdict=verdict,
        reason=reason,
        lower_order=lower_order,
        detectable_effect=effect,
        detectable_difference=None if np.isnan(spread) else effect * spread,
        alarm=alarm,
        alone=alone,
        calibrated=peak(evidence.calibrated[row], result.columns.tested),
    )


def unasked_crossings(result: "TTestResult") -> dict[int, Peak]:
    """Return the peak of each order that crosses, but was computed only for a higher one."""
    evidence, found = result.evidence, {}
    for row, (t, limit) in enumerate(zip(evidence.cautious, evidence.limits, strict=True)):
        if row + 1 not in result.tested and (over := _over(t, limit)).any():
            column = _strongest(t, over)
            found[row + 1] = Peak(abs(float(t[column])), *result.columns.locate(column))
    return found


def _crossing(
    result: "TTestResult", order: int, t: np.ndarray
) -> tuple[Reason | None, np.ndarray, np.ndarray]:
    """Return what keeps the alarms from being a leak, the t that raised them, and their columns."""
    evidence, row = result.evidence, order - 1
    firm = crossed = _over(t, result.threshold)
    borne_out = _over(evidence.cautious[row], evidence.limits[row])
    if result.rules.statistic == "calibrated":
        firm = crossed & (borne_out | _over(evidence.standard[row], result.threshold))
    if evidence.halves is not None and evidence.half_threshold:
        halves = evidence.halves[:, row]
        over = _over(halves, evidence.half_threshold)
        confirmed = firm & over.all(axis=0) & (np.sign(halves[0]) == np.sign(halves[1]))
        if not confirmed.any() and firm.any():
            return "unconfirmed", t, firm
        if not crossed.any() and over.any():
            return "unconfirmed", np.abs(halves).max(axis=0), over[0] | over[1]
        firm = confirmed
    if firm.any():
        return None, t, firm
    if crossed.any():
        return "heavy_tails", t, crossed
    if order >= FIRST_CALIBRATED and borne_out.any():
        return "calibrated_leak", evidence.calibrated[row], borne_out
    return None, t, crossed


def _over(t: np.ndarray, threshold: float) -> np.ndarray:
    return ~(np.abs(t) <= threshold)  # Not even a NaN can pass for no leakage.


def _strongest(t: np.ndarray, among: np.ndarray) -> int:
    return int(np.where(among, np.abs(t), -1).argmax())
