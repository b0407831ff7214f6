"""The passes that find how much the strongest bit of an unmasked variable can leak."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....traces import TraceSet
from ....traces.views import Selection
from ...results import json_number
from ...runner import run
from ...thresholds import DEFAULT_ALPHA
from ..variables import Variable
from .discriminant import Discriminant, Fit
from .limits import CONFIDENCE, CovarianceLeak, Evidence, Limits, joined_leak
from .residues import EFFICIENCY, Residues

# The samples that are fitted together. The time for each sample grows with it.
WINDOW = 1_024
# Where a bit leaks most, this many samples have all their covariances compared.
COVARIANCE_WINDOW = 64
# Traces beyond one for each bit and column that is fitted.
SPARE_TRACES = 30
# To take a leak in the variance for real only lowers the bound, so little evidence will do.
SUSPICION = 1e-3
# From here on, an SNR says only that no noise was found.
HIGHEST_SNR = 1e6


@dataclass(frozen=True)
class ShareProfile:
    """Upper limits on one bit's SNR, `in_mean` and `in_variance`, over `n_samples` samples.

    At most `peak` of the second lies in one direction. `in_mean` is `gain` times what was fitted,
    for noise that drifts or is not Gaussian. `held_out` is the SNR that was reached, free of the
    bias of fitting. `p` is the chance that noise alone would show as much. With under
    `least_traces`, nothing limits the SNR. The flags say which other kinds of leak were seen.
    """

    variable: str
    n_traces: int
    n_samples: int
    least_traces: int
    strongest: str | None = None
    in_mean: float = math.inf
    in_variance: float = 0.0
    peak: float = 0.0
    held_out: float = 0.0
    gain: float = 1.0
    shows_variance: bool = False
    joins_bits: bool = False
    p: float = 1.0

    @property
    def snr(self) -> float:
        return self.in_mean + self.in_variance

    @property
    def too_small(self) -> bool:
        return self.n_traces < self.least_traces

    def __str__(self) -> str:
        if self.too_small:
            return (
                f"{self.n_traces:,} traces cannot limit what {self.n_samples:,} samples leak of "
                f"{self.variable} together, so the bound credits no noise."
            )
        if math.isinf(self.snr):
            cause = ": what joins a byte's bits can be as large as the noise" * self.joins_bits
            return f"The profile shows no noise that is sure to hide {self.strongest}{cause}."
        samples = f"all {self.n_samples:,} samples" if self.n_samples > 1 else "one sample"
        text = (
            f"That SNR is a {CONFIDENCE:.0%} upper limit for {self.strongest}, the strongest of "
            f"{self.variable}, from {samples} of {self.n_traces:,} traces. On held-out traces it "
            f"reached {self.held_out:.3g}."
        )
        if self.shows_variance:
            text += f" The limit has {self.in_variance:.3g} for a leak in the variance."
        if self.joins_bits:
            text += " The limit takes in a leak that joins the bits of a byte."
        if self.gain > 1:
            text += f" Only {100 / self.gain:.3g}% of the noise counts as steady and Gaussian."
        return text

    def to_json(self) -> dict[str, Any]:
        figures = "in_mean", "in_variance", "held_out", "gain"
        facts = {name: getattr(self, name) for name in ("strongest", "n_traces", "n_samples")}
        return facts | {name: json_number(getattr(self, name)) for name in figures}


@dataclass(frozen=True, eq=False)
class _Window:
    """What the bits do to the `means` and to the `sizes` of the noise, and `where` they do each.

    The sizes `along` the discriminant, and the `gain`, are those of the window's strongest bit.
    """

    means: Evidence
    sizes: Evidence
    where: tuple[np.ndarray, np.ndarray]
    along: Evidence
    joined: np.ndarray
    gain: float


def profile_share(traces: TraceSet, named: Variable, *, joins_bits: bool = False) -> ShareProfile:
    """Profile every bit of every byte of `named`, in two passes for each window of samples.

    `joins_bits` says that the leak is already known to be no weighted sum of bits.
    """
    variable = named.with_neighbours(traces)
    n_windows = -(-traces.n_samples // WINDOW)
    widest = -(-traces.n_samples // n_windows)
    least = 8 * variable.n_bytes + Residues.n_columns(widest) + SPARE_TRACES
    facts = variable.label, len(traces), traces.n_samples, least
    if len(traces) < least:
        return ShareProfile(*facts)
    edges = [traces.n_samples * at // n_windows for at in range(n_windows + 1)]
    windows = [
        _window(traces, variable, named.byte - variable.byte, slice(*span))
        for span in pairwise(edges)
    ]
    means = Limits.of([each.means for each in windows])
    sizes = Limits.of([each.sizes for each in windows])
    n_bits = max(1, np.count_nonzero(means.upper))

    # The true strongest bit's limit is among these, so their highest needs no correction.
    bit = int(means.upper.argmax())
    telling = max(windows, key=lambda each: each.means.statistic[bit])
    in_mean, held_out = telling.gain * means.upper[bit], means.held_out[bit]
    statistic, degrees = np.sum([each.joined for each in windows], axis=0)
    joined, p_joined = joined_leak(statistic, degrees, len(traces))
    if joins_bits := joins_bits or p_joined < DEFAULT_ALPHA:
        # Any one bit may switch all of that leak, which was also taken for noise.
        in_mean = (in_mean + telling.gain * joined) / max(1 - joined, 1 / HIGHEST_SNR**2)
    in_variance = sizes.upper[bit] / EFFICIENCY
    peak = Limits.of([telling.along]).upper[bit] / EFFICIENCY

    # Sizes miss part of a leak that joins samples. All covariances miss none, but are too many
    # to compare everywhere, and noise that is not Gaussian makes them differ by itself.
    leak, suspects = None, sizes.p * n_bits < SUSPICION
    if suspects.any():
        loud = int(np.where(suspects, sizes.upper, 0).argmax())
        start = max(windows, key=lambda each: each.sizes.statistic[loud]).where[1][loud]
        leak = _covariance_leak(traces, variable, loud, start)
        in_variance = max(in_variance, sizes.upper[loud] / EFFICIENCY)
        leak = leak._replace(estimate=max(leak.estimate, sizes.held_out[loud] / EFFICIENCY))
        bit = loud if sizes.upper[loud] > means.upper[bit] else bit
    elif telling.gain == 1 and means.upper[bit]:
        leak = _covariance_leak(traces, variable, bit, telling.where[0][bit])
        leak = leak if leak.p < SUSPICION else None
    if leak:
        in_variance, peak = max(in_variance, leak.upper), max(peak, leak.peak)
        held_out += leak.estimate
    return ShareProfile(
        *facts,
        strongest=f"bit {bit % 8} of {variable.singles()[bit // 8].label}",
        in_mean=float(in_mean) if in_mean < HIGHEST_SNR else math.inf,
        in_variance=float(in_variance),
        peak=float(min(peak, in_variance)),
        held_out=float(held_out),
        gain=telling.gain,
        shows_variance=leak is not None,
        joins_bits=bool(joins_bits),
        p=float(min(1, 3 * min(means.p.min() * n_bits, sizes.p.min() * n_bits, p_joined))),
    )


def _window(traces: TraceSet, variable: Variable, named: int, span: slice) -> _Window:
    window = Selection(traces, samples=span)
    (means,) = run(window, [Discriminant(variable)], extra=True)
    strongest = int(means.whole.snr.argmax())
    (sizes,) = run(window, [Residues(variable, window, means.whole, strongest, named)], extra=True)

    def where(fit: Fit) -> np.ndarray:
        """Return the start of the COVARIANCE_WINDOW in which each bit makes its largest steps."""
        squares = (fit.steps / fit.scales)[:, : window.n_samples] ** 2
        # The taper puts a short leak in the middle.
        taper = np.hanning(min(COVARIANCE_WINDOW, window.n_samples) + 2)[1:-1]
        return span.start + (sliding_window_view(squares, len(taper), 1) @ taper).argmax(axis=1)

    return _Window(
        means=Evidence.of(means),
        sizes=Evidence.of(sizes),
        where=(where(means.whole), where(sizes.whole)),
        along=Evidence.of_column(sizes.whole, -1),
        joined=sizes.joined,
        gain=float(1 / sizes.credited),
    )


def _covariance_leak(traces: TraceSet, variable: Variable, bit: int, start: int) -> CovarianceLeak:
    span = slice(int(start), min(int(start) + COVARIANCE_WINDOW, traces.n_samples))
    (fits,) = run(Selection(traces, samples=span), [Discriminant(variable, split=bit)], extra=True)
    return CovarianceLeak.between(*fits.parts)
