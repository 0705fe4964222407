"""The `convert-tile-to-triton` pass."""

import re
from pathlib import Path

from tilewright.analysis.ranges import Ranges

# Importing these registers their rules.
from tilewright.backends.cuda.triton.convert import (  # noqa: F401
    casts,
    combiners,
    control,
    floats,
    integers,
    memory,
    shapes,
)
from tilewright.backends.cuda.triton.convert.lowering import Lowering
from tilewright.backends.cuda.triton.convert.ops import cast
from tilewright.backends.cuda.triton.convert.parameters import Parameters
from tilewright.core.mlir import func, ir, scf
from tilewright.core.targets import DEFAULT_STAGES, DEFAULT_WARPS
from tilewright.ir import pipe, tile, tt
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at, title_of, to_spans
from tilewright.ir.rewriting import before, remove_dead_code, walk
from tilewright.ir.types import integer
from tilewright.passes.base import Pass


class ConvertToTriton(Pass, name="convert-tile-to-triton"):
    """Turn each grid into a `tt.func`, and a `tile.launch` of it.

    A grid has one axis, tiles of static shape, and pointers or descriptors in place of views.
    The values that it takes from the host become the function's parameters.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        grids, ranges = walk(kernel, tile.GridOp), Ranges()
        for grid in grids:
            _convert(grid, kernel, ranges)
        for grid in grids:
            grid.erase()
        remove_dead_code(kernel)
        for op in walk(kernel, tile.AccessOp):
            raise error_at(op, "this access is outside a grid", "run tile-tiling first")


def _convert(grid: tile.GridOp, kernel: func.FuncOp, ranges: Ranges) -> None:
    if len(grid.counts) != 1:
        message = f"a launch has one axis, and this grid has {len(grid.counts)}"
        raise error_at(grid, message, "run tile-schedule first")
    parameters, name = Parameters(grid, ranges), _function_name(kernel)
    signature = ir.TypeAttr.get(ir.FunctionType.get(parameters.types, []))
    with ir.InsertionPoint(kernel), grid.location:
        function = tt.FuncOp(to_attribute(name), signature)
        function.attributes["arg_attrs"] = to_attribute(parameters.hints)
        body = function.body.blocks.append(*parameters.types)

    lowering = Lowering(grid, tile.target_of(kernel), ranges)
    lowering.define(parameters.passed, body.arguments)
    with ir.InsertionPoint(body), grid.location:
        position = create(tt.ProgramIdOp, [integer(32)], axis=tt.i32_attribute(0)).result
        lowering.define(grid.program.arguments, [cast("arith.extsi", position, integer(64))])
        parameters.repeat(lowering)
        lowering.lower(grid.program.operations)
        loops = [] if walk(grid, pipe.SpecializeOp) else walk(grid, scf.ForOp | scf.WhileOp)
        if any(not walk(loop, tile.DotOp) for loop in loops):
            # LLVM may split such a loop by a condition that differs between lanes. If the halves
            # never meet again, `ptxas` lets them overwrite each other's uniform registers.
            create(tt.BarrierOp)
        create(tt.ReturnOp)

    with before(grid):
        argument = tile.ArgumentType.get()
        bound = [create(tile.BindOp, [argument], [value]).result for value in parameters.passed]
        create(
            tile.LaunchOp,
            operands=[*grid.counts, *bound],
            kernel=name,
            warps=get_attribute(grid, "warps", DEFAULT_WARPS),
            stages=get_attribute(grid, "stages", DEFAULT_STAGES),
        )


def _function_name(kernel: func.FuncOp) -> str:
    """An identifier that is valid in PTX and in C, and new to the module."""
    stem = get_attribute(kernel, "sym_name")
    if title := title_of(kernel):
        stem = title + "".join(re.findall(r"_(?:for|back)ward\d*", stem))
    elif re.match(
        "(lambda|application)(_|$)", stem
    ):  # In a profile, all of those would look alike.
        for place in to_spans(kernel.location)[:1]:
            stem = f"{Path(place.file).stem}_{place.line}_{stem}"
    stem = re.sub(r"\W|^(?=\d)", "_", stem, flags=re.ASCII)
    taken = {get_attribute(op, "sym_name") for op in kernel.operation.block.operations}
    return next(name for n in range(len(taken) + 1) if (name := f"{stem}_grid{n}") not in taken)
