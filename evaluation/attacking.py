"""The profiled attack of an evaluation: what it learns from, and how often it is repeated."""

from collections.abc import Callable, Sequence

import numpy as np

from ..analysis import attack, profile
from ..analysis.attacks.ranking.experiments import holds_from
from ..analysis.attacks.targets import KeyParts
from ..analysis.attacks.templates.attacking import AttackResult
from ..analysis.attacks.templates.points import CLEAR_EVIDENCE, Screening, at_points
from ..analysis.attacks.templates.profile_result import ProfileResult
from ..analysis.attacks.templates.shares import SharedVariable
from ..analysis.runner import run
from ..analysis.variables import Variable
from ..errors import InputError
from ..traces import TraceSet, open_traces
from ..traces.views import Selection
from .assessment import Assessment
from .bracket import Bracket
from .config.schema import ProfileConfig
from .findings import Findings

# Unknown shares that leak together are learnt up to this order, from at most so many traces.
MOST_ORDER, MOST_LEARNT = 4, 1_000_000
# An attack starts on so many traces, and takes ten times more until it succeeds.
FIRST_TRACES = 2_000
# Each experiment gets so many times the traces that the first attack took. One part may have been
# far luckier than a whole key.
MARGIN, MARGIN_OF_A_PART = 3, 10
LEAST_EXPERIMENTS, MOST_EXPERIMENTS = 10, 40

# Gives the profiled traces on the time base of the tested ones, or None if they are those.
OwnTraces = Callable[[], TraceSet | None]


def shared_in(settings: ProfileConfig, traces: TraceSet) -> SharedVariable:
    """Return all parts of the profiled variable, with its masks."""
    named = settings.parsed().of(traces)
    whole = f"{named.name}:all" if named.intermediate and not named.xor else named.label
    return SharedVariable.parse(whole, settings.masks, traces)


def require_every_mask(settings: ProfileConfig, traces: TraceSet) -> None:
    """With a mask left out, the bound would be of too few shares, and the attack could not work."""
    named, shares = len(settings.masks), traces.origin.target.shares or 0
    if 0 < named < shares - 1:
        raise InputError(
            f"the profiled target has {shares} shares, so profile.masks needs {shares - 1} masks, "
            f"and not {named}. A capture stores one whole mask after another: those of sbox:0 are "
            '["masks:0", "masks:16"] and so on. If the variable has fewer shares than the target, '
            "set bound.tested_shares."
        )


def with_all_masks(settings: ProfileConfig, traces: TraceSet) -> ProfileConfig:
    """Return the settings with the masks of every part.

    With `sbox:2`, the mask `masks:18` stands for `masks:16-31`, unless more parts leak under
    `masks:18` itself. One that lies in no such run, in step with the variable, serves all parts.
    """
    named = settings.parsed().of(traces)
    if not settings.masks or not named.intermediate or named.xor:
        return settings
    count = named.intermediate.parts

    def widened(mask: Variable) -> str:
        first = mask.first_part - named.first_part
        whole = Variable.parse_run(f"{mask.name}:all", "value", traces)
        in_step = mask.n_parts == 1 and first in range(0, whole.n_parts - count + 1, count)
        return f"{mask.name}:{first}-{first + count - 1}" if in_step else mask.label

    masks = (Variable.parse_run(each, "value", traces).operands for each in settings.masks)
    runs = settings.model_copy(update={"masks": ["^".join(map(widened, each)) for each in masks]})
    readings = [shared_in(each, traces) for each in (runs, settings)]
    if readings[0] == readings[1]:
        return runs
    screens = run(traces, [Screening(each, 1) for each in readings], extra=True)
    by_runs, by_one = (np.sum(each.evidence[:count].max(1) > CLEAR_EVIDENCE) for each in screens)
    return settings if by_one > by_runs else runs


def as_bounded(settings: ProfileConfig, traces: TraceSet) -> tuple[TraceSet, Variable]:
    """Return what the bound is to profile. With masks, that is a column of all shares.

    They are fitted together, or a share that leaks beside another would pass for its noise.
    """
    if not settings.masks:
        return traces, settings.parsed()
    shares = open_traces(traces, columns={"shares": shared_in(settings, traces).values})
    return shares, Variable("shares", 0, settings.model)


def bracket(
    settings: ProfileConfig, found: Findings, bounds: Assessment, own: OwnTraces
) -> Bracket:
    """Attack the tested traces, or take the attack of the config's `[attack]`."""
    assert found.ttest
    bound = bounds.of_tested
    if found.attack:
        return Bracket(bound, found.attack)
    try:
        templates, attacked = _learnt(settings, found, bounds.tested_shares or 1, own)
        result = _repeated(attacked, templates)
    except InputError as error:  # The tests and the bound stand without an attack.
        return Bracket(bound, obstacle=str(error))
    return Bracket(bound, result, templates, gated=result.order <= found.ttest.tested[-1])


def _learnt(
    settings: ProfileConfig, found: Findings, shares: int, own: OwnTraces
) -> tuple[ProfileResult, TraceSet]:
    """Return templates, and traces that they have not seen.

    A set with the masks off does not show how masked code leaks. Then the tested traces' first
    half teaches the second.
    """
    assert found.ttest and found.traces and found.profile_traces
    shared = shared_in(settings, found.profile_traces)
    if not shared.variable.intermediate:
        raise InputError(
            f"{settings.variable} is no cipher's intermediate, and so holds no key. Set "
            "profile.variable to one, such as sbox:0."
        )
    variable, masks = shared.variable.label, [each.label for each in shared.masks]
    order = 1 if masks else min(found.ttest.suspect_order or shares, MOST_ORDER)
    suits = masks or shares == order == 1 or "key" not in found.traces.columns
    if suits and (profiled := own()) is not None:
        return profile(_without(found.ttest.excluded, profiled), variable, masks), found.traces
    usable = shared.variable.usable(found.traces)
    edge = min(len(usable) // 2, MOST_LEARNT)
    first = _without(found.ttest.excluded, Selection(usable, slice(edge)))
    return profile(first, variable, masks, order=order), Selection(usable, slice(edge, None))


def _without(excluded: Sequence[range], traces: TraceSet) -> TraceSet:
    """Where public inputs leak, a template under one key could learn them, and pass for a leak."""
    if not excluded:
        return traces
    places = np.array(traces.axis.positions())
    touched = [(each.start < places + traces.axis.step) & (places < each.stop) for each in excluded]
    return at_points(traces, places[~np.any(touched, axis=0)].tolist())


def _repeated(traces: TraceSet, templates: ProfileResult) -> AttackResult:
    """Find how many traces the attack takes, and then repeat it on disjoint ranges of them."""
    traces = KeyParts.parse(templates.templates.variable, "value", traces).usable(traces)
    count = FIRST_TRACES
    while count < len(traces):
        if (result := attack(Selection(traces, slice(count)), templates, search=0)).recovered:
            break
        count *= 10
    else:
        result = attack(traces, templates)
    taken = [holds_from(result.counts, ranks == 1) for ranks in result.rank_history.T]
    if not result.ranks or not (found := [each for each in taken if each]):
        return result
    # One part alone can beat the bound, so those that were found are tried again in any case.
    is_whole = len(found) == len(taken)
    needed, margin = (max(found), MARGIN) if is_whole else (min(found), MARGIN_OF_A_PART)
    size = min(needed * margin, len(traces) // LEAST_EXPERIMENTS)
    if size < needed:
        return result
    repeats = min(MOST_EXPERIMENTS, len(traces) // size)
    traces = Selection(traces, slice(repeats * size)) if is_whole else traces
    return attack(traces, templates, experiments=repeats)
