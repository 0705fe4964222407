"""A group as a whole-axis kernel, which sees each array through a window with the kernel's axes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import tilewright.builder as build
from tilewright.builder import shapes
from tilewright.builder.values import Value, apply, define, type_of
from tilewright.core import dtypes, symbolic
from tilewright.core.errors import Span
from tilewright.core.geometry import Shape
from tilewright.core.guards import at_most
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.locations import to_spans
from tilewright.ir.types import dtype_of
from tilewright.passes.fuse.groups import Access, Element, Group, Memory, Place, Step
from tilewright.passes.fuse.positions import Axis, axes_of, factors_of, in_order, now

UNSURE = "tile.unsure"
"""Marks a kernel, or the fusion of a graph, whose alternatives the cost model ranks poorly."""
_NAMES = {"addf": "sum", "addi": "sum", "maximumf": "max", "minimumf": "min"}


class Window(NamedTuple):
    memory: Memory
    shape: Shape
    offset: Size
    strides: Shape


class Tile(NamedTuple):
    """A value with just the axes that it varies along, in order."""

    value: Value
    axes: tuple[Axis, ...] = ()


class Axes:
    """The axes of a group, after merging those that always move together."""

    def __init__(self, group: Group) -> None:
        forms = [access.address for _, access in group.stores]
        # A sibling may store along the axis of a reduction that went to another group in the end.
        walked = axes_of(*group.at, *forms)
        for step in group.steps:
            if step.access or isinstance(step.result.value.owner, tile.IotaOp):
                forms += [step.access.address] if step.access else step.result.at
        roles = [axes_of(form) for dot in group.dots for form in dot.result.at]
        roles += [axes_of(step.along) for step in group.steps if step.along != 0]
        factors = [factors_of(form)[0] for form in forms]
        self.sizes = {axis: axis.size for axis in in_order(walked.union(*roles))}
        for outer, inner in pairwise(list(self.sizes)):
            if all((outer in role) == (inner in role) for role in roles) and all(
                factor.get(outer, 0) == factor.get(inner, 0) * inner.size for factor in factors
            ):
                self.sizes[inner] *= self.sizes.pop(outer)
        self.variables = {axis: symbolic.variable(f"n{n}") for n, axis in enumerate(self.sizes)}
        # A block has a static size, so that it takes one tile and its rows are read once.
        self.variables |= {axis: self.sizes[axis] for axis in self.of(group.block)}

        # A dot has one axis for its rows and one for its columns. The others go to the grid.
        in_grid: set[Axis] = set()
        for dot in group.dots:
            *batch, rows, columns = dot.result.at
            in_grid.update(self.of(*batch))
            for side in filter(None, map(self.of, (rows, columns))):
                in_grid.update({*side} - {reduce(self._longer, side)})
        self.grid = in_order(in_grid)

    def _longer(self, first: Axis, second: Axis) -> Axis:
        return second if at_most(self.sizes[first], self.sizes[second]) else first

    def of(self, *forms: Size) -> list[Axis]:
        return in_order(axes_of(*forms) & self.sizes.keys())

    def whole(self, *forms: Size) -> list[Axis]:
        """Those that tiles span."""
        return [axis for axis in self.of(*forms) if axis not in self.grid]


class KernelWriter:
    """Builds `module`. Its function takes `arguments`: windows, sizes and scalars of the graph."""

    def __init__(self, group: Group, places: Mapping[ir.Value, Place]) -> None:
        self.axes, self.places = Axes(group), places
        self.arguments: list[Window | Size | ir.Value] = []
        self._tiles: dict[Element, Tile] = {}
        self._parameters: dict[Any, Any] = {}
        self._loads: dict[Access, Tile] = {}
        self._spans: Sequence[Span] = ()
        steps = group.in_order()
        self._locate(group.results[0].value)
        with build.Tracer(_name(steps), locate=lambda: self._spans) as tracer:
            self._declare(group, steps)
            counts = [self.axes.variables[axis] for axis in self.axes.grid]
            with build.grid(counts) as position:
                self._position = dict(zip(self.axes.grid, position, strict=True))
                for step in steps:
                    self._run(step)
                self._finish(group)
        self.module = tracer.module
        if group.block != 0:
            tile.only_kernel(self.module).attributes[UNSURE] = to_attribute(None)

    def _declare(self, group: Group, steps: Sequence[Step]) -> None:
        sized: set[Axis] = set()
        for kind, accesses in (
            ("in", [step.access for step in steps if step.access]),
            ("out", [access for _, access in group.stores]),
        ):
            for number, access in enumerate(dict.fromkeys(map(_current, accesses))):
                axes, (factors, offset) = self.axes.of(access.address), factors_of(access.address)
                shape, strides = (tuple(of[a] for a in axes) for of in (self.axes.sizes, factors))
                window = Window(access.memory, shape, offset, strides)
                self._array(access, f"{kind}{number}", window, map(self.axes.variables.get, axes))
                sized.update(axes)
        for step in steps:
            value, name = step.result.value, f"arg{len(self.arguments)}"
            if step.access is None and isinstance(value.owner, tile.LoadOp) and step.operands:
                view = value.owner.array
                memory, (strides, offset) = self.places[view]
                window = Window(memory, tile.array_shape(view.type), offset, strides)
                self._array(view, name, window, [None] * len(strides))
            elif isinstance(value.owner, ir.Block) and not (
                step.access or value in self._parameters
            ):
                self._parameters[value] = build.scalar(name, dtype_of(value.type))
                self.arguments.append(value)
        for axis in in_order(self.axes.sizes.keys() - sized - axes_of(group.block)):
            size = build.scalar(str(self.axes.variables[axis]), dtypes.int64).symbolic
            assert size is not None
            self.axes.variables[axis] = size
            self.arguments.append(self.axes.sizes[axis])

    def _array(self, key: Any, name: str, window: Window, sizes: Iterable[Any]) -> None:
        if key not in self._parameters:
            self._parameters[key] = build.array(name, list(sizes), window.memory.type.dtype)
            self.arguments.append(window)

    def _finish(self, group: Group) -> None:
        for element, access in group.stores:
            self._locate(element.value)
            self._view(access).store(self._spread(element, self.axes.whole(access.address)))
        if group.check is not None:
            condition, op = group.check
            self._spans = to_spans(op.location)
            build.require(self._tile(condition).value, op.message.value)

    def _run(self, step: Step) -> None:
        value = step.result.value
        if step.access is None and step.operands and isinstance(value.owner, tile.VIEWS):
            found = self._tile(step.operands[0])
        else:
            self._locate(value)
            found = self._load(step.access, value) if step.access else self._compute(step)
        self._tiles[step.result.current] = found

    def _load(self, access: Access, value: ir.Value) -> Tile:
        if (key := _current(access)) not in self._loads:
            loaded = build.bitcast(self._view(access).load(), dtype_of(value.type))
            self._loads[key] = Tile(loaded, tuple(self.axes.whole(access.address)))
        return self._loads[key]

    def _compute(self, step: Step) -> Tile:
        (value, at), op, dtype = (
            step.result,
            step.result.value.owner,
            dtype_of(step.result.value.type),
        )
        if 0 in tile.array_shape(value.type):  # Whatever combines it has no elements to combine.
            return Tile(build.cast(0, dtype))
        match op:
            case ir.Block():
                return Tile(self._parameters[value])
            case arith.ConstantOp():
                return Tile(Value(dtype, number=constant_value(value)))
            case tile.ExtentOp():
                return Tile(self._integer(op.symbolic))
            case tile.IotaOp():
                return self._coordinate(at[0], dtype)
            case tile.DotOp():
                return self._dot(step)
        along = self.axes.whole(step.along)
        axes = in_order({*along, *(a for e in step.operands for a in self._tile(e).axes)})
        operands = [self._spread(operand, axes) for operand in step.operands]
        attributes, sizes = dict(op.attributes.items()), self._sizes(axes)
        if isinstance(op, tile.LoadOp):
            handles = [self._parameters[op.array].handle, *(operand.handle for operand in operands)]
            load = build.current().emit("tile.load", [type_of(dtype, sizes)], handles, **attributes)
            return Tile(define(load.result, dtype, sizes), tuple(axes))
        if not isinstance(op, tile.CombinerOp):
            return Tile(apply(op.name, operands, dtype, sizes, **attributes), tuple(axes))
        (result,) = operands
        for axis in reversed(along):
            attributes["axis"] = axes.index(axis)
            if isinstance(op, tile.ReduceOp):
                axes.remove(axis)
            result = apply(op.name, [result], dtype, self._sizes(axes), **attributes)
        return Tile(result, tuple(axes))

    def _coordinate(self, form: Size, dtype: dtypes.DType) -> Tile:
        axes, (factors, offset) = self.axes.whole(form), factors_of(form)
        total = self._integer(offset)
        for axis in self.axes.of(form):
            if (at := self._position.get(axis)) is None:
                at = shapes.iota(self.axes.variables[axis])
                at = shapes.spread(at, [axes.index(axis)], self._sizes(axes))
            total = total + at * self._integer(factors[axis], is_weak=True)
        return Tile(build.cast(total, dtype), tuple(axes))

    def _integer(self, size: Size, *, is_weak: bool = False) -> Value:
        """A size of the graph. Unless it is a number or that of an axis, it is an argument."""
        own = (self.axes.variables[axis] for axis, n in self.axes.sizes.items() if n == size)
        found = size if isinstance(size, int) else next(own, None)
        if found is not None:
            return build.as_value(found) if is_weak else build.cast(found, dtypes.int64)
        if size not in self._parameters:
            self._parameters[size] = build.scalar(f"arg{len(self.arguments)}", dtypes.int64)
            self.arguments.append(size)
        return build.as_value(self._parameters[size])

    def _dot(self, step: Step) -> Tile:
        (lhs, rhs, start), depth = step.operands, self.axes.whole(step.along)
        rows, columns = map(self.axes.whole, step.result.at[-2:])
        if (axes := in_order([*rows, *columns])) != [*rows, *columns]:
            lhs, rhs, rows, columns = rhs, lhs, columns, rows
        factors = self._spread(lhs, [*rows, *depth]), self._spread(rhs, [*depth, *columns])
        initial = self._tile(start).value
        initial = initial if initial.number == 0 else self._spread(start, axes)
        precision = get_attribute(step.result.value.owner, "precision")
        return Tile(build.dot(*factors, initial, precision), tuple(axes))

    def _view(self, access: Access) -> build.View:
        view: build.View = self._parameters[_current(access)]
        key = tuple(self._position.get(axis, slice(None)) for axis in self.axes.of(access.address))
        return view[key] if any(isinstance(entry, Value) for entry in key) else view

    def _tile(self, element: Element) -> Tile:
        return self._tiles[element.current]

    def _spread(self, element: Element, axes: Sequence[Axis]) -> Value:
        value, own = self._tile(element)
        wanted = [axis for axis in axes if axis in own]
        value = shapes.transpose(value, [*map(own.index, wanted)]) if len(own) > 1 else value
        return shapes.spread(value, [*map(axes.index, wanted)], self._sizes(axes))

    def _sizes(self, axes: Sequence[Axis]) -> Shape:
        return tuple(self.axes.variables[axis] for axis in axes)

    def _locate(self, value: ir.Value) -> None:
        self._spans = to_spans(value.location)


def _current(access: Access) -> Access:
    return Access(access.memory, now(access.address))


def _name(steps: Sequence[Step]) -> str:
    """After the ops that stand out."""
    words = []
    for op in (step.result.value.owner for step in steps if step.operands):
        if isinstance(op, tile.ReduceOp):
            words.append(_NAMES.get(op.combiner.value, "reduce"))
        elif op.name.startswith(("math.", "tile.dot", "tile.scan", "tile.load")):
            words.append(op.name.partition(".")[2].replace("load", "gather"))
    return "_".join(["fused", *list(dict.fromkeys(words))[:5]])
