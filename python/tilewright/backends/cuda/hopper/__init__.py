"""`tile-specialize-warps`: our own schedule for Hopper's loops of dots.

| step | modules |
| --- | --- |
| refuse what cannot work | `legality` |
| put the rest in form | `repeats`, `accumulators`, `transposes`, `overlap`, `prefetch` |
| decide what the partitions share | `plan`, from `stream_k`, `rows`, `registers` and `channels` |
| build each partition, as a copy of the program | `roles`, `producer`, `consumer` |
| overlap a consumer's dots with its other work | `overlap` finds how, and `loops` does it |
| lower the `pipe` ops, for Triton | `tritongpu`, `layouts`, `fragments` |
"""

from tilewright.backends.cuda.hopper import legality
from tilewright.backends.cuda.hopper.accumulators import place_accumulators
from tilewright.backends.cuda.hopper.loops import PipelinedConsumer
from tilewright.backends.cuda.hopper.overlap import start_early
from tilewright.backends.cuda.hopper.plan import Plan
from tilewright.backends.cuda.hopper.producer import Producer
from tilewright.backends.cuda.hopper.repeats import repeat_in_loads
from tilewright.backends.cuda.hopper.transposes import move_transposes
from tilewright.core.mlir import func, ir
from tilewright.core.targets import GROUP_WARPS, PARTITION_REGISTERS, WARPS, Target
from tilewright.ir import building, pipe, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.declare import create
from tilewright.passes.base import Pass
from tilewright.passes.remarks import remark


class SpecializeWarps(Pass, name="tile-specialize-warps"):
    """Give the TMA loads of a grid with dots to one warp, and the rest to groups of four.

    It acts where the kernel's `tile.config` says `warp_specialize`, and fails with the reason if it
    cannot. The grid's `warps` are the consumers', and its `stages` the slots of each ring.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        return any(tile.Config.of(kernel).warp_specialize for kernel in tile.kernels(module))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if not tile.Config.of(kernel).warp_specialize:
            return
        if not (target := tile.target_of(kernel)).has_warp_specialization:
            raise legality.refusal(kernel, f"it is for sm_90, and not {target.name}")
        rewriting.remove_dead_code(kernel)
        grids = [op for op in rewriting.walk(kernel, tile.GridOp) if rewriting.walk(op, tile.DotOp)]
        if not grids:
            raise legality.refusal(kernel, "the kernel has no dot")
        for grid in (op for op in rewriting.walk(kernel, tile.GridOp) if op not in grids):
            if (warps := get_attribute(grid, "warps")) not in WARPS:
                raise legality.refusal(grid, f"a grid with no dot cannot have {warps} warps")
        for grid in grids:
            with grid.location:
                _specialize(grid, tile.Config.of(kernel), target)
        rewriting.remove_dead_code(kernel)


def _specialize(grid: tile.GridOp, config: tile.Config, target: Target) -> None:
    groups = get_attribute(grid, "warps") // GROUP_WARPS
    if groups not in PARTITION_REGISTERS:
        raise legality.refusal(grid, "it needs 4, 8, 12 or 16 warps")
    repeat_in_loads(grid)
    legality.check(grid, groups)
    building.sink_tiles(grid)
    place_accumulators(grid)
    move_transposes(grid)
    rewriting.remove_dead_code(grid)
    for op in rewriting.walk(grid, tile.DescribeOp):
        op.move_before(grid)
    start_early(grid)
    plan = Plan(grid, groups, config, target)
    with rewriting.before(grid):
        new = tile.GridOp.over(grid.operands)
    with ir.InsertionPoint(new.program):
        plan.allocate(before=new)
        body = create(pipe.SpecializeOp).body.blocks.append()
    consumer, producer = PARTITION_REGISTERS[plan.consumers]
    for number in range(plan.consumers):
        with _partition(body, GROUP_WARPS, consumer):
            PipelinedConsumer(plan, number).program()
    with _partition(body, 1, producer):
        Producer(plan).block(grid.program)
    shared = "the columns of the widest tile" if plan.rows.wide else "the rows of each tile"
    how = "which take the tiles in turn" if plan.alternated else f"which share {shared}"
    roles = f"{plan.consumers} groups of consumers, {how}" if plan.consumers > 1 else "a consumer"
    remark(rewriting.walk(grid, tile.DotOp)[0], f"warp specialisation: a producer warp and {roles}")
    grid.program.arguments[0].replace_all_uses_with(new.program.arguments[0])
    new.attributes["warps"] = to_attribute(GROUP_WARPS)
    new.attributes["stages"] = grid.attributes["stages"]
    grid.erase()


def _partition(body: ir.Block, warps: int, registers: int) -> ir.InsertionPoint:
    with ir.InsertionPoint(body):
        op = create(pipe.PartitionOp, warps=warps, registers=registers)
    return ir.InsertionPoint(op.body.blocks.append())
