"""The walk over a kernel that gives each op its tiles."""

from collections.abc import Mapping

from tilewright.analysis.axes import labels_of
from tilewright.analysis.reductions import scanned_axis
from tilewright.core import symbolic
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.declare import create
from tilewright.passes.tiling.cutting import Cutter, Values
from tilewright.passes.tiling.grouping import gather_group, joins_next_store, postpone
from tilewright.passes.tiling.splitting import Share
from tilewright.passes.tiling.streaming import Scope, Streamer


class Tiler:
    """Ops on parallel, resident and fixed axes change in place.

    An op whose result spans a streamed axis waits. Whatever consumes that axis (a reduction, a dot
    or a write) becomes a loop, and the waiting ops that it needs are copied into the loop.
    """

    def __init__(
        self,
        cutter: Cutter,
        share: Share | None,
        own_tiles: Mapping[str, ir.Value],
    ) -> None:
        self.cutter, self.share = cutter, share
        self.own_tiles = own_tiles
        """For each jagged axis that is spread over the grid, the tile that a program has found."""
        self.streamer = Streamer(cutter)

    def tile_block(self, block: ir.Block, positions: Mapping[str, Size]) -> None:
        cutter = self.cutter
        for argument in block.arguments:
            cutter.retype(argument, cutter.shapes.get(argument, ()), block.owner)
        pending = list(block.operations)[::-1]
        writes: list[ir.OpView] = []
        while pending:
            op = pending.pop()
            if isinstance(op, tile.AxisOp):
                self._declare(op)
                if (index := self.own_tiles.get(op.label.value)) is not None:
                    positions = {**positions, op.label.value: cutter.symbols.size(index)}
            elif isinstance(op, tile.GridOp):
                self._tile_grid(op)
            elif not cutter.streams([*op.operands, *op.results]):
                self._tile_in_place(op, positions)
            elif postpone(op, pending, cutter):
                continue
            elif not len(op.results) or isinstance(op, tile.AtomicOp):
                writes.append(op)
                if not joins_next_store(writes, pending, cutter):
                    self.streamer.perform(writes, Scope(op, positions))
                    cutter.obsolete += writes
                    writes = []
            elif not cutter.streams(op.results):
                members, hoisted = gather_group(op, pending, cutter, self.streamer.loops)
                for needed in hoisted:
                    self._tile_in_place(needed, positions)
                riders = [member for member in members if not len(member.results)]
                members = [member for member in members if member not in riders]
                results = self.streamer.accumulate(members, Scope(op, positions), riders)
                cutter.obsolete += riders
                for member, values in zip(members, results, strict=True):
                    self._replace(member, values)

    def _tile_in_place(self, op: ir.OpView, positions: Mapping[str, Size]) -> None:
        self._replace(op, self.cutter.retile(op, op, positions))
        for inner in rewriting.blocks_of(op):
            self.tile_block(inner, positions)

    def _replace(self, op: ir.OpView, values: Values) -> None:
        for result, value in zip(op.results, values, strict=True):
            if value != result:
                self.cutter.shapes[value] = self.cutter.shapes[result]
                result.replace_all_uses_with(value)

    def _declare(self, op: tile.AxisOp) -> None:
        cutter, label = self.cutter, op.label.value
        size = cutter.sizes[label] = cutter.symbols.size(op.size)
        cutter.obsolete.append(op)
        limit = cutter.tiles[label]
        if label in cutter.even:
            whole = cutter.sizes[label] = symbolic.floor_div(size, limit) * limit
            self._require(op, size, whole, f"{label} must be a multiple of {limit}")
        elif (
            not rewriting.is_on_host(op.size)
            and cutter.symbols.ranges.of(op.size).multiple % limit == 0
        ):
            cutter.sizes[label] = symbolic.floor_div(size, limit) * limit
        if label not in cutter.parallel | cutter.streamed:
            self._require(op, size, limit, f"{label} must be at most {limit}")

    def _require(self, op: tile.AxisOp, lhs: Size, rhs: Size, message: str) -> None:
        """Check that `lhs <= rhs`, unless that is certain."""
        if not self.cutter.symbols.proves(lhs, rhs):
            emit = self.cutter.emitter(op)
            holds = emit.compare("sle", emit.size(lhs), emit.size(rhs)).value
            with rewriting.before(op):
                create(tile.AssertOp, [], [holds], message=message)

    def _tile_grid(self, grid: tile.GridOp) -> None:
        """Add the parallel axes to the grid, in the order in which it writes them."""
        cutter = self.cutter
        writes = rewriting.walk(grid, tile.StoreOp | tile.AtomicOp)
        ordered = labels_of([*(op.tile for op in writes), *rewriting.values_in(grid)])
        labels = [label for label in ordered if label in cutter.parallel - self.own_tiles.keys()]
        counts = [cutter.emitter(grid).scalar(cutter.count(label)) for label in labels]
        with rewriting.before(grid):
            larger = tile.GridOp.over([*grid.operands, *counts])
        rewriting.move_ops(grid.program.operations, larger.program)
        position = iter(larger.program.arguments)
        self.streamer.shares.clear()
        for old in grid.program.arguments:
            old.replace_all_uses_with(new := next(position))
            if self.share and old in self.share.positions:
                self.streamer.shares[self.share.label] = cutter.symbols.size(new), self.share.count
                # The next grid starts where this one ends, so it finds that in the cache.
                is_free = not any(map(scanned_axis, rewriting.walk(larger)))
                is_scanned = cutter.axes[self.share.label].is_reversed is not None
                is_followed = is_scanned and old in self.share.positions[:-1]
                self.streamer.reverses_shares = is_free and is_followed
        cutter.obsolete.append(grid)
        self.tile_block(larger.program, {a: cutter.symbols.size(next(position)) for a in labels})
