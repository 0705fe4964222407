"""A whole-axis kernel, on arrays of known sizes, as ops of a graph.

Its views become restrides. Its grid becomes one more axis, in front of every value inside it.
"""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tilewright.builder as build
from tilewright.analysis.symbols import Symbols
from tilewright.builder import Value, shapes
from tilewright.builder.values import apply
from tilewright.core import geometry, guards, symbolic
from tilewright.core.geometry import Shape
from tilewright.core.indexing import IndexMap, counter
from tilewright.core.lengths import as_length
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Size, product
from tilewright.frontend.graphs import routes
from tilewright.frontend.graphs.routes import Route
from tilewright.ir import interface, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.locations import error_at
from tilewright.ir.types import dtype_of, integer, shape_of

MOST_FUSED_OPS = 128
"""A longer kernel, such as one that draws random numbers, might not stay in one piece."""


class NotLiftable(Exception):  # noqa: N818
    """A kernel does something that only a launch of its own can."""


class _Step(NamedTuple):
    op: ir.OpView
    counts: Shape
    """Of the grid that it is in, or that it is."""
    route: Route | None = None


class Lifted:
    def __init__(self, text: str, sizes: Mapping[str, Size]) -> None:
        """`sizes` has the arrays' sizes by label, and the integer arguments by name."""
        self._module = ir.Module.parse(text)
        self._kernel = tile.only_kernel(self._module)
        self._numbers: dict[ir.Value, Any] = {}
        for argument in self._kernel.arguments:
            name = tile.argument_attributes(argument).get("tile.name", "")
            if not isinstance(argument.type, ir.IntegerType) or name not in sizes:
                continue
            self._numbers[argument] = size = sizes[name]
            if isinstance(size, int):
                with rewriting.before(self._kernel.entry_block.operations[0]):
                    argument.replace_all_uses_with(constant(argument.type, size))
        self._symbols = Symbols(self._kernel)
        self._known: dict[str, Size] = {**sizes, **{f"${name}": n for name, n in sizes.items()}}
        self._extents: dict[str, Size] = {}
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

    @property
    def fuses_well(self) -> bool:
        """Whether the fuser may cut it anywhere, and would store nothing larger than its arrays."""
        steps = [step for step in self._steps if len(step.op.results) == 1]
        sizes = [guards.estimate(product(self._shape(s.op.result, s.counts))) for s in steps]
        arrays = [product(step.route.maps[0].source) for step in self._steps if step.route]
        computed = [n for n, step in zip(sizes, steps, strict=True) if step.route is None]
        dots = sum(isinstance(step.op, tile.DotOp) for step in steps)
        is_small = max(computed, default=0) <= max(map(guards.estimate, arrays), default=0)
        return is_small and dots <= 1 and len(steps) <= MOST_FUSED_OPS

    def __call__(self, arguments: Sequence[Any]) -> dict[int, Value]:
        """Add the ops to the current graph. Gives what the kernel leaves in each of its outputs."""
        values = {value: build.cast(n, dtype_of(value.type)) for value, n in self._numbers.items()}
        for parameter, argument in zip(self._kernel.arguments, arguments, strict=True):
            if not isinstance(parameter.type, tile.ViewType) and parameter not in values:
                values[parameter] = build.cast(argument, dtype_of(parameter.type))
        written = defaultdict(list)
        for op, counts, route in self._steps:
            if isinstance(op, tile.GridOp):
                for axis, position in enumerate(op.program.arguments):
                    at = shapes.broadcast_to(shapes.positions(counts, axis), counts)
                    values[position] = shapes.reshape(at, (product(counts),))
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

    def _enter(self, grid: tile.GridOp) -> Shape:
        counts = tuple(map(self._integer, grid.operands))
        for axis, position in enumerate(grid.program.arguments):
            self._known[str(self._symbols.size(position))] = counter(axis, counts[axis])
        self._steps.append(_Step(grid, counts))
        return counts

    def _study(self, op: ir.OpView, counts: Shape) -> None:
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
            case _ if tile.is_fusible(op):
                self._steps.append(_Step(op, counts))
            case _:
                raise NotLiftable

    def _number(self, op: ir.OpView) -> Any:
        """The value of a scalar that follows from the sizes."""
        if isinstance(op, arith.ConstantOp):
            return None if shape_of(op.result.type) else constant_value(op.result)
        if op.result.type == integer(64):
            return size if guards.is_size(size := self._size(op.result)) else None
        if isinstance(op, arith.CmpIOp) and op.lhs.type == integer(64):
            sides = [self._size(operand) for operand in op.operands]
            test = getattr(operator, arith.CmpIPredicate(op.predicate.value).name.lstrip("s"), None)
            is_known = all(map(guards.is_size, sides))
            return test(as_length(sides[0] - sides[1]), 0) if test and is_known else None
        if isinstance(op, arith.AndIOp) and all(value in self._numbers for value in op.operands):
            return self._numbers[op.lhs] & self._numbers[op.rhs]
        return None

    def _size(self, value: ir.Value) -> Size:
        return guards.resolved(symbolic.substitute(self._symbols.size(value), self._known))

    def _integer(self, value: ir.Value) -> Size:
        if not guards.is_size(size := self._size(value)) or not guards.at_most(1, size):
            raise NotLiftable
        return guards.extent(size)

    def _route(self, op: tile.AccessOp, counts: Shape) -> Route:
        array, symbolic_layout = self._symbols.view(op.array)
        shape = [symbolic.substitute(n, self._known) for n in symbolic_layout.source_shape]
        if (
            op.mask is not None
            or "volatile" in op.attributes
            or not all(map(guards.is_size, shape))
        ):
            raise NotLiftable
        views, view = [], op.array
        while view != array:
            views.append(view.owner)
            view = view.owner.source
        layout, maps, is_uniform = geometry.Layout.of(shape), [], True
        for view in reversed(views):
            parameters = [*map(self._size, view.parameters)]
            step = view.as_step(parameters)
            is_uniform = is_uniform and all(map(guards.is_size, parameters))
            # A flatten is not affine, but it keeps the row-major order. So start afresh after it.
            if isinstance(step, geometry.Flatten) and is_uniform and len(layout.levels) == 1:
                maps.append(IndexMap.of(layout))
                layout = geometry.Layout(step.apply(layout.levels))
            else:
                layout = layout.then(step, view.level)
            if is_uniform:
                layout = layout.with_levels(
                    tuple(tuple(map(guards.extent, n)) for n in layout.levels)
                )
        elements = self._shape(op.tile, ())
        counters = [counter(len(counts) + axis, size) for axis, size in enumerate(elements)]
        names = (str(self._symbols.element(*axis)) for axis in enumerate(shape_of(op.tile.type)))
        named = dict(zip(names, counters, strict=True))
        indices = [symbolic.substitute(self._size(index), named) for index in op.indices]
        maps.append(IndexMap.of(layout, (*counts, *elements), indices or counters))
        if not all(each.strided is not None and each.is_inside() for each in maps):
            raise NotLiftable
        return Route(array.arg_number, maps)

    def _shape(self, value: ir.Value, counts: Shape) -> Shape:
        elements = (self._extents.get(extent, extent) for extent in shape_of(value.type))
        return (*[product(counts)] * bool(counts), *elements)

    def _compute(self, op: ir.OpView, operands: Sequence[Value], counts: Shape) -> Any:
        if isinstance(op, tile.AssertOp):
            return build.require(operands[0], op.message.value)
        shape, dtype = self._shape(op.result, counts), dtype_of(op.result.type)
        match op:
            case arith.ConstantOp():
                return shapes.broadcast_to(build.cast(constant_value(op.result), dtype), shape)
            case tile.IotaOp():
                return shapes.broadcast_to(shapes.iota(shape[-1], dtype), shape)
            case tile.DotOp():
                lhs, rhs, start = operands
                return build.dot(lhs, rhs, start, get_attribute(op, "precision"))
        attributes = dict(op.attributes.items()) | dict(interface.batched(op, bool(counts)) or {})
        return apply(op.name, operands, dtype, shape, **attributes)
