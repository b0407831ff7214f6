"""The signal-to-noise ratio of a known variable, and its templates at the best sample."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...errors import InputError, Notice, notices
from ...runtime.threads import in_threads
from ...traces import Batch, TraceSet
from .. import figures
from ..accumulators.class_moments import ClassMoments
from ..declaration import AnalysisSettings, analysis
from ..figures import Plot
from ..results import Result, TraceSummary, frozen, json_number, require_signal
from ..runner import run
from ..statistic import Curves, MomentStatistic, State, restored, state_of
from ..thresholds import DEFAULT_ALPHA, Alpha, snr_threshold
from ..variables import ModelName, Variable, VariableName, open_labelled
from .models import Templates

if TYPE_CHECKING:
    from ...traces import TraceSet
    from ..variables import Variable

# What an SNR measurement found.

# A variance from fewer traces would make a template far too sharp or too flat.
LEAST_FOR_OWN_VARIANCE = 10


@dataclass(frozen=True, eq=False)
class SnrSource:
    """What was measured. It is pickled as None, so that a result never carries the traces."""

    traces: "TraceSet"
    variable: "Variable"

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True, eq=False)
class SnrResult(Result):
    """`curve` is the SNR at each sample, and `threshold` what noise alone could give at any.

    For a run of bytes this is the best byte's result, and `variables` holds that of each.
    `source` is what was measured, which `bound` reads again for all that one sample does not show.
    """

    title = "Signal-to-noise ratio"

    curve: np.ndarray = field(repr=False)
    threshold: float
    variable: str
    counts: np.ndarray = field(repr=False)
    templates: Templates = field(repr=False)
    subject: TraceSummary = field(repr=False)
    variables: tuple["SnrResult", ...] = field(default=(), repr=False)
    source: SnrSource | None = field(default=None, repr=False)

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

    def of(self, traces: "TraceSet", variable: "Variable") -> "SnrResult":
        """Return this result, and each byte's, with its `source`."""
        singles = {str(each): each for each in variable.singles()}
        each = tuple(result.of(traces, variable) for result in self.variables)
        return replace(self, variables=each, source=SnrSource(traces, singles[self.variable]))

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
        heading = [f"It is the best of {len(lines)} bytes:"] if lines else []
        return "\n".join([self._sentences(), *heading, *lines])

    def sentences(self) -> list[str]:
        return self._sentences().splitlines()

    def _sentences(self) -> str:
        place = self.subject.axis.describe(int(self.curve.argmax()))
        found = f"The SNR of {self.variable} is {self.snr:.3g} at {place}"
        if not self.significant:
            return f"{found}, which noise alone could give (threshold {self.threshold:.3g})."
        return (
            f"{found}; noise alone would stay under {self.threshold:.3g}.\n"
            f"Gaussian templates there give a hypothetical information of {self.hi:.3g} bits."
        )

    def facts(self) -> dict[str, Any]:
        return self._peak() | {
            "hi": self.hi,
            "n_traces": int(self.counts.sum()),
            "variables": [each._peak() for each in self.variables or [self]],
        }

    def _peak(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "snr": json_number(self.snr),
            "sample": self.sample,
            "threshold": json_number(self.threshold),
            "significant": self.significant,
        }

    def arrays(self) -> dict[str, Any]:
        """Return the datasets `snr`, `samples` and `counts` (traces in each class).

        A run of bytes adds `all_snr`, with a row for each name in the attribute `variables`.
        """
        arrays = {
            "snr": self.curve,
            "samples": self.subject.axis.positions(),
            "counts": self.counts,
        }
        every = {"all_snr": [each.curve for each in self.variables]} if self.variables else {}
        return arrays | every

    def attributes(self) -> dict[str, Any]:
        names = {"variables": [each.variable for each in self.variables]} if self.variables else {}
        return super().attributes() | names

    @property
    def assumptions(self) -> list[str]:
        return [f"The variable, {self.variable}, was not masked in the profiled traces."]

    def plot(self) -> Plot:
        """Return a matplotlib figure of the SNR at each sample, with the threshold."""
        return plot_snr(self)


def plot_snr(result: SnrResult) -> Plot:
    plot, (panel,) = figures.new_plot(row_inches=2.6)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_snr(panel, axis, result.curve, result.threshold)
    panel.set(xlabel=figures.sample_label(axis, scale), ylabel="SNR (ratio of variances)")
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

    `variable` may also be an array of one byte a trace. It must be unmasked to show. Classes count
    by their frequency.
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
    return run(usable, [Snr(parsed, settings.alpha)])[0].of(usable, parsed)


class Snr(MomentStatistic[SnrResult]):
    """The first byte's moments give the total variance, so a run's others need only their means."""

    stored_name = "Snr"

    def __init__(self, variable: Variable, alpha: float) -> None:
        self._variable, self._alpha = variable, alpha
        super().__init__(variable.n_classes, 2)
        self._others: ClassMoments | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._variable.columns

    def check(self, traces: TraceSet) -> None:
        self._variable.check(traces)

    @property
    def bytes_per_sample(self) -> int:
        return self._variable.n_bytes * super().bytes_per_sample

    def fresh(self) -> Self:
        return type(self)(self._variable, self._alpha)

    def _classes(self, batch: Batch) -> np.ndarray:
        return self._variable.classes(batch.columns)

    def add(self, batch: Batch) -> None:
        super().add(batch)
        if self._variable.n_bytes > 1:
            others = self._others_for(ClassMoments.for_means(batch.samples))
            others.add(batch.samples, self._variable.values(batch.columns)[:, 1:])

    def merge(self, other: Any) -> None:
        if other._variable != self._variable:
            raise InputError("cannot merge the SNRs of different variables. Make both alike.")
        super().merge(other)
        if other._others:
            self._others_for(other._others.sums.shape[1]).merge(other._others)

    def _others_for(self, highest: int) -> ClassMoments:
        shape = (self._variable.n_bytes - 1) * self._n_classes, self._seen().pivots.shape[1]
        self._others = self._others or ClassMoments.empty(*shape, highest)
        return self._others

    @property
    def settings(self) -> dict[str, Any]:
        return self._variable.settings

    def state(self) -> State:
        return super().state() | state_of("other_bytes", self._others)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._others = restored(ClassMoments, "other_bytes", state)

    def measure(self) -> Curves:
        first, others, size = self._seen(), self._others, self._n_classes
        parts, total = [first], None
        if others:
            parts += [others.classes(at, at + size) for at in range(0, len(others.counts), size)]
            total = np.add(*first.signal_and_noise())

        def measure_byte(part: ClassMoments) -> tuple[np.ndarray, np.ndarray]:
            signal, noise = part.signal_and_noise(total)
            with np.errstate(divide="ignore", invalid="ignore"):
                curve = np.where(signal == 0, 0, signal / noise)
            best = int(curve.argmax())
            variances = np.full(size, noise[best]) if others else part.variances_at(best)
            return curve, np.array([np.full(size, curve[best]), part.means_at(best), variances])

        curves, peaks = zip(*in_threads(measure_byte, parts), strict=True)
        return {
            "snr": np.array(curves),
            # Only each window's best sample keeps its templates: SNR, means and variances.
            "peaks": np.array(peaks)[..., np.newaxis],
            "varies": first.n_levels() > 1,
            "counts": np.array([part.counts for part in parts])[..., np.newaxis],
        }

    def conclude(self, curves: Curves, subject: TraceSummary) -> SnrResult:
        require_signal(curves["varies"], subject)
        counts, singles = curves["counts"][..., 0].copy(), self._variable.singles()
        filled, total = np.count_nonzero(counts, axis=1), int(counts[0].sum())
        fit = (filled >= 2) & (total >= 2 * filled)
        if not fit.any():
            raise InputError(
                f"{singles[0]} takes {filled[0]} value(s) in the {total:,} traces of "
                f"{subject.name}. An SNR needs two or more, with several traces each: use random "
                "inputs, more traces, or a model with fewer classes."
            )
        if not fit.all():
            labels = (each.label for each in compress(singles, ~fit))
            subject = subject.warned([notices.bytes_left_out(labels)])
        n_tests = int(fit.sum()) * curves["snr"].shape[1]
        results = []
        for byte in np.flatnonzero(fit):
            curve, peaks = frozen(curves["snr"][byte]), curves["peaks"][byte]
            templates = _templates(counts[byte], *peaks[1:, :, peaks[0, 0].argmax()])
            threshold = snr_threshold(
                self._alpha, n_tests, n_classes=int(filled[byte]), n_traces=total
            )
            name, sizes = str(singles[byte]), frozen(counts[byte])
            results.append(SnrResult(curve, threshold, name, sizes, templates, subject))
        # Noise gives more to a byte with more classes, so the highest SNR may not be a real one.
        best = max(results, key=lambda result: (result.significant, result.snr))
        return replace(best, variables=tuple(results)) if len(singles) > 1 else best


def _templates(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Templates:
    sizes, means, variances = (each[counts > 0] for each in (counts, means, variances))
    priors = sizes / sizes.sum()
    pooled = np.where(sizes < LEAST_FOR_OWN_VARIANCE, priors @ variances, variances)
    return Templates(priors, means, pooled)
