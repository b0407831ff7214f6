"""Warnings of what an alignment could not do, or may hide. Only here are labels looked at."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...errors import Notice
from ...traces import TraceSet
from ...traces.inputs.groups import group_labels
from .aligned import POOR_QUALITY, Aligned
from .calibration import spread
from .methods.ambiguity import is_ambiguous
from .methods.shifting import Shifter

# Chance alone gets this far in about one test of 10,000.
ALARM_Z = 3.9
LEAST_GROUP, STRETCHES = 8, 64


def labels_of(traces: TraceSet, rows: slice) -> np.ndarray | None:
    """Return 0, 1, or 2 for any other label; None if the set has no groups."""
    column = traces.columns.get("group")
    if column is None or column.shape not in ((), (1,)):
        return None
    return group_labels(traces.column("group", rows))


def review(view: Aligned, radius: int, *, may_warp: bool) -> Iterator[Notice]:
    """Judge an alignment by the sample of traces from which it was set up."""
    count, step = len(view.sampled), view.axis.step
    sampled = f"of {count} traces sampled from {view.name}"
    ambiguous = is_ambiguous(view.sample_leads)
    if isinstance(view.aligner, Shifter):
        ambiguous |= view.aligner.takes_nearest_cycle
        yield _shifting(view.aligner, view.reason)
    if poor := np.count_nonzero(view.sample_quality < POOR_QUALITY):
        drift = "" if may_warp else " If the clock drifts, use the elastic method."
        yield Notice(
            "poor_alignment",
            f"{poor} {sampled} correlate with the reference by less than {POOR_QUALITY}, and can "
            "hide a leak. Raise the largest shift, align on a band or an envelope, or drop them "
            "with --min-quality (min_quality in a config)." + drift,
        )
    if ambiguous:
        window = "" if may_warp else "; or match a stretch that stands out with --window"
        yield Notice(
            "ambiguous_alignment",
            f"Traces of {view.name} fit almost as well elsewhere, as when clock cycles look alike. "
            "Many may lie on the wrong cycle, however good their quality, which hides a leak. "
            f"Set --max-shift (max_shift in a config), now {radius * step}, just above the real "
            f"jitter, as both more and less do harm{window}. Test the unaligned traces too.",
        )
    # Where a trace has no data, its path means nothing.
    limited = (np.abs(view.sample_offsets) >= max(1, radius)) & ~view.sample_absent
    if at_limit := np.count_nonzero(limited.any(axis=1)):
        yield Notice(
            "shift_limit",
            f"{at_limit} {sampled} moved by the largest shift allowed, {radius * step}. If the "
            "jitter can be larger than that, raise --max-shift (max_shift in a config).",
        )
    absent = np.flatnonzero(view.sample_absent.any(axis=0))
    if len(absent):
        fences = np.concatenate([[-1], absent, [view.n_samples]])
        widest = np.diff(fences).argmax()
        whole = view.axis.positions()[fences[widest] + 1 : fences[widest + 1]]
        where = f"Outside samples {whole[0]}-{whole[-1]}" if whole else "At every sample"
        yield Notice(
            "edges_filled",
            f"{where}, some {sampled} have no data once aligned. They hold the mean trace there, "
            "which weakens a leak.",
        )
    yield from _timing_leak(view)


def _shifting(shifter: Shifter, reason: str) -> Notice:
    if shifter.holds_still:
        return Notice(
            "not_shifted",
            f"These traces were {reason}. Only one that is clearly out of line gets its own shift.",
        )
    return Notice(
        "shifted",
        f"These traces were {reason}. Their timing is not tested. Each shift depends on the data, "
        "which can lower a leak's order if the window matched holds the leak and little else.",
    )


def _timing_leak(view: Aligned) -> Iterator[Notice]:
    labels = [labels_of(view.source, slice(row, row + 1)) for row in view.sampled.tolist()]
    if labels[0] is None:
        return
    groups = np.concatenate([each for each in labels if each is not None])
    if min(np.count_nonzero(groups == group) for group in (0, 1)) < LEAST_GROUP:
        return
    knots = spread(view.sample_offsets.shape[1], STRETCHES + 1)
    offsets, places = view.sample_offsets[:, knots], np.array(view.axis.positions())[knots]
    # A loose trigger drowns a branch in a trace's delay, but not in the time that a stretch takes.
    spans = (f"over samples {first}-{last}" for first, last in pairwise(places))
    for delays, names in (
        (offsets.mean(axis=1, keepdims=True), ["as a whole"]),
        (np.diff(offsets), list(spans)),
    ):
        delays = np.rint(delays) * view.axis.step
        first, second = delays[groups == 0], delays[groups == 1]
        if (worst := _most_unlike(first, second)) is not None:
            one, other = (
                f"{each[:, worst].mean():.1f} ± {each[:, worst].std():.1f}"
                for each in (first, second)
            )
            yield Notice(
                "timing_differs",
                f"The groups differ in timing: {names[worst]}, group 0 falls behind by {one} "
                f"samples, and group 1 by {other}. That is a leak itself, and alignment hides it. "
                "Test the unaligned traces too.",
            )
            return


def _most_unlike(first: np.ndarray, second: np.ndarray) -> int | None:
    """Return the column in which two groups differ most, if chance does not explain that."""
    from scipy import stats

    values = np.concatenate([first, second])
    # A fixed input that takes a fixed time shows in the spread, if not in the mean.
    values = np.hstack([values, np.abs(values - np.median(values, axis=0))])
    varying = np.flatnonzero(np.ptp(values, axis=0))
    if not len(varying):
        return None
    one, other = np.split(values[:, varying], [len(first)])
    chances = np.asarray(stats.mannwhitneyu(one, other, method="asymptotic")[1])
    if chances.min() * first.shape[1] >= 2 * stats.norm.sf(ALARM_Z):
        return None
    return int(varying[chances.argmin()] % first.shape[1])


def uneven_dropping(sizes: np.ndarray, dropped: np.ndarray) -> Iterator[Notice]:
    """Compare the shares that two groups of these sizes lost."""
    if not sizes.all() or not 0 < (share := dropped.sum() / sizes.sum()) < 1:
        return
    z = np.diff(dropped / sizes)[0] / np.sqrt(share * (1 - share) * (1 / sizes).sum())
    if abs(z) > ALARM_Z:
        yield Notice(
            "uneven_dropping",
            f"Group 0 lost {dropped[0]:,} of {sizes[0]:,} traces, and group 1 {dropped[1]:,} of "
            f"{sizes[1]:,}. The quality depends on the group, so dropping can hide a leak or "
            "change its order. Test all the traces too.",
        )
