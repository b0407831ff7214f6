"""Proves that machine code keeps its order, or names the instructions for which that fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Annotated, Any

from ..analysis.detection.ttest.rules import parse_orders
from ..analysis.results import json_of, json_value
from ..emulation.arch.leakage import PLAIN, parse_models
from ..emulation.calling.arguments import WORD_BITS, PackedArgument
from ..emulation.calling.calls import Call, Replay
from ..emulation.listing import Listing, ListingEntry, ValueOrigins
from ..emulation.proof.checker import JOINT_ORDER, CodeChecker, UnprovedStep
from ..emulation.proof.search import WHOLE, ShareLanes
from ..errors import InputError, Notice, notices
from ..errors.wording import counted, listed
from ..runtime.settings import Option, documented
from .emulation.causes import Cause, ValueSource, where_of
from .emulation.claim import LEAST_FOR_PAIRS, Claim
from .emulation.second_call import undoes_key, with_second_call
from .emulation.specs.checks import check_call
from .emulation.subjects import CodeSettings, CodeUnderTest, open_subject

MODELS = (*PLAIN, WHOLE)
SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class ProofSettings(CodeSettings):
    orders: Annotated[
        str | Iterable[int] | None,
        Option(
            "Prove up to the highest of these. Default: below the shares.",
            "A-B",
            written=str | None,
        ),
    ] = None
    leakage: Annotated[
        str | Iterable[str] | None,
        Option(f"Narrow the models: {', '.join(MODELS)}.", "MODEL,...", parse_models, str | None),
    ] = None
    single: Annotated[bool, Option("Claim only single instructions, not several together.")] = False
    most: Annotated[
        int, Option("Stop after so many instructions that are not proved.", "N", least=1)
    ] = 100


@dataclass(frozen=True)
class UnprovedInstruction:
    """As many probes as its `order` may show a secret, and each of the `causes` has some of them.

    Where shares are packed, they lie in these `lanes`. An instruction that ended the proof has only
    a `reason`.
    """

    entry: ListingEntry
    step: int
    order: int | None
    lanes: tuple[int, ...]
    causes: tuple[Cause, ...]
    reason: str | None

    def __str__(self) -> str:
        if self.reason:
            return f"{self.entry}\n  The proof ends here, as {self.reason}."
        lanes = f", in the lanes of shares {', '.join(map(str, self.lanes))}" * bool(self.lanes)
        lines = [f"{self.entry}: order {self.order}{lanes}"]
        for cause in self.causes:
            other = f" at {cause.entry}" * (cause.entry != self.entry)
            lines.append(f"  {cause.model}, in {cause.where}{other}:")
            lines += (f"    {each}" for each in cause.values)
        called_from = self.causes[-1].called_from
        return "\n".join(lines + [f"  Called from {called_from}."] * bool(called_from))

    def to_json(self) -> dict[str, Any]:
        own = json_of(self, "step", "order", "lanes", "reason")
        return {**json_value(self.entry), **own, "causes": [x.to_json() for x in self.causes]}


Unproved = tuple[UnprovedInstruction, ...]


@dataclass(frozen=True)
class Proof:
    """What `prove` found. It is true only if the code is `secure`. `to_json()` has these keys.

    secure: Whether every instruction is proved, with no caveat.
    caveats: The codes of the `warnings` that stand in the way of a proof.
    subject: The code, in words.
    order: The number of probes, under the leakage `models`.
    together: False if the claim is only of single instructions.
    unproved: The instructions that may leak. Each has an `entry` with its `address` and `source`,
        and the `order` at which it fails. Its `causes` have the model and the values that met, and
        `lanes` the shares of a packed word. One that ended the proof has a `reason`.
    left_behind: The registers, and the stack, if they hold shares or masks on return.
    steps: The number of instructions executed.
    assumed: What the spec says and nothing checks, and the caveats that it accepts.
    """

    subject: str
    order: int
    models: tuple[str, ...]
    steps: int
    together: bool
    unproved: Unproved
    is_cut_short: bool
    left_behind: tuple[str, ...]
    assumed: tuple[str, ...]
    warnings: tuple[Notice, ...]

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x.code for x in self.warnings if notices.fails_gate(x.code)))

    @property
    def secure(self) -> bool:
        return not (self.unproved or self.caveats)

    def __bool__(self) -> bool:
        return self.secure

    def __str__(self) -> str:
        claim = f"{self.subject}, at order {self.order}, under {', '.join(self.models)}"
        if self.unproved:
            count = "At least " * self.is_cut_short + counted(len(self.unproved), "instruction")
            lines = [f"Not proved: {claim}.", f"{count} may leak.", ""]
            lines += map(str, self.unproved[:SHOWN])
            return "\n".join(lines + ["", "--json lists the others."] * bool(self.unproved[SHOWN:]))
        if self.caveats:
            return f"Not proved: {claim}.\nNo instruction fails by itself, but see the warnings."
        proved = "Proved" if self.together else "Proved for single instructions"
        return "\n".join([f"{proved}: {claim}.", *self._scope(), *self.assumed])

    def _scope(self) -> Iterator[str]:
        how = "alone or with others" if self.together and self.order > 1 else "by itself"
        yield f"None of the {self.steps:,} executed instructions shows a secret {how}."
        if not self.together:
            if self.order > JOINT_ORDER:
                yield f"Above order {JOINT_ORDER}, that holds for each of its effects alone."
            yield "Several instructions together are not covered; `leakgauge emulate` tests those."
        if self.left_behind:
            yield f"On return, shares or masks are left in {listed(self.left_behind)}."
        if WHOLE not in self.models:
            yield "The bits of a word are taken to leak independently, even if they are shares."

    def to_json(self) -> dict[str, Any]:
        claim = json_of(self, "subject", "order", "models", "together", "assumed")
        found = json_of(self, "secure", "caveats", "left_behind", "steps")
        unproved = [each.to_json() for each in self.unproved]
        return {**claim, **found, "unproved": unproved}


@documented(ProofSettings)
def prove(source: str | Path, **keywords: Any) -> Proof:
    """Prove that no instruction of a firmware, or of a spec's function, leaks up to an order.

    The keywords are the flags of `leakgauge verify`. Safe code may fail. A pass holds in the
    model of docs/guides/proofs.md, and under what the result has `assumed`.
    """
    settings = ProofSettings(**keywords)
    models = () if settings.leakage is None else parse_models(settings.leakage)
    if others := [each for each in models if each not in MODELS]:
        raise InputError(f"a proof has no model '{others[0]}'. Choose from {', '.join(MODELS)}.")
    subject = open_subject(source, settings, default_rounds=None)
    models = models or (PLAIN if subject.is_packed else MODELS)
    # What holds for a whole result holds for its weight.
    checked = [each for each in models if each != "weight" or WHOLE not in models]
    claim = Claim.of(
        subject.shares, None if settings.orders is None else parse_orders(settings.orders)
    )
    replays = [Replay(each, (), 0) for each in (subject.call, *subject.other_calls)]
    once, spec, warnings = replays[0], subject.spec, [*subject.notices]
    if spec and (twice := with_second_call(once, spec.calls, masks=True)):
        replays = [once if not spec.calls and undoes_key(once, twice, subject.keys) else twice]
    lanes = _lanes(subject.call) if subject.is_packed else ShareLanes()
    checkers = [CodeChecker(each, checked, claim.order, lanes) for each in replays]

    def failures(check: Callable[[CodeChecker], Iterator[UnprovedStep]]) -> Unproved:
        found = map(partial(_explained, subject, checked), replays, map(check, checkers))
        return tuple(islice(chain.from_iterable(found), settings.most))

    unproved = failures(CodeChecker.single_steps)
    together = claim.order == 1 or (not settings.single and all(x.can_join_steps for x in checkers))
    if together and not unproved:
        unproved = failures(CodeChecker.together)
    # As for `emulate`, single instructions are the claim of firmware that keeps its shares packed.
    if not (together or unproved or settings.single or (subject.is_packed and not spec)):
        warnings.append(notices.single_instructions_only(claim.order))
    assumed = [*subject.assumed]
    if spec and not any(each.reason for each in unproved):
        usual = [each for each in subject.fixed_inputs(()).values() if each]
        warnings += check_call(once.under(["weight"]), subject.name, usual)
        warnings += claim.doubts(subject.call.arguments, LEAST_FOR_PAIRS)
        allowed = {each.caveat: each for each in spec.allow}
        accepted = [allowed[each.code] for each in warnings if each.code in allowed]
        warnings = [each for each in warnings if each.code not in allowed]
        assumed += dict.fromkeys(f"Accepted: {each.name}. {each.reason}" for each in accepted)
    left = (place for each in checkers for place in each.left_behind())
    return Proof(
        subject.name,
        claim.order,
        models,
        sum(len(each.recording.path) for each in replays),
        together,
        unproved,
        len(unproved) == settings.most or any(each.reason for each in unproved),
        () if unproved or subject.call.until else tuple(dict.fromkeys(left)),
        tuple(assumed),
        tuple(warnings),
    )


def _explained(
    subject: CodeUnderTest, models: Sequence[str], replay: Replay, failures: Iterable[UnprovedStep]
) -> Iterator[UnprovedInstruction]:
    recording, origins = replay.recording, ValueOrigins(replay)
    listing = Listing(replay.call.image, recording, texts=subject.texts, folders=subject.folders)

    def cause(step: int, number: int) -> Cause:
        term, second = origins.terms(step, [*models])[number], recording.second_call or 0
        values = tuple(
            ValueSource(value, None if at is None else listing[at], (at or step) < second < step)
            for value, at in origins.met(step, term)
        )
        callers = tuple(listing[each] for each in origins.callers(step))
        return Cause(listing[step], term.model, where_of(term), values, callers)

    for step, bits, reason in failures:
        causes = tuple(starmap(cause, sorted({each[:2] for each in bits})))
        lanes = tuple(sorted({each.lane for each in bits})) if subject.is_packed else ()
        yield UnprovedInstruction(listing[step], step, len(bits) or None, lanes, causes, reason)


def _lanes(call: Call) -> ShareLanes:
    """This only guides the search, and names the lanes. No proof rests on it."""
    secret = next(each for each in call.arguments if each.role == "secret")
    if isinstance(secret, PackedArgument):
        return ShareLanes(1, secret.live if secret.repeated else WORD_BITS)
    return ShareLanes(8 * (secret.width if secret.interleaved else secret.size), secret.shares)
