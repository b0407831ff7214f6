"""Statistics over trace sets, and the bounds that follow from them."""

from typing import Any

import lazy_loader

from .. import errors  # This fails under a bare name, which would spoil Numba's cache.
from .registry import ANALYSES, function_of

# The public names are in __init__.pyi. Each is imported when it is first used.
_public, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted({*_names, *ANALYSES})  # pyright: ignore[reportUnsupportedDunderAll]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    return function_of(name) if name in ANALYSES else _public(name)
