"""Python's objects: what they hold, and whether that has changed."""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

CONTAINERS = (list, dict, set)
_BUFFERS = (array, bytearray, np.ndarray)
MUTABLE = (*CONTAINERS, deque, *_BUFFERS)


def elements(value: object) -> Iterator[Any]:
    """What a tuple or a built-in container holds."""
    if isinstance(value, (tuple, frozenset, *CONTAINERS)):
        yield from value.values() if isinstance(value, dict) else value


def slots(cls: type) -> list[str]:
    members = (vars(base).items() for base in cls.__mro__ if "__slots__" in vars(base))
    return [name for items in members for name, m in items if isinstance(m, MemberDescriptorType)]


def bound_parts(value: object) -> tuple[Any, ...]:
    """The function behind a method or a `partial`, and what it is given."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    return (value.__func__, value.__self__) if isinstance(value, MethodType) else ()


def parts(value: object) -> Iterator[Any]:
    """All that an object holds. What a class or a module holds is not its own."""
    if isinstance(value, type | ModuleType):
        return
    yield from value if isinstance(value, deque) else elements(value)
    yield from bound_parts(value)
    if isinstance(value, BuiltinMethodType):
        yield value.__self__
    yield from getattr(value, "__dict__", {}).values()
    yield from (getattr(value, name, None) for name in slots(type(value)))


def reachable(roots: Iterable[Any], step: Callable[[Any], Iterable[Any]]) -> dict[int, Any]:
    """`roots` and all that `step` leads to from them, by `id`."""
    pending, reached = list(roots), {}
    while pending:
        if id(value := pending.pop()) not in reached:
            reached[id(value)] = value
            pending += step(value)
    return reached


class Snapshot:
    """The contents of a `MUTABLE` at one time."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self._kept, self._then = self._read()

    def has_changed(self) -> bool:
        return self._read()[1] != self._then

    def _read(self) -> tuple[object, object]:
        """Objects are compared by address, so the first result keeps them alive."""
        holder = self.holder
        if isinstance(holder, _BUFFERS):
            return None, np.asarray(holder).tobytes()
        items = (*holder, *holder.values()) if isinstance(holder, dict) else tuple(holder)
        return items, [*map(id, items)]
