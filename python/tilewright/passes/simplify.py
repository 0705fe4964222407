"""`tile-simplify`: algebra, ranges and divisibility remove index arithmetic and masks.

A rule takes an op and gives the value that replaces it, or `None`. Each keeps every bit of every
result. What upstream's `canonicalize` can fold without knowing ranges is left to it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tilewright.analysis.ranges import Range, Ranges
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.rewriting import emit
from tilewright.ir.types import element_of, shape_of, with_shape
from tilewright.passes.base import Pass, expect_masked
from tilewright.passes.negations import sink_negations

Rule = Callable[[Any, Ranges], ir.Value | None]

ELEMENTWISE = "elementwise"
_RULES: dict[str, list[Rule]] = defaultdict(list)


class Simplify(Pass, name="tile-simplify"):
    """Remove index arithmetic and masks by algebra, ranges and divisibility.

    It never changes a float result.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-simplify would change which elements are out of bounds")
        sink_negations(kernel)
        ranges, obsolete = Ranges(), []
        for op in rewriting.walk(kernel):
            if isinstance(op, tile.AccessOp) and op.mask is not None and constant_value(op.mask):
                rewriting.rebuild_access(op, mask=None)
                obsolete.append(op)
            elif isinstance(op, tile.AssertOp) and constant_value(op.condition):
                obsolete.append(op)
            else:
                _simplify(op, ranges)
        rewriting.erase(obsolete)
        rewriting.remove_dead_code(kernel)


def _simplify(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    """Replace `op` if a rule applies, and go on with what the rule made."""
    is_upstream = not isinstance(op, tile.TileOp)
    is_arithmetic = is_upstream and rewriting.is_elementwise(op) and len(op.results) == 1
    for rule in (*_RULES.get(op.name, ()), *(_RULES[ELEMENTWISE] if is_arithmetic else ())):
        with rewriting.before(op):
            value = rule(op, ranges)
        if value is not None:
            is_new = not isinstance(value.owner, ir.Block) and not rewriting.is_used(value)
            rewriting.replace(op, [value])
            return _simplest(value, ranges) if is_new else value
    return None


def _simplest(value: ir.Value, ranges: Ranges) -> ir.Value:
    simpler = _simplify(value.owner, ranges)
    return value if simpler is None else simpler


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES[name].append(rule)
        return rule

    return register


def _operands(value: ir.Value, name: str) -> list[ir.Value]:
    """The operands of `value`'s op if it is a `name`, or else none."""
    owner = value.owner
    return list(owner.operands) if isinstance(owner, ir.OpView) and owner.name == name else []


@_rule(ELEMENTWISE, "tile.size", "tile.stride", "tile.iota")
def _single_value(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    element = element_of(op.result.type)
    if isinstance(op, arith.ConstantOp) or not isinstance(element, ir.IntegerType):
        return None
    known = ranges.of(op.result)
    return constant(op.result.type, known.low) if known.low == known.high else None


_CERTAIN: dict[str, Callable[[Range, Range], bool]] = {
    "slt": lambda a, b: a.high < b.low,
    "sle": lambda a, b: a.high <= b.low,
    "sgt": lambda a, b: a.low > b.high,
    "sge": lambda a, b: a.low >= b.high,
    "eq": lambda a, b: a.low == a.high == b.low == b.high,
    "ne": lambda a, b: a.high < b.low or a.low > b.high or _differ_in_low_bits(a, b),
}
_OPPOSITE = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt", "eq": "ne", "ne": "eq"}


def _differ_in_low_bits(a: Range, b: Range) -> bool:
    return b.low == b.high and b.low % a.multiple != 0


@_rule("arith.cmpi")
def _decided_comparison(op: arith.CmpIOp, ranges: Ranges) -> ir.Value | None:
    name, (a, b) = arith.CmpIPredicate(op.predicate.value).name, map(ranges.of, op.operands)
    if element_of(op.lhs.type).width == 1 or (name[0] == "u" and min(a.low, b.low) < 0):
        return None
    name = name.replace("u", "s")
    for answer, predicate in ((1, name), (0, _OPPOSITE[name])):
        if _CERTAIN[predicate](a, b):
            return constant(op.result.type, answer)
    return None


@_rule("arith.minsi", "arith.maxsi")
def _decided_extreme(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    for low, high in (op.operands, list(op.operands)[::-1]):
        if element_of(low.type).width > 1 and ranges.of(low).high <= ranges.of(high).low:
            return low if op.name == "arith.minsi" else high
    return None


@_rule("tile.reduce")
def _end_of_a_range(op: tile.ReduceOp, ranges: Ranges) -> ir.Value | None:
    """The least of `start + iota` is `start`, and the greatest is a tile further on."""
    terms = _operands(op.source, "arith.addi")
    if op.combiner.value not in ("minsi", "maxsi") or not terms or _may_wrap(op.source, ranges):
        return None
    for iota, spread in (terms, terms[::-1]):
        for start in _operands(spread, "tile.broadcast"):
            if isinstance(iota.owner, tile.IotaOp) and not shape_of(start.type):
                last = shape_of(iota.type)[0] - 1 if op.combiner.value == "maxsi" else 0
                return emit("arith.addi", start.type, start, constant(start.type, last))
    return None


@_rule("arith.cmpf")
def _same_as_itself(op: arith.CmpFOp, ranges: Ranges) -> ir.Value | None:
    """That is how a fold finds the elements in bounds. Once they are masked, it is just true."""
    is_true = op.lhs == op.rhs and op.predicate.value == arith.CmpFPredicate.UEQ
    return constant(op.result.type, 1) if is_true else None


@_rule("tile.reduce")
def _count(op: tile.ReduceOp, ranges: Ranges) -> ir.Value | None:
    is_count = op.combiner.value == "addf" and constant_value(op.source) == 1
    if not is_count or element_of(op.source.type).width < 32:
        return None
    return constant(op.result.type, shape_of(op.source.type)[op.axis.value])


@_rule("arith.andi", "arith.ori")
def _constant_mask(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    for mask, other in (op.operands, list(op.operands)[::-1]):
        if element_of(mask.type).width == 1 and (known := constant_value(mask)) is not None:
            return other if bool(known) == (op.name == "arith.andi") else mask
    return None


@_rule("arith.select")
def _constant_choice(op: arith.SelectOp, ranges: Ranges) -> ir.Value | None:
    known = constant_value(op.condition)
    return None if known is None else op.operands[1 if known else 2]


@_rule("arith.floordivsi")
def _natural_quotient(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    a, b = map(ranges.of, op.operands)
    return emit("arith.divsi", op.result.type, *op.operands) if a.low >= 0 < b.low else None


@_rule("arith.floordivsi", "arith.divsi")
def _exact_quotient(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    """`a * b / b` is `a`, unless the product wraps."""
    factors, divisor = _operands(op.operands[0], "arith.muli"), op.operands[1]
    for a, b in (factors, factors[::-1]) if factors else ():
        is_same = b == divisor or (constant_value(b) or 0) == constant_value(divisor)
        if is_same and ranges.of(b).low > 0 and not _may_wrap(op.operands[0], ranges):
            return a
    return None


def _may_wrap(value: ir.Value, ranges: Ranges) -> bool:
    return Range.of_width(element_of(value.type).width).within(ranges.of(value))


@_rule("arith.subi")
def _remainder(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    """`a - a / b * b` is `a % b`."""
    a, factors = op.operands[0], _operands(op.operands[1], "arith.muli")
    for quotient, b in (factors, factors[::-1]) if factors else ():
        if _operands(quotient, "arith.divsi") == [a, b]:
            return emit("arith.remsi", a.type, a, b)
    return None


@_rule("arith.remsi")
def _small_remainder(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    a, b = map(ranges.of, op.operands)
    return op.operands[0] if 0 <= a.low <= a.high < b.low else None


@_rule("tile.broadcast", "tile.reshape", "tile.transpose")
def _moved_constant(op: tile.ShapeOp, ranges: Ranges) -> ir.Value | None:
    if not isinstance(op.source.owner, arith.ConstantOp):
        return None
    return _splat(op.source, op.tile.type)


def _splat(value: ir.Value, type: ir.Type) -> ir.Value | None:
    """The constant `value` as another type of the same element, bit for bit."""
    attribute = value.owner.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr):
        if not attribute.is_splat:
            return None
        attribute = attribute.get_splat_value()
    if shape_of(type):
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return emit("arith.constant", type, value=attribute)


@_rule("tile.broadcast", "tile.reshape", "tile.transpose")
def _no_move(op: tile.ShapeOp, ranges: Ranges) -> ir.Value | None:
    order = from_attribute(op.order) if isinstance(op, tile.TransposeOp) else ()
    return op.source if op.source.type == op.tile.type and list(order) == sorted(order) else None


@_rule("tile.broadcast", "tile.reshape", "tile.transpose")
def _two_moves(op: tile.ShapeOp, ranges: Ranges) -> ir.Value | None:
    first, attributes = op.source.owner, {}
    if type(first) is not type(op):
        return None
    if isinstance(op, tile.BroadcastOp):
        attributes["axes"] = [from_attribute(op.axes)[a] for a in from_attribute(first.axes)]
    elif isinstance(op, tile.TransposeOp):
        attributes["order"] = [from_attribute(first.order)[a] for a in from_attribute(op.order)]
    return create(type(op), [op.tile.type], [first.source], **attributes).result


@_rule(ELEMENTWISE)
def _before_broadcast(op: ir.OpView, ranges: Ranges) -> ir.Value | None:
    """Compute once what is the same along an axis."""
    owners = [operand.owner for operand in op.operands]
    spread = [owner for owner in owners if not isinstance(owner, arith.ConstantOp)]
    if not spread or not all(isinstance(owner, tile.BroadcastOp) for owner in spread):
        return None
    axes, shape = spread[0].axes, shape_of(spread[0].source.type)
    if any((owner.axes, shape_of(owner.source.type)) != (axes, shape) for owner in spread):
        return None
    operands = [
        owner.source if owner in spread else _splat(value, with_shape(value.type, shape))
        for owner, value in zip(owners, op.operands, strict=True)
    ]
    if any(operand is None for operand in operands):
        return None
    type = with_shape(op.result.type, shape)
    small = emit(op.name, type, *operands, **dict(op.attributes.items()))
    small = _simplest(small, ranges)
    return create(tile.BroadcastOp, [op.result.type], [small], axes=axes).result
