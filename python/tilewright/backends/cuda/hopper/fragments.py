"""Keeping a left operand in its registers, for as long as a loop multiplies by it.

Before CUDA 13.1, `ptxas` may take the operand for dead once its `wgmma` is done, and the next
iteration then multiplies by whatever took its place. A use after the loop prevents that.
"""

import math
from itertools import takewhile

from tilewright.core.mlir import ir, scf
from tilewright.core.targets import GROUP_WARPS, WARP_SIZE
from tilewright.ir import pipe, rewriting, tt
from tilewright.ir.declare import create


def keep_fragments(function: tt.FuncOp) -> None:
    for pack in rewriting.walk(function, pipe.PackOp):
        left, ancestors = None, rewriting.ancestors(pack)
        around = [*takewhile(lambda op: not isinstance(op, pipe.PartitionOp), ancestors)]
        for loop in (op for op in around if isinstance(op, scf.ForOp)):
            if not _hoist(pack, loop):
                break
            left = loop
        if left is not None:
            # Without the first, LLVM would pack the halves of each register again for the second.
            with rewriting.before(left):
                _use(pack.fragment, stores=False)
            with ir.InsertionPoint.after(left), left.location:
                _use(pack.fragment, stores=True)


def _hoist(pack: pipe.PackOp, loop: scf.ForOp) -> bool:
    """Move it before the loop, with what it needs, if that is the same in every iteration."""
    inside = set(rewriting.values_in(loop))
    needed = inside & rewriting.sources_of([pack.fragment], lambda value: value not in inside)
    ops = [op for op in rewriting.walk(loop) if not needed.isdisjoint(op.results)]
    moves = pipe.PackOp, tt.SplatOp, tt.BroadcastOp, tt.ExpandDimsOp
    is_fixed = not any(isinstance(value.owner, ir.Block) for value in needed) and all(
        isinstance(op, moves) or op.name.startswith(("arith.", "math.")) for op in ops
    )
    for op in ops if is_fixed else ():
        op.move_before(loop)
    return is_fixed


def _use(fragment: ir.Value, *, stores: bool) -> None:
    """Any stores stand behind one branch, which `ptxas` cannot know to be always taken."""
    count = math.prod(fragment.type.shape) // (GROUP_WARPS * WARP_SIZE)
    words = count * fragment.type.element_type.width // 32
    code = (
        "{ .reg .pred p; .reg .u32 n; mov.u32 n, %nsmid; setp.ne.u32 p, n, 0; @p bra.uni done; "
        + "".join(f"st.volatile.shared.u32 [n], ${words + at}; " for at in range(words))
        + "done: }"
    )
    create(
        "tt.elementwise_inline_asm",
        [fragment.type],
        [fragment],
        asm_string=code if stores else "",
        constraints=",".join(["=r"] * words + ["r"] * words),
        packed_element=tt.i32_attribute(count),
        pure=False,
    )
