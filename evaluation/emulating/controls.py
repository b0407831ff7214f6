"""Checks that a call is described rightly. A wrong description would pass any test."""

from collections.abc import Iterator

import numpy as np

from ...emulation.arguments import Argument
from ...emulation.calls import Replay
from ...emulation.machine import ALIGNMENT, Place
from ...emulation.replay.interpreter import STAYED
from ...errors import InputError, Notice

TRIAL = slice(0, 128)


def check_call(replay: Replay, name: str) -> list[Notice]:
    """Refuse a description that cannot be right, and return what is doubtful in it."""
    _require_all_shares_used(replay.under(["weight"]), name)
    _require_reads_within(replay, name)
    return [*_partly_read(replay, name), *_untested(replay), *_unsteady(replay, name)]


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
            if replay.recording.touched(Place(start + size, ALIGNMENT), write=False).any():
                raise InputError(
                    f"{name} reads past the {size:,} bytes of {each.name}, so the test would be "
                    "void. Check the order of the arguments, and its width, count and shares."
                )


def _partly_read(replay: Replay, name: str) -> Iterator[Notice]:
    for each in replay.call.arguments:
        if each.role == "secret" and not each.by_value and not replay.call.until:
            touched = replay.recording.touched(replay.place(each), write=False)
            if not touched.all():
                yield Notice(
                    "partly_read",
                    f"{name} reads only {np.count_nonzero(touched):,} of the {len(touched):,} "
                    f"bytes of {each.name}. If that is not meant, the test is void: check width "
                    "and count.",
                )


def _untested(replay: Replay) -> Iterator[Notice]:
    for each in replay.call.arguments:
        if each.role == "secret" and not each.varies:
            yield Notice(
                "constant_secret",
                f"{each.name} is the same in both groups, so it is not tested where it leaks by "
                "itself. For that, run again without its `value`.",
            )
    called = {each.address for each in replay.recording.instructions}
    for each in replay.call.stand_ins:
        if replay.call.image.symbol(each.function).address & ~1 not in called:
            yield Notice(
                "random_not_called",
                f"{each.function} is never called. If it was inlined, its masks are not fresh.",
            )


def kept_state(replay: Replay, name: str) -> Iterator[Notice]:
    """Each trace is a first call, so what one call leaves in memory for the next is untested."""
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
        names = [
            key for key, each in image.symbols.items() if 0 <= kept[0] - each.address < each.size
        ]
        variable = min(names, key=len, default=f"{kept[0]:#x}")
        yield Notice(
            "keeps_state",
            f"{name} reads the variable '{variable}' and then changes it, so a later call may "
            "differ, as when a mask is used again. Only the first call is tested. Describe that "
            "variable as an argument with `symbol`, holding what a later call would find.",
        )


def _unsteady(replay: Replay, name: str) -> Iterator[Notice]:
    """For one secret, other masks must give the same result, if shares lie as was said."""
    results = [
        each
        for each in replay.call.arguments
        if each.role in ("secret", "output") and not each.by_value and not replay.call.until
        if replay.recording.touched(replay.place(each), write=True).any()
    ]
    advice = "Check each argument's width, count, shares, sharing and interleaved."
    if not results:
        yield Notice(
            "result_unchecked",
            f"No output of {name} is described, so nothing shows that its secrets are shared as "
            f"the spec says. If they are not, the test is void. {advice}",
        )
        return
    values = {key: np.repeat(rows[:1], TRIAL.stop, 0) for key, rows in replay.random(TRIAL).items()}
    done = replay.run(values, TRIAL, slice(0, 0), outputs=results)
    for argument, found in zip(results, done.outputs, strict=True):
        if len(np.unique(found[done.left == STAYED], axis=0)) > 1:
            message = (
                f"what {name} leaves in {argument.name} changes with the masks, so the shares are "
                f"not as described, and the test is void. {advice}"
            )
            if argument.role == "output" and argument.shares > 1:
                raise InputError(message)
            # It may be scratch, or one share of a result.
            yield Notice("unsteady_result", f"Unless that is meant, {message}")
