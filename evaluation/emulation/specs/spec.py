"""A spec's top table: the program, the function to call, and the devices around it."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ....emulation.recorder.peripherals import Peripheral, PeripheralRole
from ....firmware.toolchain import cpu_named
from ....runtime.sections import Section, checked_by, config_key
from .allow_list import Allowance
from .argument_spec import ArgumentSpec
from .generator_spec import GeneratorSpec
from .layout import described

LARGEST_PERIPHERAL, MOST_PERIPHERALS = 1 << 20, 64
GAP = "?"  # What a draft leaves to fill in.


class PeripheralSpec(Section):
    """A device leaks as memory does. It takes writes, but they never change what is read."""

    address: int = Field(
        description="The address of the register, or the first of a range.", ge=0, lt=1 << 32
    )
    size: int = config_key(
        4,
        "How many bytes it spans, up to 1 MiB. Ranges must not overlap.",
        ge=1,
        le=LARGEST_PERIPHERAL,
    )
    role: PeripheralRole = config_key(
        "constant",
        "A `random` register gives fresh bits at each read, a `constant` one reads as `value`, "
        "and a `sink` is only written.",
    )
    value: int | None = config_key(
        None,
        "What each word of a `constant` reads as. For a status register, give what it holds "
        "when the device is ready.",
        ge=0,
        lt=1 << 32,
    )
    bits: int = config_key(
        32,
        "How many low bits of each word are random; the others are zero. Set it if the register "
        "has fewer, since nothing can check that.",
        ge=1,
        le=32,
    )

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if (self.role == "constant") == (self.value is None):
            raise ValueError('give either a constant\'s `value`, or role = "random" or "sink"')
        if self.role != "random" and "bits" in self.model_fields_set:
            raise ValueError('`bits` is for role = "random". Leave it out')
        return self

    def peripheral(self) -> Peripheral:
        word = (1 << self.bits) - 1 if self.role == "random" else self.value or 0
        return Peripheral(self.address, self.size, self.role, word)


class Spec(Section):
    """Paths count from the spec's folder."""

    elf: str | None = config_key(
        None,
        "The program: a static, little-endian, 32-bit ELF for ARM or RISC-V. Build it with `-g` "
        "to get source lines.",
    )
    sources: list[str] = config_key(
        [],
        "C and assembly files to compile in place of `elf`. Of the C library, they get only the "
        "headers, `memcpy`, `memmove`, `memset` and `memcmp`.",
    )
    cpu: Annotated[str, checked_by(cpu_named)] = config_key(
        "cortex-m4",
        "The processor to compile `sources` for: `cortex-m0`, `cortex-m0plus`, `cortex-m3`, "
        "`cortex-m4`, `cortex-m33`, `cortex-a8`, or an RV32 value of `-march`, such as "
        "`rv32imc`.",
    )
    flags: list[str] = config_key(
        [],
        'Compiler flags for `sources`, after `-O2 -g`, such as `["-Os", "-Iinclude", "-DNDEBUG"]`.',
    )
    function: str = Field(description="The name of the function to call and test.")
    start: str | None = config_key(
        None,
        "A label or a called function at which the test begins. The code before it runs "
        "untested, which is the caveat `start_cut`.",
    )
    until: str | None = config_key(
        None,
        "A label at which the call stops. The rest is untested, which is the caveat `until_cut`.",
    )
    setup: str | None = config_key(
        None,
        "A function without arguments to run once before the test, such as one that fills tables.",
    )
    argument: list[ArgumentSpec] = Field(
        description="A table for each argument, in the order of the C declaration."
    )
    random: list[GeneratorSpec] = config_key(
        [], "A table for each function that gives random numbers."
    )
    peripheral: list[PeripheralSpec] = config_key(
        [],
        "A table for each memory-mapped device that the code reads or writes.",
        max_length=MOST_PERIPHERALS,
    )
    calls: Literal[1, 2] | None = config_key(
        None,
        "How often to call the function in a row. By default it is called twice if it updates a "
        "secret in place, unless it only adds a key or the secret has `becomes`. With `start` or "
        "`until` it is always called once.",
    )
    packed: bool = config_key(
        False,
        "One word holds all shares of a value by design, so the model `spread` is left out. "
        "Each load of a secret must then bring all its shares into one register.",
    )
    allow: list[Allowance] = config_key(
        [], "Leaks and caveats that are reported, but do not fail the gate."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_no_gap(cls, table: Any) -> Any:
        if gaps := [*_gaps(table, "the spec")]:
            raise ValueError(f'it is still a draft. Fill in each "{GAP}": {"; ".join(gaps)}.')
        return table

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if bool(self.elf) == bool(self.sources):
            raise ValueError("name either `elf` or `sources`, and not both.")
        if self.elf and self.model_fields_set & {"cpu", "flags"}:
            raise ValueError("`cpu` and `flags` are for `sources`, not for `elf`. Leave them out.")
        if (self.start or self.until) and self.calls == 2:
            raise ValueError(
                "no second call can follow a cut at `start` or `until`. Leave one out."
            )
        if any("\0" in each for each in (self.elf or "", *self.sources, *self.flags)):
            raise ValueError("a path or a flag holds a NUL character. Remove it.")
        arguments, _ = described(self.argument, lambda *_: print)  # No code is loaded yet.
        if not any(each.varies for each in arguments):
            raise ValueError('no argument has role = "secret" and no `value`, so nothing can leak.')
        devices = sorted(self.peripheral, key=lambda each: each.address)
        for before, after in itertools.pairwise(devices):
            if before.address + before.size > after.address:
                raise ValueError(
                    f"the peripherals at {before.address:#x} and {after.address:#x} overlap. "
                    "Check their `size`."
                )
        return self


def _gaps(table: Any, name: str) -> Iterator[str]:
    """Name the keys that are still to fill in, for each table."""
    items = table.items() if isinstance(table, dict) else ()
    if keys := [
        key for key, value in items if value == GAP or (isinstance(value, list) and GAP in value)
    ]:
        yield f"{' and '.join(keys)} of {name}"
    for key, value in items:
        for number, each in enumerate(value if isinstance(value, list) else (), 1):
            if isinstance(each, dict):
                own = each.get("name") or each.get("function") or each.get("address") or number
                own = f"{own:#x}" if "address" in each and isinstance(own, int) else own
                yield from _gaps(each, f"{name}.{own}" if key == "members" else f"{key} {own}")
