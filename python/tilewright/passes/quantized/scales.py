"""`tile-factor-scales`: scales that a tile does not change along a dot's depth leave the dot."""

from functools import reduce

from tilewright.analysis.masks import NOWHERE, unmoved
from tilewright.analysis.scales import MIN_BLOCK, Scaled, scaled_operands, unscaled_dtype
from tilewright.analysis.separation import is_pointwise
from tilewright.analysis.symbols import Varying
from tilewright.core.mlir import func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.types import element_of, integer, scalar_type, shape_of, tile_type
from tilewright.passes.base import Pass
from tilewright.passes.remarks import remark
from tilewright.passes.runs.lines import Lines


class FactorScales(Pass, name="tile-factor-scales"):
    """Turn `dot(a * s, b * t)` into `dot(a, b) * s * t`, where `a` and `b` have 8 bits.

    The tensor cores then take both straight from memory. The scaled operands are never rounded.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        return any(map(scaled_operands, ir.get_ops_of_type(module, tile.DotOp)))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        lines = Lines(kernel)
        for dot in rewriting.walk(kernel, tile.DotOp):
            operands, depth = scaled_operands(dot), shape_of(dot.lhs.type)[-1]
            if operands and isinstance(depth, int):
                with rewriting.before(dot):
                    is_done = depth >= MIN_BLOCK and _factor(dot, operands, lines)
                if is_done:
                    remark(dot, "this dot takes its operands unscaled, and scales their product")
                else:
                    why = f"they change within a tile of {depth}, or that is under {MIN_BLOCK}"
                    remark(dot, f"the scales stay in this dot's operands: {why}")
        rewriting.remove_dead_code(kernel)


def _factor(dot: tile.DotOp, operands: tuple[Scaled, Scaled], lines: Lines) -> bool:
    shapes = [shape_of(value.type) for value in (dot.lhs, dot.rhs)]
    scales: list[Varying | None] = []
    for operand, shape in zip(operands, shapes, strict=True):
        steady = _Steady(lines, dot, shape, operand.depth)
        scales += map(steady.of, operand.scales)
    if None in scales:
        return False
    dtype, shape = unscaled_dtype(dot, operands[0]), shape_of(dot.tile.type)
    factors = [_placed(operand.narrow, own) for operand, own in zip(operands, shapes, strict=True)]
    if dtype.is_float:
        factors = [building.cast(factor, scalar_type(dtype)) for factor in factors]
    total = dot.tile.type if dtype.is_float else tile_type(shape, integer(32))
    product = rewriting.emit("tile.dot", total, *factors, building.filled(total, 0))
    if not dtype.is_float:
        product = rewriting.emit("arith.sitofp", dot.tile.type, product)
    # The fewer axes a scale has, the earlier it comes, and so the less often it is multiplied.
    ordered = sorted(filter(None, scales), key=lambda scale: len(scale.axes))
    wide = (_placed(Varying(building.cast(s.value, product), s.axes), shape) for s in ordered)
    scale = reduce(lambda a, b: building.apply("arith.mulf", a, b), wide)
    scaled = building.apply("arith.mulf", product, scale)
    rewriting.replace(dot, [building.apply("arith.addf", dot.accumulator, scaled)])
    return True


def _placed(elements: Varying, shape: tuple[int, ...]) -> ir.Value:
    order = sorted(range(len(elements.axes)), key=elements.axes.__getitem__)
    return building.broadcast(
        building.transpose(elements.value, order), shape, sorted(elements.axes)
    )


class _Steady:
    """Parts of an operand of this `shape` without its axis `depth`, if they are equal along it."""

    def __init__(self, lines: Lines, dot: tile.DotOp, shape: tuple[int, ...], depth: int) -> None:
        self._lines, self._shape, self._depth = lines, shape, depth
        self._emit = lines.emitter(dot, shape)
        self._known: dict[Varying, Varying | None] = {}

    def of(self, elements: Varying) -> Varying | None:
        elements = unmoved(elements, transposed=True)
        if elements not in self._known:
            self._known[elements] = self._derive(elements)
        return self._known[elements]

    def _derive(self, elements: Varying) -> Varying | None:
        value, op = elements.value, elements.value.owner
        sizes = zip(elements.axes, shape_of(value.type), strict=True)
        long = tuple(axis for axis, size in sizes if size != 1)
        if self._depth not in long and NOWHERE not in long:
            return self._emit.compact(value, elements.axes)
        if constant_value(value) is not None:
            return self._emit.constant(element_of(value.type), constant_value(value))
        # The dot's other factor ends where the axis does, so such a load needs no bounds.
        is_lookup = isinstance(op, tile.LoadOp) and tile.IN_BOUNDS in op.attributes
        if is_lookup:
            parts = [self._index(Varying(index, elements.axes)) for index in op.indices]
        elif is_pointwise(op) and len(op.results) == 1:
            parts = [self.of(Varying(operand, elements.axes)) for operand in op.operands]
        else:
            return None
        found = [part for part in parts if part is not None]
        if len(found) < len(op.operands) - is_lookup:
            return None
        axes = sorted({axis for part in found for axis in part.axes})
        shape = tuple(self._shape[axis] for axis in axes)
        placed = (_placed(Varying(p.value, tuple(map(axes.index, p.axes))), shape) for p in found)
        copy = building.clone(op, dict(enumerate(placed, is_lookup)))
        copy.result.set_type(tile_type(shape, element_of(value.type)))
        return Varying(copy.result, tuple(axes))

    def _index(self, index: Varying) -> Varying | None:
        line = self._lines.of(index, frozenset())
        if line is not None and self._depth not in self._lines.symbols.axes(line):
            return self._emit.size(line)
        return self.of(index)
