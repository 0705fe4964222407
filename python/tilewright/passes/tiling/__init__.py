"""`tile-tiling`: whole axes become a grid and loops over static tiles.

An axis is fixed if its size follows from block sizes, and parallel if nothing combines its elements
and every write spans it. Any other is resident in one tile, if the config says so, or streamed.
"""

import dataclasses

from tilewright.analysis.axes import (
    Axis,
    axes_that_pass_out_of_bounds_on,
    has_out_of_bounds_of_its_own,
    labels_of,
    must_fit,
    splittable_axis,
    ways_to_scan,
    whole_axes,
    without_recomputing,
)
from tilewright.analysis.cost import Profile
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant
from tilewright.ir.locations import error_at
from tilewright.passes.base import Pass
from tilewright.passes.programs import separate_host
from tilewright.passes.remarks import remark
from tilewright.passes.tiling.cutting import Cutter
from tilewright.passes.tiling.repeats import in_one_run
from tilewright.passes.tiling.splitting import Splitter
from tilewright.passes.tiling.spreading import spread_rows
from tilewright.passes.tiling.tiler import Tiler


class Tiling(Pass, name="tile-tiling"):
    """Turn whole axes into a grid and loops over static tiles.

    Reductions, dots and folds that do not need each other share a loop. A loop leaves out the tiles
    that a `where` masks wholly. What neither the options nor the kernel's
    `tile.config` fix, the model chooses.
    """

    tiles: tuple[str, ...] = ()
    """Tile sizes, as in m:128,n:64."""
    resident: tuple[str, ...] = ()
    """Axes that fit their tile. The host checks that they do."""
    splits: int | None = None
    """Share the kernel's reductions and scans along one axis among this many programs."""

    def run(self, module: ir.Operation) -> None:
        if named := [*self._pinned_tiles(), *self.resident]:
            known = {
                op.label.value for op in rewriting.walk(module, tile.AxisOp | tile.BlockSizeOp)
            }
            for name in (name for name in named if name not in known):
                remedy = f"use {', '.join(sorted(known))}" if known else None
                raise Error(f"no kernel has an axis or a block size named {name!r}", remedy=remedy)
        super().run(module)

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if tile.GRAPH in kernel.attributes:
            remedy = "run tile-fuse, and then compile each kernel that it makes"
            raise error_at(kernel, "a graph is not a kernel", remedy)
        for call in rewriting.walk(kernel, func.CallOp):
            raise error_at(call, "tile-tiling cannot see through a call", "run tile-inline first")
        axes = whole_axes(kernel, symbols := Symbols(kernel))
        config = self._complete(kernel, axes)
        axes = without_recomputing(kernel, axes) if config.recompute is False else axes
        is_split = (config.splits or 1) > 1
        shared = (
            splittable_axis(kernel, axes, config.resident, will_fold=False) if is_split else None
        )
        streamed = {label for label in axes if axes[label].is_streamed(config)}
        # A loop with no iterations would leave nothing out of bounds in its results.
        never_empty = streamed and streamed & axes_that_pass_out_of_bounds_on(kernel, symbols)
        has_out_of_bounds = bool(streamed) and has_out_of_bounds_of_its_own(kernel, symbols)
        wide = streamed if has_out_of_bounds else never_empty
        tiles = {a: _tile_size(axis, config, a in wide) for a, axis in axes.items()}
        for op in rewriting.walk(kernel, tile.BlockSizeOp):
            with rewriting.before(op):
                rewriting.replace(op, [constant(op.size.type, config.tiles[op.label.value])])
        spanned = labels_of(rewriting.values_in(kernel))
        named = [label for label, axis in axes.items() if label in spanned and not axis.is_fixed]
        separate_host(kernel)
        for op in rewriting.walk(kernel, tile.FoldOp)[::-1]:
            if op.label.value not in streamed:
                with rewriting.before(op):
                    rewriting.replace(op, building.inline(op.step, list(op.operands))[1])
        rewriting.remove_dead_code(kernel)
        share = None
        if shared in streamed and shared is not None and config.splits:
            share = Splitter(kernel, shared, config.splits, axes, tiles).split()
            rewriting.remove_dead_code(kernel)
        own_tiles = spread_rows(kernel, axes, tiles, config.resident)
        cutter = Cutter(kernel, axes, tiles, config, never_empty)
        declared = {op.label.value: op.location for op in rewriting.walk(kernel, tile.AxisOp)}
        (tiler := Tiler(cutter, share, own_tiles)).tile_block(kernel.entry_block, {})
        for label in named:
            box = " x ".join(str(tiles[part]) for part in axes[label].parts)
            role = _role(label, tiler) + f", as boxes of {box}" * bool(box)
            remark(declared[label], f"axis {label} {role}")
        cutter.ledger.report()
        rewriting.erase(cutter.obsolete)
        tiler.streamer.probes.run_ahead()
        rewriting.remove_dead_code(kernel)
        kernel.attributes["tile.config"] = config.to_attribute()

    def _pinned_tiles(self) -> dict[str, int]:
        tiles = {}
        for option in self.tiles:
            label, _, size = option.rpartition(":")
            if not (label and size.isdecimal() and int(size)):
                raise Error(f"expected a tile size such as m:128, not {option!r}")
            tiles[label] = int(size)
        return tiles

    def _complete(self, kernel: func.FuncOp, axes: dict[str, Axis]) -> tile.Config:
        config = tile.Config.of(kernel)
        loose = (a for a in axes if must_fit(axes[a]) and a not in config.resident)
        if tile.REFUTED in kernel.attributes and any(config.tiles.get(a) == 1 for a in loose):
            config = dataclasses.replace(config, tiles={})  # They suit a window, not this gather.
        tiles = {**config.tiles, **self._pinned_tiles()}
        for op in rewriting.walk(kernel, tile.AxisOp):
            edges = (get_attribute(op, name, ()) for name in ("parts", "box"))
            tiles.update(zip(*edges, strict=True))
        resident, splits = config.resident + self.resident, self.splits or config.splits
        pinned = dataclasses.replace(config, tiles=tiles, resident=resident, splits=splits)
        names = {op.label.value for op in rewriting.walk(kernel, tile.BlockSizeOp)}
        names |= {label for label, axis in axes.items() if not axis.is_fixed}
        if pinned == config and config.warps and names <= tiles.keys():
            # The runtime has asked the model already. What has to fit, the host checks.
            ways = (
                [a for a in way if must_fit(way[a]) and a not in resident]
                for way in ways_to_scan(axes)
            )
            whole = min(ways, key=bool)
            return dataclasses.replace(config, resident=(*resident, *whole))
        return Profile.of(kernel).complete(pinned, tile.target_of(kernel))


def _role(label: str, tiler: Tiler) -> str:
    cutter, loops = tiler.cutter, len(in_one_run(tiler.streamer.loops[label]))
    size, why_whole = cutter.tiles[label], cutter.axes[label].why_whole
    if label in cutter.parallel:
        return f"is spread over the grid, in tiles of {size}"
    if label not in cutter.streamed:
        return f"fits one tile of {size}" + (f", as it must: {why_whole[0]}" if why_whole else "")
    role = f"takes {loops} pass{'es' * (loops != 1)}, in tiles of {size}"
    if tiler.share and tiler.share.label == label:
        return f"{role}, split among {tiler.share.count} programs"
    return role


def _tile_size(axis: Axis, config: tile.Config, may_overrun: bool) -> int:
    if not axis.is_fixed:
        # No condition involves an axis of one element, so a reduction would pass its conditions on.
        may_be_empty = axis.label in config.resident and not symbolic.is_at_most(1, axis.size)
        return max(config.tiles[axis.label], 2 if may_overrun or may_be_empty else 1)
    size = symbolic.substitute(axis.size, dict(config.tiles))
    assert isinstance(size, int)
    if size < 1:
        raise Error(f"the block sizes leave {axis.label} no elements", spans=axis.spans)
    return size
