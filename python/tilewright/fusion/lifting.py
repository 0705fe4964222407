"""A whole-axis kernel, on arrays of known sizes, as ops of a graph.

Its views become restrides. Its grid becomes one more axis, in front of every value inside it.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tilewright.builder as build
from tilewright.analysis.symbols import Symbols
from tilewright.builder import Value, shapes
from tilewright.builder.values import apply
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Size
from tilewright.fusion import routes
from tilewright.fusion.routes import NotLiftable, Route, Stride
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute, get_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.locations import error_at
from tilewright.ir.types import dtype_of, integer, shape_of
from tilewright.passes.fuse.reading import is_fusible


class _Step(NamedTuple):
    op: ir.OpView
    counts: tuple[int, ...]
    """Of the grid that it is in, or that it is."""
    route: Route | None = None


class Lifted:
    def __init__(self, text: str, sizes: Mapping[str, int]) -> None:
        """`sizes` has the arrays' sizes by label, and the integer arguments by name."""
        self._module = ir.Module.parse(text)
        self._kernel = tile.only_kernel(self._module)
        for argument in self._kernel.arguments:
            name = tile.argument_attributes(argument).get("tile.name", "")
            if isinstance(argument.type, ir.IntegerType) and name in sizes:
                with rewriting.before(self._kernel.entry_block.operations[0]):
                    argument.replace_all_uses_with(constant(argument.type, sizes[name]))
        self._symbols = Symbols(self._kernel)
        self._known: dict[str, Size] = dict(sizes)
        self._extents: dict[str, int] = {}
        self._numbers: dict[ir.Value, Any] = {}
        self._steps: list[_Step] = []
        for op in self._kernel.entry_block.operations:
            counts = self._enter(op) if isinstance(op, tile.GridOp) else ()
            for inner in op.program.operations if isinstance(op, tile.GridOp) else [op]:
                self._study(inner, counts)
        stores, loaded = defaultdict(list), set()
        for op, _, route in self._steps:
            if route and isinstance(op, tile.StoreOp):
                stores[route.argument].append(route)
            elif route:
                loaded.add(route.argument)
        if loaded & stores.keys() or not all(map(routes.fill_their_array, stores.values())):
            raise NotLiftable

    def __call__(self, arguments: Sequence[Any]) -> dict[int, Value]:
        """Add the ops to the current graph. Gives what the kernel leaves in each of its outputs."""
        values = {value: build.cast(n, dtype_of(value.type)) for value, n in self._numbers.items()}
        for parameter, argument in zip(self._kernel.arguments, arguments, strict=True):
            if not isinstance(parameter.type, tile.ViewType):
                values[parameter] = build.cast(argument, dtype_of(parameter.type))
        written = defaultdict(list)
        for op, counts, route in self._steps:
            if isinstance(op, tile.GridOp):
                for axis, position in enumerate(op.program.arguments):
                    at = shapes.broadcast_to(shapes.positions(counts, axis), counts)
                    values[position] = shapes.reshape(at, (math.prod(counts),))
            elif route is None:
                operands = [
                    shapes.broadcast_to(values[v], self._shape(v, counts)) for v in op.operands
                ]
                values |= dict.fromkeys(op.results, self._compute(op, operands, counts))
            elif isinstance(op, tile.LoadOp):
                loaded = build.bitcast(
                    route.read(arguments[route.argument]), dtype_of(op.tile.type)
                )
                values[op.tile] = shapes.reshape(loaded, self._shape(op.tile, counts))
            else:
                value = shapes.broadcast_to(values[op.tile], self._shape(op.tile, counts))
                written[route.argument].append((route, build.bitcast(value, op.array.type.dtype)))
        return {argument: routes.assemble(pieces) for argument, pieces in written.items()}

    def _enter(self, grid: tile.GridOp) -> tuple[int, ...]:
        counts = tuple(map(self._integer, grid.operands))
        for axis, position in enumerate(grid.program.arguments):
            self._known[str(self._symbols.size(position))] = routes.counter(axis, counts[axis])
        self._steps.append(_Step(grid, counts))
        return counts

    def _study(self, op: ir.OpView, counts: tuple[int, ...]) -> None:
        match op:
            case tile.ViewOp() | func.ReturnOp():
                pass
            case tile.AxisOp():
                self._extents[op.label.value] = self._integer(op.size)
            case tile.LoadOp() | tile.StoreOp():
                self._steps.append(_Step(op, counts, self._route(op, counts)))
            case tile.AssertOp() if op.condition in self._numbers:
                if not self._numbers[op.condition]:
                    raise error_at(op, op.message.value)
            case _ if len(op.results) == 1 and (number := self._number(op)) is not None:
                self._numbers[op.result] = number
            case _ if is_fusible(op):
                self._steps.append(_Step(op, counts))
            case _:
                raise NotLiftable

    def _number(self, op: ir.OpView) -> Any:
        """The value of a scalar that follows from the sizes."""
        if isinstance(op, arith.ConstantOp):
            return None if shape_of(op.result.type) else constant_value(op.result)
        if op.result.type == integer(64):
            return size if isinstance(size := self._size(op.result), int) else None
        if isinstance(op, arith.CmpIOp) and op.lhs.type == integer(64):
            sides = [self._size(operand) for operand in op.operands]
            test = getattr(operator, arith.CmpIPredicate(op.predicate.value).name.lstrip("s"), None)
            return test(*sides) if test and {*map(type, sides)} == {int} else None
        if isinstance(op, arith.AndIOp) and all(value in self._numbers for value in op.operands):
            return self._numbers[op.lhs] & self._numbers[op.rhs]
        return None

    def _size(self, value: ir.Value) -> Size:
        return symbolic.substitute(self._symbols.size(value), self._known)

    def _integer(self, value: ir.Value) -> int:
        if not isinstance(size := self._size(value), int) or size < 1:
            raise NotLiftable
        return size

    def _route(self, op: tile.AccessOp, counts: tuple[int, ...]) -> Route:
        array, symbolic_layout = self._symbols.view(op.array)
        shape: Any = [symbolic.substitute(n, self._known) for n in symbolic_layout.source_shape]
        if op.mask is not None or "volatile" in op.attributes or {*map(type, shape)} - {int}:
            raise NotLiftable
        views, view = [], op.array
        while view != array:
            views.append(view.owner)
            view = view.owner.source
        layout, strides, is_static = geometry.Layout.of(shape), [], True
        for view in reversed(views):
            parameters = [*map(self._size, view.parameters)]
            step, is_static = (
                view.as_step(parameters),
                is_static and {*map(type, parameters)} <= {int},
            )
            # A flatten is not affine, but it keeps the row-major order. So start afresh after it.
            if isinstance(step, geometry.Flatten) and is_static and len(layout.levels) == 1:
                strides.append(Stride.of(layout, layout.levels[0]))
                layout = geometry.Layout(step.apply(layout.levels))
            else:
                layout = layout.then(step, view.level)
        lanes = self._shape(op.tile, ())
        counters = [routes.counter(len(counts) + axis, size) for axis, size in enumerate(lanes)]
        names = (str(self._symbols.lane(*axis)) for axis in enumerate(shape_of(op.tile.type)))
        named = dict(zip(names, counters, strict=True))
        indices = [symbolic.substitute(self._size(index), named) for index in op.indices]
        strides.append(Stride.of(layout, (*counts, *lanes), indices or counters))
        return Route(array.arg_number, tuple(shape), strides)

    def _shape(self, value: ir.Value, counts: tuple[int, ...]) -> tuple[int, ...]:
        lanes = (self._extents.get(extent, extent) for extent in shape_of(value.type))
        return (*[math.prod(counts)] * bool(counts), *lanes)

    def _compute(self, op: ir.OpView, operands: Sequence[Value], counts: tuple[int, ...]) -> Any:
        if isinstance(op, tile.AssertOp):
            return build.require(operands[0], op.message.value)
        shape, dtype = self._shape(op.result, counts), dtype_of(op.result.type)
        attributes, lead = dict(op.attributes.items()), [0] * bool(counts)
        match op:
            case arith.ConstantOp():
                return shapes.broadcast_to(build.cast(constant_value(op.result), dtype), shape)
            case tile.IotaOp():
                return shapes.broadcast_to(shapes.iota(shape[-1], dtype), shape)
            case tile.DotOp():
                lhs, rhs, start = operands
                return build.dot(lhs, rhs, start, get_attribute(op, "precision"))
            case tile.BroadcastOp() | tile.TransposeOp():
                name = "axes" if isinstance(op, tile.BroadcastOp) else "order"
                axes = from_attribute(attributes[name])
                attributes[name] = [*lead, *(axis + len(lead) for axis in axes)]
            case tile.CombinerOp():
                attributes["axis"] = op.axis.value + len(lead)
        return apply(op.name, operands, dtype, shape, **attributes)
