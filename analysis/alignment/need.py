"""Whether traces need shifting, and warping, judged on a sample and without their labels.

Where timing does not pick a trace's place, its noise does, and a masked leak is part of that
noise. The mean then depends on the leak's spread, which brings the leak to a lower order.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...runtime.threads import by_blocks
from .aligned import POOR_QUALITY
from .calibration import is_ambiguous, mean_present, spread, trusted
from .shifting import Shifter, inner_window
from .warping import Warper

# Fewer traces cannot show what chance does.
LEAST_TRACES = 8
# In standard deviations: of one trace's lead, and of the sample's mean gain.
CLEAR_LEAD, CLEAR_GAIN = 6.0, 4.0
CLEAR_SHARE = 0.1
# Warping must halve the residual or, where noise makes up most of that, sharpen the mean trace.
MOST_RESIDUAL, LEAST_SHARPENING = 0.5, 1.25
MOST_STRETCHES, LEAST_STRETCH = 8, 256
# Over so few cycles, even a clock that wanders is only shifted.
RIGID_CYCLES = 8
# The worst traces are left out, so that a glitch decides nothing.
COUNTED_SHARE = 0.95


class ObservedShifts(NamedTuple):
    """What a sample shows of its shifts. `choices` is how many of the nearest are worth a try."""

    varies: bool
    choices: int
    ambiguous: bool


def _observed(shifter: Shifter, sample: np.ndarray) -> ObservedShifts:
    if len(sample) < LEAST_TRACES:
        return ObservedShifts(True, 2 * shifter.radius + 1, False)
    shifts, quality = by_blocks(shifter.place, sample)
    lined_up = shifter.along(sample, shifts)
    home, clear, gains, leads = _home(shifter, sample), [], [], []
    # Each half is judged by the other's mean, since a trace always fits its own noise best.
    for half, others in permutations([slice(0, None, 2), slice(1, None, 2)]):
        mean = mean_present(lined_up[others][trusted(quality[others])], shifter.reference)
        judge, judged = replace(shifter, reference=mean), sample[half]
        held = replace(judge, usual=judge.nearest(home)[:1], margins=_margins(judge, judged))
        clear.append(by_blocks(held.place, judged)[0] != home)
        gains.append(_fits_elsewhere(judge, judged, home))
        if (good := quality[half] >= POOR_QUALITY).any():
            leads.extend(judge.leads(judged[good], shifts[half][good], mean))
    fits = np.concatenate(gains)
    losses = fits[:, -1:] - fits
    errors = losses.std(axis=0, ddof=1) / np.sqrt(len(losses))
    choices = 1 + int(np.argmax(losses.mean(axis=0) <= CLEAR_GAIN * errors))
    # A lone pulse lies in one half of the window, so only clear leads can show it.
    varies = choices > 1 or np.concatenate(clear).mean() >= CLEAR_SHARE
    return ObservedShifts(varies, choices, is_ambiguous(np.array(leads)))


def restrained(shifter: Shifter, sample: np.ndarray, *, keep_reference: bool) -> Shifter:
    """Return a shifter that leaves as little to chance as the sample's timing allows.

    Traces that are in line stay, and where cycles look alike each goes to the nearest. A trace
    that clearly belongs elsewhere still goes there.
    """
    timing = _observed(shifter, sample)
    if timing.varies and not (timing.ambiguous and timing.choices > 1):
        return shifter
    home = _home(shifter, sample) if keep_reference else 0
    if not keep_reference and by_blocks(shifter.place, sample)[0].any():
        # The reference is a mean of traces that chance has moved.
        near = Shifter.fit(sample, timing.choices // 2, shifter.window, shifter.metric, None)
        shifter = replace(shifter, reference=near.reference)
    confined = replace(shifter, usual=shifter.nearest(home)[: timing.choices])
    return replace(confined, margins=_margins(confined, sample))


def _home(shifter: Shifter, sample: np.ndarray) -> int:
    """Return the best shift for all traces alike."""
    shifts = shifter.nearest(0)
    return int(shifts[_fits(shifter, sample).mean(axis=0)[shifts + shifter.radius].argmax()])


def _margins(shifter: Shifter, sample: np.ndarray) -> np.ndarray:
    """Return the leads that are beyond chance, from how they vary among traces once lined up."""
    shifts, quality = by_blocks(shifter.place, sample)
    good = trusted(quality)
    fits = _fits(shifter, shifter.move(sample[good], shifts[good], shifter.reference))
    return CLEAR_LEAD * (fits[:, [shifter.radius]] - fits).std(axis=0)


def _fits_elsewhere(shifter: Shifter, sample: np.ndarray, home: int) -> np.ndarray:
    """Return how well each half of the window fits at the shift that the other half picks.

    In column k, it picks among the k + 1 shifts that are nearest to `home`.
    """
    start, stop = shifter.window.start, shifter.window.stop
    order = shifter.nearest(home) + shifter.radius
    total = np.zeros((len(sample), len(order)))
    if stop - start >= 4:
        halves = slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)
        fits = [_fits(replace(shifter, window=each), sample)[:, order] for each in halves]
        for picking, judging in (fits, fits[::-1]):
            is_best_yet = picking == np.maximum.accumulate(picking, axis=1)
            picked = np.maximum.accumulate(is_best_yet * np.arange(len(order)), axis=1)
            total += np.take_along_axis(judging, picked, axis=1)
    return total


def _fits(shifter: Shifter, sample: np.ndarray) -> np.ndarray:
    return by_blocks(lambda block: (shifter.fits(block),), sample)[0]


def judge_warping(warper: Warper, sample: np.ndarray) -> tuple[bool, str]:
    """Return whether warping clearly does more than shifting, and the reason in words.

    One stretch of the traces is enough, since drift may spoil only their ends.
    """
    n_samples = sample.shape[1]
    window = inner_window(n_samples, warper.radius)
    shifter = Shifter(warper.reference, window, warper.radius, "correlation")
    count = min(MOST_STRETCHES, max(1, n_samples // LEAST_STRETCH))
    lined_up = (each.along(sample, by_blocks(each.place, sample)[0]) for each in (shifter, warper))
    shifted, warped = (
        np.array([_variances(part) for part in np.array_split(each, count, 1)]) for each in lined_up
    )
    residuals, patterns = np.divide(warped, shifted, np.ones_like(warped), where=shifted > 0).T
    residual, pattern = residuals.min(), patterns.max()
    share = f"{int(100 * max(0, 1 - residual))}% of the variance that shifting leaves"
    if pattern < LEAST_SHARPENING:
        if residual > MOST_RESIDUAL:
            return False, f"that removes only {share}"
    # Warping makes a sharp mean of mere noise too, but then no shift is borne out.
    elif not any(_observed(each, sample).varies for each in _pieces(shifter, warper.fine.period)):
        return False, "that would only follow the noise"
    if residual <= MOST_RESIDUAL:
        return True, f"that removes {share}"
    return True, f"shifting alone blurs {1 - 1 / pattern:.0%} of the mean trace away"


def _pieces(shifter: Shifter, period: float) -> Iterator[Shifter]:
    """Yield a shifter for three windows of each width, from a few cycles up, and for the whole."""
    whole = shifter.window
    width, room = round(RIGID_CYCLES * max(4, period)), whole.stop - whole.start
    while width < room:
        for start in (whole.start + spread(room - width + 1, 3)).tolist():
            yield replace(shifter, window=slice(start, start + width))
        width *= 4
    yield shifter


def _variances(aligned: np.ndarray) -> tuple[float, float]:
    """Return the variance about the mean trace, and that of it. NaN marks what a trace lacks."""
    present = ~np.isnan(aligned)
    aligned = aligned[np.ix_(present.any(axis=1), present.any(axis=0))]
    if not aligned.size:
        return 0.0, 0.0
    # A trace's own level is no matter of timing.
    aligned -= np.nanmean(aligned - np.nanmean(aligned, axis=0), axis=1, keepdims=True)
    mean = np.nanmean(aligned, axis=0)
    residuals = np.nanmean((aligned - mean) ** 2, axis=1)
    counted = aligned[residuals <= np.quantile(residuals, COUNTED_SHARE, method="higher")]
    mean = mean_present(counted, mean)
    return float(np.nanmean((counted - mean) ** 2)), float(mean.var())
