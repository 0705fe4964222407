"""The rings through which the producer hands tiles to the consumers."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.backends.cuda.hopper.legality import check_share, refusal
from tilewright.backends.cuda.hopper.rows import Rows, Use, uses_of
from tilewright.backends.cuda.hopper.transposes import is_swap
from tilewright.core.geometry import unravel
from tilewright.core.mlir import ir, scf
from tilewright.ir import building, pipe, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.declare import create
from tilewright.ir.interface import axes
from tilewright.ir.types import dtype_of, shape_of, with_shape, without_leading_ones

MIN_ROW_BYTES = 32
"""The narrowest swizzle."""


class Box(NamedTuple):
    """What a descriptor copies. With a row axis, each group has a share of its own."""

    descriptor: ir.Value
    axis: int | None

    def type(self, groups: int) -> ir.Type:
        return shared(self.descriptor.type.tile_type, self.axis, groups)

    def start(self, group: int, groups: int) -> Sequence[int]:
        """Of one group's share, from the corner."""
        shape = shape_of(self.type(groups))
        if not self._shares_rows:
            return [group * size * (axis == self.axis) for axis, size in enumerate(shape)]
        rows, steps = (get_attribute(self.descriptor.owner, name) for name in ("rows", "steps"))
        return [*map(operator.mul, unravel(group * shape[-2], rows), steps), 0]

    def describe_share(self, groups: int) -> ir.Value:
        op = building.clone(self.descriptor.owner, {})
        op.result.set_type(tile.DescriptorType.get(type := self.type(groups)))
        if self._shares_rows:
            last = unravel(shape_of(type)[-2] - 1, get_attribute(op, "rows"))
            op.attributes["rows"] = to_attribute([at + 1 for at in last])
        return op.result

    @property
    def _shares_rows(self) -> bool:
        """Whether the groups share rows that are a box of their own."""
        rows = get_attribute(self.descriptor.owner, "rows")
        return bool(rows) and self.axis == len(rows) - 1

    def copies(self, groups: int) -> int:
        return 1 if self.axis is None else groups

    def bytes(self) -> int:
        return bytes_of(self.descriptor.type.tile_type)


@dataclass(eq=False)
class Channel:
    """Rings that are filled and emptied together. For each slot, barriers say which it is."""

    boxes: tuple[Box, ...]
    is_streamed: bool
    slots: int = 1
    rings: list[list[ir.Value]] = field(default_factory=list)
    """For each box, one for each of its copies."""
    full: ir.Value = None
    free: ir.Value = None

    def allocate(self, groups: int) -> None:
        self.rings = [
            [new_ring(b.type(groups), self.slots) for _ in range(b.copies(groups))]
            for b in self.boxes
        ]
        self.full = new_barriers(self.slots, sum(map(len, self.rings)))
        self.free = new_barriers(self.slots, groups)


@dataclass(eq=False)
class Batch:
    """Loads of one block that the same ops use, and that so fill one slot of a channel."""

    channel: Channel
    loads: list[tile.BulkLoadOp]
    users: frozenset[ir.OpView]
    """The ops of that block that use the buffers, or that hold such ops."""


class View(NamedTuple):
    """A tile that stays in shared memory."""

    batch: Batch
    position: int
    is_transposed: bool


def shared(type: ir.Type, axis: int | None, groups: int) -> ir.Type:
    """One group's share of a tile."""
    if axis is None:
        return type
    return with_shape(type, [n // groups if a == axis else n for a, n in enumerate(shape_of(type))])


def bytes_of(type: ir.Type) -> int:
    return math.prod(shape_of(type)) * dtype_of(type).itemsize


def new_ring(box: ir.Type, slots: int) -> ir.Value:
    return create(pipe.AllocOp, [pipe.RingType.of(without_leading_ones(box), slots)]).result


def new_barriers(slots: int, count: int) -> ir.Value:
    return create(pipe.InitOp, [pipe.BarriersType.get(to_attribute(slots))], count=count).result


def check_matrix(op: ir.OpView, box: ir.Type) -> None:
    """That a buffer can hold it."""
    type = without_leading_ones(box)
    check_share(op, type)
    if len(shape_of(type)) != 2 or shape_of(type)[1] * dtype_of(type).itemsize < MIN_ROW_BYTES:
        raise refusal(op, f"this tile is no matrix with rows of {MIN_ROW_BYTES} bytes or more")


class Channels:
    def __init__(self, grid: tile.GridOp, rows: Rows, groups: int, held: set[tile.DotOp]) -> None:
        """The dots that are `held` take their left operands from registers."""
        self._rows, self._held = rows, held
        self.batches: dict[ir.Block, list[Batch]] = defaultdict(list)
        self.views: dict[Use, View] = {}
        self.read: set[Use] = set()
        """The views that are also needed in registers."""
        self.all: dict[Hashable, Channel] = {}
        members = defaultdict(list)
        for load in rewriting.walk(grid, tile.BulkLoadOp):
            for loop in rows.loops[load]:
                (use,) = uses_of(load.results, axes(load).results, loop)
                box = Box(load.descriptor, use[1])
                is_vector = len(shape_of(without_leading_ones(box.type(groups)))) == 1
                (check_share if is_vector else check_matrix)(load, box.type(groups))
                views, users = self._follow(use, block := load.operation.block)
                members[block, users].append((load, box, views))
        seen = Counter[Hashable]()
        for (block, users), own in members.items():
            loads, boxes, views = zip(*own, strict=True)
            # The loops that peeling has made of one share their rings.
            seen[block, boxes] += 1
            key = boxes, len([*rewriting.ancestors(loads[0])]), seen[block, boxes]
            channel = self.all.setdefault(key, Channel(boxes, _is_innermost_loop(block.owner)))
            self.batches[block].append(batch := Batch(channel, list(loads), users))
            for position, turned in enumerate(views):
                self.views |= {use: View(batch, position, turned[use]) for use in turned}

    def inside(self, op: ir.OpView) -> list[Channel]:
        blocks = (
            block for inner in (op, *rewriting.walk(op)) for block in rewriting.blocks_of(inner)
        )
        return list(
            dict.fromkeys(b.channel for block in blocks for b in self.batches.get(block, ()))
        )

    def _follow(self, loaded: Use, block: ir.Block) -> tuple[dict[Use, bool], frozenset[ir.OpView]]:
        """The views of a loaded tile, each with whether it is transposed, and their users."""
        views, pending, users = {loaded: False}, [loaded], set()
        while pending:
            value, _ = use = pending.pop()
            for user, position, loop in self._users(use):
                if _is_view(user):
                    (seen,) = uses_of(user.results, axes(user).results, loop)
                    views[seen] = views[use] != isinstance(user, tile.TransposeOp)
                    pending.append(seen)
                elif self._reads_buffer(user, position):
                    users.add(_within(block, user))
                else:
                    self.read.add(use)
                    users.add(_within(block, value.owner))
        return views, frozenset(users)

    def _reads_buffer(self, user: ir.OpView, position: int) -> bool:
        factors = (1,) if user in self._held else (0, 1)
        return isinstance(user, tile.DotOp) and position in factors

    def _users(self, use: Use) -> list[tuple[ir.OpView, int, int | None]]:
        found: list[tuple[ir.OpView, int, int | None]] = []
        for operand in use[0].uses:
            user, position = operand.owner, operand.operand_number
            if user not in self._rows.loops:  # A loop or a branch.
                found.append((user, position, None))
            for loop in self._rows.loops.get(user, ()):
                if list(uses_of(user.operands, axes(user).operands, loop))[position] == use:
                    found.append((user, position, loop))
        return found


def _is_view(op: ir.OpView) -> bool:
    if isinstance(op, tile.ReshapeOp):
        return bool(op.tile.type == without_leading_ones(op.source.type))
    return is_swap(op)


def _within(block: ir.Block, op: ir.OpView) -> ir.OpView:
    return next(a for a in (op, *rewriting.ancestors(op)) if a.operation.block == block)


def _is_innermost_loop(op: ir.OpView) -> bool:
    inner = rewriting.walk(op, scf.ForOp)
    return isinstance(op, scf.ForOp) and not any(rewriting.walk(x, tile.DotOp) for x in inner)
