"""A digest of what a user's objects would do, for the keys of caches.

It reads the code that is running, since a file may have changed and a notebook has none. From a
class or a function it follows the helpers, globals and closures that they name. A library counts by
its version. A value that it cannot describe gives a digest that no other process has.
"""

import dataclasses
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tilewright.cache.store import digest
from tilewright.core.sources import MISSING, Dependency

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))
_LITERALS = str, bytes, int, float, complex, range, type(None), type(...), np.generic, np.dtype
_THIS_PROCESS = os.urandom(8).hex()


def fingerprint(steps: Collection[tuple[str, object]]) -> str:
    """The packages that define the steps are read even if they are installed."""
    reader = _Reader({_package(type(step).__module__) for _, step in steps})
    return digest(sys.version_info[:2], reader.read(list(steps)))


def _package(module: object) -> str:
    return str(module).partition(".")[0]


class _Reader:
    def __init__(self, own: Collection[str]) -> None:
        self._own = own
        self._seen: dict[Any, tuple[int, object]] = {}

    def read(self, value: Any, names: tuple[str, ...] = ()) -> object:
        """Literals that stand for `value`. `names` are those that the code around it uses."""
        if isinstance(value, (*_LITERALS, PurePath, Enum)):
            return repr(value)
        key = id(value), isinstance(value, ModuleType) and names
        if key in self._seen:
            return self._seen[key][0]
        self._seen[key] = len(self._seen), value  # Kept, so that its address is not used again.
        return [type(value).__name__, *(self.read(p, n) for p, n in self._parts(value, names))]

    def _parts(self, value: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
        if isinstance(value, FunctionType) and not self._is_library(value.__module__):
            names = tuple(dict.fromkeys(_names(value.__code__)))
        return ((part, names) for part in self._members(value, names))

    def _members(self, value: Any, names: tuple[str, ...]) -> Collection[Any]:  # noqa: C901
        match value:
            case tuple() | list():
                return value
            case set() | frozenset():
                return sorted(value, key=repr)
            case dict():
                return list(value.items())
            case np.ndarray() if not value.dtype.hasobject:
                return value.dtype, value.shape, value.tobytes()
            case re.Pattern():
                return value.pattern, value.flags
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget, value.fset
            case functools.partial():
                return value.func, value.args, value.keywords
            case functools.cached_property():
                return [value.func]
            case ModuleType() if self._is_library(value.__name__):
                return value.__name__, _version(value.__name__)
            case ModuleType():
                return [(name, vars(value)[name]) for name in names if name in vars(value)]
            case type() | FunctionType():
                return self._of_definition(value, names)
        if wrapped := getattr(value, "__wrapped__", None):  # A static method, or a cached function.
            return [wrapped]
        if dataclasses.is_dataclass(value):
            options = [field.name for field in dataclasses.fields(value) if field.init]
            return type(value), {name: getattr(value, name) for name in options}
        if not self._is_library(type(value).__module__) and hasattr(value, "__dict__"):
            return type(value), vars(value)
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return type(value), name, getattr(value, "__self__", None)
        _unknown[id(value)] = value
        return _THIS_PROCESS, id(value)

    def _of_definition(self, value: Any, names: tuple[str, ...]) -> Collection[Any]:
        if self._is_library(value.__module__):
            wrapped = getattr(value, "__wrapped__", None)
            return value.__module__, value.__qualname__, _version(value.__module__), wrapped
        if isinstance(value, type):
            own = {name: m for name, m in vars(value).items() if _is_written(name, m)}
            return value.__bases__, own
        cells = [Dependency.on("attribute", c, "cell_contents") for c in value.__closure__ or ()]
        return (
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *(None if cell.value is MISSING else cell.value for cell in cells),
            *(value.__globals__.get(name) for name in names),
        )

    def _is_library(self, module: object) -> bool:
        if (package := _package(module)) == "tilewright" or package in sys.stdlib_module_names:
            return True
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package not in self._own and (file.startswith(_INSTALLED) or "-packages/" in file)


_unknown: dict[int, object] = {}
"""What is known only by its address, which nothing else may then have."""


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_written(name: str, member: object) -> bool:
    """Whether a member of a class is its author's, and not made by Python or `dataclasses`."""
    if not (name.startswith(("__", "_abc_")) and name.endswith(("__", "_impl"))):
        return True
    return isinstance(member, FunctionType) and member.__code__.co_filename != "<string>"


def _version(module: object) -> str:
    return str(vars(sys.modules.get(_package(module), sys)).get("__version__"))
