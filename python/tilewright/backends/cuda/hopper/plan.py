"""All that the partitions of one grid have to agree on."""

from dataclasses import dataclass

from tilewright.analysis.accesses import array_of, is_write
from tilewright.analysis.cost.specialized import RESERVED_BYTES
from tilewright.backends.cuda.hopper.channels import (
    Box,
    Channels,
    View,
    bytes_of,
    check_matrix,
    new_barriers,
    new_ring,
)
from tilewright.backends.cuda.hopper.legality import is_persistent, refusal
from tilewright.backends.cuda.hopper.prefetch import prefetch
from tilewright.backends.cuda.hopper.registers import held_operands
from tilewright.backends.cuda.hopper.repeats import is_repeated
from tilewright.backends.cuda.hopper.rows import Rows, uses_of
from tilewright.backends.cuda.hopper.stream_k import StreamK
from tilewright.backends.cuda.hopper.transposes import as_staged, is_staged
from tilewright.compiler.backend import OutOfResources
from tilewright.core.mlir import ir, scf
from tilewright.core.targets import Target
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import axes
from tilewright.ir.locations import to_spans
from tilewright.ir.types import dtype_of, shape_of


@dataclass(eq=False)
class Turns:
    """Barriers by which the consumers take the tensor cores one after the other.

    Those that share columns take no turns. They have one barrier, at which they meet.
    """

    barriers: ir.Value = None


class Plan:
    """`groups` consumers share the rows of each tile. Or two alternate, with a tile each."""

    def __init__(self, grid: tile.GridOp, groups: int, config: tile.Config, target: Target) -> None:
        self.grid, self.groups = grid, groups
        self.stream_k = StreamK.apply_to(grid, groups) if config.stream_k else None
        prefetch(grid, groups)
        rewriting.remove_dead_code(grid)
        self.rows = Rows(grid, groups)
        if rewriting.walk(grid, tile.BarrierOp):
            self._check_order()
        self._held = held_operands(grid, self.rows, groups)
        self.channels = Channels(grid, self.rows, groups, self._held)
        self.dots = {dot: self.rows.of_dot(dot) for dot in rewriting.walk(grid, tile.DotOp)}
        self.computed = {
            dot: as_staged(dot.rhs)[0].type
            for dot, uses in self.dots.items()
            if uses.rhs not in self.channels.views
        }
        """The dots whose right operand each consumer computes, with its type in shared memory."""
        self.operands: dict[ir.Type, list[ir.Value]] = {}
        """For each of those types, a buffer for each consumer."""
        self._check_operands()
        self.alternated = self._loop_to_alternate() if groups == 1 else None
        """The persistent loop, if two consumers take its iterations in turn."""
        self.consumers = 2 if self.alternated else groups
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
        for type in dict.fromkeys(self.computed.values()):
            self.operands[type] = [new_ring(type, 1) for _ in range(self.consumers)]
        slots, arrivals = (1, self.groups) if self.rows.wide else (self.consumers, 1)
        self.turns.barriers = new_barriers(slots, arrivals)
        loaded = (box for channel in self.channels.all.values() for box in channel.boxes)
        with rewriting.before(before):
            for box in dict.fromkeys([*loaded, *self.stores.values()]):
                self.descriptors[box] = box.describe_share(self.groups)

    def reads_left(self, dot: tile.DotOp) -> bool:
        """Whether the tensor cores read its left operand from shared memory."""
        return self.dots[dot].lhs in self.channels.views and dot not in self._held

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
        return range(self.consumers if self.alternated else box.copies(self.groups))

    def _box_of(self, store: tile.BulkStoreOp) -> Box:
        (loop,) = self.rows.loops[store]
        _, axis = list(uses_of(store.operands, axes(store).operands, loop))[1]
        hidden = len(store.corner) - len(shape_of(store.tile.type))
        box = Box(store.descriptor, axis if axis is None else axis + hidden)
        check_matrix(store, box.type(self.groups))
        return box

    def _check_operands(self) -> None:
        for dot, uses in self.dots.items():
            left, right = map(self.channels.views.get, (uses.lhs, uses.rhs))
            if any(view and is_repeated(view.batch.loads[view.position]) for view in (left, right)):
                raise refusal(dot, "the tensor cores cannot repeat the elements of an operand")
            if right is None:
                if dot in self.rows.wide:
                    raise refusal(dot, "the right operand of a dot this wide must be a plain load")
                check_matrix(dot, self.computed[dot])
                if any(map(_is_loaded_by_pointers, rewriting.sources_of([dot.rhs]))):
                    raise refusal(dot, "the right operand of this dot is not loaded by TMA")
            is_turned = right.is_transposed if right else is_staged(dot.rhs.owner)
            is_along_depth = is_turned and not (left and left.is_transposed)
            if dtype_of(dot.lhs.type).bits == 8 and not is_along_depth:
                reason = "8-bit operands must be contiguous along the axis that is summed"
                raise refusal(dot, reason)

    def _check_order(self) -> None:
        """A barrier holds one group only. That will do if each keeps to its rows of one tile."""
        accesses = rewriting.walk(self.grid, tile.AccessOp)
        for write in filter(is_write, accesses):
            same = [op for op in accesses if array_of(op) == array_of(write)]
            places = {(*op.indices, loop) for op in same for loop in self.rows.loops[op] or [None]}
            (*_, loop), *others = places
            if any(map(_is_repeated, same)) or (len(same) > 1 and (others or loop is None)):
                raise refusal(same[-1], "the order of its accesses to one array matters")

    def _loop_to_alternate(self) -> scf.ForOp | None:
        """One consumer's epilogue then hides behind the other's dots."""
        loops = [op for op in self.grid.program if rewriting.walk(op, tile.DotOp)]
        if len(loops) != 1 or not isinstance(loop := loops[0], scf.ForOp) or len(loop.results):
            return None
        inner = [op for op in loop.body if rewriting.walk(op, tile.DotOp)]
        if not is_persistent(loop) or len(inner) != 1:
            return None
        has_every_load = len(self.channels.inside(inner[0])) == len(self.channels.all)
        return loop if has_every_load else None

    def _choose_slots(self, target: Target) -> None:
        """What a program loads once gets a second slot if there is room, for the next program."""
        channels, stages = list(self.channels.all.values()), get_attribute(self.grid, "stages")
        if stages < 2:
            raise refusal(self.grid, "it needs at least two stages")

        def needed() -> int:
            staged = sum(box.bytes() for box in self._staged().values())
            staged *= self.consumers // self.groups
            rings = sum(c.slots * box.bytes() for c in channels for box in c.boxes)
            operands = self.consumers * sum(map(bytes_of, set(self.computed.values())))
            return rings + staged + operands + RESERVED_BYTES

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
        filled_once = [batch.channel for batch in self.channels.batches[self.grid.program]]
        for channel in channels:
            if not (channel.is_streamed or channel in filled_once):
                channel.slots = 2
                if needed() > target.shared_memory:
                    channel.slots = 1


def _is_repeated(op: ir.OpView) -> bool:
    """Within one program."""
    loops = (outer for outer in rewriting.ancestors(op) if isinstance(outer, scf.ForOp))
    return not all(map(is_persistent, loops))


def _is_loaded_by_pointers(value: ir.Value) -> bool:
    """Nothing would load such a matrix ahead, and every consumer would load all of it."""
    return isinstance(value.owner, tile.LoadOp) and len(shape_of(value.type)) > 1
