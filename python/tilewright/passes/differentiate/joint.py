"""The function in which the forward and the backward are built together, and its arrays."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from tilewright.analysis.axes import whole_axes
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.types import (
    Extent,
    dtype_of,
    integer,
    scalar_type,
    shape_of,
    with_element,
    with_shape,
)
from tilewright.passes.differentiate.plans import Buffer, at_most

WIDE = 256
"""An axis beyond this takes several tiles."""


class Joint:
    def __init__(self, kernel: func.FuncOp, example: Mapping[str, int]) -> None:
        self.kernel, self._example = kernel, example
        self.count = len(kernel.arguments)
        """How many arguments the original has."""
        self.buffers: dict[int, Buffer] = {}
        self.sizes: dict[int, Size] = {}
        self.tapes: list[ir.OpView] = []
        """The stores that are needed only if something reads their arrays."""
        self.conditions: dict[tuple[Size, Size], bool] = {}
        for array in self.arrays():
            own = enumerate(array.type.levels[0])
            labels = [f"{array.arg_number}:{axis}" if n == "?" else n for axis, n in own]
            array.set_type(tile.ViewType.of(array.type.dtype, [labels]))
        for op in rewriting.walk(kernel, tile.AllocOp):
            shape = [*map(self.size, op.sizes)]
            rewriting.replace(op, [self.buffer("scratch", op.array.type.dtype, shape)])
            op.erase()
        self.scratch = tuple(self.buffers)
        self.axes = whole_axes(kernel, Symbols(kernel))

    def arrays(self) -> list[ir.BlockArgument]:
        return [x for x in self.kernel.arguments if isinstance(x.type, tile.ViewType)]

    def size(self, value: ir.Value) -> Size:
        return Symbols(self.kernel).size(value)

    def shape(self, array: ir.Value) -> tuple[Size, ...]:
        known = self.buffers.get(array.arg_number)
        return known.shape if known else tile.declared_layout(array).levels[0]

    def at_most(self, lhs: Size, rhs: Size) -> bool:
        """For the example's sizes."""
        return self.conditions.setdefault((lhs, rhs), at_most(lhs, rhs, self._example))

    def is_wide(self, extent: Extent) -> bool:
        if isinstance(extent, int):
            return False
        size = self.axes[extent].size
        return not is_known_to_host(size) or not self.at_most(size, WIDE)

    def argument(self, name: str, type: ir.Type) -> ir.Value:
        taken = {name_of(other) for other in self.kernel.arguments}
        names = (name, *(f"{name}.{number}" for number in range(2, len(taken) + 2)))
        value = self.kernel.entry_block.add_argument(type, self.kernel.location)
        tile.set_argument_attribute(value, "tile.name", next(n for n in names if n not in taken))
        return value

    def scalar(self, size: Size) -> ir.Value:
        """An argument in which the host passes `size`."""
        for number in (number for number, known in self.sizes.items() if known == size):
            return self.kernel.arguments[number]
        value = self.argument(f"size.{size}", integer(64))
        self.sizes[value.arg_number] = size
        return value

    def like(self, array: ir.Value, role: str, dtype: DType) -> ir.Value:
        """A buffer with the shape of `array`."""
        value = self.argument(
            f"{name_of(array)}.{role}", tile.ViewType.of(dtype, array.type.levels)
        )
        self.buffers[value.arg_number] = Buffer(dtype, self.shape(array))
        return value

    def buffer(self, name: str, dtype: DType, shape: Sequence[Size]) -> ir.Value:
        known = {n for array in self.arrays() for n in array.type.levels[0]}
        taken = {name_of(other) for other in self.kernel.arguments}
        stem = next(
            f"{name}{n}"
            for n in count()
            if f"{name}{n}" not in taken
            and not any(str(label).startswith(f"{name}{n}:") for label in known)
        )
        labels = [
            size if isinstance(size, int) or str(size) in known else f"{stem}:{axis}"
            for axis, size in enumerate(shape)
        ]
        value = self.argument(stem, tile.ViewType.of(dtype, [labels]))
        self.buffers[value.arg_number] = Buffer(dtype, tuple(shape))
        return value


class Slot:
    """A buffer for a tile of each program, or with `times` for so many."""

    def __init__(
        self,
        joint: Joint,
        name: str,
        like: ir.Value,
        times: "Size | None" = None,
        lengths: Mapping[str, Size] | None = None,
    ) -> None:
        grid, self._type = grid_of(like), like.type
        self._extents = [extent for extent in shape_of(like.type) if extent != 1]
        places = dict(zip(grid.program.arguments, map(joint.size, grid.operands), strict=True))
        sizes = {n: joint.axes[n].size for n in self._extents if isinstance(n, str)}
        self._row = None
        for op in rewriting.walk(grid, tile.RaggedOp):
            if (label := op.label.value) in sizes:
                self._row, sizes[label] = (label, row_bounds(op)), joint.size(op.total)
                del places[op.row]
        sizes |= lengths or {}
        self._places = list(places)
        outer = [*places.values(), *([] if times is None else [times])]
        shape = [*outer, *(sizes.get(extent, extent) for extent in self._extents)]
        self.array = joint.buffer(name, dtype_of(like.type), shape)

    def axis_of(self, label: str) -> int:
        return len(self.array.type.levels[0]) - len(self._extents) + self._extents.index(label)

    def load(self, *at: ir.Value) -> ir.Value:
        type = with_shape(self._type, self._extents)
        return building.reshape(tile.LoadOp(type, self._view(at), []).tile, shape_of(self._type))

    def store(self, value: ir.Value, *at: ir.Value) -> ir.OpView:
        return tile.StoreOp(self._view(at), building.reshape(value, self._extents), [])

    def _view(self, at: Sequence[ir.Value]) -> ir.Value:
        view, positions = self.array, [*self._places, *at]
        rest = view.type.levels[0][len(positions) :]
        if positions:
            step = geometry.Index((*_unknowns(len(positions)), *[None] * len(rest)))
            view = _apply(view, step, rest, positions)
        if self._row:
            label, bounds = self._row
            axis = self._extents.index(label)
            levels = (*rest[:axis], label, *rest[axis + 1 :])
            view = _apply(view, geometry.Segment(axis, *_unknowns(2)), levels, bounds)
        return view


def can_hold(joint: Joint, value: ir.Value) -> bool:
    """Whether the host knows how large a `Slot` for `value` is."""
    grid, labels = grid_of(value), [n for n in shape_of(value.type) if isinstance(n, str)]
    rows = [op for op in rewriting.walk(grid, tile.RaggedOp) if op.label.value in labels]
    jagged = [op.label.value for op in rows if row_bounds(op) and op.row in grid.program.arguments]
    sizes = [joint.axes[label].size for label in labels if label not in jagged[:1]]
    return len(set(labels)) == len(labels) and all(map(is_known_to_host, sizes))


def row_bounds(op: tile.RaggedOp) -> list[ir.Value]:
    """Where a row starts and stops, if that is where the next starts. Other rows may overlap."""
    for segment in rewriting.walk(op.parent.opview, tile.SegmentViewOp):
        is_its_own = segment.view.type.levels[0][segment.axis.value] == op.label.value
        if is_its_own and are_neighbours(segment):
            return list(segment.parameters)
    return []


def are_neighbours(segment: tile.SegmentViewOp) -> bool:
    """Whether both bounds of a row come from one vector of offsets."""
    owners = (value.owner for value in rewriting.sources_of(segment.parameters))
    arrays = {root_of(op.array) for op in owners if isinstance(op, tile.LoadOp)}
    return len(segment.parameters) == 2 and len(arrays) == 1


def is_known_to_host(size: Size) -> bool:
    return not any(name.startswith("%") for name in symbolic.variables(size))


def name_of(argument: ir.Value) -> str:
    return str(tile.argument_attributes(argument).get("tile.name", f"arg{argument.arg_number}"))


def grid_of(value: ir.Value) -> tile.GridOp:
    parent = rewriting.block_of(value).owner
    return next(op for op in (parent, *rewriting.ancestors(parent)) if isinstance(op, tile.GridOp))


def root_of(view: ir.Value) -> ir.Value:
    while not tile.is_array(view):
        view = view.owner.source
    return view


def mirrored(access: tile.AccessOp, array: ir.Value) -> dict[str, Any]:
    """The operands with which an access reaches the same elements of another array."""

    def follow(view: ir.Value) -> ir.Value:
        if tile.is_array(view):
            return array
        copy = building.clone(view.owner, {0: follow(view.owner.source)}).view
        copy.set_type(tile.ViewType.of(array.type.dtype, view.type.levels))
        return copy

    return {"array": follow(access.array), "indices": list(access.indices), "mask": access.mask}


def load_like(access: tile.AccessOp, array: ir.Value) -> ir.Value:
    type = with_element(access.tile.type, scalar_type(array.type.dtype))
    return tile.LoadOp(type, **mirrored(access, array)).tile


def _unknowns(count: int) -> list[Size]:
    return [symbolic.variable(str(number)) for number in range(count)]


def _apply(
    view: ir.Value, step: geometry.Step, shape: Sequence[Extent], operands: Sequence[ir.Value]
) -> ir.Value:
    return tile.apply_step(view, step, 0, [shape], lambda size: operands[int(str(size))])
