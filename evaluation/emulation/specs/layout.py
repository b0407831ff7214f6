"""Joins a spec's `argument` tables into the values of a call, and the places where those lie."""

from collections.abc import Iterator, Sequence

from ....emulation.calling.arguments import Argument
from ....emulation.calling.parameters import Parameter
from ....emulation.recorder.machine import ALIGNMENT
from .argument_spec import LARGEST_ARGUMENT, ArgumentSpec, Loader, MemberSpec


def described(
    tables: Sequence[ArgumentSpec], load: Loader
) -> tuple[tuple[Argument, ...], tuple[Parameter, ...]]:
    """Return the values that the tables describe, and where those lie. Raises ValueError."""
    names = [each.name or each.symbol or f"argument_{at}" for at, each in enumerate(tables, 1)]
    named = [[*_named(*each)] for each in zip(names, tables, strict=True)]
    entries = {name: entry for own in named for name, entry in own}
    taken = ["group", *(name for own in named for name, _ in own)]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise ValueError(f"the name '{twice[0]}' is taken. Give that argument another.")
    arguments = {
        name: each.argument(name, load) for name, each in entries.items() if not each.share_of
    }

    # The tables that hold each value's shares, in order.
    holders = {name: [name] for name in arguments}
    for struct, own in zip(names, named, strict=True):
        for name, entry in own:
            if entry.share_of:
                holders[_owner(name, entry, struct, arguments)].append(name)
    held: dict[str, tuple[Argument, range]] = {}
    for name, own in holders.items():
        argument = arguments[name]
        if len(own) == 1:
            held[name] = argument, range(argument.shares)
        elif len(own) == argument.shares:
            held |= {each: (argument, range(at, at + 1)) for at, each in enumerate(own)}
        else:
            raise ValueError(
                f"{name} has shares = {argument.shares}, but {len(own)} tables hold one each: "
                f"{', '.join(own)}. Give every share but the first a table with `share_of`."
            )
    parameters = [
        parameter
        for name, table, own in zip(names, tables, named, strict=True)
        for parameter in _parameters(name, table, [(entry, *held[each]) for each, entry in own])
    ]
    if sum(each.returned for each in tables) > 1:
        raise ValueError("only one table can be `returned`. Describe its parts as `members`.")
    return tuple(arguments.values()), tuple(parameters)


def _named(name: str, table: ArgumentSpec) -> Iterator[tuple[str, MemberSpec]]:
    if not table.members:
        yield name, table
    for number, each in enumerate(table.members, 1):
        yield f"{name}.{each.name or number}", each


def _owner(name: str, entry: MemberSpec, struct: str, arguments: dict[str, Argument]) -> str:
    """A member is named as it stands within its struct, and as STRUCT.MEMBER outside."""
    owner = arguments.get(f"{struct}.{entry.share_of}") or arguments.get(entry.share_of or "")
    if not owner:
        raise ValueError(
            f"{name} is a `share_of` '{entry.share_of}', which is no argument with a role. Choose "
            f"from {', '.join(arguments)}."
        )
    for key in sorted(entry.model_fields_set & {"role", "width", "count", "signed"}):
        if getattr(entry, key) != getattr(owner, key):
            raise ValueError(
                f"{name} is a share of {owner.name}, but has another `{key}`. Mend that."
            )
    return owner.name


def _parameters(
    name: str, table: ArgumentSpec, held: Sequence[tuple[MemberSpec, Argument, range]]
) -> Iterator[Parameter]:
    roles = {argument.role for _, argument, _ in held}
    if (table.returned and roles != {"output"}) or (table.by_value and "output" in roles):
        raise ValueError(f"{name}: an output can be `returned`, and all else can go `by_value`.")
    if table.by_value and not table.members:
        [(_, argument, shares)] = held
        if argument.count > 1:
            raise ValueError(f"{name}: only one element can go `by_value`. Use a pointer.")
        for share in shares:
            part = table.part(argument, range(share, share + 1), 0)
            yield Parameter(name, argument.width, (part,), "value", argument.signed)
        return
    parts = [each.part(own, at, each.offset or 0) for each, own, at in held if not each.pointer]
    words = [entry.offset or 0 for entry, _, _ in held if entry.pointer]
    end = max([each.end for each in parts] + [each + 4 for each in words])
    size, pointers = table.size or end, []
    if end > size:
        raise ValueError(
            f"the members of {name} take {end:,} bytes, but its `size` is {size:,}. Check them: "
            "`count` is the elements in one share."
        )
    for entry, argument, shares in held:
        if entry.pointer:
            # What it points to follows the struct, after a gap that no code may read.
            parts.append(entry.part(argument, shares, (size // ALIGNMENT + 2) * ALIGNMENT))
            pointers.append((entry.offset or 0, parts[-1].offset))
            size = parts[-1].end
    if size > (largest := 8 if table.by_value or table.returned else LARGEST_ARGUMENT):
        raise ValueError(
            f"{name} takes {size:,} bytes, but can have {largest:,}. A larger result is written "
            "through a hidden first argument, and a larger struct needs a pointer."
        )
    found = Parameter(table.symbol or name, size, (*parts,), table.passing, pointers=(*pointers,))
    wanted = sum(len(each.shares) * each.argument.size for each in parts) + 4 * len(words)
    if found.held().sum() < wanted:
        raise ValueError(f"elements of {name} overlap. Check each offset, count and stride.")
    yield found
