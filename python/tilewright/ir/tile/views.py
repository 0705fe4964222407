"""Ops that make views. None of them moves data.

Each stands for the step of the same name in `geometry`, applied to level `level` (default 0).
In their attributes, `"?"` stands for the next operand and `unit` for Python's `None`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from tilewright.core import geometry, symbolic
from tilewright.core.geometry import Layout, Step
from tilewright.core.mlir import ext, ir
from tilewright.core.symbolic import Expr, Size
from tilewright.ir.attributes import from_attribute, get_attribute
from tilewright.ir.caching import remembered
from tilewright.ir.declare import Operand, Pure, Result, create, expect
from tilewright.ir.tile.dialect import ScalarOp, ViewType, expect_view

I64 = ir.IntegerType[64]
DYNAMIC = "?"


class ViewOp(ScalarOp, traits=[Pure], out_of_bounds="spreads"):
    view: Result
    source: Operand
    parameters: Sequence[ext.Operand[I64]]

    RUNS_ON_HOST = True

    @property
    def level(self) -> int:
        level: int = get_attribute(self, "level", 0)
        return level

    def as_step(self, parameters: Sequence[Size]) -> Step:
        """What this op does, given the values of its `parameters`."""
        step_class = getattr(geometry, type(self).__name__.removesuffix("ViewOp"))
        pending = iter(parameters)
        fields = [from_attribute(self.attributes[f.name]) for f in dataclasses.fields(step_class)]
        step: Step = step_class(*(_decode(field, pending) for field in fields))
        expect(next(pending, None) is None, f'has more operands than "{DYNAMIC}" entries')
        return step

    @remembered
    def check(self) -> None:
        expect_view(self.source.type)
        expect_view(self.view.type)
        expect(self.source.type.dtype == self.view.type.dtype, "must keep the element type")
        names = (f"${n}" for n in count())
        levels = tuple(
            tuple(symbolic.variable(next(names)) if isinstance(n, str) else n for n in level)
            for level in self.source.type.levels
        )
        parameters = [symbolic.variable(next(names), *symbolic.INT64) for _ in self.parameters]
        inferred = Layout(levels).then(self.as_step(parameters), self.level).levels
        declared = self.view.type.levels
        expect(
            [*map(len, declared)] == [*map(len, inferred)]
            and all(
                size == extent
                for level, extents in zip(inferred, declared, strict=True)
                for size, extent in zip(level, extents, strict=True)
                if isinstance(size, int)
            ),
            f"gives {[[n if isinstance(n, int) else DYNAMIC for n in ns] for ns in inferred]}, "
            f"not {self.view.type.shapes}",
        )


def declared_layout(view: ir.Value) -> Layout:
    """The levels that a view's type declares, with a variable for each label."""
    levels = view.type.levels
    return Layout(tuple(tuple(map(_as_size, level)) for level in levels))


def _as_size(extent: int | str) -> Size:
    return symbolic.variable(extent) if isinstance(extent, str) else extent


def apply_step(
    source: ir.Value,
    step: Step,
    level: int,
    levels: Sequence[Sequence[object]],
    value_of: Callable[[Expr], ir.Value],
) -> ir.Value:
    """Emit the op for `step`. The new view has `levels`; `value_of` emits a symbolic size."""
    operands = [source]

    def encode(field: Any) -> Any:
        if isinstance(field, Expr):
            operands.append(value_of(field))
            return DYNAMIC
        return tuple(map(encode, field)) if isinstance(field, tuple) else field

    attributes = {name: encode(field) for name, field in vars(step).items()}
    if level:
        attributes["level"] = level
    op_class = globals()[f"{type(step).__name__}ViewOp"]
    return create(op_class, [ViewType.of(source.type.dtype, levels)], operands, **attributes).view


def apply_steps(
    view: ir.Value, steps: Iterable[Step], value_of: Callable[[Expr], ir.Value]
) -> ir.Value:
    """Emit the ops for `steps` on the outermost level."""
    layout = declared_layout(view)
    for step in steps:
        layout = layout.then(step)
        view = apply_step(view, step, 0, layout.levels, value_of)
    return view


def _decode(field: Any, parameters: Iterator[Size]) -> Any:
    if isinstance(field, tuple):
        expect(not any(isinstance(item, tuple) for item in field), "expects a flat list of sizes")
        return tuple(_decode(item, parameters) for item in field)
    if field == DYNAMIC:
        field = next(parameters, None)
        expect(field is not None, f'has more "{DYNAMIC}" entries than operands')
        return field
    expect(field is None or isinstance(field, int), f"expects a size, not {field!r}")
    return field


class TileViewOp(ViewOp, name="tile"):
    """Split a level in two: which tile, then where in the tile.

    The source index is `outer * stride + inner * dilation`. A size of -1 is the whole axis, and a
    stride of -1 is the tile's size. `floor_mode` drops a last tile that does not fit.

        %tiles = "tile.tile"(%x) {shape = [4], strides = [-1], dilation = [1], floor_mode = false}
            : (!tile.view<f32, [[10]]>) -> !tile.view<f32, [[3], [4]]>
    """

    shape: ir.ArrayAttr
    strides: ir.ArrayAttr
    dilation: ir.ArrayAttr
    floor_mode: ir.IntegerAttr


class ExpandViewOp(ViewOp, name="expand"):
    """Repeat axes of size 1 to the sizes in `shape`, where -1 keeps an axis."""

    shape: ir.ArrayAttr


class SqueezeViewOp(ViewOp, name="squeeze"):
    """Drop `axes`, which have size 1."""

    axes: ir.ArrayAttr


class UnsqueezeViewOp(ViewOp, name="unsqueeze"):
    """Insert an axis of size 1, which becomes axis `axis`."""

    axis: ir.IntegerAttr


class PermuteViewOp(ViewOp, name="permute"):
    """Reorder axes: axis `i` of the result is axis `order[i]` of the source."""

    order: ir.ArrayAttr


class FlattenViewOp(ViewOp, name="flatten"):
    """Merge the axes from `start` up to, but without, `stop`, in row-major order."""

    start: ir.IntegerAttr
    stop: ir.IntegerAttr


class BoxesViewOp(ViewOp, name="boxes"):
    """Merge the axes from `start` on, of sizes `shape`: box by box, and each in row-major order.

    Where a box reaches past an axis, its elements are out of bounds. If `is_lax`, a load may give
    any values there.

        %pixels = "tile.boxes"(%x) {start = 0, shape = [7, 8], box = [2, 4], is_lax = false}
            : (!tile.view<f32, [[7, 8, 3]]>) -> !tile.view<f32, [[64, 3]]>
    """

    start: ir.IntegerAttr
    shape: ir.ArrayAttr
    box: ir.ArrayAttr
    is_lax: ir.IntegerAttr


class WindowViewOp(ViewOp, name="slide"):
    """A view of `shape`, whose index `i` is at `offsets + steps @ i` in the source.

    `steps` has a row for each axis of the source. Outside the axes that are `padded`, elements
    read as the fill value and are data. Along the others, the window must stay inside.

        %taps = "tile.slide"(%x) {shape = [5, 3], offsets = [-1], steps = [2, 1], padded = [0]}
            : (!tile.view<f32, [[10]]>) -> !tile.view<f32, [[5, 3]]>
    """

    shape: ir.ArrayAttr
    offsets: ir.ArrayAttr
    steps: ir.ArrayAttr
    padded: ir.ArrayAttr


class RavelViewOp(ViewOp, name="ravel"):
    """Join a level and all the levels below it into one."""


class PadViewOp(ViewOp, name="pad"):
    """Lengthen each axis at both ends. New elements read as the fill value, and are data."""

    before: ir.ArrayAttr
    after: ir.ArrayAttr


class SliceViewOp(ViewOp, name="slice"):
    """Keep `start:stop:step` of one axis, as Python would."""

    axis: ir.IntegerAttr
    start: Any
    stop: Any
    step: ir.IntegerAttr


class SegmentViewOp(ViewOp, name="segment"):
    """Keep one row of a jagged axis: the elements from `start` up to, but without, `stop`.

    Both are clamped to the axis, and a row that ends before it starts is empty. So no offsets,
    however wrong, lead outside the array.

        %row = "tile.segment"(%values, %start, %stop) {axis = 0, start = "?", stop = "?"}
            : (!tile.view<f32, [["total", 8]]>, i64, i64) -> !tile.view<f32, [["n", 8]]>
    """

    axis: ir.IntegerAttr
    start: Any
    stop: Any

    def check(self) -> None:
        bounds = [from_attribute(self.attributes[name]) for name in ("start", "stop")]
        expect(all(b == DYNAMIC or isinstance(b, int) for b in bounds), "needs two bounds")
        super().check()


class IndexViewOp(ViewOp, name="index"):
    """Fix the axes that have a position. A level that loses every axis gives way to the next.

    A position outside its axis puts every element out of bounds.

        %tile = "tile.index"(%tiles, %i) {positions = ["?"]}
            : (!tile.view<f32, [[3], [4]]>, i64) -> !tile.view<f32, [[4]]>
    """

    positions: ir.ArrayAttr
