"""Puts what was measured together with its thresholds."""

from dataclasses import replace

import numpy as np

from ....traces.views.sums import summed_scale
from ...results import Subject, frozen, require_signal
from ...statistic import Curves
from ..measuring.accumulation import KINDS
from ..measuring.columns import Columns
from ..measuring.curve import Curve
from ..result import TTestResult
from .outcomes import Evidence
from .rules import Rules


def conclude(
    curves: Curves, subject: Subject, columns: Columns, orders: tuple[int, ...], rules: Rules
) -> TTestResult:
    """`curves` is what `Accumulation.measure` gave, joined over the windows of samples."""
    require_signal(curves["varies"], subject)
    n0, n1 = counts = curves["counts"][:, 0].tolist()
    n_tested, t, halves = int(columns.tested.sum()), frozen(curves["t"]), curves.get("halves")
    evidence = Evidence(
        *(frozen(curves[kind]) for kind in (*KINDS, "cautious")),
        halves=halves,
        half_threshold=None if halves is None else rules.limit(n_tested, [n0 // 2, n1 // 2]),
        spreads=np.array([_median(row[curves["varies"]]) for row in curves["spreads"]]),
        limits=tuple(rules.limit_of_a_pass(at + 1, n_tested, counts) for at in range(orders[-1])),
    )

    earlier = curves["curve/counts"][..., 0]
    noted = curves["curve/peaks"].max(axis=-1)[:, KINDS.index(rules.statistic)]
    before_end = earlier.sum(axis=1) < n0 + n1
    points = np.vstack([earlier[before_end], counts])
    peaks = np.vstack([noted[before_end][:, np.subtract(orders, 1)], np.abs(t).max(axis=1)])
    thresholds = [rules.limit(n_tested, each) for each in points.tolist()]
    curve = Curve.of(points, peaks.T, np.array(thresholds))

    subject = replace(
        subject,
        axis=columns.parts[0][0],
        scale=summed_scale(subject.scale, columns.widths[0]),
        warnings=(*subject.warnings, *columns.warnings),
    )
    facts = thresholds[-1], rules.alpha, (n0, n1), frozen(curves["means"])
    return TTestResult(t, orders, *facts, curve, columns, rules, evidence, subject=subject)


def _median(values: np.ndarray) -> float:
    defined = values[np.isfinite(values)]
    return float(np.median(defined)) if len(defined) else np.nan
