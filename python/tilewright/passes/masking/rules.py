"""The out-of-bounds rule of each op without control flow: the table of docs/out-of-bounds.md."""

from collections.abc import Callable
from typing import Any

from tilewright.analysis.involvement import bound_axes, index_axes
from tilewright.analysis.masks import as_bound
from tilewright.analysis.symbols import Varying
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import interface, rewriting, tile
from tilewright.ir.building import compare, filled, select
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.interface import Axes, Kind
from tilewright.ir.locations import error_at
from tilewright.ir.types import element_of, integer, shape_of, with_element
from tilewright.passes.emitter import Emitter
from tilewright.passes.masking.regrouping import regroup
from tilewright.passes.masking.state import Conditions, Masks, by_axes, distinct, moved

Rule = Callable[[Masks, Any], None]
_RULES: dict[type, Rule] = {}


def apply(masks: Masks, op: ir.OpView) -> None:
    rules = interface.rules(op)
    if rule := _RULES.get(type(op)):
        rule(masks, op)
    elif rules.out_of_bounds == "spreads":
        (_spread if rules.indexing == Axes.aligned else _follow_axes)(masks, op)
    elif rules.out_of_bounds == "own" and not op.has_trait(ir.IsTerminatorTrait):
        raise error_at(op, f"tile-mask-padding has no rule for {op.name}")


def _spread(masks: Masks, op: ir.OpView) -> None:
    for result in op.results:
        masks.set(result, masks.of(*op.operands))
    if interface.rules(op).keeps_zero:
        masks.zeros[op.result] = masks.zeros.get(op.operands[0], ())


def _follow_axes(masks: Masks, op: ir.OpView) -> None:
    """Conditions move with their axes. One on an axis that is combined selects the identity."""
    axes, operands = interface.axes(op), list(op.operands)
    if Kind.INDIVISIBLE in axes.kinds:
        raise error_at(op, f"{op.name} needs a rule of its own for out-of-bounds elements")
    for position, operand in enumerate(operands):
        for axis in axes.along(Kind.REDUCED, position) + axes.along(Kind.SCANNED, position):
            zeros = masks.zeros.get(operand, ()) if op.identity == 0 else ()
            applied = tuple(c for c in _split(masks, op, [operand], axis)[0] if c not in zeros)
            op.operands[position] = masks.select(op, applied, op.operands[position], op.identity)

    def carried(position: int, result: ir.OpResult, conditions: Conditions) -> Conditions:
        places = axes.places(position, result.result_number)
        kept = (c for c in conditions if places.keys() >= set(c.axes))
        return tuple(moved(masks.emitter(op, result), c, places) for c in kept)

    for y in op.results:
        masks.set(y, [c for n, x in enumerate(operands) for c in carried(n, y, masks.of(x))])
    if interface.rules(op).keeps_zero:
        masks.zeros[op.result] = carried(0, op.result, masks.zeros.get(operands[0], ()))


def _rule(*op_classes: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_classes, rule))
        return rule

    return register


@_rule(arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp, arith.RemSIOp, arith.RemUIOp)
def _divide(masks: Masks, op: ir.OpView) -> None:
    """Upstream takes a divisor to be nonzero, and folds `x // x` to 1. Here `x // 0` is 0."""
    _spread(masks, op)
    divisor = op.operands[1]
    if (known := masks.symbols.ranges.of(divisor)).low <= 0 <= known.high:
        with rewriting.before(op):
            is_zero = compare("eq", divisor, filled(divisor, 0))
            op.operands[0] = select(is_zero, filled(divisor, 0), op.operands[0])
            op.operands[1] = select(is_zero, filled(divisor, 1), divisor)


@_rule(func.CallOp)
def _call(masks: Masks, op: func.CallOp) -> None:
    raise error_at(op, "tile-mask-padding cannot see through a call", "run tile-inline first")


@_rule(tile.LoadOp, tile.StoreOp, tile.AtomicOp)
def _access(masks: Masks, op: tile.AccessOp) -> None:
    if isinstance(op.array.type, tile.PointerType):
        raise error_at(op, "tile-mask-padding needs views", "run it before tile-lower-views")
    emit, padding = masks.emitter(op, op.tile), masks.padding(op.tile, op)
    skipped = masks.of(op.array)
    if isinstance(op, tile.LoadOp):
        skipped += masks.of(*op.indices, op.mask)
    elif op.indices or isinstance(op, tile.AtomicOp):
        skipped += masks.of(*op.operands)
    may_miss = len(op.results) and tile.IN_BOUNDS not in op.attributes
    inside = _inside_view(masks, op, emit) if may_miss else ()
    if off := skipped + (padding if op.indices else ()):
        own = [] if op.mask is None else [emit.compact(op.mask)]
        access = rewriting.rebuild_access(op, mask=emit.spread(emit.all([*own, *off])))
        masks.replace(op, access.results)
        op = access
    for result in op.results:
        masks.set(result, skipped + inside)
    if isinstance(op, tile.LoadOp) and (op.other is None or constant_value(op.other) == 0):
        masks.zeros[op.tile] = skipped + inside + padding


def _inside_view(masks: Masks, op: tile.AccessOp, emit: Emitter) -> Conditions:
    conditions: list[Varying] = []
    not_padding: list[Varying] = []
    padded_axes: set[int] = set()
    if isinstance(op, tile.LoadOp) and op.indices and op.mask is not None:
        # A mask guards the indices: where it is off, they may be anything.
        not_padding, padded_axes = [emit.compact(op.mask)], set(index_axes(op.mask))
    access = masks.symbols.access(op, masks.shape(op.tile))
    for bound, axes in zip(access.bounds, bound_axes(op, access.layout), strict=True):
        checks = emit.inside(bound)
        if bound.padding:
            not_padding += checks
            padded_axes |= axes
            continue
        if not_padding:
            checks = [emit.any([c, emit.negate(emit.all(not_padding))]) for c in checks]
        conditions += [emit.involving(check, axes | padded_axes) for check in checks]
    return tuple(conditions)


@_rule(tile.ReshapeOp)
def _reshape(masks: Masks, op: tile.ReshapeOp) -> None:
    kept, old, new = masks.axis_maps[op.tile]
    before, after = masks.emitter(op, op.source), masks.emitter(op, op.tile)
    sizes = [masks.shape(op.source)[a] for a in old], [masks.shape(op.tile)[a] for a in new]

    def move(elements: Varying) -> Varying:
        if not set(elements.axes) & set(old):
            return moved(after, elements, kept)
        axes = tuple(sorted({*elements.axes, *old}))
        value = regroup(masks, op, before.spread(elements, axes), axes.index(old[0]), *sizes)
        return Varying(value, tuple(sorted({*(kept[a] for a in axes if a in kept), *new})))

    conditions, result = [*map(move, masks.of(op.source))], op.tile
    if not old:
        masks.zeros[result] = tuple(map(move, masks.zeros.get(op.source, ())))
    elif any(size & (size - 1) for group in sizes for size in group):
        whole = regroup(
            masks, op, op.source, old[0], masks.shape(op.source)[old[0] : old[-1] + 1], sizes[1]
        )
        with rewriting.before(op):
            result = create(tile.ReshapeOp, [op.tile.type], [whole]).result
        masks.replace(op, [result])
    masks.set(result, conditions)


@_rule(tile.GatherOp)
def _gather(masks: Masks, op: tile.GatherOp) -> None:
    axis, indices = op.axis.value, op.indices
    source, emit = masks.emitter(op, op.source), masks.emitter(op, op.tile)
    size, known = masks.shape(op.source)[axis], masks.symbols.ranges.of(indices)
    conditions = [*masks.of(indices), *(c for c in masks.of(op.source) if axis not in c.axes)]
    picked: list[Varying] = []
    if known.low < 0 or known.high >= size:
        limit = emit.constant(element_of(indices.type), size)
        in_range = emit.compare("ult", emit.compact(indices), limit)
        op.operands[1] = masks.select(op, (in_range,), indices, 0)
        picked.append(in_range)
    if along := [c for c in masks.of(op.source) if axis in c.axes]:
        type, keep = with_element(op.tile.type, integer(1)), source.spread(source.all(along))
        picked.append(emit.compact(emit.op(tile.GatherOp, type, keep, op.indices, axis=axis)))
    if picked:
        # An index that is out of bounds may hold anything, so it decides nothing.
        check = emit.any([emit.all(picked), *map(emit.negate, masks.of(indices))])
        conditions.append(emit.involving(check, range(len(emit.shape))))
    masks.set(op.tile, conditions)


def _split(masks: Masks, op: ir.OpView, values: list[ir.Value], axis: int) -> tuple[Any, Any]:
    """The conditions that combining along `axis` applies, and those that it passes on."""
    conditions, is_unit = masks.of(*values), shape_of(values[0].type)[axis] == 1
    applied = [c for c in conditions if axis in c.axes or is_unit]
    applied += [c for c in masks.padding(values[0], op) if axis in c.axes]
    return tuple(applied), [c for c in conditions if axis not in c.axes]


def _without(condition: Varying, axis: int) -> Varying:
    return Varying(condition.value, tuple(a - (a > axis) for a in condition.axes if a != axis))


@_rule(tile.ReduceWithOp, tile.ScanWithOp)
def _combine_with(masks: Masks, op: tile.CustomCombinerOp) -> None:
    sources, axis = list(op.operands), op.axis.value
    applied, passed = _split(masks, op, sources, axis)
    emit, results = masks.emitter(op, sources[0]), list(op.results)
    conditions = masks.of(*sources)
    if isinstance(op, tile.ReduceWithOp):
        keep = emit.all(applied)
        if set(applied) & set(conditions) and axis in keep.axes:
            type = emit.type([a for a in keep.axes if a != axis], integer(1))
            at = keep.axes.index(axis)
            some = emit.op(tile.ReduceOp, type, keep.value, combiner="ori", axis=at)
            passed.append(Varying(some, keep.axes))
        conditions = tuple(_without(c, axis) for c in passed)
    if applied:
        results = _skipping(op, emit.spread(emit.all(applied)))
        masks.replace(op, results)
    for result in results:
        masks.set(result, conditions)


def _skipping(op: tile.CustomCombinerOp, keep: ir.Value) -> list[ir.Value]:
    """The results of `op` with one more operand, which says whether an element counts."""
    count, flag, body = len(op.operands), integer(1), op.body.blocks[0]
    types = [*op.results.types, with_element(op.results[0].type, flag)]
    attributes = {
        name: op.attributes[name] for name in ("axis", "reverse") if name in op.attributes
    }
    with rewriting.before(op):
        longer = create(type(op), types, [*op.operands, keep], **attributes)
    types = [*body.arguments.types[:count], flag]
    block = longer.body.blocks.append(*types * 2, arg_locs=[op.location] * 2 * len(types))
    (*left, has_left), (*right, has_right) = (
        block.arguments[: count + 1],
        block.arguments[count + 1 :],
    )
    for old, new in zip(body.arguments, left + right, strict=True):
        old.replace_all_uses_with(new)
    *ops, end = body.operations
    rewriting.move_ops(ops, block)
    with ir.InsertionPoint(block):
        values = []
        for both, a, b in zip(end.operands, left, right, strict=True):
            if_right = rewriting.emit("arith.select", b.type, has_left, both, b)
            values.append(rewriting.emit("arith.select", a.type, has_right, if_right, a))
        create(tile.YieldOp, [], [*values, rewriting.emit("arith.ori", flag, has_left, has_right)])
    return list(longer.results)[:count]


@_rule(tile.TopKOp)
def _topk(masks: Masks, op: tile.TopKOp) -> None:
    operands, rows = list(op.operands), set(range(op.batch_rank))
    conditions = [*masks.of(*op.inits), *(c for c in masks.of(*operands) if rows >= set(c.axes))]
    for first in (0, 2):
        pair = operands[first : first + 2]
        along = range(len(rows), len(shape_of(pair[0].type)))
        applied = distinct(c for axis in along for c in _split(masks, op, pair, axis)[0])
        for position, number in enumerate(op.vacancy, first):
            op.operands[position] = masks.select(op, applied, operands[position], number)
    for result in op.results:
        masks.set(result, conditions)


@_rule(tile.DotOp)
def _dot(masks: Masks, op: tile.DotOp) -> None:
    factors = [op.lhs, op.rhs]
    depths = [len(shape_of(op.tile.type)) - 1, len(shape_of(op.tile.type)) - 2]
    splits = [_split(masks, op, [value], axis) for value, axis in zip(factors, depths, strict=True)]
    for side, (value, axis) in enumerate(zip(factors, depths, strict=True)):
        # Zero times an infinity is not zero, so where one factor ends the other has to end too.
        others = [c for c in splits[1 - side][0] if set(c.axes) <= {depths[1 - side]}]
        applied = distinct(
            [*splits[side][0], *(Varying(c.value, (axis,) * len(c.axes)) for c in others)]
        )
        needed = tuple(c for c in applied if c not in masks.zeros.get(value, ()))
        op.operands[side] = masks.select(op, needed, value, 0)
    masks.set(op.tile, [*splits[0][1], *splits[1][1], *masks.of(op.accumulator)])


@_rule(tile.MaskOp)
def _mask(masks: Masks, op: tile.MaskOp) -> None:
    emit = masks.emitter(op, op.tile)
    keep = emit.compact(op.keep)
    # In the form that a load gives it, it can be recognised as the same condition.
    bound = as_bound(keep, masks.symbols)
    checks = [keep] if bound is None else emit.inside(bound)
    masks.set(op.tile, [*masks.of(op.source, op.keep), *checks])
    masks.zeros[op.tile] = masks.zeros.get(op.source, ())
    masks.bypass(op)


@_rule(tile.FillOp)
def _fill(masks: Masks, op: tile.FillOp) -> None:
    op.operands[0] = masks.select(op, masks.of(op.source), op.source, op.other)
    masks.bypass(op)


@_rule(tile.MergeOp)
def _merge(masks: Masks, op: tile.MergeOp) -> None:
    emit = masks.emitter(op, op.tile)
    new, old = by_axes(masks.of(op.source)), by_axes(masks.of(op.previous))
    conditions: list[Varying] = []
    for axes in (axes for axes in new if axes in old):
        if set(old[axes]) <= set(new[axes]):
            conditions += old[axes]
        else:
            conditions.append(emit.any([emit.all(new[axes]), emit.all(old[axes])]))
    masks.set(op.tile, conditions)
    op.operands[0] = masks.select(op, masks.of(op.source), op.source, op.previous)
    masks.bypass(op)


@_rule(tile.AssertOp)
def _assert(masks: Masks, op: tile.AssertOp) -> None:
    conditions = masks.of(op.condition) + masks.padding(op.condition, op)
    op.operands[0] = masks.select(op, conditions, op.condition, 1)
