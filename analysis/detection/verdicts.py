"""What the results of all tests of two groups have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from ...errors import Notice
from ..results import Subject
from .caveats import caveats_of

Verdict = Literal["leak", "not_detected", "inconclusive"]


@dataclass(frozen=True, eq=False)
class Detection(ABC):
    subject: Subject = field(repr=False, kw_only=True)

    @property
    @abstractmethod
    def warnings(self) -> tuple[Notice, ...]: ...

    @property
    def caveats(self) -> tuple[str, ...]:
        """The codes of the warnings that put a pass in doubt."""
        return caveats_of(self.warnings)

    @abstractmethod
    def sentences(self) -> list[str]: ...

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def warned(self, notices: Iterable[Notice]) -> Self:
        """Return this result with further warnings of its traces."""
        return replace(self, subject=self.subject.warned(notices))
