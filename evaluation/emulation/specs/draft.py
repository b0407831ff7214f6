"""Drafts a spec from a program's debugging information, with the roles left to fill in."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ....emulation.binary.debug_info import CType, Prototype, prototypes
from ....emulation.binary.elf import ElfImage, read_elf
from ....emulation.calling.random_functions import has_body
from ....emulation.recorder.machine import Machine
from ....emulation.recorder.recording import RandomStandIn, record
from ....errors import InputError
from .compiling import compile_sources, declared_prototypes
from .spec import GAP, Spec

GENERATOR_NAME = re.compile("rand|rng|rnd|entropy|drbg", re.IGNORECASE)
HEADER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
# The trial run gets zeros behind each pointer, and this for each integer.
TRIAL_BYTES, TRIAL_NUMBER, MOST_MEMBERS = 1 << 16, 2, 256
HEAD = """\
# A draft for `leakgauge emulate`: fill in each "?".
# role: "secret", "public" (add its `value`), "random" or "output".
# A secret or an output also needs `shares`. `count` is the elements in one share.
# An array is counted whole here: if it holds several shares, divide its `count` by `shares`.
# Shares are Boolean, unless you add sharing = "arithmetic" and a `modulus`.
# For a further share of the argument x, write share_of = "x" in place of the role.
"""
Table = dict[str, Any]


def draft_spec(
    files: Sequence[str | Path],
    function: str,
    *,
    cpu: str | None = None,
    flags: Sequence[str] = (),
    compiler: str = "zig",
    folder: str | Path = ".",
) -> str:
    """Return the text of a spec for a function in an ELF or in sources, to be saved in `folder`.

    The paths of `files`, and of headers in `flags`, are rewritten to count from there.
    """
    paths = [Path(each).expanduser() for each in files]
    if missing := [each for each in paths if not each.is_file()]:
        raise InputError(f"there is no file {missing[0]}. Check the name.")
    names = [_from(folder, each) for each in paths]
    if paths[0].suffix.lower() in (".c", ".s"):
        flags = [*_flags_from(folder, flags)]
        options = {"cpu": cpu or Spec.model_fields["cpu"].default, "flags": flags}
        top = {"sources": names, **options}
        image = compile_sources(
            Path(folder), names, function, missing=None, compiler=compiler, **options
        )
        known = declared_prototypes(Path(folder), names, function, flags) | prototypes(image)
    elif len(paths) > 1 or cpu or flags:
        raise InputError(
            f"{paths[0]} is no C or assembly. Give an ELF alone, without CPU or flags."
        )
    else:
        top, image = {"elf": names[0]}, read_elf(paths[0])
        known = prototypes(image)
    image.symbol(function)
    if not (prototype := known.get(function)):
        raise InputError(
            f"{image.name} has no debugging information on the arguments of {function}. Build it "
            "with -g, and do not strip it; or give its C files. Assembly has none: add a C file "
            "that declares the function and calls it."
        )
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in top.items() if value
    ]
    lines += [f'function = "{function}"', "", f"# {prototype}", "argument = ["]
    lines += [*_arguments(prototype, image), "]"]

    generators, machine = _tried(image, prototype, known)
    if generators:
        lines += ["", "# These look like generators; remove any that is none."]
        if any("status =" in each for each in generators):
            lines += ['# `status` is what one returns on success: a number, "length" or "count".']
        lines += ["random = ["]
        lines += [*generators, "]"]
    if machine.bus.undeclared:
        lines += [
            "",
            '# A trial run reached these. role: "random", or "constant" (add its `value`).',
        ]
        lines += ["peripheral = [", *(f"    {each}," for each in machine.bus.entries()), "]"]
    return HEAD + "\n".join(lines) + "\n"


def _from(folder: str | Path, path: str | Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _flags_from(folder: str | Path, flags: Sequence[str]) -> Iterator[str]:
    """The compiler runs in the spec's folder. A path is joined to its flag, or follows it."""
    for before, flag in pairwise(["", *flags]):
        joined = next(filter(flag.startswith, HEADER_FLAGS), "")
        path = flag.removeprefix(joined)
        # What is not there, as `-include stdint.h`, is for the compiler to search for.
        if path and (joined or before in HEADER_FLAGS) and not Path(path).is_absolute():
            yield joined + (_from(folder, path) if Path(path).exists() else path)
        else:
            yield flag


def _has_hidden_result(prototype: Prototype, image: ElfImage) -> bool:
    """A struct that is too large for the registers is written through a first argument."""
    result = prototype.returns
    return result.kind == "struct" and result.size > image.architecture.largest_returned_struct


def _arguments(prototype: Prototype, image: ElfImage) -> Iterator[str]:
    result, is_hidden = prototype.returns, _has_hidden_result(prototype, image)
    if is_hidden:
        yield from _lines({"name": "result"}, result, f"the {result} that it returns", "output")
    for number, (name, kind) in enumerate(prototype.parameters, 1):
        own: Table = {"name": name or f"argument_{number}"}
        if kind.kind == "pointer":
            yield from _lines(own, kind.target, str(kind), count=GAP)
        else:
            yield from _lines(own | {"by_value": True}, kind, str(kind))
    if result.kind in ("scalar", "struct") and not is_hidden:
        note = f"the {result} that it returns; remove this for a status"
        yield from _lines({"name": "result", "returned": True}, result, note)


def _lines(own: Table, kind: CType, note: str, role: str = GAP, count: Any = 1) -> Iterator[str]:
    """Yield an argument's table. Where `count` is a gap, there may be many of its kind."""
    members = [*_members("", 0, kind, role)]
    if kind.kind != "struct" and len(members) == 1 and "pointer" not in members[0][0]:
        found = {
            key: value for key, value in members[0][0].items() if key not in ("name", "offset")
        }
        table = {"name": own["name"], **found, **({"count": count} if count == GAP else {})} | own
        yield f"    {_inline(table)},  # {note}"
    elif 0 < len(members) <= MOST_MEMBERS:
        many = "; for an array of them, raise `size`" * (count == GAP)
        yield f"    {_inline(own | {'size': kind.size})[:-2]}, members = [  # {note}{many}"
        yield from (f"        {_inline(each)},  # {text}" for each, text in members)
        yield "    ] },"
    else:
        yield f"    {_inline(own | {'role': role, 'width': GAP, 'count': GAP})},  # {note}"


def _members(name: str, offset: int, kind: CType, role: str) -> Iterator[tuple[Table, str]]:
    """Yield the runs of integers in a type, each with its C type."""
    if kind.kind == "struct":
        for inner, at, each in kind.members:
            yield from _members(f"{name}_{inner}".strip("_"), offset + at, each, role)
    elif kind.kind == "array":
        yield from _elements(name, offset, kind, role)
    else:
        is_pointer = kind.kind == "pointer"
        element = kind.target if is_pointer else kind
        table: Table = {"name": name or "first", "offset": offset, "role": role}
        table["width"] = element.size if element.kind == "scalar" and element.size <= 8 else GAP
        table |= {"signed": True} if element.signed else {}
        yield table | ({"pointer": True, "count": GAP} if is_pointer else {}), str(kind)


def _elements(name: str, offset: int, array: CType, role: str) -> Iterator[tuple[Table, str]]:
    step, shape = array.target.size, "".join(f"[{each}]" for each in array.lengths)
    n = array.size // (step or 1)
    for table, text in _members(name, offset, array.target, role):
        count, width = table.get("count", 1), table["width"]
        stride = step if count == 1 else table.get("stride", width)
        if not n or GAP in (count, width) or stride * count != step:
            # No one stride reaches them all, so each gets a table.
            for at in range(min(n, MOST_MEMBERS + 1)):
                moved = {"name": f"{table['name']}_{at}", "offset": table["offset"] + at * step}
                yield table | moved, text
        else:
            base, bracket, rest = text.partition("[")
            more = {"count": n * count} | ({"stride": stride} if stride != width else {})
            yield table | more, f"{base}{shape}{bracket}{rest}"


def _tried(
    image: ElfImage, prototype: Prototype, known: Mapping[str, Prototype]
) -> tuple[list[str], Machine]:
    """Run the function once. Return the generators that it may call, and the machine it ran on."""
    names = dict.fromkeys(name for _, _, name in image.labels if name not in image.ambiguous)
    found = [_generator(image, name, known.get(name)) for name in names if name != prototype.name]
    candidates = [each for each in found if each]
    machine, arguments = Machine(image, tolerant=True), list[int | bytes]()
    kinds = [prototype.returns] * _has_hidden_result(prototype, image)
    kinds += [kind for _, kind in prototype.parameters]
    starts = image.architecture.positions(
        1 + (each.size == 8 and each.kind == "scalar") for each in kinds
    )
    for start, kind in zip(starts, kinds, strict=True):
        arguments += [0] * (start - len(arguments))
        arguments.append(TRIAL_NUMBER if kind.kind == "scalar" else bytes(TRIAL_BYTES))
    # With made-up arguments it may not get far. All candidates then stand.
    with suppress(InputError):
        stand_ins = [RandomStandIn(each["function"]) for each, _ in candidates]
        reached = {*record(machine, prototype.name, *arguments, stand_ins=stand_ins).addresses}
        candidates = [
            each for each in candidates if image.code_address(each[0]["function"]) in reached
        ]
    # The zeros are null pointers too, and what those reach is no device.
    bus = machine.bus
    bus.undeclared = {at: each for at, each in bus.undeclared.items() if at >= TRIAL_BYTES}
    return [f"    {_inline(table)},  # {note}" for table, note in candidates], machine


def _generator(image: ElfImage, name: str, prototype: Prototype | None) -> tuple[Table, str] | None:
    """A generator has a telling name or no body, and returns an integer or fills one buffer."""
    is_missing = not has_body(image, name)
    if not (is_missing or GENERATOR_NAME.search(name)) or name.startswith((".", "stub_")):
        return None
    if not prototype:
        return {"function": name, "returns": GAP}, "or fills = true, with its `arguments`"
    kinds = [kind for _, kind in prototype.parameters]
    is_context = [each.kind == "pointer" and each.target.kind == "struct" for each in kinds]
    if all(is_context) and prototype.returns.kind == "scalar":
        return {"function": name, "returns": prototype.returns.size}, str(prototype)
    buffers = [
        each
        for each, skip in zip(kinds, is_context, strict=True)
        if each.kind == "pointer" and not skip
    ]
    if len(buffers) != 1 or buffers[0].target.is_const:
        return None
    lengths = [each for each in kinds if each.kind == "scalar"]
    length = (
        GAP if len(lengths) > 1 else "length64" if lengths and lengths[0].size == 8 else "length"
    )
    words = {"scalar": length, "pointer": "buffer"}
    table: Table = {"function": name}
    table["arguments"] = [
        "other" if skip else words.get(each.kind, "other")
        for each, skip in zip(kinds, is_context, strict=True)
    ]
    table |= {"width": GAP} if buffers[0].target.size > 1 or not lengths else {}
    table |= {"status": GAP} if prototype.returns.kind != "void" else {}
    return table, str(prototype)


def _inline(table: Table) -> str:
    return f"{{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in table.items())} }}"
