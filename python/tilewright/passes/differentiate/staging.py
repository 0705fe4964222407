"""A factor that every tile of a wide result would compute again goes through scratch, in chunks.

The logits of a linear layer are such a factor. One kernel writes a chunk of them, and the dots
that need it are then plain matrix products.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.analysis.axes import labels_of
from tilewright.analysis.separation import unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.terms import Term
from tilewright.ir.types import dtype_of, shape_of
from tilewright.passes.differentiate.joint import WIDE, Slot, can_hold, grid_of, root_of
from tilewright.passes.differentiate.scheduling import Roots, Scheduler, Stage
from tilewright.passes.differentiate.slicing import combined_by

CHUNK_BYTES = 2**25
"""Enough to fill the GPU, and little enough for its cache."""


@dataclass(eq=False)
class Chunked:
    label: str
    length: Size
    stages: list[Stage]
    scratch: list[Slot]
    totals: list[Slot]
    """The results of the dots over the axis, to which each chunk adds."""
    dots: dict[Stage, tile.DotOp] = field(default_factory=dict)
    """The one that each kernel of a total adds."""

    def check(self, stage: Stage, ops: Sequence[ir.OpView]) -> None:
        """Any other op that combines along the axis would silently see only a chunk of it."""
        found = [op for op in ops if self.label in combined_by(op)]
        if found != ([self.dots[stage]] if stage in self.dots else []):
            names = [op.operation.name for op in found]
            raise AssertionError(f"a chunk of {self.label} is combined by {names}, not its total")


@dataclass(frozen=True)
class _Use:
    factor: ir.Value
    dot: tile.DotOp
    width: Size
    roots: Roots


def stage_factors(scheduler: Scheduler) -> Chunked | None:
    """Take from the pending kernels all that can run in chunks, and emit what must precede it."""
    uses, joint = _uses(scheduler), scheduler.joint
    labels = [
        label
        for label in labels_of(use.factor for use in uses)
        if all(_allows(scheduler, use, label) for use in uses)
    ]
    if not labels:
        return None
    label = labels[0]
    for other in labels[1:]:  # The longest leaves the smallest totals.
        label = label if joint.at_most(joint.axes[other].size, joint.axes[label].size) else other
    factors = list(dict.fromkeys(use.factor for use in uses))
    chunked = Chunked(label, _length(scheduler, uses, label), [], [], [])
    inside = [
        r
        for r in scheduler.pending
        if any(u.roots is r and label in shape_of(u.dot.tile.type) for u in uses)
    ]
    scheduler.pending = [
        roots for roots in scheduler.pending if not any(roots is r for r in inside)
    ]
    waiting, scheduler.pending = scheduler.pending, []
    stores, loads = [], {}
    for factor in factors:
        chunked.scratch.append(slot := Slot(joint, "chunk", factor, None, {label: chunked.length}))
        with ir.InsertionPoint.after(factor.owner), factor.owner.location:
            stores.append(slot.store(factor))
            loads[factor] = slot.load()
    chunked.stages += [_prepare(scheduler, [store], label, {}) for store in stores]
    chunked.stages += [_prepare(scheduler, roots, label, loads) for roots in inside]
    totals = {}
    for dot in dict.fromkeys(use.dot for use in uses if label not in shape_of(use.dot.tile.type)):
        if scheduler.is_given(dot.tile):  # A chunk needs it, so it has been computed whole.
            continue
        chunked.totals.append(slot := Slot(joint, "total", dot.tile))
        with ir.InsertionPoint.after(dot), dot.location:
            totals[dot.tile] = slot.load()
            store = slot.store((Term(totals[dot.tile]) + Term(dot.tile)).value)
        chunked.stages.append(_prepare(scheduler, [store], label, loads, [dot.tile]))
        chunked.dots[chunked.stages[-1]] = dot
    if any(x in loads.values() for stage in scheduler.stages for x in stage.aliases.values()):
        raise AssertionError(f"a chunk of {label} is read before it is written")
    scheduler.loads |= totals
    scheduler.pending = waiting
    return chunked


def _prepare(
    scheduler: Scheduler,
    roots: Roots,
    label: str,
    chunks: Mapping[ir.Value, ir.Value],
    totals: Collection[ir.Value] = (),
) -> Stage:
    """A kernel that sees a chunk of the axis. What needs all of it, but `totals`, comes earlier.

    The kernels that come earlier cannot read `chunks`.
    """

    def needs_all(value: ir.Value) -> bool:
        if value in totals or not scheduler.is_checkpoint(value):
            return False
        found = scheduler.slicer.slice([value], scheduler.is_given)
        return label in found.combined or not _can_slice_all(scheduler, found.ops, label)

    while True:
        scheduler.loads |= chunks
        found = scheduler.slice(roots)
        missing = [value for value in found.cuts if not scheduler.is_given(value)]
        missing += filter(needs_all, found.values)
        tape = scheduler.take_tape(roots, found)
        stage = None if missing or tape else scheduler.prepare(roots)[0]
        scheduler.loads = {k: v for k, v in scheduler.loads.items() if k not in chunks}
        if stage:
            return stage
        if tape:
            scheduler.emit([tape])
        else:
            scheduler.provide(missing)


def _uses(scheduler: Scheduler) -> list[_Use]:
    uses, joint = [], scheduler.joint
    for roots in scheduler.pending:
        for dot in scheduler.slice(roots).ops:
            if not isinstance(dot, tile.DotOp) or not isinstance(dot.parent.opview, tile.GridOp):
                continue
            *_, rows, columns = shape_of(dot.tile.type)
            for factor, lacking in ((unmoved(dot.lhs), columns), (unmoved(dot.rhs), rows)):
                ops = scheduler.slicer.slice([factor], scheduler.is_checkpoint).ops
                is_costly = any(isinstance(op, tile.DotOp) for op in ops)
                if is_costly and can_hold(joint, factor) and joint.is_wide(lacking):
                    uses.append(_Use(factor, dot, joint.axes[lacking].expected_size, roots))
    return uses


def _allows(scheduler: Scheduler, use: _Use, label: str) -> bool:
    """Whether chunks of the axis `label` can be computed one at a time, from slices of arrays."""
    slicer, dot = scheduler.slicer, use.dot
    if label not in shape_of(use.factor.type) or constant_value(dot.accumulator) != 0:
        return False
    if label in shape_of(dot.tile.type):
        found, writes = scheduler.slice(use.roots), use.roots
        is_apart = label in scheduler.parallel(use.roots)
    else:
        found, writes = slicer.slice([dot.lhs, dot.rhs], scheduler.is_checkpoint), []
        is_apart = label not in found.combined and can_hold(scheduler.joint, dot.tile)
    # The host finds what to slice by the name of the size, which part of a composed axis lacks.
    name = str(scheduler.joint.axes[label].size)
    is_named = any(name in array.type.levels[0] for array in scheduler.joint.arrays())
    return is_apart and is_named and _can_slice_all(scheduler, [*found.ops, *writes], label)


def _can_slice_all(scheduler: Scheduler, ops: Sequence[ir.OpView], label: str) -> bool:
    return all(_can_slice(scheduler, op, label) for op in ops if isinstance(op, tile.AccessOp))


def _can_slice(scheduler: Scheduler, op: tile.AccessOp, label: str) -> bool:
    """Whether the axis is just one axis of the array, or has nothing to do with it."""
    name, shape = str(scheduler.joint.axes[label].size), shape_of(op.tile.type)
    labels, symbols = root_of(op.array).type.levels[0], Symbols(scheduler.joint.kernel)
    if name not in labels:
        return bool(op.indices) or label not in shape
    if op.indices or label not in shape or labels.count(name) > 1:
        return False
    coordinate = symbols.access(op).coordinates[labels.index(name)]
    return bool(coordinate == symbols.element(shape.index(label), label))


def _length(scheduler: Scheduler, uses: Sequence[_Use], label: str) -> Size:
    """Each chunk reads and writes the totals, which costs little once it is twice their width."""
    joint, factor = scheduler.joint, uses[0].factor
    others = [n for n in shape_of(factor.type) if n != label]
    sizes = [n if isinstance(n, int) else joint.axes[n].expected_size for n in others]
    column = symbolic.product([*sizes, *map(joint.size, grid_of(factor).operands)])
    fitting = symbolic.floor_div(
        CHUNK_BYTES // dtype_of(factor.type).itemsize, symbolic.maximum(column, 1)
    )
    length = symbolic.ceil_div(symbolic.maximum(fitting, 2 * uses[0].width), WIDE) * WIDE
    whole = symbolic.ceil_div(joint.axes[label].size, WIDE) * WIDE
    return symbolic.maximum(symbolic.minimum(length, whole), WIDE)  # type: ignore[no-any-return]
