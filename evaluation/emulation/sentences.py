"""An emulation in words: its answer, its culprits, what it covered, and what it did not."""

from collections.abc import Iterator

from ...errors.wording import counted, listed, named_orders
from ..summary import untested_orders
from .branches import LEAST_REACH, one_way_branches
from .verdict import EmulationVerdict

LINES_PRINTED = 5
MOVES_SEVERAL = ("ldm", "stm", "push", "pop")
BRANCHES = {
    "secret": "Timing leak: the branch at {} depends on the secret.",
    "shares": "The branch at {} depends on a masked value. It was taken about as often for any "
    "secret, but together with other branches or leaks it can show the secret.",
}


CURES = {
    "a value": "add a fresh mask first, and keep the compiler from regrouping the terms",
    "an address": "mask the index, and the table with it",
    "an overwrite of a register": "write to another register, or clear this one first",
    "an overwrite in memory": "store to another place, or clear this one first",
    "an operand bus": "swap the operands, or put an instruction on public operands between",
    "the memory bus": "load or store a public value between",
    "the address bus": "load from a fixed address between",
}


def answer(found: EmulationVerdict) -> Iterator[str]:
    if found.branch:
        yield (
            BRANCHES[found.branch.depends_on].format(found.listing[found.branch.step])
            + " Nothing after it was tested. Make it branch-free."
        )
    shares, order = found.claim.shares, found.leak_order
    if found.failing:
        n_lines = len(found.lines)
        places = "one place" if n_lines == 1 else f"{n_lines:,} places"
        yield f"Leak at order {order} in {found.subject.name}, at {places}."
    elif not found.branch:
        yield f"{found.headline}, in {found.subject.name}."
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


def _joins_shares(found: EmulationVerdict) -> bool:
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


def culprits(found: EmulationVerdict) -> Iterator[str]:
    """Yield the worst culprit of each of the worst lines, and for a user's code its usual cure."""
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
        if found.subject.spec and len(causes) == 1 and (cure := CURES.get(causes[0].where)):
            yield f"  To mend it, {cure}."


def coverage(found: EmulationVerdict) -> Iterator[str]:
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
    if (paths := found.paths) and paths.branches:
        more = f", and at {len(paths.branches) - 1:,} more" * (len(paths.branches) > 1)
        yield f"Traces part on their randomness alone at {found.listing[paths.branches[0]]}{more}."
        if paths.traces < found.count:
            rarest, traces = found.listing[paths.rarest], counted(paths.traces, "trace")
            yield f"The rarest instruction, {rarest}, was tested on {traces}."
        if paths.sparse:
            yield (
                f"In {paths.sparse:,} of the samples, as in a loop's late turns, there are under "
                f"{LEAST_REACH} traces: too few to show a leak."
            )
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
    yield from found.subject.assumed
    yield from _not_run(found)
    if found.subject.part:
        yield f"The test covers only {found.subject.part}. The rest is untested."


def _not_run(found: EmulationVerdict) -> Iterator[str]:
    if found.subject.spec and (steps := one_way_branches(found.recording)):
        more = f", and {len(steps) - 1:,} more" * (len(steps) > 1)
        yield f"No trace ran the code behind the branch at {found.listing[steps[0]]}{more}."


def gaps(found: EmulationVerdict) -> Iterator[str]:
    yield f"Any leakage but that of the models {listed(found.models)}."
    if found.branch:
        yield "All code after the branch."
    if found.subject.part:
        yield f"All code but {found.subject.part}."
    yield from _not_run(found)
    if found.ttest:
        yield untested_orders(found.ttest.tested)
        joined = max(found.together.order, 2 if found.bivariate else 1)
        near = found.together.near if joined == 1 else None
        unless = f", but for pairs up to {near:,} apart" if near else ""
        yield f"{joined + 1} or more instructions that leak together{unless}."
        yield f"Other fixed inputs, and leaks too faint for {found.count:,} traces."
    if found.accepted:
        yield f"What the spec accepts: {counted(len(found.accepted), 'finding')}."
