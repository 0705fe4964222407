"""Keeping a left operand in its registers, for as long as a loop multiplies by it.

Before CUDA 13.1, `ptxas` may take the operand for dead once its `wgmma` is done, and the next
iteration then multiplies by whatever took its place. A use after the loop prevents that.
"""

from itertools import takewhile

from tilewright.core.mlir import ir, scf
from tilewright.ir import pipe, rewriting, tt
from tilewright.ir.declare import create

_NEVER_STORE = (
    "{ .reg .pred never; .reg .u32 zero; mov.u32 zero, %nsmid; setp.eq.u32 never, zero, 0; "
    "@never st.volatile.shared.u32 [zero], $1; }"
)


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
                _use(pack.fragment, "")
            with ir.InsertionPoint.after(left), left.location:
                _use(pack.fragment, _NEVER_STORE)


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


def _use(fragment: ir.Value, code: str) -> None:
    each = tt.i32_attribute(32 // fragment.type.element_type.width)
    options = {"constraints": "=r,r", "packed_element": each, "pure": False}
    create("tt.elementwise_inline_asm", [fragment.type], [fragment], asm_string=code, **options)
