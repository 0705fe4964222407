"""How a front end feeds a `Kernel`.

The runtime shows a `Source` the arguments of a call, and gets a `Binding`. It keeps one `Trace` for
each binding's key, for as long as the trace's dependencies hold. A call that looks like an earlier
one is launched natively and never reaches the source, so `bind` must depend on its arguments alone.
"""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from tilewright.core.dtypes import DType
from tilewright.core.mlir import ir

MISSING: Any = object()
"""What a dependency reads where there is nothing, such as a global that would hide a builtin."""


@dataclass(frozen=True)
class ArraySpec:
    """All that a front end sees of an array."""

    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    """A hint for choosing among traces, each of which must be right for any strides."""


@dataclass(frozen=True, eq=False)
class Argument:
    """An `ArraySpec` in place of an array, or any other value as it was passed.

    A front end makes its own, with no `slot`, for a default value or for an array to allocate.
    """

    value: Any
    slot: int | None = None
    """Its place in the call, keywords last."""


@dataclass(frozen=True, eq=False)
class JaggedSpec:
    """All that a front end sees of a jagged array. Its argument's slot holds the values."""

    values: ArraySpec
    dim: int
    """Its jagged axis. The batch is axis 0, which the values do not have."""
    offsets: Argument
    lengths: Argument | None

    @property
    def batch(self) -> int:
        return int((self.lengths or self.offsets).value.shape[0]) - (self.lengths is None)

    @property
    def total(self) -> int:
        return self.values.shape[self.dim - 1]

    @property
    def indices(self) -> tuple[DType, DType | None]:
        return self.offsets.value.dtype, self.lengths.value.dtype if self.lengths else None

    @property
    def index_arguments(self) -> list[Argument]:
        return [self.offsets, *filter(None, [self.lengths])]

    @property
    def rows(self) -> Hashable:
        """Arrays for which this is equal have their rows in the very same places."""
        return self.offsets, self.lengths, self.total

    def dense(self, length: Any) -> ArraySpec:
        """The array that this would be if every row were `length` long."""
        shape = (self.batch, *self.values.shape[: self.dim - 1], length)
        strides = self.values.strides and (0, *self.values.strides)
        return ArraySpec(shape + self.values.shape[self.dim :], self.values.dtype, strides)


@dataclass(frozen=True, eq=False)
class Dependency:
    """Something that a trace read. It holds while reading again gives the very same object.

    | kind | reads |
    | --- | --- |
    | item | `holder[key]`: a global, or an element of a container |
    | attribute | `getattr(holder, key)`: a cell's `cell_contents`, a function's `__code__` ... |
    | contents | each element of a list or a set, or each key and value of a dict |
    | call | `holder()`, for anything else. Only this kind runs Python code on every launch. |
    """

    kind: Literal["item", "attribute", "contents", "call"]
    holder: Any
    key: Any
    value: Any

    @staticmethod
    def on(
        kind: Literal["item", "attribute", "contents", "call"], holder: Any, key: Any = None
    ) -> "Dependency":
        """A dependency on what is there now."""
        return Dependency(kind, holder, key, _read(kind, holder, key))

    def holds(self) -> bool:
        now = _read(self.kind, self.holder, self.key)
        if self.kind != "contents" or now is MISSING:
            return now is self.value
        return len(now) == len(self.value) and all(map(operator.is_, now, self.value))


@dataclass(frozen=True)
class Trace:
    module: ir.Module
    """One kernel and its helpers. The runtime works on copies."""
    dependencies: Sequence[Dependency] = ()


@dataclass(frozen=True)
class Binding:
    key: Hashable
    """Calls with equal keys share a trace. See `constant_key` for compile-time arguments."""
    trace: Callable[[], Trace]
    """Called with the MLIR context current."""
    arguments: Sequence[Argument]
    """One for each argument of the kernel's function, which the runtime checks them against.

    Of a scalar that is listed here, only the type may affect the binding.
    """
    results: int | tuple[int, ...] | None = None
    """Which of `arguments` the call returns."""
    jagged_results: Sequence[tuple[int, int] | None] = ()
    """For each result that is jagged, the slot of the array whose rows it has, and its axis."""

    def select(self, entries: Mapping[int, Any]) -> Any:
        """What the call returns, given an entry for each of those arguments."""
        if isinstance(self.results, tuple):
            return tuple(entries[index] for index in self.results)
        return None if self.results is None else entries[self.results]


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        """Match a call to the kernel. An `Error` with no place is put at the caller's line."""


def constant_key(value: Any) -> Hashable:
    """A key for a compile-time value, under which 1, 1.0, True, 0.0 and -0.0 all differ."""
    kind: Any = type(value)
    match value:
        case float():
            return kind, value.hex()
        case np.generic():
            return kind, value.tobytes()
        case tuple() | list():
            return kind, *map(constant_key, value)
        case dict():
            return kind, *map(constant_key, value.items())
        case set() | frozenset():
            return kind, frozenset(map(constant_key, value))
    return kind, value if isinstance(value, Hashable) else _Identity(value)


class _Identity:
    """Stands for an object that has no hash, and keeps its address from being used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _contents(holder: Any, _: None) -> tuple[Any, ...]:
    return (*holder, *holder.values()) if isinstance(holder, dict) else tuple(holder)


_READERS: dict[str, Callable[[Any, Any], Any]] = {
    "item": operator.getitem,
    "attribute": getattr,
    "contents": _contents,
    "call": lambda holder, _: holder(),
}


def _read(kind: str, holder: Any, key: Any) -> Any:
    try:
        return _READERS[kind](holder, key)
    except (LookupError, AttributeError, ValueError):  # An empty cell raises ValueError.
        return MISSING
