"""What a body reads from outside itself. The runtime traces it again when any of that changes."""

import builtins
import enum
import os
import sys
import time
from array import array
from collections import deque
from collections.abc import Callable, Hashable, ItemsView, Iterator, KeysView, ValuesView
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np

from tilewright.core.sources import MISSING, Dependency, constant_key
from tilewright.frontend.bodies.objects import CONTAINERS, bound_parts, elements, slots
from tilewright.frontend.bodies.source import nested_code

_CONSTANTS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype)
_SEQUENCES = (array, bytearray, deque, memoryview, KeysView, ValuesView, ItemsView)
"""These can change, and the launcher cannot compare their contents by itself."""
_LIBRARIES = sys.stdlib_module_names | {"jax", "ml_dtypes", "numpy", "torch", "triton"}
_WRITTEN_IN_THE_LANGUAGE = ("ein", "jagged", "ops")


def home(value: object) -> str:
    """The name of the module that `value` is, or comes from."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):  # `functools.wraps` changes `__module__`.
        return str(value.__globals__.get("__name__"))
    return str((value if isinstance(value, type) else type(value)).__module__)


def is_ours(value: object) -> bool:
    """Whether `value` is part of the language, rather than written in it."""
    package, folder, *_ = f"{home(value)}.".split(".")
    return package == "tilewright" and folder not in _WRITTEN_IN_THE_LANGUAGE


def is_library(function: FunctionType) -> bool:
    """Whether `function` is one whose result we take to follow from its arguments."""
    file = function.__code__.co_filename
    is_installed = file.startswith(("<frozen", sys.base_prefix)) or "-packages" in file
    return is_installed and _package_of(function) in _LIBRARIES


def is_constant(value: object) -> bool:
    return isinstance(value, (*_CONSTANTS, enum.Enum, BuiltinFunctionType)) or is_ours(value)


def is_array(value: object) -> bool:
    """Whether `value` is an array whose elements we cannot watch."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)


def _package_of(value: object) -> str:
    while parts := bound_parts(value):
        value = parts[0]
    return home(value).partition(".")[0]


def _is_users(namespace: type | ModuleType) -> bool:
    return _package_of(namespace) not in _LIBRARIES and not is_ours(namespace)


_GENERATORS = {"Random", "SystemRandom", "default_rng", "RandomState", "SeedSequence"}
_GENERATORS |= {"MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"}
"""With no seed, these take one from the system."""

_VOLATILE = {"torch": ("rand", "normal", "bernoulli", "multinomial"), "uuid": ("uuid1", "uuid4")}
"""By package, how the names of other functions that draw numbers begin."""


class Dependencies:
    """Reads the world outside a kernel, and remembers what it saw."""

    def __init__(self, body: object = None) -> None:
        self.body = body
        """The user's function. Its package is no third party, even if that is installed."""
        self._seen: dict[Hashable, Dependency] = {}
        self._outsiders: dict[int, object] = {}
        self._opaque: set[int] = set()
        # The user's code may look up any of its names in any module or class that it reaches.
        self._names: set[str] = set()
        self._namespaces: list[type | ModuleType] = []

    def __iter__(self) -> Iterator[Dependency]:
        return iter(self._seen.values())

    def is_outside(self, value: object) -> bool:
        return id(value) in self._outsiders

    def is_third_party(self, code: FunctionType | type | ModuleType) -> bool:
        if isinstance(code, FunctionType):
            file = code.__code__.co_filename
        else:
            file = str(getattr(sys.modules.get(home(code)), "__file__", ""))
        return "-packages" in file and _package_of(code) != _package_of(self.body)

    def is_volatile(self, function: object, arguments: tuple[object, ...]) -> bool:
        """Whether it reads a clock, or draws from a generator that the body has not seeded."""
        name = str(getattr(function, "__name__", ""))
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if name in _GENERATORS and package in ("random", "numpy"):
            return all(argument is None for argument in arguments)
        if name.startswith(_VOLATILE.get(package, ())):
            return all(self.is_outside(a) for a in arguments if type(a).__name__ == "Generator")
        if (owner := getattr(function, "__self__", None)) is None:
            return False
        if home(owner) == "random" or home(owner).startswith("numpy.random."):
            is_global = any(owner is held for held in vars(sys.modules[home(owner)]).values())
            return is_global or self.is_outside(owner)
        is_date = home(owner) == "datetime" and name in ("now", "utcnow", "today")
        return is_date or owner is time or function is os.urandom

    def read_global(self, function: FunctionType, name: str) -> Any:
        """The global or builtin `name`, or `MISSING`."""
        value = self._read("item", function.__globals__, name)
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def read_cell(self, cell: CellType) -> Any:
        return self._read("attribute", cell, "cell_contents")

    def read_function(self, function: FunctionType) -> None:
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._read("attribute", function, name)

    def read_attribute(self, holder: object, name: str) -> Any:
        if self.is_outside(holder) and not hasattr(holder, name):
            self._read("attribute", holder, name)
        value = getattr(holder, name)
        is_builtin_method = isinstance(value, BuiltinFunctionType) and value.__self__ is holder
        if is_builtin_method or not self.is_outside(holder):
            return value
        if getattr(holder, name) is value:
            return self._read("attribute", holder, name)
        if isinstance(value, MethodType) and getattr(type(holder), name, None) is value.__func__:
            self._read("attribute", type(holder), name)
            return value
        return self.watch(self.read_computed(partial(getattr, holder, name)))

    def read_item(self, holder: Any, key: object) -> Any:
        if self.is_outside(holder) and not isinstance(holder, (tuple, np.ndarray, *CONTAINERS)):
            return self.watch(self.read_computed(lambda: holder[key]))
        return holder[key]

    def read_opaque(self, value: object) -> None:
        """Depend on all that code which we cannot follow may read through `value`."""
        if id(value) in self._opaque or not self.is_outside(value):
            return
        self._opaque.add(id(value))
        reached = [*elements(value), *bound_parts(value)]
        if isinstance(value, FunctionType) and not is_library(value):
            self.read_function(value)
            names = {name for code in nested_code(value.__code__) for name in code.co_names}
            reached += [self.read_global(value, name) for name in names & value.__globals__.keys()]
            reached += map(self.read_cell, value.__closure__ or ())
            for holder in [held for held in reached if isinstance(held, ModuleType | type)]:
                reached += [self.read_attribute(holder, n) for n in names & vars(holder).keys()]
            if not self.is_third_party(value):  # Its names would lead all through its library.
                reached += value.__defaults__, value.__kwdefaults__
                reached += self._look_up(names - self._names, self._namespaces)
                self._names |= names
        elif isinstance(value, type | ModuleType):
            namespaces = [*filter(_is_users, value.__mro__ if isinstance(value, type) else [value])]
            own = [namespace for namespace in namespaces if not self.is_third_party(namespace)]
            self._namespaces += own
            reached += self._look_up(self._names, own)
            for base in namespaces if isinstance(value, type) else ():
                reached += self._read_members(base)
        elif is_array(value):
            self.read_computed(partial(_edition, value))
        elif isinstance(value, _SEQUENCES):
            reached += self.watch(self.read_computed(partial(tuple, value)))
        else:
            reached += [self._read("attribute", value, name) for name in slots(type(value))]
            reached += self.watch(getattr(value, "__dict__", {})).values()
            reached.append(self.watch(type(value)))
        for held in reached:
            self.read_opaque(held)

    def watch(self, value: Any) -> Any:
        """Note that `value` comes from outside, and depend on what it contains."""
        if value is MISSING or is_constant(value) or self.is_outside(value):
            return value
        self._outsiders[id(value)] = value
        if isinstance(value, CONTAINERS):
            self._seen[id(value)] = Dependency.on("contents", value)
        elif isinstance(value, np.ndarray):
            self.read_computed(lambda: (value.shape, value.dtype, value.tobytes()))
        for element in (*elements(value), *bound_parts(value)):
            self.watch(element)
        return value

    def _look_up(self, names: set[str], namespaces: list[type | ModuleType]) -> Iterator[Any]:
        for namespace in namespaces:
            for name in names & vars(namespace).keys():
                # A class method is a new object each time, and `_read_members` has its function.
                is_stable = getattr(namespace, name, None) is getattr(namespace, name, MISSING)
                if is_stable and not name.startswith("__"):
                    yield self._read("attribute", namespace, name)

    def _read_members(self, cls: type) -> Iterator[Any]:
        """The methods and the public attributes that a class defines."""
        for name, member in vars(cls).items():
            if isinstance(member, FunctionType):
                yield self._read("attribute", cls, name)
            elif isinstance(member, property | classmethod):
                yield self.watch(getattr(member, "fget", None) or member.__func__)  # type: ignore[union-attr]
            elif not name.startswith("_") and hasattr(cls, name):
                yield self._read("attribute", cls, name)

    def _read(self, kind: Literal["item", "attribute"], holder: object, name: str) -> Any:
        dependency = self._seen[id(holder), kind, name] = Dependency.on(kind, holder, name)
        return self.watch(dependency.value)

    def read_computed(self, read: Callable[[], Any]) -> Any:
        """Depend on the value of something that is a new object each time."""
        value = read()
        key = constant_key(value)
        self._seen[read] = Dependency.on("call", lambda: constant_key(read()) == key)
        return value


def _edition(array: Any) -> tuple[int, int] | None:
    """What changes when a tensor is written, or when its data is swapped, as by `model.half()`."""
    try:
        return array._version, array.data_ptr()
    except (AttributeError, RuntimeError):  # It is no tensor, or one without counter or storage.
        return None
