"""Fixed against random on emulated machine code, for several fixed inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from ...analysis import TTest, TTestResult
from ...analysis.detection.pairs.result import BivariateResult
from ...analysis.detection.pairs.statistic import Bivariate
from ...analysis.detection.ttest.rules import checked_orders
from ...analysis.results import NoSignalError, frozen
from ...analysis.runner import run
from ...analysis.statistic import Statistic
from ...analysis.thresholds import require_alpha
from ...emulation.calls import Replay
from ...emulation.leakage_traces import BranchError, EmulatedTraces, Fixed
from ...emulation.listing import Listing
from ...emulation.lowering.leakage import parse_models
from ...errors import InputError, Notice
from ...traces import TraceSet
from ...traces.views import SampleSums, Selection
from . import culprits
from .controls import check_call, kept_state
from .culprits import Trial
from .findings import Emulation
from .subjects import Subject, open_subject
from .timing import Branch, explain

LEAST_TRACES, MOST_TRACES = 100, 10**12
MASKS = {"on": True, "off": False, True: True, False: False}
ONLY_A_CONTROL = Notice(
    "only_a_control",
    "Both groups are random, so this checks the test and says nothing of the code.",
)
SUMMED = Notice(
    "summed",
    "Each sample adds up several instructions, and a culprit is only the first of them. Sums "
    "weaken what one instruction leaks alone: test the first order without --sum too.",
)
Result = TypeVar("Result", TTestResult, BivariateResult)


def emulate(
    source: str | Path,
    *,
    count: int = 100_000,
    leakage: str | Iterable[str] = "weight,distance",
    noise: float = 0.0,
    seed: int = 0,
    masks: bool | str = True,
    fixed: Sequence[str] = (),
    orders: Iterable[int] = (1, 2, 3, 4),
    alpha: float = 1e-5,
    statistic: str = "standard",
    bivariate: bool = False,
    samples: slice = slice(None),
    sum: int = 1,
    rounds: int | None = None,
    part: str | None = None,
    shares: int | None = None,
    random_bits: int | None = None,
    profile: str | None = None,
    board: str | None = None,
    compiler: str = "zig",
    elf: str | Path | None = None,
) -> Emulation:
    """Test a firmware, given by name, or the function that a spec describes, for leakage.

    Each of the `fixed` inputs gets a test of `count` traces, with one sample an instruction, under
    the sum of the models and under each alone. `alpha` holds for all together. The arguments are
    the flags of `leakgauge emulate`. The result's `traces` is made anew whenever it is read.
    """
    models, orders = parse_models(leakage), checked_orders(orders)
    if masks not in MASKS:
        raise InputError(f"--masks cannot be {masks!r}. Write on or off.")
    masks = MASKS[masks]
    # An instruction paired with itself is the t-test at order 2, which the pairs leave out.
    orders += (2,) * (bivariate and 2 not in orders)
    _require_settings(count, noise, seed)
    require_alpha(alpha)
    subject = open_subject(
        source,
        shares=shares,
        profile=profile,
        random_bits=random_bits,
        board=board,
        rounds=rounds,
        part=part,
        compiler=compiler,
        elf=None if elf is None else Path(elf),
    )
    inputs = subject.fixed_inputs([fixed] if isinstance(fixed, str) else fixed)
    replay = Replay(subject.call, models, seed, masks=masks)
    listing = Listing(
        subject.call.image, replay.recording, texts=subject.texts, folders=subject.folders
    )
    notices = [*subject.notices, *(check_call(replay, subject.name) if subject.is_spec else ())]
    if not any(inputs.values()):
        notices.append(ONLY_A_CONTROL)
    if sum > 1:
        notices.append(SUMMED)
    # In a sum, one model's leak can cancel another's: an AND in place adds as much distance as it
    # takes weight. So each model is tested alone too.
    replays = {models: replay} | {(each,): replay.under([each]) for each in models if models[1:]}
    sets = {
        Trial(name, ",".join(own)): EmulatedTraces(
            replays[own],
            count,
            secrets,
            noise=noise,
            masks=masks,
            constants=subject.constants,
            name=subject.name,
            provenance=_provenance(subject, own, noise, masks, seed, name),
        )
        for own in replays
        for name, secrets in inputs.items()
    }

    # Šidák's correction, once more, over all these tests.
    each_alpha = -math.expm1(math.log1p(-alpha) / len(sets))
    statistics = [TTest(orders=orders, alpha=each_alpha, statistic=statistic)]
    statistics += [Bivariate(alpha=each_alpha)] if bivariate else []
    window, results, branch = _test(sets, inputs, samples, sum, statistics, alpha)
    singles = {trial: own[0] for trial, own in results.items()}
    pairs = {trial: own[1] for trial, own in results.items() if bivariate}

    doubts = kept_state(replay, subject.name) if subject.is_spec else ()
    ttest = _strongest(singles.values(), alpha).warned(doubts) if singles else None
    found = [each for item in singles.items() for each in culprits.of_samples(listing, *item)]
    found += [each for item in pairs.items() for each in culprits.of_pairs(listing, *item)]
    if branch and branch.depends_on == "secret":
        found.append(culprits.Culprit(listing[branch.step], 1, branch.t, branch.step, None))
    ranked = culprits.ranked(found)
    worst = next((each.trial.fixed for each in ranked if each.trial), next(iter(inputs)))

    def by(part: str) -> dict[str, TTestResult]:
        groups: dict[str, list[TTestResult]] = {}
        for trial, result in singles.items():
            groups.setdefault(getattr(trial, part), []).append(result)
        return {name: _strongest(own, alpha) for name, own in groups.items()}

    return Emulation(
        ttest=ttest,
        bivariate=_strongest(pairs.values(), alpha) if pairs else None,
        traces=Selection(sets[Trial(worst, ",".join(models))], samples=window) if results else None,
        notices=tuple(notices),
        subject=subject,
        models=models,
        listing=listing,
        culprits=ranked,
        by_input=by("fixed"),
        by_model=by("leakage"),
        branch=branch,
        count=count,
    )


def _require_settings(count: int, noise: float, seed: int) -> None:
    if not LEAST_TRACES <= count <= MOST_TRACES:
        raise InputError(
            f"{count:,} traces are too {'few' if count < LEAST_TRACES else 'many'} for a test. "
            f"Ask for {LEAST_TRACES} to {MOST_TRACES:,}."
        )
    if not 0 <= noise <= 1e6:
        raise InputError(
            f"the noise cannot be {noise}. Give a standard deviation, in bits' weights."
        )
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}. Give 0 or more.")


def _test(
    sets: Mapping[Trial, EmulatedTraces],
    inputs: Mapping[str, Fixed | None],
    samples: slice,
    width: int,
    statistics: Sequence[Statistic[Any]],
    alpha: float,
) -> tuple[slice, dict[Trial, list[Any]], Branch | None]:
    """Test every set as far as all traces take the same path. Return the first branch, if any."""
    first = next(iter(sets.values()))
    axis, branch, results = Selection(first, samples=samples).axis, None, {}
    window = slice(axis.start, axis.stop)
    SampleSums(Selection(first, samples=window), width)  # It refuses a width that does not fit.
    while window.stop > window.start:
        for trial, each in sets.items():
            try:
                with suppress(NoSignalError):
                    results[trial] = run(_summed(each, window, width), statistics)
            except BranchError as error:
                found = explain(error, each, inputs.values(), alpha)
                # An earlier branch ends the test sooner, but a timing leak that was found stays.
                if not branch or branch.depends_on != "secret" or found.depends_on == "secret":
                    branch = found
                window, results = slice(axis.start, error.step), {}
                break
        else:
            break
    if not results and not branch:
        raise InputError(
            f"no sample from {axis.start} to {axis.stop - 1} of {first.name} ever changes, so "
            "there is nothing to test. Widen --samples, or choose another leakage model."
        )
    return window, results, branch


def _summed(traces: EmulatedTraces, window: slice, width: int) -> TraceSet:
    selected = Selection(traces, samples=window)
    return SampleSums(selected, min(width, selected.n_samples)) if width > 1 else selected


def _strongest(results: Iterable[Result], alpha: float) -> Result:
    """Join the results of several tests: at each place, the t that lies furthest from zero."""
    first, *others = results
    if isinstance(first, TTestResult):
        joined = reduce(TTestResult.joined, cast(list[TTestResult], others), first)
        return cast(Result, replace(joined, alpha=alpha))
    t = first.t
    for other in others:
        t = np.where(np.abs(other.t) > np.abs(t), other.t, t)
    return replace(first, t=frozen(t), alpha=alpha)


def _provenance(
    subject: Subject, models: tuple[str, ...], noise: float, masks: bool, seed: int, fixed: str
) -> dict[str, Any]:
    description = f"emulated {subject.name}, {' and '.join(models)} leakage, noise {noise:g}"
    return {
        "target": {
            "shares": subject.shares,
            "description": f"{description}; not run on hardware",
            "modelled": True,
        },
        "emulation": {"leakage": list(models), "noise": noise, "seed": seed, "fixed": fixed},
        "masks": "on" if masks else "off",
        "processing": [],
    }
