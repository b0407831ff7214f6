"""What `emulate` can be pointed at: the product's firmware, or a spec of a user's function."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from os.path import expanduser
from pathlib import Path
from typing import Annotated

import numpy as np

from ...acquisition.config import TVLA_KEY, TVLA_PLAINTEXT
from ...acquisition.plugins import UserFunction
from ...acquisition.virtual.firmware import Firmware
from ...emulation.binary.debug_info import prototypes
from ...emulation.binary.elf import ElfImage, read_elf
from ...emulation.calling.calls import Call
from ...emulation.calling.random_functions import has_body
from ...emulation.leakage_traces import Fixed
from ...errors import InputError, Notice
from ...firmware import registry
from ...runtime.settings import Option
from ...traces.target import TargetRecord
from ..config.loading import load_model
from .specs.argument_spec import parse_hex
from .specs.compiling import compile_sources, declared_prototypes
from .specs.fixed_inputs import all_zeros, default_inputs, drawn_once
from .specs.generator_spec import stand_in_for
from .specs.layout import described
from .specs.spec import Spec

EXAMPLES = (
    *("example-flawed", "example-fixed"),
    *("example-chi-flawed", "example-chi-fixed"),
    *("example-b2a-flawed", "example-b2a-fixed"),
)
RANDOM = "random"


@dataclass(frozen=True, kw_only=True)
class CodeSettings(registry.FirmwareSettings):
    """Which code to run. A spec takes only `compiler` and `elf`."""

    rounds: Annotated[
        int | None,
        Option(
            "How many rounds of a firmware to run: by default one for `emulate`, and all for "
            "`verify`. It takes two to see what one round leaves to the next.",
            "N",
        ),
    ] = None
    part: Annotated[str | None, Option("Run only a firmware's S-box.", "sbox")] = None
    elf: Annotated[
        str | Path | None,
        Option(
            "Run this build of the firmware or spec. Give a firmware the flags that it was built "
            "with.",
            "FILE",
            written=Path | None,
        ),
    ] = None


@dataclass(frozen=True)
class CodeUnderTest:
    """A call, the fixed inputs to try by default, and where its source is found."""

    name: str
    call: Call
    inputs: Mapping[str, bytes]  # Of the secrets that vary, one after the other.
    shares: int
    is_packed: bool  # All shares of a value lie in one register, so one sample sees them all.
    constants: Fixed = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)
    folders: tuple[Path, ...] = ()
    shares_apart: bool = False  # By design, no instruction sees two shares of a value.
    notices: tuple[Notice, ...] = ()
    spec: Spec | None = None
    assumed: tuple[str, ...] = ()  # What the spec says and nothing checks, in sentences.
    part: str | None = None  # What is run, if that is not all.
    target: TargetRecord = field(default_factory=TargetRecord)
    other_calls: tuple[Call, ...] = ()  # What else a run does with shares. Only a proof takes them.

    @property
    def keys(self) -> list[str]:
        """The secrets that have a value."""
        secrets = (each for each in self.call.arguments if each.role == "secret")
        return [each.name for each in secrets if not each.varies]

    def varies_keys(self, fixed: Fixed | None) -> bool:
        return any(name in (fixed or ()) for name in self.keys)

    def fixed_inputs(self, names: Sequence[str]) -> dict[str, Fixed | None]:
        """Return each fixed input's secrets, or None for random against random."""
        return {name: self._secrets(name) for name in names or (*self.inputs, *self._key_inputs)}

    @property
    def _key_inputs(self) -> dict[str, Fixed]:
        """A key is the same in both groups, and would leak unseen. In these it varies too."""
        secrets = [each for each in self.call.arguments if each.role == "secret"]
        return (
            {"key-zeros": all_zeros(secrets), "key-drawn": drawn_once(secrets)} if self.keys else {}
        )

    def _secrets(self, name: str) -> Fixed | None:
        if name == RANDOM:
            return None
        if name in self._key_inputs:
            return self._key_inputs[name]
        secrets = [each for each in self.call.arguments if each.varies]
        content, size = self.inputs.get(name) or parse_hex(name), sum(each.size for each in secrets)
        if content is None or len(content) != size:
            names = ", ".join((*self.inputs, *self._key_inputs))
            order = ", then ".join(each.name for each in secrets)
            raise InputError(
                f"'{name}' is no fixed input of {self.name}. Give {names}, "
                f"{RANDOM}, or {size} bytes in hex ({order})."
            )
        ends = np.cumsum([each.size for each in secrets])
        fixed = {
            each.name: content[end - each.size : end]
            for each, end in zip(secrets, ends, strict=True)
        }
        for each in secrets:
            largest = int(np.frombuffer(fixed[each.name], f"<u{each.width}").max())
            if (each.below or each.bits) and largest >= each.limit:
                raise InputError(
                    f"the fixed input '{name}' gives {each.name} the element {largest:,}, which "
                    f"must be less than {each.limit:,}. Write its bytes as they lie in memory."
                )
        return fixed


def open_subject(
    source: str | Path, settings: CodeSettings, *, default_rounds: int | None = 1
) -> CodeUnderTest:
    """With None for `default_rounds`, a firmware runs all of its own."""
    rounds, part, compiler = settings.rounds, settings.part, settings.compiler
    elf = None if settings.elf is None else Path(settings.elf)
    if str(source) in registry.NAMES:
        if part not in (None, "sbox"):
            raise InputError(f"there is no part '{part}'. Choose from sbox.")
        if part and rounds is not None:
            raise InputError("--part and --rounds both say what to run. Give one.")
        firmware = Firmware(str(source), **settings.version, compiler=compiler, elf=elf)
        if rounds is None:
            rounds = default_rounds or firmware.cipher.interface.rounds
        return _from_firmware(firmware, part, rounds, elf)
    path = Path(expanduser(source))  # noqa: PTH111
    if str(source) in EXAMPLES and not path.is_file():
        path = Path(str(resources.files("leakgauge.firmware") / "examples" / f"{source}.toml"))
    if not path.is_file():
        raise InputError(
            f"{source} is neither a file nor a firmware "
            f"({', '.join((*registry.NAMES, *EXAMPLES))}). Check the name."
        )
    if path.suffix.lower() in (".c", ".s", ".elf"):
        key = f'elf = "{path.name}"' if path.suffix == ".elf" else f'sources = ["{path.name}"]'
        cpu = " --cpu CPU" * (path.suffix != ".elf")
        raise InputError(
            f"{source} is code, not a spec. Give a TOML file with {key}, the function and its "
            f"arguments. `leakgauge draft {source} --function NAME{cpu}` begins one."
        )
    for key, value in (settings.version | {"rounds": rounds, "part": part}).items():
        if value is not None:
            flag = key.replace("_", "-")
            raise InputError(f"--{flag} is for the product's firmware, not {source}. Leave it out.")
    return _from_spec(path, compiler, elf)


def _from_firmware(
    firmware: Firmware, part: str | None, rounds: int, elf: Path | None
) -> CodeUnderTest:
    cipher, algorithm = firmware.cipher, firmware.algorithm
    key = bytes.fromhex(TVLA_KEY)[: algorithm.key_bytes]
    apart = cipher.interface.shares_apart
    sbox_inputs = {"zeros": 0, "zeros-out": algorithm.sbox_zero}
    if part:
        what, call, constants = "the S-boxes" if apart else "one S-box", firmware.sbox(), {}
        largest, size = (1 << algorithm.sbox_bits) - 1, call.arguments[-1].size
        inputs = {
            name: bytes([0xFF // largest * value]) * size
            for name, value in (sbox_inputs | {"ones": largest}).items()
        }
    else:
        what = "round 1" if rounds == 1 else f"rounds 1 to {rounds}"
        call, constants = firmware.encryption(key, rounds), {"key": key}
        inputs = {
            name: bytes(algorithm.plaintext_for(value, np.frombuffer(key, np.uint8)))
            * cipher.blocks
            for name, value in sbox_inputs.items()
        }
        inputs["tvla"] = bytes.fromhex(TVLA_PLAINTEXT)[: algorithm.block_bytes] * cipher.blocks
    return CodeUnderTest(
        f"{firmware.name}, {what}",
        call,
        inputs,
        cipher.live_shares,
        is_packed=not apart,
        constants=constants,
        texts={} if elf else firmware.cipher.files,
        folders=(elf.parent,) if elf else (),
        shares_apart=apart,
        notices=cipher.notices,
        part=what if part or call.until else None,
        target=firmware.target,
        other_calls=() if part or call.until else firmware.key_refresh(),
    )


def _from_spec(path: Path, compiler: str, elf: Path | None) -> CodeUnderTest:
    spec = load_model(Spec, path)
    elf = elf or (path.parent / expanduser(spec.elf) if spec.elf else None)  # noqa: PTH111
    image = read_elf(elf) if elf else _compiled(spec, path.parent, compiler)
    arguments, layout = described(spec.argument, partial(UserFunction, folder=path.parent))
    known = prototypes(image) if spec.random else {}
    if not elf and any(each.function not in known for each in spec.random):
        known = declared_prototypes(path.parent, spec.sources, spec.function, spec.flags) | known
    generators = [stand_in_for(each, image, known.get(each.function)) for each in spec.random]
    call = Call(
        image,
        spec.function,
        arguments,
        spec.until,
        spec.setup,
        tuple(stand_in for stand_in, _ in generators),
        peripherals=tuple(each.peripheral() for each in spec.peripheral),
        layout=layout,
        start=spec.start,
    )
    cuts = [f"from {spec.start}"] * bool(spec.start) + [f"before {spec.until}"] * bool(spec.until)
    return CodeUnderTest(
        f"{spec.function} in {image.name}",
        call,
        {name: b"".join(values.values()) for name, values in default_inputs(call).items()},
        min(each.shares for each in call.arguments if each.role == "secret"),
        spec.packed,
        folders=(elf.parent, path.parent) if elf else (path.parent,),
        spec=spec,
        notices=tuple(notice for _, notice in generators if notice),
        assumed=tuple(_assumed(call)),
        part=f"the code {' and '.join(cuts)}" if cuts else None,
    )


def _assumed(call: Call) -> Iterator[str]:
    for each in call.stand_ins:
        yield (
            f"The code of {each.function} is not covered. If it saves registers, the shares in "
            "them may meet."
        )
        if not has_body(call.image, each.function):
            yield (
                f"{each.function} was not checked, as its body is missing or only a trap. All its "
                "bits were taken as random."
            )
    for device in call.peripherals:
        if device.role == "random":
            bits = min(device.word.bit_count(), 8 * device.size)
            yield f"The peripheral at {device.address:#x} was taken to give {bits} random bits."
    for each in call.arguments:
        if each.role == "public":
            yield f"The result holds only for the spec's value of {each.name}."
        elif each.role == "random":
            yield f"{each.name} was taken as a fresh mask, which no attacker knows."
    for secret in call.arguments:
        if secret.role == "secret" and (secret.below or secret.bits):
            yield f"{secret.name} was tested only on elements below {secret.limit:,}."
        is_residue = secret.role == "secret" and (secret.modulus or 0).bit_count() > 1
        if is_residue and secret.signed and not secret.centred:
            yield f"No share of {secret.name} was negative; `centred = true` gives such shares."


def _compiled(spec: Spec, folder: Path, compiler: str) -> ElfImage:
    generators = [each.function for each in spec.random]
    options = {"cpu": spec.cpu, "flags": spec.flags, "compiler": compiler}
    return compile_sources(folder, spec.sources, spec.function, missing=generators, **options)
