"""Arrays and their views. A view is only a description until something accesses it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import tilewright.builder as build
from tilewright.builder import shapes
from tilewright.builder.arranging import Arrangeable, as_axis, expand_key
from tilewright.builder.casts import cast
from tilewright.builder.checks import require
from tilewright.builder.operators import binary, compare
from tilewright.builder.sizes import as_extent, as_size, emit_size, from_size
from tilewright.builder.tracing import Scope, current
from tilewright.builder.values import Operand, Sizes, Value, ValueLike, as_value, is_tile
from tilewright.core import dtypes, geometry, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout, Step
from tilewright.core.limits import MAX_RANK
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Expr, Size
from tilewright.ir import tile
from tilewright.ir.types import integer


@dataclass(frozen=True, eq=False)
class Array:
    """An argument of the kernel."""

    name: str
    dtype: DType
    other: ValueLike | None
    handle: ir.Value
    scope: Scope
    hidden_steps: int = 0
    """Of a jagged array, how many steps lead from its values to what its user sees."""


class Place(Operand):
    """Elements of an array, which can be read and written."""

    def load(self, mask: ValueLike | None = None, other: Any = None, **hints: Any) -> Value:
        """Read a tile. The hints are those of `tl.load`."""
        return build.load(self, mask, other, **hints)

    def store(self, value: ValueLike, mask: ValueLike | None = None, **hints: Any) -> None:
        """Write `value`, cast and broadcast to fit. The hints are those of `tl.store`."""
        build.store(self, value, mask, **hints)


class View(Arrangeable, Place):
    """A window on an array, with levels. Operations act on the outermost."""

    def __init__(self, array: Array, layout: Layout, outer: "View | None" = None) -> None:
        self.array = array
        self.layout = layout
        self._outer = outer
        self._level: int = 0 if outer is None else outer._level + 1

    def __repr__(self) -> str:
        levels = "".join(str(list(level)) for level in self.layout.levels[self._level :])
        return f"<view {levels} of {self.array.name}>"

    @property
    def shape(self) -> tuple[Any, ...]:
        """An `int` for each static axis, and a scalar for any other."""
        return tuple(map(from_size, self.sizes))

    @property
    def sizes(self) -> Sizes:
        """Of a tile that is loaded from this level."""
        return tuple(map(as_extent, self._sizes))

    @property
    def is_innermost(self) -> bool:
        return self._level + 1 == len(self.layout.levels)

    @property
    def dtype(self) -> Any:
        """The next level down, which can be assigned to. At the bottom, the element type."""
        return self.array.dtype if self.is_innermost else View(self.array, self.layout, self)

    @dtype.setter
    def dtype(self, inner: object) -> None:
        history = self.layout.history
        if not (
            isinstance(inner, View)
            and (inner.array, inner._level) == (self.array, self._level + 1)
            and inner.layout.history[: len(history)] == history
        ):
            raise Error("a view's `dtype` can be set only to an arrangement of that `dtype`")
        view: View | None = self
        while view is not None:
            view.layout, view = inner.layout, view._outer

    @property
    def source(self) -> "View":
        """The whole array."""
        history, steps = self.layout.history, self.array.hidden_steps
        levels = history[steps][2] if history[steps:] else self.layout.levels
        return View(self.array, Layout(levels, history[:steps]))

    def as_source(self) -> "View":
        """This view of a jagged array's values, as the array that its own views start from."""
        array = dataclasses.replace(self.array, hidden_steps=len(self.layout.history))
        return View(array, self.layout)

    def stride(self, axis: int) -> Value:
        """The distance in elements between neighbours along an axis of the array."""
        if self.layout.history[self.array.hidden_steps :]:
            raise Error("only an array has strides", remedy="use `.source.stride(axis)`")
        # The values of a jagged array have no batch axis.
        position = as_axis(axis, self.ndim) - bool(self.array.hidden_steps)
        return self._stride(position) if position >= 0 else as_value(0)

    def data_ptr(self) -> Any:
        """The array's first element, as NineToothed has it. Add offsets to it, for an access."""
        return build.Pointer(self.source)

    def _stride(self, position: int) -> Value:
        tracer, array = current(), self.array.handle
        emit = partial(tracer.emit, "tile.stride", [integer(64)], [array], on_host=True)
        handle = tracer.once((array, position), lambda: emit(axis=position).result)
        return Value(dtypes.int64, is_weak=True, definition=(handle, tracer.root))

    def offsets(self, axis: int | None = None) -> Value:
        """Each element's coordinate along `axis` of the array, with just the axes it varies on.

        With no axis, each element's offset from the start of the array, in elements. The outer
        levels that have not been indexed stand at their first tile.
        """
        *outer, inner = self.layout.levels
        elements = _elements(inner)
        steps = self.layout.history[0 if axis is None else self.array.hidden_steps :]
        indices = (*((0,) * len(level) for level in outer), elements)
        coordinates, _ = Layout(self.layout.levels, steps).locate(indices)
        sizes, source = tuple(map(as_extent, inner)), self.source
        if axis is None:
            parts = (_at(c, elements, sizes) * self._stride(a) for a, c in enumerate(coordinates))
            return shapes.broadcast_to(cast(sum(parts, as_value(0)), dtypes.int64), sizes)
        coordinate = coordinates[as_axis(axis, source.ndim)]
        kept = _varying(coordinate, elements)
        return _at(coordinate, [elements[a] for a in kept], tuple(sizes[a] for a in kept))

    def __getitem__(self, key: object) -> Any:
        """A view, or with tiles among the indices, the elements that they select."""
        entries = [e.load() if isinstance(e, Place) else e for e in expand_key(key, self.ndim)]
        if not any(map(is_tile, entries)):
            return self._subscript(tuple(entries))
        view = self._subscript(tuple(slice(None) if is_tile(e) else e for e in entries))
        view = view if view.is_innermost else view.ravel()
        chosen = [e for e in entries if e is None or isinstance(e, slice) or is_tile(e)]
        tiles = {axis: entry for axis, entry in enumerate(chosen) if is_tile(entry)}
        # As in NumPy, the indices' axes come first unless all the indices are neighbours.
        places = [p for p, e in enumerate(entries) if e is not None and not isinstance(e, slice)]
        are_neighbours = places[-1] - places[0] + 1 == len(places)
        return Selection.of(view, tiles, min(tiles) if are_neighbours else 0)

    def __setitem__(self, key: object, value: ValueLike) -> None:
        self[key].store(value)

    def arranged(self, layout: Layout) -> "View":
        """This array under the steps of `layout`, whose sizes may hold users' symbols."""

        def adopt(field: Any) -> Any:
            if isinstance(field, tuple):
                return tuple(map(adopt, field))
            return as_size(field) if isinstance(field, Expr) else field

        result = self.layout
        for step, level, _ in layout.history:
            fields = {name: adopt(field) for name, field in vars(step).items()}
            result = _checked(result, dataclasses.replace(step, **fields), level)  # type: ignore[type-var]
        return View(self.array, result)

    @property
    def handle(self) -> ir.Value:
        """The view in the IR. The host makes as much of it as it can."""
        self.array.scope.check_open()
        tracer, view, history = current(), self.array.handle, self.layout.history
        results = [*(levels for _, _, levels in history[1:]), self.layout.levels]

        def make(source: ir.Value, step: Step, level: int, levels: geometry.Levels) -> ir.Value:
            fields = (f if isinstance(f, tuple) else (f,) for f in vars(step).values())
            values = {n: emit_size(n) for field in fields for n in field if isinstance(n, Expr)}
            with tracer.building():
                result = tile.apply_step(source, step, level, levels, values.__getitem__)
            if all(symbolic.variables(n) <= tracer.shape_variables for n in values):
                tracer.hoist(result)
            return result

        for (step, level, _), levels in zip(history, results, strict=False):
            view = tracer.once((view, step, level), partial(make, view, step, level, levels))
        return view

    @property
    def partial_sizes(self) -> frozenset[Size]:
        """See `Value.partial_sizes`."""
        elements, sizes = _elements(self._sizes), self.sizes
        bounds = [bound for bound in self.layout.locate((elements,))[1] if not bound.padding]
        found = {sizes[axis] for bound in bounds for axis in _varying(bound.index, elements)}
        return frozenset((1, *found) if bounds else ())

    def check_accessible(self) -> None:
        if self._level:
            raise Error("`.dtype` describes the next level, but is not a place in the array")
        if not self.is_innermost:
            raise Error(
                f"{self!r} is a view of tiles, not of elements",
                remedy="index it to pick one tile, as in `view[i]`",
            )

    @property
    def _sizes(self) -> Sizes:
        return self.layout.levels[self._level]

    def _size(self, value: object) -> Size:
        return as_size(value)

    def _then(self, *steps: Step) -> Self:
        layout = self.layout
        for step in steps:
            layout = _checked(layout, step, self._level)
        return type(self)(self.array, layout, self._outer)


@dataclass(frozen=True, eq=False)
class Selection(Place):
    """The elements of a view that tiles of indices pick. A bad index is out of bounds."""

    base: View
    indices: tuple[Value, ...]
    """One for each axis of the view. They broadcast to the selection's shape."""

    @classmethod
    def of(cls, view: View, tiles: dict[int, Value], start: int) -> Self:
        """Index some axes by `tiles`, whose own axes go at `start`. The others are taken whole."""
        for index in tiles.values():
            if not index.dtype.is_integer:
                remedy = "pass a mask to tl.load" if index.dtype == dtypes.bool_ else None
                raise Error(f"indices must be integers, not {index.dtype}", remedy=remedy)
        picked = shapes.broadcast_sizes(*(index.sizes for index in tiles.values()))
        whole = [size for axis, size in enumerate(view.sizes) if axis not in tiles]
        sizes = (*whole[:start], *picked, *whole[start:])
        places = iter([*range(start), *range(start + len(picked), len(sizes))])
        trailing = (..., *[None] * (len(whole) - start))
        indices = (
            cast(tiles[axis], dtypes.int64)[trailing]
            if axis in tiles
            else shapes.positions(sizes, next(places))
            for axis in range(view.ndim)
        )
        return cls(view, tuple(indices))

    @property
    def dtype(self) -> DType:
        return self.base.array.dtype

    @property
    def sizes(self) -> Sizes:
        return shapes.broadcast_sizes(*(index.sizes for index in self.indices))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_size, self.sizes))

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def partial_sizes(self) -> frozenset[Size]:
        return frozenset((1, *self.sizes))

    def __getitem__(self, key: object) -> Value:
        return self.load()[key]


def _checked(layout: Layout, step: Step, level: int) -> Layout:
    result = layout.then(step, level)
    if any(len(shape) > MAX_RANK for shape in result.levels):
        raise Error(f"one level of a view can have at most {MAX_RANK} axes")
    for need in layout.requirements(step, level):
        holds = compare("le", from_size(need.lhs), from_size(need.rhs))
        require(holds, need.message, at_launch=True)
    return result


def _elements(shape: Sizes) -> tuple[Size, ...]:
    """A variable for the position along each axis. Their names are none that a user can give."""
    return tuple(symbolic.variable(f"#{axis}") for axis in range(len(shape)))


def _varying(size: Size, elements: Sequence[Size]) -> list[int]:
    names = symbolic.variables(size)
    return [axis for axis, element in enumerate(elements) if str(element) in names]


_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "div": lambda lhs, rhs: lhs // binary("max", rhs, 1),
    "mod": lambda lhs, rhs: lhs % binary("max", rhs, 1),
    "min": partial(binary, "min"),
    "max": partial(binary, "max"),
}


def _at(size: Size, elements: Sequence[Size], sizes: Sizes) -> Value:
    """Compute `size` for each element of a tile."""
    names = [*map(str, elements)]

    def value_of(variable: symbolic.Variable) -> Any:
        if variable.name in names:
            return shapes.positions(sizes, names.index(variable.name))
        return from_size(symbolic.variable(variable.name, variable.low, variable.high))

    return shapes.broadcast_to(as_value(symbolic.evaluate(size, value_of, _FUNCTIONS)), sizes)
