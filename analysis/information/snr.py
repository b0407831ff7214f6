"""The signal-to-noise ratio of a known variable, and its templates at the best sample."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import InputError, Notice
from ...traces import Batch, TraceSet, open_traces
from ...traces.inputs.opening import TraceSource
from ..runner import run
from ..statistic import (
    Curves,
    MomentStatistic,
    Subject,
    frozen,
    json_number,
    require_signal,
    save_arrays,
)
from ..thresholds import require_alpha, snr_threshold
from .templates import Templates
from .variables import Variable

if TYPE_CHECKING:
    from ..figures import Plot

# A variance from fewer traces would make a template far too sharp or too flat.
LEAST_FOR_OWN_VARIANCE = 10


@dataclass(frozen=True, eq=False)
class SnrResult:
    """`curve` is the SNR at each sample, and `threshold` what noise alone could give at any."""

    curve: np.ndarray = field(repr=False)
    threshold: float
    variable: str
    counts: np.ndarray = field(repr=False)
    templates: Templates = field(repr=False)
    subject: Subject = field(repr=False)

    @property
    def snr(self) -> float:
        """The highest SNR."""
        return float(self.curve.max())

    @property
    def sample(self) -> int:
        """Where it is, counted from the start of the input as given."""
        return self.subject.axis.positions()[int(self.curve.argmax())]

    @property
    def significant(self) -> bool:
        return self.snr > self.threshold

    @cached_property
    def hi(self) -> float:
        """The hypothetical information of Gaussian templates at that sample, in bits."""
        return self.templates.hypothetical_information()

    @property
    def warnings(self) -> tuple[Notice, ...]:
        notices = list(self.subject.warnings)
        if not self.significant:
            message = (
                f"Noise alone could give an SNR of {self.snr:.3g}. Take more traces with the "
                "masks off, and check the variable, the key and the probe."
            )
            notices.append(Notice("snr_not_significant", message))
        empty, small = (int(np.sum(self.counts < least)) for least in (1, LEAST_FOR_OWN_VARIANCE))
        if small:
            message = (
                f"{small} of {len(self.counts)} classes have under {LEAST_FOR_OWN_VARIANCE} "
                f"traces. {empty} of them are empty; the HI gives any others the pooled variance."
            )
            notices.append(Notice("small_classes", message))
        return tuple(notices)

    def __str__(self) -> str:
        place = self.subject.axis.describe(int(self.curve.argmax()))
        found = f"The SNR of {self.variable} is {self.snr:.3g} at {place}"
        if not self.significant:
            return f"{found}, which noise alone could give (threshold {self.threshold:.3g})."
        return (
            f"{found}; noise alone would stay under {self.threshold:.3g}.\n"
            f"Gaussian templates there give a hypothetical information of {self.hi:.3g} bits."
        )

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge snr --json` prints."""
        return {
            "snr": json_number(self.snr),
            "sample": self.sample,
            "threshold": json_number(self.threshold),
            "significant": self.significant,
            "hi": self.hi,
            "n_traces": int(self.counts.sum()),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the datasets `snr`, `samples` and `counts` (traces in each class)."""
        arrays = {
            "snr": self.curve,
            "samples": self.subject.axis.positions(),
            "counts": self.counts,
        }
        facts = {"threshold": self.threshold, "hi": self.hi, "variable": self.variable}
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of the SNR at each sample, with the threshold."""
        from .plots import plot_snr  # matplotlib takes a while to import.

        return plot_snr(self)


def snr(
    traces: TraceSource,
    variable: str,
    model: str = "value",
    *,
    alpha: float = 1e-5,
) -> SnrResult:
    """Measure the variance of the class means over the mean of the class variances.

    `variable` is `sbox:B`, `last-round:B` or `COLUMN:B`, and `model` is `value`, `weight` or
    `bit:N`. Classes count by their frequency. The variable must be unmasked to show.

    >>> rng = np.random.default_rng(1)
    >>> bit = rng.integers(0, 2, 20_000)
    >>> samples = rng.normal(scale=0.5, size=(20_000, 3)) + np.outer(bit, [0, 1, 0])
    >>> result = snr(open_traces(samples, columns={"bit": bit}), "bit:0", "bit:0")
    >>> round(result.snr, 1), result.sample
    (1.0, 1)
    """
    parsed = Variable.parse(variable, model)
    return run(parsed.usable(open_traces(traces)), [Snr(parsed, alpha)])[0]


class Snr(MomentStatistic[SnrResult]):
    def __init__(self, variable: Variable, alpha: float) -> None:
        require_alpha(alpha)
        self._variable, self._alpha = variable, alpha
        super().__init__(variable.n_classes, 2)

    @property
    def columns(self) -> tuple[str, ...]:
        return self._variable.columns

    def check(self, traces: TraceSet) -> None:
        self._variable.check(traces)

    def _classes(self, batch: Batch) -> np.ndarray:
        return self._variable.classes(batch.columns)

    def measure(self) -> Curves:
        moments = self._seen()
        counts, curves, peaks = moments.counts, [], []
        present = np.flatnonzero(counts).tolist()
        priors = counts[present] / counts.sum()
        for _, part in moments.windows():
            means = np.array([part.mean_differences(label, present[0]) for label in present])
            variances = np.array([part.moments(label)[1] for label in present])
            signal = priors @ (means - priors @ means) ** 2
            with np.errstate(divide="ignore", invalid="ignore"):
                curve = np.where(signal == 0, 0, signal / (priors @ variances))
            curves.append(curve)
            best = curve.argmax()
            peaks.append([np.full(len(present), curve[best]), means[:, best], variances[:, best]])
        return {
            "snr": np.concatenate(curves),
            # Only each window's best sample keeps its templates: SNR, means and variances.
            "peaks": np.stack(peaks, axis=-1),
            "varies": moments.n_levels() > 1,
            "counts": counts[:, np.newaxis],
        }

    def conclude(self, curves: Curves, subject: Subject) -> SnrResult:
        require_signal(curves["varies"], subject)
        counts = curves["counts"][:, 0].copy()
        sizes, total = counts[counts > 0], int(counts.sum())
        if len(sizes) < 2 or total < 2 * len(sizes):
            raise InputError(
                f"{self._variable} takes {len(sizes)} value(s) in the {total:,} traces of "
                f"{subject.name}. An SNR needs two or more, with several traces each: use random "
                "inputs, more traces, or a model with fewer classes."
            )
        _, means, variances = curves["peaks"][..., curves["peaks"][0, 0].argmax()]
        priors = sizes / total
        variances = np.where(sizes < LEAST_FOR_OWN_VARIANCE, priors @ variances, variances)
        curve = frozen(curves["snr"])
        threshold = snr_threshold(self._alpha, len(curve), n_classes=len(sizes), n_traces=total)
        templates = Templates(priors, means, variances)
        return SnrResult(curve, threshold, str(self._variable), frozen(counts), templates, subject)
