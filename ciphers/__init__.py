"""Plain ciphers over NumPy batches, with their named intermediate values."""

import re
from importlib import import_module

from . import aes, fantomas, present
from .declaration import Cipher

__all__ = ["aes", "fantomas", "present"]

# Each is a module here that declares its CIPHERS, by the name that variables use: `present.sbox:3`.
_MODULES = (
    "aes_steps",
    "ascon",
    "fantomas",
    "mlkem",
    "present",
)
CIPHER_MODULES = [import_module(f".{module}", __name__) for module in _MODULES]
CIPHERS: dict[str, Cipher] = {
    name: cipher for module in CIPHER_MODULES for name, cipher in module.CIPHERS.items()
}
# A capture can check these: they make one block from one block and a key.
BLOCK_CIPHERS = [cipher for cipher in CIPHERS.values() if not cipher.key_test]
# What traces are taken to be of, if they do not say.
DEFAULT_CIPHER = "aes"
_AES_BY_KEY_BYTES = {16: "aes", 24: "aes192", 32: "aes256"}


def recorded_cipher(name: str | None, key_bytes: int = 16) -> str | None:
    """Return which of `CIPHERS` a target runs that gives this name, or None if it is another.

    Where the name leaves the size of AES open, the key's length tells.

    >>> [recorded_cipher(name) for name in ("present-80", "TinyAES", None, "fantomas")]
    ['present', 'aes', 'aes', None]
    >>> recorded_cipher("mbedtls_AES_256_ECB"), recorded_cipher("TinyAES", 24)
    ('aes256', 'aes192')
    """
    said = (name or DEFAULT_CIPHER).lower()
    for key, cipher in CIPHERS.items():
        if re.sub("[-_ ]", "", cipher.name) == re.sub("[-_ ]", "", said):
            return key
    # Programs call AES many things. A near name of another cipher may be a variant of it.
    if DEFAULT_CIPHER not in said:
        return None
    if size := re.search(r"aes\D?(128|192|256)(?!\d)", said):
        return _AES_BY_KEY_BYTES[int(size[1]) // 8]
    return _AES_BY_KEY_BYTES.get(key_bytes, DEFAULT_CIPHER)
