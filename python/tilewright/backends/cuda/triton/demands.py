"""Refusing a device function that cannot fit, before Triton spends minutes on finding that out."""

import math

from tilewright.compiler.backend import OutOfResources
from tilewright.core.limits import MAX_UNROLLED_INSTRUCTIONS
from tilewright.core.mlir import arith, ir
from tilewright.core.targets import WARP_SIZE, Target
from tilewright.ir import tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import sources_of, walk
from tilewright.ir.types import dtype_of, shape_of

_FREE = arith.ConstantOp, tt.SplatOp, tt.BroadcastOp, tt.ExpandDimsOp, tt.ReshapeOp, tt.TransOp
_WEIGHTS = {tt.DotOp: 8, tt.ExternElementwiseOp: 8, tt.GatherOp: 16, tt.ReduceOp: 2, tt.ScanOp: 8}


def check_demands(function: tt.FuncOp, threads: int, target: Target) -> None:
    """Triton unrolls each op over a thread's elements, and LLVM and `ptxas` are worse than linear.

    Only tiles that crowd a thread's registers count, so smaller ones are always a remedy.
    """
    ops = [op for op in walk(function) if not isinstance(op, _FREE)]
    dots = [op for op in ops if isinstance(op, tt.DotOp)]
    plain = [dot for dot in dots if not (target.has_tensor_cores and _suits_tensor_cores(dot))]
    for dot in plain:
        if (needed := sum(map(_staged_bytes, dot.operands[:2]))) > target.shared_memory:
            message = f"this dot needs {needed} bytes of shared memory, and {target.name} has"
            spans = to_spans(dot.location)
            raise OutOfResources(
                f"{message} {target.shared_memory}", remedy="use smaller tiles", spans=spans
            )
    batches = [shape_of(dot.result.type)[:-2] for dot in dots if dot not in plain]
    # Tensor cores give each matrix of a batch to one warp, and spare warps repeat the work.
    threads = min([threads, *(WARP_SIZE * batch[0] for batch in batches if batch)])
    # The accumulators of a single matrix are meant to fill the registers.
    crowded = 128 if all(batches) else 256
    costs = [_instructions(op, threads, crowded, is_plain_dot=op in plain) for op in ops]
    if sum(costs) > MAX_UNROLLED_INSTRUCTIONS:
        worst = ops[costs.index(max(costs))]
        raise OutOfResources(
            f"each thread would hold {_elements(worst) // threads} elements of a tile, and run "
            f"{sum(costs)} unrolled instructions; the limit is {MAX_UNROLLED_INSTRUCTIONS}",
            remedy="use smaller tiles or more warps",
            spans=to_spans(worst.location) or to_spans(function.location),
        )


def _instructions(op: ir.OpView, threads: int, crowded: int, *, is_plain_dot: bool) -> int:
    if is_plain_dot:
        depth: int = shape_of(op.operands[0].type)[-1]
        return 2 * math.prod(shape_of(op.result.type)) * depth // threads
    if (own := _elements(op) // threads) < crowded:
        return 0
    if isinstance(op, tt.ScanOp):
        after = shape_of(op.operands[0].type)[get_attribute(op, "axis") + 1 :]
        if math.prod(after) < threads:  # Each run of a thread waits for those of all the others.
            return own * own * len(walk(op)) // 16
    return own * _WEIGHTS.get(type(op), 1)


def _elements(op: ir.OpView) -> int:
    return max((math.prod(shape_of(v.type)) for v in (*op.operands, *op.results)), default=0)


def _suits_tensor_cores(dot: tt.DotOp) -> bool:
    dtype = dtype_of(dot.operands[0].type)
    is_exact = get_attribute(dot, "inputPrecision") == tt.DOT_PRECISIONS["ieee"]
    return not is_exact if dtype.is_float else dtype.bits == 8


def _staged_bytes(operand: ir.Value) -> int:
    """What comes from memory reaches a dot through shared memory."""
    loads = tt.LoadOp, tt.DescriptorLoadOp
    is_loaded = any(isinstance(value.owner, loads) for value in sources_of([operand]))
    return is_loaded * math.prod(shape_of(operand.type)) * dtype_of(operand.type).itemsize
