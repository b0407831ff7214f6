"""How much the strongest bit of an unmasked variable can leak, over all windows of samples."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ....traces import TraceSet
from ....traces.views import Selection
from ...results import json_number
from ...runner import run
from ...thresholds import DEFAULT_ALPHA
from ..variables import Variable
from .discriminant import ComponentDiscriminant, SplitLeak
from .joined import explained_by_a_byte
from .limits import CONFIDENCE, HotellingTest, SnrLimits
from .outliers import without_outliers
from .regressors import Regressors
from .variance import EFFICIENCY, VarianceLeak
from .window import WindowLeaks, least_traces, window_leaks

# The samples that are fitted together. The time for each sample grows with it.
WINDOW = 1_024
# From here on, an SNR says only that no noise was found.
NOISELESS_SNR = 1e6


@dataclass(frozen=True)
class ShareProfile:
    """Upper limits on one bit's SNR, `in_mean` and `in_variance`, over `n_samples` samples.

    At most `peak` of the second lies in one direction; it is 0 if no such leak was seen. `in_mean`
    counts only the fraction `credited` of the noise. `held_out` is the SNR that was reached, free
    of the bias of fitting. `p` is the chance that noise alone would show as much. With under
    `least_traces`, nothing limits the SNR.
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
    credited: float = 1.0
    joins_bits: bool = False
    p: float = 1.0

    @property
    def snr(self) -> float:
        return self.in_mean + self.in_variance

    @property
    def too_small(self) -> bool:
        return self.n_traces < self.least_traces

    def __str__(self) -> str:
        if math.isinf(self.snr):
            return f"No noise is credited, since {self._why_no_noise()}."
        samples = f"all {self.n_samples:,} samples" if self.n_samples > 1 else "one sample"
        text = (
            f"That SNR is a {CONFIDENCE:.0%} upper limit for {self.strongest}, the strongest of "
            f"{self.variable}, from {samples} of {self.n_traces:,} traces. On held-out traces it "
            f"reached {self.held_out:.3g}."
        )
        if self.peak:
            text += f" The limit has {self.in_variance:.3g} for a leak in the variance."
        if self.joins_bits:
            text += " The limit takes in a leak that joins bits."
        if self.credited < 0.995:
            text += f" Only {100 * self.credited:.3g}% of the noise counts as steady and Gaussian."
        return text

    def _why_no_noise(self) -> str:
        if self.too_small or math.isinf(self.in_variance):
            return f"{self.n_traces:,} traces are too few to fit {self.n_samples:,} samples"
        if self.joins_bits and self.credited > 1e-3:
            return f"the bits of {self.variable} leak jointly, by as much as all the noise"
        return f"no steady, Gaussian noise was found to hide {self.strongest}"

    def to_json(self) -> dict[str, Any]:
        figures = "in_mean", "in_variance", "held_out", "credited"
        facts = {name: getattr(self, name) for name in ("strongest", "n_traces", "n_samples")}
        return facts | {name: json_number(getattr(self, name)) for name in figures}


def profile_share(traces: TraceSet, named: Variable) -> ShareProfile:
    """Profile every bit of every byte of `named`. Where outliers matter, do so without them too."""
    regressors, n_windows = Regressors.around(named, traces), -(-traces.n_samples // WINDOW)
    edges = [traces.n_samples * at // n_windows for at in range(n_windows + 1)]
    spans = [slice(*span) for span in pairwise(edges)]
    least = least_traces(regressors, -(-traces.n_samples // n_windows))
    blank = ShareProfile(regressors.secret.label, len(traces), traces.n_samples, least)
    if blank.too_small:
        return blank
    measured, first_byte = _windows(traces, spans), named.byte - regressors.secret.byte

    def profiled(view: TraceSet, kept: np.ndarray) -> ShareProfile:
        windows = [
            window_leaks(window, own, kept[span], regressors, first_byte)
            for window, own, span in zip(_windows(view, spans), measured, spans, strict=True)
        ]
        return _strongest_bit(blank, regressors.secret, windows, _means(view, regressors, windows))

    found = profiled(traces, np.ones(traces.n_samples))
    if math.isinf(found.snr) or not (trimmed := without_outliers(traces, measured, regressors)):
        return found
    other = profiled(trimmed, trimmed.kept)
    return replace(max(found, other, key=lambda each: each.snr), p=2 * min(found.p, other.p))


def _windows(traces: TraceSet, spans: list[slice]) -> list[TraceSet]:
    return [Selection(traces, samples=span) for span in spans]


def _means(traces: TraceSet, regressors: Regressors, windows: list[WindowLeaks]) -> SnrLimits:
    """Add up the windows, and what their largest components tell together but not apart.

    That is the gain from cancelling the noise that windows share.
    """
    tests, secret = [each.means for each in windows], slice(regressors.n_secret_bits)
    if len(windows) == 1:
        return SnrLimits.of(tests)
    count = max(1, min(WINDOW, (len(traces) - regressors.n_bits) // 2) // len(windows))
    weights = [each.components[:, -count:] for each in windows]
    (fits,) = run(traces, [ComponentDiscriminant(regressors, weights)], extra=True)
    together = HotellingTest.of(fits, secret)
    edges = np.cumsum([0, *(each.shape[1] for each in weights)])
    blocks = (SplitLeak(fits.whole.within(slice(*span)), ()) for span in pairwise(edges))
    apart = sum(HotellingTest.of(block, secret).statistic for block in blocks)
    surplus = np.maximum(together.statistic - apart, 0) / len(tests)
    limits = SnrLimits.of([each._replace(statistic=each.statistic + surplus) for each in tests])
    return limits._replace(held_out=np.maximum(limits.held_out, together.held_out))


def _variance(windows: list[WindowLeaks], bit: int) -> tuple[int, VarianceLeak]:
    """Return the bit that changes the noise most, and by how much.

    If none is seen to, that is `bit`, with a limit on what the sizes could have missed.
    """
    sizes = SnrLimits.of([each.sizes for each in windows])

    def leak_of(bit: int) -> VarianceLeak:
        seen = [VarianceLeak(), *(each.covariances.get(bit, VarianceLeak()) for each in windows)]
        estimate, upper, _ = np.sum(seen, axis=0)
        return VarianceLeak(
            float(max(estimate, sizes.held_out[bit] / EFFICIENCY * bool(upper))),
            float(max(upper, sizes.upper[bit] / EFFICIENCY)),
            float(max(each.peak for each in seen)),
        )

    suspects = sorted({bit for each in windows for bit in each.covariances}) or [bit]
    return max(((bit, leak_of(bit)) for bit in suspects), key=lambda found: found[1].upper)


def _strongest_bit(
    blank: ShareProfile, variable: Variable, windows: list[WindowLeaks], means: SnrLimits
) -> ShareProfile:
    """One share is taken to leak as much as any bit does in the mean, and any in the variance."""
    xors = np.array([each.xors.upper for each in windows])
    upper = means.upper + xors.sum(axis=0)
    # The true strongest bit's limit is among these, so their highest needs no correction.
    bit = int(upper.argmax())
    in_mean = upper[bit]
    held_out = means.held_out[bit] + sum(each.xors.held_out[bit] for each in windows)
    each_snr = [each.means.statistic[bit] * each.means.unit[bit] for each in windows]
    credited = windows[int(np.argmax(each_snr + xors[:, bit]))].credited

    joined, p_joined = explained_by_a_byte([each.joined for each in windows], blank.n_traces)
    if p_joined < DEFAULT_ALPHA:
        # Any one bit may switch all of that leak, which was also taken for noise.
        in_mean = (in_mean + joined) / (1 - joined) if joined < 1 else math.inf

    varying, variance = _variance(windows, bit)
    bit = varying if variance.peak and variance.upper > in_mean else bit
    p_mean = means.p.min() * max(1, np.count_nonzero(means.upper))
    p_rest = min(each.p for each in windows) * len(windows)
    return replace(
        blank,
        strongest=f"bit {bit % 8} of {variable.singles()[bit // 8].label}",
        in_mean=float(in_mean / credited) if in_mean < NOISELESS_SNR * credited else math.inf,
        in_variance=variance.upper,
        peak=variance.peak,
        held_out=float(held_out + variance.estimate),
        credited=float(credited),
        joins_bits=bool(p_joined < DEFAULT_ALPHA or xors.any()),
        p=float(min(1, 3 * min(p_mean, p_joined, p_rest))),
    )
