"""Finding the reductions, dots and stores that can share one loop."""

from collections.abc import Collection

from tilewright.analysis.accesses import array_of, can_move, written_arguments
from tilewright.analysis.reductions import reduced_axis
from tilewright.core.mlir import ir
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Effect, effects
from tilewright.passes.tiling.cutting import Cutter


def gather_group(
    first: ir.OpView, pending: list[ir.OpView], cutter: Cutter, walked: Collection[str]
) -> tuple[list[ir.OpView], list[ir.OpView]]:
    """Take from `pending`, the rest of the block in reverse, all that can join `first`.

    Give the ops that reduce the same axis and need none of each other's results. Also give what
    they need, which stood among them and now stands before them. Assertions along it join too,
    and so do stores, if it is scanned or has been `walked` before.
    """
    members, late, early = [first], set(first.results), []
    axis, root = reduced_axis(first), [*rewriting.ancestors(first)][-1]
    written = written_arguments(root)
    is_scanned = axis is not None and cutter.axes[axis].is_reversed is not None
    # A store would keep a dot's loop from being pipelined.
    takes_stores = is_scanned or (axis in walked and not rewriting.walk(root, tile.DotOp))
    for op in reversed(pending):
        ends = cutter.streams(op.operands) and len(op.results) and not cutter.streams(op.results)
        if isinstance(op, tile.AxisOp):
            break
        if _checked_axis(op, cutter) == axis and op.condition not in late:
            members.append(op)
        elif isinstance(op, tile.StoreOp):
            is_ready = cutter.streams(op.operands) == [axis] and late.isdisjoint(op.operands)
            members += [op] * (takes_stores and is_ready and _is_only_access(op, root))
        elif not late.isdisjoint(rewriting.inputs_of(op)) or not can_move(op, written):
            late.update(op.results)
            takes_stores &= rewriting.is_removable(op)
        elif ends:
            late.update(op.results)
            members += [op] * (reduced_axis(op) == axis)
        elif not cutter.streams(op.results):
            early.append(op)
    needed = rewriting.sources_of(value for op in members for value in rewriting.inputs_of(op))
    hoisted = [op for op in early if not needed.isdisjoint(op.results)]
    for op in hoisted:
        op.move_before(first)
    for op in (*members[1:], *hoisted):
        pending.remove(op)
    return members, hoisted


def postpone(op: ir.OpView, pending: list[ir.OpView], cutter: Cutter) -> bool:
    """Move an assertion behind the next reduction along its axis, whose loop it will then share."""
    if (axis := _checked_axis(op, cutter)) is None:
        return False
    for later in reversed(pending):
        if Effect.OUTPUT in effects(later) or (len(later.regions) and not reduced_axis(later)):
            break
        if reduced_axis(later) == axis and not cutter.streams(later.results):
            op.move_after(later)
            pending.insert(pending.index(later), op)
            return True
    return False


def joins_next_store(stores: list[ir.OpView], pending: list[ir.OpView], cutter: Cutter) -> bool:
    """Whether `stores` can wait for the next one in `pending`, and then share its loops."""
    if not isinstance(stores[-1], tile.StoreOp):
        return False
    arrays = set(map(array_of, stores))
    for op in reversed(pending):
        if isinstance(op, tile.StoreOp):
            is_alike = cutter.streams(op.operands) == cutter.streams(stores[0].operands)
            return is_alike and array_of(op) not in arrays
        if not can_move(op, arrays):
            break
    return False


def _is_only_access(store: tile.StoreOp, root: ir.OpView) -> bool:
    accesses = rewriting.walk(root, tile.AccessOp)
    return all(op == store or array_of(op) != array_of(store) for op in accesses)


def _checked_axis(op: ir.OpView, cutter: Cutter) -> str | None:
    axes = cutter.streams(op.operands) if isinstance(op, tile.AssertOp) else []
    return axes[0] if len(axes) == 1 else None
