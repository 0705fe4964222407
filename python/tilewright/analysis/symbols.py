"""Integer values and views of the IR as symbolic sizes and layouts, and proofs about them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from tilewright.analysis.ranges import Ranges, size_range
from tilewright.core import symbolic
from tilewright.core.errors import Error, placed
from tilewright.core.geometry import Bound, Layout
from tilewright.core.mlir import func, ir, scf
from tilewright.core.symbolic import Application, Expr, Size, Variable
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.locations import error_at, to_spans
from tilewright.ir.types import element_of, integer, shape_of

# Past these, a value is an unknown of its own. That keeps the cost of a pass linear.
MAX_DEPTH = 40
MAX_TERMS = 24


@dataclass(frozen=True)
class Varying:
    """A value that varies only along some `axes` of a tile, and has just those."""

    value: ir.Value
    axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Query:
    """A size or a stride of an argument, which `op_class` reads."""

    op_class: type
    array: ir.Value
    axis: int


@dataclass(frozen=True)
class Position:
    """An element's position along one axis of its tile."""

    axis: int


@dataclass(frozen=True)
class Access:
    """Where each element of a load, store or atomic goes."""

    array: ir.Value
    layout: Layout
    coordinates: tuple[Size, ...]
    bounds: list[Bound]


class Symbols:
    """Answers on demand and remembers, so no op may be erased while it is in use."""

    def __init__(self, kernel: func.FuncOp) -> None:
        self.ranges = Ranges()
        self.meanings: dict[str, Varying | Query | Position] = {}
        """What each variable stands for."""
        self._sizes: dict[Varying, Size] = {}
        self.limits: dict[str, Size] = {}
        """What each program id and loop counter stays below."""
        self._views: dict[ir.Value, tuple[ir.Value, Layout]] = {}
        self._labels: dict[str, Size] = {}
        for array in kernel.arguments:
            if isinstance(array.type, tile.ViewType):
                shape = [self._array_size(array, a) for a in range(len(array.type.levels[0]))]
                self._views[array] = array, Layout.of(shape)

    def size(self, value: ir.Value, axes: tuple[int, ...] | None = None, depth: int = 0) -> Size:
        """An integer scalar or tile as an expression. `axes` places it in a larger tile."""
        elements = Varying(value, tuple(range(len(shape_of(value.type)))) if axes is None else axes)
        if elements not in self._sizes:
            found = self._derive(elements, depth + 1) if depth < MAX_DEPTH else None
            self._sizes[elements] = self._unknown(elements, depth) if found is None else found
        return self._sizes[elements]

    def element(self, axis: int, extent: int | str) -> Size:
        name = f"#{axis}<{extent}" if isinstance(extent, int) else f"#{axis}:{extent}"
        self.meanings[name] = Position(axis)
        return symbolic.variable(name, 0, extent - 1 if isinstance(extent, int) else 2**48)

    def stride(self, array: ir.Value, axis: int) -> Size:
        known = tile.ArrayFacts.of(array).strides[axis]
        if known == "packed":
            return self.view(array)[1].levels[0][axis + 1] * self.stride(array, axis + 1)
        name = f"${tile.array_number(array)}.stride{axis}"
        self.meanings[name] = Query(tile.StrideOp, array, axis)
        return known if isinstance(known, int) else symbolic.variable(name, -symbolic.MAX_SIZE)

    def view(self, view: ir.Value) -> tuple[ir.Value, Layout]:
        """The argument that `view` shows, and how."""
        chain = []
        source = view
        while source not in self._views:
            op = source.owner
            if isinstance(op, tile.AllocOp):
                self._views[source] = source, Layout.of([*map(self.size, op.sizes)])
                break
            if not isinstance(op, tile.ViewOp):
                at = op.owner if isinstance(op, ir.Block) else op
                raise error_at(at, "a view cannot pass through a call, a loop or a branch here")
            chain.append(op)
            source = op.source
        array, layout = self._views[source]
        for op in reversed(chain):
            try:
                layout = layout.then(op.as_step([*map(self.size, op.parameters)]), op.level)
            except Error as error:
                raise placed(error, to_spans(op.location)) from None
            self._views[op.view] = array, layout
        return array, layout

    def access(self, op: tile.AccessOp, shape: tuple[int | str, ...] | None = None) -> Access:
        """Locate the elements of an access, or only those within `shape`."""
        array, layout = self.view(op.array)
        shape = shape_of(op.tile.type) if shape is None else shape
        indices = [*map(self.size, op.indices)] or [
            self.element(*axis) for axis in enumerate(shape)
        ]
        return Access(array, layout, *layout.access(indices))

    def proves(self, lhs: Size, rhs: Size) -> bool:
        """Whether `lhs <= rhs` always holds."""
        margins = [rhs - lhs]
        for margin in islice(margins, MAX_TERMS):
            if symbolic.is_at_most(0, margin):
                return True
            margins += self._lower(margin)
        return False

    def holds(self, bound: Bound) -> bool:
        return self.proves(0, bound.index) and self.proves(bound.index + 1, bound.size)

    def axes(self, size: Size) -> tuple[int, ...]:
        """The axes of a tile along which `size` varies."""
        found: set[int] = set()
        for name in symbolic.variables(size):
            match self.meanings[name]:
                case Position(axis):
                    found.add(axis)
                case Varying(value, axes):
                    found |= {a for a, n in zip(axes, shape_of(value.type), strict=True) if n != 1}
        return tuple(sorted(found))

    def values_in(self, size: Size) -> list[ir.Value]:
        """The values that `size` is computed from, apart from sizes, strides and positions."""
        meanings = (self.meanings[name] for name in symbolic.variables(size))
        return [meaning.value for meaning in meanings if isinstance(meaning, Varying)]

    def split(self, size: Size) -> tuple[Size, Size]:
        """`size` as a scalar plus a part that varies from element to element."""
        terms = symbolic.terms(size)
        scalar = symbolic.from_terms(t for t in terms if not self.axes(symbolic.from_terms([t])))
        return scalar, size - scalar

    def _lower(self, margin: Size) -> list[Size]:
        """Sizes no larger than `margin`, in which one counter or function is at its limit."""
        others = {t: margin - symbolic.from_terms([t]) for t in symbolic.terms(margin)}
        for (atoms, factor), rest in others.items():
            match atoms:
                case (Variable(name),) if factor < 0 and name in self.limits:
                    return [rest + factor * (self.limits[name] - 1)]
                case (Application("mod", _, divisor),) if factor < 0:
                    return [rest + factor * (symbolic.maximum(divisor, 1) - 1)]
        for (atoms, factor), rest in others.items():
            match atoms:
                case (Application("min" | "max" as name, a, b),) if (factor < 0) == (name == "min"):
                    return [rest + factor * a, rest + factor * b]
        for (atoms, factor), rest in others.items():
            match atoms:
                case (Application("div", top, int(bottom)),) if factor < 0 == factor % bottom:
                    return [rest + factor // bottom * top]
        for (atoms, factor), rest in others.items():
            match atoms:
                case (Application("div", top, int(bottom)),) if factor == 1:
                    # Rounding up gives no less than rounding down, which may cancel a term.
                    lower = rest + symbolic.floor_div(top - (bottom - 1), bottom)
                    if len(symbolic.terms(lower)) < len(others):
                        return [lower]
        return []

    def _derive(self, elements: Varying, depth: int) -> "Size | None":
        value, op = elements.value, elements.value.owner
        if isinstance(op, ir.Block) or element_of(value.type) != integer(64):
            return None
        match op:
            case tile.SizeOp():
                return self.view(op.view)[1].levels[0][int(op.axis.value)]
            case tile.BlockSizeOp():
                self.meanings[op.label.value] = elements
                return symbolic.variable(op.label.value, op.choices[0], op.choices[-1])
            case tile.IotaOp():
                return self.element(elements.axes[0], shape_of(value.type)[0])
            case tile.MaskOp():
                return self.size(op.source, elements.axes, depth)
            case tile.ReshapeOp() if not op.axis_map[1] and elements.axes:
                kept, rank = op.axis_map[0], len(shape_of(op.source.type))
                if len(kept) == rank:
                    return self.size(
                        op.source, tuple(elements.axes[kept[a]] for a in range(rank)), depth
                    )
            case tile.TransposeOp() if elements.axes:
                places = sorted(zip(from_attribute(op.order), elements.axes, strict=True))
                return self.size(op.source, tuple(axis for _, axis in places), depth)
            case tile.BroadcastOp():
                axes = tuple(elements.axes[axis] for axis in from_attribute(op.axes))
                return self.size(op.source, axes, depth)
            case _ if op.name in _ARITHMETIC:
                operands = (self.size(operand, elements.axes, depth) for operand in op.operands)
                found: Size | None = _ARITHMETIC[op.name](*operands)
                return found if found is not None and self.is_exact(found) else None
        number: int | None = constant_value(value)
        return number

    def is_exact(self, size: Size) -> bool:
        """Whether 64-bit arithmetic gives `size` without wrapping.

        Products of sizes count, and so does an index plus any integer, since that proves nothing.
        """
        low, high = symbolic.interval(size)
        return len(symbolic.terms(size)) <= MAX_TERMS and (
            symbolic.INT64[0] <= low <= high <= symbolic.INT64[1]
            or (-(2**64) < low < -(2**62) and 2**62 < high < 2**64)
            or (isinstance(size, Expr) and symbolic.variables(size) <= self._labels.keys())
        )

    def _unknown(self, elements: Varying, depth: int) -> Size:
        value, name = elements.value, f"%{len(self.meanings)}"
        parent = value.owner.owner if isinstance(value.owner, ir.Block) else None
        if isinstance(parent, func.FuncOp):
            name = "$" + tile.argument_attributes(value).get("tile.name", str(value.arg_number))
        self.meanings[name] = elements
        if isinstance(parent, tile.GridOp):
            self.limits[name] = self.size(parent.operands[value.arg_number], (), depth)
        elif isinstance(parent, scf.ForOp) and value.arg_number == 0:
            self.limits[name] = self.size(parent.upperBound, (), depth)
        known = self.ranges.of(value)
        return symbolic.variable(name, known.low, known.high)

    def _array_size(self, array: ir.BlockArgument, axis: int) -> Size:
        label = array.type.levels[0][axis]
        if isinstance(label, int):
            return label
        name = f"{array.arg_number}:{axis}" if label == "?" else label
        if name not in self._labels:
            known = size_range(array, axis)
            self.meanings[name] = Query(tile.SizeOp, array, axis)
            self._labels[name] = symbolic.variable(name, known.low, known.high)
        return self._labels[name]


def _by_size(function: str) -> Callable[[Size, Size], "Size | None"]:
    def divide(lhs: Size, rhs: Size) -> "Size | None":
        if not symbolic.is_at_most(1, rhs):
            return None
        match symbolic.terms(rhs):
            case (((Application("max", 1, divisor) | Application("max", divisor, 1),), 1),):
                rhs = divisor if symbolic.is_at_most(0, divisor) else rhs
        result: Size = symbolic.FUNCTIONS[function](lhs, rhs)
        return result

    return divide


_ARITHMETIC: dict[str, Callable[[Size, Size], "Size | None"]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": symbolic.minimum,
    "arith.maxsi": symbolic.maximum,
    "arith.floordivsi": _by_size("div"),
    "arith.divsi": lambda a, b: _by_size("div")(a, b) if symbolic.is_at_most(0, a) else None,
    "arith.remsi": lambda a, b: _by_size("mod")(a, b) if symbolic.is_at_most(0, a) else None,
}
