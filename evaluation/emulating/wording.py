"""An emulation in words: the answer, the culprits, and what was covered."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...emulation.generators import has_body
from ...errors import notices
from ...errors.wording import counted, listed, named_orders

if TYPE_CHECKING:
    from .findings import Emulation

LINES_PRINTED = 5
MOVES_SEVERAL = ("ldm", "stm", "push", "pop")
BRANCHES = {
    "secret": "Timing leak: the branch at {} depends on the secret.",
    "shares": "The branch at {} depends on a masked value. How often it is taken depends on the "
    "masks alone, but together with other leaks it can show the secret.",
    "masks": "The branch at {} depends on the masks alone, not on the secret.",
}


def headline(found: "Emulation") -> str:
    if found.branch and found.branch.depends_on == "secret":
        return "Timing leak found"
    if found.failing:
        return f"Leakage found at order {found.leak_order}"
    if not found.is_conclusive:
        return f"Inconclusive: {'a branch on the masks' if found.branch else 'too few traces'}"
    if found.caveats:
        return f"No pass: {notices.why_no_pass(found.caveats)}"
    tested = [order for order in found.claim.orders if found.ttest and order in found.ttest.tested]
    apart = ", apart from what is accepted" * any(each.culprits for each in found.accepted)
    return f"No leakage detected at {named_orders(tested)}{apart}"


def answer(found: "Emulation") -> Iterator[str]:
    if found.branch:
        yield (
            BRANCHES[found.branch.depends_on].format(found.listing[found.branch.step])
            + " Traces do not line up from there, so nothing after it was tested. "
            "Make it branch-free, or pass in what it draws."
        )
    shares, order = found.claim.shares, found.leak_order
    if found.failing:
        n_lines = len(found.lines)
        places = "one place" if n_lines == 1 else f"{n_lines:,} places"
        yield f"Leak at order {order} in {found.subject.name}, at {places}."
    elif not found.branch:
        yield f"{headline(found)}, in {found.subject.name}."
    if _joins_shares(found):
        yield "Its shares lie in separate words, so no instruction should leak alone."
    elif order and order >= shares > 1:
        yield f"With {shares} shares, a leak at order {order} is expected" + (
            "." if found.failing else f": {found.culprits[0].entry} has one."
        )
    elif order and shares > 1:
        yield f"With {shares} shares, nothing should leak below order {shares}."
    for allowance, culprits, _ in found.accepted:
        count = f" ({counted(len(culprits), 'instruction')})" * bool(culprits)
        yield f"Accepted: {allowance.name}{count}. {allowance.reason}"


def _joins_shares(found: "Emulation") -> bool:
    """Whether one instruction shows the secret, at any order, where none should."""
    if not (found.subject.shares_apart and found.ttest and found.ttest.subject.axis.step == 1):
        return False
    # The one sample of a multiple load or store adds up words that pass one after another.
    return any(
        each.order < found.subject.shares
        or (each.trial.leakage == "weight" and not each.entry.instruction.startswith(MOVES_SEVERAL))
        for each in found.culprits
        if each.trial and not each.partner
    )


def culprits(found: "Emulation") -> Iterator[str]:
    """Yield the worst culprit of each of the worst lines."""
    groups, shown = list(found.lines.values()), set[frozenset[int]]()
    for worst, *others in groups:
        # Each of the instructions that leak together is a culprit, and one says it all.
        if (steps := frozenset(each.step for each in worst.probes)) in shown:
            continue
        if len(shown) == LINES_PRINTED:
            yield f"... and more; -o and --json give all {len(groups):,} places."
            return
        shown.add(steps)
        more = f"; {len(others):,} more on this line" * bool(others)
        fixed = f", for the input {worst.trial.fixed}" if worst.trial else ""
        yield worst.entry.place
        yield f"  order {worst.order}, |t| = {abs(worst.t):.1f}{fixed}{more}"
        causes = found.causes.of(worst)
        for at, entry in enumerate((worst.entry, *worst.partners)):
            text = f"  with {entry}" if at else f"  {entry.address:#x} '{entry.instruction}'"
            if not causes:
                yield text
                continue
            yield f"{text} leaks {causes[at].where} ({causes[at].model}), of"
            yield from (f"      {each}" for each in causes[at].values)
            if causes[at].callers:
                yield f"    called from {causes[at].called_from}"


def coverage(found: "Emulation") -> Iterator[str]:
    if not found.ttest:
        return
    axis, together, claim = found.ttest.subject.axis, found.together, found.claim
    second, n_steps = found.recording.second_call, len(found.recording.path)
    scope = f"{axis.stop - axis.start:,}" + f" of {n_steps:,}" * (axis.stop - axis.start < n_steps)
    scope += " instructions" + f", in sums of {axis.step:,}" * (axis.step > 1)
    scope += " over two calls" * (second is not None)
    tuples = ["alone"]
    if together.order > 1 or found.bivariate:
        tuples.append("in all pairs")
    elif together.near:
        tuples.append(f"in pairs up to {together.near:,} apart")
    tuples += ["in all triples"] * (together.order > 2)
    tuples[0] += f" at {named_orders(found.ttest.tested)}"
    yield f"Tested {scope}: {listed(tuples)}. Models: {', '.join(found.models)}."
    yield f"Inputs: {', '.join(found.by_input)}, with {found.count:,} traces each."
    if found.noise:
        yield f"Noise of standard deviation {found.noise:g} was added, which can hide a leak."
    source = "as asked" if claim.asked else f"the claim of {claim.shares} shares"
    if claim.shares == 1:
        source = "though a secret is not masked"
    highest = found.ttest.tested[-1]
    beyond = f" Those above {highest} were not tested." * (claim.order > highest)
    yield f"The gate is at {named_orders(claim.orders)}, {source}.{beyond}"
    if found.subject.is_packed and "spread" not in found.models:
        yield (
            "This code packs its shares in one word by design, so it is assumed that the bits of a "
            "word do not interact. Real cores can break that; --leakage coupling shows the effect."
        )
    if found.second_call_undoes:
        yield (
            "A second call was not tested, as it would take the key off again. If one follows, "
            "as with another key, write `calls = 2` in the spec."
        )
    call = found.subject.call
    for each in call.stand_ins if found.subject.spec else ():
        if not has_body(call.image, each):
            yield (
                f"{each.function} was not checked, as its body is missing or only a trap. All its "
                "bits were taken as random."
            )
    if found.subject.part:
        yield f"Only {found.subject.part} was run. The rest is untested."
