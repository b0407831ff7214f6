"""A user's own object, with all the code and data that it reaches outside installed libraries.

A checkpoint knows the object again by their digest, and a cluster's workers are sent their modules.
"""

import dis
import hashlib
import pickle
import sys
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class UserCode:
    """`digest` changes with what `subject` computes, but not with its comments or its layout.

    `modules` names the user's modules that it reaches.
    """

    def __init__(self, subject: object) -> None:
        self._classes = type(subject).__mro__
        # The subject's own package counts even where it is installed.
        self._packages = {each.__module__.partition(".")[0] for each in self._classes}
        self._hash, self._seen = hashlib.sha256(), dict[int, tuple[int, object]]()
        self.modules: set[str] = set()
        self._take(type(subject), subject.__getstate__())
        self.digest = self._hash.hexdigest()[:16]

    def _take(self, *values: Any) -> None:
        self._hash.update(b"%d:" % len(values))
        for value in values:
            parts = self._parts_of(value)
            self._hash.update(parts) if isinstance(parts, bytes) else self._take(*parts)

    def _parts_of(self, value: Any) -> bytes | list[Any]:
        match value:
            case None | int() | float() | complex() | str() | bytes():
                return repr(value).encode()
            case np.ndarray() if not value.dtype.hasobject:
                return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
            case list() | tuple():
                return list(value)
            case dict():
                return list(value.items())
            case set() | frozenset():
                return sorted(map(repr, value))
            case CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case property():
                return [value.fget]
        if id(value) in self._seen:
            return b"as object %d" % self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value  # Held, so that its id is not used again.
        return self._parts_of_named(value)

    def _parts_of_named(self, value: Any) -> bytes | list[Any]:
        if isinstance(value, ModuleType):
            return [_members(value)] if self._is_own(value.__name__) else [value.__name__]
        if isinstance(value, FunctionType) and self._is_own(value.__module__):
            used = {name: value.__globals__.get(name) for name in _globals_of(value.__code__)}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
        if isinstance(value, type):
            is_own = self._is_own(value.__module__) or value is self._classes[0]
            return [value.__bases__, _members(value)] if is_own else [repr(value)]
        # A static method, a cache, or Numba's compiled function.
        if (wrapped := getattr(value, "__wrapped__", None)) is not None:
            return [wrapped]
        if self._is_own(type(value).__module__):
            return [type(value), value.__getstate__()]
        try:
            return pickle.dumps(value, protocol=5)
        except (pickle.PicklingError, TypeError, AttributeError):
            return [type(value), getattr(value, "__dict__", None)]

    def _is_own(self, name: str | None) -> bool:
        if name is None or name not in sys.modules:
            return True
        package = name.partition(".")[0]
        if package == "leakgauge" or package in sys.stdlib_module_names:
            return False
        folders = Path(getattr(sys.modules[name], "__file__", None) or "").parts
        if package not in self._packages and LIBRARY_FOLDERS & set(folders):
            return False
        self.modules.add(name)
        return True


def _members(holder: type | ModuleType) -> dict[str, Any]:
    members = vars(holder).items()
    return {name: each for name, each in members if name == "__call__" or name[:2] != "__"}


def _globals_of(code: CodeType) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return names + [name for each in inner for name in _globals_of(each)]
