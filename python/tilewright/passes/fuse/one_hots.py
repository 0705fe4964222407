"""A sum along an axis on which only one element differs from the rest needs no pass.

The gradient of a loss has such a sum over each row of the logits.
"""

from tilewright.core import symbolic
from tilewright.core.guards import estimate
from tilewright.core.indexing import counters, row_major
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, element_of, shape_of, with_shape
from tilewright.passes.fuse.reading import size_value

MAX_OPS = 12


def sum_one_hots(graph: func.FuncOp) -> None:
    for op in rewriting.walk(graph, tile.ReduceOp):
        length = tile.array_shape(op.source.type)[op.axis.value]
        if (
            op.combiner.value != "addf"
            or estimate(length) < 2
            or dtype_of(op.source.type).bits < 32
        ):
            continue
        if (row := _Row(op)).is_one_hot(op.source) and row.index is not None:
            with rewriting.before(op):
                rewriting.replace(op, [row.total(length)])
            op.erase()


class _Row:
    def __init__(self, op: tile.ReduceOp) -> None:
        self._op, self._axis, self._ops = op, op.axis.value, 0
        self._shape = tile.array_shape(op.source.type)
        self._at = counters(self._shape)
        self._tests: list[ir.Value] = []
        self.index: ir.Value | None = None
        """The position of the element that differs."""

    def is_one_hot(self, value: ir.Value) -> bool:
        """Whether `value` varies along the axis through one comparison with its position."""
        if value in self._tests or self._is_constant(value):
            return True
        op, self._ops = value.owner, self._ops + 1
        if isinstance(op, ir.Block) or not rewriting.is_elementwise(op) or self._ops > MAX_OPS:
            return False
        is_equality = get_attribute(op, "predicate", None) == arith.CmpIPredicate.eq
        if isinstance(op, arith.CmpIOp) and is_equality and not self._tests:
            for position, index in op.operands, [*op.operands][::-1]:
                if self._is_position(position) and self._is_constant(index):
                    self._tests, self.index = [value], index
                    return True
        return all(map(self.is_one_hot, op.operands))

    def total(self, length: Size) -> ir.Value:
        assert self.index is not None
        index, hit, miss = self._first(self.index), self._where(True), self._where(False)
        count, zero = building.broadcast(size_value(length), index), building.filled(index, 0)
        is_inside = building.apply(
            "arith.andi",
            building.compare("sge", index, zero),
            building.compare("slt", index, count),
        )
        others = building.apply("arith.subi", count, building.filled(index, 1))
        others = rewriting.emit("arith.sitofp", miss.type, others)
        rest = building.apply("arith.mulf", others, miss)
        return building.apply("arith.addf", building.select(is_inside, hit, miss), rest)

    def _where(self, is_hit: bool, value: ir.Value | None = None) -> ir.Value:
        value = self._op.source if value is None else value
        shape = shape_of(self._op.result.type)
        if value in self._tests:
            return building.broadcast(constant(element_of(value.type), is_hit), shape)
        if self._is_constant(value):
            return self._first(value)
        operands = [self._where(is_hit, operand) for operand in value.owner.operands]
        copy = building.clone(value.owner, dict(enumerate(operands)))
        copy.result.set_type(with_shape(value.type, shape))
        return copy.result

    def _first(self, value: ir.Value) -> ir.Value:
        """The first element of each row."""
        shape = shape_of(self._op.result.type)
        if not shape_of(value.type):
            return building.broadcast(value, shape)
        strides = [step for axis, step in enumerate(row_major(self._shape)) if axis != self._axis]
        type = with_shape(value.type, shape)
        return create(tile.RestrideOp, [type], [value], offset=0, strides=strides).result

    def _is_constant(self, value: ir.Value) -> bool:
        names = set().union(*map(symbolic.variables, self._origin(value)[1]))
        return names.isdisjoint(symbolic.variables(self._at[self._axis]))

    def _is_position(self, value: ir.Value) -> bool:
        source, at = self._origin(value)
        is_wide = dtype_of(value.type).bits == 64
        return is_wide and isinstance(source.owner, tile.IotaOp) and at == (self._at[self._axis],)

    def _origin(self, value: ir.Value) -> tuple[ir.Value, tuple[Size, ...]]:
        """What `value` is a view of, and what its position there depends on."""
        at = self._at if shape_of(value.type) else ()
        while isinstance(op := value.owner, tile.VIEWS):
            value, at = op.source, tile.index_map(op)(at)
            if isinstance(op, tile.REGROUPINGS) and len(shape_of(value.type)) != 1:
                break
        return value, at
