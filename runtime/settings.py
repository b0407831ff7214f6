"""Options that are declared once, for Python, the command line and configs alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from inspect import Signature, getdoc, signature
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from ..errors import InputError
from ..errors.wording import listed

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """Makes a field of `Settings` a flag and a config key, as in `Annotated[int, Option("...")]`.

    Where Python takes more than users can type, `written` is the type that they do type, and
    `default` what stands for nothing. `check` raises `InputError` at a bad value other than None.
    A `Literal` lists its choices, and a number lies from `least` to `most`.
    `flag` replaces the flag that the name gives. In a config, a path counts from its folder.
    """

    help: str
    metavar: str | None = None
    check: Callable[[Any], object] | None = None
    written: Any = None
    default: Any = ...
    least: int | None = None
    most: int | None = None
    flag: str | None = None
    is_path: bool = False

    def flag_for(self, name: str) -> str:
        return self.flag or f"--{name.replace('_', '-')}"


class Declared(NamedTuple):
    """An option with the type and the default that users see. MISSING means that it is required."""

    option: Option
    kind: Any
    default: Any


@dataclass(frozen=True)
class Settings:
    """Subclass it as a frozen dataclass. A field without an `Option` is for Python alone.

    To check options against each other, extend `__post_init__`.
    """

    def __post_init__(self) -> None:
        for name, (option, kind, _) in options_of(type(self)).items():
            if isinstance(getattr(self, name), Iterator):  # Its check would use it up.
                object.__setattr__(self, name, tuple(getattr(self, name)))
            if (value := getattr(self, name)) is None:
                continue
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise InputError(
                    f"{name} cannot be {value!r}. Give {listed(get_args(kind), 'or')}."
                )
            if option.least is not None and not value >= option.least:
                raise InputError(f"{name} cannot be {value}. Give {option.least} or more.")
            if option.most is not None and not value <= option.most:
                raise InputError(f"{name} cannot be {value}. Give {option.most} or less.")
            if option.check:
                option.check(value)


@cache
def options_of(settings: type[Settings]) -> dict[str, Declared]:
    kinds = get_type_hints(settings, include_extras=True)
    found = ((each.name, declared(kinds[each.name], each.default)) for each in fields(settings))
    return {name: option for name, option in found if option}


def declared(annotation: Any, default: Any) -> Declared | None:
    """Read an annotation that holds an `Option`."""
    for option in getattr(annotation, "__metadata__", ()):
        if isinstance(option, Option):
            default = default if option.default is ... else option.default
            return Declared(option, option.written or get_args(annotation)[0], default)
    return None


def signature_of(called: Callable[..., Any], *, positional: str = "") -> Signature:
    """Return the named arguments, without annotations that nobody could read in `help`."""
    shown = [
        each.replace(
            annotation=each.empty,
            kind=each.POSITIONAL_OR_KEYWORD if each.name == positional else each.kind,
        )
        for each in signature(called, follow_wrapped=False).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return Signature(shown)


def documented(settings: type[Settings]) -> Callable[[Function], Function]:
    """Show the settings in a function's `help`, in the place of its `**keywords`."""

    def document(function: Function) -> Function:
        own, others = (signature_of(each).parameters.values() for each in (function, settings))
        vars(function)["__signature__"] = Signature([*own, *others])
        lines = (f"{name}: {each.option.help}" for name, each in options_of(settings).items())
        function.__doc__ = "\n".join([getdoc(function) or "", "", *lines])
        return function

    return document
