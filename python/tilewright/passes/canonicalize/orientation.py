"""Turning what passes between two dots so that it enters the second from the left.

The tensor cores take only a left operand from registers, and rows are cheap to reduce. So
`trans(f(k @ trans(q))) @ v` becomes `f(q @ trans(k)) @ v`, and so does `trans(v) @ f(...)`. For
the same reason, `x @ unpack(w)` becomes `trans(trans(unpack(w)) @ trans(x))`.

A scan's matrix of states is turned too, if it is then summed along its last axis. Triton spreads
that axis over the threads of a warp, so each element would cost several shuffles.
"""

from tilewright.analysis.accesses import is_unpacked
from tilewright.analysis.reductions import reduced_axis
from tilewright.analysis.scales import scaled_operands
from tilewright.analysis.separation import is_move, is_pointwise
from tilewright.core.mlir import func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import from_attribute, to_attribute
from tilewright.ir.types import dtype_of, shape_of, with_shape


def orient_dots(kernel: func.FuncOp) -> bool:
    """Whether it changed anything."""
    is_changed = False
    for dot in rewriting.walk(kernel, tile.DotOp):
        values, users = _between(dot)
        products = [use for use in users if not _is_across(use.owner)]
        if products and all(map(_is_turned, products)):
            _turn(dot.operation.block, values)
            is_changed = True
        elif _unpacks_on_the_right(dot):
            with rewriting.before(dot):
                (product,) = _like(dot, [_swapped(dot.operands[at], 0) for at in (1, 0, 2)])
                rewriting.replace(dot, [_swapped(product)])
            is_changed = True
    return is_changed


def _unpacks_on_the_right(dot: tile.DotOp) -> bool:
    """As with quantised weights, where nothing else prefers the dot the way that it is."""
    if not reduced_axis(dot) or not isinstance(dot.parent.opview, tile.GridOp | func.FuncOp):
        return False
    if is_unpacked(dot.lhs) or not is_unpacked(dot.rhs) or scaled_operands(dot):
        return False
    is_first = not any(isinstance(v.owner, tile.DotOp) for v in rewriting.sources_of([dot.lhs]))
    users = (use.owner for use in _between(dot)[1])
    return is_first and all(isinstance(op, tile.AccessOp) or is_move(op) for op in users)


def orient_scans(kernel: func.FuncOp) -> bool:
    """Whether it changed anything."""
    is_changed = False
    for scan in rewriting.walk(kernel, tile.ScanOp | tile.ScanWithOp):
        shape, (values, users) = shape_of(scan.results[0].type), _between(scan)
        reduced = {shape[use.owner.axis.value] for use in users if _is_across(use.owner)}
        is_matrix = scan.axis.value < len(shape) - 2 and isinstance(shape[-2], str)
        if is_matrix and reduced == {shape[-1]} and all(map(_has_no_layout, scan.operands)):
            _turn(scan.operation.block, values)
            is_changed = True
    return is_changed


def _has_no_layout(value: ir.Value, patience: int = 8) -> bool:
    """Whether it is computed from broadcasts alone, and so is as cheap to make either way round."""
    op = value.owner
    if patience and is_pointwise(op):
        return all(_has_no_layout(operand, patience - 1) for operand in op.operands)
    return isinstance(op, tile.BroadcastOp)


def _between(dot: ir.OpView) -> tuple[set[ir.Value], list[ir.OpOperand]]:
    """What elementwise ops make of the results of a dot or a scan, and the other uses of that."""
    values, pending, users = set(dot.results), list(dot.results), []
    for other in dot.operation.block.operations if isinstance(dot, tile.DotOp) else ():
        if (
            isinstance(other, tile.DotOp)
            and other != dot
            and not _reach(other).isdisjoint(_reach(dot))
        ):
            values.add(other.tile)
            pending.append(other.tile)
    while pending:
        for use in pending.pop().uses:
            if not is_pointwise(use.owner) or use.owner.operation.block != dot.operation.block:
                users.append(use)
            elif use.owner.result not in values:
                values.add(use.owner.result)
                pending.append(use.owner.result)
    is_local = all(use.owner.operation.block == dot.operation.block for use in users)
    return values, users if is_local else []


def _reach(dot: tile.DotOp) -> set[ir.Value]:
    values, pending = {dot.tile}, [dot.tile]
    while pending:
        fresh = {u.owner.results[0] for u in pending.pop().uses if is_pointwise(u.owner)} - values
        values |= fresh
        pending += fresh
    return values


def _is_across(op: ir.OpView) -> bool:
    return isinstance(op, tile.ReduceOp) and op.axis.value >= len(shape_of(op.source.type)) - 2


def _is_turned(use: ir.OpOperand) -> bool:
    """Whether it goes into a dot over a whole axis, transposed or from the right."""
    if isinstance(use.owner, tile.DotOp):
        return use.operand_number == 1 and reduced_axis(use.owner) is not None
    pending = list(use.owner.result.uses) if _is_swap(use.owner) else []
    while pending:
        user, position = pending[-1].owner, pending.pop().operand_number
        if isinstance(user, tile.DotOp) and position == 0 and reduced_axis(user):
            return True
        pending += user.result.uses if len(user.operands) == 1 and is_pointwise(user) else []
    return False


def _turn(block: ir.Block, values: set[ir.Value]) -> None:
    turned: dict[ir.Value, ir.Value] = {}

    def of(value: ir.Value) -> ir.Value:
        return turned[value] if value in turned else _swapped(value)

    for op in list(block.operations):
        if values.isdisjoint([*op.operands, *op.results]):
            continue
        with rewriting.before(op):
            if _is_swap(op):
                rewriting.replace(op, [of(op.source)])
            elif _is_across(op):
                op.operands[0], rank = of(op.source), len(shape_of(op.source.type))
                op.attributes["axis"] = to_attribute(_swap(rank)[op.axis.value])
            elif isinstance(op, tile.DotOp) or not values.isdisjoint(op.results):
                order = (1, 0, 2) if isinstance(op, tile.DotOp) else range(len(op.operands))
                results = _like(op, [of(op.operands[at]) for at in order])
                turned.update(zip(op.results, results, strict=True))
                if values.isdisjoint(op.results):
                    rewriting.replace(op, map(_swapped, results))
            else:
                for at, value in enumerate(op.operands):
                    op.operands[at] = _swapped(turned[value]) if value in turned else value


def _swapped(value: ir.Value, patience: int = 4) -> ir.Value:
    """`value` with its last two axes exchanged."""
    op, order = value.owner, _swap(len(shape_of(value.type)))
    if not order:
        return value
    if _is_swap(op):
        return op.source
    if isinstance(op, tile.BroadcastOp):
        targets = [order[axis] for axis in from_attribute(op.axes)]
        source = building.transpose(op.source, sorted(range(len(targets)), key=targets.__getitem__))
        return building.broadcast(source, _swapped_shape(value), sorted(targets))
    # A mask that is made of coordinates costs less to make again than to transpose.
    is_mask = patience > 0 and not dtype_of(value.type).is_float
    if is_pointwise(op) and len(op.operands) and (is_mask or _has_no_layout(value)):
        return _like(op, [_swapped(operand, patience - 1) for operand in op.operands])[0]
    return building.transpose(value, order)


def _like(op: ir.OpView, operands: list[ir.Value]) -> list[ir.Value]:
    results = list(building.clone(op, dict(enumerate(operands))).results)
    for result in results:
        result.set_type(with_shape(result.type, _swapped_shape(result)))
    return results


def _is_swap(op: ir.OpView | ir.Block) -> bool:
    is_transpose = isinstance(op, tile.TransposeOp)
    return is_transpose and list(from_attribute(op.order)) == _swap(len(shape_of(op.tile.type)))


def _swap(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else []


def _swapped_shape(value: ir.Value) -> list[int | str]:
    shape = shape_of(value.type)
    return [shape[axis] for axis in _swap(len(shape))]
