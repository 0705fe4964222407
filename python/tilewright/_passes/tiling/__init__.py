"""`tile-tiling`: whole axes become a grid and loops over static tiles."""

import dataclasses

from tilewright._core import symbolic
from tilewright._core.errors import Error
from tilewright._core.mlir import func
from tilewright._dialects import tile
from tilewright._dialects.constants import constant
from tilewright._dialects.locations import error_at
from tilewright._dialects.types import shape_of
from tilewright._passes import rewriting
from tilewright._passes.analysis.axes import Axis, is_host_op, whole_axes
from tilewright._passes.analysis.symbols import Symbols
from tilewright._passes.base import Pass
from tilewright._passes.planning import Profile
from tilewright._passes.tiling.tiler import Tiler


class Tiling(Pass, name="tile-tiling"):
    """Turn whole axes into a grid and loops over static tiles.

    What neither these options nor the kernel's `tile.config` fix, the cost model chooses.
    """

    tiles: tuple[str, ...] = ()
    """Tile sizes, as in m:128,n:64."""
    resident: tuple[str, ...] = ()
    """Axes that fit their tile. The host checks that they do."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        for call in rewriting.walk(kernel, func.CallOp):
            raise error_at(call, "tile-tiling cannot see through a call", "run tile-inline first")
        config = self._complete(kernel)
        symbols = Symbols(kernel)
        axes = whole_axes(kernel, symbols)
        sizes = {label: _tile_size(axis, config) for label, axis in axes.items()}
        for op in rewriting.walk(kernel, tile.BlockSizeOp):
            with rewriting.before(op):
                rewriting.replace(op, [constant(op.size.type, config.tiles[op.label.value])])
        _separate_host(kernel)
        Tiler(kernel, axes, sizes, config.resident).run()
        rewriting.remove_dead_code(kernel)
        kernel.attributes["tile.config"] = config.to_attribute()

    def _complete(self, kernel: func.FuncOp) -> tile.Config:
        config = tile.Config.of(kernel)
        tiles = dict(config.tiles)
        for option in self.tiles:
            label, _, size = option.rpartition(":")
            if not (label and size.isdecimal() and int(size)):
                raise Error(f"expected a tile size such as m:128, not {option!r}")
            tiles[label] = int(size)
        pinned = dataclasses.replace(config, tiles=tiles, resident=config.resident + self.resident)
        return Profile.of(kernel).complete(pinned, tile.target_of(kernel))


def _tile_size(axis: Axis, config: tile.Config) -> int:
    if not axis.is_fixed:
        # One lane cannot say that an axis is empty: its overhang would be the whole tile's.
        may_be_empty = axis.label in config.resident and not symbolic.is_at_most(1, axis.size)
        return max(config.tiles[axis.label], 2 if may_be_empty else 1)
    size = symbolic.substitute(axis.size, dict(config.tiles))
    assert isinstance(size, int)
    if size < 1:
        raise Error(f"the block sizes leave {axis.label} no lanes", spans=axis.spans)
    return size


def _separate_host(kernel: func.FuncOp) -> None:
    """Give a kernel with no grid one of a single program, and check the others."""
    *ops, end = kernel.entry_block.operations
    if not rewriting.walk(kernel, tile.GridOp):
        with rewriting.before(end), kernel.location:
            grid = tile.GridOp.over([])
        for op in ops:
            if not (is_host_op(op) and all(map(rewriting.is_on_host, op.operands))):
                grid.program.append(op)
    for op in rewriting.walk(kernel):
        is_device_op = isinstance(op, tile.AccessOp) or any(map(shape_of, op.results.types))
        if is_device_op and not any(isinstance(a, tile.GridOp) for a in rewriting.ancestors(op)):
            raise error_at(op, "a kernel with a grid has tiles and accesses only inside it")
