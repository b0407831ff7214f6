"""The `random` tables of a spec: each generator's stand-in, held to the generator's prototype."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ....emulation.binary.debug_info import Prototype
from ....emulation.binary.elf import ElfImage
from ....emulation.calling.random_functions import has_body
from ....emulation.recorder.recording import RandomStandIn
from ....errors import InputError, Notice, notices
from ....runtime.sections import Section, config_key

GeneratorArgument = Literal["buffer", "length", "length64", "size", "count", "other"]


class GeneratorSpec(Section):
    """The emulator stands in for a generator, and takes all its bits as random."""

    function: str = Field(
        description="The generator's name. It must not be inlined. In `sources`, a declaration is "
        "enough."
    )
    returns: Literal[1, 2, 4, 8] | None = config_key(
        None, "If it returns its random bits, the bytes of its return type."
    )
    fills: bool = config_key(
        False, "In place of `returns`: it writes its random bytes into a buffer."
    )
    arguments: list[GeneratorArgument] = config_key(
        ["buffer", "length"],
        "For one that fills a buffer, its arguments in order: the `buffer`, then any of "
        "`length`, `size` and `count`, which are multiplied. `length64` is a length of 64 bits, "
        "and `other` is an argument that does not matter.",
    )
    width: int = config_key(
        1,
        "The bytes in each thing that its length counts, such as 4 for words. If it takes no "
        "length, this is all that it fills.",
        ge=1,
    )
    status: int | GeneratorArgument = config_key(
        0,
        "What one that fills a buffer returns: a number, or the name of one of its lengths, such "
        'as `"count"`.',
    )

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        given, taken = self.model_fields_set, self.arguments
        # A default that was too wide would mask bits that the real function leaves bare.
        if (self.fills or "arguments" in given) == bool(self.returns):
            raise ValueError(
                f"say how {self.function} gives its bytes: with `returns`, the size of its return "
                "type, such as 4 for uint32_t; or else with `fills = true`"
            )
        if self.returns and given & {"width", "status"}:
            raise ValueError("`width` and `status` are for a function that `fills` a buffer")
        named = [each for each in taken if each != "other"]
        if "buffer" not in named or len(set(named)) < len(named):
            raise ValueError('`arguments` needs one "buffer", and only "other" can come twice')
        if named == ["buffer"] and "width" not in given:
            raise ValueError("no argument says how much it fills. Give those bytes as `width`")
        if self.status not in set(named) - {"buffer"} and not (
            isinstance(self.status, int) and -(1 << 31) <= self.status < 1 << 32
        ):
            raise ValueError("`status` must be a number of 32 bits, or a length among `arguments`")
        return self


def stand_in_for(
    spec: GeneratorSpec, image: ElfImage, prototype: Prototype | None
) -> tuple[RandomStandIn, Notice | None]:
    """Refuse what the prototype contradicts, and warn of what it puts in doubt."""
    can_run = has_body(image, spec.function)
    if prototype and not (prototype.parameters or prototype.returns.size or can_run):
        prototype = None  # That of a trap which only holds the place.
    if spec.returns:
        return _returning(spec.function, spec.returns, prototype, can_run)
    return _filling(spec, image, prototype, can_run)


def _returning(
    name: str, returns: int, prototype: Prototype | None, can_run: bool
) -> tuple[RandomStandIn, Notice | None]:
    size = prototype.returns.size if prototype else returns
    # A body that gives too little is found by running it, and told with more detail.
    if size < returns and not can_run:
        advice = f"returns = {size}" if size else "`fills = true`, with its `arguments`"
        raise InputError(
            f"the spec says that {name} returns {returns} byte(s), but it is declared as "
            f"`{prototype}`. Write {advice}."
        )
    # The upper register would keep what it held. An argument may be a limit, or a buffer.
    kinds = [kind for _, kind in prototype.parameters] if prototype and not can_run else []
    in_doubt = returns < size == 8 or any(each.target.kind != "struct" for each in kinds)
    doubt = notices.random_prototype(name, str(prototype)) if in_doubt else None
    signed = bool(prototype and prototype.returns.signed and size == returns < 4)
    return RandomStandIn(name, returns, signed), doubt


def _filling(
    spec: GeneratorSpec, image: ElfImage, prototype: Prototype | None, can_run: bool
) -> tuple[RandomStandIn, Notice | None]:
    name, architecture = spec.function, image.architecture
    n_words = [1 + (each == "length64") for each in spec.arguments]
    positions = dict(zip(spec.arguments, architecture.positions(n_words), strict=True))
    positions.pop("other", None)
    if max(positions.values()) >= len(architecture.arguments):
        raise InputError(
            f"{name} gets its buffer or its length on the stack, where no stand-in looks. Name a "
            "function that it calls or that calls it, or declare its device as a peripheral."
        )
    echoes = positions[spec.status] if isinstance(spec.status, str) else None
    stand_in = RandomStandIn(
        name,
        None,
        buffer=positions.pop("buffer"),
        factors=tuple(positions.values()),
        width=spec.width,
        status=spec.status & 0xFFFF_FFFF if isinstance(spec.status, int) else 0,
        echoes=echoes,
    )
    if not prototype:
        return stand_in, None
    _require_arguments(spec, prototype, stand_in, image)
    # Without a body to run, nothing says what a further argument does, or what the length counts.
    kinds, given = [kind for _, kind in prototype.parameters], spec.model_fields_set
    has_more = len(kinds) > len(spec.arguments) and "arguments" not in given
    is_wider = kinds[spec.arguments.index("buffer")].target.size > 1 and "width" not in given
    if (has_more or is_wider) and not can_run:
        return stand_in, notices.random_prototype(name, str(prototype))
    return stand_in, None


def _require_arguments(
    spec: GeneratorSpec, prototype: Prototype, stand_in: RandomStandIn, image: ElfImage
) -> None:
    kinds = [kind for _, kind in prototype.parameters]
    positions = image.architecture.positions(1 + (each.size == 8) for each in kinds)
    found = {at: each.kind for at, each in zip(positions, kinds, strict=True)}
    fits = found.get(stand_in.buffer) == "pointer" and all(
        found.get(at) == "scalar" for at in stand_in.factors
    )
    is_listed = "arguments" in spec.model_fields_set
    if (
        not fits
        or len(kinds) < len(spec.arguments)
        or (is_listed and len(kinds) > len(spec.arguments))
    ):
        raise InputError(
            f"the spec says that {spec.function} takes ({', '.join(spec.arguments)}), but it is "
            f"declared as `{prototype}`. List its `arguments` in order, from buffer, length, "
            "length64, size, count and other; or say how many bytes it `returns`."
        )
