"""The signal-to-noise ratio of a known variable, and its templates at the best sample."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, Notice, notices
from ...errors.wording import counted
from ...runtime.output import uninterrupted
from ...runtime.threads import in_threads
from ...traces import Batch, TraceSet
from .. import figures
from ..accumulators.class_moments import ClassMoments
from ..accumulators.class_sums import ClassSums
from ..declaration import AnalysisSettings, analysis
from ..figures import BLUE, VERMILION, Axes, Plot
from ..results import Result, TraceSummary, frozen, json_of, require_signal
from ..runner import run
from ..statistic import Curves, State, VariableStatistic
from ..thresholds import DEFAULT_ALPHA, Alpha, snr_threshold
from ..variables import ModelName, Variable, VariableName, open_labelled
from .models import Templates

# A variance from fewer traces would make a template far too sharp or too flat.
LEAST_FOR_OWN_VARIANCE = 10
# The share of a variance that a difference of two can leave by rounding alone.
ROUNDING = 1e-12
# Enough for the values modulo 3329, 7681 or 12289.
MOST_CLASSES = 1 << 14


@dataclass(frozen=True, eq=False, kw_only=True)
class SnrCurve(Result):
    """`curve` is an SNR at each sample, and `threshold` what noise alone could give at any.

    It is highest in column `best`.
    """

    curve: np.ndarray = field(repr=False)
    best: int = field(repr=False)
    threshold: float
    variable: str
    n_traces: int
    subject: TraceSummary = field(repr=False)

    @property
    def snr(self) -> float:
        """The highest SNR."""
        return max(0.0, float(self.curve[self.best]))

    @property
    def sample(self) -> int:
        """Where it is, counted from the start of the input as given."""
        return self.subject.axis.positions()[self.best]

    @property
    def significant(self) -> bool:
        return float(self.curve[self.best]) > self.threshold

    def place(self) -> str | None:
        peak = f"sample {self.sample}, where the SNR of {self.variable} is highest"
        return peak if self.significant else None

    def _peak(self) -> dict[str, Any]:
        return json_of(self, "variable", "snr", "sample", "threshold", "significant")

    def arrays(self) -> dict[str, Any]:
        return {"snr": self.curve, "samples": self.subject.axis.positions()}

    def _draw(self, panel: Axes, ylabel: str) -> None:
        """Draw it with its peak and its threshold. An infinite one runs to the panel's edge."""
        axis, values = self.subject.axis, np.append(self.curve, self.threshold)
        top = 1.15 * (values[np.isfinite(values)].max(initial=0) or 1)
        figures.draw_samples(panel, axis, np.clip(self.curve, 0, top), color=BLUE, label="SNR")
        height, limit = min(self.threshold, top), f"what noise could give: {self.threshold:.3g}"
        panel.axhline(height, label=limit, **figures.DASHED)
        peak = f"highest: {self.snr:.3g} at sample {self.sample}"
        panel.plot(self.sample, min(self.snr, top), "o", color=VERMILION, label=peak, clip_on=False)
        xlabel = figures.sample_label(axis, self.subject.scale)
        panel.set(ylim=(0, top), xlabel=xlabel, ylabel=ylabel)
        figures.legend_above(panel)


@dataclass(frozen=True, eq=False, kw_only=True)
class SnrResult(SnrCurve):
    """What `snr` measured. These are attributes, and keys of the JSON:

    snr: the highest SNR of `variable`, in `n_traces` traces.
    sample: where it is, counted from the start of the input.
    threshold: the SNR that noise alone could give at any sample.
    significant: whether `snr` is above that.
    hi: the hypothetical information of Gaussian templates at that sample, in bits.
    variables: for a run, the result of each part. The rest then describes the best part.

    `curve` has the SNR at each sample. `save` writes it as `snr`, with `samples` and the classes'
    `counts`. A run adds `all_snr`, and a variable of over 8 bits adds its classes' `values`.
    """

    title = "Signal-to-noise ratio"

    counts: np.ndarray = field(repr=False)
    templates: Templates = field(repr=False)
    variables: tuple["SnrResult", ...] = field(default=(), repr=False)
    # What was measured, which `bound` reads again for all that one sample does not show.
    source: tuple[TraceSet, Variable] | None = field(default=None, repr=False)
    cipher: str | None = field(default=None, repr=False)
    width: int = field(default=8, repr=False)
    # Above 8 bits, the value behind each of the `counts`.
    levels: tuple[int, ...] = field(default=(), repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result never carries the traces."""
        return vars(self) | {"source": None}

    def of(self, traces: TraceSet, variable: Variable) -> "SnrResult":
        """Return this result, and each byte's, with its `source` and the `cipher` in it."""
        singles = {str(each): each for each in variable.singles()}
        each = tuple(result.of(traces, variable) for result in self.variables)
        source = traces, singles[self.variable]
        return replace(self, variables=each, source=source, cipher=variable.cipher_in(traces))

    @cached_property
    def hi(self) -> float:
        """The hypothetical information of Gaussian templates at that sample, in bits."""
        return self.templates.hypothetical_information()

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings = list(self.subject.warnings)
        if not self.significant:
            warnings.append(notices.snr_not_significant(self.snr))
        if self.counts.min() < LEAST_FOR_OWN_VARIANCE:
            warnings.append(notices.small_classes(self.counts.tolist(), LEAST_FOR_OWN_VARIANCE))
        return tuple(warnings)

    def __str__(self) -> str:
        lines = [
            f"  {each.variable}: {each.snr:.3g} at sample {each.sample}"
            + ("" if each.significant else ", which noise alone could give")
            for each in self.variables
        ]
        return "\n".join([*self.sentences(), *lines])

    def sentences(self) -> list[str]:
        place = self.subject.axis.describe(self.best)
        found = f"The SNR of {self.variable} is {self.snr:.3g} at {place}"
        lines = [f"{found}, which noise alone could give (threshold {self.threshold:.3g})."]
        if self.significant:
            lines = [
                f"{found}; noise alone would stay under {self.threshold:.3g}.",
                f"Gaussian templates there give a hypothetical information of {self.hi:.3g} bits.",
            ]
        if self.variables:
            above = sum(each.significant for each in self.variables)
            lines.append(
                f"It is the best of {len(self.variables):,} parts, with {above:,} above the noise."
            )
        return lines

    def facts(self) -> dict[str, Any]:
        peaks = [each._peak() for each in self.variables or [self]]
        return self._peak() | json_of(self, "hi", "n_traces") | {"variables": peaks}

    def arrays(self) -> dict[str, Any]:
        every = {"all_snr": [each.curve for each in self.variables]} if self.variables else {}
        levels = {"values": np.array(self.levels, np.uint64)} if self.levels else {}
        return super().arrays() | {"counts": self.counts} | levels | every

    def attributes(self) -> dict[str, Any]:
        names = {"variables": [each.variable for each in self.variables]} if self.variables else {}
        return super().attributes() | names

    @property
    def assumptions(self) -> list[str]:
        if len(self.variables) > 1:
            return ["No part of the variable was masked in the profiled traces."]
        return [f"The variable, {self.variable}, was not masked in the profiled traces."]

    def plot(self) -> Plot:
        """Return a matplotlib figure of the SNR at each sample, with the threshold.

        Each byte of a run has a lane of its own.
        """
        if len(self.variables) > 1:
            return self._plot_run()
        plot, (panel,) = figures.new_plot(row_inches=2.6)
        self._draw(panel, "SNR (ratio of variances)")
        return plot

    def _plot_run(self) -> Plot:
        parts, axis = self.variables, self.subject.axis
        plot, (panel,) = figures.new_plot(row_inches=figures.parts_inches(len(parts)))
        model = self.variable.partition(" of ")[0]
        labels = [each.variable.partition(" of ")[2] for each in parts]
        curves, thresholds = [each.curve for each in parts], [each.threshold for each in parts]
        figures.draw_parts(panel, axis, curves, labels, thresholds)
        panel.set_xlabel(figures.sample_label(axis, self.subject.scale))
        panel.set_ylabel(f"SNR of {model},\neach to its own scale")
        return plot


@dataclass(frozen=True)
class SnrSettings(AnalysisSettings):
    variable: VariableName
    model: ModelName = "value"
    _: KW_ONLY
    alpha: Alpha = DEFAULT_ALPHA


@analysis(SnrSettings)
def snr(traces: TraceSet, settings: SnrSettings) -> SnrResult:
    """Measure the variance of the class means over the mean of the class variances.

    `variable` may also be an array of one number a trace, or a function of a batch's columns. It
    must be unmasked to show. Classes count by their frequency.
    A run of bytes, such as `sbox:0-3` or `sbox:all`, is measured byte by byte in one read; its
    templates then have one variance for all classes.

    >>> rng = np.random.default_rng(1)
    >>> bit = rng.integers(0, 2, 20_000)
    >>> samples = rng.normal(scale=0.5, size=(20_000, 3)) + np.outer(bit, [0, 1, 0])
    >>> result = snr(samples, bit)
    >>> round(result.snr, 1), result.sample
    (1.0, 1)
    """
    opened, variable = open_labelled(traces, settings.variable)
    parsed = Variable.parse_run(variable, settings.model, opened)
    usable = parsed.usable(opened)
    parsed = parsed.classified(usable, MOST_CLASSES)
    return run(usable, [Snr(parsed, settings.alpha)])[0].of(usable, parsed)


class Snr(VariableStatistic[SnrResult]):
    """The first byte's moments give the total variance, so a run's others need only their means."""

    stored_name = "Snr"
    task = "Measuring the SNR"
    accumulators: ClassVar = {"moments": ClassMoments, "other_bytes": ClassSums}

    def __init__(self, variable: Variable, alpha: float) -> None:
        super().__init__(variable)
        self._alpha, self._n_classes, self._sum_bytes = alpha, variable.n_classes, 8

    @property
    def bytes_per_sample(self) -> int:
        others = self._sum_bytes * self._n_classes * (self._variable.n_parts - 1)
        return ClassMoments.bytes_per_sample(self._n_classes, 2) + others

    def check(self, traces: TraceSet) -> None:
        super().check(traces)
        self._sum_bytes = ClassSums.bytes_per_sum(traces.dtype)
        self.best_rows = ClassSums.best_rows(traces.dtype) * (self._variable.n_parts > 1)

    def add(self, batch: Batch) -> None:
        samples, values = batch.samples, self._variable.part_classes(batch.columns)
        first = self._part("moments", ClassMoments.empty, self._n_classes, samples.shape[1], 2)
        _add_by_class(first, samples, values[:, 0])
        if count := self._variable.n_parts - 1:
            others = self._part("other_bytes", ClassSums.empty, count, self._n_classes, samples[0])
            others.add(samples, values[:, 1:])

    def restore(self, state: State) -> None:
        super().restore(ClassSums.migrated(state, "other_bytes", self._n_classes))

    def measure(self) -> Curves:
        first, others = self._filled("moments"), self._parts.get("other_bytes")
        size, (first_signal, first_noise) = self._n_classes, first.signal_and_noise()
        total = first_signal + first_noise

        def measure_part(part: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noise = first_signal, first_noise
            if others and part:
                signal = others.signal(part - 1)
                noise = np.where(total - signal > ROUNDING * total, total - signal, 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                curve = np.where(signal == 0, 0, signal / noise)
            best = int(curve.argmax())
            means = others.means_at(part - 1, best) if others and part else first.means_at(best)
            variances = np.full(size, noise[best]) if others else first.variances_at(best)
            return curve, np.array([np.full(size, curve[best]), means, variances])

        parts, counts = range(self._variable.n_parts), others.counts if others else []
        curves, peaks = zip(*in_threads(measure_part, parts), strict=True)
        return {
            "snr": np.array(curves),
            # Only each window's best sample keeps its templates: SNR, means and variances.
            "peaks": np.array(peaks)[..., np.newaxis],
            "varies": first.n_levels() > 1,
            "counts": np.array([first.counts, *counts])[..., np.newaxis],
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> SnrResult:
        require_signal(curves["varies"], subject)
        counts, singles = curves["counts"][..., 0].copy(), self._variable.singles()
        filled, total = np.count_nonzero(counts, axis=1), int(counts[0].sum())
        fit = (filled >= 2) & (total >= 2 * filled)
        if not fit.any():
            raise InputError(
                f"{singles[0]} takes {counted(filled[0], 'value')} in the {total:,} traces of "
                f"{subject.name}. An SNR needs two or more, with several traces each: use random "
                "inputs, more traces, or fewer classes, as with --model weight."
            )
        if not fit.all():
            labels = (each.label for each in compress(singles, ~fit))
            subject = subject.warned([notices.bytes_left_out(labels)])
        n_tests = int(fit.sum()) * curves["snr"].shape[1]
        results = []
        for byte in np.flatnonzero(fit):
            curve, peaks = frozen(curves["snr"][byte]), curves["peaks"][byte]
            n_classes = int(filled[byte])
            result = SnrResult(
                curve=curve,
                best=int(curve.argmax()),
                threshold=snr_threshold(self._alpha, n_tests, n_classes=n_classes, n_traces=total),
                variable=str(singles[byte]),
                n_traces=total,
                subject=subject,
                counts=frozen(counts[byte]),
                width=self._variable.width,
                levels=self._variable.levels,
                templates=_templates(counts[byte], *peaks[1:, :, peaks[0, 0].argmax()]),
            )
            results.append(result)
        # Noise gives more to a byte with more classes, so the highest SNR may not be a real one.
        best = max(results, key=lambda result: (result.significant, result.snr))
        return replace(best, variables=tuple(results)) if len(singles) > 1 else best


def _add_by_class(moments: ClassMoments, samples: np.ndarray, classes: np.ndarray) -> None:
    """The kernels take labels of one byte, so more classes go in 256 at a time."""
    if classes.dtype == np.uint8:
        moments.add(samples, classes)
        return
    with uninterrupted():
        for high in np.unique(classes >> 8).tolist():
            rows, some = classes >> 8 == high, moments.classes(256 * high, 256 * (high + 1))
            some.add(samples[rows], classes[rows].astype(np.uint8))


def _templates(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Templates:
    sizes, means, variances = (each[counts > 0] for each in (counts, means, variances))
    priors = sizes / sizes.sum()
    pooled = np.where(sizes < LEAST_FOR_OWN_VARIANCE, priors @ variances, variances)
    return Templates(priors, means, pooled)
