"""What a kernel gives when it is run on one shard of an axis."""

from collections.abc import Collection, Iterable

from tilewright.analysis.accesses import array_of
from tilewright.core.mlir import func, ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Kind, extents, runs_on_host
from tilewright.ir.rewriting import is_on_host, walk
from tilewright.ir.types import dtype_of, shape_of

_MOVES = tile.BroadcastOp, tile.TransposeOp, tile.ReshapeOp
_SUMS = "arith.addf", "arith.subf", "arith.addi", "arith.subi"
_PRODUCTS = "arith.mulf", "arith.muli"
_SCALINGS = "arith.negf", "arith.extf", "arith.truncf", "arith.divf"
"""These are linear in their first operand."""


class NeedsAll(Exception):  # noqa: N818 (it is an answer)
    """Something depends on all of the axis, other than by a sum."""


def partial_sums(
    kernel: func.FuncOp,
    label: str,
    indexable: Collection[int],
    sizes: Iterable[ir.Value],
    offset: ir.Value,
) -> set[int]:
    """The arguments that get only a shard's terms of a sum. The others get that shard's elements.

    `indexable` are the arguments that have the axis, if the body may index it. `sizes` are the
    values that differ on a shard. Coordinates are right where `offset` is added.
    """
    labels = _axes_sized_by(sizes) | {label}
    partial, results, others = set[ir.Value](), set[int](), set[int]()
    for op in walk(kernel):
        if isinstance(op, tile.IotaOp) and (own := shape_of(op.tile.type)[0]) in labels:
            _check_coordinates(op.tile, own, offset if own == label else None)
        if isinstance(op, tile.AccessOp) and array_of(op) in indexable and not _walks(op, label):
            raise NeedsAll
        combined = labels.intersection(extents(op, Kind.REDUCED, Kind.SCANNED, Kind.INDIVISIBLE))
        marks = [operand in partial for operand in op.operands]
        if combined - {label}:
            raise NeedsAll
        if isinstance(op, tile.StoreOp) and any(marks):
            if op.indices or op.mask is not None:
                raise NeedsAll
            results.add(array_of(op))
        elif isinstance(op, tile.StoreOp) and not combined:
            others.add(array_of(op))
        elif combined or any(marks):
            if not _is_linear(op, marks, is_summed=bool(combined)):
                raise NeedsAll
            partial.update(op.results)
    if results & others:  # Each shard would add all of another piece of that result.
        raise NeedsAll
    return results


def _axes_sized_by(sizes: Iterable[ir.Value]) -> set[int | str]:
    """A shard's size may shape views, axes and the grid. It must reach no element."""
    pending, labels = list(sizes), set[int | str]()
    while pending:
        for user in (use.owner.opview for use in pending.pop().uses):
            if isinstance(user, tile.AxisOp):
                labels.add(user.label.value)
            elif isinstance(user, tile.AssertOp):
                if not isinstance(user.parent.opview, func.FuncOp):
                    raise NeedsAll
            elif not isinstance(user, tile.GridOp | tile.ViewOp):
                if not (runs_on_host(user) and all(map(is_on_host, user.results))):
                    raise NeedsAll
                pending += user.results
    return labels


def _check_coordinates(value: ir.Value, label: int | str, offset: ir.Value | None) -> None:
    """A shard's own may only index the axis that they count."""
    for user in (use.owner.opview for use in value.uses):
        if isinstance(user, _MOVES):
            _check_coordinates(user.tile, label, offset)
        elif isinstance(user, tile.AccessOp):
            walked = zip(user.indices, user.array.type.levels[0], strict=False)
            count = sum(index == value and axis == label for index, axis in walked)
            if count != list(user.operands).count(value):
                raise NeedsAll
        elif user.name != "arith.addi" or offset not in map(_unmoved, user.operands):
            raise NeedsAll


def _walks(op: tile.AccessOp, label: str) -> bool:
    """Any other element of the axis, such as its first, may be on another shard."""
    if label not in (axes := op.array.type.levels[0]):
        return False
    along = (_unmoved(x) for x, axis in zip(op.indices, axes, strict=False) if axis == label)
    return all(isinstance(x.owner, tile.IotaOp) and shape_of(x.type) == (label,) for x in along)


def _is_linear(op: ir.OpView, marks: list[bool], *, is_summed: bool) -> bool:
    """Whether the shards' results add up, given which operands do."""
    adds = [is_partial or _is_zero(x) for x, is_partial in zip(op.operands, marks, strict=True)]
    if isinstance(op, tile.ReduceOp):
        return get_attribute(op, "combiner") in ("addf", "addi") and sum(marks) + is_summed == 1
    if isinstance(op, tile.DotOp):
        return sum(marks[:2]) + is_summed == 1 and adds[2]
    if is_summed or any(dtype_of(x.type).bits < 16 for x in op.results):
        return False
    if op.name in _SUMS:
        return all(adds)
    is_scaled = op.name in _SCALINGS or isinstance(op, _MOVES)
    return sum(marks) == 1 and (op.name in _PRODUCTS or (is_scaled and marks[0]))


def _unmoved(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, _MOVES):
        value = value.owner.source
    return value


def _is_zero(value: ir.Value) -> bool:
    return bool(constant_value(_unmoved(value)) == 0)
