"""`Tensor`: a symbolic array, and each level of the views that an arrangement makes of it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

import numpy as np

from tilewright.builder import Arrangeable
from tilewright.builder.arranging import as_axis, expand_key
from tilewright.core import geometry, places, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error, Span, placed
from tilewright.core.geometry import Layout, Shape, Step
from tilewright.core.limits import MAX_RANK
from tilewright.core.symbolic import Expr, Size
from tilewright.core.symbols import Parameter, Symbol, as_expression, as_size, as_symbol
from tilewright.frontend.arranged import declarations

MAX_EVALUATED = 2**27
"""The most entries that `eval` gives."""

_serial_numbers = count()


@dataclass(frozen=True)
class Move:
    """A step on one level of a view, and where the user wrote it."""

    step: Step
    level: int
    spans: tuple[Span, ...]

    @property
    def sizes(self) -> list[Expr]:
        items = [
            item for v in vars(self.step).values() for item in (v if isinstance(v, tuple) else [v])
        ]
        return [item for item in items if isinstance(item, Expr)]

    def substituted(self, sizes: dict[str, Size]) -> "Move":
        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            return symbolic.substitute(value, sizes) if isinstance(value, Expr) else value

        step = type(self.step)(*map(visit, vars(self.step).values()))
        return replace(self, step=step)

    def apply(self, layout: Layout) -> Layout:
        try:
            return layout.then(self.step, self.level)
        except Error as error:
            raise placed(error, self.spans) from None


class Tensor(Arrangeable):
    """An array whose sizes may be symbols, or one level of a view of such an array.

    Give `ndim`, or a `shape` in which `None` is a fresh symbol. Rank 0 is a scalar argument, and a
    compile-time one with `constexpr`; `value` is then its default. Elements outside the array read
    as `other`. `shape_options={"constexpr": True}` compiles a kernel for each size; a tuple of such
    dictionaries has one for each axis.

    No operation moves data or changes its operand.
    """

    source: "Tensor"
    """The array that this is a view of."""

    @places.located
    def __init__(
        self,
        ndim: int | None = None,
        shape: Sequence[int | Symbol | None] | None = None,
        dtype: object = None,
        jagged_dim: int | None = None,
        other: float | None = None,
        shape_options: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        constexpr: bool | None = None,
        value: object = None,
        name: str | None = None,
    ) -> None:
        declared = declarations.shape(ndim, shape)
        if constexpr and declared:
            remedy = 'for constant sizes, use shape_options={"constexpr": True}'
            raise Error("only a tensor of rank 0 can be constexpr", remedy=remedy)
        if value is not None and not constexpr:
            raise Error("only a constexpr tensor can have a value")
        if not isinstance(other, int | float | np.number | np.bool_ | None):
            raise Error(f"`other` must be a number, not {other!r}")
        if not isinstance(name, str | None):
            raise Error(f"a tensor's name must be a string, not {name!r}")
        # The levels that derive from one array, or from one call to `tile`, share an origin.
        self._origin = next(_serial_numbers)
        self.name = name or f"tensor_{self._origin}"
        self.source, self.other, self.constexpr, self.value = self, other, constexpr, value
        self.jagged_dim = None if jagged_dim is None else as_axis(jagged_dim, len(declared))
        if self.jagged_dim == 0:
            raise Error("axis 0 of a jagged tensor is its batch, so it cannot be the jagged_dim")
        constants = declarations.constant_axes(shape_options, len(declared))
        self._extents: Shape = tuple(
            as_expression(Parameter(f"tensor_{self._origin}.size({axis})", constexpr=constant))
            if size is None
            else size
            for axis, (size, constant) in enumerate(zip(declared, constants, strict=True))
        )
        self._moves: tuple[Move, ...] = ()
        self._below: Tensor | DType | type | None = declarations.element_type(dtype)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self._below!r})"

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_symbol, self._extents))

    @shape.setter
    @places.located
    def shape(self, shape: Sequence[int | Symbol]) -> None:
        sizes = self._shape(shape, "a shape")
        if self.source is not self or len(sizes) != self.ndim:
            raise Error("only the sizes of an array can be set, not its rank or a view's shape")
        self._extents = sizes

    @places.located
    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[as_axis(dim, self.ndim)]

    @property
    def dtype(self) -> Any:
        """The next level down, or at the bottom the element type. A view of it can be assigned."""
        return self._below

    @dtype.setter
    @places.located
    def dtype(self, below: Any) -> None:
        if not isinstance(self._below, Tensor) and not isinstance(below, Tensor):
            self._below = declarations.element_type(below)
        elif getattr(below, "_origin", None) == getattr(self._below, "_origin", None):
            self._below = below
        else:
            message = "a level can be replaced only by a view of itself"
            raise Error(message, remedy="write t.dtype = t.dtype.squeeze(0), for example")

    def innermost(self) -> "Tensor":
        return self._below.innermost() if isinstance(self._below, Tensor) else self

    @places.located
    def tile(
        self,
        tile_shape: Sequence[int | Symbol] | None = None,
        strides: Sequence[int | Symbol] | None = None,
        dilation: Sequence[int | Symbol] | None = None,
        floor_mode: bool = False,
        *,
        shape: Sequence[int | Symbol] | None = None,
    ) -> Self:
        """Split this level in two: which tile, and then where in the tile.

        The source index is `outer * stride + inner * dilation`. A size of -1 is the whole axis,
        and a stride of -1 is the tile's size. `floor_mode` drops a last tile that does not fit.
        """
        if (tile_shape is None) == (shape is None):
            raise Error("`tile` takes one shape")
        given: Any = shape if tile_shape is None else tile_shape
        outer = super().tile(given, strides, dilation, floor_mode)
        inner = copy.copy(outer)
        inner._origin, inner._moves = next(_serial_numbers), ()
        inner._extents = outer._moves[-1].step.apply((self._extents,))[1]
        outer._below = inner
        return outer

    expand = places.located(Arrangeable.expand)
    squeeze = places.located(Arrangeable.squeeze)
    unsqueeze = places.located(Arrangeable.unsqueeze)
    permute = places.located(Arrangeable.permute)
    flatten = places.located(Arrangeable.flatten)
    pad = places.located(Arrangeable.pad)

    @places.located
    def ravel(self) -> Self:
        """Join this level and all those below it into one."""
        joined = copy.copy(self)
        joined._extents = tuple(size for level in self._levels() for size in level._extents)
        joined._moves, joined._below = moves_of(self), self.innermost()._below
        return joined._then(geometry.Ravel())

    @places.located
    def __getitem__(self, key: object) -> Self:
        """NumPy's basic indexing. The level stays, even if it has no axis left."""
        entries, sizes, picked = expand_key(key, self.ndim), iter(self._extents), []
        for axis, entry in enumerate(entries):
            size = 1 if entry is None else next(sizes)
            if not isinstance(entry, slice | None):
                index = as_size(entry)
                if symbolic.is_at_most(size, index) or symbolic.is_at_most(index + size, -1):
                    raise Error(f"index {index} is out of range for an axis of size {size}")
                entries[axis] = slice(entry, None if index == -1 else entry + 1)
                picked.append(axis)
        view = self._subscript(tuple(entries)) if entries else self._then()
        return view.squeeze(picked) if picked else view

    @places.located
    def subs(self, /, subs: Mapping[Any, Any]) -> "Tensor":
        """This view with some symbols bound.

        `subs` maps a symbol to a size, and a tensor to another or to `{"shape": ...}`.
        """
        sizes = _bindings(subs)

        def substituted(level: Any, source: Tensor | None) -> Any:
            if not isinstance(level, Tensor):
                return level
            result = copy.copy(level)
            result.source = source or result
            result._extents = tuple(symbolic.substitute(size, sizes) for size in level._extents)
            result._moves = tuple(move.substituted(sizes) for move in level._moves)
            result._below = substituted(level._below, source)
            return result

        source = substituted(self.source, None)
        view: Tensor = source if self.source is self else substituted(self, source)
        if is_outermost(view):
            layout_of(view)  # The sizes may show that a step was invalid.
        return view

    @places.located
    def eval(self, /, subs: Mapping[Any, Any] | None = None) -> np.ndarray[Any, np.dtype[np.intp]]:
        """The flat source offset of each element, over all levels, and -1 outside the source."""
        view = self if subs is None else self.subs(subs)
        sizes = [*view.source._extents, *(size for move in moves_of(view) for size in move.sizes)]
        if unknown := sorted({name for size in sizes for name in symbolic.variables(size)}):
            remedy = "bind them, as in eval({x: Tensor(shape=(4, 8)), BLOCK_SIZE: 2})"
            raise Error(
                f"cannot evaluate a view that depends on {', '.join(unknown)}", remedy=remedy
            )
        return _offsets(layout_of(view))

    def _levels(self) -> list["Tensor"]:
        return [self, *self._below._levels()] if isinstance(self._below, Tensor) else [self]

    def _copy(self) -> Self:
        """A copy in which assigning to any level leaves this tensor alone."""
        result = copy.copy(self)
        if isinstance(self._below, Tensor):
            result._below = self._below._copy()
        return result

    @property
    def _sizes(self) -> Shape:
        return self._extents

    def _size(self, value: object) -> Size:
        return as_size(value)

    def _then(self, *steps: Step) -> Self:
        result = self._copy()
        for step in steps:
            result._extents = Layout.of(result._extents).then(step).levels[0]
            result._moves += (Move(step, 0, places.of_stack()),)
        if result.ndim > MAX_RANK:
            raise Error(f"one level of a view can have at most {MAX_RANK} axes")
        return result


def moves_of(view: Tensor) -> tuple[Move, ...]:
    """The steps from the source to `view`. Those on different levels commute."""
    return tuple(
        replace(move, level=move.level + depth)
        for depth, level in enumerate(view._levels())
        for move in level._moves
    )


def source_shape(view: Tensor) -> Shape:
    return view.source._extents


def identity(view: Tensor) -> int:
    """What tells the array behind `view` from others, and survives a copy."""
    return view.source._origin


def twin(source: Tensor) -> Tensor:
    """Another array with the very same sizes."""
    result = copy.copy(source)
    result.source, result._origin = result, next(_serial_numbers)
    return result


def is_symbol(size: Size) -> bool:
    return symbolic.variables(size) == {str(size)}


def is_outermost(view: Tensor) -> bool:
    return view._origin == identity(view)


def layout_of(view: Tensor) -> Layout:
    if not is_outermost(view):
        raise Error("this is an inner level of a view", remedy="use the view that it belongs to")
    layout = Layout.of(source_shape(view))
    for move in moves_of(view):
        layout = move.apply(layout)
    return layout


def _bindings(subs: Mapping[Any, Any]) -> dict[str, Size]:
    if not isinstance(subs, Mapping):
        raise Error(f"expected a dictionary of substitutions, not {subs!r}")
    pairs: list[tuple[Size, Size]] = []
    for old, new in subs.items():
        if not isinstance(old, Tensor):
            pairs.append((as_size(old), as_size(new)))
            continue
        given = new.get("shape") if isinstance(new, Mapping) else getattr(new, "shape", new)
        shape = old._shape(given, "a shape")
        if len(shape) != old.ndim:
            raise Error(f"a tensor of rank {old.ndim} cannot take the shape {shape}")
        pairs += zip(old._extents, shape, strict=True)
    sizes: dict[str, Size] = {}
    for old, new in pairs:
        if isinstance(new, int) and new < 0:
            raise Error(f"{old} cannot be negative, but is {new}")
        if (sizes.setdefault(str(old), new) if is_symbol(old) else old) != new:
            raise Error(f"cannot make {sizes.get(str(old), old)} equal to {new}")
    return sizes


def _offsets(layout: Layout) -> np.ndarray[Any, np.dtype[np.intp]]:
    shape: Any = tuple(size for level in layout.levels for size in level)
    if np.prod(shape, dtype=object) > MAX_EVALUATED or len(shape) > 2 * MAX_RANK:
        raise Error(f"a view of shape {shape} is too large to evaluate")
    elements = iter(np.indices(shape, sparse=True))
    coordinates, bounds = layout.locate(
        tuple(tuple(next(elements) for _ in level) for level in layout.levels)
    )
    offsets: Any = np.zeros(shape, np.intp)
    for coordinate, size in zip(coordinates, layout.source_shape, strict=True):
        offsets = offsets * size + coordinate
    for bound in bounds:
        offsets = np.where((bound.index >= 0) & (bound.index < bound.size), offsets, -1)
    return np.asarray(offsets, np.intp)
