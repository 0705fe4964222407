"""All that the partitions of one grid have to agree on."""

from dataclasses import dataclass

from tilewright.analysis.cost.specialized import RESERVED_BYTES
from tilewright.backends.cuda.hopper.channels import (
    Box,
    Channels,
    View,
    check_box,
    new_barriers,
    new_ring,
)
from tilewright.backends.cuda.hopper.legality import is_persistent, refusal
from tilewright.backends.cuda.hopper.rows import Rows, uses_of
from tilewright.backends.cuda.hopper.stream_k import StreamK
from tilewright.compiler.backend import OutOfResources
from tilewright.core.mlir import ir, scf
from tilewright.core.targets import Target
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import axes
from tilewright.ir.locations import to_spans
from tilewright.ir.types import dtype_of, shape_of


@dataclass(eq=False)
class Turns:
    """Barriers by which the consumers take the tensor cores one after the other."""

    barriers: ir.Value = None


class Plan:
    """`groups` consumers share the rows of each tile. Or two alternate, with a tile each."""

    def __init__(self, grid: tile.GridOp, groups: int, config: tile.Config, target: Target) -> None:
        self.grid, self.groups = grid, groups
        self.stream_k = StreamK.apply_to(grid, groups) if config.stream_k else None
        self.rows = Rows(grid)
        self.channels = Channels(grid, self.rows, groups)
        self._check_operands()
        self.tiles = self._loop_to_alternate() if groups == 1 else None
        """The persistent loop, if two consumers take its iterations in turn."""
        self.consumers = 2 if self.tiles else groups
        self.stores = {op: self._box_of(op) for op in rewriting.walk(grid, tile.BulkStoreOp)}
        self.staging: dict[ir.OpView, list[ir.Value]] = {}
        """For each store, a buffer for each consumer that makes it."""
        self.borrowed: dict[ir.OpView, View] = {}
        """For a store with no room for buffers of its own, the loaded tile that it overwrites."""
        self.descriptors: dict[Box, ir.Value] = {}
        self.turns = Turns()
        self._choose_slots(target)

    def allocate(self, before: ir.OpView) -> None:
        """Make the rings and the barriers here, and the descriptors on the host."""
        for channel in self.channels.all.values():
            channel.allocate(self.groups)
        for op, box in self._staged().items():
            self.staging[op] = [new_ring(box.type(self.groups), 1) for _ in self._writers(box)]
        self.turns.barriers = new_barriers(self.consumers, 1)
        loaded = (box for channel in self.channels.all.values() for box in channel.boxes)
        with rewriting.before(before):
            for box in dict.fromkeys([*loaded, *self.stores.values()]):
                self.descriptors[box] = descriptor = building.clone(box.descriptor.owner, {}).result
                descriptor.set_type(tile.DescriptorType.get(box.type(self.groups)))

    def _staged(self) -> dict[ir.OpView, Box]:
        return {op: box for op, box in self.stores.items() if op not in self.borrowed}

    def _borrow(self, store: tile.BulkStoreOp) -> None:
        """Take over a group's own share of a tile that is no longer needed, such as queries."""
        ops = list(store.operation.block.operations)
        earlier, wanted = set(ops[: ops.index(store)]), self.stores[store]
        for batch in self.channels.batches[store.operation.block]:
            for position, box in enumerate(batch.channel.boxes):
                is_alike = box.axis == wanted.axis is not None and box.type(1) == wanted.type(1)
                if is_alike and batch.users <= earlier and not batch.channel.is_streamed:
                    batch.users |= {store}
                    self.borrowed[store] = View(batch, position, is_transposed=False)
                    return

    def _writers(self, box: Box) -> range:
        return range(self.consumers if self.tiles else box.copies(self.groups))

    def _box_of(self, store: tile.BulkStoreOp) -> Box:
        (loop,) = self.rows.loops[store]
        _, axis = list(uses_of(store.operands, axes(store).operands, loop))[1]
        hidden = len(store.corner) - len(shape_of(store.tile.type))
        check_box(
            store,
            box := Box(store.descriptor, axis if axis is None else axis + hidden),
            self.groups,
        )
        return box

    def _check_operands(self) -> None:
        for dot in rewriting.walk(self.grid, tile.DotOp):
            left, right = (self.channels.views.get(use) for use in ((dot.lhs, 0), (dot.rhs, None)))
            if right is None:
                raise refusal(dot, "the right operand of this dot does not come straight from TMA")
            is_along_depth = right.is_transposed and not (left and left.is_transposed)
            if dtype_of(dot.lhs.type).bits == 8 and not is_along_depth:
                raise refusal(
                    dot, "8-bit operands must be contiguous along the axis that is summed"
                )

    def _loop_to_alternate(self) -> scf.ForOp | None:
        """One consumer's epilogue then hides behind the other's dots."""
        loops = [op for op in self.grid.program if rewriting.walk(op, tile.DotOp)]
        if len(loops) != 1 or not isinstance(loop := loops[0], scf.ForOp) or len(loop.results):
            return None
        has_all = len(self.channels.inside(loop)) == len(self.channels.all)
        inner = [op for op in loop.body if rewriting.walk(op, tile.DotOp)]
        is_simple = len(inner) == 1 and len(self.channels.inside(inner[0])) == len(
            self.channels.all
        )
        return loop if is_persistent(loop) and has_all and is_simple else None

    def _choose_slots(self, target: Target) -> None:
        """What a program loads once gets a second slot if there is room, for the next program."""
        channels, stages = list(self.channels.all.values()), get_attribute(self.grid, "stages")
        if stages < 2:
            raise refusal(self.grid, "it needs at least two stages")

        def needed() -> int:
            staged = sum(box.bytes() for box in self._staged().values()) * (2 if self.tiles else 1)
            rings = sum(c.slots * box.bytes() for c in channels for box in c.boxes)
            return rings + staged + RESERVED_BYTES

        for channel in channels:
            channel.slots = stages if channel.is_streamed else 1
        for store in self.stores:
            if needed() > target.shared_memory:
                self._borrow(store)
        if needed() > target.shared_memory:
            raise OutOfResources(
                f"this kernel needs {needed()} bytes of shared memory, "
                f"and {target.name} has {target.shared_memory}",
                remedy="use smaller tiles or fewer stages",
                spans=to_spans(self.grid.location),
            )
        for channel in channels:
            is_repeated = channel not in (
                b.channel for b in self.channels.batches[self.grid.program]
            )
            if not channel.is_streamed and is_repeated:
                channel.slots = 2
                channel.slots -= needed() > target.shared_memory
