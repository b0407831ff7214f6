"""Checks that a call is described rightly, and finds what a branch in it depends on.

A wrong description would pass any test.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...analysis.thresholds import t_threshold
from ...emulation.arch.arm.decoding import number
from ...emulation.arguments import Argument
from ...emulation.calls import MOST_BYTES, Replay, Values, has_body, random_bits
from ...emulation.leakage_traces import BranchError, EmulatedTraces, Fixed, tasks
from ...emulation.machine import ALIGNMENT, InputPlace
from ...emulation.replay.interpreter import BRANCHED, STAYED
from ...errors import InputError, Notice, notices

TRIAL = slice(0, 128)
# The traces that tell what a branch depends on, and those on each side of one that strayed.
BRANCH_TRACES, NEIGHBOURS = 8192, 64
# These fill a register of up to so many bytes, though the emulator reads them in smaller pieces.
VECTOR_LOADS, VECTOR_BYTES = ("vld1", "vldr", "vldm"), 16


def check_call(replay: Replay, name: str, inputs: Sequence[Fixed]) -> list[Notice]:
    """Refuse a description that cannot be right, and return what is doubtful in it.

    `inputs` are tried beside random secrets, for which a comparison always gives one answer.
    """
    _require_all_shares_used(replay.under(["weight"]), name)
    _require_reads_within(replay, name)
    warnings, whole = [*_generators(replay), *_kept_state(replay, name)], replay
    if until := replay.call.until:
        warnings.append(notices.until_cut(until))
        # The rest can still show that the shares lie as described, if it can be run.
        with suppress(InputError):
            whole = Replay(replace(replay.call, until=None), (), replay.seed)
    return [*warnings, *_partly_read(whole, name), *_unsteady(whole, name, inputs)]


def with_second_call(replay: Replay, calls: int | None, masks: bool) -> Replay | None:
    """Return two calls in a row, if the spec asks for them or a secret is updated in place."""
    secrets = [each for each in replay.call.arguments if each.role == "secret"]
    kept = tuple(each.name for each in secrets if _is_written(replay, each))
    if calls == 1 or replay.call.until or not (kept or calls):
        return None
    return Replay(replace(replay.call, kept=kept), replay.models, replay.seed, masks=masks)


def undoes_key(once: Replay, twice: Replay, keys: Sequence[str]) -> bool:
    """Whether one call adds a key to the state, and a second takes it off again.

    The spec gives a key one value, so no caller would make that second call.
    """
    state = [each for each in once.call.arguments if each.varies]
    if not keys or twice.call.kept != tuple(each.name for each in state):
        return False
    once, twice = once.varying(keys), twice.varying(keys)
    values = once.random(TRIAL)
    rekeyed = values | {name: values[name][::-1] for name in keys}

    def after(replay: Replay, given: Values) -> np.ndarray:
        return np.hstack(replay.run(given, TRIAL, slice(0, 0), outputs=state).outputs)

    is_restored = (after(twice, values) == np.hstack([values[each.name] for each in state])).all()
    return bool(is_restored and (after(once, values) != after(once, rekeyed)).any())


def require_packed(replay: Replay, name: str) -> None:
    """`packed` takes tests away, so each load must take all shares of a value or none."""
    for secret in replay.call.arguments:
        if secret.role == "secret" and secret.shares > 1 and _is_loaded_apart(replay, secret):
            raise InputError(
                f"the spec says `packed = true`, but {name} does not get the shares of "
                f"{secret.name} in one word. Leave out `packed`, or check the layout."
            )


def _is_loaded_apart(replay: Replay, secret: Argument) -> bool:
    if secret.by_value:
        return True
    recording, (start, size, _) = replay.recording, replay.place(secret)
    loads, firsts = defaultdict[tuple[int, int], set[int]](set), dict[int, int]()
    for step, address, length, write in recording.accesses:
        if not write and -length < address - start < size:
            offset = address - firsts.setdefault(step, address)
            is_vector = recording.instruction(step).name.startswith(VECTOR_LOADS)
            loads[step, offset // VECTOR_BYTES if is_vector else offset].update(
                at // secret.width
                for at in range(max(address - start, 0), min(address - start + length, size))
            )
    for slots in loads.values():
        elements = (
            at // secret.shares if secret.interleaved else at % secret.count for at in slots
        )
        if min(Counter(elements).values()) < secret.shares:
            return True
    return False


def _is_written(replay: Replay, argument: Argument) -> bool:
    place = replay.place(argument)
    return not argument.by_value and bool(replay.recording.touched(place, write=True).any())


def shares_of(replay: Replay) -> Iterator[tuple[Argument, int]]:
    """Yield each share of each secret that has masks or varies."""
    for each in replay.call.arguments:
        if each.role == "secret" and (each.varies or each.shares > 1):
            yield from ((each, share) for share in range(each.shares))


def _require_all_shares_used(replay: Replay, name: str) -> None:
    """Each share by itself must change some result, or the path."""
    values, window = replay.random(TRIAL), slice(0, replay.program.n_steps)
    plain = replay.run(values, TRIAL, window)
    for secret, share in shares_of(replay):
        other = replay.run(values, TRIAL, window, disturbed=(secret, share))
        same = np.array_equal(plain.samples, other.samples) and (plain.left == other.left).all()
        # Traces that branch say nothing of what follows, and the branch is reported anyway.
        if same and (plain.left == STAYED).all():
            raise InputError(
                f"no instruction of {name} uses share {share} of the {secret.shares} of "
                f"{secret.name}, so the test could not fail. Check the order of the arguments, and "
                "that one's shares, width, count and interleaved."
            )


def _require_reads_within(replay: Replay, name: str) -> None:
    """Beyond an argument lie zeros, which would take the place of a share or of a mask."""
    for each in replay.call.arguments:
        if each.role != "output" and not (each.by_value or each.symbol):
            start, size, _ = replay.place(each)
            if replay.recording.touched(InputPlace(start + size, ALIGNMENT), write=False).any():
                raise InputError(
                    f"{name} reads past the {size:,} bytes of {each.name}, so the test would be "
                    "void. Check the order of the arguments, and its width, count and shares."
                )


def _partly_read(replay: Replay, name: str) -> Iterator[Notice]:
    for each in replay.call.arguments:
        if each.role == "secret" and not each.by_value and not replay.call.until:
            touched = replay.recording.touched(replay.place(each), write=False)
            if not touched.all():
                yield notices.partly_read(name, each.name, int(touched.sum()), len(touched))


def _generators(replay: Replay) -> Iterator[Notice]:
    """The stand-in gives full bytes, so the function itself must too, if its body is there."""
    for each in replay.call.stand_ins:
        address = replay.call.image.symbol(each.function).address & ~1
        calls = [at for at in replay.recording.instructions if at.address == address]
        if not calls:
            yield notices.random_not_called(each.function)
        if not has_body(replay.call.image, each):
            continue
        for size in sorted({min(number(at.operands[0]), MOST_BYTES) for at in calls} - {0}):
            bits, reads_device = random_bits(replay.call, each, size)
            if bits is None:
                yield notices.random_unchecked(each.function, 8 * size)
                break
            if bits < 8 * size:
                yield notices.narrow_random(
                    each.function, bits, 8 * size, reads_device=reads_device
                )
                break


def _kept_state(replay: Replay, name: str) -> Iterator[Notice]:
    """Each trace starts afresh, so what calls leave in memory for later ones is untested."""
    image, read, written = replay.call.image, set[int](), set[int]()
    for access in replay.recording.accesses:
        span = range(access.address, access.address + access.size)
        if access.write:
            written.update(span)
        else:
            read.update(each for each in span if each not in written)
    for each in replay.call.arguments:
        if each.symbol:
            start, size, _ = replay.place(each)
            read.difference_update(range(start, start + size))
    kept = [
        address
        for address in sorted(read & written)
        if any(0 <= address - start < len(data) for start, data in image.segments.items())
    ]
    if kept:
        yield notices.keeps_state(name, image.variable_at(kept[0]) or f"{kept[0]:#x}")


def _follows_secret(replay: Replay, results: Sequence[Argument], inputs: Sequence[Fixed]) -> bool:
    """Whether, under the same masks, other secrets give another result."""
    varied = replay.random(TRIAL)
    same = {key: np.repeat(rows[:1], TRIAL.stop, 0) for key, rows in varied.items()}
    for row, fixed in zip(range(1, TRIAL.stop // 2), inputs, strict=False):
        for key, rows in varied.items():
            rows[row] = np.frombuffer(fixed[key], np.uint8)
    one, other = (replay.run(each, TRIAL, slice(0, 0), outputs=results) for each in (same, varied))
    stayed = (one.left == STAYED) & (other.left == STAYED)
    return any((a != b)[stayed].any() for a, b in zip(one.outputs, other.outputs, strict=True))


def _unsteady(replay: Replay, name: str, inputs: Sequence[Fixed]) -> Iterator[Notice]:
    """For one secret, other masks must give the same result, if shares lie as was said."""
    results = [
        each
        for each in replay.call.arguments
        if each.role in ("secret", "output") and not replay.call.until and _is_written(replay, each)
    ]
    # A constant, such as a status or a wiped buffer, is steady under any layout.
    if not (results and _follows_secret(replay, results, inputs)):
        yield notices.result_unchecked(name)
    if not results:
        return
    values = {key: np.repeat(rows[:1], TRIAL.stop, 0) for key, rows in replay.random(TRIAL).items()}
    done = replay.run(values, TRIAL, slice(0, 0), outputs=results)
    for argument, found in zip(results, done.outputs, strict=True):
        if len(np.unique(found[done.left == STAYED], axis=0)) > 1:
            # Any other may be scratch, or one share of a result.
            is_wrong = argument.role == "output" and argument.shares > 1
            notice = notices.unsteady_result(name, argument.name, may_be_meant=not is_wrong)
            if is_wrong:
                raise InputError(notice.message)
            yield notice


@dataclass(frozen=True)
class Branch:
    """`t` compares how often it goes the other way, for a fixed and for a random secret."""

    step: int
    depends_on: Literal["secret", "shares", "masks"]
    t: float


def explain(
    error: BranchError, traces: EmulatedTraces, fixed: Iterable[Fixed | None], alpha: float
) -> Branch:
    """Try the `fixed` secrets, the recorded one and the one that strayed, under other masks."""
    replay, rows, culprit = traces.replay, slice(0, BRANCH_TRACES), slice(error.row, error.row + 1)
    candidates = [replay.random(slice(0, 1)), traces.secrets(culprit)]
    candidates += [
        {name: np.frombuffer(value, np.uint8) for name, value in each.items()}
        for each in filter(None, fixed)
    ]

    def strays(values: Values | None, rows: slice) -> np.ndarray:
        """Return 1 for a trace that leaves here, 0 for one that stays, and -1 if it left before."""
        left = np.concatenate(
            [
                _left(replay, values, part, error.step, traces.masks)
                for part in tasks(replay, rows, slice(0, 0))
            ]
        )
        return np.where(left == STAYED, 0, np.where(left == 2 * error.step + BRANCHED, 1, -1))

    random = strays(None, rows)
    outcomes = [strays(values, rows) for values in candidates]
    t = max((_t(each[each >= 0], random[random >= 0]) for each in outcomes), key=abs)
    if abs(t) > t_threshold(alpha, len(candidates)):
        return Branch(error.step, "secret", t)
    changes = any(((each + random) == 1).any() for each in outcomes)
    # Another secret changes the first share alone, so the others are changed by themselves.
    around = slice(max(0, error.row - NEIGHBOURS), error.row + NEIGHBOURS)
    values, window = traces.secrets(around), slice(error.step, error.step + 1)
    before = replay.run(values, around, window, masks=traces.masks).left
    changes = changes or any(
        (
            replay.run(values, around, window, masks=traces.masks, disturbed=each).left != before
        ).any()
        for each in shares_of(replay)
    )
    return Branch(error.step, "shares" if changes else "masks", t)


def _left(replay: Replay, fixed: Values | None, rows: slice, step: int, masks: bool) -> np.ndarray:
    values = replay.random(rows)
    for name in values.keys() & (fixed or {}).keys():
        values[name][:] = (fixed or {})[name]
    return replay.run(values, rows, slice(step, step + 1), masks=masks).left


def _t(a: np.ndarray, b: np.ndarray) -> float:
    """Compare two proportions by their pooled variance, which is safe where events are rare."""
    pooled = (a.sum() + b.sum()) / max(1, len(a) + len(b))
    if not (len(a) and len(b) and 0 < pooled < 1):
        return 0.0
    return float(a.mean() - b.mean()) / math.sqrt(pooled * (1 - pooled) * (1 / len(a) + 1 / len(b)))
