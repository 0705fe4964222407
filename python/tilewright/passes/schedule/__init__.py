"""`tile-schedule`: in what order, and on how many programs, a grid's work is done."""

import dataclasses

from tilewright.core.errors import Error
from tilewright.core.mlir import func
from tilewright.core.targets import DEFAULT_STAGES, DEFAULT_WARPS, WARP_SIZE
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.passes.base import Pass, expect_masked
from tilewright.passes.schedule.checks import defer_assertions
from tilewright.passes.schedule.collapsing import collapse_loops
from tilewright.passes.schedule.grids import linearize
from tilewright.passes.schedule.interior import version_interior
from tilewright.passes.schedule.launches import share_launches
from tilewright.passes.schedule.lookups import deepen_pipelines
from tilewright.passes.schedule.peeling import peel_loops
from tilewright.passes.schedule.prefetch import prefetch_loads
from tilewright.passes.schedule.sinking import sink_past_dot_loops


class Schedule(Pass, name="tile-schedule"):
    """Give each grid one axis and an order, make it persistent if that pays, and peel its loops.

    A nest of loops around one dot becomes one loop, and copies to scratch share a launch.
    The options override the kernel's `tile.config`.
    """

    warps: int | None = None
    stages: int | None = None
    band: int | None = None
    """Walk this many rows of the grid together. By default 8 where rows and columns share loads."""
    persistent: bool | None = None
    """Loop over the grid on one program for each multiprocessor. By default, around a TMA dot."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-schedule would change which elements are out of bounds")
        options = {name: value for name, value in vars(self).items() if value is not None}
        config = dataclasses.replace(tile.Config.of(kernel), **options)
        if not config.is_valid():
            raise Error(f"tile-schedule cannot use {options}")
        defer_assertions(kernel)
        collapse_loops(kernel)
        peel_loops(kernel)
        for grid in rewriting.walk(kernel, tile.GridOp):
            if "stages" not in grid.attributes:
                sink_past_dot_loops(grid)
                version_interior(grid)
                if not config.warp_specialize:
                    deepen_pipelines(grid, config.stages or DEFAULT_STAGES)
                warps = get_attribute(grid, "warps", config.warps or DEFAULT_WARPS)
                if (config.stages or 1) > 1:
                    prefetch_loads(grid, warps * WARP_SIZE)
                scheduled = linearize(kernel, grid, config)
                scheduled.attributes["warps"] = to_attribute(warps)
                scheduled.attributes["stages"] = to_attribute(config.stages or DEFAULT_STAGES)
        if tile.SMALL_INDICES in kernel.attributes:
            share_launches(kernel)
