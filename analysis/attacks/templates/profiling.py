"""`profile`: choose each share's points, fit its template, and score it on other traces."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

import numpy as np

from ....errors import InputError, Notice, notices
from ....runtime.settings import Option
from ....traces import TraceSet
from ....traces.views import Selection
from ...declaration import AnalysisSettings, analysis
from ...runner import run
from ...variables import VariableSource, open_labelled
from ..targets import KeyParts
from .glitches import without_glitches
from .learning import FeatureSums, HeldOutInformation
from .points import PILOT_TRACES, Screening, at_points
from .profile_result import ProfileResult
from .shares import SharedVariable
from .stored import ShareTemplates

LEAST_TRACES, TRACES_FOR_A_FEATURE = 50, 10
MOST_BITS, MOST_ORDER = 16, 8
# A fifth of the traces is held out: at most so many, and fewer where each has many likelihoods.
MOST_HELD_OUT, LEAST_HELD_OUT, HELD_OUT_LIKELIHOODS = 5_000, 100, 1 << 26


@dataclass(frozen=True)
class ProfileSettings(AnalysisSettings):
    variable: Annotated[
        VariableSource,
        Option("What to learn, of up to 16 bits: sbox:all, sbox:2 or COLUMN:B.", "V", written=str),
    ]
    masks: Annotated[
        str | Sequence[str],
        Option(
            "A mask that is XORed to it, such as masks:all. Repeat it for each further share.",
            "M",
            written=list[str] | None,
            default=None,
            flag="--mask",
        ),
    ] = ()
    _: KW_ONLY
    points: Annotated[
        int,
        Option(
            "The most samples in one template. It takes at most one for each 10 traces.",
            "N",
            least=1,
            most=2_000,
        ),
    ] = 200
    order: Annotated[
        int,
        Option(
            "Also learn each sample's powers up to D, for unknown shares that leak together.",
            "D",
            least=1,
            most=MOST_ORDER,
        ),
    ] = 1


@analysis(ProfileSettings)
def profile(traces: TraceSet, settings: ProfileSettings) -> ProfileResult:
    """Learn how each share of a variable leaks, from traces in which the shares are known.

    The shares are each of the `masks`, and the variable XOR all masks. Runs pair part by part.

    A first pass chooses the samples that depend on each share, with their neighbours, whose noise
    the template can cancel. A second fits a Gaussian for each value, with one pooled covariance.
    The means are a `regression` on the bits (Schindler, Lemke and Paar, CHES 2005). Up to 8 bits,
    whatever else stands out of the noise is added, which makes it a linear `discriminant`.
    The last fifth of the traces, and at most 5,000, is held out to measure the perceived
    information, and then joins the fit.

    >>> rng = np.random.default_rng(1)
    >>> bit = rng.integers(0, 2, 5_000)
    >>> samples = rng.normal(scale=0.1, size=(5_000, 3)) + np.outer(bit, [0, 1, 0])
    >>> profile(samples, bit).pi.round(2).tolist()
    [1.0]
    """
    opened, variable = open_labelled(traces, settings.variable)
    masks = [settings.masks] if isinstance(settings.masks, str) else settings.masks or ()
    shared = SharedVariable.parse(variable, masks, opened)
    usable = shared.variable.usable(opened)
    shared.check(usable)
    result, deviations = _learnt(usable, shared, settings)
    sound = without_glitches(usable, shared, deviations)
    if sound is None or len(sound) < LEAST_TRACES:
        return result
    return _learnt(sound, shared, settings, extra=True)[0]


def _learnt(
    usable: TraceSet, shared: SharedVariable, settings: ProfileSettings, *, extra: bool = False
) -> tuple[ProfileResult, np.ndarray]:
    """Return the profile, and each sample's deviation."""
    learning, held_out = _split(usable, shared)
    (screen,) = run(learning, [Screening(shared, settings.order)], extra=extra)

    most = min(settings.points, max(1, len(learning) // TRACES_FOR_A_FEATURE // settings.order))
    points = [screen.points(at, most) for at in range(len(shared.labels))]
    columns = np.unique(np.concatenate([each.columns for each in points]))
    points = [replace(each, columns=columns.searchsorted(each.columns)) for each in points]
    places = np.take(usable.axis.positions(), columns).tolist()
    statistic = FeatureSums(shared, points, _text_under_one_key(shared, usable))
    (learnt,) = run(at_points(learning, places), [statistic], extra=True)
    trial = ShareTemplates(
        variable=shared.variable.label,
        labels=shared.labels,
        by_part=shared.by_part,
        samples=places,
        step=usable.axis.step,
        scale=usable.scale,
        n_traces=len(usable),
        shares=statistic.templates(learnt)[0],
    )

    scoring = HeldOutInformation(shared, trial, learnt)
    rest, told = run(at_points(held_out, places), [statistic, scoring], extra=True)
    # The held-out traces have done their duty, and can now teach too.
    shares, reduced = statistic.templates({name: learnt[name] + rest[name] for name in learnt})
    by_share, by_part = (_mean_and_error(told[name], len(held_out)) for name in ("shares", "parts"))
    result = ProfileResult(replace(trial, shares=shares), screen, len(held_out), by_share, by_part)
    # A glitch among the held-out traces shows at the points, where it does harm.
    deviations = screen.deviations.copy()
    for at, each in enumerate(points):
        own = learnt[f"products{at}"].diagonal() + rest[f"products{at}"].diagonal()
        raised = each.deviations * np.sqrt(own[: len(each.columns)] / len(usable))
        np.maximum.at(deviations, columns[each.columns], raised)
    return replace(result, notices=_notices(result, reduced, usable)), deviations


def _split(traces: TraceSet, shared: SharedVariable) -> tuple[TraceSet, TraceSet]:
    """The last traces are held out, so that a drift counts against the templates."""
    if shared.width > MOST_BITS:
        raise InputError(
            f"{shared.labels[0]} has {shared.width} bits, and a template takes up to {MOST_BITS}. "
            "Give its bytes or its halves as a column."
        )
    if len(traces) < LEAST_TRACES:
        raise InputError(
            f"{traces.name} has {len(traces):,} usable traces, and a profile needs at least "
            f"{LEAST_TRACES}. Take some thousands, with random inputs."
        )
    affordable = max(LEAST_HELD_OUT, HELD_OUT_LIKELIHOODS // len(shared.labels) >> shared.width)
    edge = len(traces) - min(len(traces) // 5, MOST_HELD_OUT, affordable)
    return Selection(traces, slice(edge)), Selection(traces, slice(edge, None))


def _text_under_one_key(shared: SharedVariable, traces: TraceSet) -> KeyParts | None:
    own = shared.variable.intermediate
    if not own or not own.guess or not own.guess.takes_text:
        return None
    keys = traces.column("key", slice(PILOT_TRACES))
    return KeyParts(shared.variable.operands[0]) if (keys == keys[0]).all() else None


def _mean_and_error(sums: np.ndarray, count: int) -> np.ndarray:
    mean, square = sums.T / count
    return np.array([mean, np.sqrt(np.maximum(square - mean**2, 0) / (count - 1))])


def _notices(result: ProfileResult, reduced: list[bool], traces: TraceSet) -> tuple[Notice, ...]:
    labels, weak = np.array(result.templates.labels), ~result.informative
    found = [notices.templates_uninformative(labels[weak].tolist())] if weak.any() else []
    if (weak & reduced).any():
        found.append(notices.profile_under_one_key(traces.name))
    return tuple(found)
