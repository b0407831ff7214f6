"""What an entry of the catalogue is, and the two ways to declare one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, ParamSpec, TypedDict, Unpack

from .. import Advice, Notice

Facts = ParamSpec("Facts")
# A message, alone or with the flags that apply its remedy.
Text = str | tuple[str, Mapping[str, str]]


class Doubt(TypedDict, total=False):
    """How a notice stands in the way of a pass, in the words that the verdict takes."""

    hides: str  # "No leakage detected, but ... may hide it"
    shows: str  # "No leakage detected, but ...": a leak that another test saw.
    inconclusive: str  # "Inconclusive: ..."
    fails_gate: str  # "No pass: ...", of `emulate`.


@dataclass(frozen=True, eq=False)
class Entry(Generic[Facts]):
    code: str
    meaning: str
    doubt: Doubt
    text: Callable[Facts, Text]

    def __post_init__(self) -> None:
        CATALOGUE[self.code] = self

    def __call__(self, *facts: Facts.args, **named: Facts.kwargs) -> Notice:
        text = self.text(*facts, **named)
        return Notice(self.code, text) if isinstance(text, str) else Advice(self.code, *text)

    def among(self, notices: Iterable[Notice]) -> tuple[Notice, ...]:
        """Return those of this code."""
        return tuple(each for each in notices if each.code == self.code)

    def removed_from(self, notices: Iterable[Notice]) -> tuple[Notice, ...]:
        return tuple(each for each in notices if each.code != self.code)


CATALOGUE: dict[str, Entry[...]] = {}


def entry(meaning: str, **doubt: Unpack[Doubt]) -> Callable[[Callable[Facts, Text]], Entry[Facts]]:
    """Declare a function from the facts to the message. Its name is the code."""
    return lambda text: Entry(text.__name__, meaning, doubt, text)


def fixed(code: str, message: str, **doubt: Unpack[Doubt]) -> Entry[[]]:
    """Declare a message that needs no facts, and so is its own meaning."""
    return Entry(code, message, doubt, lambda: message)
