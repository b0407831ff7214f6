"""Fixed against random on emulated machine code, for several fixed inputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from ...analysis import TTest, TTestResult
from ...analysis.detection.bivariate import Bivariate, BivariateResult
from ...analysis.detection.ttest.rules import parse_orders
from ...analysis.results import frozen
from ...analysis.statistic import Statistic
from ...analysis.thresholds import sidak_level
from ...emulation.arch.leakage import parse_models
from ...emulation.calling.calls import Replay
from ...emulation.leakage_traces import (
    TIME,
    BranchError,
    EmulatedTraces,
    Fixed,
    ResidualTraces,
    TimedTraces,
)
from ...emulation.listing import Listing
from ...emulation.random_paths import RandomPaths
from ...errors import InputError, Notice, notices
from ...runtime.settings import documented
from ...traces.views import SampleSums, Selection
from . import culprits
from .branches import Branch, PathCoverage, compare_paths, explain
from .causes import Causes
from .claim import Claim
from .culprits import Culprit, InputTest
from .findings import Emulation
from .second_call import undoes_key, with_second_call
from .settings import MASKS, EmulateSettings
from .side_by_side import SideBySide
from .single_steps import results_of
from .specs.allow_list import AllowList, UsedAllowance
from .specs.checks import check_call, require_packed
from .subjects import CodeUnderTest, open_subject
from .together import TupleCoverage, examine

ORDERS = 1, 2, 3, 4
# `coupling` is left out, as `spread` counts the same pairs of bits and all others.
DEFAULT_MODELS = "weight", "distance", "bus", "address", "unequal", "spread"
Result = TypeVar("Result", TTestResult, BivariateResult)


@documented(EmulateSettings)
def emulate(
    source: str | Path, *, samples: slice = slice(None), together: bool = True, **keywords: Any
) -> Emulation:
    """Test a firmware, given by name, or the function that a spec describes, for leakage.

    Each of the `fixed` inputs gets a test of `count` traces, with one sample an instruction, under
    the sum of the models and under each alone. `alpha` holds for all of those together. With
    `together=False`, only single instructions are tested, which may not cover the claim. The other
    arguments are the flags of `leakgauge emulate`.
    """
    settings = EmulateSettings(**keywords)
    test = partial(_emulate, open_subject(source, settings), settings, samples, together)
    with suppress(_RareBranchError):
        return test(diverges=False)
    return test(diverges=True)


class _RareBranchError(Exception):
    """The code branches on its randomness, though none of the first traces showed it."""


def _emulate(
    subject: CodeUnderTest,
    settings: EmulateSettings,
    samples: slice,
    together: bool,
    diverges: bool,
) -> Emulation:
    masks, alpha, width = MASKS[settings.masks], settings.alpha, settings.sum
    fixed, bivariate, asked = settings.fixed, settings.bivariate, None
    if settings.orders is not None:
        # An instruction paired with itself is the t-test at order 2, which the pairs leave out.
        asked = parse_orders(parse_orders(settings.orders) + (2,) * bivariate)
    inputs = subject.fixed_inputs([fixed] if isinstance(fixed, str) else fixed)
    models = tuple(each for each in DEFAULT_MODELS if each != "spread" or not subject.is_packed)
    if settings.leakage is not None:
        models = parse_models(settings.leakage)
    claim, spec = Claim.of(subject.shares, asked), subject.spec
    paths, warnings, is_undone = _checked_paths(subject, settings, models, inputs, diverges)
    replay = paths.replay
    warnings += claim.doubts(subject.call.arguments if spec else (), settings.count)
    warnings += [notices.only_a_control()] * (not any(inputs.values()))
    warnings += [notices.summed()] * (width > 1)
    listing = Listing(
        subject.call.image, replay.recording, texts=subject.texts, folders=subject.folders
    )
    allowed = AllowList(spec.allow if spec else (), listing)
    remainders = allowed.remainders(models, len(replay.recording.path))
    apart = replay.apart((*models, *remainders))
    sets = _sets(subject, apart, inputs, settings)

    # The firmware keeps its shares packed. Other code may take them apart once they are loaded.
    stays_packed = subject.is_packed and not spec
    order = min(claim.order, 2 if stays_packed else 3) if together and masks else 1
    # Šidák's correction, once more, over all these tests.
    each_alpha = sidak_level(alpha, len(sets) + len(inputs) * (order > 1))
    statistics = [TTest(orders=asked or ORDERS, alpha=each_alpha, statistic=settings.statistic)]
    statistics += [Bivariate(alpha=each_alpha)] if bivariate else []
    window, results, branch, reach = _test(
        paths, apart, sets, inputs, samples, width, order, statistics, alpha
    )
    warnings += reach.doubts(listing) if reach else ()
    singles = {trial: own[0] for trial, own in results.items()}
    pairs = {trial: own[1] for trial, own in results.items() if bivariate}
    found = [each for item in singles.items() for each in culprits.of_samples(listing, *item)]
    found += [each for item in pairs.items() for each in culprits.of_pairs(listing, *item)]
    if branch and branch.depends_on == "secret":
        found.append(Culprit(listing[branch.step], 1, branch.t, branch.step, None))

    covered, timed = [], {each.leakage for each in sets if each.leakage.endswith(TIME)}
    for name in inputs if order > 1 and results else ():
        names = *models, *remainders, *timed
        own = SideBySide(apart, [sets[InputTest(name, each)] for each in names], window, width)
        done, crossings = examine(
            own, names, order, each_alpha, lambda at: bool(allowed.entry_for(at))
        )
        found += culprits.of_tuples(listing, name, crossings)
        covered.append(done)
    coverage = TupleCoverage.joined(covered or [TupleCoverage()])
    # Without masks, the secret is in one share, and shows alone.
    if results and masks and not stays_packed:
        warnings += claim.shortfall(max(coverage.order, 1 + bivariate))

    ranked, accepted, warnings = _sorted_out(found, warnings, allowed, claim)
    worst = next((each.trial.fixed for each in ranked if each.trial), next(iter(inputs)))
    # Of the leaks above the claim, the report shows the first few.
    explained = [*ranked[: len([each for each in ranked if each.order <= claim.order]) + 3]]
    explained += [culprit for each in accepted for culprit in each.culprits]

    def by(part: str) -> dict[str, TTestResult]:
        groups: dict[str, list[TTestResult]] = {}
        for trial, result in singles.items():
            groups.setdefault(getattr(trial, part), []).append(result)
        return {name: _strongest(own, alpha) for name, own in groups.items()}

    worst_set = next(each for trial, each in sets.items() if trial.fixed == worst)
    return Emulation(
        {
            name: _strongest(each.values(), alpha)
            for name, each in (("ttest", singles), ("bivariate", pairs))
            if each
        },
        traces=Selection(worst_set, samples=window) if results else None,
        notices=tuple(warnings),
        subject=subject,
        models=models,
        listing=listing,
        culprits=ranked,
        causes=Causes(sets, apart, paths, listing, explained if width == 1 else ()),
        accepted=accepted,
        second_call_undoes=is_undone,
        claim=claim,
        together=coverage,
        recording=replay.recording,
        by_input=by("fixed"),
        by_model=by("leakage"),
        branch=branch,
        paths=reach,
        count=settings.count,
        noise=settings.noise,
    )


def _checked_paths(
    subject: CodeUnderTest,
    settings: EmulateSettings,
    models: Sequence[str],
    inputs: Mapping[str, Fixed | None],
    diverges: bool,
) -> tuple[RandomPaths, list[Notice], bool]:
    """Find the paths of one call or two, and check the spec against them.

    Also return the warnings, and whether a second call was left out because it undoes the first.
    """
    masks, spec = MASKS[settings.masks], subject.spec
    follow = partial(RandomPaths, count=settings.count, masks=masks, diverges=diverges)
    once = follow(Replay(subject.call, models, settings.seed, masks=masks))
    replay, warnings = once.replay, [*subject.notices]
    if not spec:
        return once, warnings, False
    usual = [each for each in subject.fixed_inputs(()).values() if each]
    warnings += check_call(replay, subject.name, usual)
    if not any(map(subject.varies_keys, inputs.values())):
        warnings += map(notices.constant_secret, subject.keys)
    if spec.packed:
        require_packed(replay, subject.name)
    if not (both := with_second_call(replay, spec.calls, masks)):
        return once, warnings, False
    twice = follow(both)
    is_undone = not spec.calls and undoes_key(replay, twice.replay, subject.keys)
    return once if is_undone else twice, warnings, is_undone


def _sets(
    subject: CodeUnderTest,
    replay: Replay,
    inputs: Mapping[str, Fixed | None],
    settings: EmulateSettings,
) -> dict[InputTest, EmulatedTraces]:
    """Return each input's traces under the sum of the models, and then under each alone.

    In a sum, one model's leak can cancel another's: an AND in place adds as much distance as it
    takes weight. `unequal` is a sum already, and would drown the others.
    """
    summed = tuple(each for each in replay.models if each != "unequal") or replay.models
    choices = dict.fromkeys([summed, *((each,) for each in replay.program.models)])
    replays = {own: replay.counting(own) for own in choices}
    kinds: dict[tuple[str, ...], Callable[..., EmulatedTraces]] = {}
    if {"weight", "spread"} <= {*replay.models}:
        replays["spread",] = replay.counting(["spread"], ["weight"])
        kinds["spread",] = ResidualTraces
    if replay.program.flow.diverges:
        replays[*summed, TIME], kinds[*summed, TIME] = replays[summed], TimedTraces
    noise, masks, seed = settings.noise, MASKS[settings.masks], settings.seed

    def provenance(models: tuple[str, ...], fixed: str) -> dict[str, Any]:
        what = f"{subject.name}, {' and '.join(models)} leakage, noise {noise:g}"
        return {
            "target": subject.target.under_emulation(what, subject.shares).to_json(),
            "emulation": {"leakage": list(models), "noise": noise, "seed": seed, "fixed": fixed},
            "masks": "on" if masks else "off",
            "processing": [],
        }

    return {
        InputTest(name, ",".join(own)): kinds.get(own, EmulatedTraces)(
            replays[own],
            settings.count,
            secrets,
            noise=noise,
            masks=masks,
            constants={} if subject.varies_keys(secrets) else subject.constants,
            name=subject.name,
            provenance=provenance(own, name),
        )
        for own in replays
        for name, secrets in inputs.items()
    }


def _sorted_out(
    found: Iterable[Culprit], raised: Sequence[Notice], allowed: AllowList, claim: Claim
) -> tuple[tuple[Culprit, ...], tuple[UsedAllowance, ...], list[Notice]]:
    """Return the culprits that stand, what the allow-list accepts, and the warnings that stand."""
    # A branch ends the test, so no entry can make it pass.
    judged = [(each, each.trial and allowed.entry_for(*each.probes)) for each in found]
    standing = culprits.ranked(each for each, entry in judged if not entry)
    failing = {each.entry.address for each in standing if each.order <= claim.order}
    accepted, waived = [], {each.caveat for each in allowed.entries}
    warnings = [each for each in raised if each.code not in waived]
    for allowance in allowed.entries:
        own = culprits.ranked(
            each
            for each, entry in judged
            if entry is allowance and each.order <= claim.order
            # What `unequal` shows there may be the leak that stands.
            if each.entry.address not in failing or "unequal" not in each.probes[0].model
        )
        caveats = tuple(each for each in raised if each.code == allowance.caveat)
        if own or caveats:
            accepted.append(UsedAllowance(allowance, own, caveats))
        else:
            warnings.append(notices.allow_unused(allowance.name))
    return standing, tuple(accepted), warnings


def _test(
    paths: RandomPaths,
    apart: Replay,
    sets: Mapping[InputTest, EmulatedTraces],
    inputs: Mapping[str, Fixed | None],
    samples: slice,
    width: int,
    order: int,
    statistics: Sequence[Statistic[Any]],
    alpha: float,
) -> tuple[slice, dict[InputTest, list[Any]], Branch | None, PathCoverage | None]:
    """Test every set as far as the first branch on more than randomness, and return that too."""
    first = next(iter(sets.values()))
    axis, branch, results = Selection(first, samples=samples).axis, None, {}
    window = slice(max(axis.start, paths.replay.first_step), axis.stop)
    if window.start >= window.stop:
        raise InputError(
            f"--samples ends before sample {window.start:,}, where the spec's `start` lies. "
            "Widen it, or leave it out."
        )
    SampleSums(Selection(first, samples=window), width)  # It refuses a width that does not fit.
    one_each = {trial.fixed: each for trial, each in sets.items()}
    differing, reach = compare_paths(paths, [*one_each.values()], window, order)
    if differing:
        branch = explain(*differing, paths, inputs.values(), alpha)
        window = slice(window.start, branch.step)
    alike: dict[frozenset[str], dict[InputTest, EmulatedTraces]] = {}
    for trial, each in sets.items():
        alike.setdefault(frozenset(x.name for x in each.replay.call.arguments if x.varies), {})[
            trial
        ] = each
    while window.stop > window.start:
        for own in alike.values():
            try:
                tested = results_of([*own.values()], apart, window, width, statistics)
                results |= zip(own, tested, strict=True)
            except BranchError as error:
                each = next(x for x in own.values() if x.leaves_by(error.step, error.row))
                if paths.is_unknown(error.row):
                    raise _RareBranchError from None
                found = explain(error, each, paths, inputs.values(), alpha)
                # An earlier branch ends the test sooner, but a timing leak that was found stays.
                if not branch or branch.depends_on != "secret" or found.depends_on == "secret":
                    branch = found
                window, results = slice(window.start, error.step), {}
                break
        else:
            break
    results = {trial: results[trial] for trial in sets if results.get(trial)}
    if not results and not branch:
        raise InputError(
            f"no sample from {window.start} to {axis.stop - 1} of {first.name} ever changes, so "
            "there is nothing to test. Widen --samples, or choose another leakage model."
        )
    return window, results, branch, None if branch else reach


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
