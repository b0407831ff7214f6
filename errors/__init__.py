"""What leakgauge tells its user when something is wrong, or worth a second look."""

from dataclasses import dataclass

__all__ = ["BenchError", "InputError", "Notice"]


class InputError(ValueError):
    """A file, flag or config that cannot be used. The message names the place, cause and fix."""


class BenchError(RuntimeError):
    """A scope or target that failed, or answered wrongly. The message says what to check."""


@dataclass(frozen=True)
class Notice:
    """A warning that travels with a trace set or a result. Programs should go by its `code`."""

    code: str
    message: str
