"""Small tools for walking and editing IR.

An op's hash follows its operands and types, so tables that outlive an edit are keyed by values.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright.core.mlir import func, ir, scf
from tilewright.ir import tile
from tilewright.ir.interface import Effect, rules


def blocks_of(op: ir.OpView) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def walk(root: ir.OpView, kind: Any = ir.OpView) -> list[Any]:
    """The ops of class `kind` inside `root`, in program order, parents first."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op.opview)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return [op for op in found[1:] if isinstance(op, kind)]


def values_in(root: ir.OpView) -> Iterator[ir.Value]:
    """Every value that is defined inside `root`."""
    for op in (root, *walk(root)):
        yield from (argument for block in blocks_of(op) for argument in block.arguments)
        if op is not root:
            yield from op.results


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around `op`, innermost first, up to and with its function."""
    while not isinstance(op, func.FuncOp):
        op = op.parent.opview
        yield op


def blocks_around(op: ir.OpView) -> list[ir.Block]:
    """Innermost first, up to and with the body of its function."""
    return [inner.operation.block for inner in [op, *ancestors(op)][:-1]]


def block_of(value: ir.Value) -> ir.Block:
    owner = value.owner
    return owner if isinstance(owner, ir.Block) else owner.operation.block


def is_defined_in(value: ir.Value, op: ir.OpView) -> bool:
    parent = block_of(value).owner
    return op == parent or op in ancestors(parent)


def is_on_host(value: ir.Value) -> bool:
    parent = block_of(value).owner
    return not any(isinstance(op, tile.GridOp) for op in (parent, *ancestors(parent)))


def is_elementwise(op: ir.OpView) -> bool:
    return rules(op).is_elementwise


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def terminator(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def next_op(op: ir.OpView) -> ir.OpView | None:
    following = ir.InsertionPoint.after(op).ref_operation
    return None if following is None else following.opview


def ties(value: ir.Value) -> list[ir.Value]:
    """A result of a loop or a branch, then a loop's variable, and then all that they may hold."""
    is_variable = isinstance(value.owner, ir.Block)
    op = value.owner.owner if is_variable else value.owner
    at = value.arg_number - 1 if is_variable else value.result_number
    ends = [terminator(block).operands[at] for block in blocks_of(op)]
    if isinstance(op, scf.ForOp):
        return [op.results[at], op.inner_iter_args[at], op.operands[3 + at], *ends]
    return [op.results[at], *ends]


def inputs_of(op: ir.OpView) -> list[ir.Value]:
    """The operands of `op`, and the values from outside that its regions use."""
    if not len(op.regions):
        return list(op.operands)
    own = set(values_in(op))
    return [value for user in (op, *walk(op)) for value in user.operands if value not in own]


def sources_of(
    values: Iterable[ir.Value], until: Callable[[ir.Value], bool] | None = None
) -> set[ir.Value]:
    """`values` and all that they are computed from, up to block arguments and `until`."""
    seen = set(values)
    pending = list(seen)
    while pending:
        owner = (value := pending.pop()).owner
        if not (isinstance(owner, ir.Block) or (until and until(value))):
            ops = (owner, *walk(owner)) if len(owner.regions) else (owner,)
            fresh = {operand for op in ops for operand in op.operands} - seen
            seen |= fresh
            pending += fresh
    return seen


@contextmanager
def before(op: ir.OpView) -> Iterator[None]:
    """Build ops just before `op`, at its location."""
    with ir.InsertionPoint(op), op.location:
        yield


def emit(name: str, result: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    """Build an upstream op with one result, many times faster than its constructor does."""
    return ir.Operation.create(name, [result], list(operands), attributes).result


def replace(op: ir.OpView, values: Iterable[ir.Value]) -> None:
    """Send the uses of `op`'s results to `values`. The op stays, for analyses may remember it."""
    for result, value in zip(op.results, values, strict=True):
        if value != result:  # MLIR would never return.
            result.replace_all_uses_with(value)


def substitute(root: ir.OpView, values: Mapping[ir.Value, ir.Value]) -> None:
    """Make the ops inside `root` use other values."""
    for op in walk(root):
        for position, operand in enumerate(op.operands):
            if operand in values:
                op.operands[position] = values[operand]


def erase(ops: Sequence[ir.OpView]) -> None:
    """Erase `ops`, which are in program order and are used only by each other."""
    for op in reversed(ops):
        op.erase()


def move_ops(ops: Iterable[ir.OpView], block: ir.Block) -> None:
    for op in list(ops):
        block.append(op)


def extend(
    op: ir.OpView, operands: Sequence[ir.Value] = (), results: Sequence[ir.Type] = ()
) -> ir.OpView:
    """Replace an upstream op with one that has more operands and results, and the same regions."""
    with before(op):
        longer = ir.Operation.create(
            op.name,
            [*op.results.types, *results],
            [*op.operands, *operands],
            dict(op.attributes.items()),
            regions=len(op.regions),
        ).opview
    for old, new in zip(op.regions, longer.regions, strict=True):
        for block in list(old.blocks):
            block.append_to(new)
    replace(op, list(longer.results)[: len(op.results)])
    return longer


def counted_loop(start: ir.Value, stop: ir.Value, step: ir.Value) -> scf.ForOp:
    """An `scf.for` that carries nothing yet."""
    loop = scf.ForOp(start, stop, step)
    with ir.InsertionPoint(loop.body):
        scf.YieldOp([])
    return loop


def rebuild_access(op: tile.AccessOp, **operands: Any) -> ir.OpView:
    """Replace a load, store or atomic with one whose named operands differ."""
    fields = {name: getattr(op, name) for name in ("array", "indices", "mask")}
    match op:
        case tile.LoadOp():
            fields |= {"tile": op.tile.type, "other": op.other}
        case tile.StoreOp():
            fields |= {"tile": op.tile}
        case tile.AtomicOp():
            fields |= {"previous": op.tile.type, "tile": op.tile}
            fields |= {"kind": op.kind, "compare": op.compare}
    with before(op):
        access = type(op)(**fields | operands)
    for name, attribute in op.attributes.items():
        if name not in access.attributes:
            access.attributes[name] = attribute
    replace(op, access.results)
    return access


def remove_dead_code(root: ir.OpView) -> None:
    """Erase the ops that no effect depends on, and stop updating dead variables of loops."""
    for op in reversed(walk(root)):
        if isinstance(op, scf.YieldOp) and isinstance(loop := op.parent.opview, scf.ForOp):
            for position, variable in enumerate(loop.inner_iter_args):
                if not is_used(loop.results[position]) and _feeds_only(variable, op, position):
                    op.operands[position] = variable
        elif is_removable(op) and not any(map(is_used, op.results)):
            op.erase()


def _feeds_only(value: ir.Value, end: ir.OpView, position: int) -> bool:
    """Whether all that is computed from `value` ends in one operand of `end`."""
    pending, seen = [value], set()
    while pending:
        for use in pending.pop().uses:
            if (use.owner == end and use.operand_number == position) or use.owner in seen:
                continue
            if not is_removable(use.owner):
                return False
            seen.add(use.owner)
            pending += use.owner.results
    return True


def is_removable(op: ir.OpView) -> bool:
    """Whether `op` only gives values, and has no control flow."""
    if (record := rules(op)).is_elementwise or record.is_control_flow:
        return record.is_elementwise
    return len(op.results) > 0 and Effect.WRITE not in record.effects(op)
