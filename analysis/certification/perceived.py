"""The perceived information: how well a model tells the classes of traces that it has not seen."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import special

from ...errors import InputError, notices
from ...traces import Batch
from ...traces.inputs.opening import TraceSource
from ...traces.views import Selection
from ..results import TraceSummary, frozen
from ..runner import run
from ..statistic import Curves, VariableStatistic
from ..variables import Variable, VariableSource, open_labelled
from .choice import ORDERS, SampleChooser
from .estimates import CONFIDENCE, InformationEstimate, InformationResult
from .profiling import FAMILIES, FOLDS, ModelFitting, RandomFolds, StageModels, count_stages

LEAST_TRACES = 100
# The first stage has about this many traces a class, or more.
LEAST_IN_CLASS = 20
MOST_SHARES = 32


def information(
    traces: TraceSource,
    variable: VariableSource,
    model: str = "value",
    *,
    family: str = "gaussian",
    shares: int | None = None,
) -> InformationResult:
    """Estimate a model's perceived (PI) and hypothetical information (HI) at the best sample.

    `variable` and `model` are those of `snr`, but the traces may be masked. `family` is
    `gaussian`, `pearson`, `histogram`, or `mixture`, which needs the number of `shares`.
    Each share is then one bit under the model `bit:N`, and otherwise as wide as the variable.

    A quarter of the traces choose the sample where the classes differ most in any of their first
    four moments. The others give the PI, by ten-fold cross-validation, and the HI, by integration.
    A class of under 10 traces gets the pooled variance, and for `pearson` one of under 50 is
    taken to be Gaussian. The set is read three times.

    The PI is what this model extracts, so at least as much leaks. The HI is no upper bound.

    >>> rng = np.random.default_rng(1)
    >>> bit = rng.integers(0, 2, 20_000)
    >>> samples = rng.normal(size=(20_000, 3)) + np.outer(bit, [0, 1, 0])
    >>> result = information(samples, bit, "bit:0")
    >>> result.sample, result.pi_interval[0] < 0.1607 < result.pi_interval[1]
    (1, True)
    """
    opened, variable = open_labelled(traces, variable)
    parsed = Variable.parse_one(variable, model, opened)
    require_family(family, shares)
    usable = parsed.usable(opened)
    parsed = parsed.classified(usable)
    if len(usable) < LEAST_TRACES:
        raise InputError(
            f"{usable.name} has {len(usable)} traces to profile. Cross-validation needs at least "
            f"{LEAST_TRACES}, and many for each class: take more traces."
        )
    choice = None
    if usable.n_samples > 1:
        (choice,) = run(usable, [SampleChooser(parsed, 2 if family == "gaussian" else ORDERS)])
        usable = Selection(usable, samples=slice(choice.sample, choice.sample + 1))
    least = max(LEAST_TRACES, LEAST_IN_CLASS * parsed.n_classes)
    deal = RandomFolds(
        count_stages(len(usable) - (choice.n_traces if choice else 0), least), bool(choice)
    )
    (profiles,) = run(usable, [ModelFitting(parsed, family, shares, deal)])
    ((convergence, subject),) = run(usable, [HeldOutScoring(parsed, profiles, deal)])
    last = profiles[-1]
    if last.coarse:
        subject = subject.warned([notices.coarse_bins(subject.axis.describe(0))])
    return InformationResult(
        **vars(convergence[-1]),
        family=family,
        variable=str(parsed),
        convergence=convergence,
        choice=choice,
        counts=frozen(last.counts),
        fitted=last.whole,
        subject=subject,
    )


def require_family(family: str, shares: int | None) -> None:
    if family not in FAMILIES:
        raise InputError(f"'{family}' is no family of models. Write one of {', '.join(FAMILIES)}.")
    if (family == "mixture") != (shares is not None):
        raise InputError(
            "the number of shares belongs to the mixture model, and to no other. "
            "Give both --pi-family mixture and --shares D, or neither."
        )
    if shares is not None and shares not in range(1, MOST_SHARES + 1):
        raise InputError(f"a mixture cannot have {shares} shares. Give from 1 to {MOST_SHARES}.")


class HeldOutScoring(VariableStatistic[tuple[tuple[InformationEstimate, ...], TraceSummary]]):
    """Scores each trace under the model that has not seen it, and under the one that has."""

    stored_name = "HeldOutScoring"
    task = "Measuring the information"
    can_grow = False

    def __init__(self, variable: Variable, profiles: list[StageModels], deal: RandomFolds) -> None:
        super().__init__(variable)
        self._profiles, self._deal = profiles, deal

    @property
    def bytes_per_sample(self) -> int:
        return 8 * 4 * len(self._profiles)

    def add(self, batch: Batch) -> None:
        # For each stage: the traces inside the support, and their sums of bits, of squared bits,
        # and of what having seen them adds.
        sums = self._total("sums", (len(self._profiles), 4))
        (stages, folds), labels = self._deal(batch.indices), self._variable.classes(batch.columns)
        for fold in range(FOLDS):
            in_fold = np.flatnonzero(folds == fold)
            for stage, profile in enumerate(self._profiles):
                rows = in_fold[stages[in_fold] <= stage]
                leaks = batch.samples[rows, 0].astype(np.float64)
                classes = np.searchsorted(np.flatnonzero(profile.counts), labels[rows])
                bits = profile.without[fold].bits(leaks, classes)
                inside = np.isfinite(bits)
                bits = bits[inside]
                gain = profile.whole.bits(leaks[inside], classes[inside]) - bits
                sums[stage] += len(bits), bits.sum(), bits @ bits, gain[gain > -np.inf].sum()

    @property
    def settings(self) -> dict[str, Any]:
        """The models are those of the pass before, whose own settings vouch for them."""
        return super().settings | asdict(self._deal)

    def measure(self) -> Curves:
        return {"sums": self._filled("sums")[..., np.newaxis]}

    def conclude(
        self, curves: Curves, subject: TraceSummary
    ) -> tuple[tuple[InformationEstimate, ...], TraceSummary]:
        return tuple(map(_estimate, self._profiles, curves["sums"][..., 0])), subject


def _estimate(profile: StageModels, sums: np.ndarray) -> InformationEstimate:
    n_traces, tail = int(profile.counts.sum()), (1 + CONFIDENCE) / 2
    outside, inside = n_traces - int(sums[0]), max(1, int(sums[0]))
    mean, square, gain = (sums[1:] / inside).tolist()
    # The folds train each other's models, which near PI = 0 doubles the variance of the mean.
    # What a trace gains by being in its own model measures that part.
    variance = (max(0, square - mean**2) + max(0, gain) / math.log(2)) / inside
    reach = float(special.ndtri(tail)) * math.sqrt(variance)
    pi = -math.inf if outside else mean
    # A model that answers with the priors as often as traces fall outside has a finite PI.
    missed = outside / n_traces
    hedge = float(special.entr([missed, 1 - missed]).sum()) / math.log(2)
    entropy = float(special.entr(profile.whole.priors).sum()) / math.log(2)

    hi = profile.whole.hypothetical_information()
    jackknife = (FOLDS - 1) * np.var([each.hypothetical_information() for each in profile.without])
    hi_reach = float(special.stdtrit(FOLDS - 1, tail)) * math.sqrt(jackknife)
    return InformationEstimate(
        profiling_traces=n_traces * (FOLDS - 1) // FOLDS,
        pi=pi,
        pi_interval=(pi - reach, max(pi, min(entropy, pi + reach))),
        hi=hi,
        hi_interval=(max(0.0, hi - hi_reach), max(hi, min(entropy, hi + hi_reach))),
        outside=outside,
        pi_inside=mean,
        at_least=(1 - missed) * (mean - reach) - hedge,
    )
