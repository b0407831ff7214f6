"""Plain ciphers over NumPy batches, with their named intermediate values."""

from importlib import import_module

from . import aes, fantomas, present
from .declaration import Cipher

__all__ = ["aes", "fantomas", "present"]

# Each is a module here that declares a CIPHER. Variables name it so, as in `present.sbox:3`.
_MODULES = (
    "aes",
    "fantomas",
    "present",
)
CIPHERS: dict[str, Cipher] = {name: import_module(f".{name}", __name__).CIPHER for name in _MODULES}
# What traces are taken to be of, if they do not say.
DEFAULT_CIPHER = "aes"


def recorded_cipher(name: str | None) -> str | None:
    """Return which of `CIPHERS` a target runs that gives this name, or None if it is another.

    >>> [recorded_cipher(name) for name in ("present-80", "TinyAES", None, "fantomas")]
    ['present', 'aes', 'aes', None]
    """
    said = (name or DEFAULT_CIPHER).lower()
    for key, cipher in CIPHERS.items():
        if cipher.name.lower() == said:
            return key
    # Programs call AES many things. A near name of another cipher may be a variant of it.
    return DEFAULT_CIPHER if DEFAULT_CIPHER in said else None
