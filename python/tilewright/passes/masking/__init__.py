"""`tile-mask-padding`: tiles grow to powers of two, and out-of-bounds elements become selects."""

from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.passes.base import Pass
from tilewright.passes.masking import control, rules
from tilewright.passes.masking.state import Masks


class MaskPadding(Pass, name="tile-mask-padding"):
    """Pad tiles to powers of two, and give reductions, scans, dots and loops their identities.

    Afterwards no element is out of bounds, so any pass may fold what it likes.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if tile.MASKED in kernel.attributes:
            return
        masks = Masks(kernel)

        def visit(block: ir.Block) -> None:
            for op in list(block.operations):
                with op.location:
                    if op.name in control.RULES:
                        control.RULES[op.name](masks, op, visit)
                    else:
                        rules.apply(masks, op)

        visit(kernel.entry_block)
        masks.finish()
        rewriting.remove_dead_code(kernel)
        kernel.attributes[tile.MASKED] = to_attribute(None)
