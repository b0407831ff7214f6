"""What leakgauge tells its user when something is wrong, or worth a second look."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

__all__ = ["BenchError", "InputError", "Notice"]

# It makes each S-box output of AES's first round 0. Written out, it would give the key away.
ZERO_SBOX_PLAINTEXT = "the key XOR 0x52 in each byte"


class InputError(ValueError):
    """A file, flag or config that cannot be used. The message names the place, cause and fix."""


class BenchError(RuntimeError):
    """A scope or target that failed, or answered wrongly. The message says what to check."""


@dataclass(frozen=True)
class Notice:
    """A warning that travels with a trace set or a result. Programs should go by its `code`."""

    code: str
    message: str

    def __post_init__(self) -> None:
        if self.code == "blind_bytes":  # The stores and records of release 0.1.0 write it out.
            recipe = re.sub(r"\b[0-9a-f]{32}\b", ZERO_SBOX_PLAINTEXT, self.message)
            object.__setattr__(self, "message", recipe)


class Advice(Notice):
    """A warning whose remedy is to run again with `flags`. They are no field: JSON lacks them."""

    def __init__(self, code: str, message: str, flags: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.flags = dict(flags or {})


def require_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs the package {error.name or module}, which is not installed. "
            # This very Python has leakgauge, so its pip will fetch nothing but the extra.
            f'Run `{sys.executable} -m pip install "leakgauge[{extra}]"`.'
        ) from error
