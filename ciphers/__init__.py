"""Plain ciphers over NumPy batches, with their named intermediate values."""

from . import aes

__all__ = ["aes"]
