"""Takes a batch from a scope and a target, and passes it on only if its labels can be trusted."""

from collections.abc import Mapping

import numpy as np

from ..ciphers import aes
from ..errors import BenchError
from .inputs import Inputs
from .instruments import Ability, Request, Scope, Segments, Target

CIPHER = "aes-128"
BATCH_BYTES = 16_000_000

Columns = Mapping[str, np.ndarray]


def require_suitable(target: Target, *, masks_off: bool, first_round: bool) -> None:
    """Refuse a target whose output cannot be checked, or that cannot do what is asked."""
    hello = target.hello
    if (hello.cipher, hello.block_bytes, hello.key_bytes) != (CIPHER, 16, 16):
        raise BenchError(
            f"{target.name} runs '{hello.cipher}' with {hello.block_bytes}-byte blocks and "
            f"{hello.key_bytes}-byte keys, and only the output of '{CIPHER}' can be checked. "
            "Check target.address, and the program on the target."
        )
    if masks_off and Ability.MASKS_OFF not in hello.abilities:
        raise BenchError(
            f"{target.name} cannot turn its masks off, which profiling needs. "
            "Load a program that can, or leave the profiling set out."
        )
    if first_round and Ability.FIRST_ROUND not in hello.abilities:
        raise BenchError(
            f"{target.name} cannot lower its trigger after the first round. "
            "Load a program that can, or leave campaign.first_round_only out."
        )


def choose_batch(scope: Scope, n_traces: int, most: int, trace_bytes: int) -> int:
    """Set the scope to a number of segments that memory allows, and return it.

    A scope may change its sample rate with that number, so all batches have the same.
    They are evened out, which leaves the last with few traces to spare.
    """
    most = scope.set_segments(max(1, min(most, n_traces, BATCH_BYTES // trace_bytes)))
    n_batches = -(-n_traces // most)
    return scope.set_segments(-(-n_traces // n_batches))


def take_batch(
    scope: Scope, target: Target, inputs: Inputs, span: range, *, masks_off: bool, first_round: bool
) -> tuple[Segments, Columns]:
    """Return the traces and the columns of the inputs in `span`, one for each scope segment."""
    columns = inputs.columns(span.start, len(span))
    plaintexts, key = columns["plaintext"], np.frombuffer(inputs.key, np.uint8)
    place = f"traces {span[0]:,} to {span[-1]:,}" if len(span) > 1 else f"trace {span[0]:,}"

    def encrypt(blocks: np.ndarray) -> list[np.ndarray]:
        step = target.hello.max_inputs
        return [
            target.encrypt(
                Request(
                    blocks[start : start + step], key, masks_off=masks_off, first_round=first_round
                )
            )
            for start in range(0, len(blocks), step)
        ]

    scope.arm()
    # A stray trigger shifts the labels and leaves the count right. It shows only in that the
    # scope is full too early, so the last input waits until that has been ruled out.
    replies = encrypt(plaintexts[:-1])
    if scope.has_finished():
        raise BenchError(
            f"{scope.name} ended its acquisition of {place} before the last input was sent, so "
            "traces cannot be paired with inputs. Check scope.trigger_source and "
            "scope.trigger_level, and that the trigger line has one clean edge an encryption."
        )
    ciphertexts = np.concatenate([*replies, *encrypt(plaintexts[-1:])])
    _require_right(target, ciphertexts, aes.encrypt(plaintexts, key), span)

    segments = scope.read()
    if len(segments.samples) != len(span):
        raise BenchError(
            f"{scope.name} returned {len(segments.samples):,} segments for the {len(span):,} "
            f"inputs of {place}, so traces cannot be paired with inputs. Check the trigger "
            "wire and level, and turn off the scope's sequence time-out."
        )
    return segments, {**columns, "ciphertext": ciphertexts}


def require_alike(scope: Scope, segments: Segments, first: Segments, start: int) -> None:
    """Refuse a batch whose samples do not mean what those of the first batch mean."""

    def layout(batch: Segments) -> dict[str, object]:
        return {
            "trace length": batch.samples.shape[1],
            "sample type": batch.samples.dtype,
            "sample interval": batch.scale.sample_interval,
            "gain": batch.scale.gain,
            "offset": batch.scale.offset,
        }

    before = layout(first)
    for name, value in layout(segments).items():
        if value != before[name]:
            raise BenchError(
                f"{scope.name} changed its {name} from {before[name]} to {value} at trace "
                f"{start:,}. Leave its controls alone during a capture, and turn off its "
                "automatic calibration."
            )


def _require_right(target: Target, returned: np.ndarray, right: np.ndarray, span: range) -> None:
    wrong = np.flatnonzero((returned != right).any(axis=1))
    if wrong.size:
        row = int(wrong[0])
        raise BenchError(
            f"{target.name} returned a wrong ciphertext for trace {span[row]:,}: "
            f"{returned[row].tobytes().hex()}, not {right[row].tobytes().hex()} "
            f"({wrong.size:,} of {len(span):,} in the batch are wrong). "
            "Check its program, its supply and its clock."
        )
