"""What a variable is where paths meet: after a branch, or at the head of a loop.

A state is a nest of tuples, lists and dicts. Its template has the same nest, with a `Slot` for
each leaf that has to pass through the IR.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.builder.casts import coerce
from tilewright.builder.promotion import promote
from tilewright.builder.shapes import broadcast_sizes, broadcast_to
from tilewright.builder.sizes import SizeMismatch
from tilewright.builder.values import Sizes, Value, as_value, define, type_of
from tilewright.builder.views import Selection, View
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.sources import constant_key
from tilewright.core.symbolic import Size
from tilewright.core.symbols import Symbol


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


UNSET: Any = _Unset()
"""Stands for a value that nothing will read, and so joins with any other."""


class JoinError(Error):
    """Two paths give a variable values that no one type covers."""


@dataclass(frozen=True)
class Slot:
    dtype: DType
    sizes: Sizes
    is_weak: bool
    partial_sizes: frozenset[Size] = field(compare=False)

    @staticmethod
    def of(leaf: object) -> "Slot | None":
        if isinstance(leaf, Slot):
            return leaf
        if isinstance(leaf, Selection) or (isinstance(leaf, View) and leaf.is_innermost):
            return Slot(leaf.dtype, leaf.sizes, False, leaf.partial_sizes)
        if isinstance(leaf, Value | Symbol | int | float | np.number | np.bool_):
            value = as_value(leaf)
            return Slot(value.dtype, value.sizes, value.is_weak, value.partial_sizes)
        return None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.sizes) if self.sizes else ''}"


def carried(state: Any) -> Any:
    """The template for the start of a loop, where any number may change."""
    return map_leaves(lambda x: x if isinstance(x, View | Selection) else Slot.of(x) or x, state)


def join(first: Any, second: Any, name: str = "a value") -> Any:
    """A template that covers two templates or states."""
    if first is UNSET or second is UNSET:
        known = second if first is UNSET else first
        return map_leaves(lambda x: Slot.of(x) if isinstance(x, Value | Selection) else x, known)
    if (keys := _keys(first)) is not None and keys == _keys(second):
        names = [f"`{key}`" if isinstance(first, dict) else name for key in keys]
        parts = (join(first[k], second[k], n) for k, n in zip(keys, names, strict=True))
        return _like(first, list(parts))
    if first is second or (not isinstance(first, Slot) and _is_same(first, second)):
        return first
    old, new = Slot.of(first), Slot.of(second)
    message = f"{name} is {_describe(first)} on one path and {_describe(second)} on another"
    if old is None or new is None:
        raise JoinError(message, remedy="only numbers and tiles can depend on run-time control")
    try:
        sizes = broadcast_sizes(old.sizes, new.sizes)
        dtype, is_weak = promote((old, new), is_tile=bool(sizes))
    except SizeMismatch:
        raise
    except Error as error:
        raise JoinError(f"{message}: {error.message}", remedy=error.remedy) from None
    return Slot(dtype, sizes, is_weak, old.partial_sizes | new.partial_sizes)


def is_settled(template: Any, joined: Any) -> bool:
    old, new = list(leaves(template)), list(leaves(joined))
    return len(old) == len(new) and all(
        a is b or (isinstance(a, Slot) and a == b) for a, b in zip(old, new, strict=True)
    )


def types_of(template: Any) -> list[ir.Type]:
    return [type_of(x.dtype, x.sizes) for x in leaves(template) if isinstance(x, Slot)]


def pack(template: Any, state: Any) -> list[ir.Value]:
    """The values of `state` that fill the slots of `template`, cast and broadcast to them."""
    if isinstance(template, Slot):
        value = coerce(False if state is UNSET else state, template.dtype)
        return [broadcast_to(value, template.sizes).handle]
    parts = ((template[k], state if state is UNSET else state[k]) for k in _keys(template) or ())
    return [handle for part in parts for handle in pack(*part)]


def unpack(template: Any, handles: Sequence[ir.Value]) -> Any:
    pending = iter(handles)

    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        return define(
            next(pending), leaf.dtype, leaf.sizes, leaf.partial_sizes, is_weak=leaf.is_weak
        )

    return map_leaves(fill, template)


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, View) and isinstance(second, View):
        return first.array is second.array and first.layout == second.layout
    if isinstance(first, Value) and isinstance(second, Value):
        is_lazy = first.definition is None and second.definition is None
        return is_lazy and Slot.of(first) == Slot.of(second) and repr(first) == repr(second)
    return type(first) is type(second) and constant_key(first) == constant_key(second)


def _describe(leaf: object) -> str:
    if (keys := _keys(leaf)) is not None:
        return f"a {type(leaf).__name__} of {len(keys)}"
    return repr(leaf)


def _keys(nest: object) -> Sequence[Any] | None:
    """What indexes a nest, or `None` for a leaf. The keys of two dicts compare in any order."""
    if isinstance(nest, dict):
        return nest.keys()  # type: ignore[return-value]
    return range(len(nest)) if isinstance(nest, tuple | list) else None


def _like(nest: Any, parts: list[Any]) -> Any:
    if isinstance(nest, dict):
        return dict(zip(nest, parts, strict=True))
    return getattr(nest, "_make", type(nest))(parts)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    keys = _keys(nest)
    return (
        function(nest)
        if keys is None
        else _like(nest, [map_leaves(function, nest[k]) for k in keys])
    )


def with_leaves(nest: Any, new: Iterator[Any]) -> Any:
    return map_leaves(lambda _: next(new), nest)


def leaves(nest: Any) -> Iterator[Any]:
    if (keys := _keys(nest)) is None:
        yield nest
    for key in keys or ():
        yield from leaves(nest[key])
