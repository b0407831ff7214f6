"""A call with described arguments, recorded once and then made on the inputs of many traces."""

import copy
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, require_extra
from .arch.arm.decoding import is_trap
from .arch.arm.leakage import narrowed
from .arguments import Argument
from .elf import ElfImage
from .machine import PAGE, InputPlace, Machine
from .program import Replayed, ReplayProgram
from .recording import RandomStandIn, Recording, record
from .replay.draws import random_bytes, stream

# The names of the random streams under one seed.
MASKS, DRAWS, SECRETS, GROUPS, NOISE, SECOND_MASKS = range(6)
# For the check of a random function's body.
N_DRAWS, MOST_BYTES, MOST_STEPS = 400, 32, 200_000
# In standard errors. A fair bit strays so far once in 1e11 times.
BIASED = 6.8

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Call:
    """`setup` runs once before, without arguments. `until` is a label at which to stop.

    With `kept`, a second call follows. It finds the arguments of those names, the outputs, the
    registers and the stack as the first left them. The other arguments get fresh masks.
    """

    image: ElfImage
    function: str
    arguments: tuple[Argument, ...]
    until: str | None = None
    setup: str | None = None
    stand_ins: tuple[RandomStandIn, ...] = ()
    kept: tuple[str, ...] | None = None


class Replay:
    """Makes a call with fresh masks, which depend on the seed and the trace's number alone."""

    def __init__(self, call: Call, models: Iterable[str], seed: int, *, masks: bool = True) -> None:
        """`masks` says how the recording is made, which decides the path of code that branches."""
        self.call, self.seed, self.models = call, seed, tuple(models)
        # Global variables take no turn among the registers.
        self._arguments = sorted(call.arguments, key=lambda each: each.symbol is not None)
        numbers = range(len(self._arguments))
        self._masks = [stream(seed, MASKS, number) for number in numbers]
        self._second_masks = [stream(seed, SECOND_MASKS, number) for number in numbers]
        self._secrets = [stream(seed, SECRETS, number) for number in numbers]
        self._draws = stream(seed, DRAWS)

        self.recording = self._record(masks)
        self.program = ReplayProgram(self.recording, self.models)

    def under(self, models: Iterable[str], only: int | None = None) -> "Replay":
        """Return the same calls under some of the leakage models, or `only` one of their terms."""
        other, models, beside = copy.copy(self), tuple(models), self.models
        if parts := [part for each in models for part in narrowed(each)]:
            models, beside = ("unequal",), tuple(parts)
        other.program = ReplayProgram(self.recording, models, beside, only)
        return other

    def varying(self, names: Collection[str]) -> "Replay":
        """Return the same calls, in which these secrets vary even if they have a value."""

        def freed(each: Argument) -> Argument:
            return replace(each, value=None) if each.name in names else each

        other = copy.copy(self)
        other.call = replace(self.call, arguments=tuple(map(freed, self.call.arguments)))
        other._arguments = list(map(freed, self._arguments))
        return other

    def place(self, argument: Argument, share: int = 0) -> InputPlace:
        """Return where an argument lies, or that `share` of it, if it is passed by value."""
        before = self._arguments[: self._arguments.index(argument)]
        first = sum(each.shares if each.by_value else 1 for each in before)
        return self.recording.places[first + share]

    def random(self, rows: slice) -> dict[str, np.ndarray]:
        """Return uniform values for the secrets that vary."""
        return {
            argument.name: argument.uniform(start, rows)
            for argument, start in zip(self._arguments, self._secrets, strict=True)
            if argument.varies
        }

    def run(
        self,
        values: Values,
        rows: slice,
        window: slice,
        *,
        masks: bool = True,
        outputs: Sequence[Argument] = (),
        disturbed: tuple[Argument, int] | None = None,
    ) -> Replayed:
        """`values` has a row of bytes for each trace, by name. `outputs` come back unshared.

        `disturbed` is an argument and one of its shares, which each trace takes from another.
        """
        inputs = [
            piece
            for pieces in self._pieces(values, rows, masks=masks, lazily=True, disturbed=disturbed)
            for piece in pieces
        ]
        if self.call.kept is not None:
            renewed = self._renewed(values, rows, masks=masks).values()
            inputs.append(np.hstack([*renewed]) if renewed else None)
        random = [self.place(each) for each in self._arguments if each.is_raw_random]
        done = self.program.run(
            [*inputs, None],
            window,
            seeds=random_bytes(self._draws, rows, 8),
            drawn=[*random, self.program.places[-1]],
            masks=masks,
            outputs=[self.place(each) for each in outputs],
        )
        done.outputs[:] = [
            each.unshare(held) for each, held in zip(outputs, done.outputs, strict=True)
        ]
        return done

    def _record(self, masks: bool) -> Recording:
        call, machine, first = self.call, Machine(self.call.image), slice(0, 1)
        if call.setup:
            record(machine, call.setup, stand_ins=call.stand_ins, masks=masks)
        passed, variables = [], []
        laid_out = self._pieces(self.random(first), first, masks=masks, lazily=False)
        for argument, pieces in zip(self._arguments, laid_out, strict=True):
            for piece in pieces:
                content = bytes(argument.size * argument.shares) if piece is None else bytes(piece)
                if argument.symbol:
                    variables.append((argument.symbol, content))
                else:
                    passed.append(
                        int.from_bytes(content, "little") if argument.by_value else content
                    )
        again = None
        if call.kept is not None:
            renewed = self._renewed(self.random(first), first, masks=masks)
            again = {number: bytes(piece) for number, piece in renewed.items()}
        return record(
            machine,
            call.function,
            *passed,
            variables=variables,
            until=call.until,
            stand_ins=call.stand_ins,
            masks=masks,
            again=again,
        )

    def _renewed(self, values: Values, rows: slice, *, masks: bool) -> dict[int, np.ndarray]:
        """Return what the second call gets anew, by the number of its place."""
        laid_out = self._pieces(values, rows, masks=masks, lazily=False, second=True)
        pieces = (piece for own in laid_out for piece in own)
        return {number: piece for number, piece in enumerate(pieces) if piece is not None}

    def _pieces(
        self,
        values: Values,
        rows: slice,
        *,
        masks: bool,
        lazily: bool,
        second: bool = False,
        disturbed: tuple[Argument, int] | None = None,
    ) -> list[list[np.ndarray | None]]:
        """Return, for each argument, the bytes of each place that it fills."""
        count, pieces = rows.stop - rows.start, []
        starts = self._second_masks if second else self._masks
        for argument, start in zip(self._arguments, starts, strict=True):
            is_kept = second and argument.name in (self.call.kept or ())
            if argument.role == "output" or is_kept or (lazily and argument.is_raw_random):
                pieces.append([None])
                continue
            if argument.role == "random":
                memory = argument.uniform(start, rows)
                memory = memory if masks else np.zeros_like(memory)
            else:
                value = values.get(argument.name)
                if value is None:
                    constant = np.frombuffer(argument.value or bytes(argument.size), np.uint8)
                    value = np.broadcast_to(constant, (count, argument.size))
                drawn = argument.uniform(start, rows, argument.shares - 1) if masks else None
                memory = argument.share(value, drawn)
            if disturbed and disturbed[0] == argument:
                argument.disturb(memory, disturbed[1])
            if argument.by_value:
                kind = f"<{'i' if argument.signed else 'u'}{argument.width}"
                words = np.ascontiguousarray(memory).view(kind).astype("<u4")
                pieces.append(np.hsplit(words.view(np.uint8), argument.shares))
            else:
                pieces.append([memory])
        return pieces


# Runs the body of a random function that the emulator stands in for, to see what it gives.


class GeneratorBits(NamedTuple):
    """`bits` is None if the body cannot be run."""

    bits: int | None
    reads_device: bool


def has_body(image: ElfImage, stand_in: RandomStandIn) -> bool:
    """A bare trap only holds the place of a function that is declared."""
    address = image.symbol(stand_in.function).address
    return not any(
        is_trap(data[at : at + 32], thumb=bool(address & 1))
        for start, data in image.segments.items()
        if 0 <= (at := (address & ~1) - start) < len(data)
    )


def random_bits(call: Call, stand_in: RandomStandIn, size: int) -> GeneratorBits:
    """Return how many of the bits in `size` bytes are fair and independent of the others.

    Independent is linearly so, which finds a narrow generator, and says nothing of how well it
    resists prediction.
    """
    found, reads = None, set[int]()
    # One that gives too little may only lack the seed that the board's start-up gives it.
    for seeded in (False, True):
        with suppress(InputError):
            draws = b"".join(_draws(call, stand_in, size, reads, seeded=seeded))
            found = max(found or 0, _rank(np.frombuffer(draws, np.uint8).reshape(-1, size)))
        if found == 8 * size:
            break
    return GeneratorBits(found, bool(reads))


def _draws(
    call: Call, stand_in: RandomStandIn, size: int, reads: set[int], *, seeded: bool
) -> Iterator[bytes]:
    """What it reads from a device is random, and `reads` gains the address.

    If `seeded`, variables that are all zero are random too.
    """
    machine, unicorn = Machine(call.image), require_extra("unicorn", "firmware")
    if call.setup:
        record(machine, call.setup, stand_ins=call.stand_ins)
    cpu, noise, devices = machine.cpu, random.Random(0), set[int]()
    for each in call.image.symbols.values() if seeded else ():
        with suppress(unicorn.UcError):
            if each.size and not any(cpu.mem_read(each.address, each.size)):
                cpu.mem_write(each.address, noise.randbytes(each.size))

    def add_device(_cpu: Any, _kind: int, address: int, *_: Any) -> bool:
        if (page := address // PAGE * PAGE) in devices:
            return False
        devices.add(page)
        cpu.mem_map(page, PAGE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        return True

    def read(_cpu: Any, _kind: int, address: int, width: int, *_: Any) -> None:
        if address // PAGE * PAGE in devices:
            reads.add(address)
            cpu.mem_write(address, noise.randbytes(min(width, PAGE - address % PAGE)))

    cpu.hook_add(unicorn.UC_HOOK_MEM_READ_UNMAPPED | unicorn.UC_HOOK_MEM_WRITE_UNMAPPED, add_device)
    cpu.hook_add(unicorn.UC_HOOK_MEM_READ, read)
    arguments = () if stand_in.returns else (bytes(size), size)
    with machine.passing(arguments) as places:
        start = cpu.context_save()
        for _ in range(N_DRAWS):
            cpu.context_restore(start)
            machine.execute(stand_in.function, machine.return_address, MOST_STEPS)
            if stand_in.returns:
                yield (machine.read("r0") | machine.read("r1") << 32).to_bytes(8, "little")[:size]
            else:
                yield machine.buffers(arguments, places)[0]


def _rank(draws: np.ndarray) -> int:
    """Return the rank over GF(2) of the bits that are not biased.

    >>> byte = np.random.default_rng(1).integers(0, 256, (400, 1), np.uint8)
    >>> _rank(np.hstack([byte, ~byte, byte & 0]))
    8
    """
    bits = np.unpackbits(draws, axis=1)
    fair = np.abs(2 * bits.mean(axis=0) - 1) * np.sqrt(len(bits)) < BIASED
    basis: list[int] = []
    for column in (bits ^ bits[0]).T[fair]:
        vector = int.from_bytes(np.packbits(column).tobytes())
        for each in basis:
            vector = min(vector, vector ^ each)
        basis += [vector] * bool(vector)
    return len(basis)
