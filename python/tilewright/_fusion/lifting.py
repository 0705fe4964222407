"""A whole-axis kernel, on arrays of known sizes, as ops of a graph.

Its views become restrides. Its grid becomes one more axis, in front of every value inside it.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tilewright._builder as build
from tilewright._builder import Value, shapes
from tilewright._builder.values import apply
from tilewright._core import symbolic
from tilewright._core.geometry import Layout
from tilewright._core.mlir import arith, func, ir
from tilewright._core.symbolic import Size, Variable
from tilewright._dialects import tile
from tilewright._dialects.attributes import from_attribute, get_attribute
from tilewright._dialects.constants import constant_value
from tilewright._dialects.locations import error_at
from tilewright._dialects.types import dtype_of, integer, shape_of
from tilewright._fusion import arrays
from tilewright._passes import rewriting
from tilewright._passes.analysis.symbols import Symbols
from tilewright._passes.fuse.reading import is_fusible
from tilewright._runtime.signature import only_kernel

_DESCRIPTIONS = (tile.ViewOp, tile.AxisOp, tile.GridOp, func.ReturnOp)


class NotLiftable(Exception):  # noqa: N818
    """The kernel does something that only a launch of its own can."""


class _Access(NamedTuple):
    """In row-major elements of an argument, along the grid's axes and then the tile's."""

    argument: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Lifted:
    def __init__(self, text: str, sizes: Mapping[str, int]) -> None:
        """`sizes` has the arrays' sizes by label, and the integer arguments by name."""
        self._module = ir.Module.parse(text)
        self._kernel = only_kernel(self._module)
        self._symbols = Symbols(self._kernel)
        self._known: dict[str, Size] = {f"${name}": size for name, size in sizes.items()}
        self._known |= sizes
        self._extents: dict[str, int] = {}
        self._numbers: dict[ir.Value, Any] = {}
        self._counts: tuple[int, ...] = ()
        self._position: Sequence[ir.Value] = ()
        self._ops: list[tuple[ir.OpView, _Access | None]] = []
        if len(rewriting.walk(self._kernel, tile.GridOp)) > 1:
            raise NotLiftable
        for op in rewriting.walk(self._kernel):
            self._study(op)
        stored = [a.argument for op, a in self._ops if a and isinstance(op, tile.StoreOp)]
        loaded = {a.argument for op, a in self._ops if a and isinstance(op, tile.LoadOp)}
        if len(stored) != len(set(stored) - loaded):
            raise NotLiftable

    def __call__(self, arguments: Sequence[Any]) -> dict[int, Value]:
        """Add the ops to the current graph. Gives what the kernel leaves in each of its outputs."""
        values = {value: build.cast(n, dtype_of(value.type)) for value, n in self._numbers.items()}
        for parameter, argument in zip(self._kernel.arguments, arguments, strict=True):
            if not isinstance(parameter.type, tile.ViewType):
                values[parameter] = build.cast(argument, dtype_of(parameter.type))
        batch = (math.prod(self._counts),)
        for axis, position in enumerate(self._position):
            at = shapes.broadcast_to(shapes.positions(self._counts, axis), self._counts)
            values[position] = shapes.reshape(at, batch)
        outputs = {}
        for op, access in self._ops:
            if access is None:
                operands = [self._batched(values[value], value) for value in op.operands]
                values |= dict.fromkeys(op.results, self._compute(op, operands))
            elif isinstance(op, tile.LoadOp):
                loaded = arrays.restride(arguments[access.argument], *access[1:])
                loaded = build.bitcast(loaded, dtype_of(op.tile.type))
                values[op.tile] = shapes.reshape(loaded, self._shape(op.tile))
            else:
                value = shapes.reshape(self._batched(values[op.tile], op.tile), access.shape)
                array = self._kernel.arguments[access.argument]
                value = shapes.transpose(value, _outermost_first(access))
                outputs[access.argument] = build.bitcast(
                    shapes.reshape(value, self._array_shape(array)), array.type.dtype
                )
        return outputs

    def _study(self, op: ir.OpView) -> None:
        match op:
            case tile.AxisOp():
                self._extents[op.label.value] = self._integer(op.size)
            case tile.GridOp():
                self._counts = tuple(map(self._integer, op.operands))
                self._position = list(op.program.arguments)
                for axis, position in enumerate(self._position):
                    counter = _counter(axis, self._counts[axis])
                    self._known[str(self._symbols.size(position))] = counter
            case tile.LoadOp() | tile.StoreOp():
                self._ops.append((op, self._access(op)))
            case tile.AssertOp() if op.condition in self._numbers:
                if not self._numbers[op.condition]:
                    raise error_at(op, op.message.value)
            case _ if isinstance(op, _DESCRIPTIONS):
                pass
            case _ if len(op.results) == 1 and (number := self._number(op)) is not None:
                self._numbers[op.result] = number
            case _ if is_fusible(op):
                self._ops.append((op, None))
            case _:
                raise NotLiftable

    def _number(self, op: ir.OpView) -> Any:
        """The value of a scalar that follows from the sizes."""
        known: list[Any] = [self._numbers.get(operand) for operand in op.operands]
        if isinstance(op, arith.ConstantOp):
            return None if shape_of(op.result.type) else constant_value(op.result)
        if op.result.type == integer(64):
            return size if isinstance(size := self._size(op.result), int) else None
        if isinstance(op, arith.CmpIOp) and op.lhs.type == integer(64):
            known = [self._size(operand) for operand in op.operands]
            test = getattr(operator, arith.CmpIPredicate(op.predicate.value).name.lstrip("s"), None)
            return test(*known) if test and {*map(type, known)} == {int} else None
        if isinstance(op, arith.AndIOp) and None not in known:
            return known[0] & known[1]
        return None

    def _size(self, value: ir.Value) -> Size:
        return symbolic.substitute(self._symbols.size(value), self._known)

    def _integer(self, value: ir.Value) -> int:
        if not isinstance(size := self._size(value), int) or size < 1:
            raise NotLiftable
        return size

    def _array_shape(self, array: ir.Value) -> Any:
        sizes = self._symbols.view(array)[1].levels[0]
        return tuple(symbolic.substitute(size, self._known) for size in sizes)

    def _layout(self, view: ir.Value) -> tuple[ir.Value, Layout]:
        if isinstance(view.owner, ir.Block):
            return view, Layout.of(self._array_shape(view))
        array, layout = self._layout(view.owner.source)
        step = view.owner.as_step([*map(self._size, view.owner.parameters)])
        return array, layout.then(step, view.owner.level)

    def _access(self, op: tile.AccessOp) -> _Access:
        array, layout = self._layout(op.array)
        lanes = self._shape(op.tile)[bool(self._counts) :]
        if (
            op.indices
            or op.mask is not None
            or "volatile" in op.attributes
            or lanes != layout.levels[0]
        ):
            raise NotLiftable
        shape = (*self._counts, *lanes)
        counters = [_counter(*axis) for axis in enumerate(shape)]
        at, bounds = layout.locate((tuple(counters[len(self._counts) :]),))
        if not all(
            symbolic.is_at_most(0, b.index) and symbolic.is_at_most(b.index + 1, b.size)
            for b in bounds
        ):
            raise NotLiftable
        steps = tile.row_major(whole := self._array_shape(array))
        flat = symbolic.recombine(sum(i * step for i, step in zip(at, steps, strict=True)))
        strides, offset = [0] * len(shape), 0
        for term in symbolic.terms(flat):
            match term:
                case (), factor:
                    offset = factor
                case (Variable(name),), factor if name.startswith("@"):
                    strides[int(name[1:])] = factor
                case _:
                    raise NotLiftable
        access = _Access(array.arg_number, shape, tuple(strides), offset)
        if isinstance(op, tile.StoreOp) and not _covers(access, math.prod(whole)):
            raise NotLiftable
        return access

    def _shape(self, value: ir.Value) -> tuple[int, ...]:
        lanes = (self._extents.get(extent, extent) for extent in shape_of(value.type))
        return (*[math.prod(self._counts)] * bool(self._counts), *lanes)

    def _batched(self, value: Value, original: ir.Value) -> Value:
        return shapes.broadcast_to(value, self._shape(original))

    def _compute(self, op: ir.OpView, operands: Sequence[Value]) -> Any:
        if isinstance(op, tile.AssertOp):
            return build.require(operands[0], op.message.value)
        shape, dtype = self._shape(op.result), dtype_of(op.result.type)
        attributes, lead = dict(op.attributes.items()), [0] * bool(self._counts)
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
                attributes[name] = [
                    *lead,
                    *(a + len(lead) for a in from_attribute(attributes[name])),
                ]
            case tile.CombinerOp():
                attributes["axis"] = op.axis.value + len(lead)
        return apply(op.name, operands, dtype, shape, **attributes)


def _counter(axis: int, count: int) -> Size:
    return symbolic.variable(f"@{axis}", 0, count - 1) if count > 1 else 0


def _outermost_first(access: _Access) -> list[int]:
    return sorted(range(len(access.shape)), key=lambda axis: -access.strides[axis])


def _covers(access: _Access, elements: int) -> bool:
    """Whether a store writes each element of its array once, with no axis reversed."""
    axes = [axis for axis in _outermost_first(access) if access.shape[axis] > 1]
    shape, strides = ([of[axis] for axis in axes] for of in (access.shape, access.strides))
    return math.prod(shape) == elements and tuple(strides) == tile.row_major(shape)
