"""A digest of what a user's objects would do, for the keys of caches.

It reads the code that is running, since a file may have changed and a notebook has none. From a
class or a function it follows the helpers, globals and closures that they name. A library counts by
its version. What it cannot describe gives a digest that never comes again.
"""

import dataclasses
import dis
import functools
import inspect
import logging
import os
import re
import sys
from collections.abc import Collection, Iterator
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tilewright.cache.store import digest
from tilewright.core.sources import MISSING, Dependency

_TOLD_BY_REPR = (
    *(str, bytes, int, float, complex, range, type(None), type(...)),
    *(np.generic, np.dtype, PurePath, Enum, logging.Logger),
)


def fingerprint(steps: Collection[tuple[str, object]]) -> str:
    """The packages that define the steps are read even if they are installed."""
    reader = _Reader({_package(type(step).__module__) for _, step in steps})
    return digest(sys.version_info[:2], reader.read(list(steps)))


class _Reader:
    def __init__(self, own: Collection[str]) -> None:
        self._own = own
        self._seen: dict[int, tuple[int, object]] = {}

    def read(self, value: Any) -> object:
        """Literals that stand for `value`."""
        if isinstance(value, _TOLD_BY_REPR):
            return repr(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value  # So that nothing else gets its address.
        parts = _contents(value)
        return [
            type(value).__name__,
            *map(self.read, self._parts(value) if parts is None else parts),
        ]

    def _parts(self, value: Any) -> Collection[Any]:
        is_definition = isinstance(value, type | FunctionType)
        if isinstance(value, ModuleType):
            name = value.__name__
            return [name, _version(name)] if self._is_library(name) else [_members(value)]
        if is_definition and not self._is_library(_home(value)):
            return [value.__bases__, _members(value)] if isinstance(value, type) else _uses(value)
        if wrapped := getattr(value, "__wrapped__", None):  # A static method, or a cached function.
            return [wrapped]
        if is_definition:
            return [_home(value), value.__qualname__, _version(_home(value))]
        is_open = dataclasses.is_dataclass(value) or not self._is_library(type(value).__module__)
        if is_open and hasattr(value, "__dict__"):
            return [type(value), vars(value)]
        if callable(value) and isinstance(name := getattr(value, "__name__", ""), str) and name:
            return [type(value), name, getattr(value, "__self__", None)]  # A native function.
        return [os.urandom(16)]

    def _is_library(self, module: str) -> bool:
        folders = getattr(found := sys.modules.get(package := _package(module)), "__path__", ())
        place = getattr(found, "__file__", None) or next(iter(folders), "")
        return _is_given(package) or (package not in self._own and "-packages/" in place)


def _contents(value: Any) -> Collection[Any] | None:
    """What a container or a piece of code is made of."""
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
    return None


def _uses(function: FunctionType) -> list[Any]:
    codes = list(_nested(function.__code__))
    imports = [i for code in codes for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME"]
    if not all(_is_given(_package(instruction.argval)) for instruction in imports):
        return [os.urandom(16)]  # That module may not be loaded yet.
    cells = [Dependency.on("attribute", c, "cell_contents") for c in function.__closure__ or ()]
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        *(None if cell.value is MISSING else cell.value for cell in cells),
        *(function.__globals__.get(name) for code in codes for name in code.co_names),
    ]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _members(holder: type | ModuleType) -> dict[str, Any]:
    """Those that its author wrote, and not Python, `abc` or `dataclasses`."""

    def is_written(name: str, member: Any) -> bool:
        if not re.fullmatch(r"__\w+__|_abc_impl", name):
            return True
        code = getattr(inspect.unwrap(member), "__code__", None) if callable(member) else None
        return code is not None and not re.search("__create_fn__|__annotate__", code.co_qualname)

    return {name: member for name, member in vars(holder).items() if is_written(name, member)}


def _home(definition: Any) -> str:
    """The module whose code it is. `functools.wraps` gives a wrapper another `__module__`."""
    return str(getattr(definition, "__globals__", {}).get("__name__", definition.__module__))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_given(package: str) -> bool:
    """Whether a key covers it anyway."""
    return package in ("tilewright", "torch_mlir") or package in sys.stdlib_module_names


def _version(module: str) -> str:
    return str(vars(sys.modules.get(_package(module), sys)).get("__version__"))
